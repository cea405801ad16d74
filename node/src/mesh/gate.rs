//! The exchange of certificates on a new connection.
//!
//! It is part of making the connection, so a stranger never reaches a libp2p protocol: no relay,
//! no DHT, no gossip, nor whichever one a later release adds.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::Poll;

use a2a_mesh_actors::peer::Directory;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Hello, Later, Welcome};
use futures::future::{join, poll_fn};
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt};
use parking_lot::Mutex;
use prost::Message;

use super::identity::{Credentials, Identity, Untrusted, node_id};
use super::invites;
use super::local::Local;
use super::transport::Connection;
use crate::store::Sqlite;

/// All that a stranger can make a node read.
const MAX_GREETING_BYTES: u16 = 8192;

pub(super) struct Gate {
    pub(super) identity: Arc<Identity>,
    pub(super) directory: Arc<Directory>,
    pub(super) store: Arc<Sqlite>,
    pub(super) local: Arc<Local>,
    /// Every member that has connected, with the incarnation that it last stated. Only the mesh's
    /// key can add to their number.
    pub(super) admitted: Mutex<HashMap<NodeId, (Credentials, u64)>>,
}

impl Gate {
    /// Each side opens a stream, says hello and waits to be welcomed. Neither has a role, because
    /// after a hole punch both have dialled.
    pub(super) async fn admit(
        self: Arc<Self>,
        (peer, mut muxer): Connection,
    ) -> io::Result<Connection> {
        let node = node_id(&peer).ok_or_else(|| io::Error::other(Untrusted::Malformed))?;
        let mut ours = poll_fn(|context| muxer.poll_outbound_unpin(context)).await?;
        let (certificate, incarnation) =
            (Some(self.identity.certificate.clone()), self.local.current().incarnation);
        send(&mut ours, &Hello { certificate, incarnation, ..Hello::default() }).await?;
        let mut theirs = poll_fn(|context| muxer.poll_inbound_unpin(context)).await?;
        let judge = async {
            let welcome = self.judge(node, receive(&mut theirs).await?).await;
            let sent = send(&mut theirs, &welcome).await;
            if welcome.admitted { sent } else { Err(io::Error::other(welcome.refusal)) }
        };
        // Both halves are awaited, so that a refusal is read before the connection is dropped.
        let (judged, welcome) =
            driving(&mut muxer, join(judge, receive::<Welcome>(&mut ours))).await;
        // An invited node could keep this one out of the mesh with a made-up answer.
        let is_core = self.admitted.lock().get(&node).is_some_and(|(it, _)| it.invited.is_none());
        match (judged?, welcome?) {
            ((), Welcome { admitted: true, .. }) => {
                self.local.twins.lock().admitted();
                Ok((peer, muxer))
            }
            ((), Welcome { refusal, later, .. }) => {
                if let Some(raised) =
                    later.filter(|_| is_core).and_then(|later| self.local.outdone(&later))
                {
                    // The store reports its own failures, and the next start would be told again.
                    let _ = self.store.note_incarnation(raised).await;
                }
                Err(io::Error::other(format!("it refuses this node, because {refusal}")))
            }
        }
    }

    async fn judge(&self, node: NodeId, hello: Hello) -> Welcome {
        let verdict = if self.directory.membership().is_revoked(node) {
            Err(Untrusted::Revoked)
        } else if !hello.invite.is_empty() {
            return match invites::redeem(self, node, &hello.invite).await {
                Ok(certificate) => Welcome { certificate: Some(certificate), ..Welcome::default() },
                Err(refusal) => Welcome { refusal, ..Welcome::default() },
            };
        } else {
            let credentials = self.identity.credentials(&hello.certificate.unwrap_or_default());
            credentials
                .and_then(|it| if it.node == node { Ok(it) } else { Err(Untrusted::OtherNode) })
        };
        if let Some(later) = self.later_than(node, hello.incarnation).filter(|_| verdict.is_ok()) {
            return Welcome {
                refusal: Untrusted::Twin.to_string(),
                later: Some(later),
                ..Welcome::default()
            };
        }
        match verdict {
            Ok(credentials) => {
                self.admitted.lock().insert(node, (credentials, hello.incarnation));
                Welcome { admitted: true, ..Welcome::default() }
            }
            Err(why) => {
                metrics::counter!("a2a_mesh_handshakes_refused_total").increment(1);
                Welcome { refusal: why.to_string(), ..Welcome::default() }
            }
        }
    }

    /// No peer would believe the records of a process whose incarnation is behind its key's.
    fn later_than(&self, node: NodeId, stated: u64) -> Option<Later> {
        let membership = self.directory.membership();
        let (record, up) = membership.get(node).map(|it| (&it.verified.record, it.is_up()))?;
        let (incarnation, first_incarnation) = (record.incarnation, record.first_incarnation);
        (1..incarnation).contains(&stated).then_some(Later { incarnation, first_incarnation, up })
    }
}

/// A newcomer's half of the exchange.
pub(super) async fn present(mut muxer: StreamMuxerBox, hello: &Hello) -> io::Result<Welcome> {
    let mut stream = poll_fn(|context| muxer.poll_outbound_unpin(context)).await?;
    send(&mut stream, hello).await?;
    driving(&mut muxer, receive(&mut stream)).await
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
