//! Calls about a task whose home is another node. They go to the home, or to the task's worker if
//! the home is out of reach, and their streams outlast either.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Item, Operation, Request, Response, StatusUpdate, TaskRequest};
use a2a_mesh_proto::event::EventId;
use a2a_mesh_proto::json::Json;
use a2a_mesh_proto::wire::{CallReply, CallRequest};
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId, Version, jsonrpc};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::time::{Instant, sleep, timeout};

use super::caller::{end_of_turn, ends_subscription};
use super::listing::REPLICA_PAGE_BYTES;
use super::{Answer, Body, Call, ItemStream, Target, TaskService, answers, shutting_down};
use crate::ambient;
use crate::backoff::Backoff;
use crate::memory::{COPIES, LARGE_BYTES, Purse};
use crate::store::Holder;

/// For a session with a node that is believed to be up. Enough to dial it through a relay.
const SESSION_WAIT: Duration = Duration::from_secs(3);
/// How many nodes are asked at once.
pub(super) const FAN_OUT: usize = 32;
/// How long a broken stream looks for its task before it gives its caller the error.
const RESUME_FOR: Duration = Duration::from_secs(30);
const RESUME: Backoff = Backoff::from_millis(50, 1_000);

pub(super) enum Miss {
    /// The peer's own answer.
    Refused(Error),
    NotSent,
    /// The peer may have got the call.
    Broken,
}

impl TaskService {
    /// Serves a call wherever its task is. The card that [`Request::ExtendedCard`] yields has no
    /// addresses yet.
    pub async fn call(self: &Arc<Self>, call: &Call, request: Request) -> Result<Answer, Error> {
        request.validate()?;
        let is_stream = request.operation().streams();
        // A future is as large as its largest branch, and is copied at each level above it. So the
        // large ones on the way of a send are boxed.
        match request {
            Request::Send(send) | Request::Stream(send) if send.message.task_id.is_empty() => {
                Box::pin(self.begin(call, send, is_stream)).await
            }
            request if request.operation().hands_a_turn() => {
                answers::with_refusal(Box::pin(self.call_about(call, request)).await?)
            }
            request => Box::pin(self.call_about(call, request)).await,
        }
    }

    /// Any call but the one that makes a task.
    pub(super) async fn call_about(
        self: &Arc<Self>,
        call: &Call,
        request: Request,
    ) -> Result<Answer, Error> {
        let id = TaskId::from(request.task_id());
        if !self.settings.is_core || !id.is_minted() || id.was_minted_by(self.node()) {
            return self.call_here(call, request).await;
        }
        match request {
            // Waiting is done on a stream, which can be resumed. A broken send cannot be repeated.
            Request::Send(send) if !send.configuration.return_immediately => {
                let get = TaskRequest {
                    history_length: send.configuration.history_length,
                    ..TaskRequest::new(id.as_str())
                };
                let Answer { body, extensions } =
                    self.follow_elsewhere(call, Request::Stream(send)).await?;
                if let Body::Stream(items) = body {
                    let _ = timeout(self.settings.tasks.blocking_wait, end_of_turn(items)).await;
                }
                let Response::Task(task) = self.find(call, Request::Get(get)).await?.body.one()?
                else {
                    return Err(unfit());
                };
                Ok(Answer {
                    body: Body::One(Box::new(Response::Item(Item::Task(task)))),
                    extensions,
                })
            }
            request if request.operation().streams() => self.follow_elsewhere(call, request).await,
            Request::Get(_) => self.read_elsewhere(call, request).await,
            request => self.find(call, request).await,
        }
    }

    /// A get is a small request with an answer of any size. One that finds no room waits without it.
    async fn read_elsewhere(&self, call: &Call, get: Request) -> Result<Answer, Error> {
        let (answer, account) =
            (self.find(call, get.clone()).await?, self.core.memory.of(&call.caller));
        let bytes = if let Body::One(response) = &answer.body { response.size() } else { 0 };
        if bytes <= LARGE_BYTES || !call.memory.is_empty() {
            return Ok(answer);
        } else if let Some(lease) = account.try_reserve(bytes * COPIES) {
            call.memory.keep(lease);
            return Ok(answer);
        }
        drop(answer);
        call.memory.keep(account.reserve_soon(bytes * COPIES).await?);
        self.find(call, get).await
    }

