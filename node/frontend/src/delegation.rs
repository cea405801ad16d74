//! Delegation: a caller that is itself an agent has another agent do something, and gets a plain answer.
//!
//! It is an ordinary task of that caller. Its context follows from a keyed hash of the conversation,
//! so it needs no table of its own to outlast a restart.

mod listing;
mod progress;

use std::time::Duration;

use a2a_mesh_actors::catalog::{Listed, Target};
use a2a_mesh_actors::chain;
use a2a_mesh_actors::service::{Answer, Body, Call};
use a2a_mesh_common::lineage::Lineage;
use a2a_mesh_common::screen::TRACEPARENT;
use a2a_mesh_common::settings::byte_count;
use a2a_mesh_proto::a2a::{
    Item, ListRequest, Message, Request, Response, Role, SendRequest, Task, TaskRequest,
};
use a2a_mesh_proto::json::{self, Json, Object};
use a2a_mesh_proto::{Error, ErrorKind};
use futures::StreamExt;
use sha2::{Digest, Sha256};

pub(super) use self::listing::{Entry, Page, Search};
pub(super) use self::progress::Progress;
use super::{Frontend, Incoming};
use crate::mcp::Status;

#[derive(Clone, Copy)]
pub(super) struct Delegator<'a> {
    pub(super) frontend: &'a Frontend,
    pub(super) incoming: Incoming<'a>,
}

pub(super) struct Delegation {
    /// An agent's name, or a skill.
    pub(super) agent: String,
    pub(super) conversation: String,
    pub(super) message: Message,
    pub(super) lineage: Lineage,
}

