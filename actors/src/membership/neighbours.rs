//! Whom a node keeps a session with when it has no task for them.
//!
//! Nodes that can be dialled stand on three rings, each ordered by another part of their keys, and
//! watch the nodes on either side. That is at most six neighbours however large the mesh, and the
//! rings together make a graph in which gossip needs few hops. A node behind NAT has its relays.

use std::collections::BTreeMap;

use a2a_mesh_proto::NodeId;

use super::relays::RELAYS_WANTED;
use super::{Member, Membership, State};

const RINGS: usize = 3;
/// How many relays are tried at once by a node that lacks one.
const RELAY_CANDIDATES: usize = 3;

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
        let present = || self.members().filter(|member| member.state != State::Left);
        let (neighbours, prospects) = if self.settings.behind_nat {
            let lacks = self.relays.len() < RELAYS_WANTED;
            let relays = present().filter(|it| {
                lacks && it.verified.record.relay && !self.relays.contains(&it.node())
            });
            let (up, down): (Vec<_>, Vec<_>) = relays.partition(|member| member.is_up());
            (
                self.relays.clone(),
                [
                    self.some_of(&up, RELAY_CANDIDATES, round),
                    self.some_of(&down, RELAY_CANDIDATES, round),
                ],
            )
        } else {
            let is_client = |it: &&Member| {
                it.is_up() && it.verified.record.relays().any(|it| it == self.settings.node)
            };
            let mut neighbours =
                self.beside(present().filter(|it| it.is_up() && !self.has_live_relay(it)));
            neighbours.extend(present().filter(is_client).map(Member::node));
            let dialable = || present().filter(|member| !member.verified.record.behind_nat);
            let dead: Vec<_> = dialable().filter(|member| !member.is_up()).collect();
            (neighbours, [self.beside(dialable()), self.some_of(&dead, 1, round)])
        };
        let prospects = prospects.into_iter().flatten().map(|node| (node, Tie::Prospect));
        prospects.chain(neighbours.into_iter().map(|node| (node, Tie::Neighbour))).collect()
    }

    /// A node with no relay left has nobody to watch it, so it takes a place on the rings.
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

/// Keys are as good as random already.
fn position(node: NodeId, ring: usize) -> u64 {
    u64::from_be_bytes(node.0.as_chunks().0[ring])
}
