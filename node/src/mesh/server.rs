//! The answering end of a session.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::peer::Peers;
use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::peer_server::{Peer, PeerServer};
use a2a_mesh_proto::wire::{
    CardReply, CardRequest, Events, OfferReply, OfferRequest, ReconcileReply, ReconcileRequest,
    Sighting, StartRequest,
};
use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tonic::{Request, Response, Status};

use super::Local;
use super::session::{
    MAX_FRAME_BYTES, PING_EVERY, PING_TIMEOUT, SESSION_WINDOW, STREAM_WINDOW, to_status,
};

/// Each handed turn holds one call open, so this is far above any node's number of tasks.
const MAX_CALLS: u32 = 100_000;

/// Serves one peer, which the handshake has shown to be `peer`.
pub(super) struct Server {
    pub(super) peer: NodeId,
    pub(super) local: Arc<Local>,
    pub(super) peers: Peers,
    pub(super) service: Arc<TaskService>,
}

impl Server {
    pub(super) async fn serve(self, stream: libp2p::Stream) {
        let peer = self.peer;
        let service = PeerServer::new(self).max_decoding_message_size(MAX_FRAME_BYTES);
        let served = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY * 2)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(SESSION_WINDOW)
            .max_concurrent_streams(MAX_CALLS)
            // A home drops a call for each turn that it cancels or gives up on.
            .max_pending_accept_reset_streams(MAX_CALLS as usize)
            .serve_connection(TokioIo::new(stream.compat()), TowerToHyperService::new(service));
        if let Err(error) = served.await {
            tracing::debug!(%peer, %error, "a session ended");
        }
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[async_trait]
impl Peer for Server {
    type StartStream = BoxStream<'static, Result<Events, Status>>;

    async fn offer(&self, request: Request<OfferRequest>) -> Reply<OfferReply> {
        Ok(self.service.offer(self.peer, &request.into_inner().handover.unwrap_or_default()).into())
    }

    async fn start(&self, request: Request<StartRequest>) -> Reply<Self::StartStream> {
        let batches =
            self.service.start_turn(self.peer, request.into_inner()).await.map_err(to_status)?;
        let batches =
            batches.map_ok(|events| Events { events: events.iter().map(Into::into).collect() });
        Ok(batches.map_err(to_status).boxed().into())
    }

    async fn reconcile(&self, request: Request<ReconcileRequest>) -> Reply<ReconcileReply> {
        let ReconcileRequest { record, known } = request.into_inner();
        let verified = self.local.identity.verify_record(record.unwrap_or_default());
        self.peers.learn(
            verified.map_err(|why| Status::invalid_argument(why.to_string()))?,
            Duration::ZERO,
        );
        let mut records = self.service.directory().newer_than(&known);
        records.push(Sighting { record: Some(self.local.record()), unseen_ms: 0 });
        Ok(ReconcileReply { records }.into())
    }

    async fn card(&self, request: Request<CardRequest>) -> Reply<CardReply> {
        let card = self.service.card_by_digest(&request.into_inner().digest);
        Ok(CardReply { card: card.ok_or_else(|| Status::not_found("no such card"))?.into() }.into())
    }
}
