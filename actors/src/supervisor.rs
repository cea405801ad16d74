//! A one-for-one supervisor of keyed actors.
//!
//! ractor restarts nothing, and by default a parent stops when any child does. This supervisor
//! spawns a child on the first message for its key, if a permit is free, and restarts a crashed
//! one alone, with a backoff of its own. Children begin empty and recover from stored state.

use std::collections::{BTreeMap, BTreeSet, btree_map};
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
use tokio::task::unconstrained;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::backoff::Backoff;
use crate::entropy;

const RESTART: Backoff = Backoff::from_millis(50, 30_000);
/// A child that has run this long is forgiven its earlier crashes.
pub(crate) const STABLE_AFTER: Duration = Duration::from_secs(60);

/// An actor that a [`Supervisor`] can run. Its `pre_start` must neither wait nor fail.
pub(crate) trait Child: Actor<Arguments = Registration<Self>> + Clone {
    type Key: Clone + Display + Ord + Send + Sync + 'static;

    /// The `actor` label of the metrics.
    fn kind(key: &Self::Key) -> &'static str;
    /// The first message after a restart.
    fn restarted(crashes: u32) -> Self::Msg;
}

/// A child that runs work in helpers.
pub(crate) trait HasHelpers: Child {
    /// The message that tells it of a helper's panic. The actor must fail on it.
    fn helper_panicked() -> Self::Msg;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undelivered {
    NoPermit,
    /// The child has crashed, or the supervisor has stopped.
    Down,
}

struct Entry<A: Child> {
    /// Absent while the child waits for its restart.
    actor: Option<ActorRef<A::Msg>>,
    started: Instant,
    crashes: u32,
    _permit: Option<OwnedSemaphorePermit>,
}

struct Table<A: Child> {
    entries: BTreeMap<A::Key, Entry<A>>,
    keys: BTreeMap<ActorId, A::Key>,
}

struct Children<A: Child> {
    child: A,
    table: Mutex<Table<A>>,
}

impl<A: Child> Children<A> {
    fn spawn(self: &Arc<Self>, key: &A::Key, parent: ActorCell) -> Option<ActorRef<A::Msg>> {
        let registration = Registration { key: key.clone(), children: self.clone() };
        // ractor's `spawn_linked_instant` would spawn a second Tokio task just to await this.
        let spawn = ActorRuntime::spawn_linked(None, self.child.clone(), registration, parent);
        unconstrained(spawn).now_or_never()?.ok().map(|(actor, _)| actor)
    }
}

#[derive(Clone)]
pub(crate) struct Supervisor<A: Child> {
    children: Arc<Children<A>>,
    parent: ActorCell,
    permits: Arc<Semaphore>,
}

impl<A: Child> Supervisor<A> {
    pub(crate) async fn start(child: A, max_children: usize) -> Result<Self, SpawnErr> {
        let table = Mutex::new(Table { entries: BTreeMap::new(), keys: BTreeMap::new() });
        let children = Arc::new(Children { child, table });
        let (parent, _) = Actor::spawn(None, Parent(children.clone()), ()).await?;
        let permits = Arc::new(Semaphore::new(max_children));
        Ok(Self { children, parent: parent.get_cell(), permits })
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
        let Table { entries, keys } = &mut *self.children.table.lock();
        let entry = match entries.entry(key.clone()) {
            btree_map::Entry::Occupied(entry) => entry.into_mut(),
            btree_map::Entry::Vacant(vacant) => {
                let permit = self.permits.clone().try_acquire_owned().ok();
                if permit.is_none() && limited {
                    return Err(Undelivered::NoPermit);
                }
                let actor =
                    self.children.spawn(key, self.parent.clone()).ok_or(Undelivered::Down)?;
                keys.insert(actor.get_id(), key.clone());
                let started = Instant::now();
                vacant.insert(Entry { actor: Some(actor), started, crashes: 0, _permit: permit })
            }
        };
        let actor = entry.actor.as_ref().ok_or(Undelivered::Down)?;
        actor.send_message(message).map_err(|_| Undelivered::Down)
    }

    pub(crate) fn keys(&self) -> BTreeSet<A::Key> {
        self.children.table.lock().entries.keys().cloned().collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.children.table.lock().entries.len()
    }

