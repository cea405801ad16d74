//! This node's peers: an actor for each one that it has a session with, and the view of all of
//! them that everything else reads.

mod actor;
mod directory;
mod exchange;
mod identity;
mod network;
mod redial;
mod secret;
mod signals;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Signed;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use self::actor::{Message, PeerActor};
pub use self::directory::{Directory, OpenSession};
pub use self::identity::Identity;
pub use self::network::{Batch, Network, PeerError, PeerResult, Session};
pub use self::signals::Changes;
use crate::clock::{self, TimeExt};
use crate::entropy;
use crate::membership::gossip::{self, Checked};
use crate::membership::signatures::Untrusted;
use crate::membership::{Gossip, Grant, Heard, Learned, MAX_PEERS, Member};
use crate::store::{MemberStore, StoreError};
use crate::supervisor::Supervisor;

/// How many peers are asked a question at once.
pub(crate) const FAN_OUT: usize = 32;
/// The longest between two looks at which sessions are wanted.
const REVIEW_EVERY: Duration = Duration::from_secs(1);
/// How long one set of prospects is tried.
const ROUND: Duration = Duration::from_secs(6);
/// A node that has had no session and no news for this long cannot vouch for any peer.
const ISOLATED_AFTER: Duration = Duration::from_secs(10);

/// What to do about a message of gossip.
#[derive(Debug, PartialEq)]
pub enum Intake {
    PassOn,
    /// It is out of date, or about this node.
    Ignore,
    /// It is a suspicion of this node, and this is the refutation to publish.
    Answer(Bytes),
    /// It is malformed or forged.
    Reject,
}

/// The supervisor of the peer actors, and the way in for news of peers.
#[derive(Clone)]
pub struct Peers(Arc<Shared>);

struct Shared {
    directory: Arc<Directory>,
    network: Arc<dyn Network>,
    identity: Arc<Identity>,
    actors: Supervisor<PeerActor>,
    /// When this node last had a session, or news of a peer.
    in_touch: Mutex<Instant>,
    /// By how many milliseconds each peer's clock was ahead of this one at their last reconciliation.
    clock_offsets: Mutex<BTreeMap<NodeId, i64>>,
}

impl Peers {
    /// [`crate::chores::members`] has what must then keep running.
    pub async fn start(
        directory: Arc<Directory>,
        network: Arc<dyn Network>,
        identity: Arc<Identity>,
    ) -> Result<Self, ractor::SpawnErr> {
        let actors = Supervisor::start(PeerActor(directory.clone()), MAX_PEERS).await?;
        let shared = Arc::new(Shared {
            directory,
            network,
            identity,
            actors,
            in_touch: Instant::now().into(),
            clock_offsets: Mutex::default(),
        });
        shared.directory.peers.get_or_init(|| Arc::downgrade(&shared));
        Ok(Self(shared))
    }

    pub fn directory(&self) -> &Arc<Directory> {
        &self.0.directory
    }

    fn is_invited(&self) -> bool {
        self.0.directory.membership().is_invited()
    }

    pub fn clock_offset_ms(&self, node: NodeId) -> Option<i64> {
        self.0.clock_offsets.lock().get(&node).copied()
    }

    /// Dials the nodes that share this one's store and are out of touch. Returns whether there are any.
    pub(crate) async fn seek_missing(&self, store: &dyn MemberStore) -> bool {
        let missing = self.0.directory.membership().missing();
        // The store reports its own failures.
        if !missing.is_empty() && self.recall(store).await.is_ok() {
            missing.iter().for_each(|node| self.0.directory.want_briefly(*node));
            self.0.directory.announce_change();
        }
        !missing.is_empty()
    }

    /// Of this node's record, if it shares a store.
    pub(crate) fn shared_version(&self) -> Option<(u64, u64)> {
        Some(self.0.identity.record()).filter(|it| it.store != 0).map(|it| it.version())
    }

