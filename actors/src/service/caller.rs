//! The operations of A2A, whatever dialect and binding they arrived in.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Item, Message, Request, Response, SendRequest, TaskRequest, TaskState};
use a2a_mesh_proto::event::{Cause, EventId, Turn, Update};
use a2a_mesh_proto::{Error, ErrorKind, TaskId};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::time::timeout;

use super::{TaskService, overloaded, shutting_down};
use crate::agent::Place;
use crate::ambient;
use crate::task::actor::{self, Refusal};
use crate::task::feed::Follower;
use crate::task::machine::NewTask;
use crate::task::{Record, View};

/// How long a stream holds back a new task's id, in case the agent answers with a lone message.
const LONE_MESSAGE_WAIT: Duration = Duration::from_secs(2);
/// How long a cancel waits for the agent's answer. The request stands after that.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

/// What a base URL names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Default,
    Agent(String),
    Skill(String),
}

#[derive(Clone, Debug)]
pub struct Call {
    /// The authenticated caller's name.
    pub caller: String,
    pub target: Target,
    pub request: Request,
}

pub enum Answer {
    One(Box<Response>),
    Stream(ItemStream),
}

/// A snapshot carries the id of the last event in it.
pub type ItemStream = BoxStream<'static, Result<(EventId, Item), Error>>;

/// A task, and the means to keep it up to date.
struct Watch {
    record: Record,
    view: View,
    follower: Follower,
}

impl Watch {
    fn new((record, view): (Record, View), mut follower: Follower) -> Self {
        follower.resume(view.cursor.sequence, view.cursor.sequence);
        Self { record, view, follower }
    }

    /// Applies events until `is_done`. Safe to cancel.
    async fn until(&mut self, is_done: impl Fn(&View) -> bool) -> Result<(), Error> {
        while !is_done(&self.view) {
            for event in self.follower.next().await?.iter() {
                if !is_done(&self.view) {
                    self.view.apply(event);
                }
            }
        }
        Ok(())
    }
}

impl TaskService {
    pub async fn call(&self, Call { caller, target, request }: Call) -> Result<Answer, Error> {
        request.validate()?;
        let response = match request {
            Request::Send(send) => Response::Item(self.send(&caller, &target, send).await?),
            Request::Stream(send) => {
                return self.stream(&caller, &target, send).await.map(Answer::Stream);
            }
            Request::Get(get) => {
                let (_, view) = self.load(&caller, &get.id).await?;
                Response::Task(view.task.with_history(get.history_length))
            }
            Request::Cancel(cancel) => Response::Task(self.cancel(&caller, &cancel).await?.task),
            Request::Subscribe(task) => {
                return self.subscribe(&caller, &task).await.map(Answer::Stream);
            }
        };
        Ok(Answer::One(Box::new(response)))
    }

    async fn send(&self, caller: &str, target: &Target, send: SendRequest) -> Result<Item, Error> {
        let (history, blocking) =
            (send.configuration.history_length, !send.configuration.return_immediately);
        let mut watch = self.open(caller, target, send).await?;
        if blocking {
            let wait =
                timeout(self.settings.blocking_wait, watch.until(|it| it.state().ends_turn()));
            // The task is stored. Whatever cuts the wait short, the caller must get its id.
            let _ = self.closed.run_until_cancelled(wait).await;
        }
        let Watch { record, view, .. } = watch;
        Ok(match view.task.status.message {
            Some(message) if view.cause == Some(Cause::LoneMessage) && record.turn == 1 => {
                lone(message)
            }
            _ => Item::Task(view.task.with_history(history)),
        })
    }

