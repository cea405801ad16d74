//! Gathers what routing decides on: the agents and replicas that there are, and how each is doing.

use a2a_mesh_proto::wire::AgentRecord;
use a2a_mesh_proto::{Error, NodeId};
use serde::{Deserialize, Serialize};

use super::{Core, Target, TaskService};
use crate::admission::Place;
use crate::ambient;
use crate::breaker::{Gate, ReplicaId};
use crate::routing::replicas::{Candidate, Choice, order};
use crate::routing::{Fit, Subject};
use crate::task::Record;

/// An agent that a request could go to.
pub(super) struct Contender {
    pub(super) agent: String,
    rule: Option<String>,
    pub(super) score: f64,
    pub(super) replicas: Vec<Candidate>,
}

impl Contender {
    /// The share of its traffic that its best replica is given.
    fn capacity(&self) -> f64 {
        let available = self.replicas.iter().filter(|it| it.is_available);
        available.map(|it| it.gate.capacity).fold(0.0, f64::max)
    }
}

/// One replica that a request could go to, and why.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub rule: Option<String>,
    pub agent: String,
    /// The agent's. Agents are drawn in proportion to it.
    pub score: f64,
    pub node: NodeId,
    pub available: bool,
    pub in_zone: bool,
    pub breaker: String,
    pub success_rate: f64,
    pub latency_ms: Option<f64>,
    pub load: f64,
}

impl Core {
    /// The replicas of `name` that `caller` may use, available or not.
    pub(crate) fn candidates(&self, name: &str, caller: Option<&str>) -> Vec<Candidate> {
        let candidate =
            |node, agent: &AgentRecord, is_available, is_in_zone, turns: usize| Candidate {
                node,
                is_available,
                is_in_zone,
                gate: self.breakers.gate(&ReplicaId(name.to_owned(), node)),
                load: turns as f64 / f64::from(agent.max_concurrent.max(1)),
            };
        let local = self.agent(name);
        let is_private = local.as_ref().is_some_and(|agent| !agent.settings.share);
        let local = local.filter(|agent| caller.is_none_or(|caller| agent.allows(caller)));
        let local = local.map(|it| {
            candidate(
                self.policy.node,
                &it.profile().record,
                it.is_available(),
                true,
                it.running() + it.queued(),
            )
        });
        let membership = self.directory.membership();
        let remote = membership
            .replicas_of(name)
            .filter(|it| !is_private && caller.is_none_or(|caller| it.agent.allows(caller)))
            .map(|it| {
                let turns = self.handed.count(&ReplicaId(name.to_owned(), it.node()));
                candidate(
                    it.node(),
                    it.agent,
                    it.is_available(),
                    it.member.verified.record.zone == self.zone,
                    turns,
                )
            });
        local.into_iter().chain(remote).collect()
    }

    /// The replicas to offer the task's turn to, the best first. Takes a `place` at the local one.
    pub(crate) fn route(&self, record: &Record, place: &mut Option<Place>) -> Vec<NodeId> {
        let choice = Choice {
            conversation: &record.conversation(),
            is_shared: !record.has_minted_context(),
            preferred: record.worker.or(record.preferred),
            entropy: ambient::entropy(),
        };
        let mut nodes = order(&self.candidates(&record.agent, Some(&record.owner)), choice);
        let local = self.agent(&record.agent).filter(|_| nodes.contains(&self.policy.node));
        *place = local.and_then(|agent| place.take().or_else(|| agent.try_place(&record.owner)));
        nodes.retain(|node| *node != self.policy.node || place.is_some());
        nodes
    }
}

