//! A model of the store. A write reaches the disk when its sync ends, and is an event of the
//! node's process until then, so a crash discards it. No push configs are kept, and no lists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::push::{Due, Outbox, Subscription};
use a2a_mesh_actors::store::{
    Head, Lookup, NameLookup, Names, Page, Query, Span, Stage, Store, StoreError, Write,
};
use a2a_mesh_actors::task::{Record, View};
use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::wire::{HoldsReply, Signed};
use a2a_mesh_proto::{NodeId, TaskId};
use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::Mutex;
use rand::RngExt;

use super::kernel;

/// For a read, or the news of a sync, to come back from the store's threads. At most.
const HAND_OFF: Duration = Duration::from_micros(300);
/// How long the planted bug takes to sync what it has acknowledged.
const LAZY_SYNC: Duration = Duration::from_secs(5);

/// What survives a crash.
#[derive(Clone, Default)]
pub(super) struct Disk {
    tasks: BTreeMap<TaskId, (Head, Vec<Event>)>,
    /// By owner, and then by key or by context.
    index: BTreeMap<(String, String), BTreeSet<TaskId>>,
    witnessed: BTreeMap<(String, String), HoldsReply>,
    /// Each peer's record, and when it was last alive.
    pub(super) members: Vec<(Signed, Timestamp)>,
    pub(super) incarnation: u64,
}

impl Disk {
    fn apply(&mut self, Write { id, head, events, replaces, .. }: Write) {
        if let Some(head) = head {
            let Record { owner, key, context_id, .. } = &head.record;
            for subject in key.iter().chain([context_id]) {
                self.index.entry((owner.clone(), subject.clone())).or_default().insert(id.clone());
            }
            let log = self.tasks.remove(&id).map(|(_, log)| log).unwrap_or_default();
            self.tasks.insert(id.clone(), (head, log));
        }
        let Some((_, log)) = self.tasks.get_mut(&id) else { return };
        if replaces {
            log.clear();
        }
        for event in events.iter() {
            match log.binary_search_by_key(&event.id.sequence, |it| it.id.sequence) {
                Ok(at) => log[at] = event.clone(),
                Err(at) => log.insert(at, event.clone()),
            }
        }
    }

    fn ids(&self, fits: impl Fn(&Head) -> bool) -> impl Iterator<Item = TaskId> {
        self.tasks.iter().filter(move |(_, (head, _))| fits(head)).map(|(id, _)| id.clone())
    }
}

pub(super) struct Volume {
    disk: Arc<Mutex<Disk>>,
    sync: Duration,
    /// When the last sync that has been arranged begins, and when it ends.
    last: Mutex<(Duration, Duration)>,
    /// For the planted bug: the real disk, which is written late. `disk` is then only a cache.
    behind: Option<Arc<Mutex<Disk>>>,
}

impl Volume {
    pub(super) fn new(disk: Arc<Mutex<Disk>>, sync: Duration, is_lazy: bool) -> Self {
        let (last, behind) = (Mutex::default(), is_lazy.then(|| disk.clone()));
        let disk = if is_lazy { Arc::new(disk.lock().clone().into()) } else { disk };
        Self { disk, sync, last, behind }
    }

    /// Writes that come during a sync share the next one.
    async fn write(
        &self,
        change: impl FnOnce(&mut Disk) + Clone + 'static,
    ) -> Result<(), StoreError> {
        let (now, disk) = (kernel::now(), self.disk.clone());
        let ends = {
            let (begins, ends) = &mut *self.last.lock();
            if now >= *begins {
                *begins = now.max(*ends);
                *ends = *begins + self.sync.mul_f64(kernel::draw(|it| it.random_range(0.5..1.5)));
            }
            *ends
        };
        if let Some((disk, change)) = self.behind.clone().map(|disk| (disk, change.clone())) {
            kernel::inside(kernel::current(), LAZY_SYNC, move || change(&mut disk.lock()));
        }
        kernel::inside(kernel::current(), ends - now, move || change(&mut disk.lock()));
        kernel::sleep(ends - now + hand_off()).await;
        Ok(())
    }

    /// What it returns may be out of date by then, as it may with a real reader.
    async fn read<T>(&self, read: impl FnOnce(&Disk) -> T) -> Result<T, StoreError> {
        let result = read(&self.disk.lock());
        kernel::sleep(hand_off()).await;
        Ok(result)
    }
}

fn hand_off() -> Duration {
    kernel::draw(|dice| dice.random_range(Duration::ZERO..HAND_OFF))
}

#[async_trait]
impl Store for Volume {
    async fn commit(&self, write: Write) -> Result<(), StoreError> {
        self.write(|disk| disk.apply(write)).await
    }

