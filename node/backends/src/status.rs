//! Statuses that a backend words itself, for an agent that does not speak A2A.

use a2a_mesh_actors::backend::{Report, Status};
use a2a_mesh_proto::a2a::{Message, Part, Role, TaskState};
use a2a_mesh_proto::json::Object;

pub(crate) fn status(state: TaskState, text: Option<String>, metadata: Option<Object>) -> Report {
    let message = text.map(|text| message(vec![Part::text(text)]));
    Report::Status(Status { state, message, metadata, ..Status::default() })
}

pub(crate) fn message(parts: Vec<Part>) -> Message {
    let message_id = uuid::Uuid::new_v4().to_string();
    Message { message_id, role: Role::Agent, parts, ..Message::default() }
}
