//! DNS-SD for A2A agents that are not nodes. What is found is listed, and is called only if
//! `outbound.agents` covers it.

mod multicast;
mod registry;
mod unicast;

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::Serialize;
use url::Url;

pub(crate) use self::multicast::{Advertiser, Multicast};
pub(crate) use self::registry::{Browser, Registry};
pub(crate) use self::unicast::Unicast;

const SERVICE: &str = "_a2a._tcp";
const CARD_PATH: &str = "/.well-known/agent-card.json";
/// The most that one source can add.
const MAX_SERVICES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Service {
    pub(crate) name: String,
    pub(crate) card_url: Url,
    /// The short id of the node that advertises it, if it is a node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) node: Option<String>,
}

#[async_trait::async_trait]
pub(crate) trait Source: Send + Sync + 'static {
    fn name(&self) -> &'static str;
    async fn browse(&self) -> Result<Vec<Service>, String>;
}

impl Service {
    /// `authority` is a host and port. The keys of `txt` are in lower case. A token in a record is
    /// never read: everyone on the network has seen it.
    fn new(label: &str, authority: &str, txt: &BTreeMap<String, String>) -> Option<Self> {
        let text = |key: &str| txt.get(key).filter(|it| !it.is_empty()).cloned();
        let is_tls = authority.ends_with(":443") || text("scheme").is_some_and(|it| it == "https");
        let mut card_url: Url =
            format!("{}://{authority}", if is_tls { "https" } else { "http" }).parse().ok()?;
        card_url.set_path(&text("path").unwrap_or(CARD_PATH.into()));
        Some(Self { name: text("name").unwrap_or(label.into()), card_url, node: text("node") })
    }

    fn at(label: &str, address: SocketAddr, txt: &BTreeMap<String, String>) -> Option<Self> {
        Self::new(label, &address.to_string(), txt)
    }
}
