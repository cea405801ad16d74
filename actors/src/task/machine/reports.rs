//! Turns a backend's reports into the task's events.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use a2a_mesh_proto::ErrorKind;
use a2a_mesh_proto::a2a::{Artifact, Message, Part, TaskState, TaskStatus};
use a2a_mesh_proto::event::{Cause, Chunk, Inserted, StatusChange, Update};
use a2a_mesh_proto::json::Object;
use jiff::Timestamp;

use super::{Action, Machine};
use crate::backend::{Report, Status, Taken};
use crate::store::view::SMALL_BYTES;
use crate::store::{Names, Phase};
use crate::task::{history, notice};

impl Machine {
    pub(super) fn reported(&mut self, reports: Vec<Report>, now: Timestamp) {
        for report in reports {
            // What follows the end of a turn is about that turn, not about whatever began next.
            if self.is_idle() || self.action.is_some() {
                break;
            }
            self.report(report, now);
        }
    }

    /// Whether `report` is compared with what the task has, which an outline may lack.
    pub(super) fn is_compared(&self, report: &Report, may_void_output: bool) -> bool {
        match report {
            Report::Snapshot { artifacts, metadata, .. } => {
                !artifacts.is_empty()
                    || (metadata.is_some() && self.view.omitted.is_some_and(|it| it.metadata))
            }
            Report::Status(it) => {
                !it.history.is_empty()
                    || self.record.phase == Phase::Watching
                    || it.state == TaskState::AuthRequired
            }
            Report::CancelRefused(_) | Report::AnswerRefused { .. } => true,
            Report::NotSent(_) | Report::Lost(_) => may_void_output,
            _ => false,
        }
    }

    pub(super) fn report(&mut self, report: Report, now: Timestamp) {
        let has_ended = self.view.state().is_terminal();
        match report {
            Report::Attached(handle) => {
                self.record.handle = Some(handle);
                self.head_changed = true;
                self.set_phase(Phase::Running { attached: true });
            }
            Report::Named { task, context } => self.remember(task, context),
            // A later turn has nowhere else to go, so it waits for its agent.
            Report::NotSent(reason) if self.record.turn > 1 => {
                let pause = self.next_delay();
                self.pause(&reason, pause, now);
            }
            Report::Busy { reason, pause } => self.pause(&reason, pause, now),
            Report::NotSent(reason) => self.fail(Cause::NotSent, &reason, now),
            Report::Invalid(reason) => self.fail(Cause::Request, &reason, now),
            Report::Failed(reason) => self.fail(Cause::Backend, &reason, now),
            // An agent that keeps no task between turns may still take an answer.
            Report::Lost(_) if self.record.phase == Phase::Watching => self.stop_watching(now),
            Report::Lost(reason) => self.fail(Cause::UnknownOutcome, &reason, now),
            // A terminal state never changes: a late report can only show that the work is over.
            Report::Status(Status { state, .. }) if has_ended && !state.ends_turn() => {}
            Report::Chunk(_) | Report::Snapshot { .. } | Report::Notice(..) if has_ended => {}
            _ if has_ended => self.set_phase(Phase::Idle),
            Report::Status(status) => self.status(status, now),
            Report::Notice(cause, text) => self.notice(cause, text, now),
            Report::Reply(message) if self.view.bytes() + message.size() > self.max_bytes() => {
                self.fail(Cause::Limit, &self.too_large(), now)
            }
            Report::Reply(message) => {
                self.set_status(TaskState::Completed, Some(message), Some(Cause::LoneMessage), now);
                self.finish_turn(now);
            }
            Report::CancelRefused(reason) => {
                let text = format!("the agent did not cancel: {reason}");
                let is_waiting = self.view.state().is_interrupted();
                self.refuse(Cause::CancelRefused, text, None, is_waiting, now);
            }
            Report::AnswerRefused { error, is_waiting } => {
                self.refuse(Cause::AnswerRefused, error.message, Some(error.kind), is_waiting, now);
            }
            Report::Chunk(mut chunk) => {
                // The official SDKs refuse to append to an artifact that they have not had.
                let may_be_known = self.view.is_outline() && self.view.has_artifacts;
                chunk.append &=
                    may_be_known || self.view.artifact(&chunk.artifact.artifact_id).is_some();
                self.output(self.view.cursor.epoch, chunk, now);
            }
            Report::Snapshot { artifacts, metadata, taken } => {
                self.snapshot(artifacts, metadata, taken, now)
            }
        }
    }

    fn remember(&mut self, agents_task: String, agents_context: String) {
        self.head_changed = true;
        self.names = Some(Names {
            task: self.record.id.clone(),
            owner: self.record.owner.clone(),
            agent: self.record.agent.clone(),
            context_id: self.record.context_id.clone(),
            agents_task,
            agents_context,
        });
    }

