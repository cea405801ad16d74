//! The side of the service that frontends call. It decides where each call is served.

mod new_tasks;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{
    Item, ListRequest, Request, Response, SendRequest, TaskPage, TaskRequest,
};
use a2a_mesh_proto::event::EventId;
use a2a_mesh_proto::{Error, ErrorKind, TaskId};
use futures::StreamExt;
use tokio::time::{sleep, timeout};

pub(super) use self::new_tasks::NewTasks;
use self::new_tasks::Verdict;
use super::call::{Answer, Body, Call, end_of_turn};
use super::forward::Forwarder;
use super::local::LocalTasks;
use super::{answers, pages};
use crate::catalog::{Cards, Catalog, Target};
use crate::peer::FAN_OUT;
use crate::store::Holder;

/// For the task of a node that has just won the race for a key.
const RIVAL_POLL: Duration = Duration::from_millis(50);
const RIVAL_POLLS: usize = 60;
/// A replica that takes longer to list its tasks is left out, as one that is down is.
const LIST_WAIT: Duration = Duration::from_secs(5);

pub struct CallerSide {
    /// Only a core node passes its callers' calls on to other nodes.
    pub(super) is_core: bool,
    pub(super) blocking_wait: Duration,
    pub(super) max_page_bytes: usize,
    pub(super) catalog: Arc<Catalog>,
    pub(super) cards: Arc<Cards>,
    pub(super) new_tasks: NewTasks,
    pub(super) local: Arc<LocalTasks>,
    pub(super) forwarder: Forwarder,
}

impl CallerSide {
    /// Serves a call wherever its task is. The card that [`Request::ExtendedCard`] yields has no
    /// addresses yet.
    pub async fn call(&self, call: &Call, request: Request) -> Result<Answer, Error> {
        request.validate()?;
        let is_stream = request.operation().streams();
        // A future is as large as its largest branch, and is copied at each level above it. So the
        // large ones are boxed.
        match request {
            Request::Send(send) | Request::Stream(send) if send.message.task_id.is_empty() => {
                Box::pin(self.send_new(call, send, is_stream)).await
            }
            Request::List(list) => {
                Ok(Answer::one(Response::Tasks(Box::pin(self.list(call, list)).await?)))
            }
            Request::ExtendedCard(_) => {
                let card = Box::pin(self.cards.at(Some(&call.caller), &call.target)).await?;
                Ok(Answer::one(Response::Card(card)))
            }
            request if request.operation().hands_a_turn() => {
                answers::with_refusal(Box::pin(self.call_about_task(call, request)).await?)
            }
            request => Box::pin(self.call_about_task(call, request)).await,
        }
    }

    /// The agent of a task. Absent if this node has no copy of it.
    pub async fn agent_of(&self, id: &TaskId) -> Result<Option<String>, Error> {
        let reader = &self.local.reader;
        let stored = reader.store.load(id).await?;
        let copy = stored.filter(|(record, view)| !view.is_void_copy(record, reader.node));
        Ok(copy.map(|(record, _)| record.agent))
    }

    async fn call_about_task(&self, call: &Call, request: Request) -> Result<Answer, Error> {
        let id = TaskId::from(request.task_id());
        if self.is_core && id.is_minted() && !id.was_minted_by(self.local.reader.node) {
            self.forwarder.call(call, request, self.blocking_wait).await
        } else {
            self.local.call(call, request).await
        }
    }

    /// A send that names no task.
    async fn send_new(
        &self,
        call: &Call,
        send: SendRequest,
        is_stream: bool,
    ) -> Result<Answer, Error> {
        match self.new_tasks.admit(call, &send).await? {
            Verdict::New(admitted) => {
                Box::pin(self.local.turns.send(call, send, is_stream, Some(*admitted))).await
            }
            Verdict::Repeat(first) => Box::pin(self.rejoin(call, &first, &send, is_stream)).await,
            Verdict::LostRace(winner) => {
                Box::pin(self.rejoin_rival(call, &winner, &send, is_stream)).await
            }
        }
    }

