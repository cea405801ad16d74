//! The operations of A2A, with their requests and responses.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AgentCard, Item, Message, Role, Task, TaskState};
use crate::Error;
use crate::json::{Object, or_default};

/// Ids that callers choose end up in indexes and logs.
const MAX_ID_BYTES: usize = 256;
/// A push config is stored, and its fields become a URL and headers.
const MAX_PUSH_FIELD_BYTES: usize = 8192;
/// It is stored in the task's record, which is written at every change of state.
const MAX_CANCEL_METADATA_BYTES: usize = 64 * 1024;
/// An empty entry takes eight times its bytes in memory, and a reference is looked up in the store.
const MAX_LISTED: usize = 256;
const MAX_PAGE_SIZE: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    CreatePush,
    GetPush,
    ListPush,
    DeletePush,
    ExtendedCard,
}

impl Operation {
    pub const ALL: [Self; 11] = [
        Self::Send,
        Self::Stream,
        Self::Get,
        Self::List,
        Self::Cancel,
        Self::Subscribe,
        Self::CreatePush,
        Self::GetPush,
        Self::ListPush,
        Self::DeletePush,
        Self::ExtendedCard,
    ];

    /// The method's name in A2A 1.0.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "SendMessage",
            Self::Stream => "SendStreamingMessage",
            Self::Get => "GetTask",
            Self::List => "ListTasks",
            Self::Cancel => "CancelTask",
            Self::Subscribe => "SubscribeToTask",
            Self::CreatePush => "CreateTaskPushNotificationConfig",
            Self::GetPush => "GetTaskPushNotificationConfig",
            Self::ListPush => "ListTaskPushNotificationConfigs",
            Self::DeletePush => "DeleteTaskPushNotificationConfig",
            Self::ExtendedCard => "GetExtendedAgentCard",
        }
    }

    pub fn streams(self) -> bool {
        matches!(self, Self::Stream | Self::Subscribe)
    }

    /// Whether repeating the call could make an agent do its work twice.
    pub fn hands_a_turn(self) -> bool {
        matches!(self, Self::Send | Self::Stream)
    }
}

/// Its serde form is the bare parameters.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Request {
    Send(SendRequest),
    Stream(SendRequest),
    Get(TaskRequest),
    List(ListRequest),
    Cancel(TaskRequest),
    Subscribe(TaskRequest),
    CreatePush(PushConfig),
    GetPush(PushRequest),
    ListPush(PushRequest),
    DeletePush(PushRequest),
    ExtendedCard(CardRequest),
}

impl Response {
    /// Of the messages and artifacts in it. See [`Message::size`].
    pub fn size(&self) -> usize {
        match self {
            Self::Item(item) => item.size(),
            Self::Task(task) => task.size(),
            Self::Tasks(page) => page.tasks.iter().map(Task::size).sum(),
            _ => 0,
        }
    }
}

impl Request {
    pub fn operation(&self) -> Operation {
        match self {
            Self::Send(_) => Operation::Send,
            Self::Stream(_) => Operation::Stream,
            Self::Get(_) => Operation::Get,
            Self::List(_) => Operation::List,
            Self::Cancel(_) => Operation::Cancel,
            Self::Subscribe(_) => Operation::Subscribe,
            Self::CreatePush(_) => Operation::CreatePush,
            Self::GetPush(_) => Operation::GetPush,
            Self::ListPush(_) => Operation::ListPush,
            Self::DeletePush(_) => Operation::DeletePush,
            Self::ExtendedCard(_) => Operation::ExtendedCard,
        }
    }

    /// The routing value that a card's interface asks its callers to repeat.
    pub fn tenant_mut(&mut self) -> &mut String {
        match self {
            Self::Send(it) | Self::Stream(it) => &mut it.tenant,
            Self::Get(it) | Self::Cancel(it) | Self::Subscribe(it) => &mut it.tenant,
            Self::List(it) => &mut it.tenant,
            Self::CreatePush(it) => &mut it.tenant,
            Self::GetPush(it) | Self::ListPush(it) | Self::DeletePush(it) => &mut it.tenant,
            Self::ExtendedCard(it) => &mut it.tenant,
        }
    }

    /// The id of the existing task that the request is about. Empty if there is none.
    pub fn task_id(&self) -> &str {
        match self {
            Self::Send(it) | Self::Stream(it) => &it.message.task_id,
            Self::Get(it) | Self::Cancel(it) | Self::Subscribe(it) => &it.id,
            Self::CreatePush(it) => &it.task_id,
            Self::GetPush(it) | Self::ListPush(it) | Self::DeletePush(it) => &it.task_id,
            Self::List(_) | Self::ExtendedCard(_) => "",
        }
    }

    /// The webhook that the request registers.
    pub fn push_config(&self) -> Option<&PushConfig> {
        match self {
            Self::Send(send) | Self::Stream(send) => send.configuration.push.as_ref(),
            Self::CreatePush(config) => Some(config),
            _ => None,
        }
    }

