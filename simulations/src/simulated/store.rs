//! A model of the store. A write reaches the [`Disk`] when its sync ends, and is an event of the
//! node's process until then, so a crash discards it. The disk can fail, and can be full. A
//! shared store can be out of reach, and can lose its replies.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use a2a_mesh_actors::store::{
    Due, Entry, Head, MemberStore, NameLookup, Names, Outbox, Page, Query, Record, Span, Stage,
    Store, StoreError, Subject, Subscription, View, Write,
};
use a2a_mesh_proto::event::Turn;
use a2a_mesh_proto::wire::Signed;
use a2a_mesh_proto::{NodeId, TaskId};
use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use rand::RngExt;
use tokio::sync::{Notify, oneshot};

use super::disk::Disk;
use crate::kernel;
use crate::plan::Effect;

/// For a read, or the news of a sync, to come back from the store's threads. At most.
const HAND_OFF: Duration = Duration::from_micros(300);

/// Gives the faults that are under way.
type Faults = Box<dyn Fn() -> Vec<Effect> + Send + Sync>;

pub(super) struct SimulatedStore {
    disk: Arc<Mutex<Disk>>,
    /// The node, if it shares the disk.
    pub(super) writer: Option<NodeId>,
    /// What a sync usually takes.
    sync: Duration,
    faults: Faults,
    /// When the last sync that has been arranged begins, and when it ends.
    last_sync: Mutex<(Duration, Duration)>,
    pub(super) push_due: Notify,
    pub(super) has_had_lease: AtomicBool,
}

impl SimulatedStore {
    pub(super) fn new(
        disk: Arc<Mutex<Disk>>,
        writer: Option<NodeId>,
        sync: Duration,
        faults: Faults,
    ) -> Self {
        Self {
            disk,
            writer,
            has_had_lease: false.into(),
            sync,
            faults,
            last_sync: Mutex::default(),
            push_due: Notify::new(),
        }
    }

    /// Whether a fault strikes an access to the disk. Only one that `needs_space` minds a full one.
    fn check(&self, needs_space: bool) -> Result<(), StoreError> {
        (self.faults)().into_iter().try_for_each(|effect| match effect {
            Effect::FullDisk if needs_space => Err(StoreError::Full),
            Effect::FailingDisk(rate) if kernel::draw(|dice| dice.random_bool(rate)) => {
                Err(StoreError::Failed("disk I/O error".into()))
            }
            Effect::Outage | Effect::Failover => {
                Err(StoreError::Failed("its database cannot be used now".into()))
            }
            _ => Ok(()),
        })
    }

    /// Whether a fault strikes a call to a shared store that is on its way, there or back.
    fn loses_a_message(&self) -> bool {
        (self.faults)().into_iter().any(|effect| match effect {
            Effect::LostReplies(rate) => kernel::draw(|dice| dice.random_bool(rate / 2.0)),
            effect => effect.is_of_database(),
        })
    }

    pub(super) async fn write<T: 'static>(
        &self,
        change: impl FnOnce(&mut Disk) -> T + 'static,
    ) -> Result<T, StoreError> {
        self.sync(self.check(true), change).await
    }

    /// The real store keeps a reserve, so that it can delete on a full disk.
    pub(super) async fn delete<T: 'static>(
        &self,
        change: impl FnOnce(&mut Disk) -> T + 'static,
    ) -> Result<T, StoreError> {
        self.sync(self.check(false), change).await
    }

    /// Writes that come during a sync share the next one. One that fails stores nothing.
    async fn sync<T: 'static>(
        &self,
        outcome: Result<(), StoreError>,
        change: impl FnOnce(&mut Disk) -> T + 'static,
    ) -> Result<T, StoreError> {
        let in_doubt = || StoreError::InDoubt("the connection broke".into());
        let outcome =
            outcome.and_then(|()| if self.loses_a_message() { Err(in_doubt()) } else { Ok(()) });
        let was_sent = outcome.is_ok();
        let now = kernel::now();
        let ends = {
            let (begins, ends) = &mut *self.last_sync.lock();
            if now >= *begins {
                *begins = now.max(*ends);
                *ends = *begins + self.sync.mul_f64(kernel::draw(|it| it.random_range(0.5..1.5)));
            }
            *ends
        };
        let disk = self.disk.clone();
        let (done, mut result) = oneshot::channel();
        kernel::inside(kernel::current(), ends - now, move || {
            let _ = done.send(outcome.map(|()| change(&mut disk.lock())));
        });
        kernel::sleep(ends - now + hand_off()).await;
        if was_sent && self.loses_a_message() {
            return Err(in_doubt());
        }
        result.try_recv().map_err(|_| StoreError::Failed("the writer has stopped".into()))?
    }

    /// What it returns may be out of date by then, as it may with a real reader.
    pub(super) async fn read<T>(&self, read: impl FnOnce(&Disk) -> T) -> Result<T, StoreError> {
        let result = self.check(false).map(|()| read(&self.disk.lock()));
        kernel::sleep(hand_off()).await;
        result
    }
}

