//! A task that was unfinished in a backup may have gone on after it. Its worker or its agent may
//! still say how, but any turn that this node began or handed over could be a second run.

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::Cause;
use jiff::Timestamp;

use super::{Action, Machine};
use crate::store::Phase;

const REASON: &str = "the outcome is unknown: the store was restored from a backup, and the task may have gone on after that";

impl Machine {
    /// Keeps the task from being routed, run or answered here.
    pub(super) fn hold_if_restored(&mut self, now: Timestamp) {
        if !self.record.is_restored || self.view.state().is_terminal() {
            return;
        }
        let awaits_answer = self.is_between_turns() && self.remote_worker().is_none();
        if self.may_have_unknown_worker() {
            self.action = self.action.take().map(|_| Action::FindWorker);
        } else if awaits_answer || self.record.phase == Phase::Queued {
            self.end(TaskState::Failed, Cause::UnknownOutcome, REASON, now);
        }
    }

    pub(super) fn may_have_unknown_worker(&self) -> bool {
        self.record.is_restored
            && self.record.phase == Phase::Queued
            && self.record.worker.is_none()
    }

    pub(super) fn found(&mut self, worker: Option<NodeId>, now: Timestamp) {
        match worker.filter(|node| *node != self.policy.node && Some(*node) != self.failed_at) {
            Some(worker) => {
                self.assign(worker, false, now);
                self.hand(now);
            }
            None => self.end(TaskState::Failed, Cause::UnknownOutcome, REASON, now),
        }
    }
}
