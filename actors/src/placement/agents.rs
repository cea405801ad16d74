//! Which agents a new task could go to, and with what weight. It does no I/O.

use std::collections::BTreeMap;

use a2a_mesh_proto::Error;
use a2a_mesh_proto::caller::Who;

use super::replicas::Candidate;
use super::rules::{Fit, Subject};
use crate::catalog::{Index, Replica, Target};
use crate::settings::{Routing, Rule};

/// An agent that a request could go to.
pub(super) struct Contender {
    pub(super) agent: String,
    /// The name of the rule that leads to it.
    pub(super) rule: Option<String>,
    pub(super) score: f64,
    pub(super) replicas: Vec<Candidate>,
}

impl Contender {
    /// The share of its traffic that its best replica is given.
    fn capacity(&self) -> f64 {
        let available = self.replicas.iter().filter(|it| it.is_available);
        available.map(|it| it.health.capacity).fold(0.0, f64::max)
    }
}

/// By agent, each way in which a request leads to it: the rule's name, and the fit.
type Matches = BTreeMap<String, Vec<(Option<String>, Fit)>>;

/// At `/` these are the agents of the matching rules of the highest priority, or else the default
/// agent. If some can take a turn now, those that cannot score zero. `candidates` is called once
/// for each agent.
pub(super) fn contenders(
    index: &Index,
    routing: &Routing,
    caller: Option<Who>,
    target: &Target,
    subject: &Subject,
    candidates: impl Fn(&str) -> Vec<Candidate>,
) -> Result<Vec<Contender>, Error> {
    let rules = if *target == Target::Default { &routing.rules[..] } else { &[] };
    let mut matches = by_rules(index, rules, caller, subject);
    if matches.is_empty() {
        let names = index.matching(caller, target)?;
        matches.extend(names.into_iter().map(|name| (name, vec![(None, Fit::FULL)])));
    }
    let contender = |(agent, ways): (String, Vec<(Option<String>, Fit)>)| {
        let replicas = candidates(&agent);
        let successes: f64 = replicas.iter().map(|it| it.health.success_rate).sum();
        let success_rate = successes / replicas.len().max(1) as f64;
        let scored =
            ways.into_iter().map(|(rule, fit)| (rule, routing.affinity.score(fit, success_rate)));
        // Of equal scores, the earliest rule's.
        let (rule, score) = scored.min_by(|a, b| b.1.total_cmp(&a.1))?;
        Some(Contender { agent, rule, score, replicas })
    };
    let mut contenders: Vec<_> = matches.into_iter().filter_map(contender).collect();
    // An agent that is drawn keeps the task, however its replicas are doing.
    if contenders.iter().any(|it| it.capacity() > 0.0) {
        contenders.iter_mut().for_each(|it| it.score *= it.capacity());
    }
    Ok(contenders)
}

/// What the matching rules of the highest priority lead to.
fn by_rules(index: &Index, rules: &[Rule], caller: Option<Who>, subject: &Subject) -> Matches {
    let mut by_priority = BTreeMap::<_, Matches>::new();
    for (number, rule) in (1..).zip(rules).filter(|(_, rule)| rule.matches(subject)) {
        let name = if rule.name.is_empty() { format!("#{number}") } else { rule.name.clone() };
        for agent in led_to(index, rule).filter(|it| it.allows(caller)).map(Replica::record) {
            let matches = by_priority.entry(rule.priority).or_default();
            let ways = matches.entry(agent.name.clone()).or_default();
            let way = (Some(name.clone()), rule.fit(subject, &agent.skills));
            if !ways.contains(&way) {
                ways.push(way);
            }
        }
    }
    by_priority.into_values().next_back().unwrap_or_default()
}

/// One replica of each kind that `rule` can lead to. One with several of its skills comes once for each.
pub(super) fn led_to<'a>(index: &'a Index, rule: &'a Rule) -> impl Iterator<Item = &'a Replica> {
    let named = rule.agent.iter().flat_map(|name| index.kinds(name));
    let skills = rule.skills.iter().filter(|_| rule.agent.is_none());
    let replicas = named.chain(skills.flat_map(|id| index.with_skill(id)));
    replicas.filter(|it| rule.names(&it.record().name, &it.record().skills))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use a2a_mesh_proto::wire::AgentRecord;

    use super::*;
    use crate::catalog::examples::{index, offer};

    #[test]
    fn replicas_are_gathered_once_for_each_agent() {
        let index = index(&[], (1..=200).map(|number| (number, vec![offer("a"), offer("b")])));
        let rules = vec![Rule { skills: vec!["code".into()], ..Rule::default() }];
        let routing = Routing { rules, ..Routing::default() };
        for target in [Target::Default, Target::Skill("code".into())] {
            let calls = Cell::new(0);
            let count = |_: &str| {
                calls.set(calls.get() + 1);
                Vec::new()
            };
            contenders(&index, &routing, None, &target, &Subject::default(), count).unwrap();
            assert_eq!(calls.get(), 2);
        }
    }

    #[test]
    fn the_highest_priority_that_leads_to_an_agent_wins_and_else_the_default_agent() {
        let fallback = AgentRecord { skills: Vec::new(), ..offer("fallback") };
        let index = index(&[], [(1, vec![offer("low"), offer("high"), fallback])]);
        let rule = |priority, agent: &str, tag: &str| Rule {
            priority,
            agent: Some(agent.into()),
            tags: vec![tag.into()],
            ..Rule::default()
        };
        let rules = vec![rule(1, "low", "x"), rule(2, "high", "y"), rule(3, "missing", "x")];
        let routing = Routing { rules, ..Routing::default() };
        let winners = |tags: &[&str]| -> Vec<_> {
            let tags = tags.iter().map(ToString::to_string).collect();
            let subject = Subject { tags, ..Subject::default() };
            let found = contenders(&index, &routing, None, &Target::Default, &subject, |_| vec![]);
            found.unwrap().into_iter().map(|it| it.agent).collect()
        };
        assert_eq!(winners(&["x", "y"]), ["high"]);
        assert_eq!(winners(&["x"]), ["low"]);
        assert_eq!(winners(&[]), ["fallback"]);
    }
}
