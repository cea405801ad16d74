//! What this node knows of its peers: their newest signed records, and which of them it can reach.
//!
//! Records are ordered by their authors' counters, never by clocks. A peer that is out of reach
//! is remembered for a time, so that its agents count as offline and not as unknown.

use std::collections::BTreeMap;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{AgentRecord, NodeRecord, RecordVersion, Sighting, Signed};
use jiff::Timestamp;

use crate::ambient::{TimeExt, millis};

/// Bounds the table, and with it the number of peer actors.
pub const MAX_PEERS: usize = 4096;

/// A node record whose signature and certificate have been checked.
#[derive(Clone, Debug)]
pub struct Verified {
    pub node: NodeId,
    pub record: NodeRecord,
    /// The bytes to pass on.
    pub signed: Signed,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub verified: Verified,
    pub alive: bool,
    /// When a member that is not alive was last known to be.
    seen: Timestamp,
}

impl Member {
    pub fn last_seen(&self, now: Timestamp) -> Timestamp {
        if self.alive { now } else { self.seen }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Learned {
    Nothing,
    /// A new member, or one that has restarted.
    Incarnation,
    Revision,
}

/// An agent on a peer.
#[derive(Clone, Copy, Debug)]
pub struct Replica<'a> {
    pub member: &'a Member,
    pub agent: &'a AgentRecord,
}

impl Replica<'_> {
    pub fn node(&self) -> NodeId {
        self.member.verified.node
    }

    pub fn is_available(&self) -> bool {
        self.member.alive && self.agent.available
    }
}

#[derive(Debug)]
pub struct Membership {
    node: NodeId,
    forget_after: Duration,
    members: BTreeMap<NodeId, Member>,
}

impl Membership {
    pub fn new(node: NodeId, forget_after: Duration) -> Self {
        Self { node, forget_after, members: BTreeMap::new() }
    }

    /// Takes in a record whose author was last known to be alive `unseen` ago.
    pub fn learn(&mut self, verified: Verified, unseen: Duration, now: Timestamp) -> Learned {
        if verified.node == self.node || unseen >= self.forget_after {
            return Learned::Nothing;
        }
        let seen = now.minus(unseen);
        let Some(member) = self.members.get_mut(&verified.node) else {
            if self.members.len() >= MAX_PEERS {
                return Learned::Nothing;
            }
            self.members.insert(verified.node, Member { verified, alive: false, seen });
            return Learned::Incarnation;
        };
        let (old, new) = (member.verified.record.version(), verified.record.version());
        if new <= old {
            return Learned::Nothing;
        }
        (member.verified, member.seen) = (verified, member.seen.max(seen));
        if new.0 > old.0 { Learned::Incarnation } else { Learned::Revision }
    }

    pub fn set_alive(&mut self, node: NodeId, alive: bool, now: Timestamp) {
        if let Some(member) = self.members.get_mut(&node) {
            (member.seen, member.alive) = (member.last_seen(now), alive);
        }
    }

    /// Drops `node` if it has been away for too long. Returns whether it is unknown now.
    pub fn forget_if_gone(&mut self, node: NodeId, now: Timestamp) -> bool {
        let is_gone = |member: &Member| member.last_seen(now).time_to(now) >= self.forget_after;
        let gone = self.members.get(&node).is_none_or(is_gone);
        if gone {
            self.members.remove(&node);
        }
        gone
    }

    pub fn get(&self, node: NodeId) -> Option<&Member> {
        self.members.get(&node)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    /// Every agent on every peer, available or not.
    pub fn replicas(&self) -> impl Iterator<Item = Replica<'_>> {
        self.members().flat_map(|member| {
            member.verified.record.agents.iter().map(move |agent| Replica { member, agent })
        })
    }

    pub fn replicas_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Replica<'a>> {
        self.replicas().filter(move |replica| replica.agent.name == name)
    }

    /// What to tell a peer so that it can work out what this node lacks.
    pub fn versions(&self) -> Vec<RecordVersion> {
        let version = |member: &Member| {
            let (incarnation, revision) = member.verified.record.version();
            RecordVersion { node: member.verified.node.0.to_vec().into(), incarnation, revision }
        };
        self.members().map(version).collect()
    }

    /// The records that a peer with the versions `known` lacks.
    pub fn newer_than(&self, known: &[RecordVersion], now: Timestamp) -> Vec<Sighting> {
        let known: BTreeMap<&[u8], _> =
            known.iter().map(|it| (&it.node[..], (it.incarnation, it.revision))).collect();
        let is_news = |member: &&Member| {
            let Verified { node, record, .. } = &member.verified;
            known.get(&node.0[..]).is_none_or(|version| *version < record.version())
        };
        let sighting = |member: &Member| Sighting {
            record: Some(member.verified.signed.clone()),
            unseen_ms: millis(member.last_seen(now).time_to(now)),
        };
        self.members().filter(is_news).map(sighting).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const START: Timestamp = Timestamp::UNIX_EPOCH;
    const PEER: NodeId = NodeId([1; 32]);

    fn record(incarnation: u64, revision: u64) -> Verified {
        let record = NodeRecord { incarnation, revision, ..NodeRecord::default() };
        Verified { node: PEER, record, signed: Signed::default() }
    }

    fn membership() -> Membership {
        Membership::new(NodeId([0; 32]), HOUR)
    }

    #[test]
    fn only_a_later_record_replaces_an_earlier_one() {
        let mut membership = membership();
        let learned = [(1, 5), (1, 5), (1, 6), (2, 0), (1, 9)]
            .map(|(i, r)| membership.learn(record(i, r), Duration::ZERO, START));
        use Learned::*;
        assert_eq!(learned, [Incarnation, Nothing, Revision, Incarnation, Nothing]);
    }

    #[test]
    fn passing_a_record_on_does_not_prolong_its_life() {
        let (mut a, mut b) = (membership(), membership());
        a.learn(record(1, 0), Duration::ZERO, START);
        let later = START.plus(HOUR / 2);
        let news = a.newer_than(&b.versions(), later);
        b.learn(record(1, 0), Duration::from_millis(news[0].unseen_ms), later);
        assert!(a.newer_than(&b.versions(), later).is_empty());
        assert!(!b.forget_if_gone(PEER, later));
        assert!(b.forget_if_gone(PEER, START.plus(HOUR)));
    }

    #[test]
    fn absence_is_counted_from_the_loss_of_contact() {
        let mut membership = membership();
        membership.learn(record(1, 0), Duration::ZERO, START);
        membership.set_alive(PEER, true, START);
        membership.set_alive(PEER, false, START.plus(HOUR * 5));
        assert!(!membership.forget_if_gone(PEER, START.plus(HOUR * 5 + HOUR / 2)));
    }
}