    /// Checks what A2A requires of a request in every dialect.
    pub fn validate(&self) -> Result<(), Error> {
        self.push_config().map_or(Ok(()), PushConfig::validate)?;
        match self {
            Self::Send(send) | Self::Stream(send) => {
                let message = &send.message;
                require("message", *message != Message::default())?;
                require("message.messageId", !message.message_id.is_empty())?;
                require("message.role", message.role != Role::Unspecified)?;
                require("message.parts", !message.parts.is_empty())?;
                let lists = [
                    ("message.referenceTaskIds", &message.reference_task_ids),
                    ("message.extensions", &message.extensions),
                    (
                        "configuration.acceptedOutputModes",
                        &send.configuration.accepted_output_modes,
                    ),
                ];
                if let Some((field, _)) = lists.iter().find(|(_, list)| list.len() > MAX_LISTED) {
                    return Err(Error::invalid(
                        field,
                        format_args!("has more than {MAX_LISTED} entries"),
                    ));
                }
                limit("message.messageId", &message.message_id, MAX_ID_BYTES)?;
                limit("message.contextId", &message.context_id, MAX_ID_BYTES)
            }
            Self::Get(task) | Self::Cancel(task) | Self::Subscribe(task) => {
                require("id", !task.id.is_empty())?;
                let metadata = task.metadata.as_ref().map_or("", |it| it.as_json().as_str());
                limit("metadata", metadata, MAX_CANCEL_METADATA_BYTES)
            }
            Self::List(ListRequest { page_size: Some(size), .. })
                if !(1..=MAX_PAGE_SIZE).contains(size) =>
            {
                Err(Error::invalid("pageSize", format_args!("must be from 1 to {MAX_PAGE_SIZE}")))
            }
            Self::List(_) | Self::ExtendedCard(_) => Ok(()),
            Self::DeletePush(push) if push.id.is_empty() => require("id", false),
            Self::CreatePush(_) | Self::GetPush(_) | Self::ListPush(_) | Self::DeletePush(_) => {
                require("taskId", !self.task_id().is_empty())
            }
        }
    }
}

fn require(field: &str, is_present: bool) -> Result<(), Error> {
    if is_present { Ok(()) } else { Err(Error::invalid(field, "is required and may not be empty")) }
}

fn limit(field: &str, text: &str, max_bytes: usize) -> Result<(), Error> {
    if text.len() > max_bytes {
        return Err(Error::invalid(field, format_args!("is longer than {max_bytes} bytes")));
    }
    Ok(())
}

/// The answer to a call that does not stream, or one item of a call that does. Its serde form is
/// the bare result.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Response {
    Item(Item),
    Task(Task),
    Tasks(TaskPage),
    Push(PushConfig),
    Pushes(PushPage),
    Empty {},
    Card(AgentCard),
}

proto_json! {
    pub struct SendRequest {
        pub tenant: String,
        pub message: Message,
        pub configuration: SendConfiguration,
        pub metadata: Option<Object>,
    }

    pub struct SendConfiguration {
        #[serde(alias = "accepted_output_modes")]
        pub accepted_output_modes: Vec<String>,
        #[serde(rename = "taskPushNotificationConfig", alias = "task_push_notification_config")]
        pub push: Option<PushConfig>,
        #[serde(alias = "history_length")]
        pub history_length: Option<u32>,
        #[serde(alias = "return_immediately")]
        pub return_immediately: bool,
    }

    /// The parameters of get, cancel and subscribe.
    pub struct TaskRequest {
        pub tenant: String,
        pub id: String,
        #[serde(alias = "history_length")]
        pub history_length: Option<u32>,
        /// A cancel's, which goes on to the agent.
        pub metadata: Option<Object>,
    }

    pub struct ListRequest {
        pub tenant: String,
        #[serde(alias = "context_id")]
        pub context_id: String,
        pub status: TaskState,
        #[serde(alias = "page_size")]
        pub page_size: Option<u32>,
        #[serde(alias = "page_token")]
        pub page_token: String,
        #[serde(alias = "history_length")]
        pub history_length: Option<u32>,
        #[serde(alias = "status_timestamp_after")]
        pub status_timestamp_after: Option<Timestamp>,
        #[serde(alias = "include_artifacts")]
        pub include_artifacts: bool,
    }

    /// A webhook for one task. The serde form is part of the store's format.
    pub struct PushConfig {
        pub tenant: String,
        pub id: String,
        #[serde(alias = "task_id")]
        pub task_id: String,
        pub url: String,
        pub token: String,
        pub authentication: Option<Authentication>,
    }

    pub struct Authentication {
        pub scheme: String,
        pub credentials: String,
    }

    /// The parameters with which push configs are read and deleted.
    pub struct PushRequest {
        pub tenant: String,
        #[serde(alias = "task_id")]
        pub task_id: String,
        pub id: String,
        #[serde(alias = "page_size")]
        pub page_size: u32,
        #[serde(alias = "page_token")]
        pub page_token: String,
    }

    pub struct CardRequest {
        pub tenant: String,
    }
}

/// A2A wants every field written, also when it is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskPage {
    #[serde(deserialize_with = "or_default")]
    pub tasks: Vec<Task>,
    #[serde(deserialize_with = "or_default")]
    pub next_page_token: String,
    pub page_size: u32,
    pub total_size: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PushPage {
    #[serde(deserialize_with = "or_default")]
    pub configs: Vec<PushConfig>,
    #[serde(deserialize_with = "or_default")]
    pub next_page_token: String,
}

impl TaskRequest {
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), ..Self::default() }
    }
}

impl PushConfig {
    fn validate(&self) -> Result<(), Error> {
        require("the push config's url", !self.url.is_empty())?;
        limit("the push config's id", &self.id, MAX_ID_BYTES)?;
        let Authentication { scheme, credentials } =
            self.authentication.clone().unwrap_or_default();
        let fields = [
            ("url", &self.url),
            ("token", &self.token),
            ("scheme", &scheme),
            ("credentials", &credentials),
        ];
        fields.into_iter().try_for_each(|(name, text)| {
            let field = format!("the push config's {name}");
            if text.contains(char::is_control) {
                return Err(Error::invalid(&field, "may not contain control characters"));
            }
            limit(&field, text, MAX_PUSH_FIELD_BYTES)
        })
    }
}
