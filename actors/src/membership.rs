//! What this node knows of its peers: their newest signed records, and whether they are alive.
//!
//! A node that loses contact with a [neighbour](neighbours) gossips a suspicion. If the suspect
//! hears of it, by any path, it answers with a newer record; if not, every node declares it dead
//! when the suspicion has stood for a while. So one bad link evicts nobody. Records are ordered by
//! their authors' counters, and every wait is measured on this node's own clock.
//!
//! That is among core nodes. An invited node is in their [audience], and believes its [informants].

pub(crate) mod audience;
pub mod detector;
mod disposable;
pub(crate) mod gossip;
mod grants;
mod informants;
mod left_out;
mod neighbours;
pub(crate) mod own_record;
pub(crate) mod reconcile;
pub mod relays;
pub mod seeds;
pub mod signatures;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod twins;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::wire::{AgentRecord, NodeRecord, Signed};
use a2a_mesh_proto::{NodeId, TaskId};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

pub use self::grants::{ANY_AGENT, Grant};
pub use self::left_out::LeftOut;
pub use self::neighbours::Tie;
pub use self::own_record::check_record_size;
use crate::clock::TimeExt;
use crate::planted::Bug;

/// Bounds the table, and with it the number of peer actors.
pub const MAX_PEERS: usize = 32_768;

/// A node record whose signature and certificate have been checked.
#[derive(Clone, Debug)]
pub struct Verified {
    pub node: NodeId,
    pub is_core: bool,
    /// The mesh secret is being changed, and its certificate is still of the old one.
    pub is_outdated: bool,
    /// The agent names in an invited node's certificate.
    pub certified: Vec<String>,
    /// Its agents are only claims: see [`Membership::replicas`].
    pub record: Arc<NodeRecord>,
    /// The bytes to pass on.
    pub signed: Signed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Alive,
    Suspect,
    Dead,
    Left,
}

impl State {
    pub const ALL: [Self; 4] = [Self::Alive, Self::Suspect, Self::Dead, Self::Left];

    pub fn name(self) -> &'static str {
        match self {
            Self::Alive => "alive",
            Self::Suspect => "suspect",
            Self::Dead => "dead",
            Self::Left => "left",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub verified: Verified,
    pub state: State,
    /// When it entered that state.
    since: Timestamp,
    /// A hash of its key and its record's version.
    fingerprint: u64,
}

impl Member {
    fn new(verified: Verified, state: State, since: Timestamp) -> Self {
        let (incarnation, revision) = verified.record.version();
        let hash = Sha256::new()
            .chain_update(verified.node.0)
            .chain_update([incarnation, revision].map(u64::to_be_bytes).as_flattened())
            .finalize();
        Self { verified, state, since, fingerprint: u64::from_be_bytes(hash.as_chunks().0[0]) }
    }

    pub fn node(&self) -> NodeId {
        self.verified.node
    }

    /// A suspect is still given work: an offer that it does not answer costs little.
    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Alive | State::Suspect)
    }

    pub fn last_seen(&self, now: Timestamp) -> Timestamp {
        if self.is_up() { now } else { self.since }
    }

    fn version(&self) -> (u64, u64) {
        self.verified.record.version()
    }
}

/// A record, and what its bearer believes of its author.
#[derive(Clone, Debug)]
pub struct Heard {
    pub verified: Verified,
    /// Absent if the author is up, and else how long it has been down.
    pub down_for: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Gossip {
    Record(Signed),
    Suspicion { node: NodeId, version: (u64, u64) },
    Revocation(Signed),
    Grant(Signed),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Learned {
    Nothing,
    /// The member is new, or has restarted, moved or come back. A dial that failed may now succeed.
    Whereabouts,
    Revision,
}

/// An agent on a peer.
#[derive(Clone, Copy, Debug)]
pub struct PeerAgent<'a> {
    pub member: &'a Member,
    pub agent: &'a AgentRecord,
}

impl PeerAgent<'_> {
    pub fn node(&self) -> NodeId {
        self.member.node()
    }

    pub fn is_available(&self) -> bool {
        self.member.is_up() && self.agent.available
    }
}