impl Delegator<'_> {
    pub(super) async fn agents(self, query: &str) -> Result<Vec<Listed>, Error> {
        let mut agents = self
            .frontend
            .service
            .cards
            .find(Some(self.incoming.visit.caller()?.who()), query)
            .await?;
        agents.retain(|agent| self.allows(&agent.name));
        Ok(agents)
    }

    pub(super) fn allows(self, agent: &str) -> bool {
        self.frontend.settings.delegation.allow.iter().any(|entry| entry == "*" || entry == agent)
    }

    pub(super) fn is_available(self, target: &Target) -> Result<bool, Error> {
        Ok(self
            .frontend
            .service
            .catalog
            .index()
            .is_available(self.incoming.visit.caller()?.who(), target))
    }

    /// A name comes before a skill that is spelled the same.
    pub(super) fn resolve(self, given: &str) -> Result<Target, Error> {
        let caller = self.incoming.visit.caller()?.who();
        let peers = &self.frontend.settings.plugin.peers;
        let name = peers.get(given).cloned().unwrap_or_else(|| given.trim().to_lowercase());
        for target in
            [Target::Agent(name), Target::Skill(given.trim().trim_start_matches("skill.").into())]
        {
            let found = self
                .frontend
                .service
                .catalog
                .index()
                .matching(Some(caller), &target)
                .unwrap_or_default();
            match found.iter().find(|agent| self.allows(agent)) {
                Some(_) if found.iter().all(|agent| self.allows(agent)) => return Ok(target),
                Some(agent) => return Ok(Target::Agent(agent.clone())),
                None => {}
            }
        }
        Err(ErrorKind::UnknownTarget.because(format_args!("no agent or skill {given:?} is known whose own allow list has this caller, and that delegation.allow lists")))
    }

    /// Opens a turn, and returns its task's id. A task of the conversation that waits for input gets it.
    pub(super) async fn send(
        self,
        Delegation { agent, conversation, message, lineage }: Delegation,
    ) -> Result<String, Error> {
        let target = self.resolve(&agent)?;
        let context_id = self.context_id(&target, &conversation)?;
        let latest = ListRequest {
            context_id: context_id.clone(),
            page_size: Some(1),
            history_length: Some(0),
            ..ListRequest::default()
        };
        let Response::Tasks(page) = self.one(Request::List(latest)).await? else {
            return Err(unfit());
        };
        let waiting = page.tasks.into_iter().find(|task| task.status.state.is_interrupted());
        let task_id = waiting.map(|task| task.id).unwrap_or_default();
        self.open_turn(target, Message { task_id, context_id, ..message }, lineage).await
    }

    /// Answers the question of the task `id`. Unlike [`Self::send`], it never begins a task.
    pub(super) async fn answer(
        self,
        id: &str,
        message: Message,
        lineage: Lineage,
    ) -> Result<String, Error> {
        let task = self.task(Request::Get(TaskRequest::new(id))).await?;
        let state = task.status.state;
        if !state.is_interrupted() {
            return Err(ErrorKind::UnsupportedOperation.because(format_args!(
                "task {id} is {state}, and waits for no answer; a2a_wait gives its result"
            )));
        }
        if !self.allows(&self.agent_of(&task).await?.unwrap_or_default()) {
            return Err(ErrorKind::UnknownTarget.because(format_args!(
                "task {id} is not known to be of an agent that delegation.allow lists"
            )));
        }
        let message = Message { task_id: task.id, context_id: task.context_id, ..message };
        self.open_turn(Target::Default, message, lineage).await
    }

    fn context_id(self, target: &Target, conversation: &str) -> Result<String, Error> {
        let caller = &self.incoming.visit.caller()?.name;
        let named = json::encode(&[caller, &target.tenant(), conversation]);
        let hash = Sha256::new().chain_update(self.frontend.conversation_key).chain_update(named);
        Ok(hex::encode(&hash.finalize()[..16]))
    }

    async fn open_turn(
        self,
        target: Target,
        message: Message,
        lineage: Lineage,
    ) -> Result<String, Error> {
        let mut call = self.frontend.call_to(self.incoming, target)?;
        call.headers.extend(lineage.traceparent.map(|it| (TRACEPARENT.into(), it)));
        let message_id = uuid::Uuid::new_v4().to_string();
        let mut send = SendRequest {
            message: Message { message_id, role: Role::User, ..message },
            ..SendRequest::default()
        };
        send.configuration.return_immediately = true;
        send.metadata = (!lineage.chain.is_empty())
            .then(|| Object::default().with(chain::KEY, Json::of(&lineage.chain)));
        match self.hand_over(&call, send).await? {
            Response::Item(Item::Task(task)) => Ok(task.id),
            _ => Err(unfit()),
        }
    }

    /// The rate limit ends a ring of agents that drop the chain.
    pub(super) async fn hand_over(self, call: &Call, send: SendRequest) -> Result<Response, Error> {
        self.incoming.visit.caller()?.delegations.take(self.incoming.head)?;
        self.frontend.audit.stats.totals.lock().delegated.add();
        only(self.frontend.dispatch(call, Request::Send(send)).await?)
    }

    /// The task when its turn is over, or when `patience` is. Meanwhile `status` follows the agent's.
    pub(super) async fn wait(
        self,
        id: &str,
        patience: Duration,
        status: &Status,
    ) -> Result<Progress, Error> {
        let call = self.frontend.call_to(self.incoming, Target::Default)?;
        let task = TaskRequest::new(id);
        let _stream = self.incoming.visit.caller()?.open_stream()?;
        // A task that has ended has no stream, and the get says what else may be wrong.
        if let Ok(Answer { body: Body::Stream(items), .. }) =
            self.frontend.dispatch(&call, Request::Subscribe(task.clone())).await
        {
            let is_over = items.any(async |item| {
                let current = match item {
                    Ok((_, Item::Task(task))) => task.status,
                    Ok((_, Item::StatusUpdate(update))) => update.status,
                    _ => return false,
                };
                if !current.state.ends_turn() {
                    progress::show(status, id, &current);
                }
                current.state.ends_turn()
            });
            let _ = tokio::time::timeout(patience, is_over).await;
        }
        self.progress(Request::Get(task)).await
    }

    pub(super) async fn cancel(self, id: &str) -> Result<Progress, Error> {
        self.progress(Request::Cancel(TaskRequest::new(id))).await
    }

    /// Delegations are tasks of this node, so their lists need no other.
    pub(super) async fn one(self, request: Request) -> Result<Response, Error> {
        let call =
            Call { lists_own: true, ..self.frontend.call_to(self.incoming, Target::Default)? };
        only(self.frontend.dispatch(&call, request).await?)
    }

    async fn task(self, request: Request) -> Result<Task, Error> {
        if let Response::Task(task) = self.one(request).await? { Ok(task) } else { Err(unfit()) }
    }

    /// Another node's task has no record here.
    async fn agent_of(self, task: &Task) -> Result<Option<String>, Error> {
        self.frontend.service.caller_side.agent_of(&task.id.as_str().into()).await
    }

    async fn progress(self, request: Request) -> Result<Progress, Error> {
        let task = self.task(request).await?;
        let limit = byte_count(self.frontend.settings.delegation.max_answer_size);
        Ok(Progress::of(&task, self.agent_of(&task).await?, limit))
    }
}

pub(super) fn only(answer: Answer) -> Result<Response, Error> {
    if let Body::One(response) = answer.body { Ok(*response) } else { Err(unfit()) }
}

fn unfit() -> Error {
    ErrorKind::Internal.because("the answer does not fit the call")
}
