//! The tables of the config that the A2A listener goes by.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use a2a_mesh_actors::settings::Breaker;
use a2a_mesh_actors::tables;
use a2a_mesh_common::media::MediaTypes;
use a2a_mesh_common::settings::{Limits, Secret};
use a2a_mesh_common::source::TrustedProxies;
use a2a_mesh_common::tls::Tls;
use a2a_mesh_common::web_page;
use a2a_mesh_proto::FileBytes;
use bytesize::ByteSize;
use serde::Deserialize;
use url::Url;

pub struct Settings {
    pub server: Server,
    pub card: Card,
    pub delegation: Delegation,
    pub plugin: Plugin,
    pub callers: Vec<CallerConfig>,
    pub limits: Limits,
    /// The plugin's metrics show its thresholds.
    pub breaker: Breaker,
    /// The config's, which relative paths start from.
    pub folder: PathBuf,
    pub node_name: String,
    /// The node's name, if it is an invited one.
    pub invited_as: Option<String>,
}

tables! {
    pub Server {
        listen: SocketAddr = (Ipv4Addr::LOCALHOST, 18800).into(),
        grpc_listen: Option<SocketAddr> = None,
        public_url: Option<Url> = None,
        grpc_public_address: Option<String> = None,
        anonymous: bool = false,
        #[serde(with = "humantime_serde")]
        heartbeat: Duration = Duration::from_secs(15),
        #[serde(with = "humantime_serde")]
        card_max_age: Duration = Duration::from_secs(60),
        file_bytes: FileBytes = FileBytes::Raw,
        tls: Option<Tls> = None,
        media_types: MediaTypes = MediaTypes::default(),
        forward_headers: Vec<String> = Vec::new(),
        trusted_proxies: TrustedProxies = TrustedProxies::default(),
    }

    pub Card {
        name: String = String::new(),
        description: String = String::new(),
    }

    pub Delegation {
        allow: Vec<String> = vec!["*".into()],
        #[serde(with = "humantime_serde")]
        wait: Duration = Duration::from_secs(45),
        max_per_minute: u32 = 60,
        max_answer_size: ByteSize = ByteSize::kib(64),
    }

    pub Plugin {
        metrics_path: String = "/a2a/metrics".into(),
        metrics_auth: MetricsAuth = MetricsAuth::Bearer,
        grpc_in_card: bool = false,
        peers: BTreeMap<String, String> = BTreeMap::new(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MetricsAuth {
    Bearer,
    None,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CallerConfig {
    pub name: String,
    token: Option<Secret>,
    #[serde(default)]
    tokens: Vec<Secret>,
    pub file_bytes: Option<FileBytes>,
    pub max_requests_per_minute: Option<NonZeroU32>,
}

impl CallerConfig {
    pub fn tokens(&self) -> impl Iterator<Item = &Secret> {
        self.token.iter().chain(&self.tokens)
    }
}

impl Server {
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    /// Whether other machines can reach it.
    pub fn is_exposed(&self) -> bool {
        let mut listeners = [self.listen].into_iter().chain(self.grpc_listen);
        self.public_url
            .as_ref()
            .is_some_and(|url| !web_page::is_local(url.host_str().unwrap_or_default()))
            || listeners.any(|address| !address.ip().is_loopback())
    }
}
