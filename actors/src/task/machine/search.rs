//! The home's search for a worker: rounds of offers, and starting over when a worker gives the
//! turn back.

use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::{Artifact, Message, Part, TaskState};
use a2a_mesh_proto::event::{Cause, Chunk, StatusChange, Update};
use a2a_mesh_proto::wire::{OfferReply, Verdict};
use jiff::Timestamp;
use rand::Rng;

use super::log::status_change;
use super::{Action, Machine};
use crate::backend::MOVED;
use crate::backoff::Backoff;
use crate::breaker::Outcome;
use crate::store::Phase;

/// Between rounds of offers, and between calls to a worker.
const RETRY: Backoff = Backoff::from_millis(50, 2_000);

/// The progress of one round of offers.
#[derive(Debug, Default)]
pub(super) struct Search {
    /// The best one last.
    untried: Vec<NodeId>,
    offered: Option<NodeId>,
    offered_at: Timestamp,
    /// The reason to reject the turn, as long as every answer so far has been a refusal.
    refusal: Option<String>,
    worth_waiting: bool,
    pub(super) retries: u32,
}

impl Machine {
    pub(super) fn route(&mut self) {
        self.action = Some(Action::Route { after: Duration::ZERO });
    }

    /// How many rounds of offers have found no worker.
    pub(crate) fn round(&self) -> u32 {
        self.search.retries
    }

    /// The conversation is known to be with `replica`.
    pub fn follow_conversation(&mut self, replica: NodeId, bound_until: Timestamp) {
        if self.record.worker.is_none() && self.record.retries == 0 {
            self.record.preferred = Some(replica);
            self.record.bound_until = Some(bound_until);
        }
    }

    /// The replica that has the conversation will not be back.
    pub(crate) fn stop_waiting_for_conversation(&mut self) {
        self.record.bound_until = self.record.bound_until.map(|it| it.min(self.since));
    }

    pub(super) fn routed(&mut self, mut replicas: Vec<NodeId>, mut has_more: bool, now: Timestamp) {
        if self.record.is_stranded {
            replicas.clear();
        }
        let bound_to = self.record.preferred.filter(|_| self.record.bound_until.is_some());
        let is_gone = bound_to.is_some_and(|node| !replicas.contains(&node))
            && self.record.bound_until.is_some_and(|until| until <= now);
        if is_gone && self.record.worker.is_none() && !replicas.is_empty() {
            self.record.preferred = None;
            self.record.bound_until = None;
            self.set_status(
                TaskState::Submitted,
                Some(Message::from_agent(MOVED)),
                Some(Cause::Moved),
                now,
            );
        } else if let Some(only) = self.record.worker.or(bound_to) {
            replicas.retain(|node| *node == only);
            has_more = false;
        }
        replicas.sort_by_key(|node| Some(*node) == self.failed_at);
        replicas.reverse();
        let retries = self.search.retries;
        self.search =
            Search { untried: replicas, retries, worth_waiting: has_more, ..Search::default() };
        self.offer_to_next(now);
    }

    fn offer_to_next(&mut self, now: Timestamp) {
        self.search.offered = self.search.untried.pop();
        self.search.offered_at = now;
        if self.search.offered == Some(self.policy.node) {
            self.action = Some(Action::Admit);
        } else if let Some(worker) = self.search.offered {
            self.action = Some(Action::Offer { worker, handover: self.handover() });
        } else if let (Some(reason), false) =
            (self.search.refusal.take(), self.search.worth_waiting)
        {
            self.end(TaskState::Rejected, Cause::Refused, &reason, now);
        } else {
            if self.view.cause != Some(Cause::Waiting) {
                let notice = format!("waiting for agent {} to become available", self.record.agent);
                self.set_status(
                    TaskState::Submitted,
                    Some(Message::from_agent(notice)),
                    Some(Cause::Waiting),
                    now,
                );
            }
            self.action = Some(Action::Route { after: self.next_delay() });
        }
    }

