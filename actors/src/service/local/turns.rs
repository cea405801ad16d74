//! The calls that change a task: a send opens a turn and waits on it, and a cancel ends one.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Item, Message, Response, SendRequest, Task, TaskRequest, TaskState};
use a2a_mesh_proto::event::{Cause, Turn, Update};
use a2a_mesh_proto::{Error, ErrorKind, Setting, TaskId};
use futures::StreamExt;
use jiff::Timestamp;
use tokio::time::timeout;

use super::reader::{Patience, given_back, starting_with};
use super::{PushConfigs, Reader};
use crate::admission::{Admission, Permit};
use crate::backend::UserToken;
use crate::catalog::Catalog;
use crate::clock;
use crate::locate::Claim;
use crate::service::answers;
use crate::service::call::{Answer, Body, Call, ItemStream, content_digest, retry_key};
use crate::settings::Tasks;
use crate::store::answers::{AnswerId, Fate};
use crate::store::feed::Follower;
use crate::store::reading::{Reading, Wanted};
use crate::store::{Record, View};
use crate::task::machine::NewTask;
use crate::task::request::{NewTurn, Refusal, Request};
use crate::task::{Lag, notice};
use crate::trace::{Step, Tracer};

/// How long a stream holds back a new task's id, in case the agent answers with a lone message.
const LONE_MESSAGE_WAIT: Duration = Duration::from_secs(2);
/// How long an answer's caller waits to hear that the worker has taken it. It stands after that.
const HAND_OVER_WAIT: Duration = Duration::from_secs(2);
/// How long a cancel waits for the agent's answer. The request stands after that.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Turns {
    pub(crate) reader: Reader,
    pub(crate) pushes: PushConfigs,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) settings: Tasks,
    pub(crate) max_history: usize,
    pub(crate) tracer: Arc<Tracer>,
}

/// A new task that has been let in, with what it holds until it is stored.
pub(crate) struct Admitted {
    pub(crate) task: NewTask,
    pub(crate) permit: Permit,
    /// On its key and its context.
    pub(crate) locks: Vec<Permit>,
    pub(crate) claim: Option<Claim>,
    /// When its send arrived.
    pub(crate) began: Timestamp,
}

/// A task, and the means to keep it up to date.
struct Followed {
    record: Record,
    view: View,
    follower: Follower,
}

impl Followed {
    fn new((record, mut view): (Record, View), mut follower: Follower) -> Self {
        view.shed();
        follower.resume(view.cursor.sequence, view.cursor.sequence);
        Self { record, view, follower }
    }

    /// Applies events until `is_done`. Safe to cancel. Returns the fate of a proposal that it sees decided.
    async fn until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<Option<Fate>, Error> {
        let mut fate = None;
        while !is_done(self) {
            let events = self.follower.next().await?;
            for event in events.iter() {
                if is_done(self) {
                    // The rest of the batch is read again.
                    self.follower.resume(self.view.cursor.sequence, event.id.sequence);
                    break;
                }
                fate = fate.or(self.record.decide_proposal(&event.update));
                self.view.apply(event);
            }
        }
        Ok(fate)
    }

    fn has_open_proposal(&self) -> bool {
        self.record.proposal.is_some() && !self.view.state().is_terminal()
    }

    /// Waits until the task shows whether its proposal, if it has one, was taken.
    async fn hand_over(&mut self) -> Result<(), Error> {
        match self.until(|it| !it.has_open_proposal()).await {
            Ok(Some(Fate::NotTaken)) => Err(self.record.not_taken_error()),
            // The answer is stored, whatever else has gone wrong.
            _ => Ok(()),
        }
    }
}

/// A turn that has been stored, and how its caller wants to hear of it.
struct Opened {
    followed: Followed,
    history_length: Option<u32>,
    /// The caller has not been shown the task's id, and no webhook will be.
    is_unseen: bool,
    /// This very call has opened a later turn.
    is_answer: bool,
}

