//! The answering end of a session. What a peer may ask depends on its certificate.

use std::sync::Arc;

use a2a_mesh_actors::membership::{Gossip, Heard};
use a2a_mesh_actors::peer::Batch;
use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::wire::peer_server::{Peer, PeerServer};
use a2a_mesh_proto::wire::{
    CallReply, CallRequest, CardReply, CardRequest, Events, HoldsReply, HoldsRequest, IsAheadReply,
    IsAheadRequest, OfferReply, OfferRequest, ReconcileReply, ReconcileRequest, Sighting,
    StartRequest,
};
use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tonic::{Request, Response, Status};

use super::Mesh;
use super::identity::Credentials;
use super::session::{MAX_FRAME_BYTES, SESSION_WINDOW, STREAM_WINDOW, to_status};
use super::swarm::Command;

/// Each handed turn holds one call open, so this is far above any node's number of tasks.
const MAX_CALLS: u32 = 100_000;

pub(super) struct Server {
    pub(super) peer: Credentials,
    pub(super) mesh: Arc<Mesh>,
    pub(super) service: Arc<TaskService>,
}

impl Server {
    pub(super) async fn serve(self, stream: libp2p::Stream) {
        let peer = self.peer.node;
        let service = PeerServer::new(self).max_decoding_message_size(MAX_FRAME_BYTES);
        let served = http2::Builder::new(TokioExecutor::new())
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

    /// An invited node speaks for its own callers only.
    fn check_owner(&self, owner: &str) -> Result<(), Status> {
        let node = owner.split_once('/').map(|(node, _)| node);
        match &self.peer.invited {
            Some(invited) if node != Some(&invited.name) => {
                Err(Status::failed_precondition("the caller is not one of that node's"))
            }
            _ => Ok(()),
        }
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[async_trait]
impl Peer for Server {
    type StartStream = BoxStream<'static, Result<Events, Status>>;
    type CallStream = BoxStream<'static, Result<CallReply, Status>>;

    async fn offer(&self, request: Request<OfferRequest>) -> Reply<OfferReply> {
        let handover = request.into_inner().handover.unwrap_or_default();
        self.check_owner(&handover.owner)?;
        Ok(self.service.offer(self.peer.node, &handover).into())
    }

    async fn start(&self, request: Request<StartRequest>) -> Reply<Self::StartStream> {
        self.check_owner(request.get_ref().handover.as_ref().map_or("", |it| &it.owner))?;
        let batches = self
            .service
            .start_turn(self.peer.node, request.into_inner())
            .await
            .map_err(to_status)?;
        let encode = |Batch { events, latest, remaining }| Events {
            events: events.iter().map(Into::into).collect(),
            latest,
            remaining_ms: remaining.as_millis() as u64,
        };
        Ok(batches.map_ok(encode).map_err(to_status).boxed().into())
    }

    async fn is_ahead(&self, request: Request<IsAheadRequest>) -> Reply<IsAheadReply> {
        let IsAheadRequest { task_id, cursor } = request.into_inner();
        let ahead = self.service.is_ahead(self.peer.node, &task_id.as_str().into(), cursor).await;
        Ok(IsAheadReply { ahead: ahead.map_err(|error| Status::unavailable(error.to_string()))? }
            .into())
    }

    async fn holds(&self, request: Request<HoldsRequest>) -> Reply<HoldsReply> {
        let request = request.into_inner();
        self.check_owner(&request.owner)?;
        if self.peer.invited.is_some() && (!request.claim.is_empty() || request.witness.is_some()) {
            return Err(Status::permission_denied("only a core node may claim or lodge anything"));
        }
        Ok(self
            .service
            .holds(request)
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?
            .into())
    }

    async fn call(&self, request: Request<CallRequest>) -> Reply<Self::CallStream> {
        if self.peer.invited.is_some() {
            return Err(Status::permission_denied("only a core node may pass on a caller's call"));
        }
        Ok(self.service.serve_call(request.into_inner()).await.map(Ok).boxed().into())
    }

    async fn reconcile(&self, request: Request<ReconcileRequest>) -> Reply<ReconcileReply> {
        let (ReconcileRequest { record, known, revocations_digest }, mesh) =
            (request.into_inner(), &self.mesh);
        let verified = mesh.local.identity.verify_record(record.unwrap_or_default());
        mesh.peers.meet(Heard {
            verified: verified.map_err(|why| Status::invalid_argument(why.to_string()))?,
            down_for: None,
        });
        if let Some(answer) = known.iter().filter(|it| it.down).find_map(|it| mesh.local.refute(it))
        {
            let _ = mesh.commands.try_send(Command::Gossip(Gossip::Record(answer)));
        }
        let mut records = mesh.directory.news_for(&known);
        records.push(Sighting { record: Some(mesh.local.signed()), down_for_ms: None });
        let membership = mesh.directory.membership();
        let differs = revocations_digest != membership.revocations_digest()[..];
        let revocations =
            membership.revocations().filter(|_| differs).map(|(_, proof)| proof.clone()).collect();
        Ok(ReconcileReply { records, revocations }.into())
    }

    async fn card(&self, request: Request<CardRequest>) -> Reply<CardReply> {
        let card = self.service.card_by_digest(&request.into_inner().digest);
        Ok(CardReply { card: card.ok_or_else(|| Status::not_found("no such card"))?.into() }.into())
    }
}
