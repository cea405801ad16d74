//! The entries by which other nodes find a task's worker, and that of its conversation.
//!
//! An id names the replica that was offered the task first, so most tasks need none.

use a2a_mesh_proto::NodeId;
use jiff::Timestamp;

use super::Machine;
use crate::store::{Entry, Placed, Subject};

impl Machine {
    /// The home has given the first turn to `worker`.
    pub(super) fn place(&mut self, worker: NodeId, now: Timestamp) {
        let before = self.record.placed;
        let has_moved = before.is_none_or(|it| it.worker != worker);
        let had_pointer = before.is_some_and(|it| it.has_pointer);
        // A task that runs at its home cannot be found without the home anyway, unless an earlier
        // worker would still speak for it.
        let is_sought = worker != self.policy.node || self.attempt() > 1;
        // A shared store knows where each task is.
        let is_hidden = is_sought && self.policy.store == 0 && !self.record.id.names_worker(worker);
        let needs_pointer = if had_pointer { has_moved } else { is_hidden };
        if has_moved {
            self.place_conversation(worker, now);
        }
        if needs_pointer && let Some(placed) = &mut self.record.placed {
            placed.has_pointer = true;
            let version = placed.version.max(1);
            let subject = Subject::task(&self.record.id);
            self.entries.push(Entry::place(subject, &self.record, worker, version));
        }
    }

    /// With the time in it, a version also outranks entries that the lookup has missed.
    pub(super) fn place_conversation(&mut self, worker: NodeId, now: Timestamp) {
        let before = self.record.placed;
        let millis = self.time_of_day(now).map_or(0, |it| it.as_millisecond().unsigned_abs());
        let version = before.map_or(0, |it| it.version).saturating_add(1).max(millis);
        let has_pointer = before.is_some_and(|it| it.has_pointer);
        self.record.placed = Some(Placed { worker, version, has_pointer });
        let subject = Subject::conversation(&self.record.owner, &self.record.context_id);
        self.entries.push(Entry::place(subject, &self.record, worker, version));
    }
}
