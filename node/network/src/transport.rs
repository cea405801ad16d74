//! Connections between nodes: QUIC, TCP or a relay, and then the [handshake](crate::handshake).

use std::io;
use std::time::Duration;

use libp2p::core::muxing::StreamMuxerBox;
use libp2p::core::transport::{Boxed, OptionalTransport};
use libp2p::core::{ConnectedPoint, upgrade};
use libp2p::identity::Keypair;
use libp2p::multiaddr::Protocol;
use libp2p::{PeerId, Transport, noise, quic, relay, tcp, yamux};

use super::resolving::Resolving;

/// A peer's addresses are all dialled at once. This lets QUIC win where it works, since it is
/// what punches holes best.
const QUIC_HEAD_START: Duration = Duration::from_millis(50);

pub(super) type Connection = (PeerId, StreamMuxerBox);

/// Connections whose other end has proved its key, and nothing more.
pub(super) fn encrypted(
    keypair: &Keypair,
    relay: Option<relay::client::Transport>,
) -> Result<Boxed<Connection>, noise::Error> {
    let quic = quic::tokio::Transport::new(quic::Config::new(keypair))
        .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
    let others = (relay.map_or_else(OptionalTransport::none, OptionalTransport::some))
        .or_transport(tcp::tokio::Transport::new(tcp::Config::default().nodelay(true)))
        .upgrade(upgrade::Version::V1)
        .authenticate(noise::Config::new(keypair)?)
        .multiplex(yamux::Config::default())
        .and_then(|(peer, muxer), endpoint| async move {
            if endpoint.is_dialer() {
                tokio::time::sleep(QUIC_HEAD_START).await;
            }
            Ok::<_, io::Error>((peer, StreamMuxerBox::new(muxer)))
        });
    let any = others
        .or_transport(quic)
        .and_then(|either, endpoint| std::future::ready(expected(either.into_inner(), &endpoint)));
    Ok(Resolving::new(any.boxed()).boxed())
}

/// Sites reuse private addresses, so another member may answer at a peer's. It must lose the race
/// here: later, it would fail the whole dial.
fn expected(connection: Connection, endpoint: &ConnectedPoint) -> io::Result<Connection> {
    match (endpoint, endpoint.get_remote_address().iter().last()) {
        (ConnectedPoint::Dialer { .. }, Some(Protocol::P2p(wanted))) if wanted != connection.0 => {
            Err(io::Error::other("another node answers at this address"))
        }
        _ => Ok(connection),
    }
}