impl TaskService {
    /// At `/` these are the agents of the matching rules of the highest priority, or else the
    /// default agent. If some can take a turn now, those that cannot are left out.
    pub(super) fn contenders(
        &self,
        caller: Option<&str>,
        target: &Target,
        subject: &Subject,
    ) -> Result<Vec<Contender>, Error> {
        let routing = self.core.routing();
        let rules = if *target == Target::Default { &routing.rules[..] } else { &[] };
        let mut found = Vec::new();
        for (number, rule) in (1..).zip(rules).filter(|(_, rule)| rule.matches(subject)) {
            let name = if rule.name.is_empty() { format!("#{number}") } else { rule.name.clone() };
            self.each_record(|agent, _| {
                if rule.names(&agent.name, &agent.skills)
                    && caller.is_none_or(|caller| agent.allows(caller))
                {
                    found.push((
                        rule.priority,
                        Some(name.clone()),
                        agent.name.clone(),
                        rule.fit(subject, &agent.skills),
                    ));
                }
            });
        }
        match found.iter().map(|it| it.0).max() {
            Some(highest) => found.retain(|it| it.0 == highest),
            None => found.extend(
                self.matching(caller, target)?.into_iter().map(|agent| (0, None, agent, Fit::FULL)),
            ),
        }
        let contender = |(_, rule, agent, fit): (_, _, String, _)| {
            let replicas = self.core.candidates(&agent, caller);
            let success_rate = replicas.iter().map(|it| it.gate.success_rate).sum::<f64>()
                / replicas.len().max(1) as f64;
            Contender { score: routing.affinity.score(fit, success_rate), agent, rule, replicas }
        };
        let mut contenders: Vec<_> = found.into_iter().map(contender).collect();
        contenders.sort_by(|a, b| a.agent.cmp(&b.agent).then(b.score.total_cmp(&a.score)));
        contenders.dedup_by(|later, first| later.agent == first.agent);
        // An agent that is drawn keeps the task, however its replicas are doing.
        if contenders.iter().any(|it| it.capacity() > 0.0) {
            contenders.iter_mut().for_each(|it| it.score *= it.capacity());
        }
        Ok(contenders)
    }

    /// Every agent that a call to `target` could reach, whatever it says.
    pub(super) fn reachable(&self, caller: &str, target: &Target) -> Vec<String> {
        let mut names = self.matching(Some(caller), target).unwrap_or_default();
        self.each_record(|agent, _| {
            let is_named = || {
                self.core.routing().rules.iter().any(|rule| rule.names(&agent.name, &agent.skills))
            };
            names.extend(
                (*target == Target::Default && is_named() && agent.allows(caller))
                    .then(|| agent.name.clone()),
            );
        });
        names.sort();
        names.dedup();
        names
    }

    /// Where a new conversation could go. It sends nothing.
    pub fn explain(
        &self,
        caller: Option<&str>,
        target: &Target,
        subject: &Subject,
    ) -> Result<Vec<Explanation>, Error> {
        let explain = |Contender { agent, rule, score, replicas }| {
            replicas.into_iter().map(
                move |Candidate { node, is_available, is_in_zone, gate, load }| Explanation {
                    rule: rule.clone(),
                    agent: agent.clone(),
                    score,
                    node,
                    available: is_available,
                    in_zone: is_in_zone,
                    breaker: gate.phase.name().into(),
                    success_rate: gate.success_rate,
                    latency_ms: gate.latency.map(|it| it.as_micros() as f64 / 1000.0),
                    load,
                },
            )
        };
        Ok(self.contenders(caller, target, subject)?.into_iter().flat_map(explain).collect())
    }

    /// The turns that this node has handed to a replica on a peer, and not seen end.
    pub fn handed(&self, agent: &str, node: NodeId) -> usize {
        self.core.handed.count(&ReplicaId(agent.to_owned(), node))
    }

    /// Those of the replicas that have had an outcome.
    pub fn gates(&self) -> Vec<Gate> {
        self.core.breakers.gates()
    }

    pub fn gate(&self, agent: &str, node: NodeId) -> Gate {
        self.core.breakers.gate(&ReplicaId(agent.to_owned(), node))
    }
}
