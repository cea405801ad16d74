//! Asks one of this node's agents how it is, for as long as the node has that agent.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::time::{sleep, timeout};

use crate::agent::Agent;
use crate::backoff::Backoff;
use crate::catalog::Catalog;
use crate::entropy;

/// For an agent that is down, since tasks may be waiting for it.
const REPROBE: Backoff = Backoff::from_millis(100, 2_000);

#[derive(Clone)]
pub(crate) struct Probe {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) agent: Arc<Agent>,
    /// The agent has just been probed, so the first probe can wait. A restart does not wait.
    pub(crate) is_fresh: Arc<AtomicBool>,
}

impl Probe {
    pub(crate) async fn run(self) {
        let mut failures = 0;
        if self.is_fresh.swap(false, Relaxed) {
            self.pause(&mut failures).await;
        }
        while self.is_current() {
            self.catalog.probe(&self.agent).await;
            self.pause(&mut failures).await;
        }
    }

    fn is_current(&self) -> bool {
        let current = self.catalog.agent(&self.agent.settings.name);
        current.is_some_and(|current| Arc::ptr_eq(&current, &self.agent))
    }

    /// `failures` counts the probes in a row that found the agent down.
    async fn pause(&self, failures: &mut u32) {
        let mut pause = self.agent.settings.probe_interval;
        if self.agent.is_well() {
            *failures = 0;
        } else {
            pause = pause.min(REPROBE.delay(*failures, entropy::draw()));
            *failures = failures.saturating_add(1);
        }
        if timeout(pause, self.agent.went_down.notified()).await.is_ok() {
            sleep(REPROBE.first).await;
        }
    }
}
