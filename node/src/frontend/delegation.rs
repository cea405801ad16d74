//! Delegation: a caller that is itself an agent has another agent do something, and gets a plain answer.
//!
//! It is an ordinary task of that caller. Its context follows from a keyed hash of the conversation,
//! so it needs no table of its own to outlast a restart.

use std::time::Duration;

use a2a_mesh_actors::chain;
use a2a_mesh_actors::service::{Answer, Body, Call, Listed, Target};
use a2a_mesh_proto::a2a::{
    Content, Item, ListRequest, Message, Part, Request, Response, Role, SendRequest, Task,
    TaskRequest, TaskState,
};
use a2a_mesh_proto::json::{self, Json, Object};
use a2a_mesh_proto::{Error, ErrorKind};
use futures::StreamExt;
use sha2::{Digest, Sha256};

use super::{Frontend, Incoming};
use crate::backend::Lineage;
use crate::config;
use crate::screen::TRACEPARENT;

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

pub(super) struct Progress {
    pub(super) id: String,
    pub(super) agent: String,
    pub(super) state: TaskState,
    pub(super) answer: String,
}

impl Delegator<'_> {
    pub(super) async fn agents(self) -> Result<Vec<Listed>, Error> {
        let mut agents =
            self.frontend.service.agents_for(&self.incoming.visit.caller()?.name).await;
        agents.retain(|agent| self.allows(&agent.name));
        Ok(agents)
    }

    pub(super) fn allows(self, agent: &str) -> bool {
        self.frontend.config.delegation.allow.iter().any(|entry| entry == "*" || entry == agent)
    }

    pub(super) fn is_available(self, target: &Target) -> Result<bool, Error> {
        Ok(self.frontend.service.is_available(&self.incoming.visit.caller()?.name, target))
    }

    /// A name comes before a skill that is spelled the same.
    pub(super) fn resolve(self, given: &str) -> Result<Target, Error> {
        let (caller, peers) =
            (&self.incoming.visit.caller()?.name, &self.frontend.config.plugin.peers);
        let name = peers.get(given).cloned().unwrap_or_else(|| given.trim().to_lowercase());
        for target in
            [Target::Agent(name), Target::Skill(given.trim().trim_start_matches("skill.").into())]
        {
            let found = self.frontend.service.matching(Some(caller), &target).unwrap_or_default();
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
        let mut call = self.frontend.call_to(self.incoming, self.resolve(&agent)?)?;
        call.headers.extend(lineage.traceparent.map(|it| (TRACEPARENT.into(), it)));
        let named = json::encode(&[&call.caller, &call.target.tenant(), &conversation]);
        let context_id = hex::encode(
            &Sha256::new()
                .chain_update(self.frontend.conversation_key)
                .chain_update(named)
                .finalize()[..16],
        );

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
        let (message_id, task_id) =
            (uuid::Uuid::new_v4().to_string(), waiting.map(|task| task.id).unwrap_or_default());
        let mut send = SendRequest {
            message: Message { message_id, task_id, context_id, role: Role::User, ..message },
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
        self.incoming.visit.caller()?.delegations.take()?;
        self.frontend.audit.stats.totals.lock().delegated.add();
        only(self.frontend.dispatch(call, Request::Send(send)).await?)
    }

    /// The task when its turn is over, or when `patience` is.
    pub(super) async fn wait(self, id: &str, patience: Duration) -> Result<Progress, Error> {
        let (call, task) =
            (self.frontend.call_to(self.incoming, Target::Default)?, TaskRequest::new(id));
        let _stream = self.incoming.visit.caller()?.open_stream()?;
        // A task that has ended has no stream, and the get says what else may be wrong.
        if let Ok(Answer { body: Body::Stream(items), .. }) =
            self.frontend.dispatch(&call, Request::Subscribe(task.clone())).await
        {
            let is_over = items.any(async |item| {
                item.is_ok_and(|(_, item)| item.state().is_some_and(TaskState::ends_turn))
            });
            let _ = tokio::time::timeout(patience, is_over).await;
        }
        self.progress(Request::Get(task)).await
    }

    pub(super) async fn cancel(self, id: &str) -> Result<Progress, Error> {
        self.progress(Request::Cancel(TaskRequest::new(id))).await
    }

    pub(super) async fn one(self, request: Request) -> Result<Response, Error> {
        only(
            self.frontend
                .dispatch(&self.frontend.call_to(self.incoming, Target::Default)?, request)
                .await?,
        )
    }

    async fn progress(self, request: Request) -> Result<Progress, Error> {
        let Response::Task(task) = self.one(request).await? else { return Err(unfit()) };
        // Another node's task has no record here.
        let agent = self
            .frontend
            .store
            .summary(&task.id)
            .await?
            .map_or("the agent".into(), |it| it.record.agent);
        let limit = config::bytes(self.frontend.config.delegation.max_answer_size);
        Ok(Progress {
            answer: cut(answer(&task), limit),
            state: task.status.state,
            id: task.id,
            agent,
        })
    }
}

pub(super) fn only(answer: Answer) -> Result<Response, Error> {
    if let Body::One(response) = answer.body { Ok(*response) } else { Err(unfit()) }
}

fn unfit() -> Error {
    ErrorKind::Internal.because("the answer does not fit the call")
}

/// Agents answer in artifacts, in the status, or in both. A question or a failure is in the status.
fn answer(task: &Task) -> String {
    let made: Vec<_> = task.artifacts.iter().map(|artifact| plain(&artifact.parts, "")).collect();
    let (made, said) = (
        made.join("\n"),
        task.status.message.as_ref().map(|it| plain(&it.parts, "\n")).unwrap_or_default(),
    );
    let earlier = task
        .history
        .last()
        .filter(|it| it.role == Role::Agent)
        .map(|it| plain(&it.parts, "\n"))
        .unwrap_or_default();
    let choices = match task.status.state {
        TaskState::Completed => vec![made, said, earlier],
        state if state.is_interrupted() => vec![format!("{made}\n{said}")],
        _ => vec![said],
    };
    choices.iter().map(|text| text.trim()).find(|text| !text.is_empty()).unwrap_or_default().into()
}

/// An answer goes into a model's context.
fn cut(answer: String, limit: usize) -> String {
    let (size, kept) = (answer.len(), &answer[..answer.floor_char_boundary(limit)]);
    if size <= limit {
        return answer;
    }
    format!("{kept}\n[Cut at delegation.max_answer_size. The task has all {size} bytes.]")
}

/// `gap` goes between texts. Those of an artifact are the pieces of one stream.
fn plain(parts: &[Part], gap: &str) -> String {
    let line = |part: &Part| match &part.content {
        Content::Text(text) => format!("{text}{gap}"),
        Content::Data(data) => format!("\n{}\n", data.as_str()),
        Content::Url(url) => format!("\n{url}\n"),
        Content::Raw(bytes) => format!(
            "\n[file {} ({}, {} bytes), kept in the task]\n",
            part.filename,
            part.media_type,
            bytes.len()
        ),
    };
    parts.iter().map(line).collect()
}
