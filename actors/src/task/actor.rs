//! The actor that drives one task's [`Machine`].
//!
//! Owner: the task service's supervisor, which spawns it for a request. It leaves as soon as the
//! task is idle, so a task that waits for input holds no actor. One that is watched does.
//! State: the machine, what it holds of queues, one activity and one timer.
//! Bounds: each request holds a permit, and the activity waits for each input to be handled.
//! After a crash: the activity is dropped, and the machine recovers from the store.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::event::{Cause, Turn};
use a2a_mesh_proto::json::Object;
use a2a_mesh_proto::{Error, TaskId};
use jiff::Timestamp;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::activity::{Activity, Progress};
use super::holds::Holds;
use super::machine::{Action, Input, Machine, NewTask, Start};
use super::observer::Observer;
use super::{Phase, Record, View, reading};
use crate::admission::{Place, Ticket};
use crate::ambient::{self, TimeExt};
use crate::backend::{Standing, Stop};
use crate::backoff::Backoff;
use crate::breaker::ReplicaId;
use crate::memory::{Lease, Purse};
use crate::peer::PeerError;
use crate::push::Subscription;
use crate::service::Core;
use crate::store::{StoreError, Write};
use crate::supervisor::{Child, Helper, Seat};

const STORE_RETRY: Backoff = Backoff::from_millis(100, 2_000);

#[derive(Clone)]
pub(crate) struct TaskActor(pub(crate) Arc<Core>);

pub(crate) enum Message {
    Ask(Request, Reply),
    Restarted {
        crashes: u32,
    },
    /// From the activity with this number, which goes on when the sender is dropped.
    Progress(u64, Progress, oneshot::Sender<()>),
    Timeout,
    Poison,
}

/// Cheap to clone, since a request that meets a leaving actor is sent again.
#[derive(Clone)]
pub(crate) enum Request {
    Open {
        opening: Arc<Opening>,
        room: Parcel,
    },
    /// With the caller's metadata.
    Cancel(Option<Object>),
    Start {
        start: Arc<Start>,
        place: Parcel,
    },
    /// The token is cancelled once the task has its place in the queues, which may be long before
    /// the answer.
    Recover(CancellationToken),
    /// Lets the task see that its deadline has come.
    Wake,
    /// Copies what the worker has done on its own since the event `cursor`.
    CatchUp {
        cursor: u64,
    },
}

pub(crate) struct Opening {
    /// Absent for a later turn of the stored task.
    pub(crate) task: Option<NewTask>,
    pub(crate) turn: Turn,
    pub(crate) deadline: Duration,
    pub(crate) push: Option<Subscription>,
    /// Held until the task is stored, even if its caller has gone.
    pub(crate) _locks: Vec<Ticket>,
}

impl Request {
    pub(crate) fn new_task(&self) -> Option<&NewTask> {
        match self {
            Self::Open { opening, .. } => opening.task.as_ref(),
            _ => None,
        }
    }
}

/// A place on its way to the actor.
#[derive(Clone, Default)]
pub(crate) struct Parcel(Arc<parking_lot::Mutex<Option<Place>>>);

impl From<Option<Place>> for Parcel {
    fn from(place: Option<Place>) -> Self {
        Self(Arc::new(place.into()))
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
    core: Arc<Core>,
    myself: ActorRef<Message>,
    seat: Seat<TaskActor>,
    holds: Holds,
    observer: Observer,
    activity: Option<Helper>,
    activities: u64,
    stop: Arc<Stop>,
    timer: Option<(Timestamp, Helper)>,
    /// The request being handled, until it is answered.
    reply: Option<Reply>,
    recovering: Option<DropGuard>,
    /// While the machine has the whole of a large task.
    filled: Option<(Lease, Ticket)>,
}

impl Child for TaskActor {
    type Key = TaskId;
    const KIND: &'static str = "task";

    fn restarted(crashes: u32) -> Message {
        Message::Restarted { crashes }
    }

