//! The task that drives libp2p: it dials, gossips records, and hands streams to sessions.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_actors::membership::Learned;
use a2a_mesh_actors::peer::Peers;
use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::wire::Signed;
use futures::StreamExt;
use libp2p::gossipsub::{
    self, IdentTopic, MessageAcceptance, MessageAuthenticity, MessageId, ValidationMode,
};
use libp2p::swarm::behaviour::toggle::Toggle;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::{ConnectionId, DialError, NetworkBehaviour, SwarmEvent};
use libp2p::{Multiaddr, PeerId, Swarm, mdns};
use prost::Message;
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::bootstrap::Bootstrap;
use super::identity::{MAX_RECORD_BYTES, node_id};
use super::server::Server;
use super::streams::{Inbound, Opener, Streams};
use super::{Local, sockets, transport};
use crate::config::Config;
use crate::http_client::root_cause;

const TOPIC: &str = "a2a-mesh/records/1";
const TICK: Duration = Duration::from_millis(200);
/// A peer needs one session. The others are ones that it has not yet noticed to be dead.
const MAX_SESSIONS_PER_PEER: usize = 4;
/// How long peers get to hear that this node is closing its connections.
const GOODBYE: Duration = Duration::from_millis(500);

#[derive(NetworkBehaviour)]
struct Behaviour {
    streams: Streams,
    gossip: gossipsub::Behaviour,
    mdns: Toggle<mdns::tokio::Behaviour>,
}

/// A request for a stream to `peer`.
pub(super) struct Open {
    pub(super) peer: PeerId,
    pub(super) addresses: Vec<Multiaddr>,
    pub(super) opener: Opener,
}

pub(super) struct Driver {
    swarm: Swarm<Behaviour>,
    local: Arc<Local>,
    peers: Peers,
    service: Arc<TaskService>,
    bootstrap: Bootstrap,
    /// Waiting for a connection. Each peer's actor has one request at a time.
    openers: HashMap<PeerId, Opener>,
    sessions: HashMap<PeerId, VecDeque<AbortOnDropHandle<()>>>,
}

impl Driver {
    pub(super) fn new(
        config: &Config,
        local: Arc<Local>,
        peers: Peers,
        service: Arc<TaskService>,
    ) -> anyhow::Result<Self> {
        let peer = local.identity.keypair()?.public().to_peer_id();
        let behaviour = Behaviour {
            streams: Streams::default(),
            gossip: gossip()?,
            mdns: discovery(config, peer).into(),
        };
        let transport = transport::build(local.identity.clone())?;
        let mut swarm =
            Swarm::new(transport, behaviour, peer, libp2p::swarm::Config::with_tokio_executor());
        for address in &config.mesh.listen {
            let failed = |error| {
                anyhow::anyhow!(
                    "cannot listen on {address}: {}; change mesh.listen",
                    root_cause(&error)
                )
            };
            swarm.listen_on(address.clone()).map_err(failed)?;
        }
        let bootstrap = Bootstrap::new(&config.mesh.bootstrap, Instant::now());
        Ok(Self {
            swarm,
            local,
            peers,
            service,
            bootstrap,
            openers: HashMap::new(),
            sessions: HashMap::new(),
        })
    }