    async fn stream(
        &self,
        caller: &str,
        target: &Target,
        send: SendRequest,
    ) -> Result<ItemStream, Error> {
        let history = send.configuration.history_length;
        let Watch { record, view, mut follower } = self.open(caller, target, send).await?;
        let (cursor, state) = (view.cursor, view.state());
        if record.turn == 1
            && view.cause.is_none()
            && let Ok(Ok(events)) = timeout(LONE_MESSAGE_WAIT, follower.peek()).await
            && let Update::Status(change) = &events[0].update
            && let (Some(Cause::LoneMessage), Some(message)) =
                (change.cause, &change.status.message)
        {
            return Ok(futures::stream::iter([Ok((events[0].id, lone(message.clone())))]).boxed());
        }
        let snapshot = (cursor, Item::Task(view.task.with_history(history)));
        Ok(self.items(
            record,
            Some(snapshot),
            (!state.ends_turn()).then_some(follower),
            TaskState::ends_turn,
        ))
    }

    async fn subscribe(&self, caller: &str, task: &TaskRequest) -> Result<ItemStream, Error> {
        let follower = self.follow(&task.id.as_str().into());
        let Watch { record, view, follower } =
            Watch::new(self.load(caller, &task.id).await?, follower);
        if view.state().is_terminal() {
            let message = format!("task {} is {}; get it instead", task.id, view.state());
            return Err(ErrorKind::UnsupportedOperation.because(message));
        }
        let snapshot = (view.cursor, Item::Task(view.task));
        Ok(self.items(record, Some(snapshot), Some(follower), TaskState::is_terminal))
    }

    /// Streams `first`, then what `follower` brings, up to a state that `is_last`.
    fn items(
        &self,
        record: Record,
        first: Option<(EventId, Item)>,
        follower: Option<Follower>,
        is_last: fn(TaskState) -> bool,
    ) -> ItemStream {
        let closed = self.closed.clone();
        Box::pin(async_stream::try_stream! {
            if let Some(first) = first {
                yield first;
            }
            let Some(mut follower) = follower else { return };
            loop {
                let events = closed.run_until_cancelled(follower.next()).await;
                for event in events.ok_or_else(shutting_down)??.iter() {
                    if let Some(item) = View::item(&record, &event.update) {
                        yield (event.id, item);
                    }
                    if event.update.state().is_some_and(is_last) {
                        return;
                    }
                }
            }
        })
    }

    async fn cancel(&self, caller: &str, task: &TaskRequest) -> Result<View, Error> {
        let record = self.load_at_home(caller, &task.id).await?;
        let follower = self.follow(&record.id);
        let mut watch =
            Watch::new(self.ask_for_caller(&record.id, actor::Request::Cancel).await?, follower);
        let asked = watch.view.cursor;
        let is_refused =
            |view: &View| view.cursor > asked && view.cause == Some(Cause::CancelRefused);
        let answer = watch.until(|view| view.state().is_terminal() || is_refused(view));
        let answer = self.closed.run_until_cancelled(timeout(CANCEL_WAIT, answer)).await;
        answer.and_then(Result::ok).ok_or_else(|| {
            let message = "the cancel is stored and will be delivered, but is not confirmed yet";
            ErrorKind::Unavailable.because(message)
        })??;
        match (watch.view.state(), &watch.view.task.status.message) {
            (TaskState::Canceled, _) => Ok(watch.view),
            (state, message) => {
                let why = message.as_ref().map(|it| format!(": {}", it.text())).unwrap_or_default();
                Err(ErrorKind::TaskNotCancelable
                    .because(format_args!("task {} is {state}{why}", task.id)))
            }
        }
    }

    /// Stores the message as the next turn of its task, or as the first of a new one.
    async fn open(&self, caller: &str, target: &Target, send: SendRequest) -> Result<Watch, Error> {
        if self.draining.is_cancelled() {
            return Err(shutting_down());
        }
        let SendRequest { message, configuration, metadata } = send;
        let (id, task, deadline, place) = if message.task_id.is_empty() {
            let agent = self.resolve(caller, target)?;
            let (deadline, place) = (self.deadline(&agent), self.admit(caller, &agent)?);
            let id = TaskId::mint(self.node(), ambient::now(), ambient::entropy());
            let task = NewTask {
                id: id.clone(),
                owner: caller.to_owned(),
                agent,
                context_id: message.context_id.clone(),
                input_wait: self.settings.input_wait,
            };
            (id, Some(Arc::new(task)), deadline, place)
        } else {
            let record = self.load_at_home(caller, &message.task_id).await?;
            (record.id, None, self.deadline(&record.agent), None)
        };
        let accepted_output_modes = configuration.accepted_output_modes;
        let turn = Arc::new(Turn { message, accepted_output_modes, metadata, timestamp: None });
        let follower = self.follow(&id);
        let request = actor::Request::Open { task, turn, deadline, place: place.into() };
        Ok(Watch::new(self.ask_for_caller(&id, request).await?, follower))
    }