    pub(super) fn answered(&mut self, answer: Option<OfferReply>, now: Timestamp) {
        let Some(worker) = self.search.offered else { return };
        match answer.map(|it| (it.verdict(), it)) {
            Some((Verdict::Accepted, reply))
                if reply.store != 0 && reply.store == self.policy.store =>
            {
                return self.pass(worker, now);
            }
            Some((Verdict::Accepted, reply)) => {
                self.record.worker_store = Some(reply.store).filter(|id| *id != 0);
                self.assign(worker, reply.idempotent, now);
                return self.hand(now);
            }
            None => {
                self.search.worth_waiting = true;
                let unheard = Outcome::Unheard { asked: self.search.offered_at, given_up: now };
                self.outcomes.push((worker, unheard));
            }
            // A task that has been accepted is not thrown away over a full queue.
            Some((Verdict::Full | Verdict::Unavailable, _)) => self.search.worth_waiting = true,
            Some((Verdict::Refused, reply)) => self.search.refusal = Some(reply.reason),
        }
        self.offer_to_next(now);
    }

    /// Gives the first turn to `worker`, whose agent says whether it `is_idempotent`.
    pub(super) fn assign(&mut self, worker: NodeId, is_idempotent: bool, now: Timestamp) {
        self.record.worker = Some(worker);
        self.record.is_provisional = is_idempotent && self.has_attempts_left();
        self.place(worker, now);
    }

    fn has_attempts_left(&self) -> bool {
        self.record.retries + 1 < self.policy.max_attempts
    }

    /// Whether a turn that ended for `cause` may be given out again. A later turn may not, since
    /// only its worker's agent has the task.
    pub fn may_start_over(&self, cause: Cause) -> bool {
        let is_safe = match cause {
            Cause::NotSent | Cause::Refused | Cause::Returned => true,
            Cause::UnknownOutcome => self.record.is_provisional,
            _ => false,
        };
        is_safe
            && self.is_home()
            && self.record.turn == 1
            && !self.view.state().ends_turn()
            && (cause == Cause::Returned || self.has_attempts_left())
    }

    /// Takes the turn back from its worker, which failed it for `reason`, and voids its output.
    /// A turn that was returned is no failure of anyone's, and costs no attempt.
    pub(super) fn start_over(&mut self, cause: Cause, reason: &str, now: Timestamp) {
        let has_failed = cause != Cause::Returned;
        self.failed_at = self.record.worker.take();
        let unheard = Outcome::Unheard { asked: self.since, given_up: now };
        self.outcomes.extend(self.failed_at.filter(|_| has_failed).map(|node| (node, unheard)));
        self.record.handle = None;
        self.record.worker_store = None;
        self.record.was_redirected = false;
        if !self.record.is_private {
            self.record.backend.clear();
            self.record.is_stranded = false;
        }
        self.record.is_provisional = false;
        self.record.preferred = self.record.preferred.filter(|_| self.record.bound_until.is_some());
        self.began = None;
        self.since = now;
        if self.record.cancel {
            self.set_status(TaskState::Canceled, None, None, now);
            return self.set_phase(Phase::Idle);
        }
        self.record.retries += u32::from(has_failed);
        self.set_phase(Phase::Queued);
        let epoch = self.view.cursor.epoch + 1;
        for artifact_id in
            self.view.task.artifacts.iter().map(|it| it.artifact_id.clone()).collect::<Vec<_>>()
        {
            let artifact =
                Artifact { artifact_id, parts: vec![Part::text("")], ..Artifact::default() };
            self.write_in(epoch, Update::Artifact(Chunk { artifact, ..Chunk::default() }));
        }
        let notice = Message::from_agent(format!("trying again: {reason}"));
        let change = status_change(TaskState::Submitted, Some(notice), Some(Cause::Retried));
        self.write_status(StatusChange { worker: self.failed_at, ..change }, now);
        self.search =
            Search { retries: self.record.retries.saturating_sub(1), ..Search::default() };
        let after = if self.record.retries <= 1 { Duration::ZERO } else { self.next_delay() };
        self.action = Some(Action::Retry { after });
    }

    pub(super) fn next_delay(&mut self) -> Duration {
        self.search.retries = self.search.retries.saturating_add(1);
        RETRY.delay(self.search.retries - 1, self.rng.next_u64())
    }
}
