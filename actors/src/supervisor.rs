//! A one-for-one supervisor of keyed actors.
//!
//! ractor restarts nothing, and by default a parent stops when any child does. This supervisor
//! spawns a child on the first message for its key, if a permit is free, and restarts a crashed
//! one alone, with a backoff of its own. Children begin empty and recover from stored state.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use ractor::{
    Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, ActorRuntime, SpawnErr,
    SupervisionEvent,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::ambient;
use crate::backoff::Backoff;

const RESTART: Backoff = Backoff::from_millis(50, 30_000);
/// A child that has run this long is forgiven its earlier crashes.
const STABLE_AFTER: Duration = Duration::from_secs(60);

/// An actor that a [`Supervisor`] can run. Its `pre_start` must not fail: ractor would report that
/// to nobody.
pub(crate) trait Child: Actor<Arguments = Seat<Self>> + Clone {
    type Key: Clone + Display + Ord + Send + Sync + 'static;
    /// The `actor` label of the metrics.
    const KIND: &'static str;

    /// The first message after a restart.
    fn restarted(crashes: u32) -> Self::Msg;
    /// A message that makes the actor fail. Sent when one of its helpers panics.
    fn poison() -> Self::Msg;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undelivered {
    NoPermit,
    /// The child has crashed, or the supervisor has stopped.
    Down,
}

struct Slot<A: Child> {
    /// Absent while the child waits for its restart.
    actor: Option<ActorRef<A::Msg>>,
    started: Instant,
    crashes: u32,
    _permit: Option<OwnedSemaphorePermit>,
}

struct Table<A: Child> {
    slots: BTreeMap<A::Key, Slot<A>>,
    keys: BTreeMap<ActorId, A::Key>,
}

struct Family<A: Child> {
    child: A,
    table: Mutex<Table<A>>,
}

impl<A: Child> Family<A> {
    fn spawn(self: &Arc<Self>, key: &A::Key, parent: ActorCell) -> Option<ActorRef<A::Msg>> {
        let seat = Seat { key: key.clone(), family: self.clone() };
        let spawned = ActorRuntime::spawn_linked_instant(None, self.child.clone(), seat, parent);
        spawned.ok().map(|(actor, _)| actor)
    }
}

#[derive(Clone)]
pub(crate) struct Supervisor<A: Child> {
    family: Arc<Family<A>>,
    parent: ActorCell,
    permits: Arc<Semaphore>,
}

impl<A: Child> Supervisor<A> {
    pub(crate) async fn start(child: A, max_children: usize) -> Result<Self, SpawnErr> {
        let table = Mutex::new(Table { slots: BTreeMap::new(), keys: BTreeMap::new() });
        let family = Arc::new(Family { child, table });
        let (parent, _) = Actor::spawn(None, Parent(family.clone()), ()).await?;
        let permits = Arc::new(Semaphore::new(max_children));
        Ok(Self { family, parent: parent.get_cell(), permits })
    }

    /// Sends to the child for `key`, spawning it if need be. A child may leave before it reads the
    /// message, so a sender that needs an answer sends again when its reply channel closes.
    pub(crate) fn tell(&self, key: &A::Key, message: A::Msg) -> Result<(), Undelivered> {
        self.deliver(key, message, true)
    }

    /// Like [`Self::tell`], for work admitted before a restart: a lowered limit must not strand it.
    pub(crate) fn insist(&self, key: &A::Key, message: A::Msg) -> Result<(), Undelivered> {
        self.deliver(key, message, false)
    }

    fn deliver(&self, key: &A::Key, message: A::Msg, limited: bool) -> Result<(), Undelivered> {
        let Table { slots, keys } = &mut *self.family.table.lock();
        let slot = match slots.entry(key.clone()) {
            Entry::Occupied(slot) => slot.into_mut(),
            Entry::Vacant(vacant) => {
                let permit = self.permits.clone().try_acquire_owned().ok();
                if permit.is_none() && limited {
                    return Err(Undelivered::NoPermit);
                }
                let actor = self.family.spawn(key, self.parent.clone()).ok_or(Undelivered::Down)?;
                keys.insert(actor.get_id(), key.clone());
                let started = Instant::now();
                vacant.insert(Slot { actor: Some(actor), started, crashes: 0, _permit: permit })
            }
        };
        let actor = slot.actor.as_ref().ok_or(Undelivered::Down)?;
        actor.send_message(message).map_err(|_| Undelivered::Down)
    }

    pub(crate) fn keys(&self) -> BTreeSet<A::Key> {
        self.family.table.lock().slots.keys().cloned().collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.family.table.lock().slots.len()
    }

    /// Kills the children and stops the supervisor.
    pub(crate) async fn stop(&self) {
        // Left to ractor they would die in the order of a hash table, which no seed can repeat.
        {
            let Table { slots, keys } = &mut *self.family.table.lock();
            keys.clear();
            slots.values_mut().filter_map(|slot| slot.actor.take()).for_each(|it| it.kill());
        }
        let _ = self.parent.stop_and_wait(None, None).await;
    }
}

/// A child's place under its supervisor.
pub(crate) struct Seat<A: Child> {
    pub(crate) key: A::Key,
    family: Arc<Family<A>>,
}

impl<A: Child> Seat<A> {
    /// Stops the child for good. From now on its key would get a new one.
    pub(crate) fn leave(&self, myself: &ActorRef<A::Msg>) {
        let mut table = self.family.table.lock();
        if table.keys.remove(&myself.get_id()).is_some() {
            table.slots.remove(&self.key);
        }
        myself.stop(None);
    }

