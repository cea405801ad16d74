//! Messages, parts, tasks and stream items in A2A 0.3.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Form;
use crate::a2a::{Artifact, Content, Item, Message, Part, Role, Task, TaskState, TaskStatus};
use crate::dialect::{Dialect, WRAPPED};
use crate::json::{self, Base64, Json, Object};
use crate::{Error, FileBytes};

// Lists and flags that the tagged form requires are options, so that empty ones are written.
proto_json! {
    pub(super) struct Message03 {
        kind: String,
        #[serde(alias = "message_id")]
        message_id: String,
        #[serde(alias = "context_id")]
        context_id: String,
        #[serde(alias = "task_id")]
        task_id: String,
        role: Value,
        parts: Option<Vec<Part03>>,
        content: Option<Vec<Part03>>,
        metadata: Option<Object>,
        extensions: Vec<String>,
        reference_task_ids: Vec<String>,
        /// Not A2A. See [`Message::agent_id`].
        agent_id: Option<Json>,
    }

    struct Part03 {
        kind: String,
        text: Option<String>,
        file: Option<File03>,
        data: Option<Object>,
        metadata: Option<Object>,
    }

    struct File03 {
        bytes: Option<Base64>,
        uri: Option<String>,
        #[serde(alias = "file_with_bytes")]
        file_with_bytes: Option<Base64>,
        #[serde(alias = "file_with_uri")]
        file_with_uri: Option<String>,
        name: String,
        #[serde(alias = "mime_type")]
        mime_type: String,
    }

    struct Artifact03 {
        artifact_id: String,
        name: String,
        description: String,
        parts: Option<Vec<Part03>>,
        metadata: Option<Object>,
        extensions: Vec<String>,
    }

    pub(super) struct Task03 {
        kind: String,
        id: String,
        context_id: String,
        status: Status03,
        artifacts: Vec<Artifact03>,
        history: Vec<Message03>,
        metadata: Option<Object>,
    }

    /// A status update or an artifact update.
    struct Update03 {
        kind: String,
        task_id: String,
        context_id: String,
        status: Status03,
        r#final: Option<bool>,
        artifact: Option<Artifact03>,
        append: bool,
        last_chunk: bool,
        metadata: Option<Object>,
    }

    pub(super) struct Item03 {
        task: Option<Task03>,
        message: Option<Message03>,
        status_update: Option<Update03>,
        artifact_update: Option<Update03>,
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, expecting = "an object")]
struct Status03 {
    state: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Message03>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<Timestamp>,
}

impl Item03 {
    pub(super) fn to_tagged(&self) -> String {
        match self {
            Self { task: Some(task), .. } => json::encode(task),
            Self { message: Some(message), .. } => json::encode(message),
            _ => json::encode(&self.status_update.as_ref().or(self.artifact_update.as_ref())),
        }
    }
}

impl Form {
    fn kind(self, kind: &str) -> String {
        self.either(kind).0.to_owned()
    }

    pub(super) fn write_item(self, item: &Item) -> Item03 {
        let update = |kind, task_id: &str, context_id: &str, metadata: &Option<Object>| Update03 {
            kind: self.kind(kind),
            task_id: task_id.to_owned(),
            context_id: context_id.to_owned(),
            metadata: metadata.clone(),
            ..Update03::default()
        };
        let mut written = Item03::default();
        match item {
            Item::Task(task) => written.task = Some(self.write_task(task)),
            Item::Message(message) => written.message = Some(self.write_message(message)),
            Item::StatusUpdate(it) => {
                written.status_update = Some(Update03 {
                    status: self.write_status(&it.status),
                    r#final: Some(item.ends_stream()),
                    ..update("status-update", &it.task_id, &it.context_id, &it.metadata)
                });
            }
            Item::ArtifactUpdate(it) => {
                written.artifact_update = Some(Update03 {
                    artifact: Some(self.write_artifact(&it.artifact)),
                    append: it.append,
                    last_chunk: it.last_chunk,
                    ..update("artifact-update", &it.task_id, &it.context_id, &it.metadata)
                });
            }
        }
        written
    }

    pub(super) fn write_task(self, task: &Task) -> Task03 {
        Task03 {
            kind: self.kind("task"),
            id: task.id.clone(),
            context_id: task.context_id.clone(),
            status: self.write_status(&task.status),
            artifacts: task.artifacts.iter().map(|it| self.write_artifact(it)).collect(),
            history: task.history.iter().map(|it| self.write_message(it)).collect(),
            metadata: task.metadata.clone(),
        }
    }

    fn write_status(self, status: &TaskStatus) -> Status03 {
        let state = match status.state {
            state if self.is_tagged() => state.name().into(),
            TaskState::Canceled => "TASK_STATE_CANCELLED".into(),
            state => serde_json::json!(state),
        };
        let message = status.message.as_ref().map(|it| self.write_message(it));
        Status03 { state, message, timestamp: status.timestamp }
    }

    pub(super) fn read_message(self, message: Message03) -> Result<Message, Error> {
        Ok(Message {
            message_id: message.message_id,
            context_id: message.context_id,
            task_id: message.task_id,
            role: read_name(message.role, "ROLE_", "message.role")?,
            parts: self.read_parts(message.parts.or(message.content))?,
            metadata: message.metadata,
            extensions: message.extensions,
            reference_task_ids: message.reference_task_ids,
        }
        .with_agent_id(message.agent_id))
    }

