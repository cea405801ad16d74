//! The task that drives libp2p. [`dial`] finds peers, [`gossip`] spreads news of them, and
//! [`relays`] keeps a node behind NAT within reach.

mod dial;
mod gossip;
mod relays;

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU8;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::clock;
use a2a_mesh_actors::membership::detector::CHECK_EVERY;
use a2a_mesh_actors::membership::relays::Relays;
use a2a_mesh_actors::membership::seeds::Seeds;
use a2a_mesh_common::http_client::root_cause;
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_proto::NodeId;
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use libp2p::core::ConnectedPoint;
use libp2p::core::transport::ListenerId;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::{ConnectionId, SwarmEvent};
use libp2p::{Multiaddr, PeerId, Swarm, dcutr, gossipsub, identify, mdns, ping, relay};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::dial::MAX_ADDRESSES;
use super::behaviour::{Behaviour, BehaviourEvent};
use super::handshake::Handshake;
use super::keys::{keypair, node_id};
use super::server::Server;
use super::streams::{Inbound, Opener};
use super::{Mesh, StartError, sockets};

const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// A peer needs one session. The others are ones that it is leaving, or has not yet found dead.
const MAX_SESSIONS_PER_PEER: usize = 4;
/// For the last gossip to leave, and again for the connections to close.
const GOODBYE: Duration = Duration::from_millis(150);

pub(super) enum Command {
    /// Opens a stream to the node, dialling it if need be.
    Open(NodeId, Opener),
    Gossip(Bytes),
    /// Looks for members in a random part of the DHT.
    Walk,
    /// Closes every connection but those to members.
    DropStrangers,
}

pub(super) struct Driver {
    swarm: Swarm<Behaviour>,
    mesh: Arc<Mesh>,
    handshake: Arc<Handshake>,
    seeds: Seeds<Multiaddr, ConnectionId>,
    /// Waiting for a connection. Each peer's actor has one request at a time.
    openers: HashMap<PeerId, Opener>,
    sessions: HashMap<PeerId, VecDeque<AbortOnDropHandle<()>>>,
    relays: Relays,
    /// Each reservation is a listener to libp2p. With its relay.
    listeners: HashMap<ListenerId, NodeId>,
}

impl Driver {
    pub(super) fn new(mesh: Arc<Mesh>) -> Result<Self, StartError> {
        let config = &mesh.settings;
        let keypair = keypair(&mesh.keys.key).map_err(StartError::setup)?;
        let mut seeds = Seeds::default();
        let issuer = mesh.keys.seeds().into_iter().filter_map(|address| address.parse().ok());
        config
            .mesh
            .bootstrap
            .iter()
            .cloned()
            .chain(issuer)
            .for_each(|address| seeds.add(address, true));
        mesh.snapshot.addresses().into_iter().for_each(|address| seeds.add(address, false));
        let directory = &mesh.service.directory;
        let unreached = seeds.unreached(&directory.membership(), |_| false, Multiaddr::clone);
        directory.set_unreached(unreached);

        let peer = keypair.public().to_peer_id();
        let handshake = Arc::new(Handshake { mesh: mesh.clone(), admitted: Default::default() });
        let (relayed, relay_client) = relay::client::new(peer);
        let transport =
            handshake.clone().transport(&keypair, relayed).map_err(StartError::setup)?;
        let admitted = handshake.clone();
        let are_core = Arc::new(move |peer: &PeerId| admitted.are_core(peer));
        let behaviour =
            Behaviour::new(config, &keypair, relay_client, are_core).map_err(StartError::setup)?;
        // With the usual eight at a time, addresses that swallow packets hold up the one that works.
        let swarm_config = libp2p::swarm::Config::with_tokio_executor()
            .with_dial_concurrency_factor(NonZeroU8::MAX);
        let mut swarm = Swarm::new(transport, behaviour, peer, swarm_config);
        for address in &config.mesh.listen {
            let failed = |error| {
                ConfigError(format!(
                    "cannot listen on {address}: {}; change mesh.listen",
                    root_cause(&error)
                ))
            };
            swarm.listen_on(address.clone()).map_err(failed)?;
        }
        Ok(Self {
            swarm,
            mesh,
            handshake,
            seeds,
            openers: HashMap::new(),
            sessions: HashMap::new(),
            relays: Relays::default(),
            listeners: HashMap::new(),
        })
    }

    /// A panic in libp2p costs the connections, as a restart of the node would, and no more.
    pub(super) async fn supervise(mut self, mut commands: mpsc::Receiver<Command>) {
        let mesh = self.mesh.clone();
        while AssertUnwindSafe(self.run(&mut commands)).catch_unwind().await.is_err() {
            *mesh.detector.lock() = Default::default();
            mesh.peers.set_relays(Vec::new());
            metrics::counter!("a2a_mesh_actor_restarts_total", "actor" => "swarm").increment(1);
            self = loop {
                if mesh.stop.run_until_cancelled(tokio::time::sleep(RESTART_PAUSE)).await.is_none()
                {
                    return;
                }
                match Self::new(mesh.clone()) {
                    Ok(driver) => break driver,
                    Err(error) => {
                        tracing::error!(%error, "cannot restart the mesh; will keep trying")
                    }
                }
            };
        }
    }