    pub(super) async fn run(mut self, mut opens: mpsc::Receiver<Open>, stop: CancellationToken) {
        let mut changes = self.service.directory().changes();
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK / 10, TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => self.on_event(event),
                Some(open) = opens.recv() => self.open(open),
                _ = changes.changed() => self.announce(),
                _ = ticks.tick() => self.dial_seeds(),
                () = stop.cancelled() => break,
            }
        }
        self.sessions.clear();
        for peer in self.swarm.connected_peers().copied().collect::<Vec<_>>() {
            let _ = self.swarm.disconnect_peer_id(peer);
        }
        let closing = async {
            while self.swarm.connected_peers().next().is_some() {
                self.swarm.select_next_some().await;
            }
        };
        let _ = tokio::time::timeout(GOODBYE, closing).await;
    }

    fn on_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::NewListenAddr { .. } | SwarmEvent::ExpiredListenAddr { .. } => {
                self.announce()
            }
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, .. } => {
                self.bootstrap.reached(connection_id, peer_id);
                if let Some(opener) = self.openers.remove(&peer_id) {
                    self.swarm.behaviour_mut().streams.open(peer_id, opener);
                } else if let Some(node) = node_id(&peer_id) {
                    self.peers.connected(node);
                }
            }
            SwarmEvent::ConnectionClosed { peer_id, num_established: 0, .. } => {
                _ = self.sessions.remove(&peer_id)
            }
            SwarmEvent::OutgoingConnectionError { peer_id, connection_id, error } => {
                peer_id.and_then(|peer| self.openers.remove(&peer));
                self.dial_failed(connection_id, &error);
            }
            SwarmEvent::Behaviour(BehaviourEvent::Streams(Inbound(peer, stream))) => {
                self.serve(peer, stream)
            }
            SwarmEvent::Behaviour(BehaviourEvent::Gossip(gossipsub::Event::Message {
                propagation_source,
                message_id,
                message,
            })) => {
                let verdict = self.hear(&message.data);
                self.swarm.behaviour_mut().gossip.report_message_validation_result(
                    &message_id,
                    &propagation_source,
                    verdict,
                );
            }
            // A change made while the peer was still subscribing would wait for the next reconciliation.
            SwarmEvent::Behaviour(BehaviourEvent::Gossip(gossipsub::Event::Subscribed {
                ..
            })) if self.local.is_fresh() => {
                self.local.reissue();
                self.publish();
            }
            SwarmEvent::Behaviour(BehaviourEvent::Mdns(mdns::Event::Discovered(found))) => {
                for (peer, _) in found {
                    // The behaviour supplies the addresses.
                    let _ = self.swarm.dial(DialOpts::peer_id(peer).allocate_new_port().build());
                }
            }
            _ => {}
        }
    }

    fn open(&mut self, Open { peer, addresses, opener }: Open) {
        if self.swarm.is_connected(&peer) {
            return self.swarm.behaviour_mut().streams.open(peer, opener);
        }
        let dial = DialOpts::peer_id(peer)
            .condition(PeerCondition::DisconnectedAndNotDialing)
            .addresses(addresses);
        if let Ok(()) | Err(DialError::DialPeerConditionFalse(_)) =
            self.swarm.dial(dial.extend_addresses_through_behaviour().allocate_new_port().build())
        {
            self.openers.insert(peer, opener);
        }
    }

    fn serve(&mut self, peer_id: PeerId, stream: libp2p::Stream) {
        let Some(peer) = node_id(&peer_id) else { return };
        let server = Server {
            peer,
            local: self.local.clone(),
            peers: self.peers.clone(),
            service: self.service.clone(),
        };
        let sessions = self.sessions.entry(peer_id).or_default();
        sessions.retain(|session| !session.is_finished());
        sessions.truncate(MAX_SESSIONS_PER_PEER - 1);
        sessions.push_front(AbortOnDropHandle::new(tokio::spawn(server.serve(stream))));
    }

    fn dial_seeds(&mut self) {
        let swarm = &self.swarm;
        let is_connected =
            |peer: &PeerId| swarm.is_connected(peer) || peer == swarm.local_peer_id();
        for dial in self.bootstrap.dials(Instant::now(), is_connected) {
            let id = dial.connection_id();
            if let Err(error) = self.swarm.dial(dial) {
                self.dial_failed(id, &error);
            }
        }
    }

    fn dial_failed(&mut self, dial: ConnectionId, error: &DialError) {
        let problem = match error {
            // Every node may be given the same list, its own address included.
            DialError::LocalPeerId { .. } => {
                return self.bootstrap.reached(dial, *self.swarm.local_peer_id());
            }
            DialError::Transport(errors) => {
                errors.first().map(|(_, error)| root_cause(error)).unwrap_or_default()
            }
            error => error.to_string(),
        };
        let problem = problem.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        match self.bootstrap.failed(dial, &problem, Instant::now(), rand::random()) {
            Some(address) => {
                tracing::warn!(%address, problem, "cannot join a bootstrap node; will keep trying")
            }
            None => tracing::debug!(problem, "a dial failed"),
        }
    }

    /// Only news is passed on, so a record stops where it is already known.
    fn hear(&self, message: &[u8]) -> MessageAcceptance {
        match Signed::decode(message).map(|signed| self.local.identity.verify_record(signed)) {
            Ok(Ok(verified)) => match self.peers.learn(verified, Duration::ZERO) {
                Learned::Nothing => MessageAcceptance::Ignore,
                Learned::Incarnation | Learned::Revision => MessageAcceptance::Accept,
            },
            _ => MessageAcceptance::Reject,
        }
    }

    fn announce(&mut self) {
        let mut addresses: Vec<_> = self.swarm.listeners().collect();
        if !addresses.iter().all(|address| sockets::is_loopback(address)) {
            addresses.retain(|address| !sockets::is_loopback(address));
        }
        addresses.sort();
        if self
            .local
            .update(addresses.into_iter().map(ToString::to_string).collect(), &self.service)
        {
            self.publish();
        }
    }

    fn publish(&mut self) {
        // With no peer to tell there is nothing to do: a new session starts with a reconciliation.
        let _ = self
            .swarm
            .behaviour_mut()
            .gossip
            .publish(IdentTopic::new(TOPIC), self.local.record().encode_to_vec());
    }
}

/// Records carry their own signatures, so gossipsub adds none.
fn gossip() -> anyhow::Result<gossipsub::Behaviour> {
    let config = gossipsub::ConfigBuilder::default()
        .validation_mode(ValidationMode::Anonymous)
        .validate_messages()
        .message_id_fn(|message| MessageId::new(&Sha256::digest(&message.data)[..20]))
        .max_transmit_size(MAX_RECORD_BYTES + 4096)
        .build()?;
    let mut gossip = gossipsub::Behaviour::new(MessageAuthenticity::Anonymous, config)
        .map_err(anyhow::Error::msg)?;
    gossip.subscribe(&IdentTopic::new(TOPIC))?;
    Ok(gossip)
}

/// A node that listens on loopback only has nothing to tell a LAN.
fn discovery(config: &Config, peer: PeerId) -> Option<mdns::tokio::Behaviour> {
    if !config.mesh.mdns
        || (!config.mesh.listen.is_empty() && config.mesh.listen.iter().all(sockets::is_loopback))
    {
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
