//! The membership table and the open sessions, readable without a message to any actor.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{RecordVersion, Sighting};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;
use tokio::time::Instant;

use super::actor::Message;
use super::{PeerError, PeerResult, Peers, Session};
use crate::ambient;
use crate::membership::{Membership, State, Tie};

/// How long a session that is no neighbour's stays open after its last use.
const LINGER: Duration = Duration::from_secs(60);
/// Time enough for a session to open and reconcile twice.
const BRIEFLY: Duration = Duration::from_secs(5);

pub struct Directory {
    membership: RwLock<Membership>,
    links: Mutex<Links>,
    changed: watch::Sender<()>,
    /// Unset on a node that is in no mesh.
    pub(super) peers: OnceLock<Peers>,
}

#[derive(Default)]
struct Links {
    sessions: BTreeMap<NodeId, Arc<dyn Session>>,
    ties: BTreeMap<NodeId, Tie>,
    /// Each lease holds a clone of the token. With none left, the session is wanted until the time.
    demand: BTreeMap<NodeId, (Arc<()>, Instant)>,
}

/// A session, which stays open for as long as this is held.
pub struct Lease {
    session: Arc<dyn Session>,
    _token: Arc<()>,
}

impl Deref for Lease {
    type Target = dyn Session;

    fn deref(&self) -> &Self::Target {
        &*self.session
    }
}

impl Directory {
    pub fn new(membership: Membership) -> Arc<Self> {
        let (membership, changed) = (RwLock::new(membership), watch::Sender::new(()));
        Arc::new(Self { membership, links: Mutex::default(), changed, peers: OnceLock::new() })
    }

    pub fn membership(&self) -> RwLockReadGuard<'_, Membership> {
        self.membership.read()
    }

    /// Signals each later change of a record, of a peer's state or of this node's agents.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn touch(&self) {
        self.changed.send_replace(());
    }

    /// Waits for a session with `node`, which is opened if need be. Callers bound the wait.
    pub async fn session(&self, node: NodeId) -> PeerResult<Lease> {
        let mut changes = self.changes();
        let token = self.want(node, LINGER);
        loop {
            if self.membership().is_revoked(node) {
                return Err(PeerError::Lost("the worker has been revoked".into()));
            } else if let Some(session) = self.links.lock().sessions.get(&node) {
                return Ok(Lease { session: session.clone(), _token: token });
            } else if let Some(peers) = self.peers.get() {
                let _ = peers.actors.tell(&node, Message::Review);
            }
            let _ = changes.changed().await;
        }
    }

    /// Whether the node is in a mesh, and has a session with none of it.
    pub fn is_isolated(&self) -> bool {
        self.peers.get().is_some() && self.links.lock().sessions.is_empty()
    }

    pub fn news_for(&self, known: &[RecordVersion]) -> Vec<Sighting> {
        self.membership().news_for(known, ambient::now())
    }

    /// The name of `node`, for messages.
    pub fn name(&self, node: NodeId) -> String {
        self.membership()
            .get(node)
            .map_or_else(|| node.short(), |it| it.verified.record.name.clone())
    }

    /// Changes the membership, and makes its changes of state known.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Membership, Timestamp) -> T) -> T {
        let mut membership = self.membership.write();
        let (result, changes) =
            (change(&mut membership, ambient::now()), membership.poll_changes());
        drop(membership);
        for (node, state) in changes {
            metrics::counter!("a2a_mesh_peer_changes_total", "state" => state.name()).increment(1);
            match state {
                State::Suspect => tracing::debug!(peer = self.name(node), "peer is suspect"),
                State::Left => tracing::info!(peer = self.name(node), "peer has left"),
                _ => tracing::info!(peer = self.name(node), "peer is {}", state.name()),
            }
            self.touch();
        }
        result
    }

    fn want(&self, node: NodeId, time: Duration) -> Arc<()> {
        let (mut links, until) = (self.links.lock(), Instant::now() + time);
        let demand = links.demand.entry(node).or_insert_with(|| (Arc::default(), until));
        demand.1 = demand.1.max(until);
        demand.0.clone()
    }

    pub(super) fn want_briefly(&self, node: NodeId) {
        self.want(node, BRIEFLY);
    }

    /// Works out anew which peers a session is wanted with.
    pub(super) fn review(&self, round: u64) -> BTreeSet<NodeId> {
        let ties = self.membership().ties(round);
        let mut links = self.links.lock();
        links.ties = ties;
        links
            .demand
            .retain(|_, (token, until)| Arc::strong_count(token) > 1 || *until > Instant::now());
        links.ties.keys().chain(links.demand.keys()).copied().collect()
    }

    pub(super) fn is_wanted(&self, node: NodeId) -> bool {
        let links = self.links.lock();
        links.ties.contains_key(&node) || links.demand.contains_key(&node)
    }

    pub(super) fn is_neighbour(&self, node: NodeId) -> bool {
        self.links.lock().ties.get(&node) == Some(&Tie::Neighbour)
    }

    pub(super) fn set_session(&self, node: NodeId, session: Option<Arc<dyn Session>>) {
        match session {
            Some(session) => {
                self.links.lock().sessions.insert(node, session);
                self.touch();
            }
            None => _ = self.links.lock().sessions.remove(&node),
        }
    }
}
