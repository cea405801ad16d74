//! A send that names no task: is it a retry, which agent gets it, and is there room?

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Item, Request, Response, SendRequest, TaskRequest};
use a2a_mesh_proto::event::EventId;
use a2a_mesh_proto::json::{self, Object};
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use futures::StreamExt;
use sha2::{Digest, Sha256};
use tokio::time::{sleep, timeout};

use super::caller::end_of_turn;
use super::placing::Contender;
use super::{Answer, Body, Call, TaskService, overloaded, shutting_down};
use crate::admission::{Place, Ticket};
use crate::ambient::{self, TimeExt};
use crate::breaker::ReplicaId;
use crate::chain;
use crate::routing::replicas::{Choice, order};
use crate::routing::{Subject, lot};
use crate::store::Lookup;
use crate::task::conversation;
use crate::task::machine::NewTask;

/// For the task of a node that has just won the race for a key.
const RIVAL_POLL: Duration = Duration::from_millis(50);
const RIVAL_POLLS: usize = 60;

/// A task that has been let in, with what it holds until it is stored.
pub(crate) struct Admitted {
    pub(crate) task: NewTask,
    pub(crate) room: Place,
    pub(crate) locks: Vec<Ticket>,
}

impl TaskService {
    pub(super) async fn begin(
        self: &Arc<Self>,
        call: &Call,
        send: SendRequest,
        is_stream: bool,
    ) -> Result<Answer, Error> {
        if self.core.draining.is_cancelled() {
            return Err(shutting_down());
        }
        let (owner, key, context_id) =
            (&call.caller, retry_key(call, &send), &send.message.context_id);
        // A second send with this key or context waits here until the first is in the store.
        let mut locks = Vec::new();
        for name in key
            .iter()
            .chain((!context_id.is_empty()).then(|| format!("context {context_id}")).iter())
        {
            let lock = self.locks.join(owner, name);
            lock.called().await;
            locks.push(lock);
        }
        let shared_key = key.as_ref().filter(|_| call.idempotency_key.is_some());
        let first = match (&key, shared_key) {
            (_, Some(key)) => {
                self.find_key(owner, key, &self.reachable(owner, &call.target)).await?
            }
            (Some(key), _) => {
                self.core.store.find(owner.clone(), Lookup::Key(key.clone())).await?.map(|it| it.id)
            }
            _ => None,
        };
        if let Some(first) = first {
            drop(locks);
            return Box::pin(self.rejoin(call, &first, &send, is_stream)).await;
        }

        let task = NewTask { key: key.clone(), ..self.place(call, &send).await? };
        self.check_chain(&task.agent, &send)?;
        self.activate(&task.agent, &call.extensions)?;
        if let (Some(_), Some(push)) = (shared_key, &send.configuration.push) {
            // Before the claim, which a refused send would leave standing for a while.
            self.courier.webhooks.check(&push.url).await?;
        }
        let room = self.admit(&task)?;
        if let Some(key) = shared_key {
            let winner = self.claim(owner, key, &task.id).await;
            if winner != task.id {
                drop((room, locks));
                return Box::pin(self.rejoin_rival(call, &winner, &send, is_stream)).await;
            }
        }
        self.core.budget.lock().earn();
        Box::pin(self.send_here(call, send, is_stream, Some(Admitted { task, room, locks }))).await
    }

    /// Picks the agent, and for a context that its caller chose, the replica.
    async fn place(&self, call: &Call, send: &SendRequest) -> Result<NewTask, Error> {
        let (owner, context_id) = (&call.caller, &send.message.context_id);
        let found = match context_id.is_empty() {
            true => None,
            false => {
                self.find_conversation(owner, context_id, self.reachable(owner, &call.target))
                    .await?
            }
        };
        let id =
            TaskId::mint(self.node(), ambient::time_of_day(ambient::now()), ambient::entropy());
        let conversation =
            conversation(owner, if context_id.is_empty() { id.as_str() } else { context_id });
        let (agent, holder) = match found {
            Some(found) => found,
            None => {
                let contenders =
                    self.contenders(Some(owner), &call.target, &self.subject(send))?.into_iter();
                let lot = |it: &Contender| lot(&conversation, it.agent.as_bytes(), it.score);
                let drawn = contenders.min_by(|a, b| lot(a).total_cmp(&lot(b)));
                (drawn.map(|it| it.agent).unwrap_or_default(), None)
            }
        };
        let choice = Choice {
            conversation: &conversation,
            is_shared: true,
            preferred: None,
            entropy: ambient::entropy(),
        };
        let first_choice =
            || order(&self.core.candidates(&agent, Some(owner)), choice).first().copied();
        let mut is_idempotent = true;
        self.each_record(|record, _| is_idempotent &= record.name != agent || record.idempotent);
        Ok(NewTask {
            id,
            owner: owner.clone(),
            context_id: context_id.clone(),
            input_wait: self.settings.tasks.input_wait,
            key: None,
            is_idempotent,
            preferred: holder.or_else(|| (!context_id.is_empty()).then(first_choice).flatten()),
            bound_until: holder
                .map(|node| self.last_seen(node).plus(self.core.routing().sticky_wait)),
            agent,
        })
    }