    pub(super) fn write_message(self, message: &Message) -> Message03 {
        let (parts, content) = self.either(Some(self.write_parts(&message.parts)));
        Message03 {
            kind: self.kind("message"),
            message_id: message.message_id.clone(),
            context_id: message.context_id.clone(),
            task_id: message.task_id.clone(),
            role: match (self, message.role) {
                (Self::Tagged, Role::User) => "user".into(),
                (Self::Tagged, _) => "agent".into(),
                (_, role) => serde_json::json!(role),
            },
            parts,
            content,
            metadata: message.metadata.clone(),
            extensions: message.extensions.clone(),
            reference_task_ids: self.either(message.reference_task_ids.clone()).0,
            agent_id: self.either(message.agent_id().map(|id| Json::of(&id))).0,
        }
    }

    fn write_artifact(self, artifact: &Artifact) -> Artifact03 {
        Artifact03 {
            artifact_id: artifact.artifact_id.clone(),
            name: artifact.name.clone(),
            description: artifact.description.clone(),
            parts: Some(self.write_parts(&artifact.parts)),
            metadata: artifact.metadata.clone(),
            extensions: artifact.extensions.clone(),
        }
    }

    fn read_parts(self, parts: Option<Vec<Part03>>) -> Result<Vec<Part>, Error> {
        let read = |(index, part)| {
            let invalid = |problem| Error::invalid(&format!("message.parts[{index}]"), problem);
            self.read_part(part).map_err(invalid)
        };
        parts.into_iter().flatten().enumerate().map(read).collect()
    }

    fn read_part(self, part: Part03) -> Result<Part, &'static str> {
        let Part03 { kind, text, file, data, mut metadata } = part;
        let part = match (kind.as_str(), text, file, data) {
            ("" | "text", Some(text), None, None) => Part::text(text),
            ("" | "file", None, Some(file), None) => self.read_file(file)?,
            ("" | "data", None, None, Some(data)) => {
                let data = data.as_json().clone();
                let has_kind = !kind.is_empty();
                Part::new(Content::Data(Dialect::V03(self).unpack_data(
                    data,
                    has_kind,
                    &mut metadata,
                )))
            }
            _ => return Err("needs exactly one of text, file and data, as its kind says"),
        };
        Ok(Part { metadata, ..part })
    }

    fn read_file(self, file: File03) -> Result<Part, &'static str> {
        let content = match (file.bytes, file.file_with_bytes, file.uri.or(file.file_with_uri)) {
            (Some(Base64(bytes)), None, None) => Content::Raw(bytes),
            (None, Some(Base64(field)), None) => {
                Content::Raw(Dialect::V03(self).unpack_file(field)?)
            }
            (None, None, Some(url)) => Content::Url(url),
            _ => return Err("a file needs either its bytes or its URI"),
        };
        Ok(Part { content, filename: file.name, media_type: file.mime_type, metadata: None })
    }

    fn write_parts(self, parts: &[Part]) -> Vec<Part03> {
        parts.iter().map(|part| self.write_part(part)).collect()
    }

    fn write_part(self, part: &Part) -> Part03 {
        let mut written = Part03 { metadata: part.metadata.clone(), ..Part03::default() };
        let name = part.filename.clone();
        let mime_type = part.media_type.clone();
        let mut file = File03 { name, mime_type, ..File03::default() };
        match &part.content {
            Content::Text(text) => {
                return Part03 { kind: self.kind("text"), text: Some(text.to_string()), ..written };
            }
            Content::Data(value) => {
                let mut data = Object::try_from(value.clone()).unwrap_or_else(|_| {
                    let metadata = written.metadata.take().unwrap_or_default();
                    written.metadata = Some(metadata.with(WRAPPED, Json::of(&true)));
                    Object::default().with("value", value.clone())
                });
                if !self.is_tagged() {
                    data = Object::default().with("data", data.as_json().clone());
                }
                return Part03 { kind: self.kind("data"), data: Some(data), ..written };
            }
            Content::Url(url) => (file.uri, file.file_with_uri) = self.either(Some(url.clone())),
            Content::Raw(bytes) if self == Self::Protobuf(FileBytes::Base64) => {
                file.file_with_bytes = Some(Base64(STANDARD.encode(bytes).into()));
            }
            Content::Raw(bytes) => {
                (file.bytes, file.file_with_bytes) = self.either(Some(Base64(bytes.clone())));
            }
        }
        Part03 { kind: self.kind("file"), file: Some(file), ..written }
    }
}

/// Reads a state in the spelling of any dialect.
pub(in crate::dialect) fn read_state(value: Value) -> Result<TaskState, Error> {
    let name = value.as_str().unwrap_or_default().to_ascii_lowercase();
    match name.trim_start_matches("task_state_") {
        "unknown" => Ok(TaskState::Unspecified),
        "cancelled" => Ok(TaskState::Canceled),
        _ => read_name(value, "TASK_STATE_", "status.state"),
    }
}

/// Reads an enum as 1.0 spells it (`ROLE_USER`, 1) or as the tagged form does (`user`).
fn read_name<T>(value: Value, prefix: &str, field: &str) -> Result<T, Error>
where
    T: Default + for<'de> Deserialize<'de>,
{
    let spelled = match value.as_str() {
        Some(word) if !word.starts_with(prefix) => {
            format!("{prefix}{}", word.to_ascii_uppercase().replace('-', "_")).into()
        }
        _ => value.clone(),
    };
    let known = Option::<T>::deserialize(spelled).map(Option::unwrap_or_default);
    known.map_err(|_| Error::invalid(field, format_args!("{value} is not a known value")))
}
