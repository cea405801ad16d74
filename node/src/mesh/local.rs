//! This node's own record.

use std::collections::HashMap;
use std::sync::Arc;

use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{NodeRecord, RecordVersion, Signed};
use parking_lot::Mutex;

use super::identity::{Identity, MAX_RECORD_BYTES};
use crate::config::{self, Config};

pub(super) struct Local {
    pub(super) identity: Arc<Identity>,
    pub(super) max_message_bytes: usize,
    /// By how many milliseconds each peer's clock was ahead of this one at their last reconciliation.
    pub(super) clock_offsets: Mutex<HashMap<NodeId, i64>>,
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
        let agents: Vec<_> = service
            .agents()
            .filter(|it| it.settings.share)
            .map(|it| it.profile().record.clone())
            .collect();
        let relays: Vec<_> = relays.iter().map(|relay| relay.0.to_vec().into()).collect();
        self.revise(|record| {
            let is_changed = (&addresses, &relays, &agents)
                != (&record.addresses, &record.relays, &record.agents);
            (record.addresses, record.relays, record.agents) = (addresses, relays, agents);
            is_changed
        })
    }

    /// Returns a newer record if `doubted` is this node's present one, and is thought to be down.
    pub(super) fn refute(&self, doubted: &RecordVersion) -> Option<Signed> {
        let is_ours = doubted.down && doubted.node == self.identity.node().0[..];
        self.revise(|record| is_ours && record.version() == (doubted.incarnation, doubted.revision))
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
            if signed.body.len() > MAX_RECORD_BYTES {
                tracing::error!(
                    limit = MAX_RECORD_BYTES,
                    "peers will refuse this node's record; share fewer agents or skills"
                );
            }
            signed.clone()
        })
    }
}
