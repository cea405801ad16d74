//! The node settings that a scenario may change. Keys and defaults are those of a node's own file.

use std::time::Duration;

use a2a_mesh_actors::service::ServiceSettings;
use a2a_mesh_actors::settings::{self, Breaker, Push, Quorum, Retry, Routing, Tasks};
use a2a_mesh_actors::tables;
use a2a_mesh_actors::task::machine::Policy;
use a2a_mesh_proto::NodeId;
use anyhow::{anyhow, ensure};

/// Limits that no task of a run comes near.
const MAX_TASK_BYTES: usize = 64 << 20;
const MAX_HOPS: usize = 8;
const MAX_HISTORY: usize = 1000;

/// The keys of a node's file that [`Settings`] takes: a whole table, or some of its keys.
pub(crate) const SETTING_KEYS: [(&str, Option<&[&str]>); 8] = [
    ("node", Some(&["shutdown_timeout"])),
    ("mesh", Some(&["hole_punching", "suspect_timeout", "forget_after"])),
    ("discovery", Some(&["activate", "deactivate", "explore_interval", "stable_interval"])),
    ("routing", None),
    ("breaker", None),
    ("retry", None),
    ("tasks", None),
    ("limits", Some(&["max_active_tasks"])),
];

tables! {
    Settings {
        node: Node = Node::default(),
        mesh: Mesh = Mesh::default(),
        discovery: Quorum = Quorum::default(),
        routing: Routing = Routing::default(),
        breaker: Breaker = Breaker::default(),
        retry: Retry = Retry::default(),
        tasks: Tasks = Tasks::default(),
        limits: Limits = Limits::default(),
    }

    Node {
        #[serde(with = "humantime_serde")]
        shutdown_timeout: Duration = settings::SHUTDOWN_TIMEOUT,
    }

    Mesh {
        hole_punching: bool = true,
        #[serde(with = "humantime_serde")]
        suspect_timeout: Duration = settings::SUSPECT_TIMEOUT,
        #[serde(with = "humantime_serde")]
        forget_after: Duration = settings::FORGET_AFTER,
    }

    Limits {
        max_active_tasks: usize = settings::MAX_ACTIVE_TASKS,
    }
}

impl Settings {
    /// How long after its end a task must be gone. Absent if the scenario has not set `tasks.ttl`,
    /// since nobody would wait for the default.
    pub(crate) fn purged_after(&self) -> Option<Duration> {
        let Tasks { ttl, sweep_interval, .. } = self.tasks;
        (ttl != Tasks::default().ttl).then(|| ttl.saturating_add(sweep_interval.saturating_mul(2)))
    }

    pub(super) fn check(&self, run_time: Duration) -> anyhow::Result<()> {
        let Self { tasks, routing, breaker, retry, discovery, .. } = self;
        ensure!(
            tasks.ttl > run_time,
            "settings.tasks.ttl must be longer than duration and settle together, since the checkers read every task at the end"
        );
        for (key, is_zero) in [
            ("mesh.suspect_timeout", self.mesh.suspect_timeout.is_zero()),
            ("mesh.forget_after", self.mesh.forget_after.is_zero()),
            ("limits.max_active_tasks", self.limits.max_active_tasks == 0),
        ] {
            ensure!(!is_zero, "in settings: {key} must be more than zero");
        }
        settings::check(tasks, routing, breaker, retry, *discovery)
            .map_err(|problem| anyhow!("in settings: {problem}"))
    }

    pub(crate) fn service(
        &self,
        node: NodeId,
        zone: &str,
        is_core: bool,
        store: u64,
    ) -> ServiceSettings {
        ServiceSettings {
            policy: Policy {
                node,
                grace: self.tasks.grace,
                max_task_bytes: MAX_TASK_BYTES,
                max_attempts: self.retry.max_attempts,
                store,
            },
            is_core,
            max_hops: MAX_HOPS,
            max_history: MAX_HISTORY,
            max_active_tasks: self.limits.max_active_tasks,
            max_bytes_in_flight: 16 * MAX_TASK_BYTES,
            in_flight_wait: Duration::MAX,
            zone: zone.to_owned(),
            tasks: self.tasks.clone(),
            push: Push::default(),
            routing: self.routing.clone(),
            breaker: self.breaker,
            retry: self.retry.clone(),
        }
    }
}
