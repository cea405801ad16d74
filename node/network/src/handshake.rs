//! The exchange of certificates on a new connection.
//!
//! It is part of making the connection, so a stranger never reaches a libp2p protocol: no relay,
//! no DHT, no gossip, nor whichever one a later release adds.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use a2a_mesh_actors::membership::signatures::{Credentials, Untrusted};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{self, Exclusion, Hello, Welcome};
use futures::future::{join, poll_fn};
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use libp2p::core::ConnectedPoint;
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox};
use libp2p::core::transport::Boxed;
use libp2p::core::transport::timeout::TransportTimeout;
use libp2p::identity::Keypair;
use libp2p::{PeerId, Transport, noise, relay};
use parking_lot::Mutex;
use prost::Message;
use tokio::time::timeout;

use super::Mesh;
use super::keys::node_id;
use super::transport::{self, Connection};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const HANG_UP_WAIT: Duration = Duration::from_millis(250);
/// All that a stranger can make a node read.
const MAX_GREETING_BYTES: u16 = 8192;

pub(super) struct Handshake {
    pub(super) mesh: Arc<Mesh>,
    /// Every member that has connected, with the incarnation that it last stated. Only the mesh's
    /// key can add to their number.
    pub(super) admitted: Mutex<HashMap<NodeId, (Credentials, u64)>>,
}

impl Handshake {
    pub(super) fn are_core(&self, peer: &PeerId) -> bool {
        let is_core =
            |node| self.admitted.lock().get(&node).is_some_and(|it| it.0.invited.is_none());
        !self.mesh.settings.is_invited && node_id(peer).is_some_and(is_core)
    }

    /// Connections with members only.
    pub(super) fn transport(
        self: Arc<Self>,
        keypair: &Keypair,
        relay: relay::client::Transport,
    ) -> Result<Boxed<Connection>, noise::Error> {
        let admit = move |connection, endpoint: ConnectedPoint| {
            self.admit(connection, endpoint.is_dialer())
        };
        let admitted = transport::encrypted(keypair, Some(relay))?.and_then(admit);
        Ok(TransportTimeout::new(admitted, CONNECT_TIMEOUT).boxed())
    }

    /// Each side opens a stream, says hello and waits to be welcomed. Neither has a role, because
    /// after a hole punch both have dialled.
    async fn admit(
        self: Arc<Self>,
        (peer, mut muxer): Connection,
        has_dialled: bool,
    ) -> io::Result<Connection> {
        let node = node_id(&peer).ok_or_else(|| io::Error::other(Untrusted::Malformed))?;
        let mut ours = poll_fn(|context| muxer.poll_outbound_unpin(context)).await?;
        send(&mut ours, &self.mesh.identity.hello()).await?;
        let mut theirs = poll_fn(|context| muxer.poll_inbound_unpin(context)).await?;
        let refused = |welcome: &Welcome, problem: String| {
            if has_dialled && welcome.exclusion() != Exclusion::Unspecified {
                *self.mesh.refusal.lock() = Some(problem.clone());
            }
            io::Error::other(problem)
        };
        let judge = async {
            let hello: Hello = receive(&mut theirs).await?;
            let certificate = hello.certificate.clone().unwrap_or_default();
            match self.judge(node, hello).await {
                Ok(credentials) => {
                    let welcome = self.mesh.welcome(&credentials);
                    send(&mut theirs, &welcome).await.map(|()| (credentials, certificate))
                }
                Err(refusal) => {
                    let _ = send(&mut theirs, &*refusal).await;
                    // Dropping the connection at once could drop the refusal with it.
                    let _ = timeout(HANG_UP_WAIT, theirs.read(&mut [0])).await;
                    Err(refused(&refusal, refusal.refusal.clone()))
                }
            }
        };
        // Both halves are awaited, so that a refusal is read before the connection is dropped.
        let (credentials, welcome) =
            driving(&mut muxer, join(judge, receive::<Welcome>(&mut ours))).await;
        let (credentials, certificate) = credentials?;
        let welcome = welcome?;
        if let Some(raised) = self.mesh.identity.take_welcome(&welcome, &credentials) {
            // The store reports its own failures, and the next start would be told again.
            let _ = self.mesh.store.note_incarnation(raised).await;
        }
        if !welcome.admitted {
            let are_core = credentials.invited.is_none() && self.mesh.keys.authority.is_some();
            if are_core && welcome.exclusion() == Exclusion::Revoked {
                self.mesh.forgotten.cancel();
            }
            return Err(refused(
                &welcome,
                format!("it refuses this node, because {}", welcome.refusal),
            ));
        }
        if credentials.invited.is_none() {
            self.mesh.follow_secret(&certificate, welcome);
        }
        Ok((peer, muxer))
    }

    /// A newcomer with an invite is not admitted either. It gets a certificate, and connects again.
    async fn judge(&self, node: NodeId, hello: Hello) -> Result<Credentials, Box<Welcome>> {
        let directory = self.mesh.peers.directory();
        // An invite is not spent on a node that could not use it.
        let may_join = hello.wire == wire::VERSION && !directory.membership().is_revoked(node);
        if !hello.invite.is_empty() && may_join {
            return Err(Box::new(match self.mesh.redeem(node, &hello.invite, &hello.host).await {
                Ok(certificate) => Welcome { certificate: Some(certificate), ..Welcome::default() },
                Err(refusal) => Welcome { refusal, ..Welcome::default() },
            }));
        }
        let incarnation = hello.incarnation;
        let credentials = self.mesh.identity.admit(&directory.membership(), node, hello)?;
        self.admitted.lock().insert(node, (credentials.clone(), incarnation));
        Ok(credentials)
    }
}

/// A newcomer's connection to a node that may redeem its invite.
pub(super) struct Issuer {
    muxer: StreamMuxerBox,
    ours: SubstreamBox,
    _theirs: SubstreamBox,
}

/// A newcomer's half of the exchange. It hears the other's hello before it says its own.
pub(super) async fn meet(
    mut muxer: StreamMuxerBox,
    is_issuer: impl FnOnce(Hello) -> bool,
) -> io::Result<Issuer> {
    let ours = poll_fn(|context| muxer.poll_outbound_unpin(context)).await?;
    let mut theirs = poll_fn(|context| muxer.poll_inbound_unpin(context)).await?;
    if !is_issuer(driving(&mut muxer, receive(&mut theirs)).await?) {
        return Err(io::Error::other("another node answers there"));
    }
    Ok(Issuer { muxer, ours, _theirs: theirs })
}

impl Issuer {
    pub(super) async fn present(mut self, hello: &Hello) -> io::Result<Welcome> {
        send(&mut self.ours, hello).await?;
        driving(&mut self.muxer, receive(&mut self.ours)).await
    }
}

/// yamux moves no bytes unless it is polled. Its failure shows in the streams.
async fn driving<T>(muxer: &mut StreamMuxerBox, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    poll_fn(|context| {
        while let Poll::Ready(Ok(_)) = muxer.poll_unpin(context) {}
        work.as_mut().poll(context)
    })
    .await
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
