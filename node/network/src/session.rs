//! The calling end of a session: gRPC over HTTP/2 in one libp2p stream.

use std::task::{Context, Poll};

use a2a_mesh_actors::membership::detector::InUse;
use a2a_mesh_actors::peer::{PeerError, PeerResult, Session};
use a2a_mesh_proto::wire::peer_client::PeerClient;
use a2a_mesh_proto::wire::{
    Bulletin, CallReply, CallRequest, CardRequest, Events, FollowRequest, Handover, HolderReply,
    KeepReply, KeepRequest, OfferReply, OfferRequest, OperateRequest, ReconcileReply,
    ReconcileRequest, ShareReply, ShareRequest, Signed, Spans, SpendingReply, SpendingRequest,
    StartRequest, StoresReply, StoresRequest, TaskRequest,
};
use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_util::compat::FuturesAsyncReadCompatExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status};

pub(super) const STREAM_WINDOW: u32 = 1 << 20;
/// Far above a stream's, so that tasks whose reader is slow cannot stall the others.
pub(super) const SESSION_WINDOW: u32 = 1 << 30;
/// For an operator's order, which many nodes may answer at once.
const MAX_ANSWER_BYTES: usize = 8 << 20;

pub(super) struct PeerSession {
    client: PeerClient<Channel>,
    ended: CancellationToken,
    _connection: AbortOnDropHandle<()>,
}

impl PeerSession {
    pub(super) async fn open(
        stream: crate::streams::Stream,
        in_use: InUse,
        max_message_bytes: usize,
    ) -> PeerResult<Self> {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(SESSION_WINDOW)
            .handshake(TokioIo::new(stream.compat()))
            .await
            .map_err(|error| PeerError::Unavailable(error.to_string()))?;
        let ended = CancellationToken::new();
        let on_end = ended.clone().drop_guard();
        let connection =
            AbortOnDropHandle::new(tokio::spawn(connection.map(|_| drop((on_end, in_use)))));
        let client =
            PeerClient::with_origin(Channel(sender), http::Uri::from_static("http://peer"))
                .max_decoding_message_size(max_message_bytes);
        Ok(Self { client, ended, _connection: connection })
    }
}

#[async_trait]
impl Session for PeerSession {
    async fn offer(&self, handover: Handover) -> PeerResult<OfferReply> {
        let reply = self.client.clone().offer(OfferRequest { handover: Some(handover) }).await;
        reply.map(tonic::Response::into_inner).map_err(from_status)
    }

    async fn start(
        &self,
        request: StartRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<Events>>> {
        let refused = |status: Status| match status.code() {
            Code::OutOfRange => PeerError::Refused(
                "the turn is larger than the worker's limits.max_peer_message_size".into(),
            ),
            _ => from_status(status),
        };
        let batches = self.client.clone().start(request).await.map_err(refused)?.into_inner();
        Ok(batches.map_err(from_status).boxed())
    }

    async fn latest(&self, task: &str) -> PeerResult<u64> {
        let reply = self.client.clone().latest(TaskRequest { task_id: task.into() }).await;
        Ok(reply.map_err(from_status)?.into_inner().sequence)
    }

    async fn vouch(&self, task: &str) -> PeerResult<Signed> {
        let reply = self.client.clone().vouch(TaskRequest { task_id: task.into() }).await;
        Ok(reply.map_err(from_status)?.into_inner())
    }

    async fn keep(&self, request: KeepRequest) -> PeerResult<KeepReply> {
        Ok(self.client.clone().keep(request).await.map_err(from_status)?.into_inner())
    }

    async fn share(&self, request: ShareRequest) -> PeerResult<ShareReply> {
        Ok(self.client.clone().share(request).await.map_err(from_status)?.into_inner())
    }

    async fn stores(&self, request: StoresRequest) -> PeerResult<StoresReply> {
        Ok(self.client.clone().stores(request).await.map_err(from_status)?.into_inner())
    }

    async fn follow(
        &self,
        request: FollowRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<Events>>> {
        let batches = self.client.clone().follow(request).await.map_err(from_status)?.into_inner();
        Ok(batches.map_err(from_status).boxed())
    }

    async fn holder(&self, handover: Handover) -> PeerResult<HolderReply> {
        let reply = self.client.clone().holder(OfferRequest { handover: Some(handover) }).await;
        Ok(reply.map_err(from_status)?.into_inner())
    }

    async fn call(
        &self,
        request: CallRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<CallReply>>> {
        Ok(self
            .client
            .clone()
            .call(request)
            .await
            .map_err(from_status)?
            .into_inner()
            .map_err(from_status)
            .boxed())
    }

    async fn reconcile(&self, request: ReconcileRequest) -> PeerResult<ReconcileReply> {
        Ok(self.client.clone().reconcile(request).await.map_err(from_status)?.into_inner())
    }

    async fn watch(
        &self,
        request: ReconcileRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<Bulletin>>> {
        let bulletins = self.client.clone().watch(request).await.map_err(from_status)?.into_inner();
        Ok(bulletins.map_err(from_status).boxed())
    }

    async fn card(&self, digest: &[u8]) -> PeerResult<Vec<u8>> {
        let reply = self.client.clone().card(CardRequest { digest: digest.to_vec().into() }).await;
        Ok(reply.map_err(from_status)?.into_inner().card.into())
    }

    async fn operate(&self, order: Bytes) -> PeerResult<Bytes> {
        let mut client = self.client.clone().max_decoding_message_size(MAX_ANSWER_BYTES);
        Ok(client.operate(OperateRequest { order }).await.map_err(from_status)?.into_inner().answer)
    }

    async fn spending(&self, request: SpendingRequest) -> PeerResult<SpendingReply> {
        Ok(self.client.clone().spending(request).await.map_err(from_status)?.into_inner())
    }

    async fn export(&self, spans: Spans) -> PeerResult<()> {
        self.client.clone().export(spans).await.map(drop).map_err(from_status)
    }

    async fn closed(&self) {
        self.ended.cancelled().await;
    }
}

/// Final answers use codes that no transport gives, so that a broken link is never taken for one.
pub(super) fn to_status(error: PeerError) -> Status {
    match error {
        PeerError::Unavailable(why) => Status::unavailable(why),
        PeerError::Refused(why) => Status::failed_precondition(why),
        PeerError::Lost(why) => Status::data_loss(why),
    }
}

fn from_status(status: Status) -> PeerError {
    let why = status.message().to_owned();
    match status.code() {
        Code::FailedPrecondition => PeerError::Refused(why),
        Code::DataLoss => PeerError::Lost(why),
        // The code with which tonic refuses a message for its size.
        Code::OutOfRange => PeerError::Lost(
            "a message between nodes is larger than limits.max_peer_message_size".into(),
        ),
        _ => PeerError::Unavailable(why),
    }
}

#[derive(Clone)]
struct Channel(http2::SendRequest<tonic::body::Body>);

impl tower::Service<http::Request<tonic::body::Body>> for Channel {
    type Response = http::Response<hyper::body::Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        self.0.send_request(request).boxed()
    }
}
