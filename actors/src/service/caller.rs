//! The side of the service that frontends call. It decides where each call is served.

mod conversations;
mod new_tasks;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{
    Item, ListRequest, Request, Response, SendConfiguration, SendRequest, TaskPage, TaskRequest,
};
use a2a_mesh_proto::caller::invited_node;
use a2a_mesh_proto::event::EventId;
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use futures::StreamExt;
use tokio::time::timeout;

pub(super) use self::new_tasks::NewTasks;
use self::new_tasks::{Verdict, check_same};
use super::call::{Answer, Body, Call, content_digest, end_of_turn};
use super::forward::{Forwarder, Miss};
use super::local::LocalTasks;
use super::{answers, pages};
use crate::catalog::{Cards, Catalog, Target};
use crate::locate::key_of_lost_task;
use crate::membership::Member;
use crate::peer::FAN_OUT;

/// A core node that takes longer to list its tasks is silent.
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

/// How the caller of a send wants to be answered.
#[derive(Clone, Copy)]
struct Wishes {
    is_stream: bool,
    history_length: Option<u32>,
    return_immediately: bool,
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
                let card = Box::pin(self.cards.at(Some(call.who()), &call.target)).await?;
                Ok(Answer::one(Response::Card(card)))
            }
            request if request.operation().hands_a_turn() => {
                answers::with_refusal(Box::pin(self.call_about_task(call, request)).await?)
            }
            request => Box::pin(self.call_about_task(call, request)).await,
        }
    }

    /// Cancels a task in the name of its `owner`. One of an invited node's caller must be stored here.
    pub async fn cancel_for(&self, owner: &str, id: &TaskId) -> Result<(), Error> {
        let call = Call { caller: owner.into(), ..Call::default() };
        let cancel = Request::Cancel(TaskRequest::new(id.as_str()));
        let is_only_here = invited_node(owner).is_some() && self.forwarder.lookup.lease().is_none();
        match is_only_here {
            true => self.local.call(&call, cancel).await.map(drop),
            false => self.call_about_task(&call, cancel).await.map(drop),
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
        if self.is_core && !self.forwarder.is_local(&request).await? {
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
        let SendConfiguration { history_length, return_immediately, .. } = send.configuration;
        let wishes = Wishes { is_stream, history_length, return_immediately };
        match self.new_tasks.admit(call, &send).await? {
            Verdict::New(admitted, charge) => {
                let unchecked = self.new_tasks.unchecked_key(&admitted.task.record);
                let sent =
                    Box::pin(self.local.turns.send(call, send, is_stream, Some(*admitted))).await;
                let refusal = match sent {
                    Ok(answer) => return Ok(answer),
                    Err(refusal) => refusal,
                };
                let first = match unchecked {
                    Some(key) => Box::pin(self.new_tasks.first_with(call, key, refusal)).await,
                    None => Err(refusal),
                };
                let may_be_stored =
                    first.as_ref().is_err_and(|it| it.kind == ErrorKind::Unavailable);
                if let Some(charge) = charge.filter(|_| !may_be_stored) {
                    Box::pin(self.new_tasks.budgets.refund(charge)).await;
                }
                Box::pin(self.rejoin(call, &first?, wishes)).await
            }
            Verdict::Repeat(first) => Box::pin(self.rejoin(call, &first, wishes)).await,
            // Its worker may have it.
            Verdict::Claimed(first) => {
                let get = TaskRequest {
                    history_length: Some(0),
                    ..TaskRequest::new(first.task.as_str())
                };
                if let Err(error) = Box::pin(self.call_about_task(call, Request::Get(get))).await {
                    let home = self.forwarder.home_of(&first.task);
                    if home.is_none() && error.kind == ErrorKind::TaskNotFound {
                        return Err(key_of_lost_task(&first.task));
                    }
                    let home = home.map(|it| self.forwarder.directory.name(it));
                    return Err(ErrorKind::Unavailable.because(format_args!(
                        "an earlier send with this Idempotency-Key went to {}, which is out of reach; try again",
                        home.as_deref().unwrap_or("a node")
                    )));
                }
                check_same(&self.new_tasks.placement, call, || content_digest(&send), &first)?;
                Box::pin(self.rejoin(call, &first.task, wishes)).await
            }
        }
    }

    /// Answers a send that has been taken before as the first one would have been answered.
    async fn rejoin(
        &self,
        call: &Call,
        id: &TaskId,
        Wishes { is_stream, history_length, return_immediately }: Wishes,
    ) -> Result<Answer, Error> {
        let call = &Call { last_event: None, version: a2a_mesh_proto::Version::V1, ..call.clone() };
        let task = TaskRequest { history_length, ..TaskRequest::new(id.as_str()) };
        let mut items = None;
        if is_stream || !return_immediately {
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

    /// One core node for each store but this node's, and whether it is up.
    fn other_homes(&self) -> Vec<(NodeId, bool)> {
        let outsiders = self.forwarder.lookup.lease().map(|it| it.outsiders());
        let membership = self.forwarder.directory.membership();
        let is_home =
            |it: &&Member| outsiders.as_ref().is_none_or(|nodes| nodes.contains(&it.node()));
        let mut homes = Vec::from_iter(membership.cores().filter(is_home));
        homes.sort_by_key(|it| (it.verified.record.store, !it.is_up()));
        homes.dedup_by(|a, b| {
            a.verified.record.store != 0 && a.verified.record.store == b.verified.record.store
        });
        homes.iter().map(|it| (it.node(), it.is_up())).collect()
    }

    /// Merges the tasks of every home. A list that would lack some is not given.
    async fn list(&self, call: &Call, list: ListRequest) -> Result<TaskPage, Error> {
        let agents = match call.target {
            Target::Default => None,
            _ => Some(self.catalog.index().matching(Some(call.who()), &call.target)?),
        };
        let directory = &self.forwarder.directory;
        let is_whole = self.is_core && !call.lists_own;
        let homes = if is_whole { self.other_homes() } else { Vec::new() };
        let lacking = |nodes: Vec<NodeId>| {
            let names = Vec::from_iter(nodes.into_iter().map(|it| directory.name(it))).join(", ");
            ErrorKind::Unavailable.because(format_args!(
                "the list would lack the tasks of nodes that are out of reach: {names}; try again"
            ))
        };
        let down = Vec::from_iter(homes.iter().filter(|(_, is_up)| !is_up).map(|(node, _)| *node));
        if !down.is_empty() {
            return Err(lacking(down));
        }
        if let Some(locator) = self.forwarder.lookup.keepers().filter(|_| is_whole) {
            locator.check_core_nodes_are_known("other tasks")?;
        }
        let own = self.local.reader.list(call, agents.clone(), &list, self.max_page_bytes).await?;
        let request = &Request::List(list.clone());
        let agents = &agents.unwrap_or_default();
        let ask = |(node, _)| async move {
            let answer =
                timeout(LIST_WAIT, self.forwarder.ask_peer(node, call, request, agents)).await;
            match answer.ok().map(|it| it.map(|answer| answer.body.into_one())) {
                Some(Ok(Ok(Response::Tasks(page)))) => Ok(page),
                Some(Err(Miss::Refused(error))) => Err((node, Some(error))),
                _ => Err((node, None)),
            }
        };
        let page_size = list.page_size.unwrap_or(pages::DEFAULT_PAGE_SIZE);
        let mut answers = futures::stream::iter(homes).map(ask).buffer_unordered(FAN_OUT);
        let mut merged = own;
        let mut silent = Vec::new();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(page) => merged = pages::merge(vec![merged, page], page_size),
                Err((node, None)) => silent.push(node),
                Err((node, Some(Error { message, .. }))) => {
                    return Err(ErrorKind::Unavailable.because(format_args!(
                        "the list would lack the tasks of {}, which says: {message}",
                        directory.name(node)
                    )));
                }
            }
        }
        if silent.is_empty() { Ok(merged) } else { Err(lacking(silent)) }
    }
}