    /// Runs work that waits, so that the actor's handlers need not. The work ends when its handle
    /// is dropped, and its panic is the actor's crash.
    pub(crate) fn helper(
        &self,
        myself: &ActorRef<A::Msg>,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Helper {
        let myself = myself.clone();
        // An `async` block would hold `work` twice.
        AbortOnDropHandle::new(tokio::spawn(AssertUnwindSafe(work).catch_unwind().map(
            move |end| {
                if end.is_err() {
                    let _ = myself.send_message(A::poison());
                }
            },
        )))
    }
}

pub(crate) type Helper = AbortOnDropHandle<()>;

/// The supervising actor. Its one message is the key of a child whose backoff is over.
struct Parent<A: Child>(Arc<Family<A>>);

impl<A: Child> Actor for Parent<A> {
    type Msg = A::Key;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<A::Key>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<A::Key>,
        key: A::Key,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let Table { slots, keys } = &mut *self.0.table.lock();
        if let Some(slot) = slots.get_mut(&key)
            && let Some(actor) = self.0.spawn(&key, myself.get_cell())
        {
            let _ = actor.send_message(A::restarted(slot.crashes));
            keys.insert(actor.get_id(), key);
            (slot.actor, slot.started) = (Some(actor), Instant::now());
            metrics::counter!("a2a_mesh_actor_restarts_total", "actor" => A::KIND).increment(1);
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<A::Key>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let (child, cause) = match event {
            SupervisionEvent::ActorFailed(child, error) => (child, Some(error)),
            SupervisionEvent::ActorTerminated(child, ..) => (child, None),
            _ => return Ok(()),
        };
        let mut table = self.0.table.lock();
        // A child that left has no key any more.
        let Some(key) = table.keys.remove(&child.get_id()) else { return Ok(()) };
        let Some(slot) = table.slots.get_mut(&key) else { return Ok(()) };
        if slot.started.elapsed() >= STABLE_AFTER {
            slot.crashes = 0;
        }
        let delay = RESTART.delay(slot.crashes, ambient::entropy());
        (slot.actor, slot.crashes) = (None, slot.crashes + 1);
        let cause = cause.map_or_else(|| "killed".to_owned(), |error| error.to_string());
        tracing::error!(actor = A::KIND, %key, cause, ?delay, "actor crashed; restarting it");
        myself.send_after(delay, move || key);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[derive(Clone)]
    struct Probe(mpsc::UnboundedSender<(u8, String)>);

    enum Do {
        Say(String),
        Panic,
        Leave,
    }

    impl Child for Probe {
        type Key = u8;
        const KIND: &'static str = "probe";

        fn restarted(crashes: u32) -> Do {
            Do::Say(format!("restart {crashes}"))
        }

        fn poison() -> Do {
            Do::Panic
        }
    }

    impl Actor for Probe {
        type Msg = Do;
        type State = Seat<Self>;
        type Arguments = Seat<Self>;

        async fn pre_start(
            &self,
            _: ActorRef<Do>,
            seat: Seat<Self>,
        ) -> Result<Seat<Self>, ActorProcessingErr> {
            Ok(seat)
        }

        async fn handle(
            &self,
            myself: ActorRef<Do>,
            message: Do,
            seat: &mut Seat<Self>,
        ) -> Result<(), ActorProcessingErr> {
            match message {
                Do::Say(text) => self.0.send((seat.key, text))?,
                Do::Panic => panic!("planted"),
                Do::Leave => {
                    seat.leave(&myself);
                    self.0.send((seat.key, "left".into()))?;
                }
            }
            Ok(())
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_crashed_child_restarts_alone_and_later_each_time() {
        let (said, mut heard) = mpsc::unbounded_channel();
        let supervisor = Supervisor::start(Probe(said), 2).await.unwrap();
        supervisor.tell(&2, Do::Say("hello".into())).unwrap();
        heard.recv().await.unwrap();

        for crashes in 1..=4 {
            let crashed = Instant::now();
            supervisor.tell(&1, Do::Panic).unwrap();
            assert_eq!(heard.recv().await.unwrap(), (1, format!("restart {crashes}")));
            assert!(crashed.elapsed() >= RESTART.first * 2u32.pow(crashes - 1) / 2);
        }

        supervisor.tell(&2, Do::Say("undisturbed".into())).unwrap();
        assert_eq!(heard.recv().await.unwrap(), (2, "undisturbed".into()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_child_needs_a_permit_and_returns_it_on_leaving() {
        let (said, mut heard) = mpsc::unbounded_channel();
        let supervisor = Supervisor::start(Probe(said), 1).await.unwrap();
        supervisor.tell(&1, Do::Leave).unwrap();
        assert_eq!(supervisor.tell(&2, Do::Leave), Err(Undelivered::NoPermit));
        assert_eq!(heard.recv().await.unwrap(), (1, "left".into()));
        supervisor.tell(&2, Do::Leave).unwrap();
        assert_eq!(heard.recv().await.unwrap(), (2, "left".into()));
    }
}
