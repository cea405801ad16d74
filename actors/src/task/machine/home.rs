//! The home's part: hand a turn over, and copy the worker's events.

use std::time::Duration;

use a2a_mesh_proto::a2a::{Message, TaskState};
use a2a_mesh_proto::event::{Cause, Update};
use a2a_mesh_proto::wire::{Handover, StartRequest};
use a2a_mesh_proto::{NodeId, json};
use jiff::Timestamp;

use super::search::Search;
use super::{Action, Machine, Opening, Policy};
use crate::clock::{TimeExt, millis};
use crate::peer::{Batch, PeerError};
use crate::planted::Bug;
use crate::store::{Entry, Phase, Record, View};

/// What a worker's notices and last words may add to a task that is full.
const OVERRUN_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug)]
pub struct NewTask {
    pub record: Record,
    /// The conversation's entry is missing or old, and is to name [`Record::preferred`].
    pub places_conversation: bool,
    /// The conversation was with an agent that the send's target no longer leads to.
    pub changes_agent: bool,
    pub claimed: Option<Claimed>,
}

/// Who has the claim of a task's key. Either way, it is stored with the task.
#[derive(Clone, Copy, Debug)]
pub enum Claimed {
    AtKeepers,
    /// This node is the only keeper so far.
    Alone,
}

impl Machine {
    /// A task with no turn yet. Nothing is stored until [`Self::open`] succeeds.
    pub fn create(policy: Policy, task: NewTask, seed: u64, now: Timestamp) -> Self {
        let NewTask { record, places_conversation, changes_agent, claimed } = task;
        let view = View::new(&record);
        let mut machine = Self::load(policy, record, view, seed, now);
        machine.changes_agent = changes_agent;
        match claimed {
            Some(Claimed::AtKeepers) => machine.sent_claim = Entry::claim(&machine.record),
            Some(Claimed::Alone) => machine.entries.extend(Entry::claim(&machine.record)),
            None => {}
        }
        if let Some(worker) = machine.record.preferred.filter(|_| places_conversation) {
            machine.place_conversation(worker, now);
        }
        machine
    }

    /// Leaves the next word to the worker. Once this is synced, no other replica gets the turn.
    pub(super) fn hand(&mut self, now: Timestamp) {
        if !matches!(self.record.phase, Phase::Handed { .. }) {
            self.set_phase(Phase::Handed { confirmed: self.is_between_turns() });
            self.since = now;
        }
        self.search = Search::default();
        self.call_worker(Duration::ZERO, now);
    }

    pub(super) fn call_worker(&mut self, after: Duration, now: Timestamp) {
        let Some(worker) = self.record.worker else { return };
        let request = Box::new(self.start_request(now.plus(after)));
        let opening = match self.record.phase {
            Phase::Handed { confirmed: false } if !self.record.is_restored => Some(self.opening()),
            _ => self.record.proposal.as_ref().map(|_| Opening::Proposal),
        };
        self.action = Some(Action::Start { worker, request, opening, after });
    }

    /// The call that lets a worker show its copy, once the first turn can no longer be taken back.
    pub fn poll_settled(&mut self, now: Timestamp) -> Option<(NodeId, StartRequest)> {
        let worker = std::mem::take(&mut self.has_settled).then(|| self.remote_worker())??;
        Some((worker, StartRequest { cancel: false, ..self.start_request(now) }))
    }

    fn start_request(&self, now: Timestamp) -> StartRequest {
        let Record { context_id, cancel_metadata, .. } = &self.record;
        StartRequest {
            handover: Some(self.handover()),
            context_id: context_id.clone(),
            cursor: self.view.cursor.sequence,
            remaining_ms: millis(now.time_to(self.record.deadline)),
            overdue_ms: millis(self.record.deadline.time_to(now)),
            input_wait_ms: millis(self.record.input_wait),
            cancel: self.record.cancel,
            cancel_metadata: cancel_metadata.as_ref().map(json::encode).unwrap_or_default().into(),
            term: self.record.term,
            provisional: self.record.is_provisional,
            max_task_bytes: self.policy.max_task_bytes as u64,
            ..StartRequest::default()
        }
    }

