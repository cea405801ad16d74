//! The task that drives libp2p. [`dial`] finds peers, [`gossip`] spreads news of them, and
//! [`relays`] keeps a node behind NAT within reach.

mod dial;
mod gossip;
mod relays;

use std::collections::{HashMap, HashSet, VecDeque};
use std::num::NonZeroU8;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_actors::membership::Gossip;
use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::NodeId;
use futures::{FutureExt, StreamExt};
use libp2p::core::ConnectedPoint;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::{ConnectionId, SwarmEvent};
use libp2p::{Multiaddr, PeerId, Swarm, dcutr, gossipsub, identify, mdns, ping, relay};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::dial::MAX_ADDRESSES;
use self::relays::Reservation;
use super::behaviour::{Behaviour, BehaviourEvent};
use super::bootstrap::Bootstrap;
use super::gate::Gate;
use super::identity::node_id;
use super::server::Server;
use super::streams::{Inbound, Opener};
use super::{Mesh, sockets, transport};
use crate::config::Config;
use crate::http_client::root_cause;

const TICK: Duration = Duration::from_millis(250);
const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// A peer needs one session. The others are ones that it is leaving, or has not yet found dead.
const MAX_SESSIONS_PER_PEER: usize = 4;
/// For the last gossip to leave, and again for the connections to close.
const GOODBYE: Duration = Duration::from_millis(150);

pub(super) enum Command {
    /// Opens a stream to the node, dialling it if need be.
    Open(NodeId, Opener),
    Gossip(Gossip),
    /// Looks for members in a random part of the DHT.
    Walk,
}

pub(super) struct Driver {
    swarm: Swarm<Behaviour>,
    config: Arc<Config>,
    mesh: Arc<Mesh>,
    gate: Arc<Gate>,
    service: Arc<TaskService>,
    bootstrap: Bootstrap,
    /// Waiting for a connection. Each peer's actor has one request at a time.
    openers: HashMap<PeerId, Opener>,
    sessions: HashMap<PeerId, VecDeque<AbortOnDropHandle<()>>>,
    reservations: Vec<Reservation>,
    /// The two ends of each circuit that this node relays.
    circuits: Vec<[PeerId; 2]>,
}

impl Driver {
    pub(super) fn new(
        config: Arc<Config>,
        mesh: Arc<Mesh>,
        service: Arc<TaskService>,
    ) -> anyhow::Result<Self> {
        let (identity, directory, store) =
            (mesh.local.identity.clone(), mesh.directory.clone(), mesh.store.clone());
        let keypair = identity.keypair()?;
        let mut bootstrap = Bootstrap::default();
        let issuer = identity.seeds.iter().filter_map(|address| address.parse().ok());
        config
            .mesh
            .bootstrap
            .iter()
            .cloned()
            .chain(issuer)
            .for_each(|address| bootstrap.add(address, true));
        mesh.snapshot.addresses().into_iter().for_each(|address| bootstrap.add(address, false));

        let (peer, local) = (keypair.public().to_peer_id(), mesh.local.clone());
        let gate =
            Arc::new(Gate { identity, directory, store, local, admitted: Default::default() });
        let (relayed, relay_client) = relay::client::new(peer);
        let transport = transport::for_members(&keypair, relayed, gate.clone())?;
        let behaviour = Behaviour::new(&config, &keypair, relay_client)?;
        // With the usual eight at a time, addresses that swallow packets hold up the one that works.
        let settings = libp2p::swarm::Config::with_tokio_executor()
            .with_dial_concurrency_factor(NonZeroU8::MAX);
        let mut swarm = Swarm::new(transport, behaviour, peer, settings);
        for address in &config.mesh.listen {
            let failed = |error| {
                anyhow::anyhow!(
                    "cannot listen on {address}: {}; change mesh.listen",
                    root_cause(&error)
                )
            };
            swarm.listen_on(address.clone()).map_err(failed)?;
        }
        let (openers, sessions, reservations, circuits) = Default::default();
        Ok(Self {
            swarm,
            config,
            mesh,
            gate,
            service,
            bootstrap,
            openers,
            sessions,
            reservations,
            circuits,
        })
    }

