//! The actor that drives one task's [`Machine`].
//!
//! Owner: the supervisor in [`super::TaskActors`], which spawns it for a request. It leaves as soon as the
//! task is idle, so a task that waits for input holds no actor. One that is watched does.
//! State: the machine, its permits, one activity and one timer.
//! Bounds: each request holds a permit, and the activity waits for each input to be handled.
//! After a crash: the activity is dropped, and the machine recovers from the store.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::event::{Cause, Turn};
use a2a_mesh_proto::json::Object;
use a2a_mesh_proto::{Error, ErrorKind, Setting, TaskId};
use futures::FutureExt;
use jiff::Timestamp;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::activity::{Activity, Progress, tell_settled};
use super::machine::{Action, Input, LocalAgent, Machine, NewTask, Opened, Start};
use super::observer::Observer;
use super::permits::Permits;
use super::{Environment, onlooker};
use crate::admission::{self, Permit};
use crate::backend::{Stop, StoredTask};
use crate::backoff::Backoff;
use crate::breaker::ReplicaId;
use crate::clock::{self, TimeExt};
use crate::entropy;
use crate::lease::Tenure;
use crate::locate::Claim;
use crate::memory::{Charge, MemoryScope};
use crate::peer::PeerError;
use crate::placement::Choice;
use crate::planted::Bug;
use crate::store::{Phase, Record, StoreError, Subscription, View, Write, reading};
use crate::supervisor::{Child, HasHelpers, Helper, Registration};

const STORE_RETRY: Backoff = Backoff::from_millis(100, 2_000);

#[derive(Clone)]
pub(crate) struct TaskActor(pub(crate) Arc<Environment>);

pub(crate) enum Message {
    Ask(Request, Reply),
    Restarted {
        crashes: u32,
    },
    /// From the activity with this number, which goes on when the sender is dropped.
    Progress(u64, Progress, oneshot::Sender<()>),
    Timeout,
    HelperPanicked,
}

/// Cheap to clone, since a request that meets a leaving actor is sent again.
#[derive(Clone)]
pub(crate) enum Request {
    Open {
        new_turn: Arc<NewTurn>,
        /// Of a new task, from its admission.
        permit: SharedPermit,
    },
    /// With the caller's metadata.
    Cancel(Option<Object>),
    Start {
        start: Arc<Start>,
        /// Of the local agent, from the accepted offer.
        permit: SharedPermit,
    },
    /// Goes on from the store, or lets go of a task that another node now holds. The token is cancelled once the task has joined the queues, which may be long before
    /// the answer.
    Recover(CancellationToken),
    /// Lets the task see that its deadline has come.
    Wake,
    /// Copies what the worker has done on its own since the event `cursor`.
    CatchUp { cursor: u64 },
}

pub(crate) struct NewTurn {
    /// Absent for a later turn of the stored task.
    pub(crate) task: Option<NewTask>,
    pub(crate) turn: Turn,
    pub(crate) deadline: Duration,
    pub(crate) push: Option<Subscription>,
    /// Held until the task is stored, even if its caller has gone.
    pub(crate) _locks: Vec<Permit>,
    pub(crate) claim: Option<Claim>,
}

impl Request {
    pub(crate) fn new_task(&self) -> Option<&NewTask> {
        match self {
            Self::Open { new_turn, .. } => new_turn.task.as_ref(),
            _ => None,
        }
    }
}

/// Lets a cloned request hand over its one permit.
#[derive(Clone, Default)]
pub(crate) struct SharedPermit(Arc<parking_lot::Mutex<Option<Permit>>>);

impl From<Option<Permit>> for SharedPermit {
    fn from(permit: Option<Permit>) -> Self {
        Self(Arc::new(permit.into()))
    }
}

impl SharedPermit {
    fn take(&self) -> Option<Permit> {
        self.0.lock().take()
    }
}

