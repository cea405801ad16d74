//! Puts the parts of a node together, and takes them apart at shutdown.
//!
//! There are two ways in. Frontends call the [`CallerSide`] for the node's own callers, and the
//! mesh calls the [`PeerSide`] for other nodes.

mod answers;
mod call;
mod caller;
mod forward;
mod local;
mod pages;
mod peer;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use a2a_mesh_proto::{Error, NodeId, TaskId};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::call::{Answer, Body, Call, ItemStream};
pub use self::caller::CallerSide;
use self::caller::NewTasks;
use self::forward::Forwarder;
use self::local::{LocalTasks, PushConfigs, Reader, Turns};
pub use self::peer::{PeerSide, ServeError};
use crate::admission::Admission;
use crate::agent::Agent;
use crate::audit::Audit;
use crate::budgets::{Budgets, Ledger};
use crate::catalog::{Cards, Catalog};
use crate::chores::catch_up::CatchUp;
use crate::chores::holding::Holder;
use crate::chores::probe::Probe;
use crate::chores::push::PushDelivery;
use crate::chores::{Chores, expiry, keeping, recovery, sweep};
use crate::clock;
use crate::lease::Lease;
use crate::locate::Locator;
use crate::lookup::Lookup;
use crate::memory::Memory;
use crate::peer::Directory;
use crate::placement::Placement;
use crate::settings::{Breaker, Push, Retry, Routing, Tasks};
use crate::store::feed::Feeds;
use crate::store::{AnyStore, Store, StoreError};
use crate::task::machine::Policy;
use crate::task::request::{Refusal, Request};
use crate::task::{Environment, TaskActors};
use crate::trace::{Collector, Tracer};
use crate::webhooks::Webhooks;

/// Long enough for an agent that is up to be available from the first request on.
const FIRST_PROBE_WAIT: Duration = Duration::from_secs(1);
const DRAIN_POLL: Duration = Duration::from_millis(20);
/// Turns on other nodes outlive this one. It waits only to spare quick callers a second call.
const DRAIN_HANDED: Duration = Duration::from_secs(2);
/// Time for the last results to reach the homes and callers who are following them.
const DRAIN_LINGER: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct ServiceSettings {
    pub policy: Policy,
    /// Only a core node passes its callers' calls on to other nodes.
    pub is_core: bool,
    /// The agents that one request may be delegated through.
    pub max_hops: usize,
    /// The messages after which a task takes no further turn.
    pub max_history: usize,
    pub max_active_tasks: usize,
    pub max_bytes_in_flight: usize,
    pub in_flight_wait: Duration,
    /// This node's, whose replicas are preferred.
    pub zone: String,
    pub tasks: Tasks,
    pub push: Push,
    pub routing: Routing,
    pub breaker: Breaker,
    pub retry: Retry,
}

/// Everything through which the service reaches the world.
pub struct Adapters {
    pub store: AnyStore,
    pub directory: Arc<Directory>,
    pub webhooks: Arc<dyn Webhooks>,
    pub audit: Arc<dyn Audit>,
    /// Without it, no budget can be set.
    pub ledger: Option<Arc<dyn Ledger>>,
    pub collector: Option<Arc<dyn Collector>>,
}

pub struct Service {
    pub node: NodeId,
    pub caller_side: CallerSide,
    pub peer_side: Arc<PeerSide>,
    pub catalog: Arc<Catalog>,
    pub cards: Arc<Cards>,
    pub placement: Arc<Placement>,
    pub directory: Arc<Directory>,
    pub memory: Memory,
    pub budgets: Arc<Budgets>,
    pub tracer: Arc<Tracer>,
    pub chores: Chores,
    pub settings: Tasks,
    store: Arc<dyn Store>,
    admission: Arc<Admission>,
    lookup: Lookup,
    tasks: Arc<TaskActors>,
    push: PushDelivery,
    /// Cancelled at the end of a shutdown. Waits and streams end.
    closed: CancellationToken,
}

