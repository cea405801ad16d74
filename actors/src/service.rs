//! The one task service. Frontends call it for callers ([`caller`]), the mesh calls it for homes
//! ([`worker`]), and it keeps its own house ([`upkeep`]).

mod answers;
mod begin;
mod caller;
mod catalog;
mod catch_up;
mod forward;
mod holdings;
mod listing;
mod placing;
mod recovery;
mod showing;
mod upkeep;
mod webhooks;
mod worker;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::wire::Handover;
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

pub use self::caller::{Answer, Body, Call, ItemStream};
use self::catalog::Cards;
pub use self::catalog::{Listed, Target};
use self::holdings::Claims;
pub use self::placing::Explanation;
use self::worker::Offers;
use crate::admission::{Budget, Line, Places, Tally};
use crate::agent::Agent;
use crate::audit::Audit;
use crate::breaker::{Breakers, ReplicaId};
use crate::memory::Memory;
use crate::peer::Directory;
use crate::push::{Courier, PushSettings, Webhooks};
use crate::settings::{Breaker, Retry, Routing, Tasks};
use crate::store::Store;
use crate::supervisor::{Supervisor, Undelivered};
use crate::task::actor::{Message, Refusal, Reply, Request, TaskActor};
use crate::task::feed::{Feeds, Follower};
use crate::task::machine::Policy;
use crate::task::{Record, View};

/// Requests that may wait in task actors' mailboxes, which have no bound of their own.
const MAX_PENDING_REQUESTS: usize = 16_384;
/// How often a request is sent again because its actor left without reading it.
const MAX_REDELIVERIES: usize = 64;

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
    pub push: PushSettings,
    pub routing: Routing,
    pub breaker: Breaker,
    pub retry: Retry,
}

/// What the service and its task actors share.
pub(crate) struct Core {
    pub(crate) policy: Policy,
    pub(crate) store: Arc<dyn Store>,
    agents: RwLock<BTreeMap<String, Arc<Agent>>>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) feeds: Feeds,
    pub(crate) zone: String,
    routing: RwLock<Arc<Routing>>,
    pub(crate) audit: Arc<dyn Audit>,
    /// No new turn is taken.
    pub(crate) draining: CancellationToken,
    pub(crate) breakers: Breakers,
    pub(crate) budget: Mutex<Budget>,
    /// The turns that this node is the home of, by agent and caller.
    pub(crate) rooms: Places,
    /// Those of them that other nodes have.
    pub(crate) handed: Tally<ReplicaId>,
    pub(crate) lanes: Line,
    pub(crate) backlog: Line,
    pub(crate) memory: Memory,
    /// The tasks that are watched through `auth-required`, by caller.
    pub(crate) watches: Places,
    pub(crate) max_watches: usize,
    pub(crate) tasks: Tasks,
}

impl Core {
    pub(crate) fn routing(&self) -> Arc<Routing> {
        self.routing.read().clone()
    }

    pub(crate) fn agent(&self, name: &str) -> Option<Arc<Agent>> {
        self.agents.read().get(name).cloned()
    }

    /// The agent that another node asks for, if that node's caller may use it.
    pub(crate) fn offered(&self, handover: &Handover) -> Result<Arc<Agent>, String> {
        let Handover { agent: name, owner, .. } = handover;
        let agent = (self.agent(name).filter(|agent| agent.settings.share))
            .ok_or_else(|| format!("the worker has no agent {name}"))?;
        if !agent.allows(owner) {
            return Err(format!("caller {owner} is not in the allow list of agent {name}"));
        }
        Ok(agent)
    }
}

pub struct TaskService {
    core: Arc<Core>,
    settings: ServiceSettings,
    actors: Supervisor<TaskActor>,
    requests: Arc<Semaphore>,
    offers: Offers,
    cards: Cards,
    claims: Claims,
    /// Of keys and contexts, while a new task is being placed.
    locks: Line,
    courier: Courier,
    /// The tasks that could not be read at the start.
    unrecovered: Mutex<Vec<TaskId>>,
    /// Waits and streams end.
    closed: CancellationToken,
}

