//! Which core nodes keep a subject: the first three from its position on, round a ring of numbers.
//!
//! So a node that joins or is forgotten changes the keepers of its own part of the ring alone.

use a2a_mesh_proto::{NodeId, TaskId};

use crate::store::Subject;

pub(super) const KEEPERS: usize = 3;

/// The nodes in the order of their positions.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Ring(Vec<NodeId>);

/// The subjects between two neighbours, which all have the same keepers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RingArc {
    pub(super) after: Subject,
    pub(super) until: Subject,
}

/// Keys are random, so they need no hashing.
fn position(node: NodeId) -> Subject {
    Subject(u128::from_be_bytes(node.0.as_chunks().0[0]))
}

/// How far back from `node` a share must reach to have `subject`.
pub(super) fn distance(node: NodeId, subject: Subject) -> u128 {
    position(node).0.wrapping_sub(subject.0).saturating_add(1)
}

impl RingArc {
    /// The same for all of this arc.
    pub(super) fn distance_from(self, node: NodeId) -> u128 {
        distance(node, Subject(self.after.0.wrapping_add(1)))
    }

    /// One stretch, or two if the arc passes the end of the numbers.
    pub(super) fn stretches(self) -> Vec<Self> {
        match self.after < self.until {
            true => vec![self],
            false => {
                vec![Self { until: Subject(u128::MAX), ..self }, Self { after: Subject(0), ..self }]
            }
        }
    }
}

impl Ring {
    pub(super) fn new(nodes: impl IntoIterator<Item = NodeId>) -> Self {
        let mut nodes = Vec::from_iter(nodes);
        nodes.sort_unstable();
        Self(nodes)
    }

    pub(super) fn nodes(&self) -> &[NodeId] {
        &self.0
    }

    pub(super) fn is_alone(&self) -> bool {
        self.0.len() == 1
    }

    pub(super) fn home_of(&self, task: &TaskId) -> Option<NodeId> {
        self.0.iter().copied().find(|node| task.was_minted_by(*node))
    }

    /// Every node once, the keepers of `subject` first.
    pub(super) fn from(&self, subject: Subject) -> impl Iterator<Item = NodeId> {
        let (before, after) = self.0.split_at(self.0.partition_point(|it| position(*it) < subject));
        after.iter().chain(before).copied()
    }

    pub(super) fn keepers(&self, subject: Subject) -> Vec<NodeId> {
        self.from(subject).take(KEEPERS).collect()
    }

    /// Those that `node` keeps, the nearest first.
    pub(super) fn arcs_of(&self, node: NodeId) -> Vec<RingArc> {
        let count = self.0.len();
        let own = self.0.partition_point(|it| *it < node);
        let back = |steps: usize| position(self.0[(own + count - steps) % count]);
        (0..KEEPERS.min(count))
            .map(|steps| RingArc { after: back(steps + 1), until: back(steps) })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(number: u8) -> NodeId {
        NodeId([number; 32])
    }

    #[test]
    fn a_node_keeps_exactly_the_subjects_that_its_arcs_reach() {
        for count in 1..=6 {
            let ring = Ring::new((1..=count).map(|it| node(it * 40)));
            for &node in ring.nodes() {
                let reach = ring.arcs_of(node).last().unwrap().distance_from(node);
                let beside_nodes = ring.nodes().iter().flat_map(|it| {
                    [-1, 0, 1].map(|by| Subject(position(*it).0.wrapping_add_signed(by)))
                });
                for subject in beside_nodes.chain([Subject(0), Subject(u128::MAX)]) {
                    let keepers = ring.keepers(subject);
                    assert_eq!(keepers.len(), usize::from(count).min(KEEPERS));
                    assert_eq!(keepers.contains(&node), distance(node, subject) <= reach);
                }
            }
        }
    }

    #[test]
    fn a_node_that_joins_replaces_at_most_one_keeper() {
        let before = Ring::new([40, 80, 120, 160, 200].map(node));
        let after = Ring::new([40, 80, 100, 120, 160, 200].map(node));
        for subject in (0..=255).map(|it| position(node(it))) {
            let mut new = after.keepers(subject);
            new.retain(|it| !before.keepers(subject).contains(it));
            assert!(new.is_empty() || new == [node(100)]);
        }
    }

    #[test]
    fn an_arc_over_the_end_of_the_numbers_is_two_stretches() {
        let ring = Ring::new([40, 80, 120, 160].map(node));
        let counts = ring.arcs_of(node(80)).into_iter().map(|arc| arc.stretches().len());
        assert_eq!(Vec::from_iter(counts), [1, 2, 1]);
    }
}
