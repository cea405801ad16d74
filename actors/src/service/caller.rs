//! The operations of A2A, whatever dialect and binding they arrived in.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{
    Item, Message, Request, Response, SendRequest, Task, TaskRequest, TaskState,
};
use a2a_mesh_proto::event::{Cause, EventId, Turn, Update};
use a2a_mesh_proto::{Error, ErrorKind, TaskId, Version};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::time::timeout;

use super::begin::{Admitted, retry_key};
use super::showing::{Patience, starting_with};
use super::{Target, TaskService, answers, shutting_down};
use crate::memory::Purse;
use crate::task::actor::{self, Opening, Refusal};
use crate::task::feed::Follower;
use crate::task::reading::{Reading, Wanted};
use crate::task::{Phase, Record, View, notice};

/// How long a stream holds back a new task's id, in case the agent answers with a lone message.
const LONE_MESSAGE_WAIT: Duration = Duration::from_secs(2);
/// How long a cancel waits for the agent's answer. The request stands after that.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

/// A subscriber gets more new output than this as chunks, and not in the task that comes first.
const MOST_OUTPUT_AT_ONCE: usize = 1 << 20;

/// Who is calling, and what came with the request outside its parameters.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// The authenticated caller's name.
    pub caller: String,
    /// It showed a token.
    pub is_authenticated: bool,
    pub idempotency_key: Option<String>,
    pub target: Target,
    pub version: Version,
    pub extensions: Vec<String>,
    /// The last event that a subscriber already has.
    pub last_event: Option<EventId>,
    /// Those that go on to the agent.
    pub headers: BTreeMap<String, String>,
    /// The address that the request came from.
    pub source: String,
    /// Covers a large request until it is stored, and a large answer until it is encoded.
    pub memory: Purse,
}

pub struct Answer {
    pub body: Body,
    /// The extensions that were asked for and are in use.
    pub extensions: Vec<String>,
}