    async fn run(mut self, commands: &mut mpsc::Receiver<Command>) {
        let mut changes = self.mesh.service.directory.changes();
        let stop = self.mesh.stop.clone();
        // The first dials wait for the listeners, whose sockets they may share.
        let mut ticks =
            tokio::time::interval_at(tokio::time::Instant::now() + CHECK_EVERY / 10, CHECK_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => self.on_event(event),
                Some(command) = commands.recv() => match command {
                    Command::Open(node, opener) => self.open(node, opener),
                    Command::Gossip(gossip) => self.publish(gossip),
                    Command::Walk => _ = self.swarm.behaviour_mut().kademlia.inner.get_closest_peers(PeerId::random()),
                    Command::DropStrangers => self.drop_strangers(),
                },
                _ = changes.changed() => self.on_change(),
                _ = ticks.tick() => self.on_tick(),
                () = stop.cancelled() => return self.leave().await,
            }
        }
    }

    async fn leave(mut self) {
        if let Some(goodbye) = self.mesh.identity.leave() {
            self.publish(goodbye);
        }
        let _ = timeout(GOODBYE, self.swarm.by_ref().count()).await;
        self.sessions.clear();
        self.disconnect(|_| true);
        let closing = async {
            while self.swarm.connected_peers().next().is_some() {
                self.swarm.select_next_some().await;
            }
        };
        let _ = timeout(GOODBYE, closing).await;
    }

    fn on_change(&mut self) {
        let directory = self.mesh.service.directory.clone();
        self.disconnect(|node| directory.membership().is_revoked(node));
        self.close_outdated(None);
        self.review_relays();
        self.announce();
    }

    fn drop_strangers(&mut self) {
        let directory = self.mesh.service.directory.clone();
        self.disconnect(|node| directory.membership().get(node).is_none());
    }

    /// Of those with `peer`, or else of all.
    fn close_outdated(&mut self, peer: Option<NodeId>) {
        let membership = self.mesh.service.directory.membership();
        let outdated = self.mesh.detector.lock().take_outdated(&membership, peer);
        outdated.into_iter().for_each(|(id, _)| _ = self.swarm.close_connection(id));
    }

    fn disconnect(&mut self, is_unwanted: impl Fn(NodeId) -> bool) {
        let unwanted =
            self.swarm.connected_peers().filter(|peer| node_id(peer).is_some_and(&is_unwanted));
        for peer in unwanted.copied().collect::<Vec<_>>() {
            self.swarm.behaviour_mut().kademlia.inner.remove_peer(&peer);
            let _ = self.swarm.disconnect_peer_id(peer);
        }
    }

    fn on_tick(&mut self) {
        let findings = {
            let membership = self.mesh.service.directory.membership();
            let is_relaying = |peer| self.relays.is_relaying(&membership, peer);
            self.mesh.detector.lock().check(clock::now(), is_relaying)
        };
        findings.silent.into_iter().for_each(|node| self.mesh.peers.lost(node));
        findings.to_close.into_iter().for_each(|id| _ = self.swarm.close_connection(id));
        self.review_relays();
        self.dial_seeds();
    }

    fn on_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::NewListenAddr { address, .. } => {
                // A relay refuses reservations until it has an external address.
                if self.mesh.settings.is_relay() {
                    self.swarm.add_external_address(address);
                }
                self.announce();
            }
            SwarmEvent::ExpiredListenAddr { address, .. } => {
                self.swarm.remove_external_address(&address);
                self.announce();
            }
            SwarmEvent::ListenerClosed { listener_id, .. } => self.reservation_ended(listener_id),
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                self.connected(peer_id, connection_id, &endpoint)
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, num_established, .. } => {
                self.mesh.detector.lock().closed(connection_id);
                if num_established == 0 {
                    self.sessions.remove(&peer_id);
                    node_id(&peer_id).into_iter().for_each(|node| self.relays.disconnected(node));
                    self.swarm.behaviour_mut().gossip.inner.remove_explicit_peer(&peer_id);
                }
            }
            SwarmEvent::OutgoingConnectionError { peer_id, connection_id, error } => {
                peer_id.and_then(|peer| self.openers.remove(&peer));
                self.dial_failed(connection_id, &error);
            }
            SwarmEvent::Behaviour(event) => self.on_protocol_event(event),
            _ => {}
        }
    }

    fn on_protocol_event(&mut self, event: BehaviourEvent) {
        match event {
            BehaviourEvent::Streams(Inbound(peer, id, stream)) => self.serve(peer, id, stream),
            BehaviourEvent::Ping(ping::Event { connection, result: Ok(round_trip), .. }) => {
                self.mesh.detector.lock().heard(connection, round_trip, clock::now());
            }
            BehaviourEvent::Gossip(gossipsub::Event::Message {
                propagation_source,
                message_id,
                message,
            }) => {
                let verdict = self.hear(&message.data);
                self.swarm.behaviour_mut().gossip.inner.report_message_validation_result(
                    &message_id,
                    &propagation_source,
                    verdict,
                );
            }
            BehaviourEvent::Identify(identify::Event::Received { peer_id, info, .. })
                if info.protocols.contains(&super::behaviour::KADEMLIA)
                    && self.handshake.are_core(&peer_id) =>
            {
                for address in dialable(info.listen_addrs) {
                    self.swarm.behaviour_mut().kademlia.inner.add_address(&peer_id, address);
                }
            }
            BehaviourEvent::RelayClient(relay::client::Event::ReservationReqAccepted {
                relay_peer_id,
                ..
            }) => self.reservation_made(relay_peer_id),
            BehaviourEvent::Relay(event) => self.count_circuit(&event),
            BehaviourEvent::HolePunching(dcutr::Event { remote_peer_id, result }) => {
                let outcome = if result.is_ok() { "direct" } else { "failed" };
                metrics::counter!("a2a_mesh_hole_punches_total", "outcome" => outcome).increment(1);
                tracing::debug!(peer = ?node_id(&remote_peer_id), ?result, "a hole punch ended");
            }
            BehaviourEvent::Mdns(mdns::Event::Discovered(found)) => {
                found.into_iter().for_each(|(peer, _)| self.meet(peer))
            }
            _ => {}
        }
    }

    fn connected(&mut self, peer: PeerId, id: ConnectionId, endpoint: &ConnectedPoint) {
        let Some(node) = node_id(&peer) else { return };
        let address = endpoint.get_remote_address();
        let known = self.mesh.service.directory.membership().incarnation(node);
        // The connection is with a process that lives, whatever an earlier one's record says.
        let incarnation = match self.handshake.admitted.lock().get(&node) {
            Some((_, stated @ 1..)) => *stated,
            _ => u64::MAX,
        }
        .max(known);
        let via = self.relay_of(endpoint);
        let is_shortcut = self.mesh.detector.lock().opened(
            id,
            (node, incarnation),
            via,
            address.clone(),
            clock::now(),
        );
        self.seeds.reached(id, node);
        if endpoint.is_dialer() && !endpoint.is_relayed() {
            self.mesh.snapshot.reached(address);
        }
        // Connections among core nodes are few, so gossip goes over all of them. Left to pick its own
        // peers, gossipsub would keep idle ones open, and could prune the only two of a node behind NAT.
        if self.handshake.are_core(&peer) {
            self.swarm.behaviour_mut().gossip.inner.add_explicit_peer(&peer);
        }
        if let Some(opener) = self.openers.remove(&peer) {
            self.swarm.behaviour_mut().streams.open(
                peer,
                id,
                (opener, self.mesh.detector.lock().hold(id)),
            );
        } else if is_shortcut {
            self.mesh.peers.moved(node);
        } else {
            self.mesh.peers.connected(node);
        }
    }

    fn serve(&mut self, peer: PeerId, id: ConnectionId, stream: crate::streams::Stream) {
        let Some((credentials, _)) =
            node_id(&peer).and_then(|node| self.handshake.admitted.lock().get(&node).cloned())
        else {
            return;
        };
        let server = Server { peer: credentials, mesh: self.mesh.clone() };
        let sessions = self.sessions.entry(peer).or_default();
        sessions.retain(|session| !session.is_finished());
        sessions.truncate(MAX_SESSIONS_PER_PEER - 1);
        let in_use = self.mesh.detector.lock().hold(id);
        sessions.push_front(AbortOnDropHandle::new(tokio::spawn(
            server.serve(stream).map(|()| drop(in_use)),
        )));
    }

    /// Gossips this node's record if it has changed.
    fn announce(&mut self) {
        let listening = dialable(self.swarm.listeners().cloned().collect());
        let addresses = self.mesh.settings.mesh.advertise.iter().chain(&listening);
        let addresses = addresses.take(MAX_ADDRESSES).map(ToString::to_string).collect();
        let agents = self.mesh.service.catalog.shared_records();
        if let Some(news) = self.mesh.identity.update(addresses, &self.relays.in_use(), agents) {
            self.publish(news);
        }
    }
}

/// Of the addresses that a node listens on, those that are worth telling others.
fn dialable(mut addresses: Vec<Multiaddr>) -> Vec<Multiaddr> {
    addresses.retain(|address| !address.iter().any(|part| part == Protocol::P2pCircuit));
    if !addresses.iter().all(sockets::is_loopback) {
        addresses.retain(|address| !sockets::is_loopback(address));
    }
    addresses.sort();
    addresses
}
