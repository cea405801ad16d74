//! The membership table and the open sessions, readable without a message to any actor.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use a2a_mesh_proto::wire::Signed;
use a2a_mesh_proto::{NodeId, TaskId};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::actor::Message;
use super::{PeerError, PeerResult, Peers, Session, Shared};
use crate::clock;
use crate::membership::seeds::Unreached;
use crate::membership::{Member, Membership, State, Tie};

/// How long a session that is no neighbour's stays open after its last use.
const LINGER: Duration = Duration::from_secs(60);
/// Time enough for a session to open and reconcile twice.
const BRIEFLY: Duration = Duration::from_secs(5);
/// How long a node that starts gives its peers to answer.
const ROLL_CALL: Duration = Duration::from_secs(2);

pub struct Directory {
    membership: RwLock<Membership>,
    sessions: Mutex<Sessions>,
    signal: Arc<Signal>,
    unreached: Mutex<Unreached>,
    /// Unset on a node that is in no mesh. Weak, because the peers hold the directory.
    pub(super) peers: OnceLock<Weak<Shared>>,
}

/// Not tokio's `watch`, which wakes its receivers in an order that no seed can repeat.
#[derive(Default)]
struct Signal {
    count: AtomicU64,
    raised: Notify,
}

/// Remembers which of a directory's changes one reader has seen.
pub struct Changes {
    signal: Arc<Signal>,
    seen: u64,
}

impl Changes {
    /// Waits until there have been changes since the last call. Safe to cancel.
    pub async fn changed(&mut self) {
        loop {
            let raised = self.signal.raised.notified();
            let count = self.signal.count.load(Ordering::SeqCst);
            if std::mem::replace(&mut self.seen, count) != count {
                return;
            }
            raised.await;
        }
    }
}

#[derive(Default)]
struct Sessions {
    open: BTreeMap<NodeId, Arc<dyn Session>>,
    ties: BTreeMap<NodeId, Tie>,
    /// Each [`OpenSession`] holds a clone of the token. With none left, the session is wanted until the time.
    demand: BTreeMap<NodeId, (Arc<()>, Instant)>,
}

/// A session, which stays open for as long as this is held.
pub struct OpenSession {
    session: Arc<dyn Session>,
    _token: Arc<()>,
}

impl Deref for OpenSession {
    type Target = dyn Session;

    fn deref(&self) -> &Self::Target {
        &*self.session
    }
}

impl Directory {
    pub fn new(membership: Membership) -> Arc<Self> {
        Arc::new(Self {
            membership: RwLock::new(membership),
            sessions: Mutex::default(),
            signal: Arc::default(),
            unreached: Mutex::default(),
            peers: OnceLock::new(),
        })
    }