pub(crate) struct Reply {
    pub(crate) sender: oneshot::Sender<Result<(Record, View), Refusal>>,
    pub(crate) _permit: OwnedSemaphorePermit,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    Caller(#[from] Error),
    #[error(transparent)]
    Peer(#[from] PeerError),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Caller(error.into())
    }
}

pub(crate) struct Driver {
    env: Arc<Environment>,
    myself: ActorRef<Message>,
    registration: Registration<TaskActor>,
    permits: Permits,
    observer: Observer,
    activity: Option<Helper>,
    activities: u64,
    stop: Arc<Stop>,
    timer: Option<(Timestamp, Helper)>,
    /// The request being handled, until it is answered.
    reply: Option<Reply>,
    recovering: Option<DropGuard>,
    /// While the machine has the whole of a large task.
    filled: Option<(Charge, Permit)>,
    /// The store has refused a write, so the machine is not what is stored.
    is_stale: bool,
    /// In which the machine was made, if the store is shared.
    tenure: Tenure,
}

enum Loaded {
    Absent,
    Here(Box<Machine>),
    /// Another node that shares the store holds it.
    Elsewhere(Box<(Record, View)>),
}

impl Loaded {
    fn machine(self) -> Option<Box<Machine>> {
        if let Self::Here(machine) = self { Some(machine) } else { None }
    }
}

impl Child for TaskActor {
    type Key = TaskId;

    fn kind(_: &Self::Key) -> &'static str {
        "task"
    }

    fn restarted(crashes: u32) -> Message {
        Message::Restarted { crashes }
    }
}

impl HasHelpers for TaskActor {
    fn helper_panicked() -> Message {
        Message::HelperPanicked
    }
}

impl Actor for TaskActor {
    type Msg = Message;
    /// Boxed, since ractor moves the state about as it starts and stops an actor.
    type State = (Box<Driver>, Option<Box<Machine>>);
    type Arguments = Registration<Self>;

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        registration: Registration<Self>,
    ) -> Result<Self::State, ActorProcessingErr> {
        let driver = Driver {
            env: self.0.clone(),
            myself,
            registration,
            permits: Permits::default(),
            observer: Observer::new(),
            activity: None,
            activities: 0,
            stop: Arc::default(),
            timer: None,
            reply: None,
            recovering: None,
            filled: None,
            is_stale: false,
            tenure: Tenure::default(),
        };
        Ok((driver.into(), None))
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        (driver, task): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match (message, task.as_mut()) {
            (Message::HelperPanicked, _) => return Err("the task's activity panicked".into()),
            (Message::Restarted { crashes }, _) => {
                *task = Box::pin(driver.load(crashes)).await?.machine()
            }
            (Message::Ask(request, reply), _) => {
                driver.reply = Some(reply);
                let answer = driver.answer(task, request).await;
                driver.recovering = None;
                driver.filled = None;
                task.iter_mut().for_each(|machine| machine.shed());
                if let Some(reply) = driver.reply.take() {
                    let _ = reply.sender.send(answer);
                }
            }
            (Message::Progress(from, progress, _done), Some(machine))
                if from == driver.activities =>
            {
                let input = match progress {
                    Progress::Input(input) => input,
                    Progress::Route => driver.route(machine),
                    Progress::Stalled => {
                        driver.permits.release_conversation(machine.record());
                        driver.permits.backlog = None;
                        return Ok(());
                    }
                    Progress::Called => {
                        driver.permits.backlog = None;
                        return Ok(());
                    }
                };
                driver.feed(machine, input).await;
            }
            (Message::Timeout, Some(machine)) => {
                driver.timer = None;
                driver.feed(machine, Input::Timeout).await;
            }
            (Message::Progress(..) | Message::Timeout, _) => {}
        }
        // In a shared store that is no fault: the task has changed hands.
        while driver.is_stale && driver.env.lookup.lease().is_some() {
            *task = Box::pin(driver.reload()).await;
        }
        if driver.is_stale {
            return Err(StoreError::Stale.into());
        } else if task.as_deref().is_none_or(Machine::is_idle) {
            if task.as_deref().is_some_and(|it| it.is_passed() && !it.view().state().is_terminal())
            {
                onlooker::start(&driver.env, &driver.registration.key);
            }
            driver.registration.leave(&myself);
        }
        Ok(())
    }
}