#[derive(Clone, Debug)]
pub struct MembershipSettings {
    pub node: NodeId,
    /// This node's name, if it is an invited one.
    pub invited: Option<String>,
    /// This node cannot be dialled, and keeps relays instead of neighbours.
    pub behind_nat: bool,
    /// How long a suspect has to answer.
    pub suspect_timeout: Duration,
    pub forget_after: Duration,
    /// The id of the store that this node shares. Zero if its store is its own.
    pub store: u64,
}

/// What has happened to the table since it was last polled.
#[derive(Debug, Default)]
pub struct Changed {
    pub states: Vec<(NodeId, State)>,
    /// The nodes whose state, record or grant has changed, or that have gone.
    pub nodes: BTreeSet<NodeId>,
    /// A core node is or was among those.
    pub has_core: bool,
}

#[derive(Debug)]
pub struct Membership {
    settings: MembershipSettings,
    /// Those that hold a reservation for this node.
    relays: Vec<NodeId>,
    members: table::Table,
    revoked: BTreeMap<NodeId, Signed>,
    grants: BTreeMap<NodeId, Grant>,
    left_out: BTreeMap<NodeId, LeftOut>,
    sharing: disposable::Sharing,
    informants: informants::Informants,
    /// Changes of state that have not been polled.
    changes: Vec<(NodeId, State)>,
}

impl Membership {
    pub fn new(settings: MembershipSettings) -> Self {
        Self {
            settings,
            relays: Vec::new(),
            members: table::Table::default(),
            revoked: BTreeMap::new(),
            grants: BTreeMap::new(),
            left_out: BTreeMap::new(),
            sharing: disposable::Sharing::default(),
            informants: informants::Informants::default(),
            changes: Vec::new(),
        }
    }

    pub fn set_relays(&mut self, relays: Vec<NodeId>) {
        self.relays = relays;
    }

    /// Takes in a record. Only a newer one says anything about its author's life.
    pub fn learn(&mut self, Heard { verified, down_for }: Heard, now: Timestamp) -> Learned {
        let node = verified.node;
        let version = verified.record.version();
        let has_left = verified.record.left;
        let is_too_old = down_for.is_some_and(|time| {
            (time >= self.settings.forget_after && !verified.is_outdated)
                || (self.get(node).is_none() && self.is_replaced(&verified, time))
        });
        if node == self.settings.node || self.is_revoked(node) || is_too_old {
            return Learned::Nothing;
        }
        let is_full = self.members.len() >= MAX_PEERS;
        let learned = match self.members.get(node) {
            None if is_full => return Learned::Nothing,
            Some(member) if version <= member.version() => return Learned::Nothing,
            Some(member) => {
                let old = &member.verified.record;
                let new = &verified.record;
                let is_as_before = member.is_up()
                    && (old.incarnation, &old.addresses, &old.relays)
                        == (new.incarnation, &new.addresses, &new.relays);
                let state = if member.state == State::Left { State::Dead } else { member.state };
                self.members.insert(Member::new(verified, state, member.since));
                if is_as_before { Learned::Revision } else { Learned::Whereabouts }
            }
            None => {
                let since = now.minus(down_for.unwrap_or_default());
                self.left_out.retain(|id, it| *id != node && it.name != verified.record.name);
                self.members.insert(Member::new(verified, State::Dead, since));
                Learned::Whereabouts
            }
        };
        if has_left {
            self.set_state(node, State::Left, now.minus(down_for.unwrap_or_default()));
        } else if down_for.is_none() {
            self.set_state(node, State::Alive, now);
        }
        learned
    }

    /// Doubts the record `version` of `node`. Returns the suspicion if it is news.
    pub fn suspect(&mut self, node: NodeId, version: (u64, u64), now: Timestamp) -> Option<Gossip> {
        self.get(node)
            .filter(|member| member.state == State::Alive && member.version() == version)?;
        self.set_state(node, State::Suspect, now);
        Some(Gossip::Suspicion { node, version })
    }

    /// This node has lost contact with `node`.
    pub fn lose(&mut self, node: NodeId, now: Timestamp) -> Option<Gossip> {
        self.suspect(node, self.get(node)?.version(), now)
    }

