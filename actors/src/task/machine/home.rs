//! The home's part: open a turn, hand it over, and copy the worker's events.

use std::collections::BTreeMap;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Message, TaskState};
use a2a_mesh_proto::event::{Cause, Turn, Update};
use a2a_mesh_proto::wire::{Handover, StartRequest};
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId, json};
use jiff::Timestamp;

use super::search::Search;
use super::{Action, Machine, Policy};
use crate::clock::{TimeExt, millis};
use crate::peer::{Batch, PeerError};
use crate::store::{Phase, Record, View};

#[derive(Clone, Debug)]
pub struct NewTask {
    pub id: TaskId,
    pub owner: String,
    pub agent: String,
    /// The caller's choice. Empty if it made none.
    pub context_id: String,
    pub input_wait: Duration,
    pub key: Option<String>,
    pub is_idempotent: bool,
    pub preferred: Option<NodeId>,
    pub bound_until: Option<Timestamp>,
}

impl Machine {
    /// A task with no turn yet. Nothing is stored until [`Self::open`] succeeds.
    pub fn create(policy: Policy, task: NewTask, seed: u64, now: Timestamp) -> Self {
        let NewTask {
            id,
            owner,
            agent,
            context_id,
            input_wait,
            key,
            is_idempotent,
            preferred,
            bound_until,
        } = task;
        let record = Record {
            context_id: if context_id.is_empty() {
                Record::minted_context(&id)
            } else {
                context_id
            },
            id,
            owner,
            agent,
            home: policy.node,
            worker: None,
            turn: 0,
            attempt: 0,
            phase: Phase::Idle,
            deadline: Timestamp::MAX,
            input_wait,
            allowance: Duration::ZERO,
            cancel: false,
            cancel_metadata: None,
            headers: BTreeMap::new(),
            handle: None,
            key,
            is_idempotent,
            retries: 0,
            preferred,
            bound_until,
        };
        let view = View::new(&record);
        Self::load(policy, record, view, seed, now)
    }

    /// Opens a turn that may take `deadline`. An error leaves the task as it was.
    pub fn open(
        &mut self,
        mut turn: Turn,
        deadline: Duration,
        now: Timestamp,
    ) -> Result<(), Error> {
        self.check_open(&turn, now)?;
        self.adopt(&mut turn.message);
        turn.timestamp = self.time_of_day(now);
        self.record.turn += 1;
        self.record.attempt = 0;
        self.record.deadline = now.plus(deadline);
        self.record.allowance = deadline;
        self.set_phase(Phase::Queued);
        self.write(Update::Turn(turn));
        self.route();
        Ok(())
    }

    fn check_open(&self, turn: &Turn, now: Timestamp) -> Result<(), Error> {
        let Record { id, context_id, .. } = &self.record;
        let state = self.view.state();
        let refuse =
            |why: &str| Err(ErrorKind::UnsupportedOperation.because(format!("task {id} {why}")));
        if !turn.message.context_id.is_empty() && turn.message.context_id != *context_id {
            return Err(Error::invalid("message.contextId", "is not the context of this task"));
        } else if state.is_terminal() {
            return refuse(&format!("is {state} and takes no more messages"));
        } else if self.record.cancel || now >= self.record.deadline {
            return refuse("is being canceled or is past its deadline");
        } else if !self.is_between_turns() {
            return refuse(&format!("is {state}; it takes a message when it asks for input"));
        }
        if self.view.bytes() + turn.size() > self.policy.max_task_bytes {
            return Err(a2a_mesh_proto::Setting::MaxTaskSize.refuses(self.too_large()));
        }
        Ok(())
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
        let request = Box::new(StartRequest {
            handover: Some(self.handover()),
            context_id: self.record.context_id.clone(),
            opening: Vec::new(),
            key: self.record.key.clone().unwrap_or_default(),
            cursor: self.view.cursor.sequence,
            remaining_ms: millis(now.plus(after).time_to(self.record.deadline)),
            input_wait_ms: millis(self.record.input_wait),
            cancel: self.record.cancel,
            cancel_metadata: self
                .record
                .cancel_metadata
                .as_ref()
                .map(json::encode)
                .unwrap_or_default()
                .into(),
        });
        let opening =
            (self.record.phase == Phase::Handed { confirmed: false }).then(|| self.opening());
        self.action = Some(Action::Start { worker, request, opening, after });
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
            // The event that ends a turn may be the one that says that it outgrew the limit.
            let used = if event.update.ends_turn() { 0 } else { self.view.bytes() };
            if used + event.update.size() > self.policy.max_task_bytes {
                return self.end(TaskState::Failed, Cause::Limit, &self.too_large(), now);
            }
            if let Update::Status(change) = &event.update {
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
            if let Update::Turn(_) = event.update {
                self.record.turn += 1;
                self.record.deadline = now.plus(batch.remaining);
            } else if event.update.ends_turn()
                && (event.id.sequence >= batch.latest || self.view.state().is_terminal())
            {
                self.finish_turn(now);
                // A watched agent may have gone on within the same batch.
                if self.record.phase != Phase::Watching {
                    return;
                }
            }
        }
    }

    pub(super) fn disconnected(&mut self, error: PeerError, now: Timestamp) {
        match error {
            PeerError::Unavailable(_) => {
                let after = self.next_delay();
                self.call_worker(after, now);
            }
            // A worker that has shown events has had the turn, whatever it says now.
            PeerError::Refused(reason)
                if self.record.phase == (Phase::Handed { confirmed: false }) =>
            {
                self.fail(Cause::Refused, &reason, now)
            }
            PeerError::Refused(reason) | PeerError::Lost(reason) => {
                self.fail(Cause::UnknownOutcome, &reason, now)
            }
        }
    }

    pub(super) fn handover(&self) -> Handover {
        let Record { id, turn, attempt, agent, owner, .. } = &self.record;
        let task_id = id.to_string();
        let agent = agent.clone();
        let owner = owner.clone();
        let bytes = (self.view.bytes() - self.view.before_turn.bytes) as u64;
        Handover { task_id, turn: *turn, attempt: *attempt, agent, owner, bytes }
    }
}