    /// Copies what the worker has done with a waiting task since the event `cursor`. If that has
    /// been copied meanwhile, the worker has nothing to send, and waiting for it would never end.
    pub fn catch_up_with_worker(&mut self, cursor: u64, now: Timestamp) {
        let is_waiting = self.is_idle() && self.view.state().is_interrupted();
        if is_waiting && self.view.cursor.sequence == cursor && self.remote_worker().is_some() {
            self.hand(now);
        }
    }

    pub(super) fn relayed(&mut self, batch: &Batch, now: Timestamp) {
        for event in batch.events.iter() {
            let expected = self.view.cursor.sequence + 1;
            if event.id.sequence < expected {
                continue;
            } else if event.id.sequence > expected {
                return self
                    .disconnected(PeerError::Unavailable("a gap in the events".into()), now);
            }
            if self.view.bytes() + event.update.size()
                > self.max_bytes().saturating_add(OVERRUN_BYTES)
            {
                let reason = format!("the outcome is unknown: {}", self.too_large());
                return self.end(TaskState::Failed, Cause::UnknownOutcome, &reason, now);
            }
            if Bug::HomeOverrules.is_planted()
                && self.record.proposal.is_some()
                && batch.latest > expected
            {
                return self.end(TaskState::Rejected, Cause::Refused, "it was answered", now);
            }
            if let Update::Status(change) = &*event.update {
                if change.status.state == TaskState::Failed
                    && let Some(cause) = change.cause.filter(|it| self.may_start_over(*it))
                {
                    return self.start_over(
                        cause,
                        &change.status.message.as_ref().map(Message::text).unwrap_or_default(),
                        now,
                    );
                }
                self.judge(change, now);
            }
            self.search.retries = 0;
            match (self.record.phase, event.update.state()) {
                (Phase::Watching, Some(_)) => self.resume(Phase::Handed { confirmed: true }, now),
                (Phase::Watching, None) => {}
                _ => self.set_phase(Phase::Handed { confirmed: true }),
            }
            self.append(event.clone());
            if let Update::Turn(_) = *event.update {
                self.record.turn += 1;
                self.record.deadline = now.plus(batch.remaining);
            }
            let state = self.view.state();
            let is_last = event.id.sequence >= batch.latest && self.record.proposal.is_none();
            if state.is_terminal()
                || (state.is_interrupted() && is_last && self.record.phase != Phase::Watching)
            {
                self.finish_turn(now);
                // A watched agent may have gone on within the same batch.
                if self.record.phase != Phase::Watching {
                    return;
                }
            }
        }
        // The worker's log was longer than the proposal said, but the task still waits.
        if self.record.proposal.is_some() && self.view.cursor.sequence >= batch.latest {
            self.call_worker(Duration::ZERO, now);
        }
    }

    pub(super) fn disconnected(&mut self, error: PeerError, now: Timestamp) {
        match error {
            PeerError::Unavailable(_) => {
                let after = self.next_delay();
                self.call_worker(after, now);
            }
            // A worker that has shown events has had the turn, whatever it says now. Nor can it speak
            // for the one whose place it has taken.
            PeerError::Refused(reason)
                if self.record.phase == (Phase::Handed { confirmed: false })
                    && !self.record.was_redirected =>
            {
                self.fail(Cause::Refused, &reason, now)
            }
            PeerError::Refused(reason) | PeerError::Lost(reason) => {
                self.fail(Cause::UnknownOutcome, &reason, now)
            }
        }
    }

    /// The two share one copy, so the turn runs once whichever of them is sent it.
    pub(super) fn redirected(&mut self, worker: NodeId, now: Timestamp) {
        self.record.worker = Some(worker);
        self.record.was_redirected = true;
        self.head_changed = true;
        self.place(worker, now);
        self.search = Search::default();
        self.call_worker(Duration::ZERO, now);
    }

    pub(super) fn handover(&self) -> Handover {
        let Record { id, agent, owner, groups, proposal, .. } = &self.record;
        let turn_bytes = self.view.bytes() - self.view.before_turn.bytes;
        Handover {
            task_id: id.to_string(),
            attempt: self.attempt(),
            agent: agent.clone(),
            owner: owner.clone(),
            groups: groups.clone(),
            bytes: proposal.as_ref().map_or(turn_bytes, |it| it.bytes) as u64,
        }
    }

    /// Both copies know it from the log, which has an event for each time that the turn was taken back.
    pub(super) fn attempt(&self) -> u32 {
        u32::try_from(self.view.take_backs + 1).unwrap_or(u32::MAX)
    }
}