    fn check_chain(&self, agent: &str, send: &SendRequest) -> Result<(), Error> {
        let (chain, limit) =
            (chain::of([&send.metadata, &send.message.metadata]), self.settings.max_hops);
        if chain.is_empty() {
            return Ok(());
        }
        let mut replicas = self.core.candidates(agent, None).into_iter();
        let problem = if chain.len() >= limit {
            format!(
                "the request has been through {} agents, and limits.max_hops is {limit}",
                chain.len()
            )
        } else if replicas.any(|it| chain.contains(&chain::link(agent, it.node))) {
            format!("the request comes from agent {agent}, and may not be delegated back to it")
        } else {
            return Ok(());
        };
        Err(ErrorKind::DelegationLoop.because(problem))
    }

    fn last_seen(&self, node: NodeId) -> jiff::Timestamp {
        let (membership, now) = (self.core.directory.membership(), ambient::now());
        let unknown = if node == self.node() { now } else { jiff::Timestamp::UNIX_EPOCH };
        membership.get(node).map_or(unknown, |member| member.last_seen(now))
    }

    /// Tags are a list, or one string, under `tags` in the message's or the request's metadata.
    fn subject(&self, send: &SendRequest) -> Subject {
        if self.core.routing().rules.is_empty() {
            return Subject::default();
        }
        let tags_in = |metadata: &Object| {
            let tags = metadata.get("tags")?;
            json::decode(tags.as_str().as_bytes(), "")
                .or_else(|_| json::decode(tags.as_str().as_bytes(), "").map(|one| vec![one]))
                .ok()
        };
        let tags = send
            .message
            .metadata
            .iter()
            .chain(&send.metadata)
            .filter_map(tags_in)
            .flatten()
            .collect();
        Subject { text: send.message.text(), tags }
    }

    /// Refuses, before anything is written, a task for which this node knows that there is no room.
    fn admit(&self, task: &NewTask) -> Result<Place, Error> {
        let NewTask { agent: name, owner, .. } = task;
        // While every replica is away, as many tasks may wait as they could queue.
        let (mut available, mut all, mut replicas) = (0, 0, 0);
        self.each_record(|agent, is_available| {
            if agent.name == *name && agent.allows(owner) {
                let room = agent.max_concurrent as usize + agent.max_queued as usize;
                (available, all) = (available + room * usize::from(is_available), all + room);
                replicas += usize::from(is_available);
            }
        });
        let is_bound_here = task.bound_until.is_some() && task.preferred == Some(self.node());
        let only_local = self
            .core
            .agent(name)
            .filter(|it| it.is_available() && it.allows(owner) && (replicas == 1 || is_bound_here));
        // Turns that wait for a replica which has gone take no room at the others.
        let away =
            || self.core.candidates(name, Some(owner)).into_iter().filter(|it| !it.is_available);
        let stranded = || {
            away()
                .map(|it| self.core.handed.count(&ReplicaId(name.clone(), it.node)))
                .sum::<usize>()
        };
        let limit = if available == 0 || available == all { all } else { available + stranded() };
        let room = self.core.rooms.try_add(name, owner, limit);
        let full =
            || overloaded("max_queued", &format!("the queue of agent {name} is full (max_queued)"));
        room.filter(|_| only_local.is_none_or(|agent| agent.try_place(owner).is_some()))
            .ok_or_else(full)
    }

    async fn rejoin_rival(
        self: &Arc<Self>,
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
    pub(super) async fn rejoin(
        self: &Arc<Self>,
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
            match self.call_about(call, Request::Subscribe(task.clone())).await {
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
                return Ok(Answer { body: Body::Stream(items), extensions: Vec::new() });
            }
            Some(items) => _ = timeout(self.settings.tasks.blocking_wait, end_of_turn(items)).await,
            None => {}
        }
        let Response::Task(task) = self.call_about(call, Request::Get(task)).await?.body.one()?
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
}

/// What a retry of this send has in common with it. Callers with no token all share one name, and
/// tools reuse message ids, so for them only the header counts.
///
/// It is stored: a change here would run retries that straddle an upgrade twice.
pub(super) fn retry_key(call: &Call, send: &SendRequest) -> Option<String> {
    let Call { caller, target, .. } = call;
    let subject = match &call.idempotency_key {
        Some(key) => format!("header\0{caller}\0{key}"),
        None if call.is_authenticated => {
            // An answer is the same whichever URL it is sent to.
            let target =
                if send.message.task_id.is_empty() { target.tenant() } else { String::new() };
            format!("message\0{caller}\0{target}\0{}", json::encode(&send.message))
        }
        None => return None,
    };
    Some(hex::encode(&Sha256::digest(subject)[..16]))
}