impl Service {
    /// [`Self::recover`] and [`Self::start_chores`] come next.
    pub async fn start(
        settings: ServiceSettings,
        agents: Vec<Agent>,
        Adapters { store, directory, webhooks, audit, ledger, collector }: Adapters,
    ) -> Result<Self, ractor::SpawnErr> {
        let ServiceSettings { policy, is_core, routing, .. } = settings.clone();
        let node = policy.node;
        let closed = CancellationToken::new();
        let memory = Memory::new(settings.max_bytes_in_flight, settings.in_flight_wait);
        let admission = Arc::new(Admission::new(settings.max_active_tasks, &settings.retry));
        let default_agent = routing.default_agent.clone();
        let catalog =
            Arc::new(Catalog::new(node, settings.zone, directory.clone(), agents, default_agent));
        let cards = Arc::new(Cards::new(catalog.clone()));
        let placement = Placement::start(catalog.clone(), routing, settings.breaker);
        let placement = Arc::new(placement.await?);
        let lookup = match store.clone() {
            AnyStore::Own(store) => Lookup::Keepers(
                Locator::new(node, is_core, store, directory.clone(), closed.clone()).into(),
            ),
            AnyStore::Shared(store) => {
                Lookup::Shared(Lease::new(node, store, directory.clone()).into())
            }
        };
        let store = store.tasks();
        let asks_others = is_core && lookup.lease().is_none();
        let budgets = Arc::new(Budgets::new(ledger, asks_others.then(|| directory.clone())));
        let tracer = Arc::new(Tracer::new(collector, is_core, directory.clone()));
        let env = Environment {
            policy,
            settings: settings.tasks.clone(),
            store: store.clone(),
            feeds: Feeds::default(),
            memory: memory.clone(),
            directory: directory.clone(),
            catalog: catalog.clone(),
            placement: placement.clone(),
            admission: admission.clone(),
            lookup: lookup.clone(),
            audit: audit.clone(),
            tracer: tracer.clone(),
            deadlines: crate::task::Deadlines::start(),
            overtaken: crate::task::Overtaken::new(),
            is_store_failing: false.into(),
        };
        let tasks = Arc::new(TaskActors::start(env, settings.max_active_tasks).await?);

        let reader = Reader {
            node,
            store: store.clone(),
            tasks: tasks.clone(),
            directory: directory.clone(),
            lookup: lookup.clone(),
            memory: memory.clone(),
            closed: closed.clone(),
        };
        let pushes = PushConfigs { reader: reader.clone(), webhooks: webhooks.clone() };
        let turns = Turns {
            reader: reader.clone(),
            pushes: pushes.clone(),
            catalog: catalog.clone(),
            admission: admission.clone(),
            settings: settings.tasks.clone(),
            max_history: settings.max_history,
            tracer: tracer.clone(),
        };
        let local = Arc::new(LocalTasks { reader, turns, pushes });
        let caller_side = CallerSide {
            is_core: is_core || lookup.lease().is_some(),
            blocking_wait: settings.tasks.blocking_wait,
            max_page_bytes: policy.max_task_bytes,
            catalog: catalog.clone(),
            cards: cards.clone(),
            local: local.clone(),
            forwarder: Forwarder {
                local: local.clone(),
                directory: directory.clone(),
                lookup: lookup.clone(),
            },
            new_tasks: NewTasks {
                node,
                max_hops: settings.max_hops,
                settings: settings.tasks.clone(),
                started: clock::now(),
                store: store.clone(),
                directory: directory.clone(),
                catalog: catalog.clone(),
                placement: placement.clone(),
                admission: admission.clone(),
                lookup: lookup.clone(),
                budgets: budgets.clone(),
            },
        };
        let peer_side = PeerSide::new(
            local,
            catalog.clone(),
            admission.clone(),
            lookup.clone(),
            audit,
            budgets.clone(),
        );
        Ok(Self {
            node,
            caller_side,
            peer_side: peer_side.into(),
            push: PushDelivery {
                settings: settings.push,
                store: store.clone(),
                memory: memory.clone(),
                webhooks,
                tracer: tracer.clone(),
                lease: lookup.lease().cloned(),
            },
            chores: Chores::start().await?,
            settings: settings.tasks,
            catalog,
            cards,
            placement,
            directory,
            memory,
            budgets,
            tracer,
            store,
            admission,
            lookup,
            tasks,
            closed,
        })
    }

    /// Gives the stored tasks their actors back, oldest first. Returns their number.
    pub async fn recover(&self) -> Result<usize, StoreError> {
        let agents = self.catalog.agents();
        let probes = join_all(agents.iter().map(|agent| self.catalog.probe(agent)));
        let _ = timeout(FIRST_PROBE_WAIT, probes).await;
        match &self.lookup {
            Lookup::Keepers(locator) => locator.load_share().await?,
            Lookup::Shared(lease) => self.start_holding(lease).await?,
        }
        let active = self.store.active().await?;
        let left = recovery::recover(&self.tasks, &active).await;
        self.chores.run("recovery", &self.closed, (self.tasks.clone(), left), recovery::retry);
        Ok(active.len())
    }

    /// The lease must be renewed from now on, however long recovery takes.
    async fn start_holding(&self, lease: &Arc<Lease>) -> Result<(), StoreError> {
        let holder = Holder {
            lease: lease.clone(),
            catalog: self.catalog.clone(),
            directory: self.directory.clone(),
            tasks: self.tasks.clone(),
            draining: self.admission.draining.clone(),
            has_work: Arc::default(),
        };
        holder.renew().await?;
        self.chores.run(
            "renewal of the lease",
            &self.closed,
            holder.clone(),
            Holder::keep_renewing,
        );
        self.chores.run("takeover", &self.closed, holder, Holder::take_up);
        Ok(())
    }

