//! The chores that go on all the time, and shutdown.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::TaskId;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::TaskService;
use crate::agent::{Agent, AgentSettings};
use crate::ambient::{self, TimeExt};
use crate::backoff::Backoff;
use crate::breaker::ReplicaId;
use crate::settings::Routing;
use crate::store::StoreError;
use crate::task::actor::Request;

/// Tasks per sweep step: few enough that callers' commits hardly wait behind one.
const SWEEP_BATCH: usize = 256;
/// For an agent that is down, since tasks may be waiting for it.
const REPROBE: Backoff = Backoff::from_millis(100, 2_000);
const DRAIN_POLL: Duration = Duration::from_millis(20);
/// Turns on other nodes outlive this one. It waits only to spare quick callers a second call.
const DRAIN_HANDED: Duration = Duration::from_secs(2);
/// Time for the last results to reach the homes and callers who are following them.
const DRAIN_LINGER: Duration = Duration::from_millis(100);

impl TaskService {
    pub(super) async fn wake(&self, id: &TaskId) -> bool {
        let woken = self.ask(id, Request::Wake).await;
        woken
            .inspect_err(|error| tracing::error!(task = %id, %error, "cannot resume a task"))
            .is_ok()
    }

    /// Probes agents, delivers pushes, expires abandoned tasks and deletes old ones, until the
    /// service is shut down.
    pub async fn keep_house(&self) {
        let sweeps = async {
            loop {
                if let Err(error) = self.sweep().await {
                    tracing::warn!(%error, "the sweep of old tasks failed");
                }
                sleep(self.settings.tasks.sweep_interval).await;
            }
        };
        self.agents().for_each(|agent| self.watch_over(agent, false));
        let greetings = self.greet_returning_workers();
        let chores = async {
            tokio::join!(
                self.core.draining.run_until_cancelled(sweeps),
                greetings,
                self.recover_the_rest(),
                self.courier.run()
            )
        };
        self.closed.run_until_cancelled(chores).await;
    }

    /// Adds an agent, or replaces the one of its name. Turns that the old one has go on.
    pub fn add_agent(&self, mut agent: Agent) {
        let (mut agents, name) = (self.core.agents.write(), agent.settings.name.clone());
        if let Some(old) = agents.get(&name) {
            agent.succeed(old);
        }
        let agent = Arc::new(agent);
        agents.insert(name, agent.clone());
        drop(agents);
        self.core.directory.touch();
        self.watch_over(agent, true);
    }

    /// Running turns go on, and queued ones are given out again.
    pub fn remove_agents(&self, is_unwanted: impl Fn(&AgentSettings) -> bool) {
        self.core.agents.write().retain(|_, agent| !is_unwanted(&agent.settings));
        self.core.directory.touch();
    }

    pub fn set_routing(&self, routing: Routing) {
        *self.core.routing.write() = Arc::new(routing);
    }

    /// Probes `agent` for as long as it is one of this node's.
    fn watch_over(&self, agent: Arc<Agent>, mut at_once: bool) {
        let core = self.core.clone();
        tokio::spawn(core.draining.clone().run_until_cancelled_owned(async move {
            let mut failures = 0;
            loop {
                let interval = agent.settings.probe_interval;
                failures = if agent.is_available() { 0 } else { u32::saturating_add(failures, 1) };
                let retry =
                    failures.checked_sub(1).map(|retry| REPROBE.delay(retry, ambient::entropy()));
                if !std::mem::take(&mut at_once) {
                    let pause = retry.unwrap_or(interval).min(interval);
                    if timeout(pause, agent.went_down.notified()).await.is_ok() {
                        sleep(REPROBE.first).await;
                    }
                }
                if !core
                    .agent(&agent.settings.name)
                    .is_some_and(|current| Arc::ptr_eq(&current, &agent))
                {
                    return;
                } else if agent.probe().await {
                    core.directory.touch();
                }
            }
        }));
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        let (store, now) = (&self.core.store, ambient::now());
        self.offers.release_stale();
        self.claims.release_stale();
        self.core.breakers.retain(|ReplicaId(agent, node)| {
            self.core.candidates(agent, None).iter().any(|it| it.node == *node)
        });
        while store.purge(now.minus(self.settings.tasks.ttl), SWEEP_BATCH).await? == SWEEP_BATCH {}
        let forgotten = now.minus(self.settings.tasks.names_ttl());
        while store.forget_names(forgotten, SWEEP_BATCH).await? == SWEEP_BATCH {}
        if let Err(error) = store.shrink().await {
            tracing::warn!(%error, "cannot shrink the store");
        }
        loop {
            let overdue = store.overdue(now, SWEEP_BATCH).await?;
            let woken = join_all(overdue.iter().map(|id| self.wake(id))).await;
            let has_room = self.active_tasks() < self.settings.max_active_tasks;
            if woken.len() < SWEEP_BATCH || woken.contains(&false) || !has_room {
                return Ok(());
            }
        }
    }

    pub fn is_draining(&self) -> bool {
        self.core.draining.is_cancelled()
    }

    /// Withdraws the agents, gives back the turns that they have not begun, and lets the others
    /// finish until `patience` ends. Whatever is unfinished is in the store, for the next start.
    pub async fn shut_down(&self, patience: impl Future<Output = ()>) {
        self.agents().for_each(|agent| agent.withdraw());
        self.core.draining.cancel();
        self.core.directory.touch();
        let began = Instant::now();
        let drained = async {
            while self.agents().any(|agent| agent.running() > 0)
                || (!self.core.handed.is_empty() && began.elapsed() < DRAIN_HANDED)
            {
                sleep(DRAIN_POLL).await;
            }
        };
        tokio::select! {
            biased;
            () = drained => {}
            () = patience => {}
        }
        sleep(DRAIN_LINGER).await;
        self.closed.cancel();
        self.actors.stop().await;
    }
}