    async fn follow_elsewhere(
        self: &Arc<Self>,
        call: &Call,
        request: Request,
    ) -> Result<Answer, Error> {
        let (this, task) = (self.clone(), TaskRequest::new(request.task_id()));
        let is_send = request.operation().hands_a_turn();
        let is_last = if is_send { Item::ends_stream } else { ends_subscription(call.version) };
        let Answer { body: Body::Stream(mut items), extensions } = self.find(call, request).await?
        else {
            return Err(unfit());
        };
        call.memory.empty();
        let (mut again, account) =
            (Call { version: Version::V1, ..call.clone() }, self.core.memory.of(&call.caller));
        let items = async_stream::try_stream! {
            let mut lease = None;
            loop {
                let next = this.closed.run_until_cancelled(items.next()).await.ok_or_else(shutting_down)?;
                let Some(Ok((id, item))) = next else {
                    items = this.resume(&again, &task).await?;
                    continue;
                };
                let cost = item.size() * COPIES;
                if item.size() > LARGE_BYTES && lease.is_none() {
                    // A send's first item cannot be asked for again.
                    lease = if again.last_event.is_some() || !is_send { account.try_reserve(cost) } else { Some(account.charge(cost)) };
                    // Waiting with it in hand would defeat the budget, so it is asked for again.
                    if lease.is_none() {
                        drop((item, std::mem::replace(&mut items, stream::empty().boxed())));
                        lease = this.closed.run_until_cancelled(account.reserve(cost)).await;
                        continue;
                    }
                }
                // A subscriber's snapshot of a waiting task is where its stream begins.
                let is_over = is_last(&item) && (is_send || !matches!(item, Item::Task(_)));
                again.last_event = Some(id);
                yield (id, item);
                lease = None;
                if is_over {
                    return;
                }
            }
        };
        Ok(Answer { body: Body::Stream(Box::pin(items)), extensions })
    }

    async fn resume(&self, call: &Call, task: &TaskRequest) -> Result<ItemStream, Error> {
        let (began, mut retry) = (Instant::now(), 0);
        loop {
            sleep(RESUME.delay(retry, ambient::entropy())).await;
            match self.find(call, Request::Subscribe(task.clone())).await {
                Ok(Answer { body: Body::Stream(items), .. }) => return Ok(items),
                Err(error) if error.kind.is_transient() && began.elapsed() < RESUME_FOR => {
                    retry += 1
                }
                answer => return Err(answer.err().unwrap_or_else(unfit)),
            }
        }
    }

    async fn find(&self, call: &Call, request: Request) -> Result<Answer, Error> {
        let (id, operation) = (TaskId::from(request.task_id()), request.operation());
        let unavailable =
            |why: &str| ErrorKind::Unavailable.because(format_args!("task {id} {why}; try again"));
        let cut_off =
            || unavailable("may or may not have got the message: the link to its node broke");
        let home = (self
            .core
            .directory
            .membership()
            .members()
            .find(|member| id.was_minted_by(member.node())))
        .map(|home| (home.node(), home.verified.is_core, home.is_up()));
        match home {
            // An invited node has no task of a core node's caller.
            Some((_, false, _)) => return Err(Error::task_not_found(&id)),
            Some((home, _, true)) => match self.ask_peer(home, call, &request).await {
                Ok(answer) => return Ok(answer),
                Err(Miss::Refused(error)) => return Err(error),
                Err(Miss::Broken) if operation.hands_a_turn() => return Err(cut_off()),
                Err(_) => {}
            },
            _ => {}
        }
        let out_of_reach = || unavailable("is at a node that is out of reach");
        let Some(worker) = self.find_worker(call, &id, operation).await else {
            let could_exist = home.is_some() || self.core.directory.may_lack_home_of(&id);
            return Err(if could_exist { out_of_reach() } else { Error::task_not_found(&id) });
        };
        match operation {
            // Only the home has the push configs.
            Operation::CreatePush
            | Operation::GetPush
            | Operation::ListPush
            | Operation::DeletePush => Err(out_of_reach()),
            _ if worker == self.node() => self.call_here(call, request).await,
            _ => self.ask_peer(worker, call, &request).await.map_err(|miss| match miss {
                Miss::Refused(error) => error,
                Miss::Broken if operation.hands_a_turn() => cut_off(),
                _ => out_of_reach(),
            }),
        }
    }

