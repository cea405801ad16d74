//! Where a turn goes: to [which agent](agents), by the routing [`rules`], and to
//! [which of its replicas](replicas), by their health and load.

mod agents;
mod load;
mod replicas;
mod rules;

use std::collections::BTreeSet;
use std::sync::Arc;

use a2a_mesh_proto::a2a::SendRequest;
use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::{Error, NodeId};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use self::agents::Contender;
pub(crate) use self::load::HandedTurn;
use self::load::Load;
use self::replicas::Candidate;
pub use self::replicas::Choice;
pub use self::rules::Subject;
use crate::breaker::{Breakers, Health, ReplicaId};
use crate::catalog::{Catalog, Count, Replica, Target, Window};
use crate::settings::{self, Routing};
use crate::{entropy, rendezvous};

/// How many shortlists are looked through for one with a replica that is not busy.
const WINDOWS: u32 = 4;

pub struct Placement {
    catalog: Arc<Catalog>,
    routing: RwLock<Arc<Routing>>,
    pub(crate) breakers: Breakers,
    pub(crate) load: Load,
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

impl Placement {
    pub async fn start(
        catalog: Arc<Catalog>,
        routing: Routing,
        breaker: settings::Breaker,
    ) -> Result<Self, ractor::SpawnErr> {
        Ok(Self {
            catalog,
            routing: Arc::new(routing).into(),
            breakers: Breakers::start(breaker).await?,
            load: Load::default(),
        })
    }

    pub(crate) fn routing(&self) -> Arc<Routing> {
        self.routing.read().clone()
    }

    pub fn set_routing(&self, routing: Routing) {
        self.catalog.set_default_agent(routing.default_agent.clone());
        *self.routing.write() = Arc::new(routing);
    }

    /// Draws the agent for the first task of a `conversation`.
    pub fn choose_agent(
        &self,
        caller: Who,
        target: &Target,
        send: &SendRequest,
        conversation: &str,
    ) -> Result<String, Error> {
        let has_rules = !self.routing().rules.is_empty();
        let subject = if has_rules { Subject::of(send) } else { Subject::default() };
        let index = self.catalog.index();
        if !has_rules && let [only] = &mut index.matching(Some(caller), target)?[..] {
            return Ok(std::mem::take(only));
        }
        let window =
            Window { hash: rendezvous::hash(conversation, &[]), round: 0, prefers_zone: false };
        let shortlist = |agent: &str| self.candidates(index.shortlist(agent, caller, window));
        let contenders =
            agents::contenders(&index, &self.routing(), Some(caller), target, &subject, shortlist)?;
        let score = |it: &Contender| rendezvous::score(conversation, it.agent.as_bytes(), it.score);
        let drawn = contenders.into_iter().min_by(|a, b| score(a).total_cmp(&score(b)));
        Ok(drawn.map(|it| it.agent).unwrap_or_default())
    }

    /// Available replicas of `agent` that `caller` may use, the best first. Of many, it has a few.
    pub fn order_replicas(&self, agent: &str, caller: Who, choice: Choice) -> Vec<NodeId> {
        let index = self.catalog.index();
        let hash = rendezvous::hash(choice.conversation, &[]);
        let window = |step| Window {
            hash,
            round: choice.round.saturating_add(step),
            prefers_zone: !choice.is_shared,
        };
        let mut listed = index.shortlist(agent, caller, window(0));
        // A busy replica would take the turn into its queue, while one that is not listed is idle.
        for step in 1..WINDOWS {
            let is_busy = |it: &&Replica| self.load_of(it) >= 1.0;
            let is_all = || listed.len() >= index.count(agent, caller).available;
            if choice.is_shared || !listed.iter().all(is_busy) || is_all() {
                break;
            }
            listed = index.shortlist(agent, caller, window(step));
        }
        let unlisted = choice.preferred.filter(|node| listed.iter().all(|it| it.node != *node));
        listed.extend(
            unlisted.and_then(|node| index.on(agent, node)).filter(|it| it.allows(Some(caller))),
        );
        replicas::order(&self.candidates(listed), choice)
    }

    /// A replica that can go on with the conversations of the one on `node`, if that is not available.
    pub(crate) fn successor(&self, agent: &str, caller: Who, node: NodeId) -> Option<NodeId> {
        self.catalog.directory.store_of(node)?;
        let index = self.catalog.index();
        let gone = index.on(agent, node).filter(|it| !it.is_available())?;
        self.with_backend(agent, caller, &gone.record().backend)
    }

    /// Whether the replica on `node` says that nothing is left of it.
    pub(crate) fn is_vacant(&self, agent: &str, node: NodeId) -> bool {
        self.catalog.index().on(agent, node).is_some_and(|it| it.is_up && it.record().vacant)
    }

