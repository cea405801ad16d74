//! Calls about a task whose home is another node. They go to the home, or to the task's worker if
//! the home is out of reach, and their streams outlast either. In a shared store, only the calls
//! that change a task go to another node: to its [holder](holders).

mod holders;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Item, Operation, Request, Response, StatusUpdate, TaskRequest};
use a2a_mesh_proto::event::EventId;
use a2a_mesh_proto::wire::{CallReply, CallRequest};
use a2a_mesh_proto::{Error, ErrorKind, NodeId, Setting, TaskId, Version, jsonrpc};
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use super::call::{
    Answer, Body, Call, ItemStream, end_of_turn, ends_subscription, ends_task, unfit,
};
use super::local::LocalTasks;
use crate::admission::shutting_down;
use crate::backoff::Backoff;
use crate::entropy;
use crate::lookup::Lookup;
use crate::memory::{COPIES, LARGE_BYTES};
use crate::peer::{Directory, OpenSession};
use crate::planted::Bug;

/// For a session with a node that is believed to be up. Enough to dial it through a relay.
const SESSION_WAIT: Duration = Duration::from_secs(3);
/// How long a node that is suspected still has to answer.
const SUSPECT_WAIT: Duration = Duration::from_secs(1);
/// How long a broken stream looks for its task before it gives its caller the error.
const RESUME_FOR: Duration = Duration::from_secs(30);
const RESUME: Backoff = Backoff::from_millis(50, 1_000);

/// Why a peer gave no answer.
pub(super) enum Miss {
    /// The peer's own error.
    Refused(Error),
    NotSent,
    /// The peer may have got the call.
    Broken,
}

/// Of a task's copy, while its home is out of reach.
enum Whereabouts {
    At(NodeId),
    Nowhere,
    Unknown,
}

#[derive(Clone)]
pub(super) struct Forwarder {
    /// This node may be the task's worker.
    pub(super) local: Arc<LocalTasks>,
    pub(super) directory: Arc<Directory>,
    pub(super) lookup: Lookup,
}

impl Forwarder {
    /// Whether a core node can serve `request` with no other's help.
    pub(super) async fn is_local(&self, request: &Request) -> Result<bool, Error> {
        let id = TaskId::from(request.task_id());
        match self.lookup.lease() {
            Some(lease) => Box::pin(self.is_served_here(lease, request)).await,
            None => Ok(!id.is_minted() || id.was_minted_by(self.local.reader.node)),
        }
    }

