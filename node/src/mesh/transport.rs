//! Connections between nodes: QUIC or TCP, and then an exchange of certificates.
//!
//! The exchange is part of making the connection, so a stranger never reaches a libp2p protocol,
//! whichever ones a later release adds.

use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use a2a_mesh_proto::wire::{Hello, Welcome};
use futures::future::{join, poll_fn};
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt};
use libp2p::core::transport::Boxed;
use libp2p::core::transport::timeout::TransportTimeout;
use libp2p::core::upgrade;
use libp2p::{PeerId, Transport, dns, noise, quic, tcp, yamux};
use prost::Message;

use super::identity::{Identity, Untrusted, node_id};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// All that a stranger can make a node read.
const MAX_GREETING_BYTES: u16 = 8192;

type Connection = (PeerId, StreamMuxerBox);

pub(super) fn build(identity: Arc<Identity>) -> anyhow::Result<Boxed<Connection>> {
    let keypair = identity.keypair()?;
    let plain = || {
        let tcp = tcp::tokio::Transport::new(tcp::Config::default().nodelay(true))
            .upgrade(upgrade::Version::V1)
            .authenticate(noise::Config::new(&keypair)?)
            .multiplex(yamux::Config::default())
            .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
        let quic = quic::tokio::Transport::new(quic::Config::new(&keypair))
            .map(|(peer, muxer), _| (peer, StreamMuxerBox::new(muxer)));
        let identity = identity.clone();
        let admitted = (quic.or_transport(tcp))
            .and_then(move |either, _| admit(identity, either.into_inner()));
        anyhow::Ok(TransportTimeout::new(admitted, CONNECT_TIMEOUT).boxed())
    };
    match dns::tokio::Transport::system(plain()?) {
        Ok(transport) => Ok(transport.boxed()),
        Err(error) => {
            tracing::warn!(%error, "no DNS resolver is configured, so only IP addresses can be dialled");
            plain()
        }
    }
}

/// Each side opens a stream, says hello and waits to be welcomed. Neither has a role, because
/// after a hole punch both have dialled.
async fn admit(identity: Arc<Identity>, (peer, mut muxer): Connection) -> io::Result<Connection> {
    let mut ours = poll_fn(|context| muxer.poll_outbound_unpin(context)).await?;
    let hello = Hello { certificate: Some(identity.certificate.clone()) };
    send(&mut ours, &hello).await?;
    let mut theirs = poll_fn(|context| muxer.poll_inbound_unpin(context)).await?;
    let judge = async {
        let hello: Hello = receive(&mut theirs).await?;
        let named = identity.member(&hello.certificate.unwrap_or_default());
        let verdict = named.and_then(|node| {
            (Some(node) == node_id(&peer)).then_some(()).ok_or(Untrusted::OtherNode)
        });
        let sent = send(&mut theirs, &Welcome { admitted: verdict.is_ok() }).await;
        verdict
            .inspect_err(|_| metrics::counter!("a2a_mesh_handshakes_refused_total").increment(1))
            .map_err(io::Error::other)?;
        sent
    };
    let verdicts = {
        let mut exchange = std::pin::pin!(join(judge, receive::<Welcome>(&mut ours)));
        // yamux moves no bytes unless it is polled. Its failure shows in the streams.
        poll_fn(|context| {
            while let Poll::Ready(Ok(_)) = muxer.poll_unpin(context) {}
            exchange.as_mut().poll(context)
        })
        .await
    };
    match (verdicts.0?, verdicts.1?) {
        ((), Welcome { admitted: true }) => Ok((peer, muxer)),
        ((), Welcome { admitted: false }) => {
            Err(io::Error::other("it does not accept this node's certificate"))
        }
    }
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> io::Result<()> {
    let body = message.encode_to_vec();
    stream.write_all(&[&(body.len() as u16).to_be_bytes(), &body[..]].concat()).await?;
    stream.flush().await
}

async fn receive<M: Message + Default>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<M> {
    let mut length = [0; 2];
    stream.read_exact(&mut length).await?;
    let length = Some(u16::from_be_bytes(length)).filter(|length| *length <= MAX_GREETING_BYTES);
    let mut body = vec![0; length.ok_or_else(|| io::Error::other(Untrusted::Malformed))?.into()];
    stream.read_exact(&mut body).await?;
    M::decode(&*body).map_err(io::Error::other)
}
