//! A task as callers see it: the sum of its events.

use std::collections::BTreeMap;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::{
    Artifact, ArtifactUpdate, Item, Message, Role, StatusUpdate, Task, TaskState, TaskStatus,
};
use a2a_mesh_proto::event::{Cause, Chunk, Event, EventId, Inserted, StatusChange, Turn, Update};
use a2a_mesh_proto::json::{Json, Object};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Record;
use super::answers::AnswerId;

/// In the metadata of a task that took its conversation to another replica. A caller who does not
/// stream would miss the status that says so.
pub const MOVED: &str = "a2a-mesh/moved";

/// Past this size a view keeps only an outline of its task, and the rest is read from the store
/// when it is needed.
pub(crate) const SMALL_BYTES: usize = 16 * 1024;

/// An outline's serde form is stored: add optional fields, and rename none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct View {
    /// Less what `omitted` says.
    pub(crate) task: Task,
    /// The last event applied.
    pub cursor: EventId,
    /// Why the task has its current status.
    pub cause: Option<Cause>,
    /// When the last turn was opened, by its opener's clock, and where its request came from.
    pub opened: Option<Timestamp>,
    pub source: String,
    /// The task's metadata as the agent set it.
    pub(crate) agents_metadata: Option<Object>,
    pub(crate) has_moved: bool,
    /// How often the home has taken the first turn back.
    pub(crate) take_backs: usize,
    /// The turns after the first that have a key.
    pub(crate) answers: Vec<AnswerId>,
    /// The callers' messages, and the questions that they answered. Progress does not count.
    pub(crate) exchanged: usize,
    /// The status with which the agent last asked for something.
    pub(crate) question: Option<TaskStatus>,
    /// The status is `auth-required`, and sends' streams stay open.
    pub(crate) goes_on: bool,
    /// Those of the latest turn. The headers are only those that the log may keep.
    pub(crate) extensions: Vec<String>,
    pub(crate) headers: BTreeMap<String, String>,
    has_key: bool,
    asks_in_artifacts: bool,
    pub(crate) has_artifacts: bool,
    /// The history has a message that was made of artifacts.
    pub(crate) has_retired: bool,
    /// The chunks up to this event are no longer among the artifacts.
    pub(crate) output_after: u64,
    /// The sizes of the chunks, and of all other events.
    pub(crate) output_bytes: usize,
    pub(crate) said_bytes: usize,
    /// Just before the latest turn, and just after the last event that is no chunk.
    pub(crate) before_turn: Mark,
    pub(crate) after_said: Mark,
    /// Absent unless this is an outline.
    pub(crate) omitted: Option<Omitted>,
    #[serde(skip)]
    keeps_all: bool,
    /// Each artifact's place in the task.
    #[serde(skip)]
    positions: BTreeMap<String, usize>,
}

/// A place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) cursor: EventId,
    /// The size of the log up to there.
    pub(crate) bytes: usize,
}

/// What an outline lacks, beside all artifacts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Omitted {
    /// This many from the start of the history.
    pub(crate) messages: usize,
    pub(crate) status_message: bool,
    pub(crate) metadata: bool,
}

impl View {
    /// Of a task with no event yet. It becomes an outline if the task grows large.
    pub fn new(record: &Record) -> Self {
        let id = record.id.to_string();
        let context_id = record.context_id.clone();
        Self { task: Task { id, context_id, ..Task::default() }, ..Self::default() }
    }

    /// The same, but it keeps everything until it is [shed](Self::shed).
    pub(crate) fn whole(record: &Record) -> Self {
        Self { keeps_all: true, ..Self::new(record) }
    }

    pub fn is_outline(&self) -> bool {
        self.omitted.is_some()
    }

    /// The sum of the events' sizes.
    pub(crate) fn bytes(&self) -> usize {
        self.said_bytes + self.output_bytes
    }

    pub(crate) fn artifact(&self, id: &str) -> Option<&Artifact> {
        self.task.artifacts.get(*self.positions.get(id)?)
    }

    /// A view that is whole stays so until it is [shed](Self::shed), however much is applied.
    pub(crate) fn keep_whole(&mut self) {
        self.keeps_all = !self.is_outline();
    }

    /// Leaves only the outline of a large task.
    pub(crate) fn shed(&mut self) {
        self.keeps_all = false;
        if self.bytes() <= SMALL_BYTES {
            return;
        }
        let omitted = self.omitted.get_or_insert_default();
        self.task.artifacts = Vec::new();
        self.positions.clear();
        let history = &mut self.task.history;
        let mut bytes = 0;
        let fits = |message: &&Message| {
            bytes += message.size();
            bytes <= SMALL_BYTES / 2
        };
        let surplus = history.len() - history.iter().rev().take_while(fits).count();
        omitted.messages += history.drain(..surplus).len();
        history.shrink_to(2 * history.len());
        let is_large = |message: &&mut Message| message.size() > SMALL_BYTES;
        if let Some(message) = self.task.status.message.as_mut().filter(is_large) {
            *message = Message::default();
            omitted.status_message = true;
        }
        self.question = None;
        if omitted.metadata
            || self.agents_metadata.as_ref().is_some_and(|it| it.size() > SMALL_BYTES)
        {
            self.agents_metadata = None;
            self.task.metadata = None;
            omitted.metadata = true;
        }
    }

    pub fn state(&self) -> TaskState {
        self.task.status.state
    }

    /// Whether this is a worker's copy of a first turn that never ran. The task goes on elsewhere.
    pub fn is_void_copy(&self, record: &Record, node: NodeId) -> bool {
        record.is_copy(node) && record.turn == 1 && voids_copy(self.cause)
    }

