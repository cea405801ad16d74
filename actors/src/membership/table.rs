//! The members by key, with the lookups that must not grow with the number of invited nodes.

use std::collections::{BTreeMap, BTreeSet};

use a2a_mesh_proto::NodeId;
use jiff::Timestamp;

use super::{Member, State};

#[derive(Debug, Default)]
pub(super) struct Table {
    members: BTreeMap<NodeId, Member>,
    cores: BTreeSet<NodeId>,
    open: BTreeSet<NodeId>,
    up: usize,
    touched: BTreeSet<NodeId>,
    has_touched_core: bool,
}

impl Table {
    pub(super) fn get(&self, node: NodeId) -> Option<&Member> {
        self.members.get(&node)
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    /// How many are up.
    pub(super) fn up(&self) -> usize {
        self.up
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Member> {
        self.members.values()
    }

    pub(super) fn cores(&self) -> impl Iterator<Item = &Member> {
        self.cores.iter().filter_map(|node| self.get(*node))
    }

    /// The invited nodes with an agent that allows any invited node's callers.
    pub(super) fn open(&self) -> impl Iterator<Item = &Member> {
        self.open.iter().filter_map(|node| self.get(*node))
    }

    pub(super) fn is_core_or_open(&self, node: NodeId) -> bool {
        self.cores.contains(&node) || self.open.contains(&node)
    }

    pub(super) fn beginning_with(&self, prefix: &[u8]) -> Option<NodeId> {
        let least = NodeId(std::array::from_fn(|at| prefix.get(at).copied().unwrap_or(0)));
        let (next, _) = self.members.range(least..).next()?;
        next.0.starts_with(prefix).then_some(*next)
    }

    pub(super) fn insert(&mut self, member: Member) {
        let node = member.node();
        self.remove(node);
        if member.verified.is_core {
            self.cores.insert(node);
        } else if member.verified.record.agents.iter().any(|it| it.allows_invited(None)) {
            self.open.insert(node);
        }
        self.up += usize::from(member.is_up());
        self.members.insert(node, member);
        self.touch(node);
    }

    pub(super) fn remove(&mut self, node: NodeId) {
        let Some(member) = self.members.remove(&node) else { return };
        self.touch(node);
        self.up -= usize::from(member.is_up());
        self.cores.remove(&node);
        self.open.remove(&node);
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&Member) -> bool) {
        let gone = Vec::from_iter(self.all().filter(|it| !is_kept(it)).map(Member::node));
        gone.into_iter().for_each(|node| self.remove(node));
    }

    /// Returns whether that is a change.
    pub(super) fn set_state(&mut self, node: NodeId, state: State, since: Timestamp) -> bool {
        let Some(member) = self.members.get_mut(&node).filter(|it| it.state != state) else {
            return false;
        };
        self.up -= usize::from(member.is_up());
        member.state = state;
        member.since = since;
        self.up += usize::from(member.is_up());
        self.touch(node);
        true
    }

    /// Notes that something about `node` has changed.
    pub(super) fn touch(&mut self, node: NodeId) {
        self.touched.insert(node);
        self.has_touched_core |= self.cores.contains(&node);
    }

    /// With whether a core node is among them.
    pub(super) fn take_touched(&mut self) -> (BTreeSet<NodeId>, bool) {
        (std::mem::take(&mut self.touched), std::mem::take(&mut self.has_touched_core))
    }
}
