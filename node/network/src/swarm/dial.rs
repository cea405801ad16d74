//! Dialling members and seeds.

use a2a_mesh_actors::{clock, entropy};
use a2a_mesh_common::http_client::root_cause;
use a2a_mesh_proto::NodeId;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::{ConnectionId, DialError};
use libp2p::{Multiaddr, PeerId};

use super::Driver;
use crate::keys::{node_id, peer_id};
use crate::streams::Opener;

/// The most that one record can make this node dial.
pub(super) const MAX_ADDRESSES: usize = 64;

/// A node behind NAT dials from the port that it listens on, so that it learns the mapping to punch
/// through. Others do not: two that dialled each other from those ports would meet half way.
macro_rules! from_port {
    ($driver:expr, $dial:expr) => {
        if $driver.mesh.settings.is_behind_nat() {
            $dial.build()
        } else {
            $dial.allocate_new_port().build()
        }
    };
}

impl Driver {
    pub(super) fn open(&mut self, node: NodeId, opener: Opener) {
        let Some(peer) = peer_id(node) else { return };
        self.close_outdated(Some(node));
        let best = self.mesh.detector.lock().best(node, clock::now()).map(|(id, _)| id);
        if let Some(connection) = best {
            return self.swarm.behaviour_mut().streams.open(
                peer,
                connection,
                (opener, self.mesh.detector.lock().hold(connection)),
            );
        }
        // A dial that is under way may be an old one that can only time out, and a connection that
        // libp2p still counts is being closed.
        let dial = DialOpts::peer_id(peer)
            .condition(PeerCondition::Always)
            .addresses(self.addresses(node));
        let dial = dial.extend_addresses_through_behaviour();
        if self.swarm.dial(from_port!(self, dial)).is_ok() {
            self.openers.insert(peer, opener);
        }
    }

    /// A member's own addresses, and a circuit through each of its relays.
    fn addresses(&self, node: NodeId) -> Vec<Multiaddr> {
        let membership = self.mesh.service.directory.membership();
        let direct = |node| {
            let listed = membership
                .get(node)
                .into_iter()
                .flat_map(|member| &member.verified.record.addresses);
            listed
                .take(MAX_ADDRESSES)
                .filter_map(|address| address.parse().ok())
                .chain(self.seeds.addresses_of(node))
        };
        let mut addresses: Vec<_> = direct(node).collect();
        for relay in
            membership.get(node).into_iter().flat_map(|member| member.verified.record.relays())
        {
            let Some(relay_peer) = peer_id(relay).filter(|_| membership.is_up(relay)) else {
                continue;
            };
            // With a connection to the relay its address is not used, and one circuit is enough.
            let count = if self.swarm.is_connected(&relay_peer) { 1 } else { MAX_ADDRESSES };
            let circuit = |address: Multiaddr| {
                Some(address.with_p2p(relay_peer).ok()?.with(Protocol::P2pCircuit))
            };
            addresses.extend(direct(relay).take(count).filter_map(circuit));
        }
        addresses
    }

    /// Dials a node that mDNS has found. That behaviour supplies the addresses.
    pub(super) fn meet(&mut self, peer: PeerId) {
        if !node_id(&peer).is_some_and(|node| self.mesh.service.directory.is_up(node)) {
            let dial = DialOpts::peer_id(peer);
            let _ = self.swarm.dial(from_port!(self, dial));
        }
    }

    pub(super) fn dial_seeds(&mut self) {
        let is_isolated = self.mesh.service.directory.is_isolated();
        let is_connected = |node| peer_id(node).is_some_and(|peer| self.swarm.is_connected(&peer));
        let due = self.seeds.due(
            clock::now(),
            is_isolated,
            &self.mesh.service.directory.membership(),
            is_connected,
        );
        for address in due {
            if self.swarm.listeners().any(|own| *own == address) {
                continue;
            }
            let dial = DialOpts::unknown_peer_id().address(address.clone());
            let dial = from_port!(self, dial);
            let id = dial.connection_id();
            self.seeds.dialling(&address, id);
            if let Err(error) = self.swarm.dial(dial) {
                self.dial_failed(id, &error);
            }
        }
        self.note_unreached_seeds();
    }

    fn note_unreached_seeds(&self) {
        let is_own = |address: &Multiaddr| self.swarm.listeners().any(|own| own == address);
        let directory = &self.mesh.service.directory;
        let place = |address: &Multiaddr| {
            let port = address.iter().find_map(|it| match it {
                Protocol::Tcp(port) | Protocol::Udp(port) => Some(port),
                _ => None,
            });
            (address.iter().next().map(Protocol::acquire), port)
        };
        let unreached = self.seeds.unreached(&directory.membership(), is_own, place);
        directory.set_unreached(unreached);
    }

    pub(super) fn dial_failed(&mut self, dial: ConnectionId, error: &DialError) {
        let problem = match error {
            // Every node may be given the same list, its own address included.
            DialError::LocalPeerId { .. } => {
                return self.seeds.reached(dial, self.mesh.identity.node);
            }
            DialError::Transport(errors) => {
                errors.first().map(|(_, error)| root_cause(error)).unwrap_or_default()
            }
            error => error.to_string(),
        };
        let problem = problem.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        let is_isolated = self.mesh.service.directory.is_isolated();
        let membership = self.mesh.service.directory.membership();
        match self
            .seeds
            .failed(dial, &problem, &membership, clock::now(), entropy::draw())
            .filter(|_| is_isolated)
        {
            Some(address) => {
                tracing::warn!(%address, problem, "cannot join a bootstrap node; will keep trying")
            }
            None => tracing::debug!(problem, "a dial failed"),
        }
    }
}