    /// Any node could claim to be the worker. So core nodes are asked first, and an invited one is
    /// sent a caller's message only if it has the agent that the call's URL names.
    async fn find_worker(&self, call: &Call, id: &TaskId, operation: Operation) -> Option<NodeId> {
        if self.load(&call.caller, id.as_str()).await.is_ok() {
            return Some(self.node());
        }
        let get =
            &Request::Get(TaskRequest { history_length: Some(0), ..TaskRequest::new(id.as_str()) });
        let ask = |node| async move { self.ask_peer(node, call, get).await.ok().map(|_| node) };
        let named = (call.target != Target::Default)
            .then(|| self.matching(Some(&call.caller), &call.target).unwrap_or_default());
        let (cores, mut invited): (Vec<_>, Vec<_>) =
            self.workers(&call.caller, None).into_iter().partition(|it| self.is_trusted(*it));
        if named.is_some() || operation.hands_a_turn() {
            let replicas = self.workers(&call.caller, Some(&named.unwrap_or_default()));
            invited.retain(|node| replicas.contains(node));
        }
        for nodes in [cores, invited] {
            let mut answers = stream::iter(nodes).map(ask).buffer_unordered(FAN_OUT);
            while let Some(answer) = answers.next().await {
                if answer.is_some() {
                    return answer;
                }
            }
        }
        None
    }

    /// The peers that are up and have one of `agents`, or any agent, that `caller` may use.
    pub(super) fn workers(&self, caller: &str, agents: Option<&[String]>) -> Vec<NodeId> {
        let membership = self.core.directory.membership();
        let replicas =
            membership.replicas().filter(|it| it.member.is_up() && it.agent.allows(caller));
        let mut nodes: Vec<_> = replicas
            .filter(|it| agents.is_none_or(|names| names.contains(&it.agent.name)))
            .map(|it| it.node())
            .collect();
        nodes.dedup();
        nodes
    }

    pub(super) async fn ask_peer(
        &self,
        node: NodeId,
        call: &Call,
        request: &Request,
    ) -> Result<Answer, Miss> {
        let Ok(Ok(session)) = timeout(SESSION_WAIT, self.core.directory.session(node)).await else {
            return Err(Miss::NotSent);
        };
        let operation = request.operation();
        let mut replies = (session.call(CallRequest {
            caller: call.caller.clone(),
            target: call.target.tenant(),
            version: call.version.name().into(),
            extensions: call.extensions.clone(),
            last_event: call.last_event.map(|id| id.to_string()).unwrap_or_default(),
            authenticated: call.is_authenticated,
            headers: call.headers.clone().into_iter().collect(),
            source: call.source.clone(),
            idempotency_key: call.idempotency_key.clone().unwrap_or_default(),
            body: jsonrpc::encode_call(Version::V1, request).into(),
        }))
        .await
        .map_err(|_| Miss::Broken)?;
        let decode =
            move |reply: &CallReply| jsonrpc::decode_response(Version::V1, operation, &reply.body);
        let first = replies.next().await.and_then(Result::ok).ok_or(Miss::Broken)?;
        if !first.body.is_empty() {
            return match decode(&first).map_err(|_| Miss::Broken)? {
                Ok(response) => {
                    Ok(Answer { body: Body::One(Box::new(response)), extensions: first.extensions })
                }
                Err(error) => Err(Miss::Refused(error)),
            };
        }
        let items = replies.map(move |reply| {
            let _lease = &session;
            let reply = reply.map_err(|error| ErrorKind::Unavailable.because(error))?;
            match (reply.event.parse::<EventId>(), decode(&reply)??) {
                (Ok(id), Response::Item(Item::StatusUpdate(update))) => {
                    Ok((id, Item::StatusUpdate(StatusUpdate { goes_on: reply.goes_on, ..update })))
                }
                (Ok(id), Response::Item(item)) => Ok((id, item)),
                _ => Err(unfit()),
            }
        });
        Ok(Answer { body: Body::Stream(items.boxed()), extensions: first.extensions })
    }

