//! The calls that change a task: a send opens a turn and waits on it, and a cancel ends one.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Item, Message, Response, SendRequest, Task, TaskRequest, TaskState};
use a2a_mesh_proto::event::{Cause, Turn, Update};
use a2a_mesh_proto::{Error, ErrorKind, Setting, TaskId};
use futures::StreamExt;
use tokio::time::timeout;

use super::reader::{Patience, starting_with};
use super::{PushConfigs, Reader};
use crate::admission::{Admission, Permit};
use crate::catalog::Catalog;
use crate::locate::Locator;
use crate::service::answers;
use crate::service::call::{Answer, Body, Call, ItemStream, retry_key};
use crate::settings::Tasks;
use crate::store::feed::Follower;
use crate::store::reading::{Reading, Wanted};
use crate::store::{Record, View};
use crate::task::actor::{self, NewTurn, Refusal};
use crate::task::machine::NewTask;
use crate::task::notice;

/// How long a stream holds back a new task's id, in case the agent answers with a lone message.
const LONE_MESSAGE_WAIT: Duration = Duration::from_secs(2);
/// How long a cancel waits for the agent's answer. The request stands after that.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Turns {
    pub(crate) reader: Reader,
    pub(crate) pushes: PushConfigs,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) locator: Arc<Locator>,
    pub(crate) settings: Tasks,
    pub(crate) max_history: usize,
}

/// A new task that has been let in, with what it holds until it is stored.
pub(crate) struct Admitted {
    pub(crate) task: NewTask,
    pub(crate) permit: Permit,
    /// On its key and its context.
    pub(crate) locks: Vec<Permit>,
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
            let wait =
                timeout(self.settings.blocking_wait, followed.until(|it| it.state().ends_turn()));
            // The task is stored. Whatever cuts the wait short, the caller must get its id.
            let _ = self.reader.closed.run_until_cancelled(wait).await;
        }
        let Followed { record, view, follower } = followed;
        drop(follower);
        let is_lone = view.cause == Some(Cause::LoneMessage) && is_unseen;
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
        let Followed { record, view, mut follower } = followed;
        let cursor = view.cursor;
        let may_be_lone = is_unseen && view.cause.is_none();
        let is_over = view.state().ends_turn() && !view.goes_on;
        let is_brief = is_answer && history_length.is_none();
        let reading = Reading::new(
            view,
            Wanted::with_history(if is_brief { Some(1) } else { history_length }),
        );
        let (mut task, charge) = self.reader.show(call, &record, reading, Patience::Wait).await?;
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
            self.ask_for_caller(&record.id, actor::Request::Cancel(metadata)).await?,
            follower,
        );
        let asked = followed.view.cursor;
        let is_refused =
            |view: &View| view.cursor > asked && view.cause == Some(Cause::CancelRefused);
        let answer = followed.until(|view| view.state().is_terminal() || is_refused(view));
        let answer = self.reader.closed.run_until_cancelled(timeout(CANCEL_WAIT, answer)).await;
        answer.and_then(Result::ok).ok_or_else(|| {
            let message = "the cancel is stored and will be delivered, but is not confirmed yet";
            ErrorKind::Unavailable.because(message)
        })??;
        let Followed { view, follower, .. } = followed;
        drop(follower);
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
        let key = new.is_none().then(|| retry_key(call, &send)).flatten();
        let SendRequest { message, configuration, metadata, .. } = send;
        let history_length = configuration.history_length;
        let id =
            new.as_ref().map_or_else(|| message.task_id.as_str().into(), |new| new.task.id.clone());
        let follower = self.reader.tasks.follow(&id, &call.caller);
        let (agent, task, permit, _locks) = match new {
            Some(Admitted { task, permit, locks }) => {
                (task.agent.clone(), Some(task), Some(permit), locks)
            }
            None => {
                let (record, view) = self.reader.load(&call.caller, id.as_str()).await?;
                if key.as_ref().is_some_and(|key| view.keys.contains(key)) {
                    return Ok(Opened {
                        followed: Followed::new((record, view), follower),
                        history_length,
                        is_unseen: false,
                        is_answer: false,
                    });
                }
                let limit = self.max_history;
                if view.exchanged >= limit && !view.state().is_terminal() {
                    let problem = format!(
                        "task {id} has reached limits.max_history ({limit} messages); start another"
                    );
                    return Err(Setting::MaxHistory.refuses(problem));
                }
                (record.agent, None, None, Vec::new())
            }
        };
        *activated = self.catalog.index().extensions(&agent, &call.extensions)?;
        let push = match configuration.push {
            Some(config) => Some(self.pushes.subscription(&id, call.version, config).await?),
            None => None,
        };
        let is_unseen = task.is_some() && push.is_none();
        let is_answer = task.is_none();
        let accepted_output_modes = configuration.accepted_output_modes;
        let extensions = call.extensions.clone();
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
        let new_turn =
            Arc::new(NewTurn { task, turn, deadline: self.deadline(&agent), push, _locks });
        let stored = self
            .ask_for_caller(&id, actor::Request::Open { new_turn, permit: permit.into() })
            .await?;
        if stored.0.turn == 1 {
            self.locator.tell_witness(&stored.0, call.idempotency_key.is_some()).await;
        }
        Ok(Opened {
            followed: Followed::new(stored, follower),
            history_length,
            is_unseen,
            is_answer,
        })
    }

    /// The longest that any replica allows. The worker holds a turn to its own.
    fn deadline(&self, name: &str) -> Duration {
        let longest = self.catalog.index().named(name).map(|it| it.record().deadline_ms).max();
        longest.map_or(self.settings.deadline, Duration::from_millis)
    }

    async fn ask_for_caller(
        &self,
        id: &TaskId,
        request: actor::Request,
    ) -> Result<(Record, View), Error> {
        self.reader.tasks.ask(id, request).await.map_err(|refusal| match refusal {
            Refusal::Caller(error) => error,
            Refusal::Peer(error) => ErrorKind::Internal.because(error),
        })
    }
}

/// An agent's lone message, as its caller gets it: with no task to point at.
fn lone(message: Message) -> Item {
    Item::Message(Message { task_id: String::new(), ..message })
}
