//! The actor that drives one task's [`Machine`].
//!
//! Owner: the supervisor in [`super::TaskActors`], which spawns it for a request. It leaves as soon as the
//! task is idle, so a task that waits for input holds no actor. One that is watched does.
//! State: the machine, its permits, one activity and one alarm.
//! Bounds: each request holds a permit, and the activity waits for each input to be handled.
//! After a crash: the activity is dropped, and the machine recovers from the store.

mod activity;
mod answering;
mod commits;
mod loading;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::event::Cause;
use a2a_mesh_proto::{Setting, TaskId};
use jiff::Timestamp;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use self::activity::{Activity, PendingOffer, Progress, tell_settled};
use super::alarms::{Alarm, Alarms};
use super::machine::{Action, Input, Machine};
use super::observer::Observer;
use super::permits::Permits;
use super::request::{Reply, Request};
use super::steps::{self, Steps};
use super::{Environment, onlooker};
use crate::admission::{self, Permit};
use crate::backend::{Stop, StoredTask, UserToken};
use crate::backoff::Backoff;
use crate::breaker::ReplicaId;
use crate::clock::{self, TimeExt};
use crate::entropy;
use crate::lease::Tenure;
use crate::memory::{Charge, MemoryScope};
use crate::placement::Choice;
use crate::store::{Phase, Record, StoreError};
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

/// Tells each actor when the time that its machine waits for has come.
pub(crate) struct Deadlines(Alarms<ActorRef<Message>>);

impl Deadlines {
    pub(crate) fn start() -> Self {
        Self(Alarms::start(|actor| _ = actor.send_message(Message::Timeout)))
    }
}

pub(crate) struct Driver {
    env: Arc<Environment>,
    myself: ActorRef<Message>,
    registration: Registration<TaskActor>,
    permits: Permits,
    observer: Observer,
    steps: Steps,
    activity: Option<Helper>,
    activities: u64,
    stop: Arc<Stop>,
    timer: Option<(Timestamp, Alarm<ActorRef<Message>>)>,
    /// One that was made before the first commit, for the next activity to wait for.
    offer: Option<PendingOffer>,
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
            steps: Steps::default(),
            activity: None,
            activities: 0,
            stop: Arc::default(),
            timer: None,
            offer: None,
            reply: None,
            recovering: None,
            filled: None,
            is_stale: false,
            tenure: Tenure::default(),
        };
        Ok((driver.into(), None))
    }

    /// ractor keeps room for this future several times over, so all that it awaits is boxed.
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
                let answer = Box::pin(driver.answer(task, request)).await;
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
                Box::pin(driver.feed(machine, input)).await;
            }
            (Message::Timeout, Some(machine)) => {
                driver.timer = None;
                Box::pin(driver.feed(machine, Input::Timeout)).await;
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
            && let Some(successor) = placement.successor(&record.agent, record.who(), node)
        {
            machine.follow_conversation(successor, until);
        }
        let Record { agent, preferred, bound_until, .. } = machine.record();
        if bound_until.and(*preferred).is_some_and(|node| placement.is_vacant(agent, node)) {
            machine.stop_waiting_for_conversation();
        }
        let record = machine.record();
        let choice = Choice {
            conversation: &record.conversation(),
            is_shared: !record.has_minted_context(),
            preferred: record.worker.or(record.preferred),
            round: machine.round(),
            entropy: entropy::draw(),
        };
        let mut replicas = placement.order_replicas(&record.agent, record.who(), choice);
        let has_more =
            self.env.catalog.index().count(&record.agent, record.who()).available > replicas.len();
        let here = self.env.policy.node;
        replicas.retain(|node| *node == here || !record.is_private);
        // A drained node's agent still takes the answers to its questions.
        let is_well_here = || self.env.catalog.agent(&record.agent).is_some_and(|it| it.is_well());
        if record.worker == Some(here) && self.env.catalog.is_drained() && is_well_here() {
            replicas = vec![here];
        }
        let is_bound_here = record.bound_until.is_some() && record.preferred == Some(here);
        let is_up_here = is_bound_here && replicas.contains(&here);
        self.permits.try_local_replica(&self.env, record, &mut replicas);
        // A replica whose queue is full is not gone.
        if is_up_here {
            machine.follow_conversation(here, clock::now().plus(placement.routing().sticky_wait));
        }
        Input::Routed { replicas, has_more }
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
            self.steps.acts(&self.env, machine, &action);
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
                        .filter(|(name, _)| name != UserToken::KEY)
                        .chain(steps::header_for_agent(&self.env, machine))
                        .collect(),
                },
                _ => StoredTask::default(),
            };
            let activity = Box::new(Activity {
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
            });
            self.activity = Some(self.registration.helper(
                &self.myself,
                activity.carry_out(action, self.permits.ready(), self.offer.take()),
            ));
        }
        let due = machine.poll_timeout();
        if due != self.timer.as_ref().map(|(due, _)| *due) {
            let set =
                |due| self.env.deadlines.0.set(clock::now().time_to(due), self.myself.clone());
            self.timer = due.map(|due| (due, set(due)));
        }
    }
}

/// The time to give `machine`.
fn now_for(machine: &mut Machine) -> Timestamp {
    machine.set_skew(clock::skew());
    clock::now()
}
