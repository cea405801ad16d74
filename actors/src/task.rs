//! One task on one node: the state [`machine`] that decides, and the [`actor`] that drives it.
//!
//! [`TaskActors`] is the way in. It starts a task's actor when there is a request for it.

mod actor;
mod alarms;
mod batches;
mod history;
pub mod machine;
mod naming;
pub mod notice;
mod observer;
mod onlooker;
mod permits;
pub(crate) mod request;
mod steps;
mod succession;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use a2a_mesh_proto::{Error, ErrorKind, NodeId, Setting, TaskId};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

pub(crate) use self::actor::Deadlines;
use self::actor::{Message, TaskActor};
use self::machine::{Input, Policy};
pub(crate) use self::naming::Overtaken;
use self::request::{Refusal, Reply, Request};
use crate::admission::{self, Admission};
use crate::audit::Audit;
use crate::catalog::Catalog;
use crate::lease::Lease;
use crate::lookup::Lookup;
use crate::memory::Memory;
use crate::peer::Directory;
use crate::placement::Placement;
use crate::settings;
use crate::store::feed::{Feeds, Follower};
use crate::store::{Phase, Record, Store, StoreError, View};
use crate::supervisor::{Supervisor, Undelivered};
use crate::trace::Tracer;

/// Requests that may wait in task actors' mailboxes, which have no bound of their own.
const MAX_PENDING_REQUESTS: usize = 16_384;
/// How often a request is sent again because its actor left without reading it.
const MAX_REDELIVERIES: usize = 64;
/// How long a home waits to hear what its worker has done. After this it goes by its own copy.
const CATCH_UP_WAIT: Duration = Duration::from_secs(2);

/// The parts of the node that a task's actor works with. None of them knows of task actors.
pub(crate) struct Environment {
    pub(crate) policy: Policy,
    pub(crate) settings: settings::Tasks,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) feeds: Feeds,
    pub(crate) memory: Memory,
    pub(crate) directory: Arc<Directory>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) placement: Arc<Placement>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) lookup: Lookup,
    pub(crate) audit: Arc<dyn Audit>,
    pub(crate) tracer: Arc<Tracer>,
    pub(crate) deadlines: Deadlines,
    pub(crate) overtaken: Overtaken,
    /// The last commit of a task has failed.
    pub(crate) is_store_failing: AtomicBool,
}

impl Environment {
    /// What a machine is told when this node's agent may run its turn.
    fn admitted(&self, record: &Record) -> Input {
        let agent = self.catalog.agent(&record.agent);
        let settings = agent.as_ref().map(|it| &it.settings);
        Input::Admitted {
            is_idempotent: settings.is_some_and(|it| it.idempotent),
            backend: settings
                .filter(|_| record.holder.is_some())
                .map(|it| it.backend())
                .unwrap_or_default(),
        }
    }
}

/// How a task as it was read stands to its worker's copy.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lag {
    None,
    /// It was behind. The store now has the rest.
    Closed,
    Unknown,
}

pub(crate) struct TaskActors {
    env: Arc<Environment>,
    actors: Supervisor<TaskActor>,
    max_actors: usize,
    requests: Arc<Semaphore>,
}

