//! An OpenClaw agent, over its gateway's WebSocket.

mod device;
mod gateway;
mod history;
mod prompt;
mod reply;
mod run;
mod subagents;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::backend::{Backend, Job, Report, Reports};
use a2a_mesh_common::lineage::{Lineage, OpenClawSessions};
use a2a_mesh_common::screen::TRACEPARENT;
use a2a_mesh_common::settings::{ConfigError, byte_count};
use a2a_mesh_proto::a2a::{AgentCard, Message};
use a2a_mesh_proto::event::Turn;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::gateway::Gateway;
use self::reply::Media;
use super::Backends;
use crate::AgentConfig;

const DEFAULT_AGENT: &str = "main";
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A gateway takes minutes to start, and only then resumes its runs.
const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(600);
/// Tells this backend's runs from those of the gateway's other clients.
const RUN_PREFIX: &str = "a2a-";

pub(super) struct OpenClaw(Arc<Agent>);

struct Agent {
    gateway: Gateway,
    id: String,
    /// The others that a message may select.
    selectable: Vec<String>,
    has_legacy_keys: bool,
    media: Media,
    poll_interval: Duration,
    lost_after: Duration,
    sessions: OpenClawSessions,
}

/// How the gateway knows a turn. Its JSON form is stored: add optional fields, and rename none.
#[derive(Clone, Serialize, Deserialize)]
struct Handle {
    run: String,
    session: String,
    /// A gateway that has restarted since resumes the turn under a run id of its own.
    boot: String,
    lineage: Lineage,
    /// The notes on files that did not reach the agent. They follow the answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    left_out: Vec<String>,
}

impl OpenClaw {
    pub(super) fn new(agent: &AgentConfig, shared: &Backends) -> Result<Self, ConfigError> {
        let settings = &shared.settings;
        Ok(Self(Arc::new(Agent {
            gateway: Gateway::new(agent, settings, &shared.tls)?,
            id: agent.agent_id.as_deref().unwrap_or(DEFAULT_AGENT).to_lowercase(),
            selectable: agent.agent_ids.iter().map(|id| id.to_lowercase()).collect(),
            has_legacy_keys: agent.legacy_session_keys,
            media: Media {
                folder: agent.media_dir.as_ref().map(|folder| settings.folder.join(folder)),
                max_bytes: byte_count(settings.limits.max_file_size),
            },
            poll_interval: agent.poll_interval.unwrap_or(DEFAULT_POLL_INTERVAL),
            lost_after: agent.lost_after.unwrap_or(DEFAULT_LOST_AFTER),
            sessions: shared.sessions.clone(),
        })))
    }
}

impl Agent {
    fn selected_by(&self, message: &Message) -> Result<String, String> {
        let Some(id) = message.agent_id().map(|id| id.to_lowercase()).filter(|id| *id != self.id)
        else {
            return Ok(self.id.clone());
        };
        // It becomes a field of the session's key.
        let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if !is_plain || !self.selectable.iter().any(|listed| listed == "*" || *listed == id) {
            return Err(format!("message.agentId {id:.64} is not in this agent's agent_ids"));
        }
        Ok(id)
    }
}

#[async_trait]
impl Backend for OpenClaw {
    fn run(&self, job: Job, turn: Turn) -> Reports {
        let id = match self.0.selected_by(&turn.message) {
            Ok(id) => id,
            Err(why) => return stream::iter([Report::Invalid(why)]).boxed(),
        };
        let conversation =
            if self.0.has_legacy_keys { &turn.message.context_id } else { &job.context };
        let handle = Handle {
            run: format!("{RUN_PREFIX}{}-{}", job.task, job.turn),
            // The gateway puts keys in lower case.
            session: format!("agent:{id}:a2a:{conversation}").to_lowercase(),
            boot: String::new(),
            left_out: Vec::new(),
            lineage: Lineage {
                chain: job.chain.clone(),
                traceparent: turn.headers.get(TRACEPARENT).cloned(),
            },
        };
        run::follow(self.0.clone(), job, handle, Some((id, turn.message)))
    }

    fn reattach(&self, job: Job) -> Reports {
        match job.handle.as_deref().map(serde_json::from_str) {
            Some(Ok(handle)) => run::follow(self.0.clone(), job, handle, None),
            _ => {
                stream::iter([Report::Lost("the turn was given to another kind of backend".into())])
                    .boxed()
            }
        }
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        let listed = self
            .0
            .gateway
            .link()
            .await?
            .call("agents.list", json!({}))
            .await
            .map_err(|why| format!("the gateway does not list its agents: {why}"))?;
        let ids: Vec<_> = listed["agents"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["id"].as_str())
            .collect();
        if !ids.contains(&&*self.0.id) {
            return Err(format!(
                "the gateway has no agent {:?}; set agent_id to one of: {}",
                self.0.id,
                ids.join(", ")
            ));
        }
        Ok(AgentCard {
            description: "An OpenClaw agent.".into(),
            default_input_modes: ["text/plain", "application/json", "image/*", "*/*"]
                .map(Into::into)
                .into(),
            ..AgentCard::default()
        })
    }
}