impl TaskService {
    /// Call [`Self::recover`] before serving anyone.
    pub async fn start(
        settings: ServiceSettings,
        store: Arc<dyn Store>,
        agents: Vec<Agent>,
        directory: Arc<Directory>,
        webhooks: Arc<dyn Webhooks>,
        audit: Arc<dyn Audit>,
    ) -> Result<Self, ractor::SpawnErr> {
        let memory = Memory::new(settings.max_bytes_in_flight, settings.in_flight_wait);
        let courier = Courier {
            settings: settings.push,
            store: store.clone(),
            memory: memory.clone(),
            webhooks,
        };
        let agents = agents.into_iter().map(|agent| (agent.settings.name.clone(), Arc::new(agent)));
        let agents = RwLock::new(agents.collect());
        let (policy, feeds) = (settings.policy, Feeds::default());
        let core = Arc::new(Core {
            policy,
            store,
            agents,
            directory,
            feeds,
            zone: settings.zone.clone(),
            routing: Arc::new(settings.routing.clone()).into(),
            audit,
            draining: CancellationToken::new(),
            breakers: Breakers::start(settings.breaker).await?,
            budget: settings.retry.budget().into(),
            rooms: Places::default(),
            handed: Tally::default(),
            lanes: Line::new(usize::MAX),
            backlog: Line::new(usize::MAX),
            memory,
            watches: Places::default(),
            // Quiet callers' shares can double it, which leaves half of the actors for turns.
            max_watches: settings.max_active_tasks.div_ceil(4),
            tasks: settings.tasks.clone(),
        });
        Ok(Self {
            actors: Supervisor::start(TaskActor(core.clone()), settings.max_active_tasks).await?,
            core,
            settings,
            requests: Arc::new(Semaphore::new(MAX_PENDING_REQUESTS)),
            offers: Offers::default(),
            cards: Cards::default(),
            claims: Claims::default(),
            locks: Line::new(usize::MAX),
            courier,
            unrecovered: Mutex::default(),
            closed: CancellationToken::new(),
        })
    }

    pub fn node(&self) -> NodeId {
        self.core.policy.node
    }

    pub fn agents(&self) -> impl Iterator<Item = Arc<Agent>> + use<> {
        Vec::from_iter(self.core.agents.read().values().cloned()).into_iter()
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.core.directory
    }

    /// The number of tasks that have an actor.
    pub fn active_tasks(&self) -> usize {
        self.actors.len()
    }

    /// How many actors there are of each kind that comes and goes.
    pub fn actors(&self) -> [(&'static str, usize); 3] {
        let peers = self.core.directory.peer_actors();
        [("task", self.actors.len()), ("peer", peers), ("breaker", self.core.breakers.len())]
    }

    pub fn memory(&self) -> &Memory {
        &self.core.memory
    }

    fn follow(&self, id: &TaskId, owner: &str) -> Follower {
        self.core.feeds.join(id, self.core.store.clone(), self.core.memory.of(owner))
    }

    /// Has the task's actor handle `request`. Returns the task as it then stands in the store.
    async fn ask(&self, id: &TaskId, request: Request) -> Result<(Record, View), Refusal> {
        for _ in 0..MAX_REDELIVERIES {
            let permit = (self.requests.clone().try_acquire_owned()).map_err(|_| {
                overloaded("requests", "too many requests are waiting for the store")
            })?;
            let (sender, answer) = oneshot::channel();
            let message = Message::Ask(request.clone(), Reply { sender, _permit: permit });
            let delivery = match request {
                Request::Wake
                | Request::Recover(_)
                | Request::CatchUp { .. }
                | Request::Cancel(_) => self.actors.insist(id, message),
                Request::Open { .. } | Request::Start { .. } => self.actors.tell(id, message),
            };
            match delivery {
                Ok(()) => {}
                Err(Undelivered::Down) => break,
                Err(Undelivered::NoPermit) => return Err(self.too_many_tasks().into()),
            }
            match answer.await {
                Ok(answer) => return answer,
                // A new task's actor never leaves early. It crashed, and may have stored the task.
                Err(_) if request.new_task().is_some() => break,
                Err(_) => {}
            }
        }
        Err(ErrorKind::Unavailable.because(format_args!("task {id} is restarting")).into())
    }

    fn too_many_tasks(&self) -> Error {
        let limit = self.settings.max_active_tasks;
        let message = format!("the node has too many tasks (limits.max_active_tasks = {limit})");
        overloaded("max_active_tasks", &message)
    }
}

fn overloaded(limit: &'static str, message: &str) -> Error {
    metrics::counter!("a2a_mesh_refusals_total", "limit" => limit).increment(1);
    ErrorKind::Overloaded.because(message)
}

fn shutting_down() -> Error {
    ErrorKind::Unavailable.because("the node is shutting down")
}
