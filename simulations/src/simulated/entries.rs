//! The entries on a simulated disk.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use a2a_mesh_actors::store::{Entries, Entry, Share, StoreError, Subject};
use a2a_mesh_proto::TaskId;
use async_trait::async_trait;
use jiff::Timestamp;

use super::store::SimulatedStore;
use crate::kernel;

#[derive(Default)]
pub(super) struct Table {
    /// Each subject's are in the order of their agents and tasks.
    rows: BTreeMap<Subject, Vec<Row>>,
    pub(super) share: Share,
}

struct Row {
    entry: Entry,
    stored_at: Timestamp,
    is_unsent: bool,
}

impl Table {
    pub(super) fn add(&mut self, entry: Entry, is_unsent: bool) {
        let rows = self.rows.entry(entry.subject).or_default();
        rows.retain(|it| it.entry.agent != entry.agent || it.entry.version >= entry.version);
        let covers = |it: &Row| {
            it.entry.agent == entry.agent
                && (it.entry.task == entry.task || it.entry.version > entry.version)
        };
        if !rows.iter().any(covers) {
            rows.push(Row { entry, stored_at: kernel::steady_clock(), is_unsent });
            rows.sort_by_key(|it| (it.entry.agent.clone(), it.entry.task.clone()));
        }
    }

    pub(super) fn forget_places(&mut self, cutoff: Timestamp, limit: usize) -> usize {
        self.delete(&self.old(false, cutoff, limit))
    }

    pub(super) fn of(&self, subject: Subject) -> Vec<Entry> {
        self.rows.get(&subject).into_iter().flatten().map(|it| it.entry.clone()).collect()
    }

    fn after(&self, subject: Subject) -> impl Iterator<Item = &Row> {
        self.rows.range((Excluded(subject), Unbounded)).flat_map(|(_, rows)| rows)
    }

    fn old(&self, are_claims: bool, cutoff: Timestamp, limit: usize) -> Vec<Entry> {
        let is_old = |it: &&Row| (it.entry.version == 0) == are_claims && it.stored_at < cutoff;
        self.rows.values().flatten().filter(is_old).take(limit).map(|it| it.entry.clone()).collect()
    }

    fn change(&mut self, entries: &[Entry], change: impl Fn(&mut Row)) {
        for entry in entries {
            let rows = self.rows.get_mut(&entry.subject).into_iter().flatten();
            rows.filter(|it| it.entry == *entry).for_each(&change);
        }
    }

    fn delete(&mut self, entries: &[Entry]) -> usize {
        for entry in entries {
            self.rows.entry(entry.subject).or_default().retain(|it| it.entry != *entry);
        }
        entries.len()
    }
}

#[async_trait]
impl Entries for SimulatedStore {
    async fn claim(&self, claim: Entry, void: Vec<TaskId>) -> Result<Vec<Entry>, StoreError> {
        self.write(move |disk| {
            let subject = claim.subject;
            let rows = disk.entries.rows.entry(subject).or_default();
            rows.retain(|it| !void.contains(&it.entry.task));
            if rows.is_empty() {
                disk.entries.add(claim, false);
            }
            disk.entries.of(subject)
        })
        .await
    }

    async fn add_entries(&self, entries: Vec<Entry>) -> Result<(), StoreError> {
        self.write(|disk| entries.into_iter().for_each(|it| disk.entries.add(it, false))).await
    }

    async fn entries_between(
        &self,
        after: Subject,
        until: Subject,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        self.read(|disk| {
            let entries = || disk.entries.after(after).map(|it| &it.entry);
            let end = entries().nth(limit - 1).map_or(until, |it| it.subject.min(until));
            entries().take_while(|it| it.subject <= end).cloned().collect()
        })
        .await
    }

    async fn unsent(&self, after: Subject, limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.read(|disk| {
            let unsent = disk.entries.after(after).filter(|it| it.is_unsent);
            unsent.take(limit).map(|it| it.entry.clone()).collect()
        })
        .await
    }

    async fn mark_sent(&self, entries: Vec<Entry>) -> Result<(), StoreError> {
        self.write(move |disk| disk.entries.change(&entries, |it| it.is_unsent = false)).await
    }

    async fn old_claims(&self, cutoff: Timestamp, limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.read(|disk| disk.entries.old(true, cutoff, limit)).await
    }

    async fn review_claims(&self, delete: Vec<Entry>, renew: Vec<Entry>) -> Result<(), StoreError> {
        self.write(move |disk| {
            disk.entries.delete(&delete);
            disk.entries.change(&renew, |it| it.stored_at = kernel::steady_clock());
        })
        .await
    }

    async fn share(&self) -> Result<Share, StoreError> {
        self.read(|disk| disk.entries.share).await
    }

    async fn set_share(&self, share: Share) -> Result<(), StoreError> {
        self.write(move |disk| disk.entries.share = share).await
    }
}
