//! Speaks the mesh's wire by hand, on a new connection each time.

use std::task::Poll;

use a2a_mesh_harness::Node;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::peer_client::PeerClient;
use a2a_mesh_proto::wire::{Admission, Hello, Signed, Welcome};
use bytes::Bytes;
use ed25519_dalek::{Signer, SigningKey};
use futures::future::poll_fn;
use futures::{AsyncReadExt, AsyncWriteExt};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use libp2p::core::muxing::{StreamMuxerBox, StreamMuxerExt, SubstreamBox};
use libp2p::core::transport::{DialOpts, PortUse};
use libp2p::core::{Endpoint, upgrade};
use libp2p::{Multiaddr, Transport, identity, noise, tcp, yamux};
use prost::Message;
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tonic::body::Body;
use tower::util::BoxCloneService;

pub(super) const SESSION: &str = "/a2a-mesh/session/1";
pub(super) const GOSSIP: &str = "/meshsub/1.1.0";
pub(super) const DHT: &str = "/a2a-mesh/kad/1";

type Channel =
    BoxCloneService<http::Request<Body>, http::Response<hyper::body::Incoming>, hyper::Error>;

pub(super) struct Rogue {
    key: SigningKey,
    certificate: Signed,
    target: Multiaddr,
    pub(super) wire: u32,
}

/// As much of gossipsub's schema as publishing takes.
#[derive(Message)]
struct Rpc {
    #[prost(message, optional, tag = "2")]
    publish: Option<Published>,
}

#[derive(Message)]
struct Published {
    #[prost(bytes, tag = "2")]
    data: Vec<u8>,
    #[prost(string, tag = "4")]
    topic: String,
}

impl Rogue {
    pub(super) fn steal(from: &Node, target: &Node) -> Self {
        let admission = std::fs::read(from.path("data/admission")).unwrap();
        Self::with_certificate(
            from,
            Admission::decode(&*admission).unwrap().certificate.unwrap(),
            target,
        )
    }

    pub(super) fn with_certificate(from: &Node, certificate: Signed, target: &Node) -> Self {
        let key = std::fs::read(from.path("data/node.key")).unwrap();
        Self {
            key: SigningKey::from_bytes(&hex::FromHex::from_hex(key).unwrap()),
            certificate,
            target: target.tcp().parse().unwrap(),
            wire: a2a_mesh_proto::wire::VERSION,
        }
    }

    pub(super) fn node(&self) -> NodeId {
        NodeId(self.key.verifying_key().to_bytes())
    }

    pub(super) fn certificate(&self) -> Signed {
        self.certificate.clone()
    }

    pub(super) fn sign(&self, purpose: &str, message: &impl Message) -> Signed {
        let body = message.encode_to_vec();
        let signature =
            self.key.sign(&[format!("a2a-mesh {purpose}\0").as_bytes(), &body].concat());
        Signed { signature: signature.to_bytes().to_vec().into(), body: body.into() }
    }

    pub(super) async fn session(&self) -> PeerClient<Channel> {
        PeerClient::with_origin(self.channel().await, http::Uri::from_static("http://peer"))
    }

    /// Sends `body` as it is to each of `methods`, and waits for the node to answer.
    pub(super) async fn post(&self, methods: &[&str], body: Bytes) {
        let channel = self.channel().await;
        for method in methods {
            let request = http::Request::post(format!("http://peer/a2a_mesh.v1.Peer/{method}"))
                .header("content-type", "application/grpc");
            let request = request.body(Body::new(http_body_util::Full::new(body.clone()))).unwrap();
            tower::ServiceExt::oneshot(channel.clone(), request).await.unwrap();
        }
    }

    pub(super) async fn gossip(&self, messages: impl Iterator<Item = Vec<u8>>) -> SubstreamBox {
        let publish = |data| {
            Rpc { publish: Some(Published { data, topic: "a2a-mesh/gossip/1".into() }) }
                .encode_length_delimited_to_vec()
        };
        self.write(GOSSIP, &messages.flat_map(publish).collect::<Vec<_>>()).await
    }