    /// Absent unless the store is shared.
    pub fn lease(&self) -> Option<&Lease> {
        self.lookup.lease().map(|lease| &**lease)
    }

    pub fn start_chores(&self) {
        let Self { chores, store, tasks, settings, lookup, closed, .. } = self;
        let draining = &self.admission.draining;
        let interval = settings.sweep_interval;
        chores.run(
            "sweep",
            draining,
            (store.clone(), lookup.clone(), settings.clone()),
            sweep::run,
        );
        if let Some(locator) = lookup.keepers().filter(|_| self.caller_side.is_core) {
            let keeper = (locator.clone(), self.directory.clone());
            chores.run("copying of entries", closed, keeper.clone(), keeping::copy_share);
            chores.run("sending of entries", closed, keeper.clone(), keeping::resend);
            chores.run("sending of missed claims", closed, keeper, keeping::make_up_for_misses);
        }
        chores.run("expiry", draining, (store.clone(), tasks.clone(), interval), expiry::run);
        let tables = (self.peer_side.clone(), self.placement.clone(), interval);
        chores.run(
            "tidying",
            draining,
            tables,
            async |(peer_side, placement, interval): (Arc<PeerSide>, Arc<Placement>, _)| {
                loop {
                    peer_side.release_stale();
                    placement.forget_unknown_replicas();
                    sleep(interval).await;
                }
            },
        );
        chores.run("push delivery", closed, self.push.clone(), PushDelivery::run);
        let catch_up = CatchUp {
            directory: self.directory.clone(),
            placement: self.placement.clone(),
            store: store.clone(),
            tasks: tasks.clone(),
        };
        chores.run("catch-up", closed, catch_up, CatchUp::run);
        self.catalog.agents().into_iter().for_each(|agent| self.start_probing(agent, true));
    }

    /// Returns when the node knows enough of its mesh to serve callers, or has waited for that.
    /// `is_searching` says that it may find peers that it has never heard of.
    pub async fn meet_peers(&self, is_searching: bool) {
        self.directory.roll_call(is_searching).await;
        if let Some(locator) = self.lookup.keepers() {
            locator.wait_for_share().await;
        }
    }

    /// Adds an agent, or replaces the one of its name. Turns that the old one has go on.
    pub fn add_agent(&self, agent: Agent) {
        self.start_probing(self.catalog.add(agent), false);
    }

    fn start_probing(&self, agent: Arc<Agent>, is_fresh: bool) {
        let name = format!("probe of agent {}", agent.settings.name);
        let is_fresh = Arc::new(AtomicBool::new(is_fresh));
        let probe = Probe { catalog: self.catalog.clone(), agent, is_fresh };
        self.chores.run(&name, &self.admission.draining, probe, Probe::run);
    }

    /// Fails a task that this node holds, with an unknown outcome. One that has ended stays as it is.
    pub async fn give_up(&self, id: &TaskId, reason: &str) -> Result<(), Error> {
        self.tasks
            .ask(id, Request::GiveUp(reason.into()))
            .await
            .map(drop)
            .map_err(Refusal::for_caller)
    }

    /// The number of tasks that have an actor.
    pub fn active_tasks(&self) -> usize {
        self.tasks.len()
    }

    /// How many actors there are of each kind that comes and goes.
    pub fn actors(&self) -> [(&'static str, usize); 3] {
        let peers = self.directory.peer_actors();
        [("task", self.tasks.len()), ("peer", peers), ("breaker", self.placement.breakers.len())]
    }

    pub fn is_draining(&self) -> bool {
        self.admission.draining.is_cancelled()
    }

    /// Withdraws the agents, gives back the turns that they have not begun, and lets the others
    /// finish until `patience` ends. Whatever is unfinished is in the store, for the next start
    /// or for the nodes that share it.
    pub async fn shut_down(&self, patience: impl Future<Output = ()>) {
        self.catalog.withdraw_all();
        self.admission.draining.cancel();
        let began = Instant::now();
        let drained = async {
            while self.catalog.agents().iter().any(|agent| agent.running() > 0)
                || (!self.placement.load.is_empty() && began.elapsed() < DRAIN_HANDED)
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
        if let Some(locator) = self.lookup.keepers() {
            locator.finish().await;
        }
        self.closed.cancel();
        self.tasks.stop().await;
        if let Some(lease) = self.lease()
            && let Err(error) = lease.store.leave().await
        {
            tracing::warn!(%error, "cannot end this node's lease; others take its tasks when it lapses");
        }
    }
}
