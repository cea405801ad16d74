//! The tables of a node's config that the actors go by. A node and the simulator both read them.

use std::time::Duration;

use regex::{Regex, RegexBuilder};
use serde::Deserialize;

use crate::backoff::Backoff;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const MAX_PATTERN_CHARS: usize = 500;

pub const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);
pub const SUSPECT_TIMEOUT: Duration = Duration::from_secs(4);
pub const FORGET_AFTER: Duration = HOUR.saturating_mul(7 * 24);
pub const MAX_ACTIVE_TASKS: usize = 20_000;

/// Declares tables whose keys all have defaults, and which refuse a key that they do not know.
#[macro_export]
macro_rules! tables {
    (@one $vis:vis, $(#[$doc:meta])* $name:ident {
        $($(#[$attr:meta])* $key:ident: $type:ty = $default:expr,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = "a table")]
        $vis struct $name {
            $($(#[$attr])* $vis $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
    ($($(#[$doc:meta])* pub $name:ident $keys:tt)*) => {
        $($crate::tables!(@one pub, $(#[$doc])* $name $keys);)*
    };
    ($($(#[$doc:meta])* $name:ident $keys:tt)*) => {
        $($crate::tables!(@one pub(crate), $(#[$doc])* $name $keys);)*
    };
}

impl Push {
    pub(crate) fn retry(&self) -> Backoff {
        Backoff { first: self.retry_first, max: self.retry_max }
    }
}

impl Tasks {
    /// A task that is still stored must not lose its conversation.
    pub fn names_ttl(&self) -> Duration {
        self.context_ttl.max(self.ttl)
    }
}

tables! {
    pub Tasks {
        /// For a turn whose agent sets none, or which no replica describes any more.
        #[serde(with = "humantime_serde")]
        deadline: Duration = HOUR,
        /// How long a blocking send waits before it answers with the task as it stands.
        #[serde(with = "humantime_serde")]
        blocking_wait: Duration = 10 * MINUTE,
        #[serde(with = "humantime_serde")]
        input_wait: Duration = 24 * HOUR,
        #[serde(with = "humantime_serde")]
        grace: Duration = Duration::from_secs(30),
        #[serde(with = "humantime_serde")]
        ttl: Duration = 72 * HOUR,
        /// How long after its last task a conversation keeps the context that its agent made.
        #[serde(with = "humantime_serde")]
        context_ttl: Duration = 30 * 24 * HOUR,
        /// How long an agent may say nothing before the task's status says so.
        #[serde(with = "humantime_serde")]
        silent_after: Duration = 2 * MINUTE,
        #[serde(with = "humantime_serde")]
        sweep_interval: Duration = MINUTE,
    }

    pub Routing {
        /// For a request that no rule matches.
        default_agent: Option<String> = None,
        /// How long a task waits for its conversation's replica before the conversation moves.
        #[serde(with = "humantime_serde")]
        sticky_wait: Duration = MINUTE,
        rules: Vec<Rule> = Vec::new(),
        affinity: Affinity = Affinity::default(),
    }

    /// Every criterion that it states must hold. Of a list, any one entry is enough.
    pub Rule {
        name: String = String::new(),
        priority: i64 = 0,
        pattern: Option<Pattern> = None,
        /// Of the request.
        tags: Vec<String> = Vec::new(),
        /// Of the agent.
        skills: Vec<String> = Vec::new(),
        /// Absent means any agent with one of the skills.
        agent: Option<String> = None,
    }

    pub Affinity {
        hill_coefficient: f64 = 8.0,
        kd: f64 = 1.0,
        weights: Weights = Weights::default(),
    }

    pub Weights {
        skills: f64 = 0.2,
        tags: f64 = 0.15,
        pattern: f64 = 0.0,
        success_rate: f64 = 0.65,
    }

    #[derive(Copy)]
    pub Breaker {
        /// Each failure adds one to a count, and each success takes one away.
        soft_threshold: u32 = 3,
        failure_threshold: u32 = 5,
        desensitized_capacity: f64 = 0.5,
        /// How long it stays open.
        #[serde(with = "humantime_serde")]
        reset_timeout: Duration = Duration::from_secs(30),
        /// k in the capacity 1 − e^(−kt), per second.
        recovery_rate: f64 = 0.1,
    }

    #[derive(Copy)]
    pub Push {
        /// For one call of a webhook.
        #[serde(with = "humantime_serde")]
        timeout: Duration = Duration::from_secs(10),
        #[serde(with = "humantime_serde")]
        retry_first: Duration = Duration::from_secs(1),
        #[serde(with = "humantime_serde")]
        retry_max: Duration = 5 * MINUTE,
        /// An event's importance is e^(−`decay_rate` × its age in seconds).
        decay_rate: f64 = 0.001,
        min_importance: f64 = 0.1,
    }

    pub Retry {
        max_attempts: u32 = 3,
        budget_ratio: f64 = 0.2,
        budget_per_second: f64 = 10.0,
    }

    #[derive(Copy)]
    pub Quorum {
        /// From this many live peers upwards, the mode is stable.
        activate: usize = 5,
        /// Below this many, it is explore again.
        deactivate: usize = 2,
        #[serde(with = "humantime_serde")]
        explore_interval: Duration = Duration::from_secs(10),
        #[serde(with = "humantime_serde")]
        stable_interval: Duration = 2 * MINUTE,
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(pub(crate) Regex);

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

/// The rules about these tables that their types cannot express.
pub fn check(
    tasks: &Tasks,
    Routing { affinity, rules, .. }: &Routing,
    breaker: &Breaker,
    retry: &Retry,
    quorum: Quorum,
) -> Result<(), String> {
    let Weights { skills, tags, pattern, success_rate } = affinity.weights;
    let positive = [
        ("tasks.deadline", tasks.deadline.as_secs_f64()),
        ("tasks.input_wait", tasks.input_wait.as_secs_f64()),
        ("tasks.ttl", tasks.ttl.as_secs_f64()),
        ("tasks.sweep_interval", tasks.sweep_interval.as_secs_f64()),
        ("routing.affinity.hill_coefficient", affinity.hill_coefficient),
        ("routing.affinity.kd", affinity.kd),
        ("the sum of routing.affinity.weights", skills + tags + pattern + success_rate),
        ("breaker.soft_threshold", breaker.soft_threshold.into()),
        ("breaker.failure_threshold", breaker.failure_threshold.into()),
        ("breaker.reset_timeout", breaker.reset_timeout.as_secs_f64()),
        ("breaker.recovery_rate", breaker.recovery_rate),
        ("retry.max_attempts", retry.max_attempts.into()),
        ("retry.budget_per_second", retry.budget_per_second),
        ("discovery.explore_interval", quorum.explore_interval.as_secs_f64()),
        ("discovery.stable_interval", quorum.stable_interval.as_secs_f64()),
    ];
    let weights =
        [skills, tags, pattern, success_rate].map(|it| ("each of routing.affinity.weights", it));
    let fractions = [
        ("breaker.desensitized_capacity", breaker.desensitized_capacity),
        ("retry.budget_ratio", retry.budget_ratio),
    ];
    if let Some(at) = rules.iter().position(|it| it.agent.is_none() && it.skills.is_empty()) {
        Err(format!("rule {} needs an agent, or skills to find one by", at + 1))
    } else if let Some((setting, _)) = positive.iter().find(|it| !(it.1.is_finite() && it.1 > 0.0))
    {
        Err(format!("{setting} must be more than zero"))
    } else if let Some((setting, _)) =
        fractions.iter().chain(&weights).find(|it| !(0.0..=1.0).contains(&it.1))
    {
        Err(format!("{setting} must be from 0 to 1"))
    } else if quorum.deactivate >= quorum.activate {
        Err("discovery.deactivate must be less than discovery.activate".into())
    } else {
        Ok(())
    }
}
