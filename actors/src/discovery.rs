//! Quorum sensing: a node that sees many peers looks for more only now and then.
//!
//! Each poller runs as a supervised [chore](crate::chores). After a crash it polls again at once.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::chores::Chores;
use crate::peer::Directory;
use crate::settings::Quorum;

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

/// Runs the pollers, and the sensing that sets their pace, until `stop`.
pub fn start(
    chores: &Chores,
    stop: &CancellationToken,
    quorum: Quorum,
    directory: Arc<Directory>,
    pollers: Vec<Arc<dyn Poller>>,
) {
    let (mode, modes) = watch::channel(Mode::Explore);
    chores.run("quorum sensing", stop, (quorum, directory, mode), sense);
    for poller in pollers {
        let name = format!("{} poller", poller.name());
        let polling = Polling { quorum, modes: modes.clone(), poller };
        chores.run_as("poller", &name, stop, polling, Polling::run);
    }
}

/// Keeps the mode in step with the density of peers.
async fn sense((quorum, directory, current): (Quorum, Arc<Directory>, watch::Sender<Mode>)) {
    let mut changes = directory.changes();
    loop {
        let old = *current.borrow();
        let density = directory.membership().density();
        let mode = quorum.sense(old, density);
        if mode != old {
            tracing::info!(?mode, density, "discovery changes its pace");
            current.send_replace(mode);
        }
        metrics::gauge!("a2a_mesh_peer_density").set(density as f64);
        for (name, it) in [("explore", Mode::Explore), ("stable", Mode::Stable)] {
            metrics::gauge!("a2a_mesh_discovery_mode", "mode" => name).set(u8::from(mode == it));
        }
        changes.changed().await;
    }
}

#[derive(Clone)]
struct Polling {
    quorum: Quorum,
    modes: watch::Receiver<Mode>,
    poller: Arc<dyn Poller>,
}

impl Polling {
    async fn run(mut self) {
        let poller = self.poller.clone();
        let name = poller.name();
        let mut last_problem = None;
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
        let chores = Chores::start().await.unwrap();
        let directory = Directory::new(crate::membership::tests::membership(0));
        start(
            &chores,
            &CancellationToken::new(),
            QUORUM,
            directory,
            vec![Arc::new(Crashes(polled))],
        );
        for _ in 0..3 {
            tokio::time::timeout(QUORUM.explore_interval, polls.recv()).await.unwrap();
        }
    }
}
