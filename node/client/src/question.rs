//! Recognises a question that has been answered. An agent may go on showing it for a while, and it
//! must not be taken for a new one.

use a2a_mesh_proto::a2a::TaskStatus;
use a2a_mesh_proto::json;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// Its JSON form is stored: add optional fields, and rename none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Question {
    /// A digest of the whole status. Absent if there is no question.
    asked: Option<String>,
    asked_at: Option<Timestamp>,
    /// A digest of its message's parts.
    asked_what: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Likeness {
    Different,
    /// It is the same question, or it has been asked again in the same words.
    Alike,
    Same,
}

impl Question {
    pub fn of(status: &TaskStatus) -> Self {
        Self { asked: Some(digest(status)), asked_at: status.timestamp, asked_what: what(status) }
    }

    /// Whether it could be told from the same question, asked again.
    pub(super) fn is_dated(&self) -> bool {
        self.asked_at.is_some()
    }

    pub(super) fn likeness(&self, status: &TaskStatus) -> Likeness {
        if self.asked.is_none() || !status.state.is_interrupted() {
            return Likeness::Different;
        }
        // The Python SDKs move the message to the history, and leave the state and its time.
        let has_new_words = what(status).is_some_and(|it| Some(it) != self.asked_what);
        let is_dated = status.timestamp.is_some();
        match () {
            () if is_dated && self.asked == Some(digest(status)) => Likeness::Same,
            () if has_new_words => Likeness::Different,
            () if is_dated && status.timestamp == self.asked_at && status.message.is_none() => {
                Likeness::Same
            }
            () => Likeness::Alike,
        }
    }
}

fn what(status: &TaskStatus) -> Option<String> {
    status.message.as_ref().map(|message| digest(&message.parts))
}

fn digest(value: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(json::encode(value))[..8])
}
