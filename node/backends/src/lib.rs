//! The ways in which a node drives an agent. Each implements [`Backend`].

mod a2a;
mod acp;
mod command;
mod configured;
mod confine;
mod credentials;
mod downloads;
mod echo;
mod links;
mod openai;
mod openclaw;
mod program;
mod registrations;
mod settings;
mod status;

use std::sync::{Arc, OnceLock};

use a2a_mesh_actors::agent::Agent;
use a2a_mesh_actors::backend::Backend;
use a2a_mesh_client::Client;
use a2a_mesh_common::lineage::OpenClawSessions;
use a2a_mesh_common::screen::Screen;
use a2a_mesh_common::settings::{ConfigError, byte_count};
use a2a_mesh_common::signer::Signer;
use url::Url;

pub use self::a2a::INCOMPLETE;
pub use self::acp::Processes;
pub use self::command::{CHAIN_VARIABLE, TRACE_VARIABLE, safe_name};
use self::configured::Configured;
pub use self::confine::{Means, enter_if_asked};
use self::downloads::Downloads;
pub use self::openai::{HISTORY, ModelServer};
pub use self::registrations::{Registration, RegistrationError, Registrations};
pub use self::settings::{AgentConfig, Kind, RegisterConfig, Settings, Tool};

/// What all of a node's backends share.
#[derive(Clone)]
pub struct Backends {
    pub settings: Settings,
    pub screen: Arc<Screen>,
    pub tls: rustls::ClientConfig,
    pub sessions: OpenClawSessions,
    /// This and the next outlast the backends, which a reload replaces.
    pub processes: Processes,
    pub registrations: Arc<Registrations>,
    /// Set once the node has its key.
    pub signer: Arc<OnceLock<Signer>>,
}

impl Backends {
    pub fn backend(&self, agent: &AgentConfig) -> Result<Arc<dyn Backend>, ConfigError> {
        let kind =
            agent.kind.ok_or_else(|| ConfigError(format!("agent {} needs a kind", agent.name)))?;
        let inner: Arc<dyn Backend> = match kind {
            Kind::A2a => match settings::PoolSettings::of(agent).map_err(|it| agent.fault(it))? {
                Some(settings) => Arc::new(a2a::Pool::new(agent, settings, self)?),
                None => Arc::new(a2a::A2a::new(agent, self.client(agent)?, &self.signer)),
            },
            Kind::Acp => Arc::new(acp::Acp::new(agent, self)?),
            Kind::Command => {
                Arc::new(command::Command::new(agent, &self.settings, self.downloads())?)
            }
            Kind::OpenClaw => Arc::new(openclaw::OpenClaw::new(agent, self)?),
            Kind::OpenAi => {
                Arc::new(openai::OpenAi::new(agent, self.model_server(agent)?, self.downloads())?)
            }
            Kind::Echo => Arc::new(echo::Echo),
        };
        let skills = agent.skills.iter().map(|skill| skill.0.clone()).collect();
        Ok(Arc::new(Configured {
            inner,
            screen: self.screen.clone(),
            skills,
            hidden_skills: agent.hide_skills.clone(),
        }))
    }

    pub fn agent(&self, agent: &AgentConfig) -> Result<Agent, ConfigError> {
        Ok(Agent::new(agent.settings(&self.settings), self.backend(agent)?))
    }

    /// An agent that DNS-SD has found.
    pub fn discovered(
        &self,
        name: &str,
        card_url: &Url,
        share: bool,
    ) -> Result<Agent, ConfigError> {
        self.agent(&AgentConfig {
            name: name.into(),
            kind: Some(Kind::A2a),
            card_url: Some(card_url.clone()),
            share,
            discovered: true,
            ..AgentConfig::default()
        })
    }

    /// The client through which an `a2a` agent is called.
    pub fn client(&self, agent: &AgentConfig) -> Result<Arc<Client>, ConfigError> {
        let settings = a2a::client_settings(agent, agent.card_url.clone(), self)?;
        Client::new(settings).map_err(|error| agent.fault(&format!("has no client: {error}")))
    }

    /// Starts an `acp` agent's program in a scratch folder, opens a session, and says who answered.
    pub async fn try_session(&self, agent: &AgentConfig) -> Result<String, String> {
        acp::Acp::try_session(agent, self.clone()).await
    }

    /// The server of an `openai` agent.
    pub fn model_server(&self, agent: &AgentConfig) -> Result<ModelServer, ConfigError> {
        ModelServer::new(agent, &self.settings.folder, &self.tls)
    }

    fn downloads(&self) -> Downloads {
        let max_file_bytes = byte_count(self.settings.limits.max_file_size);
        Downloads { guard: self.screen.files.clone(), max_file_bytes }
    }

    /// What confinement keeps a `command` agent from doing in its own working folder, and the cure.
    pub fn hindrance(&self, agent: &AgentConfig) -> Option<&'static str> {
        let working_dir = agent.working_dir(&self.settings.folder);
        confine::Plan::new(&self.settings, Some(&working_dir)).ok()?.hindrance()
    }
}