    /// Declares suspects dead and forgets the long gone.
    pub fn handle_timeout(&mut self, now: Timestamp) {
        let MembershipSettings { suspect_timeout, forget_after, .. } = self.settings;
        let is_silent =
            |it: &&Member| it.state == State::Suspect && it.since.plus(suspect_timeout) <= now;
        for node in self.members().filter(is_silent).map(Member::node).collect::<Vec<_>>() {
            self.set_state(node, State::Dead, now);
        }
        let is_gone = |it: &&Member| {
            let down_for = it.last_seen(now).time_to(now);
            (down_for >= forget_after && !it.verified.is_outdated)
                || self.is_replaced(&it.verified, down_for)
        };
        let gone = Vec::from_iter(self.members().filter(is_gone).map(Member::node));
        gone.into_iter().for_each(|node| self.members.remove(node));
    }

    pub fn poll_timeout(&self) -> Option<Timestamp> {
        let suspects = self.members().filter(|member| member.state == State::Suspect);
        suspects.map(|member| member.since.plus(self.settings.suspect_timeout)).min()
    }

    pub fn poll_changes(&mut self) -> Changed {
        let (nodes, has_core) = self.members.take_touched();
        Changed { states: std::mem::take(&mut self.changes), nodes, has_core }
    }

    fn set_state(&mut self, node: NodeId, state: State, since: Timestamp) {
        if self.members.set_state(node, state, since) {
            self.changes.push((node, state));
        }
    }

    /// Shuts `node` out for good. Returns whether that is news.
    pub fn revoke(&mut self, node: NodeId, proof: Signed) -> bool {
        if !Bug::IgnoreRevocation.is_planted() {
            self.members.remove(node);
        }
        self.left_out.remove(&node);
        let is_news = !self.revoked.contains_key(&node);
        if is_news {
            self.revoked.insert(node, proof);
            self.members.touch(node);
        }
        is_news
    }

    pub fn is_revoked(&self, node: NodeId) -> bool {
        self.revoked.contains_key(&node) && !Bug::IgnoreRevocation.is_planted()
    }

    pub fn revocations(&self) -> impl Iterator<Item = (NodeId, &Signed)> {
        self.revoked.iter().map(|(node, proof)| (*node, proof))
    }

    /// Equal on two nodes that know of the same revocations.
    pub fn revocations_digest(&self) -> [u8; 32] {
        self.revoked
            .keys()
            .fold([0; 32], |digest, node| std::array::from_fn(|at| digest[at] ^ node.0[at]))
    }

    pub fn get(&self, node: NodeId) -> Option<&Member> {
        self.members.get(node)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.all()
    }

    pub fn cores(&self) -> impl Iterator<Item = &Member> {
        self.members.cores()
    }

    /// The number of members, up or not.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// This node's name, if it is an invited one.
    pub fn invited_as(&self) -> Option<&str> {
        self.settings.invited.as_deref()
    }

    pub fn is_invited(&self) -> bool {
        self.settings.invited.is_some()
    }

    /// The member that minted `task`.
    pub fn home_of(&self, task: &TaskId) -> Option<NodeId> {
        self.members.beginning_with(&task.home_prefix()?).filter(|it| task.was_minted_by(*it))
    }

    /// The member that was offered `task` first.
    pub fn worker_of(&self, task: &TaskId) -> Option<NodeId> {
        self.members.beginning_with(&task.worker_prefix()?).filter(|it| task.names_worker(*it))
    }

    /// Whether a node that was alive at `time` is too recent to have been forgotten.
    pub fn would_remember(&self, time: Timestamp, now: Timestamp) -> bool {
        now.duration_since(time).unsigned_abs() < self.settings.forget_after
    }

    /// The number of peers that are up, those that this node is not told of included.
    pub fn density(&self) -> usize {
        self.members.up().max(self.informants.density())
    }

    pub fn may_offer(&self, member: &Member, agent: &str) -> bool {
        let Verified { node, is_core, certified, record, .. } = &member.verified;
        *is_core || self.is_granted((*node, &record.name), certified, agent)
    }

    /// Every agent that a peer offers and may offer, available or not.
    pub fn replicas(&self) -> impl Iterator<Item = PeerAgent<'_>> {
        let claimed = self.members().flat_map(|member| {
            member.verified.record.agents.iter().map(move |agent| PeerAgent { member, agent })
        });
        claimed.filter(|it| self.may_offer(it.member, &it.agent.name))
    }

    pub fn is_up(&self, node: NodeId) -> bool {
        self.get(node).is_some_and(Member::is_up)
    }

    /// That of the latest record of `node`, or else zero.
    pub fn incarnation(&self, node: NodeId) -> u64 {
        self.get(node).map_or(0, |member| member.verified.record.incarnation)
    }
}
