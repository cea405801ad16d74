//! This node's peers: an actor for each one that it has a session with, and the view of all of
//! them that everything else reads.

mod actor;
mod directory;
mod link;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::wire::{
    CallReply, CallRequest, Handover, HoldsReply, HoldsRequest, OfferReply, ReconcileRequest,
    Signed, StartRequest,
};
use async_trait::async_trait;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use self::actor::{Message, PeerActor};
pub use self::directory::{Changes, Directory, Lease};
use crate::ambient::{self, TimeExt};
use crate::membership::{Gossip, Grant, Heard, Learned, MAX_PEERS, Member, Standing};
use crate::supervisor::Supervisor;

/// The longest between two looks at which sessions are wanted.
const REVIEW_EVERY: Duration = Duration::from_secs(1);
/// How long one set of prospects is tried.
const ROUND: Duration = Duration::from_secs(6);
/// A node that has had no session and no news for this long cannot vouch for any peer.
const ISOLATED_AFTER: Duration = Duration::from_secs(10);

#[async_trait]
pub trait Network: Send + Sync + 'static {
    /// Opens a session, dialling the node if there is no connection yet.
    async fn connect(&self, node: NodeId) -> PeerResult<Arc<dyn Session>>;
    /// Tells the whole mesh, as far as it can be reached now.
    fn gossip(&self, gossip: Gossip);
}

