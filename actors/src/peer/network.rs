//! What the actors need from whatever connects nodes.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::wire::{
    Bulletin, CallReply, CallRequest, Events, FollowRequest, Handover, HolderReply, KeepReply,
    KeepRequest, OfferReply, ReconcileReply, ReconcileRequest, ShareReply, ShareRequest, Signed,
    Spans, SpendingReply, SpendingRequest, StartRequest, StoresReply, StoresRequest,
};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::clock::millis;

#[async_trait]
pub trait Network: Send + Sync + 'static {
    /// Opens a session, dialling the node if there is no connection yet.
    async fn connect(&self, node: NodeId) -> PeerResult<Arc<dyn Session>>;
    /// Tells the core nodes, as far as they can be reached now. An invited node's gossip goes nowhere.
    fn gossip(&self, message: Bytes);
}

/// The calls of `mesh.proto`, towards one peer.
#[async_trait]
pub trait Session: Send + Sync + 'static {
    async fn offer(&self, handover: Handover) -> PeerResult<OfferReply>;
    async fn start(
        &self,
        request: StartRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<Events>>>;
    async fn latest(&self, task: &str) -> PeerResult<u64>;
    async fn vouch(&self, task: &str) -> PeerResult<Signed>;
    async fn keep(&self, request: KeepRequest) -> PeerResult<KeepReply>;
    async fn share(&self, request: ShareRequest) -> PeerResult<ShareReply>;
    async fn stores(&self, request: StoresRequest) -> PeerResult<StoresReply>;
    async fn follow(
        &self,
        request: FollowRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<Events>>>;
    async fn holder(&self, handover: Handover) -> PeerResult<HolderReply>;
    async fn call(
        &self,
        request: CallRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<CallReply>>>;
    async fn reconcile(&self, request: ReconcileRequest) -> PeerResult<ReconcileReply>;
    async fn watch(
        &self,
        request: ReconcileRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<Bulletin>>>;
    async fn card(&self, digest: &[u8]) -> PeerResult<Vec<u8>>;
    /// Both the order and its answer are JSON, which only the admin listener reads.
    async fn operate(&self, order: Bytes) -> PeerResult<Bytes>;
    async fn spending(&self, request: SpendingRequest) -> PeerResult<SpendingReply>;
    async fn export(&self, spans: Spans) -> PeerResult<()>;

    /// Returns when the session has ended.
    async fn closed(&self);
}

/// Some of a worker's events. The end of their stream says nothing about the turn: a relay that
/// cuts a stream makes it end cleanly.
#[derive(Clone, Debug)]
pub struct Batch {
    pub events: Arc<[Event]>,
    /// The worker's last event when the stream began. A turn that ends before it is not the last.
    pub latest: u64,
    /// The time that the worker's last turn had left then.
    pub remaining: Duration,
}

impl From<Batch> for Events {
    fn from(Batch { events, latest, remaining }: Batch) -> Self {
        let events = events.iter().map(Into::into).collect();
        Self { events, latest, remaining_ms: millis(remaining) }
    }
}

impl TryFrom<Events> for Batch {
    type Error = PeerError;

    fn try_from(Events { events, latest, remaining_ms }: Events) -> PeerResult<Self> {
        let unreadable =
            |error| PeerError::Lost(format!("the worker sent an unreadable event: {error}"));
        let events = events.iter().map(Event::try_from).collect::<Result<_, _>>();
        Ok(Self {
            events: events.map_err(unreadable)?,
            latest,
            remaining: Duration::from_millis(remaining_ms),
        })
    }
}

pub type PeerResult<T> = Result<T, PeerError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PeerError {
    /// The call may or may not have arrived, and is worth repeating.
    #[error("{0}")]
    Unavailable(String),
    /// The peer has not run the turn, and never will.
    #[error("{0}")]
    Refused(String),
    /// The peer cannot say, now or later, what became of the turn.
    #[error("{0}")]
    Lost(String),
}
