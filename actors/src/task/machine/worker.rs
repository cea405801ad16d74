//! The worker's part: take a turn, and give it to the backend once.

use std::cmp::Ordering;
use std::time::Duration;

use a2a_mesh_proto::a2a::Message;
use a2a_mesh_proto::event::{Cause, Event, Update};
use a2a_mesh_proto::json::Object;
use a2a_mesh_proto::wire::Handover;
use a2a_mesh_proto::{NodeId, TaskId};
use jiff::Timestamp;

use super::{Action, Input, Machine, NewTask, Policy};
use crate::clock::TimeExt;
use crate::peer::PeerError;
use crate::store::Phase;

/// A home's `Start` call, decoded.
#[derive(Clone, Debug)]
pub struct Start {
    pub home: NodeId,
    pub handover: Handover,
    pub context_id: String,
    pub opening: Vec<Event>,
    pub cursor: u64,
    pub remaining: Duration,
    pub input_wait: Duration,
    pub cancel: bool,
    pub cancel_metadata: Option<Object>,
    pub key: Option<String>,
}

impl Machine {
    /// An empty copy of another node's task. Nothing is stored until [`Self::start`] succeeds.
    pub fn copy(policy: Policy, start: &Start, seed: u64, now: Timestamp) -> Self {
        let task = NewTask {
            id: TaskId::from(start.handover.task_id.as_str()),
            owner: start.handover.owner.clone(),
            agent: start.handover.agent.clone(),
            context_id: start.context_id.clone(),
            input_wait: start.input_wait,
            key: start.key.clone(),
            is_idempotent: false,
            preferred: None,
            bound_until: None,
        };
        let mut machine = Self::create(policy, task, seed, now);
        machine.record.home = start.home;
        machine.record.worker = Some(policy.node);
        machine
    }

    /// Whether `start` brings a turn that this node has not had. Only such a one needs admission.
    pub fn is_new(&self, start: &Start) -> bool {
        (start.handover.turn > self.record.turn || self.is_outdated_by(start))
            && !start.opening.is_empty()
    }

    /// A home makes a later attempt only after it has taken the turn back.
    fn is_outdated_by(&self, start: &Start) -> bool {
        let is_take_back = |event: &&Event| matches!(&event.update, Update::Status(it) if it.cause == Some(Cause::Retried));
        match (start.handover.turn, self.record.turn) {
            (1, 1) => start.handover.attempt > self.record.attempt,
            // The task was answered here, and only its log still tells which attempt it is.
            (1, 2..) => start.opening.iter().filter(is_take_back).count() > self.view.take_backs,
            _ => false,
        }
    }

    /// See [`Self::needs_whole`].
    pub fn needs_whole_to_start(&self, start: &Start) -> bool {
        self.view.is_outline()
            && start.handover.turn < self.record.turn
            && !start.opening.is_empty()
    }

    /// Takes a turn from its home. However often that is repeated, the turn runs once.
    pub fn start(&mut self, start: Start, now: Timestamp) -> Result<(), PeerError> {
        if start.home != self.record.home || start.handover.owner != self.record.owner {
            return Err(PeerError::Refused("the task belongs to another node or caller".into()));
        }
        if self.was_answered_here(&start) {
            let why = "the task was answered through its worker while its home was out of reach";
            return Err(PeerError::Refused(why.into()));
        }
        let cancel = start.cancel.then(|| start.cancel_metadata.clone());
        if self.is_new(&start) && self.is_outdated_by(&start) {
            let mut fresh = Self {
                replaces_log: true,
                skew: self.skew,
                ..Self::copy(self.policy, &start, 0, now)
            };
            fresh.take_turn(start, now)?;
            *self = fresh;
        } else if self.is_new(&start) {
            self.take_turn(start, now)?;
        } else if start.handover.turn == self.record.turn
            && start.handover.attempt < self.record.attempt
        {
            return Err(PeerError::Unavailable("the call is for an earlier attempt".into()));
        } else if start.handover.turn > self.record.turn || start.cursor > self.view.cursor.sequence
        {
            return Err(PeerError::Lost("the worker no longer has the task".into()));
        }
        if let Some(metadata) = cancel {
            // A task that has already ended answers with the events that say how.
            let _ = self.cancel(metadata, now);
        }
        self.handle(Input::Timeout, now);
        Ok(())
    }

    /// Whether this node has opened a turn of its own in the place of the one that `start` brings.
    /// Such a turn has had no offer.
    fn was_answered_here(&self, start: &Start) -> bool {
        let Some(Event { update: Update::Turn(turn), .. }) = start.opening.first() else {
            return false;
        };
        match start.handover.turn.cmp(&self.record.turn) {
            Ordering::Greater => false,
            Ordering::Equal => self.record.attempt == 0,
            Ordering::Less => !self.view.task.history.contains(&turn.message),
        }
    }

    fn take_turn(&mut self, start: Start, now: Timestamp) -> Result<(), PeerError> {
        let mut sequences = (self.view.cursor.sequence + 1..).zip(&start.opening);
        let follows = sequences.all(|(next, event)| event.id.sequence == next)
            && matches!(start.opening[0].update, Update::Turn(_));
        let state = self.view.state();
        if state.is_terminal() {
            let why = self.view.task.status.message.as_ref().map(Message::text).unwrap_or_default();
            return Err(PeerError::Refused(format!("the task is {state} at its worker: {why}")));
        } else if !follows || !self.is_between_turns() {
            return Err(PeerError::Refused("the worker does not have the earlier turns".into()));
        } else if start.opening.iter().any(|event| event.update.ends_turn()) {
            return Err(PeerError::Refused("the turn has ended before it began".into()));
        } else if self.view.bytes() + start.opening.iter().map(|it| it.update.size()).sum::<usize>()
            > self.policy.max_task_bytes
        {
            return Err(PeerError::Refused(self.too_large()));
        }
        self.record.turn = start.handover.turn;
        self.record.attempt = start.handover.attempt;
        self.record.deadline = now.plus(start.remaining);
        self.record.allowance = start.remaining;
        self.set_phase(Phase::Queued);
        start.opening.into_iter().for_each(|event| self.append(event));
        self.action = Some(Action::Admit);
        Ok(())
    }

    pub(super) fn run(&mut self) {
        self.action = Some(Action::Run(self.opening()));
        self.record.worker = Some(self.policy.node);
        self.set_phase(Phase::Running { attached: false });
    }

    pub(super) fn reattach(&mut self) {
        self.action = Some(Action::Reattach);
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
        format!("the task outgrew limits.max_task_size ({} bytes)", self.policy.max_task_bytes)
    }
}
