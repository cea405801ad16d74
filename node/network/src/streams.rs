//! A libp2p behaviour that opens and accepts raw streams for sessions.
//!
//! libp2p-stream would do, but it drops inbound streams under load and loses some opens.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use a2a_mesh_actors::membership::detector::InUse;
use futures::{AsyncRead, AsyncWrite, FutureExt};
use libp2p::core::Endpoint;
use libp2p::core::transport::PortUse;
use libp2p::core::upgrade::ReadyUpgrade;
use libp2p::swarm::handler::ConnectionEvent;
use libp2p::swarm::{
    CloseConnection, ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId,
    FromSwarm, NetworkBehaviour, NotifyHandler, SubstreamProtocol, ToSwarm,
};
use libp2p::{Multiaddr, PeerId, StreamProtocol};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

const PROTOCOL: StreamProtocol = StreamProtocol::new("/a2a-mesh/session/1");
/// A connection that cannot open a stream in this time is dead, and is closed.
const OPEN_TIMEOUT: Duration = Duration::from_secs(4);

/// Dropped if the stream cannot be opened.
pub(super) type Opener = oneshot::Sender<(Stream, InUse)>;
type Request = (Opener, InUse);

/// A stream whose reads fail once its connection is closed. When this node closes a yamux connection,
/// yamux wakes no reader, and a call that waits for its answer would wait for ever.
#[derive(Debug)]
pub(super) struct Stream<S = libp2p::Stream> {
    inner: S,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Stream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        match Pin::new(&mut self.inner).poll_read(context, buffer) {
            Poll::Pending => self
                .closed
                .poll_unpin(context)
                .map(|()| Err(io::ErrorKind::ConnectionAborted.into())),
            ready => ready,
        }
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Stream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_close(context)
    }
}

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
    closed: CancellationToken,
}

impl Handler {
    fn stream<S>(&self, inner: S) -> Stream<S> {
        Stream { inner, closed: Box::pin(self.closed.clone().cancelled_owned()) }
    }
}

/// libp2p drops a handler with its connection.
impl Drop for Handler {
    fn drop(&mut self) {
        self.closed.cancel();
    }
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
                return drop(opener.send((self.stream(opened.protocol), in_use)));
            }
            ConnectionEvent::FullyNegotiatedInbound(accepted) => {
                HandlerEvent::Accepted(self.stream(accepted.protocol))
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

#[cfg(test)]
mod tests {
    use futures::{AsyncReadExt, TryStreamExt, stream};

    use super::*;

    #[test]
    fn a_read_that_waits_fails_when_its_connection_is_closed() {
        let handler = Handler::default();
        let mut silent = handler.stream(stream::pending::<io::Result<Vec<u8>>>().into_async_read());
        assert!(silent.read(&mut [0]).now_or_never().is_none());
        drop(handler);
        assert!(silent.read(&mut [0]).now_or_never().unwrap().is_err());
    }
}