    /// An available replica that calls this outside agent, and whose shared store has that agent's
    /// names for its conversations.
    pub(crate) fn with_backend(&self, agent: &str, caller: Who, backend: &str) -> Option<NodeId> {
        let fits = |it: &&Replica| {
            !backend.is_empty()
                && it.record().backend == backend
                && it.is_available()
                && it.allows(Some(caller))
        };
        let index = self.catalog.index();
        let mut nodes = Vec::from_iter(index.named(agent).filter(fits).map(|it| it.node));
        nodes.retain(|node| self.catalog.directory.store_of(*node).is_some());
        nodes.get((entropy::draw() as usize).checked_rem(nodes.len())?).copied()
    }

    /// How many turns of `agent` this node may be the home of, for the replicas that `caller` may use.
    pub fn turn_limit(&self, agent: &str, caller: Who) -> usize {
        let index = self.catalog.index();
        let is_away = |node| {
            index.on(agent, node).is_some_and(|it| !it.is_available() && it.allows(Some(caller)))
        };
        turn_limit(index.count(agent, caller), || self.load.sum(agent, is_away))
    }

    /// Every agent that a call to `target` could reach, whatever it says.
    pub(crate) fn reachable(&self, caller: Who, target: &Target) -> Vec<String> {
        let index = self.catalog.index();
        let mut names =
            BTreeSet::from_iter(index.matching(Some(caller), target).unwrap_or_default());
        if *target == Target::Default {
            for rule in &self.routing().rules {
                let allowed = agents::led_to(&index, rule).filter(|it| it.allows(Some(caller)));
                names.extend(allowed.map(|it| it.record().name.clone()));
            }
        }
        names.into_iter().collect()
    }

    /// Where a new conversation could go. It sends nothing.
    pub fn explain(
        &self,
        caller: Option<Who>,
        target: &Target,
        subject: &Subject,
    ) -> Result<Vec<Explanation>, Error> {
        let explain = |Contender { agent, rule, score, replicas }| {
            replicas.into_iter().map(move |replica: Candidate| Explanation {
                rule: rule.clone(),
                agent: agent.clone(),
                score,
                node: replica.node,
                available: replica.is_available,
                in_zone: replica.is_in_zone,
                breaker: replica.health.state.name().into(),
                success_rate: replica.health.success_rate,
                latency_ms: replica.health.latency.map(|it| it.as_micros() as f64 / 1000.0),
                load: replica.load,
            })
        };
        let index = self.catalog.index();
        let all = |agent: &str| self.candidates(index.named(agent).filter(|it| it.allows(caller)));
        let contenders = agents::contenders(&index, &self.routing(), caller, target, subject, all)?;
        Ok(contenders.into_iter().flat_map(explain).collect())
    }

    /// The turns that this node has handed to a replica on a peer, and not seen end.
    pub fn handed(&self, agent: &str, node: NodeId) -> usize {
        self.load.of(&ReplicaId::new(agent, node))
    }

    pub fn health(&self, agent: &str, node: NodeId) -> Health {
        self.breakers.health(&ReplicaId::new(agent, node))
    }

    /// Of every replica that has had an outcome.
    pub fn all_health(&self) -> Vec<Health> {
        self.breakers.all()
    }

    /// Stops the breakers of replicas that are no longer known.
    pub(crate) fn forget_unknown_replicas(&self) {
        let index = self.catalog.index();
        let known: BTreeSet<_> =
            index.all().iter().map(|it| (&it.record().name, it.node)).collect();
        self.breakers.retain(|replica| known.contains(&(&replica.agent, replica.node)));
    }

    fn load_of(&self, replica: &Replica) -> f64 {
        let turns = match replica.local() {
            Some(agent) => agent.running() + agent.queued(),
            None => self.handed(&replica.record().name, replica.node),
        };
        turns as f64 / f64::from(replica.record().max_concurrent.max(1))
    }

    fn candidates<'a>(&self, replicas: impl IntoIterator<Item = &'a Replica>) -> Vec<Candidate> {
        let candidate = |replica: &Replica| Candidate {
            node: replica.node,
            is_available: replica.is_available(),
            is_in_zone: replica.is_in_zone,
            health: self.health(&replica.record().name, replica.node),
            load: self.load_of(replica),
        };
        replicas.into_iter().map(candidate).collect()
    }
}

/// `stranded` counts the turns that were handed to replicas which are now away.
fn turn_limit(replicas: Count, stranded: impl FnOnce() -> usize) -> usize {
    // While every replica is away, as many turns may wait as they could queue.
    if replicas.available == 0 || replicas.available == replicas.all {
        return replicas.turns;
    }
    // Turns that wait for a replica which has gone take nothing from the others.
    replicas.available_turns + stranded()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_that_is_away_counts_in_full_only_when_all_are() {
        let two =
            |available| Count { all: 2, available, turns: 20, available_turns: 10 * available };
        let limits = [two(2), two(1), two(0), Count::default()].map(|it| turn_limit(it, || 4));
        assert_eq!(limits, [20, 14, 20, 0]);
    }
}
