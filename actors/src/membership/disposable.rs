//! Core nodes that share a store. One that is gone has taken nothing with it, so it is soon forgotten.

use std::time::Duration;

use a2a_mesh_proto::NodeId;

use super::{Member, Membership, Verified};

/// Longer than a restart takes, and shorter than an alert waits.
const REPLACED_AFTER: Duration = Duration::from_secs(30);

/// What a node that shares a store knows beside its peers' records.
#[derive(Debug, Default)]
pub(super) struct Sharing {
    own_agents: Vec<String>,
    /// Nodes whose own stores have been moved into the shared one, whatever their last record says.
    moved: Vec<NodeId>,
    /// Nodes that have a lease, and so should be up.
    live: Vec<NodeId>,
}

impl Membership {
    pub(crate) fn set_sharing(
        &mut self,
        own_agents: Vec<String>,
        moved: Vec<NodeId>,
        live: Vec<NodeId>,
    ) {
        self.sharing = Sharing { own_agents, moved, live };
    }

    /// The store that `node`, which may be this one, is known to share.
    pub(crate) fn store_of(&self, node: NodeId) -> Option<u64> {
        let own = (node == self.settings.node).then_some(self.settings.store);
        own.or_else(|| Some(self.get(node)?.verified.record.store)).filter(|id| *id != 0)
    }

    /// The nodes that have a lease, and that this one is not in touch with.
    pub(crate) fn missing(&self) -> Vec<NodeId> {
        let is_missing = |node: &NodeId| *node != self.settings.node && !self.is_up(*node);
        self.sharing.live.iter().copied().filter(is_missing).collect()
    }

    /// Whether a node that has been down for this long is of no more interest. One that has an agent
    /// which no other offers is remembered, so that the agent is offline and not unknown.
    pub(super) fn is_replaced(&self, gone: &Verified, down_for: Duration) -> bool {
        let Sharing { own_agents, moved, live } = &self.sharing;
        let was_sharing = gone.record.store != 0 || moved.contains(&gone.node);
        if down_for < REPLACED_AFTER || !was_sharing || live.contains(&gone.node) {
            return false;
        }
        let is_successor = |it: &&Member| it.is_up() && it.verified.record.store != 0;
        let successors = Vec::from_iter(self.cores().filter(is_successor));
        let offered = || successors.iter().flat_map(|it| &it.verified.record.agents);
        let is_offered = |name| own_agents.contains(name) || offered().any(|it| it.name == *name);
        (self.settings.store != 0 || !successors.is_empty())
            && gone.record.agents.iter().all(|agent| is_offered(&agent.name))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use a2a_mesh_proto::wire::AgentRecord;
    use jiff::Timestamp;

    use super::*;
    use crate::membership::tests::{id, membership, up};
    use crate::membership::{Heard, Learned};

    fn core(number: u32, store: u64, agent: &str, down_for: Option<u64>) -> Heard {
        let mut verified = up(number, 1, 0).verified;
        let record = Arc::make_mut(&mut verified.record);
        record.store = store;
        record.agents = vec![AgentRecord { name: agent.into(), ..AgentRecord::default() }];
        Heard { verified, down_for: down_for.map(Duration::from_secs) }
    }

    #[test]
    fn a_node_that_shared_a_store_is_forgotten_for_good_once_others_offer_all_its_agents() {
        let at = |second| Timestamp::constant(second, 0);
        let mut view = membership(0);
        let gone = [
            core(1, 7, "coder", Some(0)),
            core(2, 7, "rare", Some(0)),
            core(3, 0, "coder", Some(0)),
        ];
        gone.into_iter().for_each(|heard| _ = view.learn(heard, at(0)));
        let left_at = |view: &mut Membership, second| {
            view.handle_timeout(at(second));
            Vec::from_iter(view.members().map(Member::node))
        };
        assert_eq!(left_at(&mut view, 31).len(), 3, "this node may be the one that is cut off");
        view.learn(core(4, 7, "coder", None), at(0));
        assert_eq!([29, 31].map(|second| left_at(&mut view, second).len()), [4, 3]);
        assert_eq!([1, 2, 3, 4].map(|it| view.get(id(it)).is_some()), [false, true, true, true]);
        assert_eq!(view.learn(core(1, 7, "coder", Some(31)), at(31)), Learned::Nothing);

        view.set_sharing(vec!["rare".into()], vec![id(3)], Vec::new());
        assert_eq!(left_at(&mut view, 31), [id(4)]);
    }
}
