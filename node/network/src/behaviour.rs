//! The libp2p protocols that members speak, with the defaults that would not do changed.

use std::error::Error;
use std::time::Duration;

use a2a_mesh_actors::membership::detector::{CLOSE_AFTER, PING_EVERY};
use a2a_mesh_actors::membership::signatures::MAX_RECORD_BYTES;
use libp2p::gossipsub::{self, IdentTopic, MessageAuthenticity, MessageId, ValidationMode};
use libp2p::identity::Keypair;
use libp2p::kad::store::MemoryStore;
use libp2p::swarm::NetworkBehaviour;
use libp2p::swarm::behaviour::toggle::Toggle;
use libp2p::{PeerId, StreamProtocol, dcutr, identify, kad, mdns, ping, relay};
use sha2::{Digest, Sha256};

use super::core_only::{AreCore, CoreOnly};
use super::sockets;
use super::streams::Streams;
use crate::settings::Settings;

pub(super) const KADEMLIA: StreamProtocol = StreamProtocol::new("/a2a-mesh/kad/1");
const TOPIC: &str = "a2a-mesh/gossip/1";
/// A circuit that ends is dialled again and its streams resume, so this need not be endless.
const MAX_CIRCUIT_AGE: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_CIRCUITS: usize = 4096;
const MAX_CIRCUITS_PER_PEER: usize = 256;

#[derive(NetworkBehaviour)]
pub(super) struct Behaviour {
    pub(super) streams: Streams,
    pub(super) gossip: CoreOnly<gossipsub::Behaviour>,
    pub(super) kademlia: CoreOnly<kad::Behaviour<MemoryStore>>,
    ping: ping::Behaviour,
    /// Tells a node how others see its address, which hole punching starts from.
    identify: identify::Behaviour,
    relay: Toggle<relay::Behaviour>,
    relay_client: relay::client::Behaviour,
    hole_punching: Toggle<dcutr::Behaviour>,
    mdns: Toggle<mdns::tokio::Behaviour>,
}

impl Behaviour {
    pub(super) fn new(
        config: &Settings,
        keypair: &Keypair,
        relay_client: relay::client::Behaviour,
        are_core: AreCore,
    ) -> Result<Self, Box<dyn Error + Send + Sync>> {
        let peer = keypair.public().to_peer_id();
        let identify = identify::Config::new("/a2a-mesh/1".into(), keypair.public())
            .with_cache_size(0)
            .with_push_listen_addr_updates(true);
        Ok(Self {
            streams: Streams::default(),
            gossip: CoreOnly::new(gossip()?, are_core.clone()),
            kademlia: CoreOnly::new(kademlia(peer, config.is_behind_nat()), are_core),
            ping: ping::Behaviour::new(
                ping::Config::new().with_interval(PING_EVERY).with_timeout(CLOSE_AFTER),
            ),
            identify: identify::Behaviour::new(identify),
            relay: config.is_relay().then(|| relay(peer)).into(),
            relay_client,
            hole_punching: config.mesh.hole_punching.then(|| dcutr::Behaviour::new(peer)).into(),
            mdns: mdns(config, peer).into(),
        })
    }
}

pub(super) fn topic() -> IdentTopic {
    IdentTopic::new(TOPIC)
}

/// What needs a signature carries its own, so gossipsub adds none.
fn gossip() -> Result<gossipsub::Behaviour, Box<dyn Error + Send + Sync>> {
    let config = gossipsub::ConfigBuilder::default()
        .validation_mode(ValidationMode::Anonymous)
        .validate_messages()
        .message_id_fn(|message| MessageId::new(&Sha256::digest(&message.data)[..20]))
        .max_transmit_size(MAX_RECORD_BYTES + 4096)
        .build()?;
    let mut gossip = gossipsub::Behaviour::new(MessageAuthenticity::Anonymous, config)?;
    gossip.subscribe(&topic())?;
    Ok(gossip)
}

/// It finds nodes and their addresses, and stores nothing. Quorum sensing paces its walks.
fn kademlia(peer: PeerId, is_behind_nat: bool) -> kad::Behaviour<MemoryStore> {
    let mut config = kad::Config::new(KADEMLIA);
    config
        .set_periodic_bootstrap_interval(None)
        .set_record_filtering(kad::StoreInserts::FilterBoth);
    let mut kademlia = kad::Behaviour::with_config(peer, MemoryStore::new(peer), config);
    kademlia.set_mode(Some(if is_behind_nat { kad::Mode::Client } else { kad::Mode::Server }));
    kademlia
}

/// Only members get this far, so the limits against strangers are off: they would cut a stream
/// after two minutes or 128 KiB.
fn relay(peer: PeerId) -> relay::Behaviour {
    let config = relay::Config {
        max_reservations: a2a_mesh_actors::membership::MAX_PEERS,
        reservation_rate_limiters: Vec::new(),
        max_circuits: MAX_CIRCUITS,
        max_circuits_per_peer: MAX_CIRCUITS_PER_PEER,
        max_circuit_duration: MAX_CIRCUIT_AGE,
        max_circuit_bytes: 0,
        circuit_src_rate_limiters: Vec::new(),
        ..relay::Config::default()
    };
    relay::Behaviour::new(peer, config)
}

fn mdns(config: &Settings, peer: PeerId) -> Option<mdns::tokio::Behaviour> {
    if !config.mesh.uses_mdns() {
        return None;
    }
    // It is started despite a problem, because a network may come up later.
    let started = mdns::tokio::Behaviour::new(mdns::Config::default(), peer);
    if let Some(problem) =
        started.as_ref().err().map(ToString::to_string).or_else(sockets::multicast_problem)
    {
        tracing::warn!(problem, "mDNS is unavailable; peers are found through mesh.bootstrap only");
    }
    started.ok()
}
