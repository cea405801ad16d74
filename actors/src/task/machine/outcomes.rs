//! What a turn says about its replica, for the replica's breaker.

use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::{Cause, StatusChange};
use jiff::Timestamp;

use super::Machine;
use crate::breaker::Outcome;
use crate::clock::TimeExt;
use crate::store::Phase;

impl Machine {
    /// Call it before `change` is applied. What the caller brought about counts for nothing.
    pub(super) fn judge(&mut self, change: &StatusChange, now: Timestamp) {
        if matches!(self.record.phase, Phase::Queued | Phase::Idle) || self.view.state().ends_turn()
        {
            return;
        }
        let unheard = Outcome::Unheard { asked: self.since, given_up: now };
        let outcome = match (change.status.state, change.cause) {
            (TaskState::Failed, Some(Cause::Request | Cause::Limit)) => return,
            // A turn that spent most of its time in the queue shows overload, not a sick agent.
            (TaskState::Failed, Some(Cause::Deadline))
                if self
                    .began
                    .is_none_or(|began| began.time_to(now) < self.since.time_to(began)) =>
            {
                return;
            }
            (TaskState::Failed, Some(Cause::NotSent | Cause::UnknownOutcome)) => unheard,
            (TaskState::Failed, Some(Cause::Deadline))
                if self.view.cause == Some(Cause::Silent) =>
            {
                unheard
            }
            (TaskState::Failed, _) => Outcome::TaskFailed,
            (TaskState::Working, _) => {
                self.began.get_or_insert(now);
                return;
            }
            (state, _) if state == TaskState::Completed || state.is_interrupted() => {
                Outcome::Success(self.since.time_to(now))
            }
            _ => return,
        };
        self.outcomes.extend(self.record.worker.map(|worker| (worker, outcome)));
    }
}
