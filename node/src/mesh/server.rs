//! The answering end of a session. What a peer may ask depends on its certificate.

use std::sync::Arc;

use a2a_mesh_actors::membership::{Gossip, Heard};
use a2a_mesh_actors::peer::{Batch, PeerError};
use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::wire::peer_server::{Peer, PeerServer};
use a2a_mesh_proto::wire::{
    CallReply, CallRequest, CardReply, CardRequest, Events, HoldsReply, HoldsRequest, IsAheadReply,
    IsAheadRequest, MetricsReply, MetricsRequest, OfferReply, OfferRequest, ReconcileReply,
    ReconcileRequest, Sighting, StartRequest, Verdict,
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
use super::session::{SESSION_WINDOW, STREAM_WINDOW, to_status};
use super::swarm::Command;
use crate::audit::Entry;

/// Each handed turn holds one call open, so this is far above any node's number of tasks.
const MAX_CALLS: u32 = 100_000;

pub(super) struct Server {
    pub(super) peer: Credentials,
    pub(super) mesh: Arc<Mesh>,
    pub(super) service: Arc<TaskService>,
}

impl Server {
    pub(super) async fn serve(self, stream: libp2p::Stream) {
        let (peer, limit) = (self.peer.node, self.mesh.local.max_message_bytes);
        let service = PeerServer::new(self).max_decoding_message_size(limit);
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
    fn check_owner(&self, operation: &str, owner: &str) -> Result<(), Status> {
        let node = owner.split_once('/').map(|(node, _)| node);
        if self.peer.invited.as_ref().is_some_and(|invited| node != Some(&invited.name)) {
            self.note_refusal(operation, owner, "");
            return Err(Status::failed_precondition("the caller is not one of that node's"));
        }
        Ok(())
    }

    fn check_core(&self, operation: &str, owner: &str) -> Result<(), Status> {
        if self.peer.invited.is_some() {
            self.note_refusal(operation, owner, "");
            return Err(Status::permission_denied("only a core node may ask this"));
        }
        Ok(())
    }

    fn note_refusal(&self, operation: &str, caller: &str, agent: &str) {
        let source = format!("node {}", self.mesh.directory.name(self.peer.node));
        let (caller, agent) = (format!("{caller:.130}"), format!("{agent:.80}"));
        self.mesh.audit.refused(
            Entry { caller, source, operation: operation.into(), agent, ..Entry::default() },
            "PERMISSION_DENIED",
        );
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[async_trait]
impl Peer for Server {
    type StartStream = BoxStream<'static, Result<Events, Status>>;
    type CallStream = BoxStream<'static, Result<CallReply, Status>>;

    async fn offer(&self, request: Request<OfferRequest>) -> Reply<OfferReply> {
        let handover = request.into_inner().handover.unwrap_or_default();
        self.check_owner("Offer", &handover.owner)?;
        let reply = self.service.offer(self.peer.node, &handover);
        if reply.verdict() == Verdict::Refused {
            self.note_refusal("Offer", &handover.owner, &handover.agent);
        }
        Ok(reply.into())
    }

    async fn start(&self, request: Request<StartRequest>) -> Reply<Self::StartStream> {
        let handover = request.get_ref().handover.clone().unwrap_or_default();
        self.check_owner("Start", &handover.owner)?;
        let started = self.service.start_turn(self.peer.node, request.into_inner()).await;
        if let Err(PeerError::Refused(_)) = started {
            self.note_refusal("Start", &handover.owner, &handover.agent);
        }
        let batches = started.map_err(to_status)?;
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
        self.check_owner("Holds", &request.owner)?;
        if !request.claim.is_empty() || request.witness.is_some() {
            self.check_core("Holds", &request.owner)?;
        }
        Ok(self
            .service
            .holds(request)
            .await
            .map_err(|error| Status::unavailable(error.to_string()))?
            .into())
    }

    async fn call(&self, request: Request<CallRequest>) -> Reply<Self::CallStream> {
        self.check_core("Call", &request.get_ref().caller)?;
        Ok(self.service.serve_call(request.into_inner()).await.map(Ok).boxed().into())
    }

    async fn reconcile(&self, request: Request<ReconcileRequest>) -> Reply<ReconcileReply> {
        let (mut summary, mesh) = (request.into_inner(), &self.mesh);
        let verified = mesh.local.identity.verify_record(summary.record.take().unwrap_or_default());
        let verified = verified.map_err(|why| Status::invalid_argument(why.to_string()))?;
        let asker = verified.node;
        mesh.peers.meet(Heard { verified, down_for: None });
        if let Some(answer) =
            summary.known.iter().filter(|it| it.down).find_map(|it| mesh.local.refute(it))
        {
            let _ = mesh.commands.try_send(Command::Gossip(Gossip::Record(answer)));
        }
        let news = mesh.directory.news_for(asker, &summary);
        let (differs, mut records) = (news.is_none(), news.unwrap_or_default());
        records.push(Sighting { record: Some(mesh.local.signed()), down_for_ms: None });
        let membership = mesh.directory.membership();
        let lacks = summary.revocations_digest != membership.revocations_digest()[..];
        let revocations =
            membership.revocations().filter(|_| lacks).map(|(_, proof)| proof.clone()).collect();
        let lacks = summary.grants_digest != membership.grants_digest();
        let grants = membership.grants().filter(|_| lacks).map(|it| it.signed.clone()).collect();
        Ok(ReconcileReply {
            grants,
            records,
            revocations,
            differs,
            time_ms: jiff::Timestamp::now().as_millisecond(),
        }
        .into())
    }

    async fn metrics(&self, _: Request<MetricsRequest>) -> Reply<MetricsReply> {
        self.check_core("Metrics", "")?;
        let node = self
            .mesh
            .scrape
            .upgrade()
            .ok_or_else(|| Status::unavailable("the node is shutting down"))?;
        Ok(MetricsReply { text: node.metrics().await }.into())
    }

    async fn card(&self, request: Request<CardRequest>) -> Reply<CardReply> {
        let card = self.service.card_by_digest(&request.into_inner().digest);
        Ok(CardReply { card: card.ok_or_else(|| Status::not_found("no such card"))?.into() }.into())
    }
}
