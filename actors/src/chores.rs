//! The work that goes on for as long as the node runs, each piece in a supervised actor.
//!
//! Owner: the supervisor in [`Chores`]. An actor leaves when its work returns.
//! State: the helper that does the work. All that must last is in the store or in another part.
//! Bounds: the mailbox gets one message for each start and each end.
//! After a crash: the work begins again from its top.

pub(crate) mod catch_up;
pub(crate) mod expiry;
pub(crate) mod holding;
pub(crate) mod keeping;
pub mod members;
pub(crate) mod probe;
pub(crate) mod push;
pub(crate) mod recovery;
pub(crate) mod sweep;

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use futures::future::BoxFuture;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio_util::sync::CancellationToken;

use crate::supervisor::{Child, HasHelpers, Helper, Registration, Supervisor};

/// A chore that has crashed this often in a row is not expected to recover by itself.
const DEAD_AFTER_CRASHES: u32 = 5;

/// A clone is the same supervisor.
#[derive(Clone)]
pub struct Chores {
    actors: Supervisor<ChoreActor>,
    started: Arc<AtomicU64>,
}

impl Chores {
    pub async fn start() -> Result<Self, ractor::SpawnErr> {
        Ok(Self { actors: Supervisor::start(ChoreActor, 0).await?, started: Arc::default() })
    }

    /// Runs `work` on `state` until it returns or `stop` is cancelled, and again after each panic.
    pub fn run<S, F>(
        &self,
        name: &str,
        stop: &CancellationToken,
        state: S,
        work: impl Fn(S) -> F + Send + Sync + 'static,
    ) where
        S: Clone + Send + Sync + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        self.run_as("chore", name, stop, state, work);
    }

    /// `kind` is the `actor` label of the metrics.
    pub(crate) fn run_as<S, F>(
        &self,
        kind: &'static str,
        name: &str,
        stop: &CancellationToken,
        state: S,
        work: impl Fn(S) -> F + Send + Sync + 'static,
    ) where
        S: Clone + Send + Sync + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let stop = stop.clone();
        let work =
            move || stop.clone().run_until_cancelled_owned(work(state.clone())).map(drop).boxed();
        let number = self.started.fetch_add(1, Relaxed);
        let chore = Chore { number, kind, name: name.into(), work: Arc::new(work) };
        // It fails only once the supervisor has stopped.
        let _ = self.actors.insist(&chore, Message::Start);
    }

    /// The names of the chores that crash again and again. They are still restarted.
    pub fn dead(&self) -> Vec<String> {
        self.actors.crashing(DEAD_AFTER_CRASHES).iter().map(Chore::to_string).collect()
    }

    pub async fn stop(&self) {
        self.actors.stop().await;
    }
}

/// The supervisor's key. Two chores may have one name, so only the number counts.
#[derive(Clone)]
struct Chore {
    number: u64,
    kind: &'static str,
    name: Arc<str>,
    work: Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
}

impl Ord for Chore {
    fn cmp(&self, other: &Self) -> Ordering {
        self.number.cmp(&other.number)
    }
}

impl PartialOrd for Chore {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Chore {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for Chore {}

impl fmt::Display for Chore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

#[derive(Clone)]
struct ChoreActor;

enum Message {
    Start,
    Done,
    Panicked,
}

impl Child for ChoreActor {
    type Key = Chore;

    fn kind(chore: &Chore) -> &'static str {
        chore.kind
    }

    fn restarted(_: u32) -> Message {
        Message::Start
    }
}

impl HasHelpers for ChoreActor {
    fn helper_panicked() -> Message {
        Message::Panicked
    }
}

impl Actor for ChoreActor {
    type Msg = Message;
    type State = (Registration<Self>, Option<Helper>);
    type Arguments = Registration<Self>;

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        registration: Registration<Self>,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok((registration, None))
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        (registration, helper): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Start => {
                let actor = myself.clone();
                let work =
                    (registration.key.work)().map(move |()| _ = actor.send_message(Message::Done));
                *helper = Some(registration.helper(&myself, work));
            }
            Message::Done => registration.leave(&myself),
            Message::Panicked => return Err("the chore panicked".into()),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;
    use crate::supervisor::STABLE_AFTER;

    /// Panics as many times as `crashes` says, and then runs for ever.
    async fn crashing(crashes: Arc<AtomicU64>) {
        let has_crashes_left = crashes.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        assert!(has_crashes_left.is_err(), "planted");
        std::future::pending().await
    }

    #[tokio::test(start_paused = true)]
    async fn a_chore_is_restarted_and_counts_as_dead_from_five_crashes_until_it_runs_steadily() {
        let chores = Chores::start().await.unwrap();
        let stop = CancellationToken::new();
        let crashes = [4, 5].map(|times| Arc::new(AtomicU64::new(times)));
        chores.run("flaky", &stop, crashes[0].clone(), crashing);
        chores.run("broken", &stop, crashes[1].clone(), crashing);
        sleep(Duration::from_secs(10)).await;
        assert_eq!(crashes.map(|left| left.load(Relaxed)), [0, 0]);
        assert_eq!(chores.dead(), ["broken"]);
        sleep(STABLE_AFTER).await;
        assert_eq!(chores.dead(), [""; 0]);

        stop.cancel();
        sleep(Duration::from_secs(1)).await;
        assert_eq!(chores.actors.len(), 0);
    }
}