impl Turns {
    /// Opens the first turn of `new`, or else the next turn of the task that `send` names.
    pub(crate) async fn send(
        &self,
        call: &Call,
        send: SendRequest,
        is_stream: bool,
        new: Option<Admitted>,
    ) -> Result<Answer, Error> {
        let blocking = !send.configuration.return_immediately;
        let mut extensions = Vec::new();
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
        Opened { mut followed, history_length, is_unseen, .. }: Opened,
        blocking: bool,
    ) -> Result<Item, Error> {
        if blocking {
            let wait = timeout(self.settings.blocking_wait, async {
                followed.hand_over().await?;
                let _ = followed.until(|it| it.view.state().ends_turn()).await;
                Ok::<_, Error>(())
            });
            // The task is stored. Whatever cuts the wait short, the caller must get its id.
            self.reader.closed.run_until_cancelled(wait).await.and_then(Result::ok).transpose()?;
        }
        let Followed { record, view, follower } = followed;
        drop(follower);
        // A message alone could not say that the conversation has moved.
        let is_lone = view.cause == Some(Cause::LoneMessage) && is_unseen && !view.has_moved;
        let reading = Reading::new(
            view,
            Wanted::with_history(if is_lone { Some(0) } else { history_length }),
        );
        let mut task = self.reader.show_once(call, &record, reading, Patience::Wait).await?;
        Ok(task.status.message.take_if(|_| is_lone).map_or(Item::Task(task), lone))
    }

    async fn progress(
        &self,
        call: &Call,
        Opened { followed, history_length, is_unseen, is_answer }: Opened,
    ) -> Result<ItemStream, Error> {
        let is_proposed = followed.has_open_proposal();
        let Followed { record, view, mut follower } = followed;
        let cursor = view.cursor;
        let may_be_lone = is_unseen && view.cause.is_none();
        let is_over = view.state().ends_turn() && !view.goes_on && !is_proposed;
        let is_brief = is_answer && history_length.is_none();
        let reading = Reading::new(
            view,
            Wanted::with_history(if is_brief { Some(1) } else { history_length }),
        );
        let (mut task, charge) = self.reader.show(call, &record, reading, Patience::Wait).await?;
        if may_be_lone
            && let Ok(Ok(events)) = timeout(LONE_MESSAGE_WAIT, follower.peek()).await
            && let Update::Status(change) = &*events[0].update
            && let (Some(Cause::LoneMessage), Some(message)) =
                (change.cause, &change.status.message)
        {
            return Ok(futures::stream::iter([Ok((events[0].id, lone(message.clone())))]).boxed());
        }
        let mut rest = match is_over {
            true => futures::stream::empty().boxed(),
            false => self.reader.items(record, follower, Item::ends_stream),
        };
        if is_brief {
            rest = answers::without_earlier_output(
                &mut task,
                rest,
                &self.reader.memory.of(&call.caller),
            );
        }
        Ok(starting_with((cursor, Item::Task(task)), charge, rest))
    }

