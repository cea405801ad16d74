//! Quorum sensing: a node that sees many peers looks for more only now and then.
//!
//! Each poller is an actor.
//! Owner: the supervisor in [`Discovery`], for the life of the node.
//! State: the helper that polls and waits. The mailbox gets one message for each start.
//! After a crash: it polls again at once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::peer::Directory;
use crate::settings::Quorum;
use crate::supervisor::{Child, Helper, Seat, Supervisor};

#[async_trait]
pub trait Poller: Send + Sync + 'static {
    /// The `poller` label of the metrics.
    fn name(&self) -> &'static str;
    async fn poll(&self) -> Result<(), String>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Explore,
    Stable,
}

impl Quorum {
    /// Between the two thresholds the mode stays as it is, so one flapping peer changes nothing.
    pub fn sense(&self, mode: Mode, density: usize) -> Mode {
        match mode {
            _ if density >= self.activate => Mode::Stable,
            _ if density < self.deactivate => Mode::Explore,
            mode => mode,
        }
    }

    fn interval(&self, mode: Mode) -> Duration {
        if mode == Mode::Stable { self.stable_interval } else { self.explore_interval }
    }
}

pub struct Discovery {
    quorum: Quorum,
    mode: watch::Sender<Mode>,
    actors: Supervisor<PollerActor>,
}

impl Discovery {
    pub async fn start(
        quorum: Quorum,
        pollers: Vec<Arc<dyn Poller>>,
    ) -> Result<Self, ractor::SpawnErr> {
        let pollers: Arc<BTreeMap<_, _>> =
            Arc::new(pollers.into_iter().map(|it| (it.name(), it)).collect());
        let (mode, modes) = watch::channel(Mode::Explore);
        let actors = Supervisor::start(
            PollerActor { quorum, modes, pollers: pollers.clone() },
            pollers.len(),
        )
        .await?;
        pollers.keys().for_each(|name| _ = actors.tell(name, Message::Start));
        Ok(Self { quorum, mode, actors })
    }

    /// Keeps the mode in step with the density of peers, for ever.
    pub async fn sense(&self, directory: &Directory) {
        let mut changes = directory.changes();
        loop {
            let (old, density) = (*self.mode.borrow(), directory.membership().density());
            let mode = self.quorum.sense(old, density);
            if mode != old {
                tracing::info!(?mode, density, "discovery changes its pace");
                self.mode.send_replace(mode);
            }
            metrics::gauge!("a2a_mesh_peer_density").set(density as f64);
            for (name, it) in [("explore", Mode::Explore), ("stable", Mode::Stable)] {
                metrics::gauge!("a2a_mesh_discovery_mode", "mode" => name)
                    .set(u8::from(mode == it));
            }
            changes.changed().await;
        }
    }

    pub async fn stop(&self) {
        self.actors.stop().await;
    }
}

#[derive(Clone)]
struct PollerActor {
    quorum: Quorum,
    modes: watch::Receiver<Mode>,
    pollers: Arc<BTreeMap<&'static str, Arc<dyn Poller>>>,
}

enum Message {
    Start,
    Poison,
}

impl Child for PollerActor {
    type Key = &'static str;
    const KIND: &'static str = "poller";

    fn restarted(_: u32) -> Message {
        Message::Start
    }

    fn poison() -> Message {
        Message::Poison
    }
}

impl Actor for PollerActor {
    type Msg = Message;
    type State = (Seat<Self>, Option<Helper>);
    type Arguments = Seat<Self>;

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        seat: Seat<Self>,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok((seat, None))
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        (seat, helper): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let (Message::Start, Some(poller)) = (message, self.pollers.get(seat.key)) else {
            return Err("the poller panicked".into());
        };
        *helper = Some(seat.helper(&myself, self.clone().keep_polling(poller.clone())));
        Ok(())
    }
}

impl PollerActor {
    async fn keep_polling(mut self, poller: Arc<dyn Poller>) {
        let (name, mut last_problem) = (poller.name(), None);
        loop {
            let problem = poller.poll().await.err();
            let outcome = if problem.is_some() { "failed" } else { "ok" };
            for counted in ["ok", "failed"] {
                metrics::counter!("a2a_mesh_discovery_polls_total", "poller" => name, "outcome" => counted).increment(u64::from(counted == outcome));
            }
            if problem.is_some() && problem != last_problem {
                tracing::warn!(poller = name, problem, "discovery failed and will be tried again");
            }
            last_problem = problem;
            // A change of mode moves the end of the wait that is under way.
            let polled = Instant::now();
            loop {
                let due = polled + self.quorum.interval(*self.modes.borrow_and_update());
                match timeout_at(due, self.modes.changed()).await {
                    Ok(Ok(())) => {}
                    Ok(Err(_)) => return,
                    Err(_) => break,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    const QUORUM: Quorum = Quorum {
        activate: 5,
        deactivate: 2,
        explore_interval: Duration::from_secs(10),
        stable_interval: Duration::from_secs(120),
    };

    #[test]
    fn the_mode_has_hysteresis() {
        let mut mode = Mode::Explore;
        let stable = [4, 5, 4, 2, 1, 4].map(|density| {
            mode = QUORUM.sense(mode, density);
            mode == Mode::Stable
        });
        assert_eq!(stable, [false, true, true, true, false, false]);
    }

    struct Crashes(mpsc::UnboundedSender<()>);

    #[async_trait]
    impl Poller for Crashes {
        fn name(&self) -> &'static str {
            "crashes"
        }

        async fn poll(&self) -> Result<(), String> {
            self.0.send(()).unwrap();
            panic!("planted")
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_poller_that_panics_is_restarted() {
        let (polled, mut polls) = mpsc::unbounded_channel();
        let _discovery = Discovery::start(QUORUM, vec![Arc::new(Crashes(polled))]).await.unwrap();
        for _ in 0..3 {
            tokio::time::timeout(QUORUM.explore_interval, polls.recv()).await.unwrap();
        }
    }
}
