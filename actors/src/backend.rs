//! What the task service needs from whatever drives an agent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{AgentCard, Artifact, Message, TaskState, TaskStatus};
use a2a_mesh_proto::event::{Cause, Chunk, Turn};
use a2a_mesh_proto::json::Object;
use a2a_mesh_proto::{Error, TaskId};
use async_trait::async_trait;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

use crate::memory::MemoryScope;
use crate::store::Conversation;

/// Begins the notice that comes `tasks.silent_after` into a silence. A backend's own comes sooner.
pub const LONG_SILENCE: &str = "the agent has said nothing since";

/// The notice of [`Cause::Moved`] when a conversation loses its replica.
pub const MOVED: &str =
    "the replica that had this conversation is gone, so another takes it, without its history";

/// A backend does nothing until its reports are polled, and lets go when they are dropped.
pub type Reports = BoxStream<'static, Report>;

#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Hands `turn` to the agent, at most once, and reports up to the end of the turn. After
    /// `auth-required` it may report on, since the agent may go on with no further message.
    fn run(&self, job: Job, turn: Turn) -> Reports;

    /// Reports on the work that `job.handle` names, and hands the agent nothing.
    fn reattach(&self, job: Job) -> Reports;

    /// Whether the agent has ids of its own for tasks and contexts, which [`Report::Named`] gives.
    fn has_own_ids(&self) -> bool {
        false
    }

    /// Whether the agent must be sent the earlier tasks of [`Job::conversation`] with each turn.
    fn is_forgetful(&self) -> bool {
        false
    }

    /// Whether all that stood behind it has left for good, so that no conversation need wait for it.
    fn is_vacant(&self) -> bool {
        false
    }

    /// The agent's description of itself, or the reason why it could not take a turn now.
    async fn probe(&self) -> Result<AgentCard, String>;
}

#[derive(Clone, Debug)]
pub struct Job {
    pub task: TaskId,
    pub owner: String,
    /// The owner's, as far as the agent's allow lists name them.
    pub groups: Vec<String>,
    /// The one that the latest turn came with, if the agent is called on the owner's behalf.
    pub token: Option<UserToken>,
    /// The conversation's name in the backend. See [`backend_context`].
    pub context: String,
    /// The `contextId` for an agent that makes its own: the one that it gave last, or else
    /// `context` if the caller chose one. Empty if the agent is to make one.
    pub agents_context: String,
    /// Only for a [forgetful](Backend::is_forgetful) agent, and if earlier tasks can exist.
    pub conversation: Option<Conversation>,
    /// The last [`Report::Attached`] of this task, from this turn or an earlier one.
    pub handle: Option<String>,
    /// Counts the task's turns from 1.
    pub turn: u32,
    /// The turn comes from another node, whose checks this one cannot vouch for.
    pub is_handed: bool,
    /// The [delegation chain](crate::chain), which ends with this agent. Empty for a reattachment.
    pub chain: Vec<String>,
    /// The time until the turn's deadline.
    pub remaining: Duration,
    pub stored: StoredTask,
    pub stop: Arc<Stop>,
    /// It covers the turn's message. Have it cover whatever large is read from the agent too. It is
    /// emptied whenever reports have been stored.
    pub memory: MemoryScope,
}

/// The token that an issuer gave a caller.
#[derive(Clone)]
pub struct UserToken(pub Arc<str>);

impl UserToken {
    /// Its name among a turn's headers, with which it is sealed. No header can be called so.
    pub(crate) const KEY: &str = ":token";
}

impl std::fmt::Debug for UserToken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("UserToken")
    }
}

/// What a backend must know of the stored task, above all when it takes the work up again.
#[derive(Clone, Debug, Default)]
pub struct StoredTask {
    pub status: TaskStatus,
    pub has_artifacts: bool,
    /// Those of the latest turn. They go with every call about it.
    pub extensions: Vec<String>,
    pub headers: BTreeMap<String, String>,
}