    /// A panic in libp2p costs the connections, as a restart of the node would, and no more.
    pub(super) async fn supervise(mut self, mut commands: mpsc::Receiver<Command>) {
        let (config, mesh, service) =
            (self.config.clone(), self.mesh.clone(), self.service.clone());
        while AssertUnwindSafe(self.run(&mut commands)).catch_unwind().await.is_err() {
            *mesh.links.lock() = Default::default();
            mesh.peers.set_relays(Vec::new());
            metrics::counter!("a2a_mesh_actor_restarts_total", "actor" => "swarm").increment(1);
            self = loop {
                if mesh.stop.run_until_cancelled(tokio::time::sleep(RESTART_PAUSE)).await.is_none()
                {
                    return;
                }
                match Self::new(config.clone(), mesh.clone(), service.clone()) {
                    Ok(driver) => break driver,
                    Err(error) => {
                        tracing::error!(%error, "cannot restart the mesh; will keep trying")
                    }
                }
            };
        }
    }

    async fn run(mut self, commands: &mut mpsc::Receiver<Command>) {
        let (mut changes, stop) = (self.mesh.directory.changes(), self.mesh.stop.clone());
        // The first dials wait for the listeners, whose sockets they may share.
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK / 10, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                event = self.swarm.select_next_some() => self.on_event(event),
                Some(command) = commands.recv() => match command {
                    Command::Open(node, opener) => self.open(node, opener),
                    Command::Gossip(gossip) => self.publish(gossip),
                    Command::Walk => _ = self.swarm.behaviour_mut().kademlia.get_closest_peers(PeerId::random()),
                },
                _ = changes.changed() => self.on_change(),
                _ = ticks.tick() => self.on_tick(),
                () = stop.cancelled() => return self.leave().await,
            }
        }
    }

    async fn leave(mut self) {
        self.publish(Gossip::Record(self.mesh.local.leave()));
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
        let directory = self.mesh.directory.clone();
        self.disconnect(|node| directory.membership().is_revoked(node));
        self.close_outdated();
        self.reserve();
        self.announce();
    }

    /// A peer that has restarted cannot reset its old connections, and calls on them would wait.
    fn close_outdated(&mut self) {
        let peers: Vec<_> =
            self.swarm.connected_peers().map(|peer| (*peer, self.incarnation_of(peer))).collect();
        for (peer, incarnation) in peers {
            let outdated = self.mesh.links.lock().outdated(peer, incarnation);
            outdated.into_iter().for_each(|id| _ = self.swarm.close_connection(id));
        }
    }

    fn incarnation_of(&self, peer: &PeerId) -> u64 {
        let membership = self.mesh.directory.membership();
        node_id(peer)
            .and_then(|it| membership.get(it))
            .map_or(0, |it| it.verified.record.incarnation)
    }

    fn disconnect(&mut self, is_unwanted: impl Fn(NodeId) -> bool) {
        let unwanted =
            self.swarm.connected_peers().filter(|peer| node_id(peer).is_some_and(&is_unwanted));
        for peer in unwanted.copied().collect::<Vec<_>>() {
            self.swarm.behaviour_mut().kademlia.remove_peer(&peer);
            let _ = self.swarm.disconnect_peer_id(peer);
        }
    }

    fn on_tick(&mut self) {
        let silence = self.mesh.links.lock().check(Instant::now());
        silence.peers.iter().filter_map(node_id).for_each(|node| self.mesh.peers.lost(node));
        // Worked out first, because the membership's lock is never taken inside that of the links.
        let relaying: HashSet<_> =
            self.swarm.connected_peers().filter(|peer| self.is_relaying(peer)).copied().collect();
        let idle = self.mesh.links.lock().idle(Instant::now(), |peer| relaying.contains(peer));
        silence.to_close.into_iter().chain(idle).for_each(|id| _ = self.swarm.close_connection(id));
        self.reserve();
        self.dial_seeds();
    }

    fn on_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::NewListenAddr { address, .. } => {
                // A relay refuses reservations until it has an external address.
                if self.config.is_relay() {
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
                self.mesh.links.lock().closed(connection_id);
                if num_established == 0 {
                    self.sessions.remove(&peer_id);
                    self.circuits.retain(|ends| !ends.contains(&peer_id));
                    self.swarm.behaviour_mut().gossip.remove_explicit_peer(&peer_id);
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
                self.mesh.links.lock().heard(connection, round_trip, Instant::now());
            }
            BehaviourEvent::Gossip(gossipsub::Event::Message {
                propagation_source,
                message_id,
                message,
            }) => {
                let verdict = self.hear(&message.data);
                self.swarm.behaviour_mut().gossip.report_message_validation_result(
                    &message_id,
                    &propagation_source,
                    verdict,
                );
            }
            BehaviourEvent::Identify(identify::Event::Received { peer_id, info, .. })
                if info.protocols.contains(&super::behaviour::KADEMLIA) =>
            {
                for address in dialable(info.listen_addrs) {
                    self.swarm.behaviour_mut().kademlia.add_address(&peer_id, address);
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
        let (Some(node), now, address) =
            (node_id(&peer), Instant::now(), endpoint.get_remote_address())
        else {
            return;
        };
        // The connection is with a process that lives, whatever an earlier one's record says.
        let incarnation = match self.gate.admitted.lock().get(&node) {
            Some((_, stated @ 1..)) => *stated,
            _ => u64::MAX,
        }
        .max(self.incarnation_of(&peer));
        let mut links = self.mesh.links.lock();
        let is_shortcut = !endpoint.is_relayed()
            && links.best(peer, now).is_some_and(|(_, link)| link.via.is_some());
        links.opened(id, (peer, incarnation), address.clone(), relay_of(endpoint), now);
        drop(links);
        self.bootstrap.reached(id, peer);
        if endpoint.is_dialer() && !endpoint.is_relayed() {
            self.mesh.snapshot.reached(address);
        }
        // Connections are few already, so gossip goes over all of them. Left to pick its own peers,
        // gossipsub would keep idle connections open, and could prune an edge node's only two.
        self.swarm.behaviour_mut().gossip.add_explicit_peer(&peer);
        if let Some(opener) = self.openers.remove(&peer) {
            self.swarm.behaviour_mut().streams.open(
                peer,
                id,
                (opener, self.mesh.links.lock().hold(id)),
            );
        } else if is_shortcut {
            self.mesh.peers.moved(node);
        } else {
            self.mesh.peers.connected(node);
        }
    }

    fn serve(&mut self, peer: PeerId, id: ConnectionId, stream: libp2p::Stream) {
        let Some((credentials, _)) =
            node_id(&peer).and_then(|node| self.gate.admitted.lock().get(&node).cloned())
        else {
            return;
        };
        let server =
            Server { peer: credentials, mesh: self.mesh.clone(), service: self.service.clone() };
        let sessions = self.sessions.entry(peer).or_default();
        sessions.retain(|session| !session.is_finished());
        sessions.truncate(MAX_SESSIONS_PER_PEER - 1);
        let in_use = self.mesh.links.lock().hold(id);
        sessions.push_front(AbortOnDropHandle::new(tokio::spawn(
            server.serve(stream).map(|()| drop(in_use)),
        )));
    }

    /// Gossips this node's record if it has changed.
    fn announce(&mut self) {
        let listening = dialable(self.swarm.listeners().cloned().collect());
        let addresses = self.config.mesh.advertise.iter().chain(&listening);
        let addresses = addresses.take(MAX_ADDRESSES).map(ToString::to_string).collect();
        if let Some(record) = self.mesh.local.update(addresses, self.relays(), &self.service) {
            self.publish(Gossip::Record(record));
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

fn relay_of(endpoint: &ConnectedPoint) -> Option<NodeId> {
    let (ConnectedPoint::Dialer { address, .. }
    | ConnectedPoint::Listener { local_addr: address, .. }) = endpoint;
    address.iter().zip(address.iter().skip(1)).find_map(|parts| match parts {
        (Protocol::P2p(relay), Protocol::P2pCircuit) => node_id(&relay),
        _ => None,
    })
}