    /// The `id` may not have reached its home's store yet.
    async fn rejoin_rival(
        &self,
        call: &Call,
        id: &TaskId,
        send: &SendRequest,
        is_stream: bool,
    ) -> Result<Answer, Error> {
        for _ in 0..RIVAL_POLLS {
            match self.rejoin(call, id, send, is_stream).await {
                Err(error) if error.kind == ErrorKind::TaskNotFound => sleep(RIVAL_POLL).await,
                answer => return answer,
            }
        }
        Err(ErrorKind::Unavailable
            .because("another send with this Idempotency-Key is under way; try again"))
    }

    /// Answers a send that has been taken before as the first one would have been answered.
    async fn rejoin(
        &self,
        call: &Call,
        id: &TaskId,
        send: &SendRequest,
        is_stream: bool,
    ) -> Result<Answer, Error> {
        let call = &Call { last_event: None, version: a2a_mesh_proto::Version::V1, ..call.clone() };
        let task = TaskRequest {
            history_length: send.configuration.history_length,
            ..TaskRequest::new(id.as_str())
        };
        let mut items = None;
        if is_stream || !send.configuration.return_immediately {
            match self.call_about_task(call, Request::Subscribe(task.clone())).await {
                Ok(Answer { body: Body::Stream(mut rest), .. }) => {
                    let turn = async_stream::stream! {
                        while let Some(item) = rest.next().await {
                            let is_last = item.as_ref().is_ok_and(|(_, item)| item.ends_stream());
                            yield item;
                            if is_last {
                                return;
                            }
                        }
                    };
                    items = Some(turn.boxed());
                }
                Err(error) if error.kind != ErrorKind::UnsupportedOperation => return Err(error),
                _ => {}
            }
        }
        metrics::counter!("a2a_mesh_repeated_sends_total").increment(1);
        match items {
            Some(items) if is_stream => {
                return Ok(Answer::stream(items));
            }
            Some(items) => _ = timeout(self.blocking_wait, end_of_turn(items)).await,
            None => {}
        }
        let Response::Task(task) =
            self.call_about_task(call, Request::Get(task)).await?.body.into_one()?
        else {
            return Err(ErrorKind::Internal.because("a get gave no task"));
        };
        let body = match is_stream {
            true => Body::Stream(
                futures::stream::iter([Ok((EventId::default(), Item::Task(task)))]).boxed(),
            ),
            false => Body::One(Box::new(Response::Item(Item::Task(task)))),
        };
        Ok(Answer { body, extensions: Vec::new() })
    }

    /// At an agent's URL it merges what each replica has run with what waits here.
    async fn list(&self, call: &Call, list: ListRequest) -> Result<TaskPage, Error> {
        let index = self.catalog.index();
        let agents = match call.target {
            Target::Default => None,
            _ => Some(index.matching(Some(&call.caller), &call.target)?),
        };
        let replicas = match &agents {
            Some(agents) if self.is_core => index.workers(&call.caller, Some(agents)),
            _ => Vec::new(),
        };
        let request = &Request::List(list.clone());
        let ask = |node| async move {
            let answer = timeout(LIST_WAIT, self.forwarder.ask_peer(node, call, request)).await;
            match answer.ok()?.ok()?.body.into_one() {
                Ok(Response::Tasks(page)) => Some((node, page)),
                _ => None,
            }
        };
        let answers: Vec<_> =
            futures::stream::iter(replicas).map(ask).buffer_unordered(FAN_OUT).collect().await;
        let (answered, mut found): (Vec<_>, Vec<_>) = answers.into_iter().flatten().unzip();
        let rest = Holder::Except(answered);
        found.push(self.local.reader.list(call, agents, rest, &list, self.max_page_bytes).await?);
        Ok(pages::merge(found, list.page_size.unwrap_or(pages::DEFAULT_PAGE_SIZE)))
    }
}
