//! A task's event log. The store keeps it, the wire carries it, and a task is what it adds up to.
//!
//! The serde form of [`Update`] is part of both formats: add optional fields, and rename none.

mod shared;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::shared::SharedUpdate;
use crate::NodeId;
use crate::a2a::{Artifact, Message, TaskState, TaskStatus, size_of_list};
use crate::json::Object;

/// What an event costs beside its parts, so that a flood of empty ones also meets a limit.
const EVENT_OVERHEAD_BYTES: usize = 64;

/// The same on every node. The sequence counts a task's events from 1 and never restarts; the
/// epoch rises when output that callers may have seen is replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EventId {
    pub epoch: u32,
    pub sequence: u64,
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.sequence)
    }
}

impl FromStr for EventId {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (epoch, sequence) = text.split_once('-').unwrap_or((text, ""));
        Ok(Self { epoch: epoch.parse()?, sequence: sequence.parse()? })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: EventId,
    pub update: SharedUpdate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Update {
    /// A caller's message opened a turn, which makes the task `submitted`.
    Turn(Turn),
    Status(StatusChange),
    Artifact(Chunk),
    /// The agent set the task's own metadata.
    Metadata(Object),
}

impl Update {
    /// The state that this update puts its task in.
    pub fn state(&self) -> Option<TaskState> {
        match self {
            Self::Turn(_) => Some(TaskState::Submitted),
            Self::Status(change) => Some(change.status.state),
            Self::Artifact(_) | Self::Metadata(_) => None,
        }
    }

    pub fn ends_turn(&self) -> bool {
        self.state().is_some_and(TaskState::ends_turn)
    }

    /// Roughly the bytes that this update adds to its task.
    pub fn size(&self) -> usize {
        let (content, metadata) = match self {
            Self::Turn(turn) => (turn.size(), None),
            Self::Status(StatusChange { status, metadata, history, .. }) => {
                let added = history.iter().map(|it| it.message.size());
                (status.message.iter().map(Message::size).chain(added).sum(), metadata.as_ref())
            }
            Self::Artifact(chunk) => (chunk.artifact.size(), chunk.metadata.as_ref()),
            Self::Metadata(metadata) => (0, Some(metadata)),
        };
        EVENT_OVERHEAD_BYTES + content + metadata.map_or(0, Object::size)
    }
}

impl Turn {
    /// See [`Message::size`].
    pub fn size(&self) -> usize {
        let headers = self.headers.iter().flat_map(|(name, value)| [name, value]);
        let lists = self
            .accepted_output_modes
            .iter()
            .chain(&self.extensions)
            .chain(&self.groups)
            .chain(headers);
        let beside = self.key.len()
            + self.digest.len()
            + self.source.len()
            + self.metadata.as_ref().map_or(0, Object::size);
        self.message.size() + size_of_list(lists) + beside
    }
}

proto_json! {
    /// One message for an agent, with what the caller sent beside it.
    pub struct Turn {
        pub message: Message,
        pub accepted_output_modes: Vec<String>,
        pub metadata: Option<Object>,
        /// The extensions that the caller asked for in its header.
        pub extensions: Vec<String>,
        /// The digest by which a retry of a later turn is recognised.
        pub key: String,
        /// Of a later turn's content. Empty in format 1.
        pub digest: String,
        /// The caller's headers that go on to the agent, by their names in lower case.
        pub headers: BTreeMap<String, String>,
        /// The address that the caller's request came from.
        pub source: String,
        pub timestamp: Option<Timestamp>,
        /// The caller's, as far as the agent's allow lists name them.
        pub groups: Vec<String>,
    }

    pub struct StatusChange {
        pub status: TaskStatus,
        pub metadata: Option<Object>,
        /// Absent when the status is simply what the agent reported.
        pub cause: Option<Cause>,
        /// Messages that the agent's own task has and that no status brought, in order.
        pub history: Vec<Inserted>,
        /// The message repeats the one before it and goes on, so only this one enters the history.
        pub extends: bool,
        /// See [`crate::a2a::StatusUpdate::goes_on`].
        pub goes_on: bool,
        /// The artifacts are the question. An answer moves them to the history.
        pub asks_in_artifacts: bool,
        /// With [`Cause::Retried`]: the worker that the turn was taken back from.
        pub worker: Option<NodeId>,
    }

    pub struct Inserted {
        /// How many messages of the history come before it, not counting others that are inserted with it.
        pub after: usize,
        pub message: Message,
    }

    pub struct Chunk {
        pub artifact: Artifact,
        pub append: bool,
        pub last_chunk: bool,
        pub metadata: Option<Object>,
    }
}

/// Why a node, not the agent, wrote a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The agent answered with a message and no task.
    LoneMessage,
    /// No replica can take the turn yet, or the agent has asked for a pause.
    Waiting,
    /// The agent would not cancel, so the turn goes on.
    CancelRefused,
    /// The agent would not take the caller's answer.
    AnswerRefused,
    /// The agent has not been heard from for a while. The turn goes on.
    Silent,
    /// No worker would take the turn.
    Refused,
    /// The conversation's replica is gone, and another takes the turn.
    Moved,
    /// The turn is given out again, and its output so far is void.
    Retried,
    /// The agent provably did not get the turn.
    NotSent,
    /// The worker is shutting down, and gives back a turn that it has not begun.
    Returned,
    /// The agent refused the request as it was written.
    Request,
    /// The backend could not run the turn.
    Backend,
    Deadline,
    /// The turn may or may not have run, and there is no way to find out.
    UnknownOutcome,
    Limit,
    /// A cause from a later release.
    #[serde(other)]
    Other,
}
