//! This node's own record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::wire::{NodeRecord, Signed};
use parking_lot::Mutex;

use super::identity::{Identity, MAX_RECORD_BYTES};
use crate::config::Config;

/// Longer than a new connection takes to subscribe to the gossip.
const FRESH_FOR: Duration = Duration::from_secs(2);

pub(super) struct Local {
    pub(super) identity: Arc<Identity>,
    current: Mutex<Current>,
}

struct Current {
    record: NodeRecord,
    signed: Signed,
    changed: Instant,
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
            ..NodeRecord::default()
        };
        let current =
            Current { signed: identity.sign_record(&record), record, changed: Instant::now() };
        let local = Self { identity: Arc::new(identity), current: current.into() };
        local.update(Vec::new(), service);
        local
    }

    pub(super) fn record(&self) -> Signed {
        self.current.lock().signed.clone()
    }

    /// Returns whether the record has changed.
    pub(super) fn update(&self, addresses: Vec<String>, service: &TaskService) -> bool {
        let shared = service.agents().filter(|agent| agent.settings.share);
        let agents: Vec<_> = shared.map(|agent| agent.profile().record.clone()).collect();
        let mut current = self.current.lock();
        let is_changed =
            (&addresses, &agents) != (&current.record.addresses, &current.record.agents);
        if is_changed {
            (current.record.addresses, current.record.agents, current.changed) =
                (addresses, agents, Instant::now());
            self.sign(&mut current);
        }
        is_changed
    }

    pub(super) fn is_fresh(&self) -> bool {
        self.current.lock().changed.elapsed() < FRESH_FOR
    }

    /// Gossip never sends the same bytes twice.
    pub(super) fn reissue(&self) {
        self.sign(&mut self.current.lock());
    }

    fn sign(&self, current: &mut Current) {
        current.record.revision += 1;
        current.signed = self.identity.sign_record(&current.record);
        let bytes = current.signed.body.len();
        if bytes > MAX_RECORD_BYTES {
            tracing::error!(
                bytes,
                limit = MAX_RECORD_BYTES,
                "peers will refuse this node's record; share fewer agents or skills"
            );
        }
    }
}
