//! Whom a node keeps a session with when it has no task for them.
//!
//! Core nodes that can be dialled stand on three rings, each ordered by another part of their keys, and
//! watch the nodes on either side. That is at most six neighbours however large the mesh, and the
//! rings together make a graph in which gossip needs few hops. A node behind NAT has its relays.
//! An invited node with no relay has the two core nodes that follow it in the order of keys.

use std::collections::BTreeMap;

use a2a_mesh_proto::NodeId;

use super::relays::RELAYS_WANTED;
use super::{Member, Membership, State};

const RINGS: usize = 3;
/// How many core nodes an invited node keeps in touch with.
const WATCHERS: usize = 2;
/// How many core nodes are tried at once by a node that lacks a relay or an informant.
const CANDIDATES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    /// Losing contact with it is a reason to suspect it.
    Neighbour,
    /// It may well be out of reach. Trying anyway is what heals partitions and finds relays.
    Prospect,
}

impl Membership {
    /// Another `round` gives other prospects.
    pub fn ties(&self, round: u64) -> BTreeMap<NodeId, Tie> {
        let (mut neighbours, mut prospects) = if self.settings.behind_nat {
            let lacks = self.relays.len() < RELAYS_WANTED;
            let is_spare = |it: &Member| {
                lacks && it.verified.record.relay && !self.relays.contains(&it.node())
            };
            (self.relays.clone(), self.candidates(is_spare, round))
        } else if self.is_invited() {
            (Vec::new(), Vec::new())
        } else {
            self.ties_of_core(round)
        };
        if self.is_invited() && self.relays.is_empty() {
            neighbours.extend(watchers_of(self.settings.node, &self.dialable_cores()));
            prospects.extend(self.stand_ins(&neighbours, round));
        }
        if !self.is_informed() {
            prospects.extend(self.lost_boxes(round));
        }
        let prospects = prospects.into_iter().map(|node| (node, Tie::Prospect));
        prospects.chain(neighbours.into_iter().map(|node| (node, Tie::Neighbour))).collect()
    }

    /// For an invited node: `watchers` that it cannot reach must not leave it uninformed.
    fn stand_ins(&self, watchers: &[NodeId], round: u64) -> Vec<NodeId> {
        let (usual, mut others): (Vec<_>, Vec<_>) =
            self.informants().partition(|it| watchers.contains(it));
        let is_short = usual.len() + others.len() < WATCHERS;
        others.truncate(WATCHERS.saturating_sub(usual.len()));
        if is_short {
            others.extend(self.candidates(|it| !it.verified.record.behind_nat, round));
        }
        others
    }

    /// Only a dial can show that these are well: to a core node that has restarted, or to an
    /// invited node that has lost all core nodes.
    fn lost_boxes(&self, round: u64) -> Vec<NodeId> {
        let is_lost = |it: &&Member| {
            let is_dialable = !it.verified.is_core && !it.verified.record.behind_nat;
            is_dialable && it.state != State::Left && (self.is_invited() || !it.is_up())
        };
        self.some_of(&Vec::from_iter(self.members().filter(is_lost)), CANDIDATES, round)
    }

    /// The neighbours and the prospects of a core node that can be dialled.
    fn ties_of_core(&self, round: u64) -> (Vec<NodeId>, Vec<NodeId>) {
        let own = self.settings.node;
        let present = || self.cores().filter(|member| member.state != State::Left);
        let mut neighbours =
            self.beside(present().filter(|it| it.is_up() && !self.has_live_relay(it)));
        let mut watchers = self.dialable_cores();
        watchers.insert(watchers.partition_point(|it| *it < own), own);
        let is_watched = |it: &&Member| {
            it.verified.record.relays().any(|it| it == own)
                || (!it.verified.is_core
                    && !self.has_live_relay(it)
                    && watchers_of(it.node(), &watchers).any(|it| it == own))
        };
        neighbours
            .extend(self.members().filter(|it| it.is_up()).filter(is_watched).map(Member::node));
        let dialable = || present().filter(|member| !member.verified.record.behind_nat);
        let dead: Vec<_> = dialable().filter(|member| !member.is_up()).collect();
        (neighbours, [self.beside(dialable()), self.some_of(&dead, 1, round)].concat())
    }

    /// Those that are up, in the order of their keys.
    fn dialable_cores(&self) -> Vec<NodeId> {
        self.cores()
            .filter(|it| it.is_up() && !it.verified.record.behind_nat)
            .map(Member::node)
            .collect()
    }

    /// A few core nodes that `fit` and are up, and a few that are not.
    fn candidates(&self, fit: impl Fn(&Member) -> bool, round: u64) -> Vec<NodeId> {
        let present = self.cores().filter(|it| it.state != State::Left && fit(it));
        let (up, down): (Vec<_>, Vec<_>) = present.partition(|member| member.is_up());
        [up, down].map(|members| self.some_of(&members, CANDIDATES, round)).concat()
    }

    /// A node with no relay left needs others to watch it.
    fn has_live_relay(&self, member: &Member) -> bool {
        let is_live =
            |relay| relay == self.settings.node || self.get(relay).is_some_and(Member::is_up);
        member.verified.record.relays().any(is_live)
    }

    /// This node's neighbours on rings that hold `members`. A small mesh is simply fully connected.
    fn beside<'a>(&self, members: impl Iterator<Item = &'a Member>) -> Vec<NodeId> {
        let nodes: Vec<_> = members.map(Member::node).collect();
        if nodes.len() <= 2 * RINGS {
            return nodes;
        }
        let either_side = |ring| {
            let ahead = |node: &&NodeId| {
                position(**node, ring).wrapping_sub(position(self.settings.node, ring))
            };
            [nodes.iter().min_by_key(ahead), nodes.iter().max_by_key(ahead)]
        };
        (0..RINGS).flat_map(either_side).flatten().copied().collect()
    }

    /// Nodes start at different places, and each round goes on where the last one stopped.
    fn some_of(&self, members: &[&Member], count: usize, round: u64) -> Vec<NodeId> {
        let start =
            position(self.settings.node, RINGS).wrapping_add(round.wrapping_mul(count as u64));
        let start = start.checked_rem(members.len() as u64).unwrap_or(0) as usize;
        members
            .iter()
            .cycle()
            .skip(start)
            .take(count.min(members.len()))
            .map(|it| it.node())
            .collect()
    }
}

/// `cores` are in the order of their keys.
fn watchers_of(node: NodeId, cores: &[NodeId]) -> impl Iterator<Item = NodeId> {
    let (before, after) = cores.split_at(cores.partition_point(|it| *it < node));
    after.iter().chain(before).take(WATCHERS).copied()
}

/// Keys are as good as random already.
fn position(node: NodeId, ring: usize) -> u64 {
    u64::from_be_bytes(node.0.as_chunks().0[ring])
}