    /// Queues a turn again that its agent did not take, so that it also outlasts a restart.
    fn pause(&mut self, reason: &str, pause: Duration, now: Timestamp) {
        self.set_phase(Phase::Queued);
        if self.view.state().is_terminal() {
            return self.wind_down(now);
        } else if self.record.cancel {
            return self.pursue_cancel(now);
        } else if self.view.cause != Some(Cause::Waiting) {
            let text = format!("waiting for agent {}: {reason}", self.record.agent);
            self.notice(Cause::Waiting, text, now);
        }
        self.action = Some(Action::Pause(pause));
    }

    fn notice(&mut self, cause: Cause, text: String, now: Timestamp) {
        let state = self.view.state();
        // It must not hide a question.
        if !state.is_interrupted() {
            self.set_status(state, Some(Message::from_agent(text)), Some(cause), now);
        }
    }

    /// Says why the agent turned a request down. If it still waits, its question follows.
    fn refuse(
        &mut self,
        cause: Cause,
        text: String,
        kind: Option<ErrorKind>,
        is_waiting: bool,
        now: Timestamp,
    ) {
        let question = self.view.question.clone().filter(|_| is_waiting);
        let state = question.as_ref().map_or(TaskState::Working, |it| it.state);
        let mut message = question.and_then(|it| it.message).unwrap_or_default();
        message.message_id.clear();
        message.parts.insert(0, Part::text(text));
        kind.into_iter().for_each(|kind| notice::mark_error(&mut message, kind));
        self.set_status(state, Some(message), Some(cause), now);
        if state.ends_turn() {
            self.finish_turn(now);
        }
    }

    fn status(&mut self, status: Status, now: Timestamp) {
        let Status { state, message, metadata, history, extends, goes_on, asks_in_artifacts } =
            status;
        // From the caller's side, a turn that the agent has is being worked on.
        let state = if state.ends_turn() { state } else { TaskState::Working };
        let parts = |it: &TaskStatus| it.message.as_ref().map(|it| it.parts.clone());
        let status = TaskStatus { state, message, timestamp: None };
        // A watched agent is read again after a restart, and when its stream closes.
        let repeats = self.record.phase == Phase::Watching
            && self
                .view
                .question
                .as_ref()
                .is_some_and(|it| it.state == state && parts(it) == parts(&status));
        if repeats && goes_on == self.view.goes_on {
            return;
        } else if self.record.phase == Phase::Watching {
            self.resume(Phase::Running { attached: true }, now);
        }
        let extends = extends || repeats;
        let history = self.missing_history(history, extends, &status);
        let change = StatusChange {
            status,
            metadata,
            cause: None,
            history,
            extends,
            goes_on,
            asks_in_artifacts,
            worker: None,
        };
        let is_news = state != self.view.state()
            || self.view.cause.is_some()
            || change.status.message.is_some()
            || change.metadata.is_some()
            || !change.history.is_empty();
        let said = change.history.iter().map(|it| &it.message).chain(&change.status.message);
        let added = said.map(Message::size).sum::<usize>()
            + change.metadata.as_ref().map_or(0, Object::size);
        // A brief last word is kept even if the output has just filled the task.
        if (added > SMALL_BYTES || !change.history.is_empty())
            && self.view.bytes() + added > self.max_bytes()
        {
            return self.fail_and_stop(Cause::Limit, &self.too_large(), now);
        } else if is_news || state.ends_turn() {
            self.write_status(change, now);
        }
        if state.ends_turn() {
            self.finish_turn(now);
        } else if self.view.bytes() > self.max_bytes() {
            self.fail_and_stop(Cause::Limit, &self.too_large(), now);
        }
    }

    /// What the history will lack of the agent's own, once the task has the status `next`.
    fn missing_history(
        &self,
        agents: Vec<Message>,
        extends: bool,
        next: &TaskStatus,
    ) -> Vec<Inserted> {
        if agents.is_empty() {
            return Vec::new();
        }
        let leaving = self.view.leaving_message().filter(|_| !extends);
        let mut own: Vec<_> = self.view.task.history.iter().chain(leaving).collect();
        let length = own.len();
        // A message that is not the task's last will enter the history anyway.
        own.extend(next.message.as_ref().filter(|_| !next.state.is_terminal()));
        let mut missing = history::missing(&own, agents);
        missing.iter_mut().for_each(|it| it.after = it.after.min(length));
        missing
    }

