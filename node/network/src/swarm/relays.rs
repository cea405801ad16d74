//! Makes and ends the reservations that [`a2a_mesh_actors::membership::relays`] decides on.

use a2a_mesh_actors::{clock, entropy};
use a2a_mesh_proto::NodeId;
use libp2p::core::transport::ListenerId;
use libp2p::multiaddr::Protocol;
use libp2p::{PeerId, relay};

use super::Driver;
use crate::keys::{node_id, peer_id};

impl Driver {
    pub(super) fn review_relays(&mut self) {
        if !self.mesh.settings.is_behind_nat() {
            return;
        }
        let directory = self.mesh.service.directory.clone();
        let lost = self.relays.take_lost(&directory.membership());
        for relay in &lost {
            self.listeners.retain(|_, at| at != relay);
            // Not `remove_listener`: libp2p panics if the relay's acceptance is still on its way.
            peer_id(*relay).map(|peer| self.swarm.disconnect_peer_id(peer));
        }
        if !lost.is_empty() {
            self.relays_changed();
        }
        let connected = self.swarm.connected_peers().filter_map(node_id);
        let to_ask = self.relays.to_ask(&directory.membership(), connected, entropy::draw());
        for relay in to_ask {
            if let Some(listener) = self.listen_through(relay) {
                self.listeners.insert(listener, relay);
                self.relays.asked(relay);
            }
        }
    }

    fn listen_through(&mut self, relay: NodeId) -> Option<ListenerId> {
        let address = self.mesh.detector.lock().best(relay, clock::now())?.1.transport.clone();
        let circuit = address.with_p2p(peer_id(relay)?).ok()?.with(Protocol::P2pCircuit);
        self.swarm.listen_on(circuit).ok()
    }

    pub(super) fn reservation_made(&mut self, relay: PeerId) {
        node_id(&relay).into_iter().for_each(|relay| self.relays.made(relay));
        self.relays_changed();
    }

    pub(super) fn reservation_ended(&mut self, listener: ListenerId) {
        if let Some(relay) = self.listeners.remove(&listener) {
            self.relays.ended(relay);
        }
        self.relays_changed();
    }

    pub(super) fn count_circuit(&mut self, event: &relay::Event) {
        let ends = |from, to| Some([node_id(from)?, node_id(to)?]);
        match event {
            relay::Event::CircuitReqAccepted { src_peer_id, dst_peer_id } => {
                ends(src_peer_id, dst_peer_id)
                    .into_iter()
                    .for_each(|it| self.relays.circuit_opened(it));
            }
            relay::Event::CircuitClosed { src_peer_id, dst_peer_id, .. } => {
                ends(src_peer_id, dst_peer_id)
                    .into_iter()
                    .for_each(|it| self.relays.circuit_closed(it));
            }
            _ => {}
        }
    }

    fn relays_changed(&mut self) {
        self.mesh.peers.set_relays(self.relays.in_use());
        self.announce();
    }
}
