//! When a task has waited too long, and what becomes of it then.

use std::time::Duration;

use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::Cause;
use jiff::Timestamp;

use super::Machine;
use crate::clock::TimeExt;
use crate::store::Phase;

/// How long a backend gets to stop work whose task has already ended.
const STOP_WAIT: Duration = Duration::from_secs(10);

impl Machine {
    pub fn poll_timeout(&self) -> Option<Timestamp> {
        self.due().filter(|_| !self.is_idle() && !self.is_passed())
    }

    pub(super) fn due(&self) -> Option<Timestamp> {
        let deadline = self.record.deadline;
        let grace = self.policy.grace;
        match self.record.phase {
            Phase::Running { .. } if self.view.state().is_terminal() => {
                Some(self.since.plus(STOP_WAIT))
            }
            _ if self.view.state().is_terminal() => None,
            Phase::Handed { .. } => Some(deadline.max(self.since).plus(grace)),
            _ if self.may_have_unknown_worker() => Some(deadline.max(self.since).plus(grace)),
            _ => Some(deadline),
        }
    }

    pub(super) fn expire(&mut self, now: Timestamp) {
        let reason = match self.record.phase {
            _ if self.view.state().is_terminal() => return self.set_phase(Phase::Idle),
            _ if self.may_have_unknown_worker() => return self.found(None, now),
            // The worker's copy expires too, and it has the agent's task to cancel.
            Phase::Idle | Phase::Watching if self.remote_worker().is_some() => {
                return self.hand(now);
            }
            Phase::Handed { .. } => {
                let reason =
                    "the deadline passed with the worker out of reach, so the outcome is unknown";
                return self.end(TaskState::Failed, Cause::UnknownOutcome, reason, now);
            }
            _ if self.view.state().is_interrupted() => {
                "the deadline passed while the task waited for input (tasks.input_wait)"
            }
            Phase::Queued => "the deadline passed before an agent took the turn (tasks.deadline)",
            _ => "the deadline passed while the agent was working (tasks.deadline)",
        };
        self.fail_and_stop(Cause::Deadline, reason, now);
    }
}
