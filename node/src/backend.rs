//! The ways in which a node drives an agent.

mod a2a;
mod command;
mod configured;
mod echo;
mod links;
mod openclaw;

use std::sync::Arc;

use a2a_mesh_actors::agent::Agent;
use a2a_mesh_actors::backend::Backend;
use url::Url;

pub(crate) use self::a2a::{INCOMPLETE, client};
pub(crate) use self::command::{CHAIN_VARIABLE, TRACE_VARIABLE, safe_name};
use self::configured::Configured;
pub(crate) use self::links::{media_type, media_type_of};
pub(crate) use self::openclaw::{Lineage, Sessions};
use crate::config::{AgentConfig, Config, Kind};
use crate::screen::Screen;

/// What all of a node's backends share.
#[derive(Clone)]
pub(crate) struct Backends {
    pub(crate) screen: Arc<Screen>,
    pub(crate) tls: rustls::ClientConfig,
    pub(crate) sessions: Sessions,
}

impl Backends {
    pub(crate) fn backend(
        &self,
        agent: &AgentConfig,
        config: &Config,
    ) -> anyhow::Result<Arc<dyn Backend>> {
        let inner: Arc<dyn Backend> = match (agent.kind, &agent.card_url) {
            (_, Some(url)) => {
                Arc::new(a2a::A2a::new(agent, client(agent, url, config, &self.tls)?))
            }
            (Some(Kind::Command), _) => {
                Arc::new(command::Command::new(agent, config, &self.screen.files)?)
            }
            (Some(Kind::OpenClaw), _) => Arc::new(openclaw::OpenClaw::new(agent, config, self)?),
            _ => Arc::new(echo::Echo),
        };
        let skills = agent.skills.iter().map(|skill| skill.0.clone()).collect();
        Ok(Arc::new(Configured { inner, screen: self.screen.clone(), skills }))
    }

    pub(crate) fn agent(&self, agent: &AgentConfig, config: &Config) -> anyhow::Result<Agent> {
        Ok(Agent::new(agent.settings(config), self.backend(agent, config)?))
    }

    /// An agent that DNS-SD has found.
    pub(crate) fn discovered(
        &self,
        name: &str,
        card_url: &Url,
        config: &Config,
    ) -> anyhow::Result<Agent> {
        let (name, card_url, share) = (name.into(), Some(card_url.clone()), config.discovery.share);
        self.agent(
            &AgentConfig { name, card_url, share, discovered: true, ..AgentConfig::default() },
            config,
        )
    }
}
