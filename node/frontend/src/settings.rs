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
use a2a_mesh_proto::card::OWN_SCHEMES;
use bytesize::ByteSize;
use jsonwebtoken::Algorithm;
use serde::Deserialize;
use url::Url;

pub use crate::browsers::Origin;

const DISCOVERY: &str = "/.well-known/openid-configuration";
const MAX_LEEWAY: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
pub struct Settings {
    pub server: Server,
    pub card: Card,
    pub delegation: Delegation,
    pub plugin: Plugin,
    pub callers: Vec<CallerConfig>,
    pub issuers: Vec<IssuerConfig>,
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
        cors_origins: Vec<Origin> = Vec::new(),
        trusted_proxies: TrustedProxies = TrustedProxies::default(),
    }

    pub IssuerConfig {
        name: String = String::new(),
        /// Text, since it is compared with a claim.
        url: String = String::new(),
        audience: Audience = Audience(Vec::new()),
        jwks_url: Option<Url> = None,
        jwks_file: Option<PathBuf> = None,
        subject_claim: String = "sub".into(),
        groups_claim: String = "groups".into(),
        algorithms: Vec<Algorithm> = ALGORITHMS.into(),
        scopes: Vec<String> = Vec::new(),
        #[serde(with = "humantime_serde")]
        leeway: Duration = Duration::from_secs(30),
        #[serde(with = "humantime_serde")]
        refresh_interval: Duration = Duration::from_secs(300),
        allow_http: bool = false,
        max_requests_per_minute: Option<NonZeroU32> = None,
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

/// Those with a public key. Whoever could check a token of any other could also make one.
const ALGORITHMS: [Algorithm; 9] = {
    use Algorithm::*;
    [RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384, EdDSA]
};

/// A token must be for one of these.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "OneOrMore")]
pub struct Audience(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or a list of them")]
enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl From<OneOrMore> for Audience {
    fn from(given: OneOrMore) -> Self {
        match given {
            OneOrMore::One(one) => Self(vec![one]),
            OneOrMore::More(more) => Self(more),
        }
    }
}

impl IssuerConfig {
    /// Providers differ over the last slash, and people copy it or not.
    pub(crate) fn is_called(&self, iss: &str) -> bool {
        self.url.trim_end_matches('/') == iss.trim_end_matches('/')
    }

    pub(crate) fn is_discovered(&self) -> bool {
        self.jwks_url.is_none() && self.jwks_file.is_none()
    }

    pub(crate) fn discovery_url(&self) -> String {
        format!("{}{DISCOVERY}", self.url.trim_end_matches('/'))
    }

    /// Whoever could change keys on their way could sign in as anyone.
    pub(crate) fn may_fetch(&self, url: &Url) -> bool {
        let is_local = web_page::is_local(url.host_str().unwrap_or_default());
        url.scheme() == "https" || (url.scheme() == "http" && (is_local || self.allow_http))
    }

    pub fn check(&self) -> Result<(), &'static str> {
        let fetched = match &self.jwks_url {
            _ if self.jwks_file.is_some() => None,
            Some(url) => Some(Ok(url.clone())),
            None => Some(Url::parse(&self.url)),
        };
        Err(if OWN_SCHEMES.contains(&&*self.name) {
            "has the name of a security scheme in the node's cards; rename it"
        } else if self.url.is_empty() || self.url.ends_with(DISCOVERY) {
            "needs a url, as it stands in its tokens' iss claim"
        } else if self.audience.0.is_empty() || self.audience.0.contains(&String::new()) {
            "needs an audience, or tokens that are meant for others would be taken"
        } else if self.jwks_url.is_some() && self.jwks_file.is_some() {
            "has both jwks_url and jwks_file; remove one"
        } else if fetched.is_some_and(|url| !url.is_ok_and(|it| self.may_fetch(&it))) {
            "needs https:// for its keys; on a network that you trust, set allow_http = true"
        } else if self.algorithms.is_empty()
            || self.algorithms.iter().any(|it| !ALGORITHMS.contains(it))
        {
            "needs algorithms with a public key, such as RS256, ES256 or EdDSA"
        } else if self.leeway > MAX_LEEWAY || self.refresh_interval.is_zero() {
            "needs a leeway of at most an hour, and a refresh_interval of more than zero"
        } else {
            return Ok(());
        })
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
