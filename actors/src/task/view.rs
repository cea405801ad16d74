//! A task as callers see it: the sum of its events.

use a2a_mesh_proto::a2a::{ArtifactUpdate, Item, StatusUpdate, Task, TaskState, TaskStatus};
use a2a_mesh_proto::event::{Cause, Event, EventId, Turn, Update};

use super::Record;

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub task: Task,
    /// The last event applied.
    pub cursor: EventId,
    /// Why the task has its current status.
    pub cause: Option<Cause>,
}

impl View {
    pub fn new(record: &Record, events: &[Event]) -> Self {
        let (id, context_id) = (record.id.to_string(), record.context_id.clone());
        let task = Task { id, context_id, ..Task::default() };
        let mut view = Self { task, cursor: EventId::default(), cause: None };
        events.iter().for_each(|event| view.apply(event));
        view
    }

    pub fn state(&self) -> TaskState {
        self.task.status.state
    }

    pub fn apply(&mut self, event: &Event) {
        self.cursor = event.id;
        match &event.update {
            Update::Turn(turn) => {
                self.set_status(submitted(turn), None);
                self.task.history.push(turn.message.clone());
            }
            Update::Status(change) => self.set_status(change.status.clone(), change.cause),
            Update::Artifact(chunk) => self.task.add_artifact(&chunk.artifact, chunk.append),
            Update::Metadata(metadata) => self.task.metadata = Some(metadata.clone()),
        }
    }

    /// What the agent said moves to the history. A node's notices are no part of the conversation.
    fn set_status(&mut self, status: TaskStatus, cause: Option<Cause>) {
        let previous = std::mem::replace(&mut self.task.status, status);
        if std::mem::replace(&mut self.cause, cause).is_none() {
            self.task.history.extend(previous.message);
        }
    }

    /// How a stream shows `update`. A2A has no item for a change of metadata.
    pub(crate) fn item(record: &Record, update: &Update) -> Option<Item> {
        let (task_id, context_id) = (record.id.to_string(), record.context_id.clone());
        let (status, metadata) = match update {
            Update::Turn(turn) => (submitted(turn), None),
            Update::Status(change) => (change.status.clone(), change.metadata.clone()),
            Update::Metadata(_) => return None,
            Update::Artifact(chunk) => {
                return Some(Item::ArtifactUpdate(ArtifactUpdate {
                    task_id,
                    context_id,
                    artifact: chunk.artifact.clone(),
                    append: chunk.append,
                    last_chunk: chunk.last_chunk,
                    metadata: chunk.metadata.clone(),
                }));
            }
        };
        Some(Item::StatusUpdate(StatusUpdate { task_id, context_id, status, metadata }))
    }
}

fn submitted(turn: &Turn) -> TaskStatus {
    TaskStatus { state: TaskState::Submitted, message: None, timestamp: turn.timestamp }
}
