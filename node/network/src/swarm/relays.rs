//! Makes and ends the reservations that [`a2a_mesh_actors::membership::relays`] decides on.

use a2a_mesh_actors::{clock, entropy};
use a2a_mesh_proto::NodeId;
use libp2p::core::ConnectedPoint;
use libp2p::core::transport::ListenerId;
use libp2p::multiaddr::{Multiaddr, Protocol};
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

    /// The relay that a connection goes through, if any.
    pub(super) fn relay_of(&self, endpoint: &ConnectedPoint) -> Option<NodeId> {
        let (ConnectedPoint::Dialer { address, .. }
        | ConnectedPoint::Listener { local_addr: address, .. }) = endpoint;
        endpoint.is_relayed().then_some(())?;
        let to_relay =
            Multiaddr::from_iter(address.iter().take_while(|it| *it != Protocol::P2pCircuit));
        if let Some(Protocol::P2p(relay)) = to_relay.iter().last() {
            return node_id(&relay);
        }
        // A relay that was dialled as a seed is known only by its address.
        let detector = self.mesh.detector.lock();
        let is_there =
            |relay| detector.best(relay, clock::now()).is_some_and(|it| it.1.transport == to_relay);
        self.listeners.values().copied().max_by_key(|relay| is_there(*relay))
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