/// Carries requests to stop the work.
#[derive(Debug, Default)]
pub struct Stop {
    requests: Notify,
    metadata: Mutex<Option<Object>>,
}

impl Stop {
    pub(crate) fn request(&self, metadata: Option<Object>) {
        *self.metadata.lock() = metadata;
        self.requests.notify_one();
    }

    /// Returns once for each request. Safe to cancel.
    pub async fn notified(&self) {
        self.requests.notified().await;
    }

    /// What the caller sent with its latest cancel.
    pub fn metadata(&self) -> Option<Object> {
        self.metadata.lock().clone()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// The agent has the turn, and this finds the work again after a restart.
    Attached(String),
    /// The agent's own ids, which later tasks need. Either may be empty.
    Named {
        task: String,
        context: String,
    },
    Status(Status),
    Chunk(Chunk),
    /// All output so far. Callers are sent what is new in it.
    Snapshot {
        artifacts: Vec<Artifact>,
        metadata: Option<Object>,
        taken: Taken,
    },
    /// The node's own word on a turn that goes on.
    Notice(Cause, String),
    /// The agent answered with a message and no task.
    Reply(Message),
    CancelRefused(String),
    /// The agent would not take the answer to its question. It may have gone on without it.
    AnswerRefused {
        error: Error,
        is_waiting: bool,
    },
    /// The agent did not take the turn, and wants to be left alone for this long.
    Busy {
        reason: String,
        pause: Duration,
    },
    /// The agent provably did not get the turn.
    NotSent(String),
    /// The agent refused the request as it was written, which is no fault of the agent's.
    Invalid(String),
    Failed(String),
    /// The turn may or may not have run, and there is no way to find out.
    Lost(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub state: TaskState,
    pub message: Option<Message>,
    pub metadata: Option<Object>,
    /// The history of the agent's own task, if it has shown one. The task gains what it lacks of it.
    pub history: Vec<Message>,
    /// The message repeats the one before it and goes on.
    pub extends: bool,
    /// The agent waits for authorization with its stream open.
    pub goes_on: bool,
    /// The artifacts are the question, and the agent does not keep them.
    pub asks_in_artifacts: bool,
}

/// When a [`Report::Snapshot`] was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taken {
    MidTurn,
    AtTheEnd,
    /// At the end of a stream that had no gap. What an agent stores of its chunks may be less
    /// than it sent, so this one takes nothing away.
    AfterTheStream,
}

impl Report {
    /// Of what the agent has said in it.
    pub(crate) fn size(&self) -> usize {
        let (content, metadata) = match self {
            Self::Status(it) => {
                (it.message.iter().chain(&it.history).map(Message::size).sum(), &it.metadata)
            }
            Self::Chunk(it) => (it.artifact.size(), &it.metadata),
            Self::Snapshot { artifacts, metadata, .. } => {
                (artifacts.iter().map(Artifact::size).sum(), metadata)
            }
            Self::Reply(message) => (message.size(), &None),
            _ => (0, &None),
        };
        content + metadata.as_ref().map_or(0, Object::size)
    }

    pub fn state(state: TaskState) -> Self {
        Self::Status(Status { state, ..Status::default() })
    }
}

/// Names a conversation in a backend, so that callers who pick the same `contextId` never share
/// one. It is shaped as a UUID, which some agents insist on.
///
/// Agents keep history under this name: a change here would cut off every conversation.
pub(crate) fn backend_context(owner: &str, context_id: &str) -> String {
    let mut hash = Sha256::digest(format!("a2a-mesh context\0{owner}\0{context_id}"));
    hash[6] = 0x80 | (hash[6] & 0x0f);
    hash[8] = 0x80 | (hash[8] & 0x3f);
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&hash[group])).join("-")
}

#[cfg(test)]
mod tests {
    #[test]
    fn backend_contexts_never_change() {
        assert_eq!(super::backend_context("ci", "c"), "239944ec-61bb-88e2-a6c8-0fa742f2093f");
    }
}