    fn snapshot(
        &mut self,
        artifacts: Vec<Artifact>,
        metadata: Option<Object>,
        taken: Taken,
        now: Timestamp,
    ) {
        if let Some(metadata) = metadata.filter(|it| self.view.agents_metadata.as_ref() != Some(it))
        {
            let update = Update::Metadata(metadata);
            if self.view.bytes() + update.size() > self.max_bytes() {
                return self.fail_and_stop(Cause::Limit, &self.too_large(), now);
            }
            self.write(update);
        }
        // Some agents give an artifact another id each time that they show it.
        let shown: BTreeSet<_> = artifacts.iter().map(|it| &*it.artifact_id).collect();
        let others = self.view.task.artifacts.iter().filter(|it| !shown.contains(&*it.artifact_id));
        let mut renamed: VecDeque<_> = others.map(|it| Part::joined(&it.parts)).collect();
        for artifact in artifacts {
            if !renamed.is_empty() && self.view.artifact(&artifact.artifact_id).is_none() {
                let parts = Part::joined(&artifact.parts);
                if let Some(at) = renamed.iter().position(|it| *it == parts) {
                    renamed.remove(at);
                    continue;
                }
            }
            self.catch_up(artifact, taken, now);
        }
    }

    /// Sends callers what `artifact` has beyond what they were sent, or starts it over.
    fn catch_up(&mut self, mut artifact: Artifact, taken: Taken, now: Timestamp) {
        let mut epoch = self.view.cursor.epoch;
        let mut append = false;
        if let Some(sent) = self.view.artifact(&artifact.artifact_id) {
            let rest = rest_of(&artifact, sent).or_else(|| {
                (taken == Taken::AfterTheStream && is_within(&artifact, sent)).then(Vec::new)
            });
            match rest {
                Some(rest) if rest.is_empty() && !relabels(&artifact, sent) => return,
                // A chunk needs a part, even if only its labels are new.
                Some(rest) if rest.is_empty() => {
                    artifact.parts = vec![Part::text("")];
                    append = true;
                }
                Some(rest) => {
                    artifact.parts = rest;
                    append = true;
                }
                None => epoch += 1,
            }
        }
        let last_chunk = taken != Taken::MidTurn;
        self.output(epoch, Chunk { artifact, append, last_chunk, metadata: None }, now);
    }

    fn output(&mut self, epoch: u32, chunk: Chunk, now: Timestamp) {
        if self.view.state().is_terminal() {
            return;
        } else if matches!(self.view.cause, Some(Cause::Silent | Cause::Waiting)) {
            self.set_status(TaskState::Working, None, None, now);
        }
        let update = Update::Artifact(chunk);
        if self.view.bytes() + update.size() > self.max_bytes() {
            self.fail_and_stop(Cause::Limit, &self.too_large(), now);
        } else {
            self.write_in(epoch, update);
        }
    }
}

/// What must be appended to `sent` to make `later`. Absent if that is another version of it.
fn rest_of(later: &Artifact, sent: &Artifact) -> Option<Vec<Part>> {
    let rest = Part::rest_after(&sent.parts, &later.parts)?;
    let fields = |it: &Artifact| it.metadata.as_ref().map(Object::fields).unwrap_or_default();
    let kept = fields(later);
    // No chunk can take a label away.
    let has_lost_labels = (later.name.is_empty() && !sent.name.is_empty())
        || (later.description.is_empty() && !sent.description.is_empty())
        || fields(sent).keys().any(|key| !kept.contains_key(key));
    match () {
        () if rest.is_empty() => Some(rest),
        () if has_lost_labels => None,
        () if sent.has_separate_texts() => later.parts.strip_prefix(&*sent.parts).map(Into::into),
        () => Some(rest),
    }
}

/// Whether all the content of `stored` is somewhere in `sent`.
fn is_within(stored: &Artifact, sent: &Artifact) -> bool {
    Part::joined(&stored.parts).iter().all(|part| {
        sent.parts.iter().any(|it| match (it.as_text(), part.as_text()) {
            (Some(whole), Some(text)) => whole.contains(text),
            _ => it.content == part.content,
        })
    })
}

/// Whether `artifact` has a name, description, extension or metadata that `sent` has not.
fn relabels(artifact: &Artifact, sent: &Artifact) -> bool {
    let labels = |it: &Artifact| Artifact {
        artifact_id: String::new(),
        name: it.name.clone(),
        description: it.description.clone(),
        parts: Vec::new(),
        metadata: it.metadata.clone(),
        extensions: it.extensions.clone(),
    };
    let mut before = labels(sent);
    let mut after = labels(sent);
    after.extend(&labels(artifact));
    let fields = |it: &mut Artifact| it.metadata.take().as_ref().map(Object::fields);
    fields(&mut before) != fields(&mut after) || before != after
}