impl Driver {
    async fn load(&mut self, crashes: u32) -> Result<Loaded, StoreError> {
        self.note_tenure();
        let Some((record, view)) = self.env.store.load(&self.registration.key).await? else {
            return Ok(Loaded::Absent);
        };
        if record.is_held_elsewhere(self.env.policy.node) {
            onlooker::start(&self.env, &record.id);
            return Ok(Loaded::Elsewhere((record, view).into()));
        }
        let is_shared = record.holder.is_some();
        let mut machine =
            Machine::load(self.env.policy, record, view, entropy::draw(), clock::now());
        if is_shared {
            let agent = self.env.catalog.agent(&machine.record().agent);
            machine.take_over(agent.map(|it| LocalAgent {
                backend: it.settings.backend(),
                is_available: it.is_available(),
            }));
        }
        if machine.needs_whole_to_recover() {
            self.fill(&mut machine).await?;
        }
        if crashes > 0 || is_shared {
            // The crash may have fallen between a commit and its publication, or another node have made it.
            self.env.feeds.publish(&self.registration.key, Arc::default(), &self.env.memory, "");
        }
        self.permits.acquire(&self.env, machine.record());
        let now = now_for(&mut machine);
        machine.recover(crashes, now);
        self.settle(&mut machine).await;
        Ok(Loaded::Here(machine.into()))
    }

    fn note_tenure(&mut self) {
        self.tenure = self.env.lookup.lease().map(|it| it.tenure()).unwrap_or_default();
    }

    /// Ends all that was done for a machine that is no longer what is stored.
    fn let_go(&mut self) {
        self.activities += 1;
        self.activity = None;
        self.timer = None;
        self.permits = Permits::default();
        self.observer = Observer::new();
        self.is_stale = false;
    }

    async fn reload(&mut self) -> Option<Box<Machine>> {
        let mut retry = 0;
        loop {
            self.let_go();
            match self.load(0).await {
                Ok(loaded) => return loaded.machine(),
                Err(_) => tokio::time::sleep(STORE_RETRY.delay(retry, entropy::draw())).await,
            }
            retry = retry.saturating_add(1);
        }
    }

    /// Whether the task may have changed hands since `machine` was made, as far as `request` must know.
    async fn is_outdated(&self, machine: &Machine, request: &Request) -> Result<bool, StoreError> {
        let Some(lease) = self.env.lookup.lease() else { return Ok(false) };
        if machine.is_passed() {
            // It may have been passed back.
            let holding = lease.holding(&self.registration.key).await?;
            Ok(holding.is_none_or(|it| it.holder != machine.record().holder))
        } else if matches!(request, Request::Recover(_)) {
            Ok(!lease.holds(machine.record()).await?)
        } else {
            Ok(false)
        }
    }

    async fn answer(
        &mut self,
        task: &mut Option<Box<Machine>>,
        request: Request,
    ) -> Result<(Record, View), Refusal> {
        let policy = self.env.policy;
        let seed = entropy::draw();
        if let Request::Recover(has_joined) = &request {
            self.recovering = Some(has_joined.clone().drop_guard());
        }
        if let Some(machine) = task
            && Box::pin(self.is_outdated(machine, &request)).await?
        {
            self.let_go();
            *task = None;
        }
        match (task.as_deref(), request.new_task()) {
            (Some(machine), _) if machine.is_passed() => {
                return held_elsewhere(
                    &request,
                    (machine.record().clone(), machine.view().clone()),
                );
            }
            (Some(_), _) => {}
            (None, Some(new)) => {
                self.note_tenure();
                *task = Some(Machine::create(policy, new.clone(), seed, clock::now()).into());
            }
            (None, None) => match Box::pin(self.load(0)).await? {
                Loaded::Elsewhere(stored) => return held_elsewhere(&request, *stored),
                loaded => *task = loaded.machine(),
            },
        }
        let machine = match (&mut *task, &request) {
            (Some(machine), _) => machine,
            (task, Request::Start { start, .. }) => {
                task.insert(Machine::copy(policy, start, seed, clock::now()).into())
            }
            (None, _) => return Err(Error::task_not_found(&self.registration.key).into()),
        };
        if self.is_stale {
            return Err(StoreError::Stale.into());
        }
        let now = now_for(machine);
        let turns = machine.record().turn;
        let cursor = machine.view().cursor.sequence;
        let mut push = None;
        let mut is_new_turn = false;
        // A new task's locks and claim must outlast its commit.
        let mut held = None;
        let was_watched = machine.record().phase == Phase::Watching;
        match request {
            Request::Wake | Request::Recover(_) => machine.handle(Input::Timeout, now),
            Request::CatchUp { cursor } => machine.catch_up_with_worker(cursor, now),
            Request::Cancel(metadata) => machine.cancel(metadata, now)?,
            Request::Open { new_turn, permit } => {
                if machine.open(new_turn.turn.clone(), new_turn.deadline, now)? == Opened::New {
                    is_new_turn = true;
                    push = new_turn.push.clone().map(|push| Subscription { cursor, ..push });
                    self.permits.home = permit.take();
                    self.permits.acquire(&self.env, machine.record());
                }
                held = Some(new_turn);
            }
            Request::Start { start, permit } => {
                let mut start = Start::clone(&start);
                if machine.is_new(&start) {
                    if machine.record().is_stranded
                        && start.proposal.is_some()
                        && !start.remaining.is_zero()
                        && !start.cancel
                    {
                        return Err(PeerError::Unavailable(
                            "no node has the task's agent now".into(),
                        )
                        .into());
                    }
                    if machine.record().turn == 0 && start.overdue >= self.env.settings.ttl {
                        return Err(PeerError::Lost(
                            "the worker may have run the task, and deleted it since".into(),
                        )
                        .into());
                    }
                    self.admit(&mut start, permit.take())?;
                }
                machine.start(start, now)?;
                is_new_turn = machine.record().turn != turns;
            }
        }
        if !is_new_turn {
            self.settle(machine).await;
        } else if let Err(error) = self.settle_new_turn(machine, push).await {
            // Nobody has been told of this turn, so the stored task stands as it was.
            *task = None;
            if was_watched {
                *task = Box::pin(self.reload()).await;
            }
            return Err(error.into());
        }
        if self.is_stale {
            return Err(StoreError::Stale.into());
        }
        held.iter().flat_map(|it| &it.claim).for_each(Claim::used);
        Ok((machine.record().clone(), machine.view().clone()))
    }