    /// Answers a core node on behalf of one of its callers, from this node's own store.
    pub async fn serve_call(&self, request: CallRequest) -> BoxStream<'static, CallReply> {
        let encode = |result: Result<Response, Error>| match result {
            Ok(response) => jsonrpc::encode_response(Version::V1, &Json::null(), &response).into(),
            Err(error) => jsonrpc::encode_error(Version::V1, &Json::null(), &error).into(),
        };
        let memory = Purse::new(self.core.memory.of(&request.caller));
        let Answer { body, extensions } = match self.answer_peer(request, memory.clone()).await {
            Ok(answer) => answer,
            Err(error) => {
                return stream::iter([CallReply {
                    body: encode(Err(error)),
                    ..CallReply::default()
                }])
                .boxed();
            }
        };
        let first = CallReply { extensions, ..CallReply::default() };
        match body {
            Body::One(response) => {
                let reply = CallReply { body: encode(Ok(*response)), ..first };
                Box::pin(async_stream::stream! {
                    yield reply;
                    drop(memory);
                })
            }
            Body::Stream(items) => {
                let reply = move |item: Result<(EventId, Item), Error>| CallReply {
                    event: item.as_ref().map(|(id, _)| id.to_string()).unwrap_or_default(),
                    goes_on: matches!(&item, Ok((_, Item::StatusUpdate(it))) if it.goes_on),
                    body: encode(item.map(|(_, item)| Response::Item(item))),
                    extensions: Vec::new(),
                };
                stream::iter([first]).chain(items.map(reply)).boxed()
            }
        }
    }

    async fn answer_peer(&self, wire: CallRequest, memory: Purse) -> Result<Answer, Error> {
        let request = jsonrpc::decode_call(&wire.body).request?;
        request.validate()?;
        let call = Call {
            caller: wire.caller,
            is_authenticated: wire.authenticated,
            idempotency_key: Some(wire.idempotency_key).filter(|key| !key.is_empty()),
            target: Target::of_tenant(&wire.target),
            version: Version::parse(&wire.version)?.unwrap_or_default(),
            extensions: wire.extensions,
            last_event: wire.last_event.parse().ok(),
            headers: wire.headers.into_iter().collect(),
            source: wire.source,
            memory,
        };
        match request {
            Request::List(list) => {
                let agents = Some(self.matching(Some(&call.caller), &call.target)?);
                let page = self
                    .list_here(&call, agents, Holder::Only(self.node()), &list, REPLICA_PAGE_BYTES)
                    .await?;
                Ok(Answer {
                    body: Body::One(Box::new(Response::Tasks(page))),
                    extensions: Vec::new(),
                })
            }
            request if request.task_id().is_empty() => {
                Err(Error::invalid("the call", "names no task"))
            }
            request => self.call_here(&call, request).await,
        }
    }
}

impl Body {
    pub(super) fn one(self) -> Result<Response, Error> {
        if let Self::One(response) = self { Ok(*response) } else { Err(unfit()) }
    }
}

fn unfit() -> Error {
    ErrorKind::Internal.because("a peer's answer does not fit the call")
}
