//! The worker's part: take a turn, and give it to the backend once.

use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::{Message, TaskState};
use a2a_mesh_proto::event::{Cause, Event, Turn, Update};
use a2a_mesh_proto::json::Object;
use a2a_mesh_proto::wire::Handover;
use jiff::Timestamp;

use super::{Action, Input, Machine, Policy};
use crate::clock::TimeExt;
use crate::peer::PeerError;
use crate::store::{Handed, Phase, Record, View};

/// A home's `Start` call, decoded.
#[derive(Clone, Debug)]
pub struct Start {
    pub home: NodeId,
    /// A core node may have taken the task over from another that shares its store.
    pub is_from_core: bool,
    pub handover: Handover,
    pub handed: Handed,
    pub context_id: String,
    /// Of the first turn, until the home has seen an event of the worker's.
    pub opening: Vec<Event>,
    pub proposal: Option<Turn>,
    pub cursor: u64,
    pub remaining: Duration,
    /// How long ago the deadline passed.
    pub overdue: Duration,
    pub input_wait: Duration,
    pub cancel: bool,
    pub cancel_metadata: Option<Object>,
    pub is_provisional: bool,
    /// Why this node's settings bar the turn, if they do.
    pub refusal: Option<String>,
}

impl Machine {
    /// An empty copy of another node's task. Nothing is stored until [`Self::start`] succeeds.
    pub fn copy(policy: Policy, start: &Start, seed: u64, now: Timestamp) -> Self {
        let Handover { task_id, owner, agent, .. } = start.handover.clone();
        let record = Record {
            worker: Some(policy.node),
            input_wait: start.input_wait,
            is_provisional: start.is_provisional,
            handed: Some(start.handed.clone()),
            ..Record::new(
                task_id.as_str().into(),
                start.home,
                owner,
                agent,
                start.context_id.clone(),
            )
        };
        let view = View::new(&record);
        Self::load(policy, record, view, seed, now)
    }

    /// Whether `start` brings a turn that this node would take. Only such a one needs admission.
    pub fn is_new(&self, start: &Start) -> bool {
        let attempt = start.handover.attempt;
        let is_answerable = self.is_between_turns()
            && self.view.state().is_interrupted()
            && (attempt, start.cursor) == (self.attempt(), self.view.cursor.sequence);
        let is_first = self.record.turn == 0 || attempt > self.attempt();
        !self.has_heard_later_term(start)
            && if start.proposal.is_some() {
                is_answerable
            } else {
                is_first && !start.opening.is_empty()
            }
    }

    fn has_heard_later_term(&self, start: &Start) -> bool {
        self.record.handed.as_ref().is_some_and(|it| it.term > start.handed.term)
    }

    /// Takes a turn from its home. However often that is repeated, the turn runs once.
    pub fn start(&mut self, mut start: Start, now: Timestamp) -> Result<(), PeerError> {
        let is_its_home = start.home == self.record.home || start.is_from_core;
        if self.is_home() || !is_its_home || start.handover.owner != self.record.owner {
            return Err(PeerError::Refused("the task belongs to another node or caller".into()));
        } else if self.has_heard_later_term(&start) || start.handover.attempt < self.attempt() {
            return Err(PeerError::Unavailable("the call is out of date".into()));
        }
        let cancel = start.cancel.then(|| start.cancel_metadata.clone());
        let is_new = self.is_new(&start);
        if is_new && start.proposal.is_none() {
            self.take_first_turn(start, now)?;
        } else if start.handover.attempt > self.attempt()
            || start.cursor > self.view.cursor.sequence
        {
            return Err(PeerError::Lost("the worker no longer has the task".into()));
        } else {
            self.head_changed |= self.record.is_provisional && !start.is_provisional;
            self.head_changed |= self.record.handed.as_ref() != Some(&start.handed);
            self.head_changed |= std::mem::replace(&mut self.record.home, start.home) != start.home;
            self.record.is_provisional &= start.is_provisional;
            self.record.handed = Some(start.handed);
            if let Some(turn) = start.proposal.take().filter(|_| is_new) {
                self.take_answer(turn, start.remaining, start.refusal, now);
            }
        }
        if let Some(metadata) = cancel {
            // A task that has already ended answers with the events that say how.
            let _ = self.cancel(metadata, now);
        }
        self.handle(Input::Timeout, now);
        Ok(())
    }