    pub(super) async fn cancel(
        &self,
        call: &Call,
        TaskRequest { id, metadata, .. }: TaskRequest,
    ) -> Result<Task, Error> {
        let (record, _) = self.reader.load(&call.caller, &id).await?;
        let follower = self.reader.tasks.follow(&record.id, &call.caller);
        let mut followed = Followed::new(
            self.ask_for_caller(&record.id, Request::Cancel(metadata)).await?,
            follower,
        );
        let asked = followed.view.cursor;
        let is_refused =
            |view: &View| view.cursor > asked && view.cause == Some(Cause::CancelRefused);
        let answer = followed.until(|it| it.view.state().is_terminal() || is_refused(&it.view));
        let answer = self.reader.closed.run_until_cancelled(timeout(CANCEL_WAIT, answer)).await;
        answer.and_then(Result::ok).ok_or_else(|| {
            let message = "the cancel is stored and will be delivered, but is not confirmed yet";
            ErrorKind::Unavailable.because(message)
        })??;
        let Followed { record, view, follower } = followed;
        drop(follower);
        if view.is_void_copy(&record, self.reader.node) {
            return Err(given_back(&record));
        }
        match (view.state(), notice::text(&view.task.status)) {
            (TaskState::Canceled, _) => {
                self.reader
                    .show_once(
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
        self.admission.check_not_draining()?;
        let began = new.as_ref().map_or_else(clock::now, |it| it.began);
        let is_answer = new.is_none();
        let key = is_answer.then(|| retry_key(call, &send)).flatten().unwrap_or_default();
        // A key that is made of the message needs no digest beside it.
        let has_digest = is_answer && (key.is_empty() || call.idempotency_key.is_some());
        let digest = if has_digest { content_digest(&send) } else { String::new() };
        let SendRequest { message, configuration, metadata, .. } = send;
        let history_length = configuration.history_length;
        let id = new
            .as_ref()
            .map_or_else(|| message.task_id.as_str().into(), |new| new.task.record.id.clone());
        let mut turn = Turn {
            message,
            accepted_output_modes: configuration.accepted_output_modes,
            metadata,
            extensions: call.extensions.clone(),
            key,
            digest,
            headers: call.headers.clone(),
            source: call.source.clone(),
            timestamp: None,
            groups: Vec::new(),
        };
        let mut lag = Lag::None;
        let (agent, task, permit, (_locks, claim)) = match new {
            Some(Admitted { task, permit, locks, claim, .. }) => {
                (task.record.agent.clone(), Some(task), Some(permit), (locks, claim))
            }
            None => {
                let (record, view) = self.reader.load_as_stored(&call.caller, id.as_str()).await?;
                if record.has_answer(&view, &AnswerId::of(&turn))? {
                    return self.rejoin(call, &id, &AnswerId::of(&turn), history_length).await;
                }
                lag = Box::pin(self.reader.tasks.catch_up(&record, &view)).await;
                if lag == Lag::Unknown {
                    Box::pin(self.reader.learn_the_end(&record, &view)).await?;
                }
                self.check_history(&record, &view)?;
                (record.agent, None, None, (Vec::new(), None))
            }
        };
        *activated = self.catalog.index().extensions(&agent, &call.extensions)?;
        self.identify(call, &agent, &mut turn);
        let span = self.tracer.begin(&mut turn.headers);
        let push = match configuration.push {
            Some(config) => Some(self.pushes.subscription(&id, call.version, config).await?),
            None => None,
        };
        let is_unseen = task.is_some() && push.is_none();
        let follower = self.reader.tasks.follow(&id, &call.caller);
        let new_turn =
            Arc::new(NewTurn { task, turn, deadline: self.deadline(&agent), push, _locks, claim });
        let request = Request::Open { new_turn, permit: permit.into() };
        let stored = self.ask_for_caller(&id, request).await.map_err(|error| {
            // The task may wait for this very answer by now, or have had it.
            if lag == Lag::Unknown && error.kind == ErrorKind::UnsupportedOperation {
                let why = format!("task {id} is at a worker that is out of reach; try again");
                return ErrorKind::Unavailable.because(why);
            }
            error
        })?;
        if let Some(span) = span {
            let caller = [("enduser.id", &*call.caller)];
            self.tracer.end(span, Step::Accept, began, &stored.0, &caller);
        }
        let mut followed = Followed::new(stored, follower);
        if lag != Lag::Unknown && followed.has_open_proposal() {
            timeout(HAND_OVER_WAIT, followed.hand_over()).await.unwrap_or(Ok(()))?;
        }
        Ok(Opened { followed, history_length, is_unseen, is_answer })
    }

    /// Adds what `agent` needs to know of an issuer's caller, and no more.
    fn identify(&self, call: &Call, agent: &str, turn: &mut Turn) {
        if call.token.is_none() && call.groups.is_empty() {
            return;
        }
        let index = self.catalog.index();
        turn.groups = index.groups_for(agent, call.who());
        let may_have_it = |node| node == self.reader.node || self.reader.directory.is_core(node);
        let is_needed = index.kinds(agent).any(|it| it.record().on_behalf && may_have_it(it.node));
        let token = call.token.as_ref().filter(|_| is_needed);
        turn.headers.extend(token.map(|it| (UserToken::KEY.into(), it.0.to_string())));
    }

    /// For an answer that the task has already.
    async fn rejoin(
        &self,
        call: &Call,
        id: &TaskId,
        answer: &AnswerId,
        history_length: Option<u32>,
    ) -> Result<Opened, Error> {
        let follower = self.reader.tasks.follow(id, &call.caller);
        let (record, view) = self.reader.load(&call.caller, id.as_str()).await?;
        record.has_answer(&view, answer)?;
        self.reader.tasks.look_on(&record);
        let followed = Followed::new((record, view), follower);
        Ok(Opened { followed, history_length, is_unseen: false, is_answer: false })
    }

    fn check_history(&self, record: &Record, view: &View) -> Result<(), Error> {
        let limit = self.max_history;
        if view.exchanged >= limit && !view.state().is_terminal() {
            return Err(Setting::MaxHistory.refuses(format_args!(
                "task {} has reached limits.max_history ({limit} messages); start another",
                record.id
            )));
        }
        Ok(())
    }

    /// The longest that any replica allows. The worker holds a turn to its own.
    fn deadline(&self, name: &str) -> Duration {
        let longest = self.catalog.index().kinds(name).map(|it| it.record().deadline_ms).max();
        longest.map_or(self.settings.deadline, Duration::from_millis)
    }

    async fn ask_for_caller(&self, id: &TaskId, request: Request) -> Result<(Record, View), Error> {
        self.reader.tasks.ask(id, request).await.map_err(Refusal::for_caller)
    }
}

/// An agent's lone message, as its caller gets it: with no task to point at.
fn lone(message: Message) -> Item {
    Item::Message(Message { task_id: String::new(), ..message })
}
