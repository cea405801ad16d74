//! The home's part: open a turn, find it a worker, hand it over, and copy the worker's events.

use std::time::Duration;

use a2a_mesh_proto::a2a::{Message, TaskState};
use a2a_mesh_proto::event::{Cause, Turn, Update};
use a2a_mesh_proto::wire::{Handover, StartRequest, Verdict};
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use jiff::Timestamp;
use rand::Rng;
use sha2::{Digest, Sha256};

use super::{Action, Machine, Policy};
use crate::ambient::{TimeExt, millis};
use crate::backoff::Backoff;
use crate::peer::{Batch, PeerError};
use crate::task::{Phase, Record};

/// Between rounds of offers, and between calls to a worker.
const RETRY: Backoff = Backoff::from_millis(50, 5_000);

#[derive(Clone, Debug)]
pub struct NewTask {
    pub id: TaskId,
    pub owner: String,
    pub agent: String,
    /// The caller's choice. Empty if it made none.
    pub context_id: String,
    pub input_wait: Duration,
}

/// The replicas that could take a turn now.
#[derive(Clone, Debug, Default)]
pub struct Replicas {
    /// This node's own agent has room.
    pub local: bool,
    pub peers: Vec<NodeId>,
}

/// The progress of one round of offers.
#[derive(Debug, Default)]
pub(super) struct Search {
    /// The best one last.
    untried: Vec<NodeId>,
    offered: Option<NodeId>,
    /// The reason to reject the turn, as long as every answer so far has been a refusal.
    refusal: Option<String>,
    worth_waiting: bool,
    retries: u32,
}

impl Machine {
    /// A task with no turn yet. Nothing is stored until [`Self::open`] succeeds.
    pub fn create(policy: Policy, task: NewTask, seed: u64, now: Timestamp) -> Self {
        let NewTask { id, owner, agent, context_id, input_wait } = task;
        let record = Record {
            context_id: if context_id.is_empty() { format!("ctx-{id}") } else { context_id },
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
            cancel: false,
            handle: None,
        };
        Self::load(policy, record, &[], seed, now)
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
        turn.timestamp = Some(now);
        self.record.turn += 1;
        (self.record.attempt, self.record.deadline) = (0, now.plus(deadline));
        self.set_phase(Phase::Queued);
        self.write(Update::Turn(turn));
        self.route();
        Ok(())
    }

    fn check_open(&self, turn: &Turn, now: Timestamp) -> Result<(), Error> {
        let (Record { id, context_id, .. }, state) = (&self.record, self.view.state());
        let refuse =
            |why: &str| Err(ErrorKind::UnsupportedOperation.because(format!("task {id} {why}")));
        if !turn.message.context_id.is_empty() && turn.message.context_id != *context_id {
            return Err(Error::invalid("message.contextId", "is not the context of this task"));
        } else if state.is_terminal() {
            return refuse(&format!("is {state} and takes no more messages"));
        } else if self.record.cancel || now >= self.record.deadline {
            return refuse("is being canceled or is past its deadline");
        } else if !self.is_idle() {
            return refuse(&format!("is {state}; it takes a message when it asks for input"));
        }
        let size: usize = turn.message.parts.iter().map(|part| part.size()).sum();
        if self.bytes + size > self.policy.max_task_bytes {
            return Err(ErrorKind::TooLarge.because(self.too_large()));
        }
        Ok(())
    }

    pub(super) fn route(&mut self) {
        self.action = Some(Action::Route { after: Duration::ZERO });
    }

    pub(super) fn routed(&mut self, Replicas { local, mut peers }: Replicas, now: Timestamp) {
        if local && self.remote_worker().is_none() {
            self.action = Some(Action::Admit);
            return;
        }
        peers.retain(|peer| self.record.worker.is_none_or(|worker| worker == *peer));
        // Rendezvous hashing: a conversation keeps to one replica while that one is available.
        let conversation = Sha256::new()
            .chain_update(&self.record.owner)
            .chain_update([0])
            .chain_update(&self.record.context_id);
        peers.sort_by_cached_key(|peer| conversation.clone().chain_update(peer.0).finalize());
        self.search = Search { untried: peers, retries: self.search.retries, ..Search::default() };
        self.offer_to_next(now);
    }

