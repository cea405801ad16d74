//! What follows from the config alone. Making it reads every secret, and changes nothing.

use std::sync::Arc;

use a2a_mesh_actors::agent::Agent;
use rustls::ServerConfig;

use crate::admin::Tokens;
use crate::backend::Backends;
use crate::config::Config;
use crate::frontend::Callers;
use crate::guard::{Guard, Redirects};
use crate::mesh::{self, MeshSecret};
use crate::screen::Screen;
use crate::webhooks::HttpWebhooks;
use crate::{http_client, tls};

pub(crate) struct Parts {
    pub(super) secret: Option<MeshSecret>,
    pub(crate) backends: Backends,
    pub(super) discovered: Guard,
    pub(super) webhooks: HttpWebhooks,
    pub(super) reloadable: Reloadable,
}

/// What SIGHUP replaces.
pub(super) struct Reloadable {
    pub(super) callers: Callers,
    pub(super) tokens: Tokens,
    pub(super) agents: Vec<Agent>,
    pub(super) certificate: Option<Arc<ServerConfig>>,
}

impl Parts {
    pub(crate) fn new(config: &Config) -> anyhow::Result<Self> {
        let (tls, outbound) = (tls::client(config)?, &config.outbound);
        let guard = |setting, list, redirects| {
            Guard::new(setting, Clone::clone(list), redirects, http_client::builder(&tls))
        };
        let screen = Arc::new(Screen::new(
            config,
            guard("outbound.files", &outbound.files, Redirects::Any)?,
        ));
        let webhooks = guard("outbound.webhooks", &outbound.webhooks, Redirects::SameRequest)?;
        let backends = Backends { screen, tls: tls.clone(), sessions: Default::default() };
        Ok(Self {
            secret: MeshSecret::of(config)?,
            discovered: guard("outbound.agents", &outbound.agents, Redirects::SameRequest)?,
            webhooks: HttpWebhooks { guard: webhooks, timeout: config.push.timeout },
            reloadable: Reloadable::new(config, &backends, None)?,
            backends,
        })
    }
}

impl Reloadable {
    pub(super) fn new(
        config: &Config,
        backends: &Backends,
        earlier: Option<&Callers>,
    ) -> anyhow::Result<Self> {
        let agents = config.agents.iter().map(|agent| backends.agent(agent, config));
        let agents = agents.collect::<Result<Vec<_>, _>>()?;
        mesh::check_record_size(&agents)?;
        Ok(Self {
            callers: Callers::new(config, earlier)?,
            tokens: Tokens::new(config)?,
            agents,
            certificate: tls::server(config)?,
        })
    }
}
