//! A task as callers see it: the sum of its events.

use std::collections::BTreeMap;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::{
    ArtifactUpdate, Item, Message, Role, StatusUpdate, Task, TaskState, TaskStatus,
};
use a2a_mesh_proto::event::{Cause, Event, EventId, Inserted, StatusChange, Turn, Update};
use a2a_mesh_proto::json::{Json, Object};
use jiff::Timestamp;

use super::Record;

/// In the metadata of a task that took its conversation to another replica. A caller who does not
/// stream would miss the status that says so.
pub const MOVED: &str = "a2a-mesh/moved";

#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub task: Task,
    /// The last event applied.
    pub cursor: EventId,
    /// Why the task has its current status.
    pub cause: Option<Cause>,
    /// When the last turn was opened, by its opener's clock, and where its request came from.
    pub opened: Option<Timestamp>,
    pub source: String,
    /// The task's metadata as the agent set it.
    pub(crate) agents_metadata: Option<Object>,
    has_moved: bool,
    /// How often the home has taken the first turn back.
    pub(crate) take_backs: usize,
    /// Of the turns after the first.
    pub(crate) keys: Vec<String>,
    /// The callers' messages, and the questions that they answered. Progress does not count.
    pub(crate) exchanged: usize,
    /// The status with which the agent last asked for something.
    pub(crate) question: Option<TaskStatus>,
    /// The status is `auth-required`, and sends' streams stay open.
    pub(crate) goes_on: bool,
    /// Those of the latest turn.
    pub(crate) extensions: Vec<String>,
    pub(crate) headers: BTreeMap<String, String>,
    has_key: bool,
    asks_in_artifacts: bool,
}

impl View {
    pub fn new(record: &Record, events: &[Event]) -> Self {
        let (id, context_id) = (record.id.to_string(), record.context_id.clone());
        let task = Task { id, context_id, ..Task::default() };
        let mut view = Self {
            task,
            cursor: EventId::default(),
            cause: None,
            opened: None,
            source: String::new(),
            agents_metadata: None,
            has_moved: false,
            take_backs: 0,
            keys: Vec::new(),
            exchanged: 0,
            question: None,
            goes_on: false,
            extensions: Vec::new(),
            headers: BTreeMap::new(),
            has_key: false,
            asks_in_artifacts: false,
        };
        events.iter().for_each(|event| view.apply(event));
        view
    }

    pub fn state(&self) -> TaskState {
        self.task.status.state
    }

    /// Whether this is a worker's copy of a first turn that never ran. The task goes on elsewhere.
    pub(crate) fn is_void_copy(&self, record: &Record, node: NodeId) -> bool {
        record.home != node
            && record.turn == 1
            && matches!(self.cause, Some(Cause::NotSent | Cause::Returned))
    }

    pub fn apply(&mut self, event: &Event) {
        self.cursor = event.id;
        match &event.update {
            Update::Turn(turn) => {
                if std::mem::take(&mut self.asks_in_artifacts) {
                    self.retire_artifacts(event.id);
                }
                self.exchanged += 1 + usize::from(self.leaving_message().is_some());
                self.set_status(submitted(turn), None);
                self.task.history.push(turn.message.clone());
                (self.opened, self.source) = (turn.timestamp, turn.source.clone());
                (self.extensions, self.headers) = (turn.extensions.clone(), turn.headers.clone());
                self.has_key = !turn.key.is_empty();
                self.keys.extend(self.has_key.then(|| turn.key.clone()));
            }
            Update::Status(change) => self.change_status(change),
            Update::Artifact(chunk) => self.task.add_artifact(&chunk.artifact, chunk.append),
            Update::Metadata(metadata) => {
                self.agents_metadata = Some(metadata.clone());
                self.show_metadata();
            }
        }
    }

    /// The status's message, if it enters the history with the next status. A node's notices are
    /// no part of the conversation.
    pub(crate) fn leaving_message(&self) -> Option<&Message> {
        self.task.status.message.as_ref().filter(|_| self.cause.is_none())
    }

    /// Makes a message of artifacts that were a question, so that they are no part of the answer.
    fn retire_artifacts(&mut self, id: EventId) {
        let parts = self.task.artifacts.drain(..).flat_map(|it| it.parts).collect();
        let message = Message {
            message_id: format!("{}-{}-asked", self.task.id, id.sequence),
            task_id: self.task.id.clone(),
            context_id: self.task.context_id.clone(),
            role: Role::Agent,
            parts,
            ..Message::default()
        };
        self.question.iter_mut().for_each(|it| it.message = Some(message.clone()));
        self.task.history.push(message);
    }

    fn change_status(&mut self, change: &StatusChange) {
        let StatusChange { status, metadata, cause, history, extends, goes_on, asks_in_artifacts } =
            change;
        if *extends {
            self.task.status.message = None;
        }
        self.set_status(status.clone(), *cause);
        self.goes_on = *goes_on;
        self.insert(history);
        if status.state.is_interrupted() && cause.is_none() {
            self.question = Some(status.clone());
            self.asks_in_artifacts = *asks_in_artifacts;
        }
        if metadata.is_some() {
            Object::merge(&mut self.agents_metadata, metadata.as_ref());
            self.show_metadata();
        }
    }

    fn insert(&mut self, inserted: &[Inserted]) {
        if inserted.is_empty() {
            return;
        }
        let (mut old, mut taken) = (std::mem::take(&mut self.task.history).into_iter(), 0);
        for Inserted { after, message } in inserted {
            self.task.history.extend(old.by_ref().take(after.saturating_sub(taken)));
            self.task.history.push(message.clone());
            taken = taken.max(*after);
        }
        self.task.history.extend(old);
    }

    fn show_metadata(&mut self) {
        let moved = self
            .has_moved
            .then(|| self.agents_metadata.clone().unwrap_or_default().with(MOVED, Json::of(&true)));
        self.task.metadata = moved.or_else(|| self.agents_metadata.clone());
    }

    /// What the agent said before moves to the history.
    fn set_status(&mut self, status: TaskStatus, cause: Option<Cause>) {
        match cause {
            Some(Cause::Retried) => {
                self.task.artifacts.clear();
                self.take_backs += 1;
            }
            Some(Cause::Moved) => {
                self.has_moved = true;
                self.show_metadata();
            }
            // The same answer may be given again, and is then no mere retry.
            Some(Cause::AnswerRefused) if std::mem::take(&mut self.has_key) => _ = self.keys.pop(),
            _ => {}
        }
        self.goes_on = false;
        let previous = std::mem::replace(&mut self.task.status, status);
        if std::mem::replace(&mut self.cause, cause).is_none() {
            self.task.history.extend(previous.message);
        }
    }

    /// How a stream shows `update`. A2A has no item for a change of metadata.
    pub(crate) fn item(record: &Record, update: &Update) -> Option<Item> {
        let (task_id, context_id) = (record.id.to_string(), record.context_id.clone());
        let (status, metadata, goes_on) = match update {
            Update::Turn(turn) => (submitted(turn), None, false),
            Update::Status(it) => (it.status.clone(), it.metadata.clone(), it.goes_on),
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
        Some(Item::StatusUpdate(StatusUpdate { task_id, context_id, status, metadata, goes_on }))
    }
}

fn submitted(turn: &Turn) -> TaskStatus {
    TaskStatus { state: TaskState::Submitted, message: None, timestamp: turn.timestamp }
}
