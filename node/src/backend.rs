//! The ways in which a node drives an agent.

mod a2a;
mod command;
mod echo;
mod links;

use std::path::Path;
use std::sync::Arc;

use a2a_mesh_actors::agent::Agent;
use a2a_mesh_actors::backend::Backend;
use url::Url;

pub(crate) use self::command::safe_name;
pub(crate) use self::links::media_type;
use crate::config::{AgentConfig, Config, Kind};
use crate::guard::Guard;

/// `work` is where commands get their folders, and `files` guards what is fetched for them.
pub(crate) fn agent(
    agent: &AgentConfig,
    config: &Config,
    work: &Path,
    files: &Guard,
) -> anyhow::Result<Agent> {
    let backend: Arc<dyn Backend> = match (agent.kind, &agent.card_url) {
        (Some(Kind::A2a), Some(url)) => Arc::new(a2a::A2a::new(agent, url, config)?),
        (Some(Kind::Command), _) => Arc::new(command::Command::new(agent, config, work, files)?),
        _ => Arc::new(echo::Echo),
    };
    Ok(Agent::new(agent.settings(config), backend))
}

/// An agent that DNS-SD has found.
pub(crate) fn discovered(name: &str, card_url: &Url, config: &Config) -> anyhow::Result<Agent> {
    let agent = AgentConfig {
        name: name.into(),
        share: config.discovery.share,
        discovered: true,
        ..AgentConfig::default()
    };
    Ok(Agent::new(agent.settings(config), Arc::new(a2a::A2a::new(&agent, card_url, config)?)))
}