fn hand_off() -> Duration {
    kernel::draw(|dice| dice.random_range(Duration::ZERO..HAND_OFF))
}

#[async_trait]
impl Store for SimulatedStore {
    async fn commit(&self, write: Write) -> Result<(), StoreError> {
        let writer = self.writer;
        if self.write(move |disk| disk.apply(write, writer, kernel::steady_clock())).await?? {
            self.push_due.notify_one();
        }
        Ok(())
    }

    async fn load(&self, id: &TaskId) -> Result<Option<(Record, View)>, StoreError> {
        self.read(|disk| {
            let task = disk.tasks.get(id)?;
            let head = &task.head;
            let mut view = head.outline.clone().unwrap_or_else(|| View::new(&head.record));
            let outlined = view.cursor.sequence;
            task.events().filter(|it| it.id.sequence > outlined).for_each(|it| view.apply(it));
            Some((task.record(self.writer), view))
        })
        .await
    }

    async fn replay(
        &self,
        id: &TaskId,
        span: Span,
        mut view: View,
    ) -> Result<Option<View>, StoreError> {
        self.read(|disk| {
            disk.tasks.get(id)?.events().filter(|it| span.has(it)).for_each(|it| view.apply(it));
            Some(view)
        })
        .await
    }

    async fn events_after(
        &self,
        id: &TaskId,
        sequence: u64,
        max_bytes: usize,
    ) -> Result<Page, StoreError> {
        self.read(|disk| {
            let mut page = Page::default();
            let mut left = max_bytes;
            let log = disk.tasks.get(id).into_iter().flat_map(|task| &task.log);
            for (at, event) in log.filter(|(_, event)| event.id.sequence > sequence) {
                let Some(rest) = left.checked_sub(event.update.size()) else {
                    return Page { next_bytes: event.update.size(), ..page };
                };
                left = rest;
                page.events.push((*at, event.clone()));
            }
            page
        })
        .await
    }

    async fn proposal(&self, id: &TaskId) -> Result<Option<Turn>, StoreError> {
        self.read(|disk| disk.tasks.get(id)?.proposal.as_deref().cloned()).await
    }

    async fn find(&self, owner: String, key: String) -> Result<Option<Record>, StoreError> {
        self.read(|disk| Some(disk.tasks.get(disk.keys.get(&(owner, key))?)?.record(self.writer)))
            .await
    }

    async fn stored(&self, mut ids: Vec<TaskId>) -> Result<Vec<TaskId>, StoreError> {
        self.read(|disk| ids.retain(|id| disk.tasks.contains_key(id))).await.map(|()| ids)
    }

    async fn entries(&self, subject: Subject) -> Result<Vec<Entry>, StoreError> {
        self.read(|disk| disk.entries.of(subject)).await
    }

    async fn forget_places(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.delete(move |disk| disk.entries.forget_places(cutoff, limit)).await
    }

    /// Simulated agents have no ids of their own.
    async fn names(&self, _: NameLookup) -> Result<Option<Names>, StoreError> {
        Ok(None)
    }

    async fn forget_names(&self, _: Timestamp, _: usize) -> Result<usize, StoreError> {
        Ok(0)
    }

    async fn list(&self, query: Query) -> Result<(Vec<(Timestamp, TaskId)>, u32), StoreError> {
        self.read(|disk| disk.list(&query)).await
    }

    async fn active(&self) -> Result<Vec<TaskId>, StoreError> {
        self.read(|disk| disk.held(self.writer, |head| head.stage == Stage::Active).collect()).await
    }

