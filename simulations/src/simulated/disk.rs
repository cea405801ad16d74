//! What a simulated node has stored, which survives its crashes, or what several share.
//!
//! A *writer* is the node that shares the store, and is absent if the store is its own.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_mesh_actors::planted::Bug;
use a2a_mesh_actors::store::{Fence, Head, Query, Record, Stage, StoreError, Subscription, Write};
use a2a_mesh_proto::event::{Event, Turn};
use a2a_mesh_proto::wire::Signed;
use a2a_mesh_proto::{NodeId, TaskId};
use jiff::Timestamp;

use super::entries::Table;
use super::leases::Lease;

#[derive(Default)]
pub(super) struct Disk {
    pub(super) tasks: BTreeMap<TaskId, Task>,
    /// By owner and key. The task may have been purged.
    pub(super) keys: BTreeMap<(String, String), TaskId>,
    pub(super) entries: Table,
    /// By task and id.
    pub(super) pushes: BTreeMap<(TaskId, String), Push>,
    /// Each peer's record, and when it was last alive.
    pub(super) members: Vec<(Signed, Timestamp)>,
    pub(super) revocations: BTreeMap<NodeId, Signed>,
    pub(super) grants: BTreeMap<NodeId, Signed>,
    pub(super) incarnation: u64,
    pub(super) leases: BTreeMap<NodeId, Lease>,
}

pub(super) struct Task {
    pub(super) head: Head,
    pub(super) term: u32,
    serial: u64,
    pub(super) holder: Option<NodeId>,
    pub(super) is_given: bool,
    pub(super) is_stranded: bool,
    pub(super) proposal: Option<Arc<Turn>>,
    /// Each event with when it was stored.
    pub(super) log: Vec<(Timestamp, Event)>,
}

pub(super) struct Push {
    pub(super) subscription: Subscription,
    /// Absent while it has nothing to deliver.
    pub(super) due: Option<Timestamp>,
    /// The writer that delivers it.
    pub(super) node: Option<NodeId>,
}

impl Task {
    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        self.log.iter().map(|(_, event)| event)
    }

    /// As `reader` is given it.
    pub(super) fn record(&self, reader: Option<NodeId>) -> Record {
        Record { term: self.term, holder: self.holder.or(reader), ..self.head.record.clone() }
    }

    fn lets_pass(&self, fence: Fence, writer: Option<NodeId>) -> bool {
        let is_later = match writer {
            None => fence.term >= self.term,
            Some(_) if Bug::SkipFence.is_planted() => return true,
            Some(writer) => {
                (fence.term, fence.serial) > (self.term, self.serial)
                    && self.holder.map_or(self.head.is_copy, |it| it == writer)
            }
        };
        is_later && fence.sequence == self.latest()
    }

    pub(super) fn latest(&self) -> u64 {
        self.log.last().map_or(0, |(_, event)| event.id.sequence)
    }
}

