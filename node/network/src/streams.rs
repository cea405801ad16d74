//! A libp2p behaviour that opens and accepts raw streams for sessions.
//!
//! libp2p-stream would do, but it drops inbound streams under load and loses some opens.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::Duration;

use a2a_mesh_actors::membership::detector::InUse;
use libp2p::core::Endpoint;
use libp2p::core::transport::PortUse;
use libp2p::core::upgrade::ReadyUpgrade;
use libp2p::swarm::handler::ConnectionEvent;
use libp2p::swarm::{
    CloseConnection, ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId,
    FromSwarm, NetworkBehaviour, NotifyHandler, SubstreamProtocol, ToSwarm,
};
use libp2p::{Multiaddr, PeerId, Stream, StreamProtocol};
use tokio::sync::oneshot;

const PROTOCOL: StreamProtocol = StreamProtocol::new("/a2a-mesh/session/1");
/// A connection that cannot open a stream in this time is dead, and is closed.
const OPEN_TIMEOUT: Duration = Duration::from_secs(4);

/// Dropped if the stream cannot be opened.
pub(super) type Opener = oneshot::Sender<(Stream, InUse)>;
type Request = (Opener, InUse);

#[derive(Debug)]
pub(super) struct Inbound(pub(super) PeerId, pub(super) ConnectionId, pub(super) Stream);

/// The swarm polls after every call into it, so nothing here needs a waker.
#[derive(Default)]
pub(super) struct Streams {
    events: VecDeque<ToSwarm<Inbound, Request>>,
}

impl Streams {
    pub(super) fn open(&mut self, peer_id: PeerId, connection: ConnectionId, request: Request) {
        self.events.push_back(ToSwarm::NotifyHandler {
            peer_id,
            handler: NotifyHandler::One(connection),
            event: request,
        });
    }
}

impl NetworkBehaviour for Streams {
    type ConnectionHandler = Handler;
    type ToSwarm = Inbound;

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::default())
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::default())
    }

    fn on_swarm_event(&mut self, _: FromSwarm) {}

    fn on_connection_handler_event(
        &mut self,
        peer_id: PeerId,
        id: ConnectionId,
        event: HandlerEvent,
    ) {
        self.events.push_back(match event {
            HandlerEvent::Accepted(stream) => ToSwarm::GenerateEvent(Inbound(peer_id, id, stream)),
            HandlerEvent::Dead => {
                ToSwarm::CloseConnection { peer_id, connection: CloseConnection::One(id) }
            }
        });
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Inbound, Request>> {
        self.events.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}

#[derive(Debug)]
pub(super) enum HandlerEvent {
    Accepted(Stream),
    Dead,
}

type Upgrade = ReadyUpgrade<StreamProtocol>;

#[derive(Default)]
pub(super) struct Handler {
    events: VecDeque<ConnectionHandlerEvent<Upgrade, Request, HandlerEvent>>,
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Request;
    type ToBehaviour = HandlerEvent;
    type InboundProtocol = Upgrade;
    type OutboundProtocol = Upgrade;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = Request;

    fn listen_protocol(&self) -> SubstreamProtocol<Upgrade, ()> {
        SubstreamProtocol::new(ReadyUpgrade::new(PROTOCOL), ())
    }

    fn on_behaviour_event(&mut self, request: Request) {
        let protocol =
            SubstreamProtocol::new(ReadyUpgrade::new(PROTOCOL), request).with_timeout(OPEN_TIMEOUT);
        self.events.push_back(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol });
    }

    fn on_connection_event(&mut self, event: ConnectionEvent<Upgrade, Upgrade, (), Request>) {
        let event = match event {
            ConnectionEvent::FullyNegotiatedOutbound(opened) => {
                let (opener, in_use) = opened.info;
                return drop(opener.send((opened.protocol, in_use)));
            }
            ConnectionEvent::FullyNegotiatedInbound(accepted) => {
                HandlerEvent::Accepted(accepted.protocol)
            }
            ConnectionEvent::DialUpgradeError(_) => HandlerEvent::Dead,
            _ => return,
        };
        self.events.push_back(ConnectionHandlerEvent::NotifyBehaviour(event));
    }

    fn poll(
        &mut self,
        _: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<Upgrade, Request, HandlerEvent>> {
        self.events.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}