    /// The name of the agent that `target` means for `caller`.
    pub fn resolve(&self, caller: &str, target: &Target) -> Result<String, Error> {
        let unknown = |what: String| ErrorKind::UnknownTarget.because(what);
        let membership = self.core.directory.membership();
        let mut local = self.agents().filter(|agent| agent.allows(caller));
        let name = match target {
            Target::Agent(name) => name,
            Target::Default => self.settings.default_agent.as_ref().ok_or_else(|| {
                unknown("this node has no routing.default_agent; use /agents/<name>".into())
            })?,
            Target::Skill(id) => {
                let remote = membership.replicas().filter(|it| it.agent.skills.contains(id));
                let remote = remote.min_by_key(|replica| !replica.is_available());
                return (local
                    .find(|agent| agent.card().skills.iter().any(|skill| skill.id == *id)))
                .map(|agent| agent.settings.name.clone())
                .or(remote.map(|replica| replica.agent.name.clone()))
                .ok_or_else(|| unknown(format!("no agent with the skill {id:?} is known")));
            }
        };
        let is_known = local.any(|agent| agent.settings.name == *name)
            || membership.replicas_of(name).next().is_some();
        is_known
            .then(|| name.clone())
            .ok_or_else(|| unknown(format!("no agent named {name:?} is known")))
    }

    /// The longest that any replica allows. The worker holds a turn to its own.
    fn deadline(&self, agent: &str) -> Duration {
        let membership = self.core.directory.membership();
        let remote =
            membership.replicas_of(agent).map(|it| Duration::from_millis(it.agent.deadline_ms));
        let local = self.core.agents.get(agent).map(|agent| agent.settings.deadline);
        remote.chain(local).max().unwrap_or(self.settings.deadline)
    }

    /// Refuses, before anything is written, a task that only a full local queue could take.
    fn admit(&self, caller: &str, name: &str) -> Result<Option<Place>, Error> {
        let Some(agent) = self.core.agents.get(name).filter(|agent| agent.allows(caller)) else {
            return Ok(None);
        };
        let place = agent.try_place();
        if place.is_none()
            && !self.core.directory.membership().replicas_of(name).any(|it| it.is_available())
        {
            return Err(overloaded("max_queued", &agent.full()));
        }
        Ok(place)
    }

    /// Every operation on an existing task starts here, so each one checks the owner.
    async fn load(&self, caller: &str, id: &str) -> Result<(Record, View), Error> {
        let stored = self.core.store.load(&id.into()).await?;
        let (record, events) = (stored.filter(|(record, _)| record.owner == caller))
            .ok_or_else(|| Error::task_not_found(id))?;
        let view = View::new(&record, &events);
        Ok((record, view))
    }

    async fn load_at_home(&self, caller: &str, id: &str) -> Result<Record, Error> {
        let (record, _) = self.load(caller, id).await?;
        if record.home != self.node() {
            let home = self.core.directory.name(record.home);
            let message = format!("task {id} is continued and canceled at its home, node {home}");
            return Err(ErrorKind::UnsupportedOperation.because(message));
        }
        Ok(record)
    }

    async fn ask_for_caller(
        &self,
        id: &TaskId,
        request: actor::Request,
    ) -> Result<(Record, View), Error> {
        self.ask(id, request).await.map_err(|refusal| match refusal {
            Refusal::Caller(error) => error,
            Refusal::Peer(error) => ErrorKind::Internal.because(error),
        })
    }
}

/// An agent's lone message, as its caller gets it: with no task to point at.
fn lone(message: Message) -> Item {
    Item::Message(Message { task_id: String::new(), ..message })
}
