//! The node settings that a scenario may change. Keys and defaults are those of a node's own file.

use std::time::Duration;

use a2a_mesh_actors::admission::Budget;
use a2a_mesh_actors::backoff::Backoff;
use a2a_mesh_actors::breaker::BreakerSettings;
use a2a_mesh_actors::discovery::Quorum;
use a2a_mesh_actors::push::PushSettings;
use a2a_mesh_actors::routing::{self, RoutingSettings};
use a2a_mesh_actors::service::ServiceSettings;
use a2a_mesh_actors::task::machine::Policy;
use a2a_mesh_proto::NodeId;
use regex::RegexBuilder;

use super::tables;

/// Limits that no task of a run comes near.
const MAX_TASK_BYTES: usize = 64 << 20;
const MAX_HOPS: usize = 8;
const MAX_HISTORY: usize = 1000;

tables! {
    Settings {
        node: Node = Node::default(),
        mesh: Mesh = Mesh::default(),
        discovery: Discovery = Discovery::default(),
        routing: Routing = Routing::default(),
        breaker: Breaker = Breaker::default(),
        retry: Retry = Retry::default(),
        tasks: Tasks = Tasks::default(),
        limits: Limits = Limits::default(),
    }

    Node {
        #[serde(with = "humantime_serde")]
        shutdown_timeout: Duration = Duration::from_secs(30),
    }

    Mesh {
        hole_punching: bool = true,
        #[serde(with = "humantime_serde")]
        suspect_timeout: Duration = Duration::from_secs(4),
        #[serde(with = "humantime_serde")]
        forget_after: Duration = Duration::from_secs(7 * 86_400),
    }

    Discovery {
        activate: usize = 5,
        deactivate: usize = 2,
        #[serde(with = "humantime_serde")]
        explore_interval: Duration = Duration::from_secs(10),
        #[serde(with = "humantime_serde")]
        stable_interval: Duration = Duration::from_secs(120),
    }

    Routing {
        default_agent: Option<String> = None,
        #[serde(with = "humantime_serde")]
        sticky_wait: Duration = Duration::from_secs(60),
        rules: Vec<Rule> = Vec::new(),
        affinity: Affinity = Affinity::default(),
    }

    Rule {
        name: String = String::new(),
        priority: i64 = 0,
        pattern: Option<String> = None,
        tags: Vec<String> = Vec::new(),
        skills: Vec<String> = Vec::new(),
        agent: Option<String> = None,
    }

    Affinity {
        hill_coefficient: f64 = 1.0,
        kd: f64 = 0.5,
        weights: Weights = Weights::default(),
    }

    Weights {
        skills: f64 = 0.4,
        tags: f64 = 0.3,
        pattern: f64 = 0.2,
        success_rate: f64 = 0.1,
    }

    Breaker {
        soft_threshold: u32 = 3,
        failure_threshold: u32 = 5,
        desensitized_capacity: f64 = 0.5,
        #[serde(with = "humantime_serde")]
        reset_timeout: Duration = Duration::from_secs(30),
        recovery_rate: f64 = 0.1,
    }

    Retry {
        max_attempts: u32 = 3,
        budget_ratio: f64 = 0.2,
        budget_per_second: f64 = 10.0,
    }

    Tasks {
        #[serde(with = "humantime_serde")]
        deadline: Duration = Duration::from_secs(3600),
        #[serde(with = "humantime_serde")]
        blocking_wait: Duration = Duration::from_secs(600),
        #[serde(with = "humantime_serde")]
        input_wait: Duration = Duration::from_secs(86_400),
        #[serde(with = "humantime_serde")]
        grace: Duration = Duration::from_secs(30),
        #[serde(with = "humantime_serde")]
        sweep_interval: Duration = Duration::from_secs(60),
    }

    Limits {
        max_active_tasks: usize = 20_000,
    }
}

impl Settings {
    /// With a wait of nothing, virtual time would stand still.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        for (key, wait) in [
            ("tasks.sweep_interval", self.tasks.sweep_interval),
            ("tasks.deadline", self.tasks.deadline),
            ("discovery.explore_interval", self.discovery.explore_interval),
            ("discovery.stable_interval", self.discovery.stable_interval),
        ] {
            anyhow::ensure!(!wait.is_zero(), "settings.{key} must be more than 0");
        }
        Ok(())
    }

    pub(crate) fn quorum(&self) -> Quorum {
        let Discovery { activate, deactivate, explore_interval, stable_interval } = self.discovery;
        Quorum { activate, deactivate, explore_interval, stable_interval }
    }

    pub(crate) fn service(
        &self,
        node: NodeId,
        zone: &str,
        is_core: bool,
    ) -> Result<ServiceSettings, regex::Error> {
        let Self { tasks, breaker, retry, .. } = self;
        Ok(ServiceSettings {
            policy: Policy {
                node,
                grace: tasks.grace,
                max_task_bytes: MAX_TASK_BYTES,
                max_attempts: retry.max_attempts,
            },
            is_core,
            max_hops: MAX_HOPS,
            max_history: MAX_HISTORY,
            max_active_tasks: self.limits.max_active_tasks,
            deadline: tasks.deadline,
            blocking_wait: tasks.blocking_wait,
            input_wait: tasks.input_wait,
            // The checkers read every task at the end, so none may be deleted.
            ttl: Duration::MAX,
            sweep_interval: tasks.sweep_interval,
            push: PushSettings {
                retry: Backoff::from_millis(1_000, 300_000),
                decay_rate: 0.001,
                min_importance: 0.1,
            },
            routing: self.routing.settings(zone)?,
            breaker: BreakerSettings {
                soft_threshold: breaker.soft_threshold,
                failure_threshold: breaker.failure_threshold,
                desensitized_capacity: breaker.desensitized_capacity,
                reset_timeout: breaker.reset_timeout,
                recovery_rate: breaker.recovery_rate,
            },
            budget: Budget::new(retry.budget_ratio, retry.budget_per_second),
        })
    }
}

impl Routing {
    fn settings(&self, zone: &str) -> Result<RoutingSettings, regex::Error> {
        let rule = |Rule { name, priority, pattern, tags, skills, agent }| {
            let pattern = pattern.map(|it| RegexBuilder::new(&it).case_insensitive(true).build());
            Ok(routing::Rule { name, priority, pattern: pattern.transpose()?, tags, skills, agent })
        };
        let Affinity { hill_coefficient, kd, ref weights } = self.affinity;
        let Weights { skills, tags, pattern, success_rate } = *weights;
        Ok(RoutingSettings {
            rules: self.rules.iter().cloned().map(rule).collect::<Result<_, _>>()?,
            affinity: routing::Affinity {
                hill_coefficient,
                kd,
                skills,
                tags,
                pattern,
                success_rate,
            },
            zone: zone.to_owned(),
            default_agent: self.default_agent.clone(),
            sticky_wait: self.sticky_wait,
        })
    }
}
