//! Turns what is heard from an agent into reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_mesh_actors::backend::{Report, Reports, Status, Taken};
use a2a_mesh_client::{CallError, Doubt, Ending, Heard, News};
use a2a_mesh_proto::a2a::{Artifact, Item, Message, Part, Task, TaskState, TaskStatus};
use a2a_mesh_proto::event::{Cause, Chunk};
use a2a_mesh_proto::json::{self, Json, Object};
use a2a_mesh_proto::{Error, ErrorKind};
use futures::{StreamExt, stream};

use super::Handle;
use super::thinning::{self, Thinning};

/// In the metadata of a task that may lack something which its agent said. It gives the reason.
pub const INCOMPLETE: &str = "a2a-mesh/incomplete";

pub(super) fn unreadable_events(agent: &str) -> metrics::Counter {
    metrics::counter!("a2a_mesh_unreadable_events_total", "agent" => agent.to_owned())
}

pub(super) fn failure(error: CallError) -> Report {
    match error {
        CallError::NotSent(why) => Report::NotSent(why),
        CallError::Busy { reason, pause } => {
            Report::Busy { reason, pause: pause.unwrap_or_default() }
        }
        CallError::Refused(error) => {
            let why = format!("the agent refused the turn: {error}");
            if blames_the_request(&error) { Report::Invalid(why) } else { Report::Failed(why) }
        }
        CallError::Unknown(_) | CallError::Unreadable(_) => Report::Lost(error.to_string()),
    }
}

fn blames_the_request(error: &Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind,
        InvalidParams
            | InvalidRequest
            | TooLarge
            | ContentTypeNotSupported
            | ExtensionSupportRequired
            | DelegationLoop
            | Conflict
    )
}

pub(super) struct Translator {
    agent: Arc<str>,
    handle: Handle,
    is_attached: bool,
    /// The state and the words of the last status, since polling shows each one many times.
    last: Option<(TaskState, Vec<Part>)>,
    /// The words of the last `working` status that had any. A poll may show none.
    progress: Vec<Part>,
    /// What this turn's status updates have added to the task's metadata. Not every agent keeps it.
    added: Option<Object>,
    /// All the metadata that this turn's statuses have carried.
    reported: Option<Object>,
    /// The artifacts that the agent has streamed with no id.
    unnamed: usize,
    thinning: Thinning,
    reports: Vec<Report>,
}

impl Translator {
    pub(super) fn new(agent: Arc<str>, handle: Handle) -> Self {
        Self {
            agent,
            handle,
            is_attached: false,
            last: None,
            progress: Vec::new(),
            added: None,
            reported: None,
            unnamed: 0,
            thinning: Default::default(),
            reports: Default::default(),
        }
    }

    /// For a turn whose task has `status` already.
    pub(super) fn resumed(agent: Arc<str>, handle: Handle, status: TaskStatus) -> Self {
        let last = words(status.state, status.message.as_ref());
        Self {
            is_attached: true,
            progress: if last.0 == TaskState::Working { last.1.clone() } else { Vec::new() },
            last: Some(last),
            ..Self::new(agent, handle)
        }
    }

    pub(super) fn reports(mut self, news: News) -> Reports {
        let translate = move |heard| {
            self.hear(heard);
            let reports = std::mem::take(&mut self.reports).into_iter();
            stream::iter(Vec::from_iter(reports.flat_map(|report| self.thinning.pass(report))))
        };
        news.flat_map(translate).boxed()
    }

    fn hear(&mut self, heard: Heard) {
        let report = match heard {
            Heard::Item(item) => return self.item(item),
            Heard::End(ending) => return self.end(*ending),
            Heard::Reply(message) => {
                if !self.is_attached && !message.context_id.is_empty() {
                    self.reports.push(Report::Named {
                        task: String::new(),
                        context: message.context_id.clone(),
                    });
                }
                Report::Reply(message)
            }
            Heard::Unreadable(problem) => return self.count(&problem),
            Heard::Silent(why) => {
                Report::Notice(Cause::Silent, format!("the agent does not answer: {why}"))
            }
            Heard::Back => Report::state(TaskState::Working),
            Heard::AnswerRefused { mut error, is_waiting } => {
                // Any other kind would be taken for the node's word about the caller or the task.
                if !blames_the_request(&error) && error.kind != ErrorKind::UnsupportedOperation {
                    error.kind = ErrorKind::Internal;
                }
                self.attach(None);
                Report::AnswerRefused { error, is_waiting }
            }
            Heard::CancelRefused(why) => Report::CancelRefused(why),
            Heard::Failed(error) => {
                if let CallError::Unreadable(problem) = &error {
                    self.count(problem);
                }
                failure(error)
            }
        };
        self.reports.push(report);
    }

    fn count(&self, problem: &str) {
        tracing::warn!(agent = &*self.agent, problem, "an event of the agent's cannot be read");
        unreadable_events(&self.agent).increment(1);
    }

    /// Reports the handle, once the agent has named the task of this turn.
    fn attach(&mut self, named: Option<(&str, &str)>) {
        if self.is_attached || (named.is_none() && self.handle.task.is_empty()) {
            return;
        }
        self.is_attached = true;
        if let Some((task, context)) = named {
            self.handle.task = task.into();
            if !context.is_empty() {
                self.handle.context = context.into();
            }
        }
        let Handle { task, context, .. } = self.handle.clone();
        self.reports.extend([
            Report::Attached(json::encode(&self.handle)),
            Report::Named { task, context },
        ]);
    }

