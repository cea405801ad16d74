//! This node's own record. Each change gives it the next revision, which outranks all before it.

use std::collections::BTreeSet;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{AgentRecord, Later, NodeRecord, RecordVersion, Signed};
use prost::Message;

use super::signatures::MAX_RECORD_BYTES;
use super::twins::Twins;
use crate::agent::Agent;
use crate::planted::Bug;

/// What a record has for its agents, beside its certificate and addresses.
const MAX_AGENTS_BYTES: usize = MAX_RECORD_BYTES - 16 * 1024;

/// Each method that can change the record returns whether it has.
pub(crate) struct OwnRecord {
    node: NodeId,
    record: NodeRecord,
    twins: Twins,
}

impl OwnRecord {
    pub(crate) fn new(node: NodeId, mut record: NodeRecord) -> Self {
        record.first_incarnation = record.incarnation;
        Self { node, record, twins: Twins::default() }
    }

    pub(crate) fn get(&self) -> &NodeRecord {
        &self.record
    }

    pub(crate) fn update(
        &mut self,
        addresses: Vec<String>,
        relays: &[NodeId],
        mut agents: Vec<AgentRecord>,
    ) -> bool {
        let cut = fit(&mut agents);
        let relays: Vec<_> = relays.iter().map(|relay| relay.0.to_vec().into()).collect();
        let record = &mut self.record;
        if addresses == record.addresses && relays == record.relays && agents == record.agents {
            return false;
        }
        if !cut.is_empty() && agents != record.agents {
            let agents = Vec::from_iter(cut).join(",");
            tracing::warn!(
                agents,
                "the cards list more than fits in this node's record, so other nodes are not told of all these agents' skills"
            );
        }
        record.addresses = addresses;
        record.relays = relays;
        record.agents = agents;
        self.revise()
    }

    /// Answers a peer who holds the present record's author to be down, by moving on from it.
    pub(crate) fn refute(&mut self, doubted: &RecordVersion) -> bool {
        let is_about_this_record = doubted.node == self.node.0[..]
            && (doubted.incarnation, doubted.revision) == self.record.version();
        doubted.down && is_about_this_record && !Bug::NeverRefute.is_planted() && self.revise()
    }

    /// A peer has admitted this process.
    pub(crate) fn admitted(&mut self) {
        self.twins.admitted();
    }

    /// A peer knows of a `later` start under this key. The incarnation may rise past that one's.
    pub(crate) fn outdone(&mut self, later: &Later) -> bool {
        if later.incarnation <= self.record.incarnation {
            return false;
        }
        let Some(raised) = self.twins.outdone(later, self.record.first_incarnation) else {
            return false;
        };
        self.record.incarnation = raised;
        self.revise()
    }

    /// What is wrong, if another node has been seen to run with this one's key.
    pub(crate) fn twin(&self) -> Option<&'static str> {
        self.twins.problem()
    }

    pub(crate) fn is_displaced(&self) -> bool {
        self.twins.is_displaced
    }

    pub(crate) fn set_drained(&mut self, is_drained: bool) -> bool {
        std::mem::replace(&mut self.record.drained, is_drained) != is_drained && self.revise()
    }

    pub(crate) fn set_certificate(&mut self, certificate: Signed) -> bool {
        self.record.certificate = Some(certificate);
        self.revise()
    }

    pub(crate) fn leave(&mut self) -> bool {
        !std::mem::replace(&mut self.record.left, true) && self.revise()
    }

    fn revise(&mut self) -> bool {
        self.record.revision += 1;
        true
    }
}

fn size_of(agents: &[AgentRecord]) -> usize {
    // Each has a tag and a length before it.
    agents.iter().map(|agent| agent.encoded_len() + 4).sum()
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the shared agents' names, skills and allow lists take {0} bytes, and a node can tell others only {MAX_AGENTS_BYTES}; spread them over more nodes, or set share = false"
)]
pub struct RecordTooLarge(usize);

/// Refuses agents whose settings alone would not fit in a record.
pub fn check_record_size(agents: &[Agent]) -> Result<(), RecordTooLarge> {
    let shared = agents.iter().filter(|it| it.settings.share).map(|it| it.profile().record.clone());
    let size = size_of(&Vec::from_iter(shared));
    if size > MAX_AGENTS_BYTES { Err(RecordTooLarge(size)) } else { Ok(()) }
}

/// What agents' cards list is known only at run time, and a record that is too large would keep the
/// whole node out of the mesh. So the largest agents lose skills. Returns the names of those.
fn fit(agents: &mut Vec<AgentRecord>) -> BTreeSet<String> {
    let mut cut = BTreeSet::new();
    while size_of(agents) > MAX_AGENTS_BYTES
        && let Some((index, largest)) =
            agents.iter_mut().enumerate().max_by_key(|(_, it)| it.encoded_len())
    {
        cut.insert(largest.name.clone());
        match largest.skills.len() {
            0 => _ = agents.remove(index),
            count => largest.skills.truncate(count * 7 / 8),
        }
    }
    cut
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_suspicion_of_the_present_record_is_refuted() {
        let node = NodeId([1; 32]);
        let mut own = OwnRecord::new(node, NodeRecord { incarnation: 7, ..NodeRecord::default() });
        let doubt =
            RecordVersion { node: node.0.to_vec().into(), incarnation: 7, revision: 0, down: true };
        assert!(!own.refute(&RecordVersion { down: false, ..doubt.clone() }));
        assert!(!own.refute(&RecordVersion { node: vec![2; 32].into(), ..doubt.clone() }));
        assert!(own.refute(&doubt));
        assert!(!own.refute(&doubt));
        assert_eq!(own.get().version(), (7, 1));
    }
}
