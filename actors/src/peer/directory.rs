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
use tokio::time::{Instant, sleep, timeout};

use super::actor::Message;
use super::signals::{Changes, Signal, Topics};
use super::{PeerError, PeerResult, Peers, Session, Shared};
use crate::membership::audience::Audience;
use crate::membership::seeds::Unreached;
use crate::membership::{Changed, Member, Membership, State, Tie};
use crate::{clock, entropy};

/// How long a session that is no neighbour's stays open after its last use.
const LINGER: Duration = Duration::from_secs(60);
/// Time enough for a session to open and reconcile twice.
const BRIEFLY: Duration = Duration::from_secs(5);
/// How long a node that starts gives its peers to answer.
const ROLL_CALL: Duration = Duration::from_secs(2);
/// For each member, how long those that walk the whole table rest between two changes.
const PACE: Duration = Duration::from_micros(10);
/// How often a dial that has been put off looks whether it is needed sooner.
const STAGGER_STEP: Duration = Duration::from_millis(100);

pub struct Directory {
    membership: RwLock<Membership>,
    sessions: Mutex<Sessions>,
    /// Lock the membership first, if both are needed.
    pub(super) audience: Mutex<Audience<Arc<Signal>>>,
    version: AtomicU64,
    any: Arc<Signal>,
    cores: Arc<Signal>,
    nodes: Topics<NodeId>,
    agents: Topics<String>,
    unreached: Mutex<Unreached>,
    /// Unset on a node that is in no mesh. Weak, because the peers hold the directory.
    pub(super) peers: OnceLock<Weak<Shared>>,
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
            audience: Mutex::default(),
            version: AtomicU64::default(),
            any: Arc::default(),
            cores: Arc::default(),
            nodes: Topics::default(),
            agents: Topics::default(),
            unreached: Mutex::default(),
            peers: OnceLock::new(),
        })
    }

    pub fn membership(&self) -> RwLockReadGuard<'_, Membership> {
        self.membership.read()
    }

    /// Signals later changes of a record, a peer's state, a session or this node's agents. The larger
    /// the mesh, the more of them share one signal.
    pub fn changes(&self) -> Changes {
        self.any.changes()
    }

    /// The same for those that concern core nodes or this one, each at once.
    pub(crate) fn changes_of_cores(&self) -> Changes {
        self.cores.changes()
    }

    /// The same for those that concern `node` or this one.
    pub(crate) fn changes_of(&self, node: NodeId) -> Changes {
        self.nodes.changes(node)
    }

    /// The same for those that concern this node, or a peer that offers `agent`.
    pub(crate) fn changes_of_agent(&self, agent: &str) -> Changes {
        self.agents.changes(agent.into())
    }

    /// Rises with each change but that of a session.
    pub(crate) fn version(&self) -> u64 {
        self.version.load(Ordering::SeqCst)
    }

    pub(super) fn pace(&self) -> Duration {
        self.any.pace()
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

    /// For a change of this node's own, which may concern anyone.
    pub(crate) fn announce_change(&self) {
        self.version.fetch_add(1, Ordering::SeqCst);
        self.any.raise();
        self.cores.raise();
        self.nodes.raise_all();
        self.agents.raise_all();
    }

    fn announce(&self, membership: &Membership, node: NodeId) {
        self.nodes.raise(&node);
        let agents = membership.get(node).into_iter().flat_map(|it| &it.verified.record.agents);
        agents.for_each(|agent| self.agents.raise(&agent.name));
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
        let mut changes = self.changes_of(node);
        let token = self.want(node, linger);
        if self.membership().get(node).is_none() {
            // An invited node now asks its informants for the record.
            self.cores.raise();
        }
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

    pub(super) fn has_session_with_core(&self) -> bool {
        let membership = self.membership();
        let sessions = self.sessions.lock();
        membership.cores().any(|it| sessions.open.contains_key(&it.node()))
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
        let mut changes = self.changes_of(node);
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
        // An invited node can tell it little.
        let expects_core = || {
            let has_others = self.membership().cores().any(|it| it.state != State::Left);
            has_others && !self.has_session_with_core()
        };
        let heard = async {
            while expects_core() || (self.is_isolated() && expects_peers()) {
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
        let Changed { states, nodes, has_core } = membership.poll_changes();
        if nodes.is_empty() {
            return result;
        }
        self.version.fetch_add(1, Ordering::SeqCst);
        self.any.set_pace(PACE * membership.size() as u32);
        self.any.raise();
        if has_core {
            self.cores.raise();
        }
        nodes.iter().for_each(|node| self.announce(&membership, *node));
        self.audience.lock().touch(&membership, &nodes, |waker| waker.raise());
        drop(membership);
        for (node, state) in states {
            metrics::counter!("a2a_mesh_peer_changes_total", "state" => state.name()).increment(1);
            match state {
                State::Suspect => tracing::debug!(peer = self.name(node), "peer is suspect"),
                State::Left => tracing::info!(peer = self.name(node), "peer has left"),
                _ => tracing::info!(peer = self.name(node), "peer is {}", state.name()),
            }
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

    /// Whether a call is using a session with `node`, or waiting for one.
    pub(super) fn is_calling(&self, node: NodeId) -> bool {
        self.sessions.lock().demand.get(&node).is_some_and(|it| Arc::strong_count(&it.0) > 1)
    }

    /// The nodes that calls wait for, and that this one has no record of.
    pub(super) fn sought(&self) -> BTreeSet<NodeId> {
        let demanded = Vec::from_iter(self.sessions.lock().demand.keys().copied());
        let is_sought =
            |node: &NodeId| self.is_calling(*node) && self.membership().get(*node).is_none();
        demanded.into_iter().filter(is_sought).collect()
    }

    /// Puts off a dial of `node` that only an invited node's ties ask for.
    pub(super) async fn stagger(&self, node: NodeId) {
        let (began, entropy) = (Instant::now(), entropy::draw());
        loop {
            let left = self.membership().stagger(entropy).saturating_sub(began.elapsed());
            if left.is_zero() || self.sessions.lock().demand.contains_key(&node) {
                return;
            }
            sleep(left.min(STAGGER_STEP)).await;
        }
    }

    /// Has an invited node stop believing `node`.
    pub(super) fn dismiss(&self, node: NodeId) {
        if self.update(|membership, now| membership.dismiss(node, now)) {
            self.announce_change();
        }
    }

    pub(super) fn is_neighbour(&self, node: NodeId) -> bool {
        self.sessions.lock().ties.get(&node) == Some(&Tie::Neighbour)
    }

    pub(super) fn set_session(&self, node: NodeId, session: Option<Arc<dyn Session>>) {
        match session {
            Some(session) => {
                self.sessions.lock().open.insert(node, session);
                self.any.raise();
                self.announce(&self.membership(), node);
                if self.is_core(node) {
                    self.cores.raise();
                }
            }
            None => {
                self.sessions.lock().open.remove(&node);
                self.dismiss(node);
            }
        }
    }
}
