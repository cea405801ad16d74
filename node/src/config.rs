//! The config file. `docs/configuration.md` describes each setting.
//!
//! Each part of the node declares its own tables, and [`parts`] hands it what it goes by.

mod allow;
mod check;
mod file;
mod invited;
mod parts;
mod paths;
mod reload;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use a2a_mesh_actors::budgets::Budget;
use a2a_mesh_actors::membership::signatures::Invited;
use a2a_mesh_actors::settings::{self, Breaker, Push, Quorum, Retry, Routing, Tasks};
use a2a_mesh_actors::tables;
use a2a_mesh_admin::AdminConfig;
use a2a_mesh_audit::AuditConfig;
use a2a_mesh_backends::AgentConfig;
use a2a_mesh_common::settings::{Limits, Outbound, Secret};
use a2a_mesh_frontend::settings::{CallerConfig, Card, Delegation, IssuerConfig, Plugin, Server};
use a2a_mesh_network::MeshConfig;
use serde::Deserialize;
use url::Url;

use crate::otlp::Tracing;
use crate::telemetry::Log;

tables! {
    Config {
        node: Node = Node::default(),
        store: Store = Store::default(),
        server: Server = Server::default(),
        card: Card = Card::default(),
        admin: AdminConfig = AdminConfig::default(),
        mesh: MeshConfig = MeshConfig::default(),
        discovery: Discovery = Discovery::default(),
        routing: Routing = Routing::default(),
        breaker: Breaker = Breaker::default(),
        retry: Retry = Retry::default(),
        tasks: Tasks = Tasks::default(),
        limits: Limits = Limits::default(),
        push: Push = Push::default(),
        outbound: Outbound = Outbound::default(),
        delegation: Delegation = Delegation::default(),
        plugin: Plugin = Plugin::default(),
        audit: AuditConfig = AuditConfig::default(),
        log: Log = Log::default(),
        tracing: Tracing = Tracing::default(),
        issuers: Vec<IssuerConfig> = Vec::new(),
        budgets: Vec<Budget> = Vec::new(),
        callers: Vec<CallerConfig> = Vec::new(),
        agents: Vec<AgentConfig> = Vec::new(),
        aliases: Vec<Alias> = Vec::new(),
        /// The file's folder, which relative paths start from.
        #[serde(skip)]
        folder: PathBuf = PathBuf::from("."),
        #[serde(skip)]
        file: Option<PathBuf> = None,
        /// What the node's certificate says, once that is known.
        #[serde(skip)]
        invited: Option<Invited> = None,
    }

    Node {
        name: String = rustix::system::uname().nodename().to_string_lossy().into_owned(),
        zone: String = "default".into(),
        data_dir: PathBuf = "data".into(),
        #[serde(with = "humantime_serde")]
        shutdown_timeout: Duration = settings::SHUTDOWN_TIMEOUT,
        #[serde(with = "humantime_serde")]
        shutdown_delay: Duration = Duration::from_secs(3),
    }

    Store {
        /// Absent for a store in the data folder.
        url: Option<Secret> = None,
    }

    Discovery {
        activate: usize = Quorum::default().activate,
        deactivate: usize = Quorum::default().deactivate,
        #[serde(with = "humantime_serde")]
        explore_interval: Duration = Quorum::default().explore_interval,
        #[serde(with = "humantime_serde")]
        stable_interval: Duration = Quorum::default().stable_interval,
        mdns: bool = false,
        domain: Option<String> = None,
        dns_server: Option<SocketAddr> = None,
        share: bool = true,
        advertise: bool = false,
    }
}

/// A name for an outside agent, for the client commands.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Alias {
    pub(crate) name: String,
    pub(crate) url: Url,
    pub(crate) token: Option<Secret>,
}

impl Config {
    /// Whether any token would be taken.
    pub(crate) fn has_callers(&self) -> bool {
        !self.callers.is_empty() || !self.issuers.is_empty()
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.folder.join(&self.node.data_dir)
    }

    pub(crate) fn audit_path(&self) -> PathBuf {
        let configured = self.audit.path.as_ref().map(|path| self.folder.join(path));
        configured.unwrap_or_else(|| self.data_dir().join("audit.jsonl"))
    }

    pub(crate) fn default_agent(&self) -> Option<String> {
        self.routing.default_agent.clone().or_else(|| Some(self.agents.first()?.name.clone()))
    }

    pub(crate) fn routing(&self) -> Routing {
        Routing { default_agent: self.default_agent(), ..self.routing.clone() }
    }

    pub(crate) fn quorum(&self) -> Quorum {
        let Discovery { activate, deactivate, explore_interval, stable_interval, .. } =
            self.discovery;
        Quorum { activate, deactivate, explore_interval, stable_interval }
    }
}