    /// Holds a turn from another node to this one's settings and limits.
    fn admit(&mut self, start: &mut Start, permit: Option<Permit>) -> Result<(), PeerError> {
        let agent = match self.env.catalog.shared_agent(&start.handover) {
            Ok(agent) => agent,
            Err(refusal) => {
                start.refusal = Some(refusal);
                return Ok(());
            }
        };
        let permit = permit.or_else(|| agent.try_admit(&start.handover.owner));
        // A turn that comes with its cancel, or too late, is never queued.
        if !start.cancel && !start.remaining.is_zero() {
            if start.proposal.is_some() {
                let is_draining = self.env.admission.check_not_draining();
                is_draining.map_err(|error| PeerError::Unavailable(error.message))?;
            }
            permit.as_ref().ok_or_else(|| PeerError::Unavailable(agent.queue_is_full()))?;
        }
        // A later attempt waits its turn like any other.
        self.permits = Permits::default();
        self.permits.agent = permit;
        start.remaining = start.remaining.min(agent.settings.deadline);
        Ok(())
    }

    async fn feed(&mut self, machine: &mut Machine, input: Input) {
        for retry in 0.. {
            match machine.needs_whole(&input) {
                true if let Err(error) = Box::pin(self.fill(machine)).await => {
                    tracing::warn!(task = %self.registration.key, %error, "cannot read a task");
                    tokio::time::sleep(STORE_RETRY.delay(retry, entropy::draw())).await;
                    // Its deadline needs no reading.
                    if machine.poll_timeout().is_some_and(|due| due <= clock::now()) {
                        break;
                    }
                }
                _ => break,
            }
        }
        let now = now_for(machine);
        let stored_elsewhere = match &input {
            Input::Relayed(batch) if machine.is_passed() => Some(batch.events.clone()),
            _ => None,
        };
        machine.handle(input, now);
        self.settle(machine).await;
        if let Some(events) = stored_elsewhere {
            self.permits.adjust(&self.env, machine, false);
            let Record { id, owner, .. } = machine.record();
            self.env.feeds.publish(id, events, &self.env.memory, owner);
        }
    }

    async fn fill(&mut self, machine: &mut Machine) -> Result<(), StoreError> {
        let record = machine.record();
        let store = &*self.env.store;
        let (whole, held) =
            reading::whole(store, record, machine.view(), &self.env.memory.of(&record.owner))
                .await?;
        machine.fill(whole);
        self.filled = Some(held);
        Ok(())
    }

