//! The settings of routing, breakers and retries.

use std::time::Duration;

use a2a_mesh_actors::admission::Budget;
use a2a_mesh_actors::breaker::BreakerSettings;
use a2a_mesh_actors::routing::{self, RoutingSettings};
use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use super::{Config, check_agent_name, table};

const MAX_PATTERN_CHARS: usize = 500;

table! {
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
        pattern: Option<Pattern> = None,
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
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.chars().count() > MAX_PATTERN_CHARS {
            return Err(format!("a pattern may have at most {MAX_PATTERN_CHARS} characters"));
        }
        // The error draws the pattern over several lines, and the last one gives the cause.
        let cause = |error: regex::Error| {
            format!("not a valid pattern: {}", error.to_string().lines().last().unwrap_or_default())
        };
        RegexBuilder::new(&text).case_insensitive(true).build().map(Self).map_err(cause)
    }
}

impl Config {
    pub(crate) fn routing_settings(&self) -> RoutingSettings {
        let rule = |(number, rule): (usize, &Rule)| {
            let Rule { name, priority, pattern, tags, skills, agent } = rule.clone();
            let name = if name.is_empty() { format!("#{number}") } else { name };
            routing::Rule { name, priority, pattern: pattern.map(|it| it.0), tags, skills, agent }
        };
        let Affinity {
            hill_coefficient,
            kd,
            weights: Weights { skills, tags, pattern, success_rate },
        } = self.routing.affinity;
        RoutingSettings {
            rules: (1..).zip(&self.routing.rules).map(rule).collect(),
            affinity: routing::Affinity {
                hill_coefficient,
                kd,
                skills,
                tags,
                pattern,
                success_rate,
            },
            default_agent: self.default_agent(),
            zone: self.node.zone.clone(),
            sticky_wait: self.routing.sticky_wait,
        }
    }

    pub(crate) fn breaker_settings(&self) -> BreakerSettings {
        let Breaker {
            soft_threshold,
            failure_threshold,
            desensitized_capacity,
            reset_timeout,
            recovery_rate,
        } = self.breaker;
        BreakerSettings {
            soft_threshold,
            failure_threshold,
            desensitized_capacity,
            reset_timeout,
            recovery_rate,
        }
    }

    pub(crate) fn retry_budget(&self) -> Budget {
        Budget::new(self.retry.budget_ratio, self.retry.budget_per_second)
    }

    pub(super) fn check_routing(&self) -> Result<(), String> {
        let Self { routing: Routing { affinity, rules, .. }, breaker, retry, .. } = self;
        for (number, rule) in (1..).zip(rules) {
            match &rule.agent {
                Some(agent) => check_agent_name(&format!("the agent of rule {number},"), agent)?,
                None if rule.skills.is_empty() => {
                    return Err(format!("rule {number} needs an agent, or skills to find one by"));
                }
                None => {}
            }
        }
        let Weights { skills, tags, pattern, success_rate } = affinity.weights;
        let positive = [
            ("routing.affinity.hill_coefficient", affinity.hill_coefficient),
            ("routing.affinity.kd", affinity.kd),
            ("the sum of routing.affinity.weights", skills + tags + pattern + success_rate),
            ("breaker.soft_threshold", breaker.soft_threshold.into()),
            ("breaker.failure_threshold", breaker.failure_threshold.into()),
            ("breaker.reset_timeout", breaker.reset_timeout.as_secs_f64()),
            ("breaker.recovery_rate", breaker.recovery_rate),
            ("retry.max_attempts", retry.max_attempts.into()),
            ("retry.budget_per_second", retry.budget_per_second),
        ];
        let fractions = [
            ("breaker.desensitized_capacity", breaker.desensitized_capacity),
            ("retry.budget_ratio", retry.budget_ratio),
        ];
        let mut fractions = fractions.into_iter().chain(
            [skills, tags, pattern, success_rate]
                .map(|it| ("each of routing.affinity.weights", it)),
        );
        if let Some((setting, _)) =
            positive.iter().find(|(_, value)| !(value.is_finite() && *value > 0.0))
        {
            return Err(format!("{setting} must be more than zero"));
        }
        fractions
            .find(|(_, value)| !(0.0..=1.0).contains(value))
            .map_or(Ok(()), |(setting, _)| Err(format!("{setting} must be from 0 to 1")))
    }
}