    fn offer_to_next(&mut self, now: Timestamp) {
        self.search.offered = self.search.untried.pop();
        if let Some(worker) = self.search.offered {
            self.record.attempt += 1;
            self.action = Some(Action::Offer { worker, handover: self.handover() });
        } else if let (Some(reason), false) =
            (self.search.refusal.take(), self.search.worth_waiting)
        {
            self.end(TaskState::Rejected, Cause::Refused, &reason, now);
        } else {
            if self.view.cause != Some(Cause::Waiting) {
                let notice = format!("waiting for agent {} to become available", self.record.agent);
                let notice = Some(Message::from_agent(notice));
                self.set_status(TaskState::Submitted, notice, Some(Cause::Waiting), now);
            }
            self.action = Some(Action::Route { after: self.next_delay() });
        }
    }

    pub(super) fn answered(&mut self, verdict: Verdict, reason: String, now: Timestamp) {
        match verdict {
            Verdict::Accepted => {
                self.record.worker = self.search.offered;
                return self.hand(now);
            }
            // A task that has been answered so far is not thrown away over a full queue.
            Verdict::Full if self.record.worker.is_some() => self.search.worth_waiting = true,
            Verdict::Unavailable => self.search.worth_waiting = true,
            Verdict::Full | Verdict::Refused => self.search.refusal = Some(reason),
        }
        self.offer_to_next(now);
    }

    /// Leaves the next word to the worker. Once this is synced, no other replica gets the turn.
    pub(super) fn hand(&mut self, now: Timestamp) {
        if !matches!(self.record.phase, Phase::Handed { .. }) {
            self.set_phase(Phase::Handed { confirmed: self.is_idle() });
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
            opening: self.opening.iter().map(Into::into).collect(),
            cursor: self.view.cursor.sequence,
            remaining_ms: millis(now.plus(after).time_to(self.record.deadline)),
            input_wait_ms: millis(self.record.input_wait),
            cancel: self.record.cancel,
        });
        self.action = Some(Action::Start { worker, request, after });
    }

    /// Copies what the worker has done with a task that was waiting for input.
    pub fn catch_up_with_worker(&mut self, now: Timestamp) {
        if self.is_idle() && self.view.state().is_interrupted() && self.remote_worker().is_some() {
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
            self.search.retries = 0;
            self.set_phase(Phase::Handed { confirmed: true });
            self.append(event.clone());
            if let Update::Turn(_) = event.update {
                (self.record.turn, self.record.deadline) =
                    (self.record.turn + 1, now.plus(batch.remaining));
            } else if event.update.ends_turn()
                && (event.id.sequence >= batch.latest || self.view.state().is_terminal())
            {
                return self.finish_turn(now);
            }
        }
    }

    pub(super) fn disconnected(&mut self, error: PeerError, now: Timestamp) {
        match error {
            PeerError::Unavailable(_) => {
                let after = self.next_delay();
                self.call_worker(after, now);
            }
            PeerError::Refused(reason) => {
                self.end(TaskState::Rejected, Cause::Refused, &reason, now)
            }
            PeerError::Lost(reason) => {
                let reason = format!("the outcome is unknown: {reason}");
                self.end(TaskState::Failed, Cause::UnknownOutcome, &reason, now);
            }
        }
    }

    fn handover(&self) -> Handover {
        let Record { id, turn, attempt, agent, owner, .. } = &self.record;
        let (task_id, agent, owner) = (id.to_string(), agent.clone(), owner.clone());
        Handover { task_id, turn: *turn, attempt: *attempt, agent, owner }
    }

    fn next_delay(&mut self) -> Duration {
        self.search.retries = self.search.retries.saturating_add(1);
        RETRY.delay(self.search.retries - 1, self.rng.next_u64())
    }
}
