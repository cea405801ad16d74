//! What routing rules match, and how well an agent fits one.

use a2a_mesh_proto::a2a::SendRequest;
use a2a_mesh_proto::json::{self, Object};

use crate::settings::{Affinity, Rule, Weights};

/// How much of a message a pattern is tried on.
const MAX_MATCHED_BYTES: usize = 10_000;

/// What rules see of a request.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub text: String,
    pub tags: Vec<String>,
}

impl Subject {
    /// Tags are a list, or one string, under `tags` in the message's or the request's metadata.
    pub(super) fn of(send: &SendRequest) -> Self {
        let tags_in = |metadata: &Object| {
            let tags = metadata.get("tags")?;
            let text = tags.as_str().as_bytes();
            json::decode(text, "").or_else(|_| json::decode(text, "").map(|one| vec![one])).ok()
        };
        let metadata = send.message.metadata.iter().chain(&send.metadata);
        Self { text: send.message.text(), tags: metadata.filter_map(tags_in).flatten().collect() }
    }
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
            && self.pattern.as_ref().is_none_or(|it| it.0.is_match(text))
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
        let Weights { skills, tags, pattern, success_rate: success } = self.weights;
        let affinity = skills * fit.skills + tags * fit.tags + pattern + success * success_rate;
        1.0 / (1.0 + (self.kd / affinity).powf(self.hill_coefficient))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_score_is_a_half_at_kd_and_steeper_with_the_coefficient() {
        let score = |hill_coefficient, skills| {
            let weights = Weights { skills: 1.0, tags: 0.0, pattern: 0.0, success_rate: 0.0 };
            Affinity { hill_coefficient, kd: 0.5, weights }.score(Fit { skills, tags: 1.0 }, 1.0)
        };
        assert_eq!(
            [score(1.0, 0.5), score(2.0, 0.5), score(2.0, 1.0), score(2.0, 0.25), score(2.0, 0.0)],
            [0.5, 0.5, 0.8, 0.2, 0.0]
        );
    }
}