pub enum Body {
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
    fn new((record, mut view): (Record, View), mut follower: Follower) -> Self {
        view.shed();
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

/// A turn that has been stored, and how its caller wants to hear of it.
struct Opened {
    watch: Watch,
    history_length: Option<u32>,
    /// The caller has not been shown the task's id, and no webhook will be.
    is_unseen: bool,
    /// This very call has opened a later turn.
    is_answer: bool,
}

impl TaskService {
    /// Serves a call from this node's own store.
    pub(super) async fn call_here(&self, call: &Call, request: Request) -> Result<Answer, Error> {
        let caller = call.caller.as_str();
        let one = |response| Body::One(Box::new(response));
        let body = match request {
            Request::Send(send) => return self.send_here(call, send, false, None).await,
            Request::Stream(send) => return self.send_here(call, send, true, None).await,
            Request::Get(get) => {
                let (record, view) = self.load(caller, &get.id).await?;
                let reading = Reading::new(view, Wanted::with_history(get.history_length));
                one(Response::Task(
                    self.show_once(call, &record, reading, Patience::RefuseSoon).await?,
                ))
            }
            Request::List(list) => one(Response::Tasks(self.list(call, list).await?)),
            Request::Cancel(task) => one(Response::Task(self.cancel(call, task).await?)),
            Request::Subscribe(task) => Body::Stream(self.subscribe(call, &task.id).await?),
            Request::CreatePush(config) => {
                one(Response::Push(self.create_push(caller, call.version, config).await?))
            }
            Request::GetPush(get) => one(Response::Push(self.get_push(caller, &get).await?)),
            Request::ListPush(list) => one(Response::Pushes(self.list_push(caller, &list).await?)),
            Request::DeletePush(delete) => {
                self.delete_push(caller, &delete).await.map(|()| one(Response::Empty {}))?
            }
            Request::ExtendedCard(_) => {
                one(Response::Card(self.card(Some(caller), &call.target).await?))
            }
        };
        Ok(Answer { body, extensions: Vec::new() })
    }

    /// Opens the first turn of `new`, or else the next turn of the task that `send` names.
    pub(super) async fn send_here(
        &self,
        call: &Call,
        send: SendRequest,
        is_stream: bool,
        new: Option<Admitted>,
    ) -> Result<Answer, Error> {
        let (blocking, mut extensions) = (!send.configuration.return_immediately, Vec::new());
        let opened = self.open(call, send, new, &mut extensions).await?;
        call.memory.empty();
        let body = match is_stream {
            true => Body::Stream(self.progress(call, opened).await?),
            false => {
                Body::One(Box::new(Response::Item(self.outcome(call, opened, blocking).await?)))
            }
        };
        Ok(Answer { body, extensions })
    }

    async fn outcome(
        &self,
        call: &Call,
        Opened { mut watch, history_length, is_unseen, .. }: Opened,
        blocking: bool,
    ) -> Result<Item, Error> {
        if blocking {
            let wait = timeout(
                self.settings.tasks.blocking_wait,
                watch.until(|it| it.state().ends_turn()),
            );
            // The task is stored. Whatever cuts the wait short, the caller must get its id.
            let _ = self.closed.run_until_cancelled(wait).await;
        }
        let Watch { record, view, follower } = watch;
        drop(follower);
        let is_lone = view.cause == Some(Cause::LoneMessage) && is_unseen;
        let reading = Reading::new(
            view,
            Wanted::with_history(if is_lone { Some(0) } else { history_length }),
        );
        let mut task = self.show_once(call, &record, reading, Patience::Wait).await?;
        Ok(task.status.message.take_if(|_| is_lone).map_or(Item::Task(task), lone))
    }

    async fn progress(
        &self,
        call: &Call,
        Opened { watch, history_length, is_unseen, is_answer }: Opened,
    ) -> Result<ItemStream, Error> {
        let Watch { record, view, mut follower } = watch;
        let (cursor, may_be_lone) = (view.cursor, is_unseen && view.cause.is_none());
        let is_over = view.state().ends_turn() && !view.goes_on;
        let is_brief = is_answer && history_length.is_none();
        let reading = Reading::new(
            view,
            Wanted::with_history(if is_brief { Some(1) } else { history_length }),
        );
        let (mut task, lease) = self.show(call, &record, reading, Patience::Wait).await?;
        if may_be_lone
            && let Ok(Ok(events)) = timeout(LONE_MESSAGE_WAIT, follower.peek()).await
            && let Update::Status(change) = &events[0].update
            && let (Some(Cause::LoneMessage), Some(message)) =
                (change.cause, &change.status.message)
        {
            return Ok(futures::stream::iter([Ok((events[0].id, lone(message.clone())))]).boxed());
        }
        let mut rest = match is_over {
            true => futures::stream::empty().boxed(),
            false => self.items(record, follower, Item::ends_stream),
        };
        if is_brief {
            rest = answers::without_earlier_output(
                &mut task,
                rest,
                &self.core.memory.of(&call.caller),
            );
        }
        Ok(starting_with((cursor, Item::Task(task)), lease, rest))
    }

    /// Starts with a snapshot, or else with the events that a returning subscriber has missed.
    async fn subscribe(&self, call: &Call, id: &str) -> Result<ItemStream, Error> {
        let follower = self.follow(&id.into(), &call.caller);
        let Watch { record, view, mut follower } =
            Watch::new(self.load(&call.caller, id).await?, follower);
        let latest = view.cursor.sequence;
        let is_last = ends_subscription(call.version);
        // A subscriber who has been reading from the worker may be ahead of the home.
        let may_lag = matches!(record.phase, Phase::Handed { .. })
            || (record.phase == Phase::Watching && record.worker != Some(self.node()));
        match call.last_event.map(|id| id.sequence) {
            Some(seen) if seen > latest && !may_lag => {
                Err(Error::invalid("Last-Event-ID", "is not an event of this task"))
            }
            Some(seen) if seen < latest || !view.state().is_terminal() => {
                follower.resume(seen.min(latest), latest);
                // Skipped here, so that the stream still ends with the task if `seen` never comes.
                let is_last = if seen > latest { ends_task } else { is_last };
                let is_new = move |item: &Result<(EventId, _), _>| {
                    std::future::ready(!matches!(item, Ok((id, _)) if id.sequence <= seen))
                };
                Ok(self.items(record, follower, is_last).filter(is_new).boxed())
            }
            _ if view.state().is_terminal() => {
                let message = format!("task {id} is {}; get it instead", view.state());
                Err(ErrorKind::UnsupportedOperation.because(message))
            }
            _ => {
                let (mut cursor, all) = (view.cursor, Wanted::with_history(None));
                let reading = if view.bytes() - view.after_said.bytes > MOST_OUTPUT_AT_ONCE {
                    cursor = view.after_said.cursor;
                    follower.resume(cursor.sequence, latest);
                    Reading::before_last_output(view, all)
                } else {
                    Reading::new(view, all)
                };
                let (task, lease) = self.show(call, &record, reading, Patience::RefuseSoon).await?;
                Ok(starting_with(
                    (cursor, Item::Task(task)),
                    lease,
                    self.items(record, follower, is_last),
                ))
            }
        }
    }

    /// Streams what `follower` brings, up to an item that `is_last`.
    fn items(
        &self,
        record: Record,
        mut follower: Follower,
        is_last: fn(&Item) -> bool,
    ) -> ItemStream {
        let closed = self.closed.clone();
        Box::pin(async_stream::try_stream! {
            loop {
                let events = closed.run_until_cancelled(follower.next()).await;
                for event in events.ok_or_else(shutting_down)??.iter() {
                    let Some(item) = View::item(&record, &event.update) else { continue };
                    let is_last = is_last(&item);
                    yield (event.id, item);
                    if is_last {
                        return;
                    }
                }
            }
        })
    }

    async fn cancel(
        &self,
        call: &Call,
        TaskRequest { id, metadata, .. }: TaskRequest,
    ) -> Result<Task, Error> {
        let (record, _) = self.load(&call.caller, &id).await?;
        let follower = self.follow(&record.id, &call.caller);
        let mut watch = Watch::new(
            self.ask_for_caller(&record.id, actor::Request::Cancel(metadata)).await?,
            follower,
        );
        let asked = watch.view.cursor;
        let is_refused =
            |view: &View| view.cursor > asked && view.cause == Some(Cause::CancelRefused);
        let answer = watch.until(|view| view.state().is_terminal() || is_refused(view));
        let answer = self.closed.run_until_cancelled(timeout(CANCEL_WAIT, answer)).await;
        answer.and_then(Result::ok).ok_or_else(|| {
            let message = "the cancel is stored and will be delivered, but is not confirmed yet";
            ErrorKind::Unavailable.because(message)
        })??;
        let Watch { view, follower, .. } = watch;
        drop(follower);
        match (view.state(), notice::text(&view.task.status)) {
            (TaskState::Canceled, _) => {
                self.show_once(
                    call,
                    &record,
                    Reading::new(view, Wanted::with_history(None)),
                    Patience::Wait,
                )
                .await
            }
            (state, why) => {
                let why = if why.is_empty() { String::new() } else { format!(": {why}") };
                Err(ErrorKind::TaskNotCancelable.because(format_args!("task {id} is {state}{why}")))
            }
        }
    }

    async fn open(
        &self,
        call: &Call,
        send: SendRequest,
        new: Option<Admitted>,
        activated: &mut Vec<String>,
    ) -> Result<Opened, Error> {
        if self.core.draining.is_cancelled() {
            return Err(shutting_down());
        }
        let key = new.is_none().then(|| retry_key(call, &send)).flatten();
        let SendRequest { message, configuration, metadata, .. } = send;
        let history_length = configuration.history_length;
        let id =
            new.as_ref().map_or_else(|| message.task_id.as_str().into(), |new| new.task.id.clone());
        let follower = self.follow(&id, &call.caller);
        let (agent, task, room, _locks) = match new {
            Some(Admitted { task, room, locks }) => {
                (task.agent.clone(), Some(task), Some(room), locks)
            }
            None => {
                let (record, view) = self.load(&call.caller, id.as_str()).await?;
                if key.as_ref().is_some_and(|key| view.keys.contains(key)) {
                    return Ok(Opened {
                        watch: Watch::new((record, view), follower),
                        history_length,
                        is_unseen: false,
                        is_answer: false,
                    });
                }
                let limit = self.settings.max_history;
                if view.exchanged >= limit && !view.state().is_terminal() {
                    let problem = format!(
                        "task {id} has reached limits.max_history ({limit} messages); start another"
                    );
                    return Err(ErrorKind::TooLarge.because(problem));
                }
                (record.agent, None, None, Vec::new())
            }
        };
        *activated = self.activate(&agent, &call.extensions)?;
        let push = match configuration.push {
            Some(config) => Some(self.subscription(&id, call.version, config).await?),
            None => None,
        };
        let (is_unseen, is_answer) = (task.is_some() && push.is_none(), task.is_none());
        let (accepted_output_modes, extensions) =
            (configuration.accepted_output_modes, call.extensions.clone());
        let turn = Turn {
            message,
            accepted_output_modes,
            metadata,
            extensions,
            key: key.unwrap_or_default(),
            headers: call.headers.clone(),
            source: call.source.clone(),
            timestamp: None,
        };
        let opening =
            Arc::new(Opening { task, turn, deadline: self.deadline(&agent), push, _locks });
        let stored =
            self.ask_for_caller(&id, actor::Request::Open { opening, room: room.into() }).await?;
        if stored.0.turn == 1 {
            self.lodge(&stored.0, call.idempotency_key.is_some()).await;
        }
        Ok(Opened { watch: Watch::new(stored, follower), history_length, is_unseen, is_answer })
    }

    /// The longest that any replica allows. The worker holds a turn to its own.
    fn deadline(&self, name: &str) -> Duration {
        let mut longest = None;
        self.each_record(|agent, _| {
            longest = longest.max((agent.name == name).then_some(agent.deadline_ms))
        });
        longest.map_or(self.settings.tasks.deadline, Duration::from_millis)
    }

    /// Every operation on an existing task starts here, so each one checks the owner.
    pub(super) async fn load(&self, caller: &str, id: &str) -> Result<(Record, View), Error> {
        let read = async || {
            let stored = self.core.store.load(&id.into()).await?;
            let (record, view) = stored
                .filter(|(record, _)| record.owner == caller)
                .ok_or_else(|| Error::task_not_found(id))?;
            if view.is_void_copy(&record, self.node()) {
                Err(Error::task_not_found(id))
            } else {
                Ok((record, view))
            }
        };
        let (record, view) = read().await?;
        if Box::pin(self.catch_up(&record, &view)).await {
            read().await
        } else {
            Ok((record, view))
        }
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

/// In 0.3 the end of a turn is marked `final`, and nothing may follow that.
pub(super) fn ends_subscription(version: Version) -> fn(&Item) -> bool {
    if version == Version::V1 { ends_task } else { Item::ends_stream }
}

fn ends_task(item: &Item) -> bool {
    item.state().is_some_and(TaskState::is_terminal)
}

/// Returns when a blocking send would, although the stream may go on through `auth-required`.
pub(super) async fn end_of_turn(items: ItemStream) {
    let ends = |(_, item): (EventId, Item)| item.state().is_some_and(TaskState::ends_turn);
    items.any(async |item| item.is_ok_and(ends)).await;
}

/// An agent's lone message, as its caller gets it: with no task to point at.
fn lone(message: Message) -> Item {
    Item::Message(Message { task_id: String::new(), ..message })
}
