//! How a status says that a node wrote it, so that a program need not read prose.

use a2a_mesh_proto::a2a::{Message, Part, TaskStatus};
use a2a_mesh_proto::event::Cause;
use a2a_mesh_proto::json::Json;
use a2a_mesh_proto::{Error, ErrorKind};
use serde::de::DeserializeOwned;

/// In the metadata of a status's message.
const CAUSE: &str = "a2a-mesh/cause";
/// Beside the cause `answer-refused`: the reason of the A2A error that the agent gave.
const ERROR: &str = "a2a-mesh/error";

pub(crate) fn mark(message: &mut Message, cause: Cause) {
    set(message, CAUSE, Json::of(&cause));
}

pub(super) fn mark_error(message: &mut Message, kind: ErrorKind) {
    set(message, ERROR, Json::of(&kind.reason()));
}

pub fn cause(status: &TaskStatus) -> Option<Cause> {
    get(status, CAUSE)
}

/// The node's own words. The agent's question may follow them.
pub fn text(status: &TaskStatus) -> &str {
    let first = status.message.as_ref().and_then(|it| it.parts.first());
    first.and_then(Part::as_text).unwrap_or_default()
}

/// The error with which the agent refused an answer, if that is what `status` says.
pub(crate) fn refusal(status: &TaskStatus) -> Option<Error> {
    cause(status).filter(|cause| *cause == Cause::AnswerRefused)?;
    Some(ErrorKind::of_reason(&get::<String>(status, ERROR)?)?.because(text(status)))
}

fn set(message: &mut Message, key: &str, value: Json) {
    message.metadata = Some(message.metadata.take().unwrap_or_default().with(key, value));
}

fn get<T: DeserializeOwned>(status: &TaskStatus, key: &str) -> Option<T> {
    let value = status.message.as_ref()?.metadata.as_ref()?.get(key)?;
    a2a_mesh_proto::json::decode(value.as_str().as_bytes(), "").ok()
}