    /// The children that have crashed `times` or more in a row, and not run steadily since.
    pub(crate) fn crashing(&self, times: u32) -> Vec<A::Key> {
        let is_crashing = |entry: &Entry<A>| {
            entry.crashes >= times
                && (entry.actor.is_none() || entry.started.elapsed() < STABLE_AFTER)
        };
        let table = self.children.table.lock();
        table
            .entries
            .iter()
            .filter(|(_, entry)| is_crashing(entry))
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Kills the children and stops the supervisor.
    pub(crate) async fn stop(&self) {
        // Left to ractor they would die in the order of a hash table, which no seed can repeat.
        {
            let Table { entries, keys } = &mut *self.children.table.lock();
            keys.clear();
            entries.values_mut().filter_map(|entry| entry.actor.take()).for_each(|it| it.kill());
        }
        let _ = self.parent.stop_and_wait(None, None).await;
    }
}

/// What a child has of its supervisor.
pub(crate) struct Registration<A: Child> {
    pub(crate) key: A::Key,
    children: Arc<Children<A>>,
}

impl<A: Child> Registration<A> {
    /// Stops the child for good. From now on its key would get a new one.
    pub(crate) fn leave(&self, myself: &ActorRef<A::Msg>) {
        let mut table = self.children.table.lock();
        if table.keys.remove(&myself.get_id()).is_some() {
            table.entries.remove(&self.key);
        }
        myself.stop(None);
    }

    /// Runs work that waits, so that the actor's handlers need not. The work ends when its handle
    /// is dropped, and its panic is the actor's crash.
    pub(crate) fn helper(
        &self,
        myself: &ActorRef<A::Msg>,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Helper
    where
        A: HasHelpers,
    {
        let myself = myself.clone();
        // An `async` block would hold `work` twice.
        AbortOnDropHandle::new(tokio::spawn(AssertUnwindSafe(work).catch_unwind().map(
            move |end| {
                if end.is_err() {
                    let _ = myself.send_message(A::helper_panicked());
                }
            },
        )))
    }
}

pub(crate) type Helper = AbortOnDropHandle<()>;

/// The supervising actor. Its one message is the key of a child whose backoff is over.
struct Parent<A: Child>(Arc<Children<A>>);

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
        let Table { entries, keys } = &mut *self.0.table.lock();
        if let Some(entry) = entries.get_mut(&key)
            && let Some(actor) = self.0.spawn(&key, myself.get_cell())
        {
            let _ = actor.send_message(A::restarted(entry.crashes));
            metrics::counter!("a2a_mesh_actor_restarts_total", "actor" => A::kind(&key))
                .increment(1);
            keys.insert(actor.get_id(), key);
            entry.actor = Some(actor);
            entry.started = Instant::now();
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
        let Some(entry) = table.entries.get_mut(&key) else { return Ok(()) };
        if entry.started.elapsed() >= STABLE_AFTER {
            entry.crashes = 0;
        }
        let delay = RESTART.delay(entry.crashes, entropy::draw());
        entry.actor = None;
        entry.crashes += 1;
        let cause = cause.map_or_else(|| "killed".to_owned(), |error| error.to_string());
        tracing::error!(actor = A::kind(&key), %key, cause, ?delay, "actor crashed; restarting it");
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

        fn kind(_: &Self::Key) -> &'static str {
            "probe"
        }

        fn restarted(crashes: u32) -> Do {
            Do::Say(format!("restart {crashes}"))
        }
    }

    impl Actor for Probe {
        type Msg = Do;
        type State = Registration<Self>;
        type Arguments = Registration<Self>;

        async fn pre_start(
            &self,
            _: ActorRef<Do>,
            registration: Registration<Self>,
        ) -> Result<Registration<Self>, ActorProcessingErr> {
            Ok(registration)
        }

        async fn handle(
            &self,
            myself: ActorRef<Do>,
            message: Do,
            registration: &mut Registration<Self>,
        ) -> Result<(), ActorProcessingErr> {
            match message {
                Do::Say(text) => self.0.send((registration.key, text))?,
                Do::Panic => panic!("planted"),
                Do::Leave => {
                    registration.leave(&myself);
                    self.0.send((registration.key, "left".into()))?;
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