/// The calls of `mesh.proto`, towards one peer.
#[async_trait]
pub trait Session: Send + Sync + 'static {
    async fn offer(&self, handover: Handover) -> PeerResult<OfferReply>;
    async fn start(
        &self,
        request: StartRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<Batch>>>;
    /// Whether the worker's copy of `task` has events after `cursor`.
    async fn is_ahead(&self, task: &str, cursor: u64) -> PeerResult<bool>;
    async fn holds(&self, request: HoldsRequest) -> PeerResult<HoldsReply>;
    async fn call(
        &self,
        request: CallRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<CallReply>>>;
    /// The session adds this node's record.
    async fn reconcile(&self, summary: ReconcileRequest) -> PeerResult<News>;
    async fn card(&self, digest: &[u8]) -> PeerResult<Vec<u8>>;
    /// The peer's metrics, as Prometheus text.
    async fn metrics(&self) -> PeerResult<String>;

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

/// What a reconciliation brought, all of it verified.
#[derive(Debug, Default)]
pub struct News {
    pub records: Vec<Heard>,
    pub revocations: Vec<(NodeId, Signed)>,
    pub grants: Vec<Grant>,
    /// The digests of the members did not match, so the records of third nodes are missing.
    pub differs: bool,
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

/// The supervisor of the peer actors, and the way in for news of peers.
#[derive(Clone)]
pub struct Peers(Arc<Shared>);

struct Shared {
    directory: Arc<Directory>,
    network: Arc<dyn Network>,
    actors: Supervisor<PeerActor>,
    in_touch: Mutex<Instant>,
}

impl Peers {
    /// [`Self::keep_watch`] comes next.
    pub async fn start(
        directory: Arc<Directory>,
        network: Arc<dyn Network>,
    ) -> Result<Self, ractor::SpawnErr> {
        let actors = Supervisor::start(PeerActor(directory.clone()), MAX_PEERS).await?;
        let shared =
            Arc::new(Shared { directory, network, actors, in_touch: Instant::now().into() });
        shared.directory.peers.get_or_init(|| Arc::downgrade(&shared));
        Ok(Self(shared))
    }

    /// Runs the membership's timers, and gives every peer that is wanted an actor, for ever.
    pub async fn keep_watch(&self) {
        let (began, mut changes) = (Instant::now(), self.0.directory.changes());
        // The round of the last walk over all members, unless any has changed since.
        let (mut walked, mut due) = (None, None);
        loop {
            if !self.0.directory.is_isolated() {
                self.keep_in_touch();
            } else if self.0.in_touch.lock().elapsed() > ISOLATED_AFTER {
                let everyone: Vec<_> =
                    self.0.directory.membership().members().map(Member::node).collect();
                self.0
                    .directory
                    .update(|it, now| everyone.into_iter().for_each(|node| _ = it.lose(node, now)));
            }
            let round = began.elapsed().div_duration_f64(ROUND) as u64;
            if walked.replace(round) != Some(round) || due.is_some_and(|due| due <= ambient::now())
            {
                if self.0.directory.update(|membership, now| membership.handle_timeout(now)) {
                    self.0.directory.touch();
                }
                self.0.directory.choose_ties(round);
                due = self.0.directory.membership().poll_timeout();
            }
            let wanted = self.0.directory.wanted();
            for node in wanted.symmetric_difference(&self.0.actors.keys()) {
                let _ = self.0.actors.tell(node, Message::Review);
            }
            let wait =
                due.map_or(REVIEW_EVERY, |due| ambient::now().time_to(due).min(REVIEW_EVERY));
            if timeout(wait, changes.changed()).await.is_ok() {
                walked = None;
            }
        }
    }

    /// A returning node has news of its peers before its first session counts as open.
    fn keep_in_touch(&self) {
        *self.0.in_touch.lock() = Instant::now();
    }

    pub fn learn(&self, heard: Heard) {
        self.keep_in_touch();
        let node = heard.verified.node;
        self.note(node, self.0.directory.update(|membership, now| membership.learn(heard, now)));
    }

    /// A peer has presented its own record.
    pub fn meet(&self, heard: Heard) {
        self.merge(News { records: vec![heard], ..News::default() }, Standing::Meeting);
    }

    fn note(&self, node: NodeId, learned: Learned) {
        if learned != Learned::Nothing {
            self.0.directory.touch();
        }
        // A peer that lives but cannot be dialled answers each suspicion. If that cut the backoff
        // short, the next failure and the next suspicion would follow at once, without end.
        if learned == Learned::Whereabouts && self.0.directory.is_wanted(node) {
            let _ = self.0.actors.tell(&node, Message::Hint);
        }
    }

    fn merge(&self, news: News, standing: Standing) {
        self.keep_in_touch();
        news.revocations.into_iter().for_each(|(node, proof)| self.proclaim_revoked(node, proof));
        news.grants.into_iter().for_each(|grant| self.proclaim_granted(grant));
        for heard in news.records {
            let node = heard.verified.node;
            let (learned, gossip) =
                self.0.directory.update(|it, now| it.merge(heard, standing, now));
            self.note(node, learned);
            gossip.into_iter().for_each(|gossip| self.0.network.gossip(gossip));
        }
    }

    /// Another node suspects `node`.
    pub fn suspected(&self, node: NodeId, version: (u64, u64)) {
        self.0.directory.update(|membership, now| membership.suspect(node, version, now));
    }

    /// This node has lost contact with `node`.
    pub fn lost(&self, node: NodeId) {
        if let Some(suspicion) =
            self.0.directory.update(|membership, now| membership.lose(node, now))
        {
            self.0.network.gossip(suspicion);
        }
    }

    /// Takes in a revocation. Returns whether it is news.
    pub fn revoked(&self, node: NodeId, proof: Signed) -> bool {
        let peer = self.0.directory.name(node);
        let is_news = self.0.directory.update(|membership, _| membership.revoke(node, proof));
        if is_news {
            tracing::info!(peer, "peer is revoked");
            self.0.directory.touch();
        }
        is_news
    }

    /// Takes in a revocation that the rest of the mesh may lack.
    pub fn proclaim_revoked(&self, node: NodeId, proof: Signed) {
        if self.revoked(node, proof.clone()) {
            self.0.network.gossip(Gossip::Revocation(proof));
        }
    }

    /// Takes in a grant. Returns whether it is news.
    pub fn granted(&self, grant: Grant) -> bool {
        let is_news = self.0.directory.update(|membership, _| membership.grant(grant));
        if is_news {
            self.0.directory.touch();
        }
        is_news
    }

    /// Takes in a grant that the rest of the mesh may lack.
    pub fn proclaim_granted(&self, grant: Grant) {
        let signed = grant.signed.clone();
        if self.granted(grant) {
            self.0.network.gossip(Gossip::Grant(signed));
        }
    }

    /// A member has connected. One that was not known to be up is worth a reconciliation.
    pub fn connected(&self, node: NodeId) {
        if !self.0.directory.membership().get(node).is_some_and(Member::is_up) {
            self.0.directory.want_briefly(node);
        }
        if self.0.directory.is_wanted(node) {
            let _ = self.0.actors.tell(&node, Message::Hint);
        }
    }

    /// There is a better path to `node` than the one that its session may be on.
    pub fn moved(&self, node: NodeId) {
        if self.0.directory.is_wanted(node) {
            let _ = self.0.actors.tell(&node, Message::Moved);
        }
    }

    pub fn set_relays(&self, relays: Vec<NodeId>) {
        self.0.directory.update(|membership, _| membership.set_relays(relays));
        self.0.directory.touch();
    }

    pub async fn stop(&self) {
        self.0.actors.stop().await;
    }
}