    async fn load(&self, id: &TaskId) -> Result<Option<(Record, View)>, StoreError> {
        self.read(|disk| {
            let (head, log) = disk.tasks.get(id)?;
            let mut view = head.outline.clone().unwrap_or_else(|| View::new(&head.record));
            let outlined = view.cursor.sequence;
            log.iter().filter(|it| it.id.sequence > outlined).for_each(|it| view.apply(it));
            Some((head.record.clone(), view))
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
            disk.tasks.get(id)?.1.iter().filter(|it| span.has(it)).for_each(|it| view.apply(it));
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
            let (mut page, mut room) = (Page::default(), max_bytes);
            let log = disk.tasks.get(id).into_iter().flat_map(|(_, log)| log);
            for event in log.filter(|event| event.id.sequence > sequence) {
                let Some(rest) = room.checked_sub(event.update.size()) else {
                    return Page { next_bytes: event.update.size(), ..page };
                };
                room = rest;
                page.events.push((Timestamp::default(), event.clone()));
            }
            page
        })
        .await
    }

    async fn find(&self, owner: String, lookup: Lookup) -> Result<Option<Record>, StoreError> {
        self.read(|disk| {
            let (Lookup::Key(subject) | Lookup::Conversation { context_id: subject, .. }) = &lookup;
            let ids = disk.index.get(&(owner, subject.clone()))?;
            let mut heads = ids.iter().map(|id| &disk.tasks[id].0).filter(|head| !head.is_void);
            let head = match &lookup {
                Lookup::Key(_) => heads.next(),
                Lookup::Conversation { agents, .. } => heads
                    .filter(|it| agents.contains(&it.record.agent))
                    .filter(|it| it.record.worker.or(it.record.preferred).is_some())
                    .max_by_key(|it| it.updated),
            };
            Some(head?.record.clone())
        })
        .await
    }

    /// Simulated agents have no ids of their own.
    async fn names(&self, _: NameLookup) -> Result<Option<Names>, StoreError> {
        Ok(None)
    }

    async fn forget_names(&self, _: Timestamp, _: usize) -> Result<usize, StoreError> {
        Ok(0)
    }

    async fn witness(
        &self,
        owner: String,
        subject: String,
        held: HoldsReply,
    ) -> Result<(), StoreError> {
        self.write(|disk| _ = disk.witnessed.insert((owner, subject), held)).await
    }

    async fn witnessed(
        &self,
        owner: String,
        subject: String,
    ) -> Result<Option<HoldsReply>, StoreError> {
        self.read(|disk| disk.witnessed.get(&(owner, subject)).cloned()).await
    }

    async fn list(&self, _: Query) -> Result<(Vec<(Timestamp, TaskId)>, u32), StoreError> {
        Err(StoreError::Failed("the simulated store lists nothing".into()))
    }

    async fn active(&self) -> Result<Vec<TaskId>, StoreError> {
        self.read(|disk| disk.ids(|head| head.stage == Stage::Active).collect()).await
    }

    async fn overdue(&self, now: Timestamp, limit: usize) -> Result<Vec<TaskId>, StoreError> {
        let is_due =
            |it: &Head| matches!(it.stage, Stage::Interrupted { deadline } if deadline <= now);
        self.read(|disk| disk.ids(is_due).take(limit).collect()).await
    }

    async fn interrupted_at(&self, workers: Vec<NodeId>) -> Result<Vec<TaskId>, StoreError> {
        let fits = |it: &Head| {
            matches!(it.stage, Stage::Interrupted { .. })
                && it.holder.is_some_and(|holder| workers.contains(&holder))
        };
        self.read(|disk| disk.ids(fits).collect()).await
    }

    /// A simulated node's time to live is endless.
    async fn purge(&self, _: Timestamp, _: usize) -> Result<usize, StoreError> {
        Ok(0)
    }

    async fn shrink(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

#[async_trait]
impl Outbox for Volume {
    async fn subscriptions(&self, _: &TaskId) -> Result<Vec<Subscription>, StoreError> {
        Ok(Vec::new())
    }

    async fn unsubscribe(&self, _: &TaskId, _: &str) -> Result<(), StoreError> {
        Ok(())
    }

    async fn due(
        &self,
        _: usize,
        _: Vec<(String, Option<String>)>,
    ) -> Result<Vec<Due>, StoreError> {
        Ok(Vec::new())
    }

    async fn became_due(&self) {
        std::future::pending().await
    }

    async fn advance(&self, _: &Subscription, _: Timestamp) -> Result<(), StoreError> {
        Ok(())
    }
}
