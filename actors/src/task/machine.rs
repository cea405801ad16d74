//! Every decision about one task on one node. It does no I/O, and is told the time.
//!
//! The driver feeds it, then syncs [`Machine::poll_write`], and only then publishes the events
//! and carries out [`Machine::poll_action`]. That order is what makes "acknowledged" mean
//! "stored", and what keeps a turn from running twice.
//!
//! A task has one history. The home writes it until the first turn is handed ([`home`]), and from
//! then on the worker does ([`worker`]), whose events the home copies. A node may be both. Later
//! turns are opened in [`answers`]. What the backend says becomes events in [`reports`]. Among nodes
//! that share a store there are no copies, and the task itself changes hands ([`holders`]). One that
//! comes from a backup is [`restored`].

mod answers;
mod deadlines;
mod holders;
mod home;
mod log;
mod outcomes;
mod places;
mod reports;
mod restored;
mod search;
mod signals;
#[cfg(test)]
mod tests;
mod worker;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Message, TaskState, TaskStatus};
use a2a_mesh_proto::event::{Cause, Event, StatusChange, Turn};
use a2a_mesh_proto::json::Object;
use a2a_mesh_proto::{Error, ErrorKind, NodeId};
use jiff::{SignedDuration, Timestamp};
use rand::SeedableRng;
use rand::rngs::SmallRng;

pub use self::answers::Opened;
pub use self::holders::LocalAgent;
pub use self::home::{Claimed, NewTask};
pub use self::signals::{Action, Input, Opening};
pub use self::worker::Start;
use crate::backend::Report;
use crate::breaker::Outcome;
use crate::clock::TimeExt;
use crate::peer::PeerError;
use crate::planted::Bug;
use crate::store::{Entry, Names, Phase, Record, View};

/// A task whose actor has crashed this often in a row is the likely reason, and is failed.
const MAX_CRASHES: u32 = 5;
/// A node that has just started holds its peers to be dead until it hears of them.
pub(crate) const FIRST_NEWS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub node: NodeId,
    /// How long past a deadline a node waits to hear from the other one before it decides alone.
    pub grace: Duration,
    pub max_task_bytes: usize,
    /// How many workers a first turn may be handed to, one after another.
    pub max_attempts: u32,
    /// The id of the store that this node shares. Zero if its store is its own.
    pub store: u64,
}

#[derive(Debug)]
pub struct Machine {
    policy: Policy,
    record: Record,
    view: View,
    /// This turn's events, if they are few and a worker may have to be given them.
    opening: Option<Vec<Event>>,
    /// The size of the log when its head was last stored.
    outlined_at: usize,
    /// What makes a time of day of the steady clock's.
    skew: SignedDuration,
    /// The worker that the turn was last taken back from.
    failed_at: Option<NodeId>,
    outcomes: Vec<(NodeId, Outcome)>,
    replaces_log: bool,
    /// The sequence of the last event that has been given to the store.
    stored: u64,
    /// Of the last write.
    serial: u64,
    /// The worker has yet to be told that its copy is no longer provisional.
    has_settled: bool,
    search: search::Search,
    /// When the present wait began. After a long outage, the worker still gets its grace period.
    since: Timestamp,
    /// When the agent was first seen at work on this turn.
    began: Option<Timestamp>,
    rng: SmallRng,
    unsaved: Vec<Event>,
    names: Option<Names>,
    proposal: Option<Arc<Turn>>,
    entries: Vec<Entry>,
    sent_claim: Option<Entry>,
    /// The first turn is to say that its conversation was with another agent.
    changes_agent: bool,
    head_changed: bool,
    action: Option<Action>,
    stop: bool,
}

