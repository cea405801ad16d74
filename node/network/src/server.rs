//! The answering end of a session: gRPC in front of the service's peer side.

use std::sync::Arc;

use a2a_mesh_actors::membership::signatures::Credentials;
use a2a_mesh_actors::service::{PeerSide, ServeError};
use a2a_mesh_proto::wire::peer_server::{Peer, PeerServer};
use a2a_mesh_proto::wire::{
    Bulletin, CallReply, CallRequest, CardReply, CardRequest, Events, ExportReply, FollowRequest,
    HolderReply, KeepReply, KeepRequest, LatestReply, OfferReply, OfferRequest, OperateReply,
    OperateRequest, ReconcileReply, ReconcileRequest, ShareReply, ShareRequest, Signed, Spans,
    SpendingReply, SpendingRequest, StartRequest, StoresReply, StoresRequest, TaskRequest,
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
use super::session::{SESSION_WINDOW, STREAM_WINDOW, to_status};

/// Each handed turn holds one call open, so this is far above any node's number of tasks.
const MAX_CALLS: u32 = 100_000;

pub(super) struct Server {
    pub(super) peer: Credentials,
    pub(super) mesh: Arc<Mesh>,
}

impl Server {
    pub(super) async fn serve(self, stream: crate::streams::Stream) {
        let peer = self.peer.node;
        let limit = self.mesh.settings.max_message_bytes;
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

    fn side(&self) -> &PeerSide {
        &self.mesh.service.peer_side
    }
}

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(answer: Result<T, ServeError>) -> Reply<T> {
    answer.map(Response::new).map_err(|error| match error {
        ServeError::NotCore => Status::permission_denied(error.to_string()),
        ServeError::Failed(error) => to_status(error),
    })
}

#[async_trait]
impl Peer for Server {
    type StartStream = BoxStream<'static, Result<Events, Status>>;
    type FollowStream = Self::StartStream;
    type CallStream = BoxStream<'static, Result<CallReply, Status>>;
    type WatchStream = BoxStream<'static, Result<Bulletin, Status>>;

    async fn offer(&self, request: Request<OfferRequest>) -> Reply<OfferReply> {
        reply(self.side().offer(&self.peer, &request.into_inner().handover.unwrap_or_default()))
    }

    async fn start(&self, request: Request<StartRequest>) -> Reply<Self::StartStream> {
        let batches = self.side().start(&self.peer, request.into_inner()).await;
        reply(batches.map(|batches| batches.map_err(to_status).boxed()))
    }

    async fn latest(&self, request: Request<TaskRequest>) -> Reply<LatestReply> {
        let latest =
            self.side().latest(&self.peer, &request.get_ref().task_id.as_str().into()).await;
        reply(latest.map(|sequence| LatestReply { sequence }))
    }

    async fn vouch(&self, request: Request<TaskRequest>) -> Reply<Signed> {
        reply(self.side().vouch(&self.peer, &request.get_ref().task_id.as_str().into()).await)
    }

    async fn keep(&self, request: Request<KeepRequest>) -> Reply<KeepReply> {
        reply(self.side().keep(&self.peer, request.into_inner()).await)
    }

    async fn share(&self, request: Request<ShareRequest>) -> Reply<ShareReply> {
        reply(self.side().share(&self.peer, request.into_inner()).await)
    }

    async fn stores(&self, request: Request<StoresRequest>) -> Reply<StoresReply> {
        reply(self.side().stores(&self.peer, request.into_inner()).await)
    }

    async fn follow(&self, request: Request<FollowRequest>) -> Reply<Self::FollowStream> {
        let batches = self.side().follow(&self.peer, request.into_inner()).await;
        reply(batches.map(|batches| batches.map_err(to_status).boxed()))
    }

    async fn holder(&self, request: Request<OfferRequest>) -> Reply<HolderReply> {
        reply(
            self.side()
                .holder(&self.peer, &request.into_inner().handover.unwrap_or_default())
                .await,
        )
    }

    async fn call(&self, request: Request<CallRequest>) -> Reply<Self::CallStream> {
        let replies = self.side().call(&self.peer, request.into_inner()).await;
        reply(replies.map(|replies| replies.map(Ok).boxed()))
    }

    async fn reconcile(&self, request: Request<ReconcileRequest>) -> Reply<ReconcileReply> {
        let answer = self.mesh.peers.answer_reconcile(&self.peer, request.into_inner());
        answer.map(Response::new).map_err(|why| Status::invalid_argument(why.to_string()))
    }

    async fn watch(&self, request: Request<ReconcileRequest>) -> Reply<Self::WatchStream> {
        let bulletins = self.mesh.peers.answer_watch(&self.peer, request.into_inner());
        Ok(bulletins.map_err(to_status)?.map(Ok).boxed().into())
    }

    async fn operate(&self, request: Request<OperateRequest>) -> Reply<OperateReply> {
        reply(self.side().check_core(&self.peer, "Operate", ""))?;
        let node = self
            .mesh
            .operated
            .upgrade()
            .ok_or_else(|| Status::unavailable("the node is shutting down"))?;
        Ok(OperateReply {
            answer: node.operate(self.peer.node, &request.get_ref().order).await.into(),
        }
        .into())
    }

    async fn spending(&self, request: Request<SpendingRequest>) -> Reply<SpendingReply> {
        reply(self.side().spending(&self.peer, request.into_inner()).await)
    }

    async fn export(&self, request: Request<Spans>) -> Reply<ExportReply> {
        reply(self.side().export(&self.peer, request.into_inner()).map(|()| ExportReply {}))
    }

    async fn card(&self, request: Request<CardRequest>) -> Reply<CardReply> {
        let card = self.side().card(&request.into_inner().digest);
        Ok(CardReply { card: card.ok_or_else(|| Status::not_found("no such card"))?.into() }.into())
    }
}
