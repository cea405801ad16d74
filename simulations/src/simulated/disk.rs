//! What a simulated node has stored, which survives its crashes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use a2a_mesh_actors::store::{Head, Holder, Query, Record, Stage, Subscription, Write};
use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::wire::{HoldsReply, Signed};
use a2a_mesh_proto::{NodeId, TaskId};
use jiff::Timestamp;

#[derive(Default)]
pub(super) struct Disk {
    pub(super) tasks: BTreeMap<TaskId, Task>,
    /// By owner, and then by key or by context.
    pub(super) index: BTreeMap<(String, String), BTreeSet<TaskId>>,
    /// By owner and subject, each with when it was stored.
    pub(super) witnessed: BTreeMap<(String, String), (HoldsReply, Timestamp)>,
    /// By task and id.
    pub(super) pushes: BTreeMap<(TaskId, String), Push>,
    /// Each peer's record, and when it was last alive.
    pub(super) members: Vec<(Signed, Timestamp)>,
    pub(super) revocations: BTreeMap<NodeId, Signed>,
    pub(super) grants: BTreeMap<NodeId, Signed>,
    pub(super) incarnation: u64,
}

pub(super) struct Task {
    pub(super) head: Head,
    /// Each event with when it was stored.
    pub(super) log: Vec<(Timestamp, Event)>,
}

pub(super) struct Push {
    pub(super) subscription: Subscription,
    /// Absent while it has nothing to deliver.
    pub(super) due: Option<Timestamp>,
}

impl Task {
    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        self.log.iter().map(|(_, event)| event)
    }

    fn latest(&self) -> u64 {
        self.log.last().map_or(0, |(_, event)| event.id.sequence)
    }
}

impl Disk {
    /// Returns whether a push has become due.
    pub(super) fn apply(
        &mut self,
        Write { id, head, events, replaces, push, .. }: Write,
        now: Timestamp,
    ) -> bool {
        if let Some(head) = head {
            for subject in subjects(&head.record) {
                self.index.entry(subject).or_default().insert(id.clone());
            }
            let log = self.tasks.remove(&id).map(|task| task.log).unwrap_or_default();
            self.tasks.insert(id.clone(), Task { head, log });
        }
        let Some(task) = self.tasks.get_mut(&id) else { return false };
        if replaces {
            task.log.clear();
        }
        for event in events.iter() {
            match task.log.binary_search_by_key(&event.id.sequence, |(_, it)| it.id.sequence) {
                Ok(at) => task.log[at] = (now, event.clone()),
                Err(at) => task.log.insert(at, (now, event.clone())),
            }
        }
        if let Some(mut subscription) = push {
            let key = (id.clone(), subscription.config.id.clone());
            if let Some(replaced) = self.pushes.get(&key) {
                subscription.cursor = replaced.subscription.cursor;
            }
            self.pushes.insert(key, Push { subscription, due: None });
        }
        let mut has_become_due = false;
        let of_task =
            self.pushes.range_mut((id.clone(), String::new())..).take_while(|(key, _)| key.0 == id);
        for (_, push) in of_task {
            if push.due.is_none() && push.subscription.cursor < task.latest() {
                push.due = Some(now);
                has_become_due = true;
            }
        }
        has_become_due
    }

    pub(super) fn advance(&mut self, delivered: &Subscription, retry: Timestamp) {
        let id = TaskId::from(&*delivered.config.task_id);
        let latest = self.tasks.get(&id).map_or(0, Task::latest);
        if let Some(Push { subscription, due }) =
            self.pushes.get_mut(&(id, delivered.config.id.clone()))
        {
            subscription.cursor = subscription.cursor.max(delivered.cursor);
            subscription.failures = delivered.failures;
            *due = (subscription.cursor < latest).then_some(retry);
        }
    }

    pub(super) fn ids(&self, fits: impl Fn(&Head) -> bool) -> impl Iterator<Item = TaskId> {
        self.tasks.iter().filter(move |(_, task)| fits(&task.head)).map(|(id, _)| id.clone())
    }

    pub(super) fn list(&self, query: &Query) -> (Vec<(Timestamp, TaskId)>, u32) {
        let fits = |Head { record, state, holder, is_void, updated, .. }: &Head| {
            let is_held = match &query.holder {
                Holder::Only(node) => *holder == Some(*node),
                Holder::Except(nodes) => holder.is_none_or(|holder| !nodes.contains(&holder)),
            };
            is_held
                && !is_void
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
        for task in old.iter().filter_map(|id| self.tasks.remove(id)) {
            for subject in subjects(&task.head.record) {
                self.index.entry(subject).or_default().remove(&task.head.record.id);
            }
        }
        self.pushes.retain(|(task, _), _| !old.contains(task));
        self.witnessed.retain(|_, (_, at)| *at >= cutoff);
        old.len()
    }
}

fn subjects(
    Record { owner, key, context_id, .. }: &Record,
) -> impl Iterator<Item = (String, String)> {
    key.iter().chain([context_id]).map(|subject| (owner.clone(), subject.clone()))
}
