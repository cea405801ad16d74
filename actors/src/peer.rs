//! This node's peers: one actor each, and the view of them that everything else reads.

mod actor;
mod link;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::wire::{Handover, OfferReply, RecordVersion, Sighting, StartRequest};
use async_trait::async_trait;
use futures::stream::BoxStream;
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::watch;

use self::actor::{Message, PeerActor};
use crate::ambient;
use crate::membership::{Learned, MAX_PEERS, Membership, Verified};
use crate::supervisor::Supervisor;

#[async_trait]
pub trait Network: Send + Sync + 'static {
    /// Opens a session, dialling `addresses` if there is no connection yet.
    async fn connect(&self, node: NodeId, addresses: Vec<String>) -> PeerResult<Arc<dyn Session>>;
}

/// The calls of `mesh.proto`, towards one peer.
#[async_trait]
pub trait Session: Send + Sync + 'static {
    async fn offer(&self, handover: Handover) -> PeerResult<OfferReply>;
    async fn start(&self, request: StartRequest) -> PeerResult<EventStream>;
    /// Returns the records that are newer than `known`, each with its author's time unseen.
    async fn reconcile(&self, known: Vec<RecordVersion>) -> PeerResult<Vec<(Verified, Duration)>>;
    async fn card(&self, digest: &[u8]) -> PeerResult<Vec<u8>>;
    /// Returns when the session has ended.
    async fn closed(&self);
}

/// Its end says nothing about the turn: a relay that cuts a stream makes it end cleanly.
pub type EventStream = BoxStream<'static, PeerResult<Vec<Event>>>;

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

/// The membership table and the open sessions, readable without a message to any actor.
pub struct Directory {
    membership: RwLock<Membership>,
    sessions: RwLock<BTreeMap<NodeId, Arc<dyn Session>>>,
    changed: watch::Sender<()>,
}

impl Directory {
    pub fn new(membership: Membership) -> Arc<Self> {
        let (membership, changed) = (RwLock::new(membership), watch::Sender::new(()));
        Arc::new(Self { membership, sessions: RwLock::default(), changed })
    }

    pub fn membership(&self) -> RwLockReadGuard<'_, Membership> {
        self.membership.read()
    }

    /// Signals each later change of a record or of a peer's state.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Signals a change of this node's own agents.
    pub(crate) fn touch(&self) {
        self.changed.send_replace(());
    }

    /// Waits for a session with `node`. Callers bound the wait.
    pub async fn session(&self, node: NodeId) -> Arc<dyn Session> {
        let mut changes = self.changes();
        loop {
            if let Some(session) = self.sessions.read().get(&node) {
                return session.clone();
            }
            let _ = changes.changed().await;
        }
    }

    pub fn newer_than(&self, known: &[RecordVersion]) -> Vec<Sighting> {
        self.membership().newer_than(known, ambient::now())
    }

    /// The name of `node`, for messages.
    pub fn name(&self, node: NodeId) -> String {
        let membership = self.membership();
        membership.get(node).map_or_else(|| node.short(), |it| it.verified.record.name.clone())
    }

    fn set_session(&self, node: NodeId, session: Option<Arc<dyn Session>>) {
        let alive = session.is_some();
        let previous = match session {
            Some(session) => self.sessions.write().insert(node, session),
            None => self.sessions.write().remove(&node),
        };
        if alive != previous.is_some() {
            self.membership.write().set_alive(node, alive, ambient::now());
            tracing::info!(peer = self.name(node), "peer is {}", if alive { "up" } else { "down" });
            self.changed.send_replace(());
        }
    }
}

/// The supervisor of the peer actors, and the way in for news of peers.
#[derive(Clone)]
pub struct Peers {
    directory: Arc<Directory>,
    actors: Supervisor<PeerActor>,
}

impl Peers {
    pub async fn start(
        directory: Arc<Directory>,
        network: Arc<dyn Network>,
    ) -> Result<Self, ractor::SpawnErr> {
        let peers = Arc::new(std::sync::OnceLock::new());
        let actor = PeerActor { directory: directory.clone(), network, peers: peers.clone() };
        let actors = Supervisor::start(actor, MAX_PEERS).await?;
        Ok(peers.get_or_init(|| Self { directory, actors }).clone())
    }

    /// Takes in a record whose author was last known to be alive `unseen` ago.
    pub fn learn(&self, verified: Verified, unseen: Duration) -> Learned {
        let node = verified.node;
        let learned = self.directory.membership.write().learn(verified, unseen, ambient::now());
        if learned != Learned::Nothing {
            self.directory.changed.send_replace(());
        }
        if learned == Learned::Incarnation {
            let _ = self.actors.tell(&node, Message::Hint);
        }
        learned
    }

    /// Says that a member has connected, so there is no reason to wait before calling it.
    pub fn connected(&self, node: NodeId) {
        let _ = self.actors.tell(&node, Message::Hint);
    }

    pub async fn stop(&self) {
        self.actors.stop().await;
    }
}
