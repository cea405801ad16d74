//! Tasks, and the items of a stream that describe their progress.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Artifact, Message, proto_enum};
use crate::json::Object;

proto_enum!(TaskState {
    Unspecified = 0, "TASK_STATE_UNSPECIFIED";
    Submitted = 1, "TASK_STATE_SUBMITTED";
    Working = 2, "TASK_STATE_WORKING";
    Completed = 3, "TASK_STATE_COMPLETED";
    Failed = 4, "TASK_STATE_FAILED";
    Canceled = 5, "TASK_STATE_CANCELED";
    InputRequired = 6, "TASK_STATE_INPUT_REQUIRED";
    Rejected = 7, "TASK_STATE_REJECTED";
    AuthRequired = 8, "TASK_STATE_AUTH_REQUIRED";
});

impl TaskState {
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    pub fn is_interrupted(self) -> bool {
        matches!(self, Self::InputRequired | Self::AuthRequired)
    }

    pub fn ends_turn(self) -> bool {
        self.is_terminal() || self.is_interrupted()
    }

    /// The name in messages, logs and metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Submitted => "submitted",
            Self::Working => "working",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Canceled => "canceled",
            Self::InputRequired => "input-required",
            Self::Rejected => "rejected",
            Self::AuthRequired => "auth-required",
        }
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, expecting = "an object")]
pub struct TaskStatus {
    #[serde(deserialize_with = "crate::json::or_default")]
    pub state: TaskState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<Message>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "timestamp_if_valid")]
    pub timestamp: Option<Timestamp>,
}

/// Agents write local times with no offset. That is no reason to lose their answer, and nodes
/// stamp every status themselves.
fn timestamp_if_valid<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(input)?.and_then(|text| text.parse().ok()))
}

proto_json! {
    pub struct Task {
        pub id: String,
        #[serde(alias = "context_id")]
        pub context_id: String,
        pub status: TaskStatus,
        pub artifacts: Vec<Artifact>,
        pub history: Vec<Message>,
        pub metadata: Option<Object>,
    }

    pub struct StatusUpdate {
        #[serde(alias = "task_id")]
        pub task_id: String,
        #[serde(alias = "context_id")]
        pub context_id: String,
        pub status: TaskStatus,
        pub metadata: Option<Object>,
        /// The agent waits for authorization with its stream open, so the caller's stays open too.
        #[serde(skip)]
        pub goes_on: bool,
    }

    pub struct ArtifactUpdate {
        #[serde(alias = "task_id")]
        pub task_id: String,
        #[serde(alias = "context_id")]
        pub context_id: String,
        pub artifact: Artifact,
        pub append: bool,
        #[serde(alias = "last_chunk")]
        pub last_chunk: bool,
        pub metadata: Option<Object>,
    }
}

impl Task {
    /// See [`Message::size`].
    pub fn size(&self) -> usize {
        let said = self.history.iter().chain(&self.status.message).map(Message::size);
        let made = self.artifacts.iter().map(|it| size_of::<Artifact>() + it.size());
        let ids = self.id.len() + self.context_id.len();
        ids + said.chain(made).sum::<usize>() + self.metadata.as_ref().map_or(0, Object::size)
    }

    /// Extends the artifact with the same id if `append` is set, and replaces it otherwise.
    pub fn add_artifact(&mut self, artifact: &Artifact, append: bool) {
        match self.artifacts.iter_mut().rfind(|old| old.artifact_id == artifact.artifact_id) {
            Some(old) if append => old.extend(artifact),
            Some(old) => *old = artifact.clone(),
            None => self.artifacts.push(artifact.clone()),
        }
    }

    /// Keeps the newest `length` messages of the history, or all of them if there is no length.
    #[must_use]
    pub fn with_history(mut self, length: Option<u32>) -> Self {
        let length = length.map_or(usize::MAX, |length| length as usize);
        self.history.drain(..self.history.len().saturating_sub(length));
        self
    }
}

/// One item of a stream. The result of a send is one of the first two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "ItemFields")]
pub enum Item {
    Task(Task),
    Message(Message),
    StatusUpdate(StatusUpdate),
    ArtifactUpdate(ArtifactUpdate),
}

impl Item {
    /// See [`Message::size`].
    pub fn size(&self) -> usize {
        let (content, metadata) = match self {
            Self::Task(task) => return task.size(),
            Self::Message(message) => return message.size(),
            Self::StatusUpdate(it) => {
                (it.status.message.as_ref().map_or(0, Message::size), &it.metadata)
            }
            Self::ArtifactUpdate(it) => (it.artifact.size(), &it.metadata),
        };
        content + metadata.as_ref().map_or(0, Object::size)
    }

    /// The ids of the task that this item is about, and of its context.
    pub fn task_and_context(&self) -> Option<(&str, &str)> {
        let (task, context) = match self {
            Self::Task(task) => (&task.id, &task.context_id),
            Self::StatusUpdate(update) => (&update.task_id, &update.context_id),
            Self::ArtifactUpdate(update) => (&update.task_id, &update.context_id),
            Self::Message(_) => return None,
        };
        (!task.is_empty()).then_some((task, context))
    }

    /// Whether this is the last item of a send's stream.
    pub fn ends_stream(&self) -> bool {
        self.state().is_some_and(TaskState::ends_turn)
            && !matches!(self, Self::StatusUpdate(StatusUpdate { goes_on: true, .. }))
    }

    /// The state that this item reports, if it reports one.
    pub fn state(&self) -> Option<TaskState> {
        match self {
            Self::Task(task) => Some(task.status.state),
            Self::StatusUpdate(update) => Some(update.status.state),
            Self::Message(_) | Self::ArtifactUpdate(_) => None,
        }
    }
}

proto_json! {
    struct ItemFields {
        task: Option<Task>,
        message: Option<Message>,
        #[serde(alias = "status_update")]
        status_update: Option<StatusUpdate>,
        #[serde(alias = "artifact_update")]
        artifact_update: Option<ArtifactUpdate>,
    }
}

impl TryFrom<ItemFields> for Item {
    type Error = &'static str;

    fn try_from(fields: ItemFields) -> Result<Self, Self::Error> {
        (fields.task.map(Self::Task))
            .or(fields.message.map(Self::Message))
            .or(fields.status_update.map(Self::StatusUpdate))
            .or(fields.artifact_update.map(Self::ArtifactUpdate))
            .ok_or("expected one of task, message, statusUpdate and artifactUpdate")
    }
}