    /// A blocking send waits for up to `blocking_wait`.
    pub(super) async fn call(
        &self,
        call: &Call,
        request: Request,
        blocking_wait: Duration,
    ) -> Result<Answer, Error> {
        match request {
            // Waiting is done on a stream, which can be resumed. A broken send cannot be repeated.
            Request::Send(send) if !send.configuration.return_immediately => {
                let get = TaskRequest {
                    history_length: send.configuration.history_length,
                    ..TaskRequest::new(&send.message.task_id)
                };
                let Answer { body, extensions } =
                    self.follow_elsewhere(call, Request::Stream(send)).await?;
                if let Body::Stream(items) = body {
                    timeout(blocking_wait, end_of_turn(items)).await.unwrap_or(Ok(()))?;
                }
                let Response::Task(task) =
                    self.find(call, Request::Get(get)).await?.body.into_one()?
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

    /// A get is a small request with an answer of any size. One that finds no memory waits without it.
    async fn read_elsewhere(&self, call: &Call, get: Request) -> Result<Answer, Error> {
        let answer = self.find(call, get.clone()).await?;
        let account = self.local.reader.memory.of(&call.caller);
        let bytes = if let Body::One(response) = &answer.body { response.size() } else { 0 };
        if bytes <= LARGE_BYTES || !call.memory.is_empty() {
            return Ok(answer);
        } else if let Some(charge) = account.try_reserve(bytes * COPIES) {
            call.memory.keep(charge);
            return Ok(answer);
        }
        drop(answer);
        call.memory.keep(account.reserve_soon(bytes * COPIES).await?);
        self.find(call, get).await
    }

    async fn follow_elsewhere(&self, call: &Call, request: Request) -> Result<Answer, Error> {
        let this = self.clone();
        let task = TaskRequest::new(request.task_id());
        let is_send = request.operation().hands_a_turn();
        let is_last = if is_send { Item::ends_stream } else { ends_subscription(call.version) };
        let Answer { body: Body::Stream(mut items), extensions } = self.find(call, request).await?
        else {
            return Err(unfit());
        };
        call.memory.empty();
        let mut again = Call { version: Version::V1, ..call.clone() };
        let account = self.local.reader.memory.of(&call.caller);
        let items = async_stream::try_stream! {
            let mut charge = None;
            loop {
                let next = this.local.reader.closed.run_until_cancelled(items.next()).await.ok_or_else(shutting_down)?;
                if let Some(Err(error)) = &next && error.kind == ErrorKind::Conflict {
                    Err(error.clone())?;
                }
                let Some(Ok((id, item))) = next else {
                    items = this.resume(&again, &task).await?;
                    continue;
                };
                let cost = item.size() * COPIES;
                if item.size() > LARGE_BYTES && charge.is_none() {
                    // A send's first item cannot be asked for again.
                    charge = if again.last_event.is_some() || !is_send { account.try_reserve(cost) } else { Some(account.charge(cost)) };
                    // Waiting with it in hand would defeat the budget, so it is asked for again.
                    if charge.is_none() {
                        drop((item, std::mem::replace(&mut items, stream::empty().boxed())));
                        charge = this.local.reader.closed.run_until_cancelled(account.reserve(cost)).await;
                        continue;
                    }
                }
                // A subscriber's snapshot of a waiting task is where its stream begins.
                let is_over = is_last(&item) && (is_send || !matches!(item, Item::Task(_)));
                again.last_event = Some(id);
                yield (id, item);
                charge = None;
                if is_over {
                    return;
                }
            }
        };
        Ok(Answer { body: Body::Stream(Box::pin(items)), extensions })
    }

    async fn resume(&self, call: &Call, task: &TaskRequest) -> Result<ItemStream, Error> {
        let began = Instant::now();
        let mut retry = 0;
        loop {
            sleep(RESUME.delay(retry, entropy::draw())).await;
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
        let id = TaskId::from(request.task_id());
        if let Some(lease) = self.lookup.lease()
            && !self.is_outside(lease, &id).await?
        {
            return Box::pin(self.find_holder(lease, call, request)).await;
        }
        let operation = request.operation();
        let cut_off = || cut_off(&id);
        let home = self.home_of(&id);
        match home {
            // An invited node has no task of a core node's caller.
            Some(home) if !self.directory.is_core(home) => return Err(Error::task_not_found(&id)),
            Some(home) if self.directory.is_up(home) => {
                match self.ask_peer(home, call, &request, &[]).await {
                    Ok(answer) => return Ok(answer),
                    Err(Miss::Refused(error)) => return Err(error),
                    Err(Miss::Broken) if operation.hands_a_turn() => return Err(cut_off()),
                    Err(_) => {}
                }
            }
            _ => {}
        }
        let out_of_reach = || out_of_reach(&id);
        let forgotten = self.forgotten_home_of(&id).filter(|_| home.is_none());
        let worker = match Box::pin(self.find_worker(call, &id, home.or(forgotten))).await {
            Whereabouts::At(worker) => worker,
            Whereabouts::Nowhere if forgotten.is_some() => {
                return Err(ErrorKind::TaskNotFound
                    .because(format_args!("task {id} is not found; its home has been forgotten")));
            }
            _ => {
                let could_exist =
                    home.or(forgotten).is_some() || self.directory.may_lack_home_of(&id);
                let could_exist = could_exist && !Bug::DenyTask.is_planted();
                return Err(if could_exist { out_of_reach() } else { Error::task_not_found(&id) });
            }
        };
        let answer = match operation {
            // Only the home has the push configs.
            Operation::CreatePush
            | Operation::GetPush
            | Operation::ListPush
            | Operation::DeletePush => Err(out_of_reach()),
            _ if worker == self.local.reader.node => self.local.call(call, request).await,
            _ => self.ask_peer(worker, call, &request, &[]).await.map_err(|miss| match miss {
                Miss::Refused(error) => error,
                Miss::Broken if operation.hands_a_turn() => cut_off(),
                _ => out_of_reach(),
            }),
        };
        // Only the home can say that there is no such task.
        let answer = answer
            .map_err(|it| if it.kind == ErrorKind::TaskNotFound { out_of_reach() } else { it });
        Box::pin(self.noting_the_end(answer?, id, worker)).await
    }

    /// Holds back the task's end in what its `worker` answers, until the home could hear that it was shown.
    async fn noting_the_end(
        &self,
        answer: Answer,
        id: TaskId,
        worker: NodeId,
    ) -> Result<Answer, Error> {
        let Some(locator) = self.lookup.keepers().cloned() else { return Ok(answer) };
        let body = match answer.body {
            Body::One(response) => {
                if let Response::Task(task) | Response::Item(Item::Task(task)) = &*response
                    && task.status.state.is_terminal()
                {
                    locator.note_ending(&id, worker).await?;
                }
                Body::One(response)
            }
            Body::Stream(items) => Body::Stream(Box::pin(async_stream::try_stream! {
                for await item in items {
                    let (event, item) = item?;
                    if ends_task(&item) {
                        locator.note_ending(&id, worker).await?;
                    }
                    yield (event, item);
                }
            })),
        };
        Ok(Answer { body, ..answer })
    }

    pub(super) fn home_of(&self, id: &TaskId) -> Option<NodeId> {
        self.directory.membership().home_of(id)
    }

    fn forgotten_home_of(&self, id: &TaskId) -> Option<NodeId> {
        let membership = self.directory.membership();
        membership.revocations().map(|(node, _)| node).find(|node| id.was_minted_by(*node))
    }

    /// Looks for the node that has a copy of the task for this caller, and may speak for it.
    async fn find_worker(&self, call: &Call, id: &TaskId, home: Option<NodeId>) -> Whereabouts {
        let reader = &self.local.reader;
        match reader.load(&call.caller, id.as_str()).await {
            Ok(_) => return Whereabouts::At(reader.node),
            Err(error) if error.kind == ErrorKind::TaskNotFound => {}
            Err(_) => return Whereabouts::Unknown,
        }
        let (worker, is_sure) = match self.lookup.keepers() {
            Some(locator) => locator.find_worker(id).await,
            None => (self.directory.membership().worker_of(id), true),
        };
        let absent = if is_sure { Whereabouts::Nowhere } else { Whereabouts::Unknown };
        let is_member =
            |node: &NodeId| Some(*node) != home && self.directory.membership().get(*node).is_some();
        let Some(worker) = worker.filter(is_member) else { return absent };
        if !self.directory.is_up(worker) {
            return Whereabouts::Unknown;
        }
        // Before it is sent anything of the caller's.
        if !self.directory.is_core(worker) && !Bug::BelieveAnyone.is_planted() {
            let vouch = async { self.directory.session(worker).await?.vouch(id.as_str()).await };
            let Ok(Ok(proof)) = timeout(SESSION_WAIT, vouch).await else {
                return Whereabouts::Unknown;
            };
            if !home.is_some_and(|home| self.directory.is_hand_over(&proof, home, id, worker)) {
                return absent;
            }
        }
        let get =
            Request::Get(TaskRequest { history_length: Some(0), ..TaskRequest::new(id.as_str()) });
        match self.ask_peer(worker, call, &get, &[]).await {
            Ok(_) => Whereabouts::At(worker),
            Err(Miss::Refused(error)) if error.kind == ErrorKind::TaskNotFound => absent,
            Err(_) => Whereabouts::Unknown,
        }
    }

    /// `agents` are those of a list. A frozen node's connection stays open for long after it is
    /// held to be dead, so the call ends then, and a read already when the node is suspected.
    pub(super) async fn ask_peer(
        &self,
        node: NodeId,
        call: &Call,
        request: &Request,
        agents: &[String],
    ) -> Result<Answer, Miss> {
        let Ok(Ok(session)) = timeout(SESSION_WAIT, self.directory.session(node)).await else {
            return Err(Miss::NotSent);
        };
        let is_read = matches!(request.operation(), Operation::Get | Operation::Subscribe);
        let loss = async {
            sleep(SUSPECT_WAIT).await;
            self.directory.until_lost(node, !is_read).await;
        };
        tokio::select! {
            biased;
            answer = self.call_peer(node, session, call, request, agents) => answer,
            () = loss => Err(Miss::Broken),
        }
    }

    async fn call_peer(
        &self,
        node: NodeId,
        session: OpenSession,
        call: &Call,
        request: &Request,
        agents: &[String],
    ) -> Result<Answer, Miss> {
        let operation = request.operation();
        let is_core = self.directory.is_core(node);
        let token = call.token.as_ref().filter(|_| is_core && operation.hands_a_turn());
        let groups = match is_core {
            true => call.groups.clone(),
            false => self.local.turns.catalog.index().groups_at(node, call.who()),
        };
        let mut replies = (session.call(CallRequest {
            caller: call.caller.clone(),
            groups,
            token: token.map(|it| it.0.to_string()).unwrap_or_default(),
            target: call.target.tenant(),
            version: call.version.name().into(),
            extensions: call.extensions.clone(),
            last_event: call.last_event.map(|id| id.to_string()).unwrap_or_default(),
            authenticated: call.is_authenticated,
            headers: call.headers.clone().into_iter().collect(),
            source: call.source.clone(),
            agents: agents.into(),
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
                Err(error) => {
                    Err(Miss::Refused(Error { setting: Setting::named(&first.setting), ..error }))
                }
            };
        }
        let items = replies.map(move |reply| {
            let _charge = &session;
            let reply = reply.map_err(|error| ErrorKind::Unavailable.because(error))?;
            match (reply.event.parse::<EventId>(), decode(&reply)??) {
                (Ok(id), Response::Item(Item::StatusUpdate(update))) => {
                    Ok((id, Item::StatusUpdate(StatusUpdate { goes_on: reply.goes_on, ..update })))
                }
                (Ok(id), Response::Item(item)) => Ok((id, item)),
                _ => Err(unfit()),
            }
        });
        let directory = self.directory.clone();
        let items = items.take_until(async move { directory.until_lost(node, true).await });
        Ok(Answer { body: Body::Stream(items.boxed()), extensions: first.extensions })
    }
}

fn cut_off(id: &TaskId) -> Error {
    ErrorKind::Unavailable.because(format_args!(
        "task {id} may or may not have got the message: the link to its node broke; try again"
    ))
}

fn out_of_reach(id: &TaskId) -> Error {
    ErrorKind::Unavailable
        .because(format_args!("task {id} is at a node that is out of reach; try again"))
}