impl Disk {
    /// Returns whether a push has become due.
    pub(super) fn apply(
        &mut self,
        Write { id, fence, head, events, replaces, push, proposal, entries, sent_claim, .. }: Write,
        writer: Option<NodeId>,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        match (self.tasks.get(&id), fence) {
            (Some(task), Some(it))
                if writer.is_some() && (it.term, it.serial) == (task.term, task.serial) =>
            {
                return Ok(false);
            }
            (Some(task), Some(fence)) if !task.lets_pass(fence, writer) => {
                return Err(StoreError::Stale);
            }
            (None, Some(fence)) if fence.sequence > 0 => return Err(StoreError::Stale),
            _ => {}
        }
        if let Some(head) = head {
            let record = &head.record;
            if let Some(key) =
                record.key.clone().filter(|_| !head.is_copy).map(|key| (record.owner.clone(), key))
            {
                if writer.is_some()
                    && self
                        .keys
                        .get(&key)
                        .is_some_and(|it| *it != id && self.tasks.contains_key(it))
                {
                    return Err(StoreError::KeyTaken);
                }
                self.keys.insert(key, id.clone());
            }
            let (log, kept) =
                self.tasks.remove(&id).map(|it| (it.log, it.proposal)).unwrap_or_default();
            let proposal = proposal.or(kept).filter(|_| record.proposal.is_some());
            let holder =
                record.holder.or(writer).filter(|_| !matches!(head.stage, Stage::Ended { .. }));
            let is_stranded = record.is_stranded;
            self.tasks.insert(
                id.clone(),
                Task {
                    head,
                    term: 0,
                    serial: 0,
                    holder,
                    is_given: false,
                    is_stranded,
                    proposal,
                    log,
                },
            );
        }
        let Some(task) = self.tasks.get_mut(&id) else { return Ok(false) };
        if let Some(fence) = fence {
            task.term = fence.term;
            task.serial = fence.serial;
            task.is_given = task.head.stage == Stage::Active && task.holder != writer;
        }
        if replaces {
            task.log.clear();
        }
        task.log.extend(events.iter().map(|event| (now, event.clone())));
        entries.into_iter().for_each(|entry| self.entries.add(entry, true));
        sent_claim.into_iter().for_each(|claim| self.entries.add(claim, false));
        if let Some(mut subscription) = push {
            let key = (id.clone(), subscription.config.id.clone());
            if let Some(replaced) = self.pushes.get(&key) {
                subscription.cursor = replaced.subscription.cursor;
            }
            self.pushes.insert(key, Push { subscription, due: None, node: writer });
        }
        let mut has_become_due = false;
        let of_task =
            self.pushes.range_mut((id.clone(), String::new())..).take_while(|(key, _)| key.0 == id);
        for (_, push) in of_task {
            if push.due.is_none() && push.subscription.cursor < task.latest() {
                push.due = Some(now);
                push.node = writer;
                has_become_due = true;
            }
        }
        Ok(has_become_due)
    }

    pub(super) fn advance(
        &mut self,
        delivered: &Subscription,
        writer: Option<NodeId>,
        retry: Timestamp,
    ) {
        let id = TaskId::from(&*delivered.config.task_id);
        let latest = self.tasks.get(&id).map_or(0, Task::latest);
        if let Some(Push { subscription, due, .. }) =
            self.pushes.get_mut(&(id, delivered.config.id.clone())).filter(|it| it.node == writer)
        {
            subscription.cursor = subscription.cursor.max(delivered.cursor);
            subscription.failures = delivered.failures;
            *due = (subscription.cursor < latest).then_some(retry);
        }
    }

    pub(super) fn ids(&self, fits: impl Fn(&Head) -> bool) -> impl Iterator<Item = TaskId> {
        self.tasks.iter().filter(move |(_, task)| fits(&task.head)).map(|(id, _)| id.clone())
    }

    pub(super) fn held(
        &self,
        writer: Option<NodeId>,
        fits: impl Fn(&Head) -> bool,
    ) -> impl Iterator<Item = TaskId> {
        self.ids(fits).filter(move |id| self.tasks[id].holder == writer)
    }

    pub(super) fn list(&self, query: &Query) -> (Vec<(Timestamp, TaskId)>, u32) {
        let fits = |Head { record, state, is_copy, updated, .. }: &Head| {
            (query.with_copies || !is_copy)
                && record.owner == query.owner
                && query.agents.as_ref().is_none_or(|agents| agents.contains(&record.agent))
                && query.context_id.as_ref().is_none_or(|id| *id == record.context_id)
                && query.state.is_none_or(|wanted| wanted == *state)
                && query.since.is_none_or(|since| since <= *updated)
        };
        let mut found: Vec<_> =
            self.ids(fits).map(|id| (self.tasks[&id].head.updated, id)).collect();
        let total = found.len() as u32;
        found.retain(|position| query.before.as_ref().is_none_or(|before| position < before));
        found.sort_by_key(|position| Reverse(position.clone()));
        found.truncate(query.limit);
        (found, total)
    }

    /// Returns the number of tasks that it has deleted.
    pub(super) fn purge(&mut self, cutoff: Timestamp, limit: usize) -> usize {
        let is_old = |head: &Head| matches!(head.stage, Stage::Ended { at } if at < cutoff);
        let old: Vec<_> = self.ids(is_old).take(limit).collect();
        old.iter().for_each(|id| _ = self.tasks.remove(id));
        self.pushes.retain(|(task, _), _| !old.contains(task));
        old.len()
    }
}
