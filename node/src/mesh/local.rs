//! This node's own record.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use a2a_mesh_actors::agent::Agent;
use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{AgentRecord, Later, NodeRecord, RecordVersion, Signed};
use anyhow::ensure;
use parking_lot::Mutex;
use prost::Message;

use super::identity::{Identity, MAX_RECORD_BYTES};
use super::twins::Twins;
use crate::config::{self, Config};

/// What a record has for its agents, beside its certificate and addresses.
const MAX_AGENTS_BYTES: usize = MAX_RECORD_BYTES - 16 * 1024;

pub(super) struct Local {
    pub(super) identity: Arc<Identity>,
    pub(super) max_message_bytes: usize,
    /// By how many milliseconds each peer's clock was ahead of this one at their last reconciliation.
    pub(super) clock_offsets: Mutex<HashMap<NodeId, i64>>,
    pub(super) twins: Mutex<Twins>,
    current: Mutex<(NodeRecord, Signed)>,
}

impl Local {
    pub(super) fn new(
        identity: Identity,
        config: &Config,
        incarnation: u64,
        service: &TaskService,
    ) -> Self {
        let record = NodeRecord {
            certificate: Some(identity.certificate.clone()),
            incarnation,
            first_incarnation: incarnation,
            name: config.node.name.clone(),
            zone: config.node.zone.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            relay: config.is_relay(),
            behind_nat: config.is_behind_nat(),
            admin_address: config.admin.public_address.clone().unwrap_or_default(),
            ..NodeRecord::default()
        };
        let signed = identity.sign_record(&record);
        let local = Self {
            identity: Arc::new(identity),
            max_message_bytes: config::bytes(config.limits.max_peer_message_size),
            clock_offsets: Mutex::default(),
            twins: Mutex::default(),
            current: Mutex::new((record, signed)),
        };
        local.update(Vec::new(), Vec::new(), service);
        local
    }

    pub(super) fn current(&self) -> NodeRecord {
        self.current.lock().0.clone()
    }

    pub(super) fn signed(&self) -> Signed {
        self.current.lock().1.clone()
    }

    /// Returns the record if it has changed.
    pub(super) fn update(
        &self,
        addresses: Vec<String>,
        relays: Vec<NodeId>,
        service: &TaskService,
    ) -> Option<Signed> {
        let mut agents: Vec<_> = service
            .agents()
            .filter(|it| it.settings.share)
            .map(|it| it.profile().record.clone())
            .collect();
        let cut = fit(&mut agents);
        let relays: Vec<_> = relays.iter().map(|relay| relay.0.to_vec().into()).collect();
        self.revise(|record| {
            let is_changed = (&addresses, &relays, &agents)
                != (&record.addresses, &record.relays, &record.agents);
            if !cut.is_empty() && agents != record.agents {
                let agents = Vec::from_iter(cut).join(",");
                tracing::warn!(agents, "the cards list more than fits in this node's record, so other nodes are not told of all these agents' skills");
            }
            (record.addresses, record.relays, record.agents) = (addresses, relays, agents);
            is_changed
        })
    }

    /// Returns a newer record if `doubted` is this node's present one, and is thought to be down.
    pub(super) fn refute(&self, doubted: &RecordVersion) -> Option<Signed> {
        let is_ours = doubted.down && doubted.node == self.identity.node().0[..];
        self.revise(|record| is_ours && record.version() == (doubted.incarnation, doubted.revision))
    }

    /// A peer knows of a `later` start under this key. Returns this node's incarnation if it has risen.
    pub(super) fn outdone(&self, later: &Later) -> Option<u64> {
        let (own, mut twins) = (self.current(), self.twins.lock());
        if later.incarnation <= own.incarnation {
            return None;
        }
        let known = twins.problem();
        let raised = twins.outdone(later, own.first_incarnation);
        if let Some(problem) = twins.problem().filter(|it| known != Some(it)) {
            metrics::counter!("a2a_mesh_key_clashes_total").increment(1);
            tracing::error!("{problem}");
        }
        self.revise(|record| raised.map(|it| record.incarnation = it).is_some());
        raised
    }

    pub(super) fn leave(&self) -> Signed {
        self.revise(|record| !std::mem::replace(&mut record.left, true));
        self.signed()
    }

    fn revise(&self, change: impl FnOnce(&mut NodeRecord) -> bool) -> Option<Signed> {
        let (record, signed) = &mut *self.current.lock();
        change(record).then(|| {
            record.revision += 1;
            *signed = self.identity.sign_record(record);
            signed.clone()
        })
    }
}

fn size_of(agents: &[AgentRecord]) -> usize {
    // Each has a tag and a length before it.
    agents.iter().map(|agent| agent.encoded_len() + 4).sum()
}

pub(crate) fn check_record_size(agents: &[Agent]) -> anyhow::Result<()> {
    let shared = agents.iter().filter(|it| it.settings.share).map(|it| it.profile().record.clone());
    let size = size_of(&Vec::from_iter(shared));
    ensure!(
        size <= MAX_AGENTS_BYTES,
        "the shared agents' names, skills and allow lists take {size} bytes, and a node can tell others only {MAX_AGENTS_BYTES}; spread them over more nodes, or set share = false"
    );
    Ok(())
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