    fn poison() -> Message {
        Message::Poison
    }
}

impl Actor for TaskActor {
    type Msg = Message;
    /// Boxed, since ractor moves the state about as it starts and stops an actor.
    type State = (Box<Driver>, Option<Box<Machine>>);
    type Arguments = Seat<Self>;

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        seat: Seat<Self>,
    ) -> Result<Self::State, ActorProcessingErr> {
        let driver = Driver {
            core: self.0.clone(),
            myself,
            seat,
            holds: Holds::default(),
            observer: Observer::new(),
            activity: None,
            activities: 0,
            stop: Arc::default(),
            timer: None,
            reply: None,
            recovering: None,
            filled: None,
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
            (Message::Poison, _) => return Err("the task's activity panicked".into()),
            (Message::Restarted { crashes }, _) => *task = Box::pin(driver.load(crashes)).await?,
            (Message::Ask(request, reply), _) => {
                driver.reply = Some(reply);
                let answer = driver.answer(task, request).await;
                (driver.recovering, driver.filled) = (None, None);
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
                        driver.holds.pass_lane(machine.record());
                        driver.holds.backlog = None;
                        return Ok(());
                    }
                    Progress::Called => {
                        driver.holds.backlog = None;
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
        if task.as_deref().is_none_or(Machine::is_idle) {
            driver.seat.leave(&myself);
        }
        Ok(())
    }
}

impl Driver {
    async fn load(&mut self, crashes: u32) -> Result<Option<Box<Machine>>, StoreError> {
        let Some((record, view)) = self.core.store.load(&self.seat.key).await? else {
            return Ok(None);
        };
        let mut machine =
            Machine::load(self.core.policy, record, view, ambient::entropy(), ambient::now());
        if machine.needs_whole_to_recover() {
            self.fill(&mut machine).await?;
        }
        if crashes > 0 {
            // The crash may have fallen between a commit and its publication.
            self.core.feeds.publish(&self.seat.key, Arc::default(), &self.core.memory, "");
        }
        self.holds.take(&self.core, machine.record());
        let now = now_for(&mut machine);
        machine.recover(crashes, now);
        self.settle(&mut machine).await;
        Ok(Some(machine.into()))
    }

    async fn answer(
        &mut self,
        task: &mut Option<Box<Machine>>,
        request: Request,
    ) -> Result<(Record, View), Refusal> {
        let (policy, seed) = (self.core.policy, ambient::entropy());
        if let Request::Recover(has_its_place) = &request {
            self.recovering = Some(has_its_place.clone().drop_guard());
        }
        if task.is_none() {
            *task = match request.new_task() {
                Some(new) => {
                    Some(Machine::create(policy, new.clone(), seed, ambient::now()).into())
                }
                None => Box::pin(self.load(0)).await?,
            };
        }
        let machine = match (&mut *task, &request) {
            (Some(machine), _) => machine,
            (task, Request::Start { start, .. }) => {
                task.insert(Machine::copy(policy, start, seed, ambient::now()).into())
            }
            (None, _) => return Err(Error::task_not_found(&self.seat.key).into()),
        };
        if matches!(&request, Request::Start { start, .. } if machine.needs_whole_to_start(start)) {
            Box::pin(self.fill(machine)).await?;
        }
        let now = now_for(machine);
        let (turns, cursor) = (machine.record().turn, machine.view().cursor.sequence);
        let (mut push, was_watched) = (None, machine.record().phase == Phase::Watching);
        match request {
            Request::Wake | Request::Recover(_) => machine.handle(Input::Timeout, now),
            Request::CatchUp { cursor } => machine.catch_up_with_worker(cursor, now),
            Request::Cancel(metadata) => machine.cancel(metadata, now)?,
            Request::Open { opening, room } => {
                machine.open(opening.turn.clone(), opening.deadline, now)?;
                push = opening.push.clone().map(|push| Subscription { cursor, ..push });
                self.holds.room = room.0.lock().take();
                self.holds.take(&self.core, machine.record());
            }
            Request::Start { start, place } => {
                let mut start = Start::clone(&start);
                if machine.is_new(&start) {
                    let agent = self.core.offered(&start.handover).map_err(PeerError::Refused)?;
                    let place =
                        place.0.lock().take().or_else(|| agent.try_place(&start.handover.owner));
                    // A turn that comes with its cancel is never queued.
                    if place.is_none() && !start.cancel {
                        return Err(PeerError::Unavailable(agent.full()).into());
                    }
                    // A later attempt waits its turn like any other.
                    self.holds = Holds::default();
                    self.holds.place = place;
                    start.remaining = start.remaining.min(agent.settings.deadline);
                }
                machine.start(start, now)?;
            }
        }
        if machine.record().turn == turns {
            self.settle(machine).await;
        } else if let Err(error) = self.settle_once(machine, push).await {
            // Nobody has been told of this turn, so the stored task stands as it was.
            *task = None;
            if was_watched {
                self.holds = Holds::default();
                *task = Box::pin(self.load(0)).await?;
            }
            return Err(error.into());
        }
        Ok((machine.record().clone(), machine.view().clone()))
    }

    async fn feed(&mut self, machine: &mut Machine, input: Input) {
        for retry in 0.. {
            match machine.needs_whole(&input) {
                true if let Err(error) = Box::pin(self.fill(machine)).await => {
                    tracing::warn!(task = %self.seat.key, %error, "cannot read a task");
                    tokio::time::sleep(STORE_RETRY.delay(retry, ambient::entropy())).await;
                    // Its deadline needs no reading.
                    if machine.poll_timeout().is_some_and(|due| due <= ambient::now()) {
                        break;
                    }
                }
                _ => break,
            }
        }
        let now = now_for(machine);
        machine.handle(input, now);
        self.settle(machine).await;
    }

    async fn fill(&mut self, machine: &mut Machine) -> Result<(), StoreError> {
        let (record, store) = (machine.record(), &*self.core.store);
        let (whole, held) =
            reading::whole(store, record, machine.view(), &self.core.memory.of(&record.owner))
                .await?;
        machine.fill(whole);
        self.filled = Some(held);
        Ok(())
    }

    fn poll_write(&mut self, machine: &mut Machine) -> Option<Write> {
        let write = machine.poll_write(ambient::now());
        (self.recovering, self.filled) = (None, None);
        write
    }

    /// Syncs the machine's changes and then acts on them. What an agent has done cannot be done
    /// again, so while the store fails, its result waits here.
    async fn settle(&mut self, machine: &mut Machine) {
        let action = self.advance(machine);
        if let Some(write) = self.poll_write(machine) {
            let mut retry = 0;
            while let Err(error) = self.commit(machine, &write).await {
                if let Some(reply) = self.reply.take() {
                    let _ = reply.sender.send(Err(error.into()));
                }
                tokio::time::sleep(STORE_RETRY.delay(retry, ambient::entropy())).await;
                retry = retry.saturating_add(1);
            }
        }
        self.act(machine, action);
    }

    async fn settle_once(
        &mut self,
        machine: &mut Machine,
        push: Option<Subscription>,
    ) -> Result<(), StoreError> {
        let action = self.advance(machine);
        if let Some(write) = self.poll_write(machine) {
            self.commit(machine, &Write { push, ..write }).await?;
        }
        self.act(machine, action);
        Ok(())
    }

    /// Answers at once the actions that need no waiting, so that their changes share one commit.
    fn advance(&mut self, machine: &mut Machine) -> Option<Action> {
        for (node, outcome) in machine.poll_outcomes() {
            self.core.breakers.record(&ReplicaId(machine.record().agent.clone(), node), outcome);
        }
        let record = machine.record();
        if record.phase == Phase::Watching && !self.holds.may_watch(&self.core, record) {
            tracing::warn!(task = %record.id, "too many tasks are auth-required (limits.max_active_tasks); this one goes on only when its caller sends a message");
            metrics::counter!("a2a_mesh_refusals_total", "limit" => "max_active_tasks")
                .increment(1);
            machine.stop_watching(ambient::now());
        }
        loop {
            let (action, record) = (machine.poll_action()?, machine.record());
            let input = match action {
                Action::Route { after: Duration::ZERO } if self.holds.has_lane() => {
                    self.route(machine)
                }
                Action::Route { after } if !after.is_zero() => {
                    self.holds.join_backlog(&self.core, record);
                    return Some(action);
                }
                Action::Admit if self.holds.queue_up(&self.core, record) => Input::Admitted,
                Action::Retry { .. } => {
                    self.holds.adjust(&self.core, machine, true);
                    return Some(action);
                }
                action => return Some(action),
            };
            machine.handle(input, ambient::now());
        }
    }

    fn route(&mut self, machine: &mut Machine) -> Input {
        if let Some(replica) = self.holds.lane.as_ref().and_then(Ticket::take_note) {
            machine
                .follow_conversation(replica, ambient::now().plus(self.core.routing().sticky_wait));
        }
        Input::Routed(self.core.route(machine.record(), &mut self.holds.place))
    }

    async fn commit(&mut self, machine: &Machine, write: &Write) -> Result<(), StoreError> {
        self.core.store.commit(write.clone()).await?;
        // Before anyone hears of the end, so that their next task finds the room free.
        self.holds.adjust(&self.core, machine, false);
        if !write.events.is_empty() {
            self.observer.stored(&self.core, machine, &write.events);
            self.core.feeds.publish(
                &write.id,
                write.events.clone(),
                &self.core.memory,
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
        if let Some(action) = action {
            self.observer.acts(&self.core, machine.record(), &action);
            self.activities += 1;
            let view = machine.view();
            let standing = match action {
                Action::Run(_) | Action::Reattach => Standing {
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
                _ => Standing::default(),
            };
            let activity = Activity {
                standing,
                is_in_backlog: self.holds.backlog.is_some(),
                is_first_try: machine.record().turn == 1 && view.take_backs == 0,
                core: self.core.clone(),
                actor: self.myself.clone(),
                number: self.activities,
                record: machine.record().clone(),
                stop: self.stop.clone(),
                memory: Purse::new(self.core.memory.of(&machine.record().owner)),
                may_move: machine.may_start_over(Cause::UnknownOutcome),
            };
            self.activity = Some(
                self.seat.helper(&self.myself, activity.carry_out(action, self.holds.ready())),
            );
        }
        let due = machine.poll_timeout();
        if due != self.timer.as_ref().map(|(due, _)| *due) {
            let actor = self.myself.clone();
            let ring = |due| async move {
                tokio::time::sleep(ambient::now().time_to(due)).await;
                let _ = actor.send_message(Message::Timeout);
            };
            self.timer = due.map(|due| (due, self.seat.helper(&self.myself, ring(due))));
        }
    }
}

/// The time to give `machine`.
fn now_for(machine: &mut Machine) -> Timestamp {
    machine.set_skew(ambient::skew());
    ambient::now()
}
