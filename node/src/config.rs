//! The settings of a node. `docs/configuration.md` describes each one.

pub(crate) mod addresses;
mod agent;
mod allow;
mod check;
mod file;
mod invited;
mod media_types;
mod paths;
mod reload;
mod secret;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use a2a_mesh_actors::settings::{self, Breaker, Quorum, Retry, Routing, Tasks};
use a2a_mesh_actors::tables;
use a2a_mesh_proto::FileBytes;
use bytesize::ByteSize;
use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use serde::Deserialize;
use url::Url;

pub(crate) use self::agent::{AgentConfig, Kind};
pub(crate) use self::check::{agent_name, check_agent_name, check_label};
pub(crate) use self::file::{ConfigError, read_text};
pub(crate) use self::media_types::MediaTypes;
pub(crate) use self::secret::Secret;
use crate::guard::AllowList;
use crate::mesh::Invited;
use crate::source::TrustedProxies;
use crate::web_page;

const MINUTE: Duration = Duration::from_secs(60);

tables! {
    Config {
        node: Node = Node::default(),
        server: Server = Server::default(),
        card: Card = Card::default(),
        admin: Admin = Admin::default(),
        mesh: Mesh = Mesh::default(),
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
        audit: Audit = Audit::default(),
        log: Log = Log::default(),
        callers: Vec<Caller> = Vec::new(),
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
    }

    Server {
        listen: SocketAddr = (Ipv4Addr::LOCALHOST, 18800).into(),
        grpc_listen: Option<SocketAddr> = None,
        public_url: Option<Url> = None,
        grpc_public_address: Option<String> = None,
        anonymous: bool = false,
        #[serde(with = "humantime_serde")]
        heartbeat: Duration = Duration::from_secs(15),
        #[serde(with = "humantime_serde")]
        card_max_age: Duration = MINUTE,
        file_bytes: FileBytes = FileBytes::Raw,
        tls: Option<Tls> = None,
        media_types: MediaTypes = MediaTypes::default(),
        forward_headers: Vec<String> = Vec::new(),
        trusted_proxies: TrustedProxies = TrustedProxies::default(),
    }

    Card {
        name: String = String::new(),
        description: String = String::new(),
    }

    Admin {
        listen: SocketAddr = (Ipv4Addr::LOCALHOST, 18802).into(),
        token: Option<Secret> = None,
        metrics_token: Option<Secret> = None,
        public_address: Option<String> = None,
    }

    Mesh {
        secret: Option<Secret> = None,
        #[serde(deserialize_with = "addresses::list")]
        listen: Vec<Multiaddr> = {
            let any = Multiaddr::from(Ipv4Addr::UNSPECIFIED);
            let quic = any.clone().with(Protocol::Udp(18803)).with(Protocol::QuicV1);
            vec![quic, any.with(Protocol::Tcp(18803))]
        },
        #[serde(deserialize_with = "addresses::list")]
        bootstrap: Vec<Multiaddr> = Vec::new(),
        #[serde(deserialize_with = "addresses::list")]
        advertise: Vec<Multiaddr> = Vec::new(),
        mdns: bool = true,
        behind_nat: Option<bool> = None,
        relay: bool = true,
        hole_punching: bool = true,
        #[serde(with = "humantime_serde")]
        suspect_timeout: Duration = settings::SUSPECT_TIMEOUT,
        #[serde(with = "humantime_serde")]
        forget_after: Duration = settings::FORGET_AFTER,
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

    Limits {
        max_body_size: ByteSize = ByteSize::mib(16),
        max_file_size: ByteSize = ByteSize::mib(10),
        max_task_size: ByteSize = ByteSize::mib(64),
        max_json_depth: usize = 64,
        max_active_tasks: usize = settings::MAX_ACTIVE_TASKS,
        max_parts: usize = 256,
        max_history: usize = 1000,
        max_hops: usize = 8,
        max_connections: u32 = 30_000,
        max_streams_per_caller: u32 = 10_000,
        max_requests_per_minute: u32 = 60_000,
        max_strangers_per_minute: u32 = 6_000,
        #[serde(with = "humantime_serde")]
        header_timeout: Duration = Duration::from_secs(30),
        #[serde(with = "humantime_serde")]
        body_timeout: Duration = 2 * MINUTE,
        max_bytes_in_flight: ByteSize = ByteSize::gib(1),
        #[serde(with = "humantime_serde")]
        in_flight_wait: Duration = Duration::from_secs(20),
        max_peer_message_size: ByteSize = ByteSize::mib(256),
    }

    Push {
        #[serde(with = "humantime_serde")]
        timeout: Duration = Duration::from_secs(10),
        #[serde(with = "humantime_serde")]
        retry_first: Duration = Duration::from_secs(1),
        #[serde(with = "humantime_serde")]
        retry_max: Duration = 5 * MINUTE,
        decay_rate: f64 = 0.001,
        min_importance: f64 = 0.1,
    }

    Outbound {
        webhooks: AllowList = AllowList::public(),
        files: AllowList = AllowList::public(),
        agents: AllowList = AllowList::default(),
        ca_file: Option<PathBuf> = None,
    }

    Delegation {
        allow: Vec<String> = vec!["*".into()],
        #[serde(with = "humantime_serde")]
        wait: Duration = Duration::from_secs(45),
        max_per_minute: u32 = 60,
        max_answer_size: ByteSize = ByteSize::kib(64),
    }

    Plugin {
        metrics_path: String = "/a2a/metrics".into(),
        metrics_auth: MetricsAuth = MetricsAuth::Bearer,
        grpc_in_card: bool = false,
        peers: BTreeMap<String, String> = BTreeMap::new(),
    }

    Audit {
        enabled: bool = true,
        path: Option<PathBuf> = None,
        max_size: ByteSize = ByteSize::mib(64),
        keep: u16 = 5,
    }

    Log {
        level: String = "info".into(),
        format: LogFormat = LogFormat::Text,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum MetricsAuth {
    Bearer,
    None,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table like { cert = "cert.pem", key = "key.pem" }"#)]
pub(crate) struct Tls {
    pub(crate) cert: PathBuf,
    pub(crate) key: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Caller {
    pub(crate) name: String,
    token: Option<Secret>,
    #[serde(default)]
    tokens: Vec<Secret>,
    pub(crate) file_bytes: Option<FileBytes>,
    pub(crate) max_requests_per_minute: Option<NonZeroU32>,
}

impl Caller {
    pub(crate) fn tokens(&self) -> impl Iterator<Item = &Secret> {
        self.token.iter().chain(&self.tokens)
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

impl Server {
    /// Whether other machines can reach it.
    pub(crate) fn is_exposed(&self) -> bool {
        let mut listeners = [self.listen].into_iter().chain(self.grpc_listen);
        self.public_url
            .as_ref()
            .is_some_and(|url| !web_page::is_local(url.host_str().unwrap_or_default()))
            || listeners.any(|address| !address.ip().is_loopback())
    }
}

impl Config {
    pub(crate) fn data_dir(&self) -> PathBuf {
        self.folder.join(&self.node.data_dir)
    }

    pub(crate) fn audit_path(&self) -> PathBuf {
        let configured = self.audit.path.as_ref().map(|path| self.folder.join(path));
        configured.unwrap_or_else(|| self.data_dir().join("audit.jsonl"))
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.server.tls.is_some() { "https" } else { "http" }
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

/// A size setting as a length in memory.
pub(crate) fn bytes(size: ByteSize) -> usize {
    size.as_u64().try_into().unwrap_or(usize::MAX)
}
