//! What the mesh goes by.

use std::net::Ipv4Addr;
use std::time::Duration;

use a2a_mesh_actors::{settings, tables};
use a2a_mesh_common::settings::Secret;
use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;

use crate::addresses;

pub struct Settings {
    pub mesh: MeshConfig,
    /// This and the next two go into the node's record.
    pub name: String,
    pub zone: String,
    pub admin_address: Option<String>,
    pub is_invited: bool,
    pub max_message_bytes: usize,
}

tables! {
    pub MeshConfig {
        secret: Option<Secret> = None,
        /// Set while the secret is being changed.
        previous_secret: Option<Secret> = None,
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
}

impl MeshConfig {
    pub fn is_behind_nat(&self, is_invited: bool) -> bool {
        self.behind_nat.unwrap_or(is_invited || self.listen.is_empty())
    }

    /// A node that listens on loopback only has nothing to tell a LAN.
    pub fn uses_mdns(&self) -> bool {
        self.mdns && !self.listen.iter().all(crate::sockets::is_loopback)
    }
}

impl Settings {
    pub fn is_behind_nat(&self) -> bool {
        self.mesh.is_behind_nat(self.is_invited)
    }

    pub(crate) fn is_relay(&self) -> bool {
        self.mesh.relay && !self.is_invited && !self.is_behind_nat()
    }
}
