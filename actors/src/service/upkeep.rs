//! Recovery at start, the periodic sweep, and shutdown.

use std::time::Duration;

use a2a_mesh_proto::TaskId;
use tokio::time::{Instant, sleep};

use super::TaskService;
use crate::agent::Agent;
use crate::ambient::{self, TimeExt};
use crate::store::StoreError;
use crate::task::actor::Request;

/// Tasks per sweep step: few enough that callers' commits hardly wait behind one.
const SWEEP_BATCH: usize = 256;
const DRAIN_POLL: Duration = Duration::from_millis(20);
/// Time for the last results to reach the homes and callers who are following them.
const DRAIN_LINGER: Duration = Duration::from_millis(100);

impl TaskService {
    /// Gives every unfinished task its actor back, oldest first so that queues keep their order.
    /// Returns their number.
    pub async fn recover(&self) -> Result<usize, StoreError> {
        let active = self.core.store.active().await?;
        for id in &active {
            self.wake(id).await;
        }
        Ok(active.len())
    }

    async fn wake(&self, id: &TaskId) -> bool {
        let woken = self.ask(id, Request::Wake).await;
        woken
            .inspect_err(|error| tracing::error!(task = %id, %error, "cannot resume a task"))
            .is_ok()
    }

    /// Expires abandoned tasks and deletes old ones, until the service is shut down.
    pub async fn keep_house(&self) {
        let chores = async {
            loop {
                if let Err(error) = self.sweep().await {
                    tracing::warn!(%error, "the sweep of old tasks failed");
                }
                sleep(self.settings.sweep_interval).await;
            }
        };
        self.draining.run_until_cancelled(chores).await;
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        let (store, now) = (&self.core.store, ambient::now());
        self.offers.release_stale();
        while store.purge(now.minus(self.settings.ttl), SWEEP_BATCH).await? == SWEEP_BATCH {}
        loop {
            let overdue = store.overdue(now, SWEEP_BATCH).await?;
            let woken = futures::future::join_all(overdue.iter().map(|id| self.wake(id))).await;
            let has_room = self.active_tasks() < self.settings.max_active_tasks;
            if woken.len() < SWEEP_BATCH || woken.contains(&false) || !has_room {
                return Ok(());
            }
        }
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_cancelled()
    }

    /// Takes no new turn, gives running ones `patience` to finish, then ends waits and streams.
    /// Whatever is unfinished is in the store, for the next start.
    pub async fn shut_down(&self, patience: Duration) {
        self.draining.cancel();
        self.agents().for_each(Agent::close);
        let began = Instant::now();
        while self.agents().any(|agent| agent.running() > 0) && began.elapsed() < patience {
            sleep(DRAIN_POLL).await;
        }
        sleep(DRAIN_LINGER).await;
        self.closed.cancel();
        self.actors.stop().await;
    }
}