    fn poll_write(&mut self, machine: &mut Machine) -> Option<Write> {
        let write = machine.poll_write(clock::now());
        self.recovering = None;
        self.filled = None;
        write
    }

    /// Syncs the machine's changes and then acts on them. What an agent has done cannot be done
    /// again, so while the store fails, its result waits here.
    async fn settle(&mut self, machine: &mut Machine) {
        let action = self.advance(machine);
        if let Some(write) = self.poll_write(machine) {
            let began = clock::now();
            let mut retry = 0;
            while let Err(error) = self.commit(machine, &write).await {
                self.refuse(error);
                if self.is_stale {
                    return;
                }
                tokio::time::sleep(STORE_RETRY.delay(retry, entropy::draw())).await;
                retry = retry.saturating_add(1);
            }
            if retry > 0 {
                machine.make_up_for(began.time_to(clock::now()));
            }
        }
        self.act(machine, action);
    }

    async fn settle_new_turn(
        &mut self,
        machine: &mut Machine,
        push: Option<Subscription>,
    ) -> Result<(), StoreError> {
        let action = self.advance(machine);
        if let Some(write) = self.poll_write(machine) {
            let write = Write { push, ..write };
            let mut result = self.commit(machine, &write).await;
            // If it is stored, it must also run, so the write is made again until the store can tell.
            if let Err(error @ StoreError::InDoubt(_)) = &result {
                self.refuse(error.clone());
                let mut retry = 0;
                while !matches!(result, Ok(()) | Err(StoreError::Stale | StoreError::KeyTaken)) {
                    tokio::time::sleep(STORE_RETRY.delay(retry, entropy::draw())).await;
                    retry = retry.saturating_add(1);
                    result = self.commit(machine, &write).await;
                }
            }
            result?;
        }
        self.act(machine, action);
        Ok(())
    }

    /// Answers the request that is being handled, although the work on it goes on.
    fn refuse(&mut self, error: StoreError) {
        if let Some(reply) = self.reply.take() {
            let _ = reply.sender.send(Err(error.into()));
        }
    }

    /// Answers at once the actions that need no waiting, so that their changes share one commit.
    fn advance(&mut self, machine: &mut Machine) -> Option<Action> {
        for (node, outcome) in machine.poll_outcomes() {
            self.env
                .placement
                .breakers
                .record(&ReplicaId::new(&machine.record().agent, node), outcome);
        }
        let record = machine.record();
        if record.phase == Phase::Watching && !self.permits.may_watch(&self.env, record) {
            tracing::warn!(task = %record.id, "too many tasks are auth-required (limits.max_active_tasks); this one goes on only when its caller sends a message");
            admission::count_refusal(Setting::MaxActiveTasks.label());
            machine.stop_watching(clock::now());
        }
        loop {
            let action = machine.poll_action()?;
            let record = machine.record();
            let input = match action {
                Action::Route { after: Duration::ZERO }
                    if self.permits.is_first_in_conversation() =>
                {
                    self.route(machine)
                }
                Action::Route { after } if !after.is_zero() => {
                    self.permits.join_backlog(&self.env, record);
                    return Some(action);
                }
                Action::Admit if self.permits.join_agent_queue(&self.env, record) => {
                    self.env.admitted(record)
                }
                Action::Retry { .. } => {
                    self.permits.adjust(&self.env, machine, true);
                    return Some(action);
                }
                action => return Some(action),
            };
            machine.handle(input, clock::now());
        }
    }

    fn route(&mut self, machine: &mut Machine) -> Input {
        let placement = &self.env.placement;
        if let Some(worker) =
            self.permits.conversation.as_ref().and_then(Permit::take_previous_worker)
        {
            machine.follow_conversation(worker, clock::now().plus(placement.routing().sticky_wait));
        }
        let record = machine.record();
        if let Some((node, until)) = record.preferred.zip(record.bound_until)
            && let Some(successor) = placement.successor(&record.agent, &record.owner, node)
        {
            machine.follow_conversation(successor, until);
        }
        let record = machine.record();
        let choice = Choice {
            conversation: &record.conversation(),
            is_shared: !record.has_minted_context(),
            preferred: record.worker.or(record.preferred),
            entropy: entropy::draw(),
        };
        let mut replicas = placement.order_replicas(&record.agent, &record.owner, choice);
        let here = self.env.policy.node;
        replicas.retain(|node| *node == here || !record.is_private);
        let is_bound_here = record.bound_until.is_some() && record.preferred == Some(here);
        let is_up_here = is_bound_here && replicas.contains(&here);
        self.permits.try_local_replica(&self.env, record, &mut replicas);
        // A replica whose queue is full is not gone.
        if is_up_here {
            machine.follow_conversation(here, clock::now().plus(placement.routing().sticky_wait));
        }
        Input::Routed(replicas)
    }

