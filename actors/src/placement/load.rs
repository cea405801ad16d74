//! Turns handed to each remote replica, and not yet seen to end.

use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_mesh_proto::NodeId;
use parking_lot::Mutex;

use crate::breaker::ReplicaId;

#[derive(Clone, Default)]
pub(crate) struct Load(Arc<Mutex<BTreeMap<ReplicaId, usize>>>);

/// Counts in a replica's load until it is dropped.
pub(crate) struct HandedTurn {
    load: Load,
    replica: ReplicaId,
}

impl Load {
    pub(crate) fn add(&self, replica: ReplicaId) -> HandedTurn {
        *self.0.lock().entry(replica.clone()).or_default() += 1;
        HandedTurn { load: self.clone(), replica }
    }

    pub(crate) fn of(&self, replica: &ReplicaId) -> usize {
        self.0.lock().get(replica).copied().unwrap_or_default()
    }

    /// The turns of `agent` at the nodes that `count`.
    pub(crate) fn sum(&self, agent: &str, count: impl Fn(NodeId) -> bool) -> usize {
        let counts = self.0.lock();
        let of_agent = counts
            .range(ReplicaId::new(agent, NodeId([0; 32]))..)
            .take_while(|it| it.0.agent == agent);
        of_agent.filter(|it| count(it.0.node)).map(|it| it.1).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

impl Drop for HandedTurn {
    fn drop(&mut self) {
        let mut counts = self.load.0.lock();
        match counts.get_mut(&self.replica) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = counts.remove(&self.replica),
        }
    }
}