    /// Whether callers may be shown this task. A worker's copy that its home may drop is no history.
    pub(crate) fn may_be_shown(&self, record: &Record, node: NodeId) -> bool {
        !record.is_copy(node) || !(record.is_provisional || self.is_void_copy(record, node))
    }

    pub fn apply(&mut self, event: &Event) {
        let before = Mark { cursor: self.cursor, bytes: self.bytes() };
        self.cursor = event.id;
        match &*event.update {
            Update::Turn(turn) => {
                self.before_turn = before;
                if std::mem::take(&mut self.asks_in_artifacts) {
                    self.retire_artifacts(event.id);
                }
                self.exchanged += 1 + usize::from(self.leaving_message().is_some());
                self.set_status(submitted(turn), None);
                self.task.history.push(turn.message.clone());
                self.opened = turn.timestamp;
                self.source = turn.source.clone();
                self.extensions = turn.extensions.clone();
                self.headers = turn.headers.clone();
                self.has_key = !turn.key.is_empty();
                self.answers.extend(self.has_key.then(|| AnswerId::of(turn)));
            }
            Update::Status(change) => self.change_status(change),
            Update::Artifact(chunk) => {
                self.output_bytes += event.update.size();
                self.has_artifacts = true;
                if self.is_outline() {
                    return;
                }
                self.add_artifact(chunk);
            }
            Update::Metadata(metadata) => {
                self.agents_metadata = Some(metadata.clone());
                self.omitted.iter_mut().for_each(|it| it.metadata = false);
                self.show_metadata();
            }
        }
        if !matches!(*event.update, Update::Artifact(_)) {
            self.said_bytes += event.update.size();
            self.after_said = Mark { cursor: event.id, bytes: self.bytes() };
        }
        if !self.keeps_all {
            self.shed();
        }
    }

    fn add_artifact(&mut self, Chunk { artifact, append, .. }: &Chunk) {
        let artifacts = &mut self.task.artifacts;
        match self.positions.get(&artifact.artifact_id) {
            Some(at) if *append => artifacts[*at].extend(artifact),
            Some(at) => artifacts[*at] = artifact.clone(),
            None => {
                self.positions.insert(artifact.artifact_id.clone(), artifacts.len());
                artifacts.push(artifact.clone());
            }
        }
    }

    fn take_artifacts(&mut self) -> Vec<Artifact> {
        self.has_artifacts = false;
        self.output_after = self.cursor.sequence;
        self.positions.clear();
        std::mem::take(&mut self.task.artifacts)
    }

    /// Adds `message` to the history. If it is not `whole`, an outline loses its history up to there.
    fn remember(&mut self, message: Message, is_whole: bool) {
        self.task.history.push(message);
        if let Some(omitted) = self.omitted.as_mut().filter(|_| !is_whole) {
            omitted.messages += self.task.history.drain(..).len();
        }
    }

    /// The status's message, if it enters the history with the next status. A node's notices are
    /// no part of the conversation.
    pub(crate) fn leaving_message(&self) -> Option<&Message> {
        self.task.status.message.as_ref().filter(|_| self.cause.is_none())
    }

    /// Makes a message of artifacts that were a question, so that they are no part of the answer.
    fn retire_artifacts(&mut self, id: EventId) {
        let parts = self.take_artifacts().into_iter().flat_map(|it| it.parts).collect();
        let message = Message {
            message_id: format!("{}-{}-asked", self.task.id, id.sequence),
            task_id: self.task.id.clone(),
            context_id: self.task.context_id.clone(),
            role: Role::Agent,
            parts,
            ..Message::default()
        };
        self.question.iter_mut().for_each(|it| it.message = Some(message.clone()));
        self.has_retired = true;
        self.remember(message, false);
    }

    fn change_status(&mut self, change: &StatusChange) {
        let StatusChange {
            status,
            metadata,
            cause,
            history,
            extends,
            goes_on,
            asks_in_artifacts,
            ..
        } = change;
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
        let mut old = std::mem::take(&mut self.task.history).into_iter();
        let mut taken = 0;
        let earlier = self.omitted.map_or(0, |it| it.messages);
        for Inserted { after, message } in inserted {
            let Some(after) = after.checked_sub(earlier) else {
                self.omitted.iter_mut().for_each(|it| it.messages += 1);
                continue;
            };
            self.task.history.extend(old.by_ref().take(after.saturating_sub(taken)));
            self.task.history.push(message.clone());
            taken = taken.max(after);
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
                self.take_artifacts();
                self.take_backs += 1;
            }
            Some(Cause::Moved) => {
                self.has_moved = true;
                self.show_metadata();
            }
            // The same answer may be given again, and is then no mere retry.
            Some(Cause::AnswerRefused) if std::mem::take(&mut self.has_key) => {
                _ = self.answers.pop()
            }
            _ => {}
        }
        self.goes_on = false;
        let previous = std::mem::replace(&mut self.task.status, status);
        let is_cut = self.omitted.as_mut().is_some_and(|it| std::mem::take(&mut it.status_message));
        if let (None, Some(message)) = (std::mem::replace(&mut self.cause, cause), previous.message)
        {
            self.remember(message, !is_cut);
        }
    }

    /// How a stream shows `update`. A2A has no item for a change of metadata.
    pub(crate) fn item(record: &Record, update: &Update) -> Option<Item> {
        let task_id = record.id.to_string();
        let context_id = record.context_id.clone();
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

/// Whether a worker that ends a first turn for this cause has not run it.
pub(crate) fn voids_copy(cause: Option<Cause>) -> bool {
    matches!(cause, Some(Cause::NotSent | Cause::Returned))
}
