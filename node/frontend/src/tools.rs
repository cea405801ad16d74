//! `/mcp`: the tools, each of which is a [delegation](super::delegation). It keeps no session.

mod arguments;
mod results;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_actors::chain;
use a2a_mesh_common::lineage::Lineage;
use a2a_mesh_proto::a2a::Message;
use a2a_mesh_proto::{Error, ErrorKind, Version, json};
use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::request::Parts;
use rmcp::model::CallToolResult;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::Value;

use self::arguments::{AboutTask, Agents, Answer, Delegate, SendFile, Tasks, given};
use self::results::Conversation;
use super::delegation::{Delegation, Delegator, Search};
use super::{Frontend, Incoming, Visit, rest};
use crate::mcp::{self, SESSION, Server, Status, ToolCall, Toolbox};

const MAX_WAIT: Duration = Duration::from_secs(240);

pub(super) async fn serve(
    frontend: &Arc<Frontend>,
    incoming: Incoming<'_>,
    body: Result<Bytes, Error>,
) -> Response {
    let body = match body.and_then(|body| frontend.json(incoming.head, body)) {
        Ok(body) => body,
        Err(error) => {
            frontend.note_refusal(
                incoming.head,
                incoming.visit.name(),
                "mcp",
                &Target::Default,
                &"".into(),
                &error,
            );
            return rest::refusal(Version::V1, &error);
        }
    };
    let server = Server(Arc::new(Tools {
        frontend: frontend.clone(),
        head: incoming.head.clone(),
        visit: incoming.visit.clone(),
    }));
    // The answer is JSON, unless a progress notification comes first.
    // The caller, its Host and the body's size have been checked by the node's own rules.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(usize::MAX)
        .disable_allowed_hosts();
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    service
        .handle(http::Request::from_parts(incoming.head.clone(), Body::from(body)))
        .await
        .map(Body::new)
}

struct Tools {
    frontend: Arc<Frontend>,
    head: Parts,
    visit: Visit,
}

#[async_trait::async_trait]
impl Toolbox for Tools {
    async fn call(&self, call: ToolCall, status: &Status) -> CallToolResult {
        let incoming = Incoming { head: &self.head, visit: &self.visit, target: &Target::Default };
        let mut work = std::pin::pin!(self.run(
            Delegator { frontend: &self.frontend, incoming },
            &call,
            status
        ));
        // A host gives up on a call that shows no progress, so the status is repeated.
        let result = loop {
            match tokio::time::timeout(self.frontend.settings.server.heartbeat, &mut work).await {
                Ok(result) => break result,
                Err(_) => status.send_modify(|_| {}),
            }
        };
        result.unwrap_or_else(|error| {
            let named =
                ["agent", "peer"].into_iter().find_map(|key| call.arguments.get(key)?.as_str());
            let operation = format!("mcp {:.32}", call.name);
            self.frontend.note_refusal(
                incoming.head,
                incoming.visit.name(),
                &operation,
                &Target::of_tenant(named.unwrap_or_default()),
                &"".into(),
                &error,
            );
            mcp::failure(error)
        })
    }
}

impl Tools {
    async fn run(
        &self,
        delegator: Delegator<'_>,
        call: &ToolCall,
        status: &Status,
    ) -> Result<CallToolResult, Error> {
        let arguments = json::encode(&call.arguments).into_bytes();
        let (id, wait_seconds, conversation) = match &*call.name {
            "a2a_agents" => {
                let Agents { query } = json::decode(&arguments, "arguments")?;
                let query = query.unwrap_or_default();
                return Ok(results::agents(&delegator.agents(&query).await?, &query));
            }
            "a2a_tasks" => {
                let tasks: Tasks = json::decode(&arguments, "arguments")?;
                let search = Search {
                    state: tasks.state()?,
                    conversation: session(call).or(given(tasks.conversation)),
                    page: tasks.page.unwrap_or_default(),
                };
                return Ok(results::tasks(&delegator.tasks(search).await?));
            }
            "a2a_cancel" => {
                let AboutTask { task_id, .. } = json::decode(&arguments, "arguments")?;
                return Ok(results::task(&delegator.cancel(&task_id).await?, None));
            }
            "a2a_delegate" => {
                let Delegate { agent, message, data, metadata, conversation, wait_seconds } =
                    json::decode(&arguments, "arguments")?;
                let message = arguments::message(message, data, metadata)?;
                let (id, conversation) =
                    self.delegate(delegator, call, agent, message, conversation).await?;
                (id, wait_seconds, conversation)
            }
            "a2a_send_file" => {
                let file: SendFile = json::decode(&arguments, "arguments")?;
                let (id, conversation) =
                    self.delegate(delegator, call, file.peer.clone(), file.message(), None).await?;
                (id, None, conversation)
            }
            "a2a_answer" => {
                let Answer { task_id, message, data, metadata, wait_seconds } =
                    json::decode(&arguments, "arguments")?;
                let message = arguments::message(message, data, metadata)?;
                let lineage = self.lineage(call, &session(call).unwrap_or_default());
                (delegator.answer(&task_id, message, lineage).await?, wait_seconds, None)
            }
            "a2a_wait" => {
                let AboutTask { task_id, wait_seconds } = json::decode(&arguments, "arguments")?;
                (task_id, wait_seconds, None)
            }
            name => {
                return Err(
                    ErrorKind::MethodNotFound.because(format_args!("there is no tool {name:?}"))
                );
            }
        };
        let progress = delegator.wait(&id, self.wait(wait_seconds), status).await?;
        Ok(results::task(&progress, conversation.as_ref()))
    }

    /// Gives the task's id, and its conversation unless the host names that.
    async fn delegate(
        &self,
        delegator: Delegator<'_>,
        call: &ToolCall,
        agent: String,
        message: Message,
        named: Option<String>,
    ) -> Result<(String, Option<Conversation>), Error> {
        let session = session(call);
        let named = given(named);
        let is_new = named.is_none();
        // A default that all of a host's chats shared would let one chat answer another's question.
        let name = named.unwrap_or_else(|| format!("{:016x}", rand::random::<u64>()));
        let conversation = session.clone().unwrap_or_else(|| name.clone());
        let lineage = self.lineage(call, &conversation);
        let id = delegator
            .send(Delegation { agent: agent.clone(), conversation, message, lineage })
            .await?;
        Ok((id, session.is_none().then_some(Conversation { name, agent, is_new })))
    }

    /// That of the turn which this node runs in the conversation, or else what the host states.
    fn lineage(&self, call: &ToolCall, conversation: &str) -> Lineage {
        self.frontend.sessions.lineage(conversation).unwrap_or_else(|| {
            let chain = call.meta.get(chain::KEY).and_then(|chain| Vec::deserialize(chain).ok());
            Lineage { chain: chain.unwrap_or_default(), traceparent: None }
        })
    }

    fn wait(&self, seconds: Option<f64>) -> Duration {
        let asked =
            seconds.map(|it| Duration::from_secs_f64(it.clamp(0.0, MAX_WAIT.as_secs_f64())));
        asked.unwrap_or(self.frontend.settings.delegation.wait)
    }
}

fn session(call: &ToolCall) -> Option<String> {
    given(call.meta.get(SESSION).and_then(Value::as_str).map(String::from))
}
