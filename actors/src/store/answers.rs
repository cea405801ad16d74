//! How a caller's answer is known again, and what becomes of one that a home has yet to hand over.
//!
//! Once a worker has begun a task, only it adds turns. An answer that reaches the home is a
//! *proposal*, which is stored beside the log until the worker's log shows its fate.

use a2a_mesh_proto::a2a::{Message, Task, TaskState, TaskStatus};
use a2a_mesh_proto::event::{Cause, Turn, Update};
use a2a_mesh_proto::json::Json;
use a2a_mesh_proto::{Error, ErrorKind};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Record, View};

/// In the metadata of a task at its home: the ids of the messages that it has gone on without.
const NOT_TAKEN: &str = "a2a-mesh/not-taken";
/// A message's id has no limit of its own, and this one is kept in a task's record.
const MAX_ID_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AnswerId {
    /// Empty if the caller has neither a token nor an `Idempotency-Key`.
    key: String,
    /// Of its content. Empty in format 1.
    digest: String,
    message_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proposal {
    pub answer: AnswerId,
    /// The size of its turn, which the store keeps apart.
    pub bytes: usize,
    pub timestamp: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Taken,
    NotTaken,
}

impl AnswerId {
    pub(crate) fn of(Turn { key, digest, message, .. }: &Turn) -> Self {
        let id = &message.message_id;
        let message_id = id[..id.floor_char_boundary(MAX_ID_BYTES)].into();
        Self { key: key.clone(), digest: digest.clone(), message_id }
    }

    fn has_key_of(&self, other: &Self) -> bool {
        !self.key.is_empty() && self.key == other.key
    }

    fn has_content_of(&self, other: &Self) -> bool {
        self.digest == other.digest || self.digest.is_empty() || other.digest.is_empty()
    }

    fn is_same(&self, other: &Self) -> bool {
        self.has_content_of(other)
            && (self.has_key_of(other) || self.message_id == other.message_id)
    }
}

impl Proposal {
    pub fn of(turn: &Turn) -> Self {
        Self { answer: AnswerId::of(turn), bytes: turn.size(), timestamp: turn.timestamp }
    }

    /// What the task's next event says of this proposal. Absent if it leaves it open.
    pub(crate) fn fate(&self, update: &Update) -> Option<Fate> {
        match update {
            Update::Turn(turn) if self.answer.is_same(&AnswerId::of(turn)) => Some(Fate::Taken),
            Update::Turn(_) => Some(Fate::NotTaken),
            // A home that gives up does not know what its worker has taken.
            Update::Status(it) if it.cause == Some(Cause::UnknownOutcome) => None,
            Update::Status(it) if !it.status.state.is_interrupted() => Some(Fate::NotTaken),
            _ => None,
        }
    }
}

impl Record {
    /// Whether the task, which `view` is of, has been given `answer` before. A key that it has had
    /// with other content is an error, and so is an answer that it has gone on without.
    pub(crate) fn has_answer(&self, view: &View, answer: &AnswerId) -> Result<bool, Error> {
        let proposed = self.proposal.iter().map(|it| &it.answer);
        match view.answers.iter().chain(proposed).find(|it| it.has_key_of(answer)) {
            Some(first) if first.has_content_of(answer) => Ok(true),
            Some(_) => Err(ErrorKind::Conflict.because(format_args!(
                "this Idempotency-Key was used for another answer to task {}; use a new key",
                self.id
            ))),
            None if self.not_taken.iter().any(|it| it.has_key_of(answer)) => {
                Err(self.not_taken_error())
            }
            None => Ok(false),
        }
    }

    /// Takes the proposal away if `update` decides it.
    pub(crate) fn decide_proposal(&mut self, update: &Update) -> Option<Fate> {
        let fate = self.proposal.as_ref()?.fate(update)?;
        let proposal = self.proposal.take()?;
        self.not_taken.extend((fate == Fate::NotTaken).then_some(proposal.answer));
        Some(fate)
    }

    pub(crate) fn not_taken_error(&self) -> Error {
        ErrorKind::Conflict.because(format_args!(
            "the answer was not taken, since task {} had gone on without it; get the task",
            self.id
        ))
    }

    /// Adds to `task` what its log does not say. `proposed` is the proposal's message.
    /// `keeps_status` is whether the status's message belongs in the history.
    pub(super) fn show_answers(
        &self,
        task: &mut Task,
        proposed: Option<Message>,
        keeps_status: bool,
    ) {
        if let Some(proposal) = self.proposal.as_ref().filter(|_| !task.status.state.is_terminal())
        {
            let timestamp = proposal.timestamp;
            let submitted = TaskStatus { state: TaskState::Submitted, message: None, timestamp };
            let question = std::mem::replace(&mut task.status, submitted).message;
            task.history.extend(question.filter(|_| keeps_status));
        }
        task.history.extend(proposed);
        if !self.not_taken.is_empty() {
            let ids = Vec::from_iter(self.not_taken.iter().map(|it| &it.message_id));
            task.metadata =
                Some(task.metadata.take().unwrap_or_default().with(NOT_TAKEN, Json::of(&ids)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turn(key: &str, digest: &str, id: &str) -> Turn {
        let message = Message { message_id: id.into(), ..Message::default() };
        Turn { key: key.into(), digest: digest.into(), message, ..Turn::default() }
    }

    #[test]
    fn the_same_key_or_message_with_the_same_content_is_the_same_answer() {
        let proposal = Proposal::of(&turn("k", "yes", "m1"));
        for (other, fate) in [
            (turn("k", "yes", "m2"), Fate::Taken),
            (turn("", "yes", "m1"), Fate::Taken),
            (turn("k", "", "m2"), Fate::Taken),
            (turn("k", "no", "m1"), Fate::NotTaken),
            (turn("j", "yes", "m2"), Fate::NotTaken),
        ] {
            assert_eq!(proposal.fate(&Update::Turn(other.clone())), Some(fate), "{other:?}");
        }
    }
}
