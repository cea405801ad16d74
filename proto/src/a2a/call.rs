//! The operations of A2A, with their requests and responses.

use super::{Item, Message, Role, Task};
use crate::Error;
use crate::json::Object;

/// Ids that callers choose end up in indexes and logs.
const MAX_ID_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    Stream,
    Get,
    Cancel,
    Subscribe,
}

impl Operation {
    pub const ALL: [Self; 5] = [Self::Send, Self::Stream, Self::Get, Self::Cancel, Self::Subscribe];

    /// The method's name in A2A 1.0.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "SendMessage",
            Self::Stream => "SendStreamingMessage",
            Self::Get => "GetTask",
            Self::Cancel => "CancelTask",
            Self::Subscribe => "SubscribeToTask",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Send(SendRequest),
    Stream(SendRequest),
    Get(TaskRequest),
    Cancel(TaskRequest),
    Subscribe(TaskRequest),
}

impl Request {
    pub fn operation(&self) -> Operation {
        match self {
            Self::Send(_) => Operation::Send,
            Self::Stream(_) => Operation::Stream,
            Self::Get(_) => Operation::Get,
            Self::Cancel(_) => Operation::Cancel,
            Self::Subscribe(_) => Operation::Subscribe,
        }
    }

    /// Checks what A2A requires of a request in every dialect.
    pub fn validate(&self) -> Result<(), Error> {
        match self {
            Self::Send(send) | Self::Stream(send) => {
                let message = &send.message;
                require("message", *message != Message::default())?;
                require("message.messageId", !message.message_id.is_empty())?;
                require("message.role", message.role != Role::Unspecified)?;
                require("message.parts", !message.parts.is_empty())?;
                check_id("message.messageId", &message.message_id)?;
                check_id("message.contextId", &message.context_id)
            }
            Self::Get(task) | Self::Cancel(task) | Self::Subscribe(task) => {
                require("id", !task.id.is_empty())
            }
        }
    }
}

fn require(field: &str, is_present: bool) -> Result<(), Error> {
    if is_present { Ok(()) } else { Err(Error::invalid(field, "is required and may not be empty")) }
}

fn check_id(field: &str, id: &str) -> Result<(), Error> {
    if id.len() > MAX_ID_BYTES {
        return Err(Error::invalid(field, format_args!("is longer than {MAX_ID_BYTES} bytes")));
    }
    Ok(())
}

/// The answer to a call that does not stream, or one item of a call that does.
#[derive(Clone, Debug, PartialEq)]
pub enum Response {
    Item(Item),
    Task(Task),
}

proto_json! {
    pub struct SendRequest {
        pub message: Message,
        pub configuration: SendConfiguration,
        pub metadata: Option<Object>,
    }

    pub struct SendConfiguration {
        #[serde(alias = "accepted_output_modes")]
        pub accepted_output_modes: Vec<String>,
        #[serde(alias = "history_length")]
        pub history_length: Option<u32>,
        #[serde(alias = "return_immediately")]
        pub return_immediately: bool,
    }

    /// The parameters of get, cancel and subscribe.
    pub struct TaskRequest {
        pub id: String,
        #[serde(alias = "history_length")]
        pub history_length: Option<u32>,
    }
}

impl TaskRequest {
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), ..Self::default() }
    }
}
