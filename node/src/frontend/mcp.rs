//! `/mcp`: the tools, each of which is a [delegation](super::delegation). It keeps no session.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::chain;
use a2a_mesh_actors::service::{Listed, Target};
use a2a_mesh_proto::a2a::{Content, Message, Part, TaskState};
use a2a_mesh_proto::json::{self, Json};
use a2a_mesh_proto::{Error, ErrorKind, Version};
use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http::request::Parts;
use rmcp::model::CallToolResult;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::{Value, json};

use super::delegation::{Delegation, Delegator, Progress};
use super::route::{Endpoint, Private, Route};
use super::{Frontend, Incoming, Visit, rest};
use crate::backend::{Lineage, media_type_of};
use crate::mcp::{self, SESSION, Server, ToolCall, Toolbox};

const MAX_WAIT: Duration = Duration::from_secs(240);

pub(super) async fn serve(
    frontend: &Arc<Frontend>,
    incoming: Incoming<'_>,
    body: Result<Bytes, Error>,
) -> Response {
    let body = match body.and_then(|body| frontend.json(incoming.head, body)) {
        Ok(body) => body,
        Err(error) => {
            frontend.note_refusal(incoming, "mcp", &Target::Default, &"".into(), &error);
            return rest::refusal(Version::V1, &error);
        }
    };
    let server = Server(Arc::new(Tools {
        frontend: frontend.clone(),
        head: incoming.head.clone(),
        visit: incoming.visit.clone(),
    }));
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

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Delegate {
    agent: String,
    message: String,
    conversation: Option<String>,
    wait_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AboutTask {
    task_id: String,
    wait_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SendFile {
    peer: String,
    uri: String,
    name: Option<String>,
    mime_type: Option<String>,
    text: Option<String>,
    agent_id: Option<String>,
}

#[async_trait::async_trait]
impl Toolbox for Tools {
    async fn call(&self, call: ToolCall) -> CallToolResult {
        let route = Route { target: Target::Default, endpoint: Endpoint::Private(Private::Mcp) };
        let incoming = Incoming { head: &self.head, visit: &self.visit, route: &route };
        self.run(Delegator { frontend: &self.frontend, incoming }, &call).await.unwrap_or_else(
            |error| {
                let named =
                    ["agent", "peer"].into_iter().find_map(|key| call.arguments.get(key)?.as_str());
                let operation = format!("mcp {:.32}", call.name);
                self.frontend.note_refusal(
                    incoming,
                    &operation,
                    &Target::of_tenant(named.unwrap_or_default()),
                    &"".into(),
                    &error,
                );
                mcp::failure(error)
            },
        )
    }
}

impl Tools {
    async fn run(
        &self,
        delegator: Delegator<'_>,
        call: &ToolCall,
    ) -> Result<CallToolResult, Error> {
        let arguments = json::encode(&call.arguments).into_bytes();
        let progress = match &*call.name {
            "a2a_agents" => return Ok(listing(&delegator.agents().await?)),
            "a2a_delegate" => {
                let Delegate { agent, message, conversation, wait_seconds } =
                    json::decode(&arguments, "arguments")?;
                let message = Message { parts: vec![Part::text(message)], ..Message::default() };
                return self
                    .delegate(delegator, call, (agent, message), conversation, wait_seconds)
                    .await;
            }
            "a2a_send_file" => {
                let file: SendFile = json::decode(&arguments, "arguments")?;
                return self
                    .delegate(delegator, call, (file.peer.clone(), file.message()), None, None)
                    .await;
            }
            "a2a_wait" => {
                let AboutTask { task_id, wait_seconds } = json::decode(&arguments, "arguments")?;
                delegator.wait(&task_id, self.wait(wait_seconds)).await?
            }
            "a2a_cancel" => {
                delegator
                    .cancel(&json::decode::<AboutTask>(&arguments, "arguments")?.task_id)
                    .await?
            }
            name => {
                return Err(
                    ErrorKind::MethodNotFound.because(format_args!("there is no tool {name:?}"))
                );
            }
        };
        Ok(report(&progress, None))
    }

    async fn delegate(
        &self,
        delegator: Delegator<'_>,
        call: &ToolCall,
        (agent, message): (String, Message),
        conversation: Option<String>,
        wait_seconds: Option<f64>,
    ) -> Result<CallToolResult, Error> {
        let session = call.meta.get(SESSION).and_then(Value::as_str).map(String::from);
        let named = session.or(conversation).filter(|name| !name.is_empty());
        // A default that all of a host's chats shared would let one chat answer another's question.
        let fresh = named.is_none().then(|| format!("{:016x}", rand::random::<u64>()));
        let conversation = named.or(fresh.clone()).unwrap_or_default();
        let stated = || {
            let chain = call.meta.get(chain::KEY).and_then(|chain| Vec::deserialize(chain).ok());
            Lineage { chain: chain.unwrap_or_default(), traceparent: None }
        };
        let lineage = self.frontend.sessions.lineage(&conversation).unwrap_or_else(stated);
        let id = delegator.send(Delegation { agent, conversation, message, lineage }).await?;
        Ok(report(&delegator.wait(&id, self.wait(wait_seconds)).await?, fresh))
    }

    fn wait(&self, seconds: Option<f64>) -> Duration {
        let asked =
            seconds.map(|it| Duration::from_secs_f64(it.clamp(0.0, MAX_WAIT.as_secs_f64())));
        asked.unwrap_or(self.frontend.config.delegation.wait)
    }
}

impl SendFile {
    fn message(self) -> Message {
        let in_url =
            || Some(url::Url::parse(&self.uri).ok()?.path_segments()?.next_back()?.to_owned());
        let filename = self.name.clone().or_else(in_url).unwrap_or_default();
        let file = Part {
            filename,
            media_type: self.mime_type.unwrap_or_default(),
            ..Part::new(Content::Url(self.uri))
        };
        let file = Part { media_type: media_type_of(&file), ..file };
        let parts = self
            .text
            .filter(|text| !text.is_empty())
            .map(Part::text)
            .into_iter()
            .chain([file])
            .collect();
        Message { parts, ..Message::default() }.with_agent_id(self.agent_id.map(|id| Json::of(&id)))
    }
}

fn listing(agents: &[Listed]) -> CallToolResult {
    let line = |Listed { name, description, skills, available }: &Listed| {
        let away = if *available { "" } else { " Offline now: a task for it waits." };
        format!("- {name}: {description} Skills: {}.{away}\n", skills.join(", "))
    };
    let text = if agents.is_empty() {
        "There is no agent that you may delegate to.".into()
    } else {
        agents.iter().map(line).collect()
    };
    mcp::result(true, text, json!({ "agents": agents }))
}

/// A model sees only the text, so that has to say what to do next.
fn report(
    Progress { id, agent, state, answer }: &Progress,
    fresh: Option<String>,
) -> CallToolResult {
    let mut text = match state {
        TaskState::Completed => answer.clone(),
        state if state.is_terminal() => format!("Task {id} of {agent} is {state}. {answer}"),
        state if state.is_interrupted() => format!(
            "{answer}\n\n[Task {id} is {state}. Reply with a2a_delegate to {agent}, in the same conversation.]"
        ),
        state => format!(
            "Task {id} of {agent} is still {state}. Call a2a_wait with this task_id; do not send the message again. {answer}"
        ),
    };
    text.truncate(text.trim_end().len());
    let is_ok = !matches!(state, TaskState::Failed | TaskState::Rejected);
    let mut details = json!({ "ok": is_ok, "task_id": id, "agent": agent, "state": state.name(), "answer": answer });
    if let Some(conversation) = fresh {
        text += &format!("\n\n[To continue, pass conversation \"{conversation}\".]");
        details["conversation"] = conversation.into();
    }
    mcp::result(is_ok, text, details)
}