    pub fn membership(&self) -> RwLockReadGuard<'_, Membership> {
        self.membership.read()
    }

    /// Signals each later change of a record, of a peer's state or of this node's agents.
    pub fn changes(&self) -> Changes {
        Changes { signal: self.signal.clone(), seen: self.version() }
    }

    /// Rises with each of those changes.
    pub(crate) fn version(&self) -> u64 {
        self.signal.count.load(Ordering::SeqCst)
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.membership().is_up(node)
    }

    pub fn is_core(&self, node: NodeId) -> bool {
        self.membership().get(node).is_some_and(|member| member.verified.is_core)
    }

    /// The store that `node`, which may be this one, is known to share.
    pub(crate) fn store_of(&self, node: NodeId) -> Option<u64> {
        self.membership().store_of(node)
    }

    pub(crate) fn set_sharing(
        &self,
        own_agents: Vec<String>,
        moved: Vec<NodeId>,
        live: Vec<NodeId>,
    ) {
        self.membership.write().set_sharing(own_agents, moved, live);
    }

    pub(crate) fn announce_change(&self) {
        self.signal.count.fetch_add(1, Ordering::SeqCst);
        self.signal.raised.notify_waiters();
    }

    pub(super) fn peers(&self) -> Option<Peers> {
        self.peers.get()?.upgrade().map(Peers)
    }

    pub(crate) fn peer_actors(&self) -> usize {
        self.peers().map_or(0, |peers| peers.0.actors.len())
    }

    /// Waits for a session with `node`, which is opened if need be. Callers bound the wait.
    pub async fn session(&self, node: NodeId) -> PeerResult<OpenSession> {
        self.session_for(node, LINGER).await
    }

    /// The same for a call that no other is likely to follow.
    pub async fn brief_session(&self, node: NodeId) -> PeerResult<OpenSession> {
        self.session_for(node, Duration::from_secs(1)).await
    }

    async fn session_for(&self, node: NodeId, linger: Duration) -> PeerResult<OpenSession> {
        let mut changes = self.changes();
        let token = self.want(node, linger);
        loop {
            if self.membership().is_revoked(node) {
                return Err(PeerError::Lost("the worker has been revoked".into()));
            } else if let Some(session) = self.sessions.lock().open.get(&node) {
                return Ok(OpenSession { session: session.clone(), _token: token });
            } else if let Some(peers) = self.peers() {
                let _ = peers.0.actors.tell(&node, Message::Review);
            }
            changes.changed().await;
        }
    }

    /// Whether the node is in a mesh, and has a session with none of it.
    pub fn is_isolated(&self) -> bool {
        self.peers.get().is_some() && self.sessions.lock().open.is_empty()
    }

    pub(crate) fn unreached(&self) -> Unreached {
        *self.unreached.lock()
    }

    pub fn set_unreached(&self, unreached: Unreached) {
        let before = std::mem::replace(&mut *self.unreached.lock(), unreached);
        if before != unreached {
            self.announce_change();
        }
    }

    /// Returns when `node` is no longer held to be alive, or with `is_patient`, to be up.
    pub(crate) async fn until_lost(&self, node: NodeId, is_patient: bool) {
        let mut changes = self.changes();
        let is_there = |it: &Member| it.state == State::Alive || (is_patient && it.is_up());
        while self.membership().get(node).is_some_and(is_there) {
            changes.changed().await;
        }
    }

    /// Returns once a node that starts has had news of the mesh from a peer, or has given its peers
    /// time to answer. `is_searching` says that it may find peers that it knows nothing of.
    pub(crate) async fn roll_call(&self, is_searching: bool) {
        let mut changes = self.changes();
        let expects_peers = || {
            is_searching
                || self.unreached() != Unreached::None
                || self.membership().members().any(|it| it.state != State::Left)
        };
        let heard = async {
            while self.is_isolated() && expects_peers() {
                changes.changed().await;
            }
        };
        let _ = timeout(ROLL_CALL, heard).await;
    }

    /// The proof that this node has handed `task` to `worker`. A core node is believed without one.
    pub(crate) fn hand_over(&self, task: &TaskId, worker: NodeId) -> Option<Signed> {
        let peers = self.peers().filter(|_| !self.is_core(worker))?;
        Some(peers.0.identity.signatures.sign_hand_over(task, worker))
    }

    pub fn is_hand_over(
        &self,
        proof: &Signed,
        home: NodeId,
        task: &TaskId,
        worker: NodeId,
    ) -> bool {
        self.peers()
            .is_some_and(|it| it.0.identity.signatures.is_hand_over(proof, home, task, worker))
    }

    /// Whether the home of `task`, which this node does not know, may be one that it has yet to
    /// hear of: either of the two may have just joined, or they may be on two sides of a partition.
    pub(crate) fn may_lack_home_of(&self, task: &TaskId) -> bool {
        let is_recent = |at| self.membership().would_remember(at, clock::now());
        self.is_isolated()
            || (self.peers.get().is_some() && task.minted_at().is_some_and(is_recent))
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
        let result = change(&mut membership, clock::now());
        let changes = membership.poll_changes();
        drop(membership);
        for (node, state) in changes {
            metrics::counter!("a2a_mesh_peer_changes_total", "state" => state.name()).increment(1);
            match state {
                State::Suspect => tracing::debug!(peer = self.name(node), "peer is suspect"),
                State::Left => tracing::info!(peer = self.name(node), "peer has left"),
                _ => tracing::info!(peer = self.name(node), "peer is {}", state.name()),
            }
            self.announce_change();
        }
        result
    }

    fn want(&self, node: NodeId, time: Duration) -> Arc<()> {
        let mut sessions = self.sessions.lock();
        let until = Instant::now() + time;
        let demand = sessions.demand.entry(node).or_insert_with(|| (Arc::default(), until));
        demand.1 = demand.1.max(until);
        demand.0.clone()
    }

    pub(super) fn want_briefly(&self, node: NodeId) {
        self.want(node, BRIEFLY);
    }

    pub(super) fn choose_ties(&self, round: u64) {
        let ties = self.membership().ties(round);
        self.sessions.lock().ties = ties;
    }

    /// The peers that a session is wanted with.
    pub(super) fn wanted(&self) -> BTreeSet<NodeId> {
        let mut sessions = self.sessions.lock();
        sessions
            .demand
            .retain(|_, (token, until)| Arc::strong_count(token) > 1 || *until > Instant::now());
        sessions.ties.keys().chain(sessions.demand.keys()).copied().collect()
    }

    pub(super) fn is_wanted(&self, node: NodeId) -> bool {
        let sessions = self.sessions.lock();
        sessions.ties.contains_key(&node) || sessions.demand.contains_key(&node)
    }

    pub(super) fn is_neighbour(&self, node: NodeId) -> bool {
        self.sessions.lock().ties.get(&node) == Some(&Tie::Neighbour)
    }

    pub(super) fn set_session(&self, node: NodeId, session: Option<Arc<dyn Session>>) {
        match session {
            Some(session) => {
                self.sessions.lock().open.insert(node, session);
                self.announce_change();
            }
            None => _ = self.sessions.lock().open.remove(&node),
        }
    }
}