    /// Takes in what an earlier run has stored, or a node that shares the store. What was signed
    /// under an earlier secret no longer verifies. Of that, a core node keeps the invited nodes' names.
    pub async fn recall(&self, store: &dyn MemberStore) -> Result<(), StoreError> {
        let signatures = &self.0.identity.signatures;
        for proof in store.revocations().await? {
            if let Some(node) = signatures.verify_revocation(&proof) {
                self.revoked(node, proof);
            }
        }
        for grant in store.grants().await?.into_iter().filter_map(|it| signatures.verify_grant(it))
        {
            self.granted(grant);
        }
        for (record, seen) in store.members().await? {
            match signatures.verify_record(record.clone()) {
                // A released version has stored the whole mesh at invited nodes too.
                Ok(verified) if !self.0.directory.membership().needs(&verified) => {}
                Ok(verified) => {
                    self.note(Heard { verified, down_for: Some(seen.time_to(clock::now())) })
                }
                Err(Untrusted::OtherMesh) if !self.is_invited() => {
                    self.0.directory.update(|membership, _| membership.leave_out(record, seen));
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    pub async fn save(&self, store: &dyn MemberStore) -> Result<(), StoreError> {
        let now = clock::now();
        let identity = &self.0.identity;
        // Nodes that share a store find each other in it.
        let own = self.shared_version().map(|_| (identity.node, identity.signed(), now));
        let (members, revocations, grants) = {
            let membership = self.0.directory.membership();
            let member = |it: &Member| (it.node(), it.verified.signed.clone(), it.last_seen(now));
            let left_out =
                membership.left_out().map(|(node, it)| (node, it.record.clone(), it.seen));
            (
                membership.members().map(member).chain(left_out).chain(own).collect(),
                membership.revocations().map(|(node, proof)| (node, proof.clone())).collect(),
                membership.grants().map(|it| (it.node, it.signed.clone())).collect(),
            )
        };
        store.set_members(members, revocations, grants).await
    }

    /// Takes in a message of gossip.
    pub fn hear(&self, message: &[u8]) -> Intake {
        let (node, version) = match gossip::check(message, &self.0.identity.signatures) {
            None => return Intake::Reject,
            Some(Checked::Revocation(node, proof)) => {
                self.revoked(node, proof);
                return Intake::PassOn;
            }
            Some(Checked::Grant(grant)) => {
                self.granted(grant);
                return Intake::PassOn;
            }
            Some(Checked::Record(verified)) => {
                let subject = (verified.node, verified.record.version());
                self.learn(Heard { verified, down_for: None });
                subject
            }
            Some(Checked::Suspicion(node, doubted)) => {
                if let Some(refutation) = self.0.identity.refute(&doubted) {
                    return Intake::Answer(refutation);
                }
                let version = (doubted.incarnation, doubted.revision);
                self.0.directory.update(|membership, now| membership.suspect(node, version, now));
                (node, version)
            }
        };
        let membership = self.0.directory.membership();
        let known = membership.get(node).map(|member| member.verified.record.version());
        if known.is_some_and(|known| known <= version) { Intake::PassOn } else { Intake::Ignore }
    }

    fn tell_the_mesh(&self, gossip: Gossip) {
        self.0.network.gossip(gossip::encode(gossip, entropy::draw()));
    }

    /// Runs the membership's timers, and gives every peer that is wanted an actor, for ever.
    pub(crate) async fn run_timers(&self) {
        let began = Instant::now();
        let mut changes = self.0.directory.changes();
        // The round of the last walk over all members, unless any has changed since.
        let mut walked = None;
        let mut due = None;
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
            if walked.replace(round) != Some(round) || due.is_some_and(|due| due <= clock::now()) {
                self.0.directory.update(|membership, now| {
                    membership.handle_timeout(now);
                    membership.forget_needless(|node| self.0.directory.is_calling(node));
                });
                self.0.directory.choose_ties(round);
                due = self.0.directory.membership().poll_timeout();
            }
            let wanted = self.0.directory.wanted();
            for node in wanted.symmetric_difference(&self.0.actors.keys()) {
                let _ = self.0.actors.tell(node, Message::Review);
            }
            let wait = due.map_or(REVIEW_EVERY, |due| clock::now().time_to(due).min(REVIEW_EVERY));
            if timeout(wait.max(self.0.directory.pace()), changes.changed()).await.is_ok() {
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
        self.note(heard);
    }

    fn note(&self, heard: Heard) {
        let node = heard.verified.node;
        self.act_on(node, self.0.directory.update(|membership, now| membership.learn(heard, now)));
    }

    fn act_on(&self, node: NodeId, learned: Learned) {
        // A peer that lives but cannot be dialled answers each suspicion. If that cut the backoff
        // short, the next failure and the next suspicion would follow at once, without end.
        if learned == Learned::Whereabouts && self.0.directory.is_wanted(node) {
            let _ = self.0.actors.tell(&node, Message::Hint);
        }
    }

    /// This node has lost contact with `node`.
    pub fn lost(&self, node: NodeId) {
        self.0.directory.dismiss(node);
        let suspicion = self.0.directory.update(|membership, now| {
            if membership.is_informed() { None } else { membership.lose(node, now) }
        });
        suspicion.into_iter().for_each(|it| self.tell_the_mesh(it));
    }

    /// Takes in a revocation. Returns whether it is news.
    fn revoked(&self, node: NodeId, proof: Signed) -> bool {
        let peer = self.0.directory.name(node);
        let is_news = self.0.directory.update(|membership, _| membership.revoke(node, proof));
        if is_news {
            tracing::info!(peer, "peer is revoked");
        }
        is_news
    }

    /// Takes in a revocation that the rest of the mesh may lack.
    pub fn spread_revocation(&self, node: NodeId, proof: Signed) {
        if self.revoked(node, proof.clone()) {
            self.tell_the_mesh(Gossip::Revocation(proof));
        }
    }

    /// Takes in a grant. Returns whether it is news.
    fn granted(&self, grant: Grant) -> bool {
        self.0.directory.update(|membership, _| membership.grant(grant))
    }

    /// Takes in a grant that the rest of the mesh may lack.
    pub fn spread_grant(&self, grant: Grant) {
        let signed = grant.signed.clone();
        if self.granted(grant) {
            self.tell_the_mesh(Gossip::Grant(signed));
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
        self.0.directory.announce_change();
    }

    pub async fn stop(&self) {
        self.0.actors.stop().await;
    }
}