    async fn overdue(&self, now: Timestamp, limit: usize) -> Result<Vec<TaskId>, StoreError> {
        let is_due =
            |it: &Head| matches!(it.stage, Stage::Interrupted { deadline } if deadline <= now);
        self.read(|disk| disk.held(self.writer, is_due).take(limit).collect()).await
    }

    async fn interrupted_at(&self, workers: Vec<NodeId>) -> Result<Vec<TaskId>, StoreError> {
        let fits = |it: &Head| {
            matches!(it.stage, Stage::Interrupted { .. })
                && !it.is_copy
                && it.record.worker.is_some_and(|worker| workers.contains(&worker))
        };
        self.read(|disk| disk.held(self.writer, fits).collect()).await
    }

    async fn purge(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.delete(move |disk| disk.purge(cutoff, limit)).await
    }

    async fn shrink(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

#[async_trait]
impl Outbox for SimulatedStore {
    async fn subscriptions(&self, task: &TaskId) -> Result<Vec<Subscription>, StoreError> {
        self.read(|disk| {
            let of_task = disk.pushes.iter().filter(|((id, _), _)| id == task);
            of_task.map(|(_, push)| push.subscription.clone()).collect()
        })
        .await
    }

    async fn unsubscribe(&self, task: &TaskId, id: &str) -> Result<(), StoreError> {
        let key = (task.clone(), id.to_owned());
        self.delete(move |disk| _ = disk.pushes.remove(&key)).await
    }

    /// All webhooks are on one host.
    async fn due(
        &self,
        limit: usize,
        except: Vec<(String, Option<String>)>,
    ) -> Result<Vec<Due>, StoreError> {
        self.read(|disk| {
            let due = disk.pushes.iter().filter_map(|((task, _), push)| {
                let at = push.due.filter(|_| push.node == self.writer)?;
                let owner = disk.tasks.get(task)?.head.record.owner.clone();
                Some(Due {
                    at,
                    owner,
                    host: String::new(),
                    subscription: push.subscription.clone(),
                })
            });
            let mut due: Vec<_> =
                due.filter(|it| except.iter().all(|(owner, _)| *owner != it.owner)).collect();
            due.sort_by_key(|it| it.at);
            due.truncate(limit);
            due
        })
        .await
    }

    async fn became_due(&self) {
        self.push_due.notified().await;
    }

    async fn advance(
        &self,
        subscription: &Subscription,
        retry: Timestamp,
    ) -> Result<(), StoreError> {
        let subscription = subscription.clone();
        let writer = self.writer;
        self.write(move |disk| disk.advance(&subscription, writer, retry)).await
    }
}

#[async_trait]
impl MemberStore for SimulatedStore {
    async fn members(&self) -> Result<Vec<(Signed, Timestamp)>, StoreError> {
        self.read(|disk| disk.members.clone()).await
    }

    async fn revocations(&self) -> Result<Vec<Signed>, StoreError> {
        self.read(|disk| disk.revocations.values().cloned().collect()).await
    }

    async fn grants(&self) -> Result<Vec<Signed>, StoreError> {
        self.read(|disk| disk.grants.values().cloned().collect()).await
    }

    async fn set_members(
        &self,
        members: Vec<(NodeId, Signed, Timestamp)>,
        revocations: Vec<(NodeId, Signed)>,
        grants: Vec<(NodeId, Signed)>,
    ) -> Result<(), StoreError> {
        self.write(|disk| {
            disk.members = members.into_iter().map(|(_, record, seen)| (record, seen)).collect();
            disk.revocations.extend(revocations);
            disk.grants.extend(grants);
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::plan::Dice;

    fn store(disk: &Arc<Mutex<Disk>>, writer: Option<NodeId>) -> SimulatedStore {
        SimulatedStore::new(disk.clone(), writer, Duration::from_millis(2), Box::new(Vec::new))
    }

    #[test]
    fn it_keeps_the_contracts_of_both_kinds_of_store() {
        let own = store(&Arc::default(), None);
        let disk = Arc::default();
        let [a, b] = a2a_mesh_contract::NODES.map(|node| store(&disk, Some(node)));
        let checked = kernel::run(Dice::seed_from_u64(0), async move {
            a2a_mesh_contract::check_own(&own).await?;
            a2a_mesh_contract::check_shared([&a, &b]).await
        });
        checked.unwrap().0.unwrap();
    }
}
