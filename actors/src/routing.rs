//! Which agent gets a task, and [which of its replicas](replicas). It does no I/O.

pub(crate) mod replicas;

use std::time::Duration;

use regex::Regex;
use sha2::{Digest, Sha256};

/// How much of a message a pattern is tried on.
const MAX_MATCHED_BYTES: usize = 10_000;

#[derive(Clone, Debug)]
pub struct RoutingSettings {
    pub rules: Vec<Rule>,
    /// For a request that no rule matches.
    pub default_agent: Option<String>,
    pub affinity: Affinity,
    /// This node's, whose replicas are preferred.
    pub zone: String,
    /// How long a task waits for its conversation's replica before the conversation moves.
    pub sticky_wait: Duration,
}

/// Every criterion that it states must hold. Of a list, any one entry is enough.
#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    pub priority: i64,
    pub pattern: Option<Regex>,
    /// Of the request.
    pub tags: Vec<String>,
    /// Of the agent.
    pub skills: Vec<String>,
    /// Absent means any agent with one of the skills.
    pub agent: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Affinity {
    pub hill_coefficient: f64,
    pub kd: f64,
    pub skills: f64,
    pub tags: f64,
    pub pattern: f64,
    pub success_rate: f64,
}

/// What rules see of a request.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub text: String,
    pub tags: Vec<String>,
}

/// The shares of a rule's skills and tags that are there. An unstated criterion counts in full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Fit {
    skills: f64,
    tags: f64,
}

impl Fit {
    pub(crate) const FULL: Self = Self { skills: 1.0, tags: 1.0 };
}

impl Rule {
    /// Whether the rule can lead to this agent at all.
    pub(crate) fn names(&self, agent: &str, skills: &[String]) -> bool {
        self.agent.as_ref().is_none_or(|name| name == agent) && share(&self.skills, skills) > 0.0
    }

    pub(crate) fn matches(&self, subject: &Subject) -> bool {
        let text = &subject.text[..subject.text.floor_char_boundary(MAX_MATCHED_BYTES)];
        share(&self.tags, &subject.tags) > 0.0
            && self.pattern.as_ref().is_none_or(|it| it.is_match(text))
    }

    pub(crate) fn fit(&self, subject: &Subject, skills: &[String]) -> Fit {
        Fit { skills: share(&self.skills, skills), tags: share(&self.tags, &subject.tags) }
    }
}

fn share(wanted: &[String], present: &[String]) -> f64 {
    let found = wanted.iter().filter(|it| present.contains(it)).count();
    if wanted.is_empty() { 1.0 } else { found as f64 / wanted.len() as f64 }
}

impl Affinity {
    /// The Hill equation, aⁿ / (kdⁿ + aⁿ). A candidate's pattern has matched, or it would be none.
    pub(crate) fn score(&self, fit: Fit, success_rate: f64) -> f64 {
        let affinity = self.skills * fit.skills
            + self.tags * fit.tags
            + self.pattern
            + self.success_rate * success_rate;
        1.0 / (1.0 + (self.kd / affinity).powf(self.hill_coefficient))
    }
}

/// Weighted rendezvous hashing: the candidate with the lowest lot wins, each in proportion to its
/// weight, and every node that has the same weights picks the same one for a conversation.
pub(crate) fn lot(conversation: &str, candidate: &[u8], weight: f64) -> f64 {
    let hash = Sha256::new()
        .chain_update(conversation)
        .chain_update([0])
        .chain_update(candidate)
        .finalize();
    -unit(u64::from_be_bytes(hash.as_chunks().0[0])).ln() / weight.max(f64::MIN_POSITIVE)
}

/// Maps evenly to the numbers between 0 and 1, both left out.
pub(crate) fn unit(number: u64) -> f64 {
    ((number >> 12) as f64 + 0.5) / (1u64 << 52) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_score_is_a_half_at_kd_and_steeper_with_the_coefficient() {
        let score = |hill_coefficient, skills| {
            let affinity = Affinity {
                hill_coefficient,
                kd: 0.5,
                skills: 1.0,
                tags: 0.0,
                pattern: 0.0,
                success_rate: 0.0,
            };
            affinity.score(Fit { skills, tags: 1.0 }, 1.0)
        };
        assert_eq!(
            [score(1.0, 0.5), score(2.0, 0.5), score(2.0, 1.0), score(2.0, 0.25), score(2.0, 0.0)],
            [0.5, 0.5, 0.8, 0.2, 0.0]
        );
    }

    #[test]
    fn candidates_win_in_proportion_to_their_weight() {
        let wins = (0..40_000)
            .filter(|n| lot(&n.to_string(), b"a", 1.0) < lot(&n.to_string(), b"b", 3.0))
            .count();
        assert!((9_600..10_400).contains(&wins), "{wins}");
    }
}
