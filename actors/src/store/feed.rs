//! Carries a task's synced events to whoever follows it.
//!
//! A feed belongs to its followers, so it outlives the task's actor. It is only a shortcut: a
//! follower that falls behind reads the store, and holds up neither the task nor other followers.

use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::event::Event;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio_util::task::AbortOnDropHandle;

use super::{Store, StoreError, reading};
use crate::memory::{Account, Charge, LARGE_BYTES, Memory};

/// Commits that a follower may lag by before it turns to the store.
const FEED_CAPACITY: usize = 8;

/// A batch below this size is not worth counting.
const COUNTED_BYTES: usize = 4 * 1024;

type Events = Arc<[Event]>;
type Published = (Events, Option<Arc<Charge>>);

#[derive(Clone, Default)]
pub(crate) struct Feeds(Arc<Mutex<BTreeMap<TaskId, Feed>>>);

struct Feed {
    sender: broadcast::Sender<Published>,
    /// What publishes the events while another node holds the task.
    source: Option<AbortOnDropHandle<()>>,
}

impl Feeds {
    /// Join before reading the task, then set the cursor: that way no event falls in between.
    pub(crate) fn join(&self, id: &TaskId, store: Arc<dyn Store>, account: Account) -> Follower {
        let mut feeds = self.0.lock();
        let new = || Feed { sender: broadcast::Sender::new(FEED_CAPACITY), source: None };
        let feed = &feeds.entry(id.clone()).or_insert_with(new).sender;
        let id = id.clone();
        let feeds = self.clone();
        let receiver = Some(feed.subscribe());
        Follower {
            id,
            feeds,
            store,
            account,
            receiver,
            cursor: 0,
            behind: false,
            peeked: None,
            charge: None,
        }
    }

    pub(crate) fn followed(&self) -> Vec<TaskId> {
        self.0.lock().keys().cloned().collect()
    }

    pub(crate) fn has_source(&self, id: &TaskId) -> bool {
        self.0.lock().get(id).and_then(|it| it.source.as_ref()).is_some_and(|it| !it.is_finished())
    }

    /// Runs `source`, in place of any other, for as long as the task has followers.
    pub(crate) fn set_source(
        &self,
        id: &TaskId,
        source: impl Future<Output = ()> + Send + 'static,
    ) {
        if let Some(feed) = self.0.lock().get_mut(id) {
            feed.source = Some(AbortOnDropHandle::new(tokio::spawn(source)));
        }
    }

    /// Tells the task's followers to look in the store.
    pub(crate) fn nudge(&self, id: &TaskId) {
        if let Some(feed) = self.0.lock().get(id) {
            let _ = feed.sender.send(Published::default());
        }
    }

    /// A batch that is large, or that its `owner` has no memory for, is only a nudge, since a slow
    /// follower would keep it in memory.
    pub(crate) fn publish(&self, id: &TaskId, events: Events, memory: &Memory, owner: &str) {
        let Some(feed) = self.0.lock().get(id).map(|it| it.sender.clone()) else { return };
        let held = || events.iter().map(|it| it.update.held_bytes()).sum();
        let _ = feed.send(match events.iter().map(|it| it.update.size()).sum() {
            ..COUNTED_BYTES => (events, None),
            ..LARGE_BYTES if let Some(charge) = memory.of(owner).try_reserve(held()) => {
                (events, Some(charge.into()))
            }
            _ => Published::default(),
        });
    }
}

pub(crate) struct Follower {
    id: TaskId,
    feeds: Feeds,
    store: Arc<dyn Store>,
    account: Account,
    /// Absent only while being dropped.
    receiver: Option<broadcast::Receiver<Published>>,
    cursor: u64,
    behind: bool,
    peeked: Option<Events>,
    /// For the last batch, until the next is asked for.
    charge: Option<Arc<Charge>>,
}

impl Follower {
    /// Goes on after event `cursor` of a task that was seen, since joining, to have `latest` events.
    pub(crate) fn resume(&mut self, cursor: u64, latest: u64) {
        self.cursor = cursor;
        self.behind = cursor < latest;
    }

    /// What [`Self::next`] will return.
    pub(crate) async fn peek(&mut self) -> Result<Events, StoreError> {
        let batch = self.next().await?;
        Ok(self.peeked.insert(batch).clone())
    }

    /// The next events, at least one, with no gap and no repeat. Safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<Events, StoreError> {
        if let Some(batch) = self.peeked.take() {
            return Ok(batch);
        }
        loop {
            self.charge = None;
            let (batch, charge) = match &mut self.receiver {
                Some(receiver) if !self.behind => receiver.recv().await.unwrap_or_default(),
                _ => {
                    let (stored, charge) =
                        reading::page(&*self.store, &self.id, self.cursor, &self.account).await?;
                    self.behind = !stored.is_empty();
                    if stored.is_empty() {
                        continue;
                    }
                    (stored.into_iter().map(|(_, event)| event).collect(), charge.map(Arc::new))
                }
            };
            match (batch.first(), batch.last()) {
                (_, Some(last)) if last.id.sequence <= self.cursor => {}
                (Some(first), Some(last)) if first.id.sequence == self.cursor + 1 => {
                    self.cursor = last.id.sequence;
                    self.charge = charge;
                    return Ok(batch);
                }
                _ => self.behind = true,
            }
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let mut feeds = self.feeds.0.lock();
        self.receiver = None;
        if feeds.get(&self.id).is_some_and(|feed| feed.sender.receiver_count() == 0) {
            feeds.remove(&self.id);
        }
    }
}
