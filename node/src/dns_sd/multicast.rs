//! Browsing and advertising on the local network.

use std::collections::BTreeSet;
use std::time::Duration;

use a2a_mesh_actors::discovery::Poller;
use a2a_mesh_proto::NodeId;
use async_trait::async_trait;
use mdns_sd::{ResolvedService, ServiceDaemon, ServiceEvent, ServiceInfo};

use super::{CARD_PATH, MAX_SERVICES, SERVICE, Service, Source};
use crate::config::Config;

/// Long enough for a second query, should the first be lost.
const LISTEN_FOR: Duration = Duration::from_secs(2);

fn service_type() -> String {
    format!("{SERVICE}.local.")
}

/// Listens for so long.
pub(crate) struct Multicast(pub(crate) Duration);

impl Default for Multicast {
    fn default() -> Self {
        Self(LISTEN_FOR)
    }
}

#[async_trait]
impl Source for Multicast {
    fn name(&self) -> &'static str {
        "mdns"
    }

    /// A daemon for each look, so that nothing is sent between polls or believed from a cache.
    async fn browse(&self) -> Result<Vec<Service>, String> {
        let daemon = Daemon::start()?;
        let events = daemon.0.browse(&service_type()).map_err(|error| error.to_string())?;
        let mut found = std::collections::BTreeMap::new();
        let listen = async {
            while let (Ok(event), true) = (events.recv_async().await, found.len() < MAX_SERVICES) {
                if let ServiceEvent::ServiceResolved(resolved) = event {
                    found.extend(service(&resolved).map(|it| (resolved.fullname.clone(), it)));
                }
            }
        };
        let _ = tokio::time::timeout(self.0, listen).await;
        Ok(found.into_values().collect())
    }
}

/// By address, since the system may not resolve `.local`. An IPv4 one needs no interface.
fn service(resolved: &ResolvedService) -> Option<Service> {
    let addresses: BTreeSet<_> = resolved.addresses.iter().map(|it| it.to_ip_addr()).collect();
    let address = addresses.into_iter().min_by_key(|address| address.is_loopback())?;
    let txt = resolved
        .txt_properties
        .iter()
        .map(|it| (it.key().to_lowercase(), it.val_str().into()))
        .collect();
    Service::at(
        &mdns_sd::instance_name_unescaped(&resolved.fullname),
        (address, resolved.port).into(),
        &txt,
    )
}

/// Answers queries for this node, and announces it at the pace of discovery.
pub(crate) struct Advertiser {
    daemon: Daemon,
    info: ServiceInfo,
}

impl Advertiser {
    pub(crate) fn new(config: &Config, node: NodeId) -> Result<Self, String> {
        let listen = config.server.listen;
        let name = &config.node.name;
        let node = node.short();
        let txt = [
            ("name", &**name),
            ("protocol", "jsonrpc"),
            ("path", CARD_PATH),
            ("node", &node),
            ("scheme", config.server.scheme()),
        ];
        let address =
            if listen.ip().is_unspecified() { String::new() } else { listen.ip().to_string() };
        let host = format!("a2a-mesh-{node}.local.");
        let info =
            ServiceInfo::new(&service_type(), name, &host, &*address, listen.port(), &txt[..])
                .map_err(|error| error.to_string())?;
        Ok(Self {
            daemon: Daemon::start()?,
            info: if address.is_empty() { info.enable_addr_auto() } else { info },
        })
    }
}

#[async_trait]
impl Poller for Advertiser {
    fn name(&self) -> &'static str {
        "announcement"
    }

    async fn poll(&self) -> Result<(), String> {
        self.daemon.0.register(self.info.clone()).map_err(|error| error.to_string())
    }
}

/// Its thread says goodbye for what it advertised, and ends, when this is dropped.
struct Daemon(ServiceDaemon);

impl Daemon {
    fn start() -> Result<Self, String> {
        ServiceDaemon::new().map(Self).map_err(|error| format!("mDNS is unavailable: {error}"))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.shutdown();
    }
}