    /// A later attempt takes the place of an earlier one's copy.
    fn take_first_turn(&mut self, start: Start, now: Timestamp) -> Result<(), PeerError> {
        let mut fresh = Self {
            replaces_log: self.stored > 0,
            stored: self.stored,
            serial: self.serial,
            skew: self.skew,
            ..Self::copy(self.policy, &start, 0, now)
        };
        let is_log = (1..).zip(&start.opening).all(|(next, event)| event.id.sequence == next)
            && matches!(*start.opening[0].update, Update::Turn(_));
        let bytes: usize = start.opening.iter().map(|it| it.update.size()).sum();
        if let Some(refusal) = start.refusal {
            return Err(PeerError::Refused(refusal));
        } else if !is_log {
            return Err(PeerError::Refused("the events do not begin a task".into()));
        } else if start.opening.iter().any(|event| event.update.ends_turn()) {
            return Err(PeerError::Refused("the turn has ended before it began".into()));
        } else if bytes > fresh.max_bytes() {
            return Err(PeerError::Refused(fresh.too_large()));
        }
        fresh.record.term = self.record.term;
        fresh.record.turn = 1;
        fresh.allow(start.remaining, now);
        fresh.set_phase(Phase::Queued);
        start.opening.into_iter().for_each(|event| fresh.append(event));
        fresh.action = Some(Action::Admit);
        *self = fresh;
        Ok(())
    }

    /// A refusal goes into the log, so that the task ends alike on both nodes.
    fn take_answer(
        &mut self,
        turn: Turn,
        deadline: Duration,
        mut refusal: Option<String>,
        now: Timestamp,
    ) {
        if self.view.bytes() + turn.size() > self.max_bytes() {
            refusal = Some(self.too_large());
        } else {
            self.begin_turn(turn, deadline, now);
            self.action = Some(Action::Admit);
        }
        if let Some(reason) = refusal {
            let reason = Some(Message::from_agent(reason));
            self.set_status(TaskState::Rejected, reason, Some(Cause::Refused), now);
            self.wind_down(now);
        }
    }

    pub(super) fn run(&mut self, is_idempotent: bool, backend: String, now: Timestamp) {
        self.action = Some(Action::Run(self.opening()));
        self.record.backend = backend;
        if self.record.worker.is_none() {
            self.assign(self.policy.node, is_idempotent, now);
        }
        self.set_phase(Phase::Running { attached: false });
    }

    /// The agent's reports have been held up for this long by a failing store, which is not its fault.
    pub fn make_up_for(&mut self, stall: Duration) {
        if matches!(self.record.phase, Phase::Running { .. }) && !self.view.state().is_terminal() {
            self.record.deadline = self.record.deadline.plus(stall);
            self.head_changed = true;
        }
    }

    pub(super) fn reattach(&mut self) {
        self.action = (!self.record.is_stranded).then_some(Action::Reattach);
        self.stop = self.record.cancel || self.view.state().is_terminal();
    }

    /// Has this node's agent asked to stop. Returns whether it may have the task at all.
    pub(super) fn ask_to_stop(&mut self) -> bool {
        match self.record.phase {
            Phase::Running { .. } => {}
            Phase::Watching => self.set_phase(Phase::Running { attached: true }),
            _ if self.record.handle.is_some() => {
                self.set_phase(Phase::Running { attached: true });
                self.reattach();
            }
            _ => return false,
        }
        self.stop = true;
        true
    }

    /// The task has ended, but its agent may not know. The phase stays until it has been told.
    pub(super) fn wind_down(&mut self, now: Timestamp) {
        self.since = now;
        if !self.ask_to_stop() {
            self.set_phase(Phase::Idle);
        }
    }

    pub(super) fn too_large(&self) -> String {
        format!("the task outgrew limits.max_task_size ({} bytes)", self.max_bytes())
    }
}