    fn item(&mut self, item: Item) {
        self.attach(item.task_and_context());
        match item {
            Item::Message(message) => {
                self.status(Status {
                    state: TaskState::Working,
                    message: Some(message),
                    ..Status::default()
                });
            }
            Item::ArtifactUpdate(mut it) => {
                if it.artifact.artifact_id.is_empty() {
                    self.unnamed += usize::from(!it.append || self.unnamed == 0);
                    it.artifact.artifact_id = format!("artifact-{}", self.unnamed);
                }
                let artifact = it.artifact;
                let append = it.append;
                let last_chunk = it.last_chunk;
                let metadata = it.metadata;
                self.reports.push(Report::Chunk(Chunk { artifact, append, last_chunk, metadata }));
            }
            Item::StatusUpdate(it) => {
                Object::merge(&mut self.added, it.metadata.as_ref());
                self.status(Status { metadata: it.metadata, ..report_of(it.status) });
            }
            Item::Task(Task { status, artifacts, history, metadata, .. }) => {
                // The status goes first, and with the metadata, as in a stream's first event.
                if self.last.as_ref() != Some(&words(status.state, status.message.as_ref())) {
                    let metadata = self.unreported(metadata.clone());
                    self.status(Status { metadata, history, ..report_of(status) });
                }
                self.snapshot(artifacts, metadata, Taken::MidTurn);
            }
        }
    }

    fn end(&mut self, Ending { item, stored, doubt, asks_in_artifacts }: Ending) {
        self.attach(item.task_and_context());
        let mut last = match item {
            Item::Task(Task { status, artifacts, history, metadata, .. }) => {
                self.snapshot(artifacts, metadata.clone(), Taken::AtTheEnd);
                Status { metadata: self.unreported(metadata), history, ..report_of(status) }
            }
            Item::StatusUpdate(it) => {
                Status { metadata: it.metadata, goes_on: it.goes_on, ..report_of(it.status) }
            }
            Item::Message(_) | Item::ArtifactUpdate(_) => return,
        };
        if let Some(task) = stored {
            self.snapshot(task.artifacts, task.metadata, Taken::AfterTheStream);
            last.history = task.history;
        }
        match doubt {
            Some(Doubt::Certain(why)) => {
                self.status(Status { state: TaskState::Working, ..last });
                return self
                    .reports
                    .push(Report::Lost(format!("the agent has completed, but {why}")));
            }
            Some(Doubt::Possible(why)) => {
                tracing::warn!(
                    agent = &*self.agent,
                    why,
                    "a task may lack something that its agent said"
                );
                last.metadata =
                    Some(last.metadata.unwrap_or_default().with(INCOMPLETE, Json::of(&why)));
            }
            None => {}
        }
        self.status(Status { asks_in_artifacts, ..last });
    }

    /// What is new in a whole task's `metadata`. Callers may add up what statuses carry, such as usage.
    fn unreported(&self, metadata: Option<Object>) -> Option<Object> {
        match &self.reported {
            Some(reported) => metadata?.beyond(reported),
            None => metadata,
        }
    }

    fn status(&mut self, mut status: Status) {
        let next = words(status.state, status.message.as_ref());
        if !self.progress.is_empty() {
            let last = &self.progress;
            // A stream that was cut may have left a fragment of the agent's last message.
            let is_fragment = !status.history.iter().any(|it| it.parts == *last)
                && status.history.last().is_some_and(|it| thinning::extends(last, &it.parts));
            status.extends =
                is_fragment || (next.0 == TaskState::Working && thinning::extends(last, &next.1));
        }
        if next.0 != TaskState::Working {
            self.progress.clear();
        } else if !next.1.is_empty() {
            self.progress.clone_from(&next.1);
        }
        self.last = Some(next);
        Object::merge(&mut self.reported, status.metadata.as_ref());
        self.reports.push(Report::Status(status));
    }

    fn snapshot(&mut self, shown: Vec<Artifact>, metadata: Option<Object>, taken: Taken) {
        // Some agents store each chunk as an artifact, all under one id, and some give none.
        let mut artifacts = Vec::<Artifact>::new();
        let mut places = BTreeMap::<_, usize>::new();
        let mut unnamed = 0;
        for mut artifact in shown {
            if artifact.artifact_id.is_empty() {
                unnamed += 1;
                artifact.artifact_id = format!("artifact-{unnamed}");
            }
            match places.get(&artifact.artifact_id) {
                Some(at) => artifacts[*at].extend(&artifact),
                None => {
                    places.insert(artifact.artifact_id.clone(), artifacts.len());
                    artifacts.push(artifact);
                }
            }
        }
        let metadata = metadata.and_then(|own| {
            let mut whole = self.added.clone();
            Object::merge(&mut whole, Some(&own));
            whole
        });
        self.reports.push(Report::Snapshot { artifacts, metadata, taken });
    }
}

/// What makes a status differ from another. Some agents stamp one anew each time that they show it.
fn words(state: TaskState, message: Option<&Message>) -> (TaskState, Vec<Part>) {
    let state = if state.ends_turn() { state } else { TaskState::Working };
    (state, message.map(|it| it.parts.clone()).unwrap_or_default())
}

fn report_of(TaskStatus { state, message, .. }: TaskStatus) -> Status {
    Status { state, message, ..Status::default() }
}