    async fn commit(&mut self, machine: &Machine, write: &Write) -> Result<(), StoreError> {
        if Bug::SyncLate.is_planted() {
            let store = self.env.store.clone();
            let write = write.clone();
            let late = tokio::time::sleep(Duration::from_secs(5));
            tokio::spawn(late.then(async move |()| store.commit(write).await));
        } else if let Err(error) = self.env.store.commit(write.clone()).await
            && !Bug::IgnoreDiskError.is_planted()
        {
            self.is_stale = matches!(error, StoreError::Stale);
            return Err(error);
        }
        if let Some(locator) = self.env.lookup.keepers().filter(|_| !write.entries.is_empty()) {
            Box::pin(locator.spread(&write.entries)).await;
        }
        // Before anyone hears of the end, so that their next task finds the permits free.
        self.permits.adjust(&self.env, machine, false);
        if !write.events.is_empty() {
            self.observer.stored(&self.env, machine, &write.events);
            self.env.feeds.publish(
                &write.id,
                write.events.clone(),
                &self.env.memory,
                &machine.record().owner,
            );
        }
        Ok(())
    }

    fn act(&mut self, machine: &mut Machine, action: Option<Action>) {
        if action.is_some() {
            self.stop = Arc::default();
        }
        // Before the activity starts, so that a backend hears of a cancel before it reports.
        if machine.poll_stop() {
            self.stop.request(machine.record().cancel_metadata.clone());
        }
        if let Some((worker, request)) = machine.poll_settled(clock::now()) {
            tokio::spawn(tell_settled(self.env.clone(), worker, request));
        }
        if let Some(action) = action {
            self.observer.acts(&self.env, machine.record(), &action);
            self.activities += 1;
            let view = machine.view();
            let stored = match action {
                Action::Run(_) | Action::Reattach => StoredTask {
                    status: view.task.status.clone(),
                    has_artifacts: view.has_artifacts,
                    extensions: view.extensions.clone(),
                    headers: view
                        .headers
                        .clone()
                        .into_iter()
                        .chain(machine.record().headers.clone())
                        .collect(),
                },
                _ => StoredTask::default(),
            };
            let activity = Activity {
                stored,
                is_in_backlog: self.permits.backlog.is_some(),
                is_first_try: machine.record().turn == 1 && view.take_backs == 0,
                env: self.env.clone(),
                actor: self.myself.clone(),
                number: self.activities,
                record: machine.record().clone(),
                stop: self.stop.clone(),
                memory: MemoryScope::new(self.env.memory.of(&machine.record().owner)),
                may_move: machine.may_start_over(Cause::UnknownOutcome),
                tenure: self.tenure,
            };
            self.activity = Some(
                self.registration
                    .helper(&self.myself, activity.carry_out(action, self.permits.ready())),
            );
        }
        let due = machine.poll_timeout();
        if due != self.timer.as_ref().map(|(due, _)| *due) {
            let actor = self.myself.clone();
            let ring = |due| async move {
                tokio::time::sleep(clock::now().time_to(due)).await;
                let _ = actor.send_message(Message::Timeout);
            };
            self.timer = due.map(|due| (due, self.registration.helper(&self.myself, ring(due))));
        }
    }
}

/// What `request` comes to when another node holds the task.
fn held_elsewhere(request: &Request, stored: (Record, View)) -> Result<(Record, View), Refusal> {
    if matches!(request, Request::Wake | Request::Recover(_)) {
        return Ok(stored);
    }
    let id = &stored.0.id;
    Err(ErrorKind::Unavailable
        .because(format_args!("task {id} has moved to another node; try again"))
        .into())
}

/// The time to give `machine`.
fn now_for(machine: &mut Machine) -> Timestamp {
    machine.set_skew(clock::skew());
    clock::now()
}
