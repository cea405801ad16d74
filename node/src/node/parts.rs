//! What follows from the config alone. Making it reads every secret, and changes nothing.

use std::sync::Arc;

use a2a_mesh_actors::agent::Agent;
use a2a_mesh_actors::membership::check_record_size;
use a2a_mesh_admin::Tokens;
use a2a_mesh_backends::Backends;
use a2a_mesh_common::guard::{Guard, Redirects};
use a2a_mesh_common::http_client;
use a2a_mesh_common::screen::Screen;
use a2a_mesh_frontend::{Callers, HttpWebhooks};
use a2a_mesh_network::MeshSecret;
use rustls::ServerConfig;

use crate::config::Config;
use crate::otlp::Otlp;

pub(crate) struct Parts {
    pub(super) secret: Option<MeshSecret>,
    pub(crate) backends: Backends,
    pub(super) discovered: Guard,
    pub(super) webhooks: HttpWebhooks,
    /// Absent if tracing is off.
    pub(crate) collector: Option<Result<Otlp, String>>,
    pub(crate) reloadable: Reloadable,
}

/// What SIGHUP replaces.
pub(crate) struct Reloadable {
    pub(crate) callers: Callers,
    pub(super) tokens: Tokens,
    pub(super) agents: Vec<Agent>,
    pub(super) certificate: Option<Arc<ServerConfig>>,
}

impl Parts {
    pub(crate) fn new(config: &Config) -> anyhow::Result<Self> {
        config.database()?;
        let tls = config.tls_client()?;
        let outbound = &config.outbound;
        let guard = |setting, list, redirects| {
            Guard::new(setting, Clone::clone(list), redirects, http_client::builder(&tls))
        };
        let screen = Arc::new(Screen::new(
            &config.limits,
            config.server.media_types.clone(),
            &config.server.forward_headers,
            guard("outbound.files", &outbound.files, Redirects::Any)?,
        ));
        let webhooks = guard("outbound.webhooks", &outbound.webhooks, Redirects::SameRequest)?;
        let backends = Backends {
            settings: config.for_backends(),
            screen,
            tls: tls.clone(),
            sessions: Default::default(),
            processes: Default::default(),
            registrations: Default::default(),
            signer: Default::default(),
        };
        Ok(Self {
            secret: config.mesh_secret()?,
            discovered: guard("outbound.agents", &outbound.agents, Redirects::SameRequest)?,
            webhooks: HttpWebhooks { guard: webhooks, timeout: config.push.timeout },
            collector: Otlp::new(&config.tracing, (&config.folder, &config.node.name), &tls)?,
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
        let agents = config.agents.iter().map(|agent| backends.agent(agent));
        let agents = agents.collect::<Result<Vec<_>, _>>()?;
        check_record_size(&agents)?;
        Ok(Self {
            callers: Callers::new(&config.for_frontend(), &backends.tls, earlier)?,
            tokens: Tokens::new(&config.for_admin())?,
            agents,
            certificate: config
                .server
                .tls
                .as_ref()
                .map(|tls| tls.server(&config.folder))
                .transpose()?,
        })
    }
}