    pub(super) async fn write(&self, protocol: &str, bytes: &[u8]) -> SubstreamBox {
        let mut stream = self.open(protocol).await;
        stream.write_all(bytes).await.unwrap();
        stream
    }

    async fn channel(&self) -> Channel {
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(self.open(SESSION).await.compat()))
                .await
                .unwrap();
        tokio::spawn(connection);
        BoxCloneService::new(tower::service_fn(move |request| sender.clone().send_request(request)))
    }

    /// The node's answer to this one's hello.
    pub(super) async fn welcome(&self) -> Welcome {
        let (mut muxer, mut held) = self.greet().await;
        tokio::spawn(poll_fn(move |context| {
            while std::task::ready!(muxer.poll_inbound_unpin(context)).is_ok() {}
            Poll::Ready(())
        }));
        let mut length = [0; 2];
        held[0].read_exact(&mut length).await.unwrap();
        let mut body = vec![0; u16::from_be_bytes(length).into()];
        held[0].read_exact(&mut body).await.unwrap();
        Welcome::decode(&*body).unwrap()
    }

    /// A new connection, with this side's stream of the handshake and the node's.
    async fn greet(&self) -> (StreamMuxerBox, Vec<SubstreamBox>) {
        let keypair = identity::Keypair::ed25519_from_bytes(self.key.to_bytes()).unwrap();
        let mut transport = tcp::tokio::Transport::new(tcp::Config::default().nodelay(true))
            .upgrade(upgrade::Version::V1)
            .authenticate(noise::Config::new(&keypair).unwrap())
            .multiplex(yamux::Config::default())
            .boxed();
        let dial = transport
            .dial(self.target.clone(), DialOpts { role: Endpoint::Dialer, port_use: PortUse::New });
        let mut muxer: StreamMuxerBox = dial.unwrap().await.unwrap().1;

        let mut ours = poll_fn(|context| muxer.poll_outbound_unpin(context)).await.unwrap();
        ours.write_all(&greeting(&Hello {
            certificate: Some(self.certificate()),
            wire: self.wire,
            ..Hello::default()
        }))
        .await
        .unwrap();
        let mut theirs = poll_fn(|context| muxer.poll_inbound_unpin(context)).await.unwrap();
        theirs
            .write_all(&greeting(&Welcome { admitted: true, ..Welcome::default() }))
            .await
            .unwrap();
        (muxer, vec![ours, theirs])
    }

    async fn open(&self, protocol: &str) -> SubstreamBox {
        self.try_open(protocol).await.expect(protocol)
    }

    /// Absent if the node does not speak `protocol` with this one.
    pub(super) async fn try_open(&self, protocol: &str) -> Option<SubstreamBox> {
        let (mut muxer, mut held) = self.greet().await;
        let mut stream = poll_fn(|context| muxer.poll_outbound_unpin(context)).await.unwrap();
        // The node's own streams stay open and unanswered.
        tokio::spawn(poll_fn(move |context| {
            loop {
                match std::task::ready!(muxer.poll_inbound_unpin(context)) {
                    Ok(stream) => held.push(stream),
                    Err(_) => return Poll::Ready(()),
                }
            }
        }));

        // multistream-select, which the other side answers with the same two lines, or else "na".
        let lines = ["/multistream/1.0.0", protocol]
            .map(|line| format!("{}{line}\n", char::from(line.len() as u8 + 1)))
            .concat();
        let mut echo = vec![0; lines.len()];
        stream.write_all(lines.as_bytes()).await.unwrap();
        let (start, rest) = echo.split_at_mut(lines.len() - protocol.len() + 2);
        stream.read_exact(start).await.unwrap();
        if start.ends_with(b"\x03na\n") {
            return None;
        }
        stream.read_exact(rest).await.unwrap();
        assert_eq!(echo, lines.as_bytes());
        Some(stream)
    }
}

fn greeting(message: &impl Message) -> Vec<u8> {
    [&(message.encoded_len() as u16).to_be_bytes()[..], &message.encode_to_vec()].concat()
}
