//! A node behind NAT keeps reservations at two relays, through which others dial it.

use std::time::Instant;

use a2a_mesh_actors::membership::RELAYS_WANTED;
use a2a_mesh_proto::NodeId;
use libp2p::core::transport::ListenerId;
use libp2p::multiaddr::Protocol;
use libp2p::{PeerId, relay};

use super::Driver;
use crate::mesh::identity::node_id;

pub(super) struct Reservation {
    relay: PeerId,
    listener: ListenerId,
    is_made: bool,
}

impl Driver {
    /// Asks relays that are connected already. The membership sees to it that some are.
    pub(super) fn reserve(&mut self) {
        if !self.config.is_behind_nat() {
            return;
        }
        let is_relay = |peer: &PeerId| {
            let membership = self.mesh.directory.membership();
            node_id(peer)
                .and_then(|node| membership.get(node))
                .is_some_and(|it| it.is_up() && it.verified.record.relay)
        };
        let lost: Vec<_> = self
            .reservations
            .iter()
            .filter(|it| !is_relay(&it.relay))
            .map(|it| (it.relay, it.listener))
            .collect();
        let is_unused = |peer: &PeerId| self.reservations.iter().all(|it| it.relay != *peer);
        let candidates: Vec<_> = self
            .swarm
            .connected_peers()
            .copied()
            .filter(|peer| is_unused(peer) && is_relay(peer))
            .collect();
        for (relay, listener) in lost {
            // Not `remove_listener`: libp2p panics if the relay's acceptance is still on its way.
            let _ = self.swarm.disconnect_peer_id(relay);
            self.reservation_ended(listener);
        }
        for relay in candidates {
            let link = self
                .mesh
                .links
                .lock()
                .best(relay, Instant::now())
                .map(|(_, link)| link.address.clone());
            if self.reservations.len() < RELAYS_WANTED
                && let Some(address) = link.and_then(|address| address.with_p2p(relay).ok())
                && let Ok(listener) = self.swarm.listen_on(address.with(Protocol::P2pCircuit))
            {
                self.reservations.push(Reservation { relay, listener, is_made: false });
            }
        }
    }

    pub(super) fn reservation_made(&mut self, relay: PeerId) {
        self.reservations.iter_mut().for_each(|it| it.is_made |= it.relay == relay);
        self.relays_changed();
    }

    pub(super) fn reservation_ended(&mut self, listener: ListenerId) {
        self.reservations.retain(|it| it.listener != listener);
        self.relays_changed();
    }

    pub(super) fn count_circuit(&mut self, event: &relay::Event) {
        match *event {
            relay::Event::CircuitReqAccepted { src_peer_id, dst_peer_id } => {
                self.circuits.push([src_peer_id, dst_peer_id])
            }
            relay::Event::CircuitClosed { src_peer_id, dst_peer_id, .. } => {
                if let Some(index) =
                    self.circuits.iter().position(|ends| *ends == [src_peer_id, dst_peer_id])
                {
                    self.circuits.swap_remove(index);
                }
            }
            _ => {}
        }
    }

    /// Whether a connection to `peer` may be carrying a reservation or a circuit, for either side.
    pub(super) fn is_relaying(&self, peer: &PeerId) -> bool {
        let (membership, own) = (self.mesh.directory.membership(), self.mesh.local.identity.node());
        let member = node_id(peer).and_then(|node| membership.get(node));
        self.reservations.iter().any(|it| it.relay == *peer)
            || member.is_some_and(|it| it.verified.record.relays().any(|relay| relay == own))
            || self.circuits.iter().any(|ends| ends.contains(peer))
    }

    pub(super) fn relays(&self) -> Vec<NodeId> {
        self.reservations
            .iter()
            .filter(|it| it.is_made)
            .filter_map(|it| node_id(&it.relay))
            .collect()
    }

    fn relays_changed(&mut self) {
        self.mesh.peers.set_relays(self.relays());
        self.announce();
    }
}
