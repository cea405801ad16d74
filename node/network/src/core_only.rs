//! Keeps a libp2p protocol to connections between two core nodes.
//!
//! Gossip and the DHT tell of the whole mesh. An invited node cannot be trusted to leave them off,
//! so its connections do not offer them, and the protocol never hears of those connections.

use std::collections::HashSet;
use std::sync::Arc;
use std::task::{Context, Poll};

use either::Either;
use libp2p::core::Endpoint;
use libp2p::core::transport::PortUse;
use libp2p::swarm::{
    ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent,
    THandlerOutEvent, ToSwarm, dummy,
};
use libp2p::{Multiaddr, PeerId};

/// Whether this node and a peer that has been admitted are both core nodes.
pub(super) type AreCore = Arc<dyn Fn(&PeerId) -> bool + Send + Sync>;

pub(super) struct CoreOnly<B> {
    pub(super) inner: B,
    are_core: AreCore,
    hidden: HashSet<ConnectionId>,
}

impl<B: NetworkBehaviour> CoreOnly<B> {
    pub(super) fn new(inner: B, are_core: AreCore) -> Self {
        Self { inner, are_core, hidden: HashSet::new() }
    }

    fn handler(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        make: impl FnOnce(&mut B) -> Result<THandler<B>, ConnectionDenied>,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        if (self.are_core)(&peer) {
            return make(&mut self.inner).map(Either::Left);
        }
        self.hidden.insert(id);
        Ok(Either::Right(dummy::ConnectionHandler))
    }
}

impl<B: NetworkBehaviour> NetworkBehaviour for CoreOnly<B> {
    type ConnectionHandler = Either<THandler<B>, dummy::ConnectionHandler>;
    type ToSwarm = B::ToSwarm;

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.handler(id, peer, |it| {
            it.handle_established_inbound_connection(id, peer, local, remote)
        })
    }

    fn handle_pending_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: Option<PeerId>,
        addresses: &[Multiaddr],
        role: Endpoint,
    ) -> Result<Vec<Multiaddr>, ConnectionDenied> {
        self.inner.handle_pending_outbound_connection(id, peer, addresses, role)
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        port: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.handler(id, peer, |it| {
            it.handle_established_outbound_connection(id, peer, address, role, port)
        })
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        let is_hidden = match &event {
            FromSwarm::ConnectionEstablished(it) => self.hidden.contains(&it.connection_id),
            FromSwarm::AddressChange(it) => self.hidden.contains(&it.connection_id),
            FromSwarm::ConnectionClosed(it) => self.hidden.remove(&it.connection_id),
            FromSwarm::DialFailure(it) => self.hidden.remove(&it.connection_id),
            FromSwarm::ListenFailure(it) => self.hidden.remove(&it.connection_id),
            _ => false,
        };
        if !is_hidden {
            self.inner.on_swarm_event(event);
        }
    }

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        id: ConnectionId,
        event: THandlerOutEvent<Self>,
    ) {
        let Either::Left(event) = event;
        self.inner.on_connection_handler_event(peer, id, event);
    }

    fn poll(
        &mut self,
        context: &mut Context<'_>,
    ) -> Poll<ToSwarm<B::ToSwarm, THandlerInEvent<Self>>> {
        self.inner.poll(context).map(|event| event.map_in(Either::Left))
    }
}