impl Machine {
    /// A task as it was stored. If it was active, [`Self::recover`] comes next.
    pub fn load(
        policy: Policy,
        mut record: Record,
        mut view: View,
        seed: u64,
        now: Timestamp,
    ) -> Self {
        view.keep_whole();
        // With the time in it, a term also outranks those that came after a backup was taken.
        record.term = record.term.saturating_add(1).max(now.as_second().try_into().unwrap_or(0));
        if policy.store != 0 {
            record.holder.get_or_insert(policy.node);
        }
        Self {
            policy,
            record,
            // Two actors may come by one term, and a write of one must not pass for the other's.
            serial: seed >> 2,
            opening: None,
            outlined_at: view.bytes(),
            stored: view.cursor.sequence,
            has_settled: false,
            view,
            skew: SignedDuration::ZERO,
            failed_at: None,
            outcomes: Vec::new(),
            replaces_log: false,
            search: search::Search::default(),
            since: now,
            began: None,
            rng: SmallRng::seed_from_u64(seed),
            unsaved: Vec::new(),
            names: None,
            proposal: None,
            entries: Vec::new(),
            sent_claim: None,
            changes_agent: false,
            head_changed: false,
            action: None,
            stop: false,
        }
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn view(&self) -> &View {
        &self.view
    }

    pub fn set_skew(&mut self, skew: SignedDuration) {
        self.skew = skew;
    }

    fn time_of_day(&self, now: Timestamp) -> Option<Timestamp> {
        now.checked_add(self.skew).ok()
    }

    /// Whether `input` must wait until the machine has been [given the whole task](Self::fill).
    pub fn needs_whole(&self, input: &Input) -> bool {
        let may_void_output = self.view.has_artifacts && self.may_start_over(Cause::Returned);
        let has_failed = |event: &Event| event.update.state() == Some(TaskState::Failed);
        self.view.is_outline()
            && match input {
                Input::Reported(reports) => {
                    // The end of a backend's reports follows that of its turn, and then means nothing.
                    let is_end =
                        |it: &Report| matches!(it, Report::Status(it) if it.state.is_terminal());
                    let count = reports.iter().position(is_end).map_or(reports.len(), |at| at + 1);
                    reports[..count].iter().any(|it| self.is_compared(it, may_void_output))
                }
                Input::Relayed(batch) => may_void_output && batch.events.iter().any(has_failed),
                Input::Disconnected(PeerError::Lost(_) | PeerError::Refused(_))
                | Input::Returned(_) => may_void_output,
                _ => false,
            }
    }

    /// The same for [`Self::recover`].
    pub fn needs_whole_to_recover(&self) -> bool {
        self.record.phase == Phase::Running { attached: false }
            && self.needs_whole(&Input::Returned(String::new()))
    }

    /// `whole` stands in for the outline until [`Self::shed`], or the next [`Self::poll_write`].
    pub fn fill(&mut self, whole: View) {
        self.view = whole;
    }

    pub fn shed(&mut self) {
        self.view.shed();
        // Or a batch of reports could lose what its later ones are compared with.
        self.view.keep_whole();
    }

    /// Picks up where the stored phase left off, after a restart or `crashes` crashes in a row.
    pub fn recover(&mut self, crashes: u32, now: Timestamp) {
        if crashes >= MAX_CRASHES && !self.is_idle() {
            let reason = "the node crashed repeatedly on this task, so its outcome is unknown";
            return self.end(TaskState::Failed, Cause::UnknownOutcome, reason, now);
        }
        // A term is stored before a worker hears of it.
        self.head_changed |= !self.is_idle() && self.remote_worker().is_some();
        // A restore has made the task active, whatever its phase.
        self.head_changed |= self.record.is_restored && !self.view.state().is_terminal();
        self.record.bound_until = self.record.bound_until.map(|it| it.max(now.plus(FIRST_NEWS)));
        match self.record.phase {
            // It has been passed to this node, whose agent is to have it.
            Phase::Queued if self.action.is_some() => {}
            Phase::Queued if self.is_home() => self.route(),
            Phase::Queued => self.action = Some(Action::Admit),
            Phase::Handed { .. } => self.call_worker(Duration::ZERO, now),
            Phase::Watching if self.remote_worker().is_some() => {
                self.call_worker(Duration::ZERO, now)
            }
            Phase::Running { .. } if Bug::RunAgain.is_planted() => {
                self.action = Some(Action::Run(self.opening()))
            }
            Phase::Running { attached: true } if self.record.is_stranded => self.strand(now),
            Phase::Running { attached: true } | Phase::Watching => self.reattach(),
            Phase::Running { attached: false } => {
                let what = if self.record.holder.is_some() { "was lost" } else { "restarted" };
                self.report(
                    Report::Lost(format!("the node {what} while the turn was running")),
                    now,
                );
            }
            Phase::Idle => {}
        }
        self.handle(Input::Timeout, now);
    }

    pub fn handle(&mut self, input: Input, now: Timestamp) {
        if self.is_passed() {
            return self.look_on(input, now);
        }
        self.hold_if_restored(now);
        self.take(input, now);
        self.hold_if_restored(now);
    }

    fn take(&mut self, input: Input, now: Timestamp) {
        // The deadline comes first, so that late news can neither start nor finish a turn.
        if self.due().is_some_and(|due| due <= now) {
            return self.expire(now);
        }
        match (input, self.record.phase) {
            (Input::Routed { replicas, has_more }, Phase::Queued) => {
                self.routed(replicas, has_more, now)
            }
            (Input::Found(worker), Phase::Queued) => self.found(worker, now),
            (Input::Answered(answer), Phase::Queued) => self.answered(answer, now),
            (Input::Relayed(batch), Phase::Handed { .. } | Phase::Watching) => {
                self.relayed(&batch, now)
            }
            (Input::Disconnected(error), Phase::Handed { .. } | Phase::Watching) => {
                self.disconnected(error, now)
            }
            (Input::Redirected(worker), Phase::Handed { .. } | Phase::Watching) => {
                self.redirected(worker, now)
            }
            (Input::Admitted { is_idempotent, backend }, Phase::Queued)
                if !self.record.is_stranded =>
            {
                self.run(is_idempotent, backend, now)
            }
            (Input::Returned(reason), Phase::Queued | Phase::Running { attached: false }) => {
                self.fail(Cause::Returned, &reason, now)
            }
            (Input::Reported(reports), Phase::Running { .. } | Phase::Watching) => {
                self.reported(reports, now)
            }
            _ => {}
        }
    }

    /// Asks for the task to be canceled. Whoever has the turn decides whether it is.
    pub fn cancel(&mut self, metadata: Option<Object>, now: Timestamp) -> Result<(), Error> {
        let state = self.view.state();
        if state.is_terminal() {
            let id = &self.record.id;
            return Err(ErrorKind::TaskNotCancelable.because(format_args!("task {id} is {state}")));
        }
        if !self.record.cancel {
            self.record.cancel = true;
            self.record.cancel_metadata = metadata;
            self.head_changed = true;
            self.pursue_cancel(now);
        }
        Ok(())
    }

    /// Fails the task with no word from whoever has it. An operator asks for this.
    pub fn give_up(&mut self, reason: &str, now: Timestamp) {
        let reason = format!("the outcome is unknown: {reason}");
        if self.remote_worker().is_some() {
            self.end(TaskState::Failed, Cause::UnknownOutcome, &reason, now);
        } else if !self.view.state().is_terminal() {
            self.fail_and_stop(Cause::UnknownOutcome, &reason, now);
        }
    }

    /// An agent that has the task must confirm the cancel, even while it waits for input.
    fn pursue_cancel(&mut self, now: Timestamp) {
        if self.remote_worker().is_some() {
            self.hand(now);
        } else if !self.may_have_unknown_worker() && !self.ask_to_stop() {
            self.set_status(TaskState::Canceled, None, None, now);
            self.set_phase(Phase::Idle);
        }
    }

    /// How replicas have done, for their breakers.
    pub fn poll_outcomes(&mut self) -> Vec<(NodeId, Outcome)> {
        std::mem::take(&mut self.outcomes)
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.action.take()
    }

    /// Whether to ask the backend to stop, after carrying out the action.
    pub fn poll_stop(&mut self) -> bool {
        std::mem::take(&mut self.stop)
    }

    /// An idle task needs no driver until its caller, its home or the sweep asks for one.
    pub fn is_idle(&self) -> bool {
        self.record.phase == Phase::Idle
    }

    fn is_between_turns(&self) -> bool {
        matches!(self.record.phase, Phase::Idle | Phase::Watching)
    }

    fn is_home(&self) -> bool {
        !self.record.is_copy(self.policy.node)
    }

    fn remote_worker(&self) -> Option<NodeId> {
        self.record.worker.filter(|worker| *worker != self.policy.node)
    }

    /// A worker keeps to its home's limit too, since the home must store all that it writes.
    fn max_bytes(&self) -> usize {
        let homes = self.record.handed.as_ref().map_or(usize::MAX, |it| it.max_task_bytes);
        self.policy.max_task_bytes.min(homes)
    }

    /// Fails the task, then stops whatever this node's agent still has of it.
    fn fail_and_stop(&mut self, cause: Cause, reason: &str, now: Timestamp) {
        self.set_status(TaskState::Failed, Some(Message::from_agent(reason)), Some(cause), now);
        self.wind_down(now);
    }

    /// Ends a task that no agent here is working on.
    fn end(&mut self, state: TaskState, cause: Cause, reason: &str, now: Timestamp) {
        if !self.view.state().is_terminal() {
            self.set_status(state, Some(Message::from_agent(reason)), Some(cause), now);
        }
        self.set_phase(Phase::Idle);
    }

    fn set_phase(&mut self, phase: Phase) {
        self.head_changed |= self.record.phase != phase;
        self.record.phase = phase;
        if self.is_between_turns() {
            self.opening = None;
            self.action = None;
        }
        if self.is_idle() && self.view.state().is_terminal() {
            self.record.headers.clear();
        }
    }

    /// Fails the turn for `cause`, unless it can be given out again.
    fn fail(&mut self, cause: Cause, reason: &str, now: Timestamp) {
        match cause {
            _ if self.may_start_over(cause) => self.start_over(cause, reason, now),
            Cause::Refused => self.end(TaskState::Rejected, cause, reason, now),
            Cause::UnknownOutcome => self.end(
                TaskState::Failed,
                cause,
                &format!("the outcome is unknown: {reason}"),
                now,
            ),
            _ => self.end(TaskState::Failed, cause, reason, now),
        }
    }

    /// The turn is over. A cancel that lost the race with it applies to the waiting task.
    fn finish_turn(&mut self, now: Timestamp) {
        let can_watch = self.record.handle.is_some() || self.remote_worker().is_some();
        let is_watched = can_watch && self.view.state() == TaskState::AuthRequired;
        self.set_phase(if is_watched { Phase::Watching } else { Phase::Idle });
        if self.view.state().is_interrupted() {
            self.record.deadline = now.plus(self.record.input_wait);
            if self.record.cancel {
                self.pursue_cancel(now);
            } else if is_watched && self.remote_worker().is_some() {
                self.call_worker(Duration::ZERO, now);
            }
        }
    }

    /// The agent has left `auth-required` with no message from the caller.
    fn resume(&mut self, phase: Phase, now: Timestamp) {
        self.set_phase(phase);
        // A record of format 1 has no allowance, and keeps the deadline of its wait.
        if !self.record.allowance.is_zero() {
            self.record.deadline = now.plus(self.record.allowance);
        }
        self.since = now;
        self.began = None;
    }

    /// Leaves an `auth-required` task to wait for its caller alone.
    pub fn stop_watching(&mut self, now: Timestamp) {
        if self.view.goes_on && self.remote_worker().is_none() {
            // An outline may lack the message, which then stays in the history.
            let extends = self.view.omitted.is_none_or(|it| !it.status_message);
            let message = self.view.task.status.message.clone().filter(|_| extends);
            let status = TaskStatus { state: self.view.state(), message, timestamp: None };
            self.write_status(StatusChange { status, extends, ..StatusChange::default() }, now);
        }
        self.set_phase(Phase::Idle);
    }
}
