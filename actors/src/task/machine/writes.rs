//! Gathers what has changed into the write that the driver syncs.

use a2a_mesh_proto::a2a::{TaskState, TaskStatus};
use jiff::Timestamp;

use super::Machine;
use crate::clock::TimeExt;
use crate::store::{Fence, Head, Stage, Write};

/// How much output a large task's stored outline may lag by.
const OUTLINE_EVERY: usize = 64 * 1024;

impl Machine {
    /// What must be synced before anything else happens.
    pub fn poll_write(&mut self, now: Timestamp) -> Option<Write> {
        self.shed();
        self.head_changed |=
            self.view.bytes() > self.outlined_at + OUTLINE_EVERY && !self.is_passed();
        let head = std::mem::take(&mut self.head_changed).then(|| self.head(now));
        if head.is_some() && self.is_passed() {
            self.begin_to_look_on();
        }
        self.serial += 1;
        (head.is_some() || !self.unsaved.is_empty()).then(|| Write {
            id: self.record.id.clone(),
            fence: Some(Fence {
                term: self.record.term,
                sequence: std::mem::replace(&mut self.stored, self.view.cursor.sequence),
                serial: self.serial,
            }),
            head,
            events: std::mem::take(&mut self.unsaved).into(),
            replaces: std::mem::take(&mut self.replaces_log),
            push: None,
            names: self.names.take(),
            proposal: self.proposal.take(),
            entries: std::mem::take(&mut self.entries),
            sent_claim: self.sent_claim.take(),
        })
    }

    fn head(&mut self, now: Timestamp) -> Head {
        self.outlined_at = self.view.bytes();
        let TaskStatus { state, timestamp, .. } = self.view.task.status;
        let (state, timestamp) = match &self.record.proposal {
            Some(proposal) if !state.is_terminal() => (TaskState::Submitted, proposal.timestamp),
            _ => (state, timestamp),
        };
        let deadline = self.record.deadline;
        let updated = timestamp.unwrap_or(self.since);
        let stage = if !self.is_idle() {
            Stage::Active
        } else if !state.is_terminal() {
            Stage::Interrupted { deadline }
        } else if self.is_home() {
            Stage::Ended { at: now }
        } else {
            // While the home may still repeat its start, forgetting the task would run it again.
            Stage::Ended { at: now.max(deadline.plus(self.policy.grace)) }
        };
        Head {
            record: self.record.clone(),
            outline: self.view.is_outline().then(|| self.view.clone()),
            is_void: self.view.is_void_copy(&self.record, self.policy.node),
            is_copy: !self.is_home(),
            state,
            updated,
            stage,
        }
    }
}