impl TaskActors {
    pub(crate) async fn start(
        env: Environment,
        max_actors: usize,
    ) -> Result<Self, ractor::SpawnErr> {
        let env = Arc::new(env);
        let actors = Supervisor::start(TaskActor(env.clone()), max_actors).await?;
        Ok(Self {
            env,
            actors,
            max_actors,
            requests: Arc::new(Semaphore::new(MAX_PENDING_REQUESTS)),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.actors.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len() >= self.max_actors
    }

    pub(crate) fn too_many(&self) -> Error {
        let limit = self.max_actors;
        let message = format!("the node has too many tasks (limits.max_active_tasks = {limit})");
        admission::refuse(Setting::MaxActiveTasks, message)
    }

    /// Begins to follow the task's new events, at `owner`'s expense.
    pub(crate) fn follow(&self, id: &TaskId, owner: &str) -> Follower {
        self.env.feeds.join(id, self.env.store.clone(), self.env.memory.of(owner))
    }

    /// Sees to it that the task's followers get its events, even if another node holds it.
    pub(crate) fn look_on(&self, record: &Record) {
        if record.is_held_elsewhere(self.env.policy.node) && !self.env.feeds.has_source(&record.id)
        {
            onlooker::start(&self.env, &record.id);
        }
    }

    pub(crate) fn without_actors(&self, mut ids: Vec<TaskId>) -> Vec<TaskId> {
        let with_actors = self.actors.keys();
        ids.retain(|id| !with_actors.contains(id));
        ids
    }

    /// The tasks with an actor here that this node no longer holds. Those with only followers are
    /// looked on at from now on.
    pub(crate) async fn lost(&self, lease: &Lease) -> Result<Vec<TaskId>, StoreError> {
        let with_actors = self.actors.keys();
        let ids = with_actors.iter().cloned().chain(self.env.feeds.followed()).collect();
        let mut lost = Vec::new();
        for holding in lease.store.holdings(ids).await? {
            // Even one that has come back may have events that its followers have missed.
            self.env.feeds.nudge(&holding.task);
            if holding.holder != Some(self.env.policy.node) {
                onlooker::start(&self.env, &holding.task);
                lost.extend(with_actors.get(&holding.task).cloned());
            }
        }
        Ok(lost)
    }

    /// Has the task's actor handle `request`. Returns the task as it then stands in the store.
    pub(crate) async fn ask(
        &self,
        id: &TaskId,
        request: Request,
    ) -> Result<(Record, View), Refusal> {
        for _ in 0..MAX_REDELIVERIES {
            let permit = self.requests.clone().try_acquire_owned().map_err(|_| {
                admission::count_refusal("requests");
                ErrorKind::Overloaded.because("too many requests are waiting for the store")
            })?;
            let (sender, answer) = oneshot::channel();
            let message = Message::Ask(request.clone(), Reply { sender, _permit: permit });
            let delivery = match request {
                Request::Wake
                | Request::Recover(_)
                | Request::CatchUp { .. }
                | Request::GiveUp(_)
                | Request::Cancel(_) => self.actors.insist(id, message),
                Request::Open { .. } | Request::Start { .. } => self.actors.tell(id, message),
            };
            match delivery {
                Ok(()) => {}
                Err(Undelivered::Down) => break,
                Err(Undelivered::NoPermit) => return Err(self.too_many().into()),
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

    /// Has the task go on from where the store has it. Returns whether it could.
    pub(crate) async fn wake(&self, id: &TaskId) -> bool {
        let woken = self.ask(id, Request::Wake).await;
        woken
            .inspect_err(|error| tracing::error!(task = %id, %error, "cannot resume a task"))
            .is_ok()
    }

    /// While a home is out of reach, its worker serves the task, and may take answers and cancels.
    /// So a home asks how far the worker is before it goes by its own copy.
    pub(crate) async fn catch_up(&self, record: &Record, view: &View) -> Lag {
        let directory = &self.env.directory;
        let here = self.env.policy.node;
        let is_elsewhere = |node: &NodeId| *node != record.home && !record.is_copy(here);
        let Some(worker) = record.worker.filter(is_elsewhere) else { return Lag::None };
        if view.state().is_terminal() || record.is_held_elsewhere(here) {
            return Lag::None;
        } else if !directory.is_up(worker) {
            return Lag::Unknown;
        }
        let mut cursor = view.cursor.sequence;
        let catch_up = async {
            let session = directory.session(worker).await.ok()?;
            let latest = session.latest(record.id.as_str()).await.ok()?;
            // A worker that has less of a waiting task has lost it, and the next event says so.
            let is_waiting = record.phase == Phase::Idle && view.state().is_interrupted();
            let latest = if is_waiting && latest < cursor { cursor + 1 } else { latest };
            if latest <= cursor {
                return Some(Lag::None);
            }
            let mut follower = self.follow(&record.id, &record.owner);
            let (_, view) = self.ask(&record.id, Request::CatchUp { cursor }).await.ok()?;
            follower.resume(cursor, view.cursor.sequence);
            while cursor < latest {
                cursor = follower.next().await.ok()?.last()?.id.sequence;
            }
            Some(Lag::Closed)
        };
        timeout(CATCH_UP_WAIT, catch_up).await.ok().flatten().unwrap_or(Lag::Unknown)
    }

    /// Kills the actors. What they have not finished is in the store.
    pub(crate) async fn stop(&self) {
        self.actors.stop().await;
    }
}
