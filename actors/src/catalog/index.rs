//! A snapshot of who offers what. It does no I/O, and finds a name or a skill without a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::wire::{AgentRecord, NodeRecord};
use a2a_mesh_proto::{Error, ErrorKind, NodeId};

use super::Target;
use super::groups::{Count, Group, Kind, Window};
use crate::agent::{Agent, Profile};
use crate::membership::Membership;

/// As a caller, it is allowed only what every core node's callers are.
pub(super) const EVERYONE: &str = "*";

/// One agent on one node.
pub struct Replica {
    pub node: NodeId,
    /// Its node is this one, or is not known to be down.
    pub is_up: bool,
    /// Its node is in the zone of this one.
    pub(crate) is_in_zone: bool,
    source: Source,
}

enum Source {
    Local(Arc<Agent>, Arc<Profile>),
    /// A peer's record, and the agent's position in it.
    Peer(Arc<NodeRecord>, usize),
}

impl Replica {
    pub fn record(&self) -> &AgentRecord {
        match &self.source {
            Source::Local(_, profile) => &profile.record,
            Source::Peer(record, position) => &record.agents[*position],
        }
    }

    pub fn is_available(&self) -> bool {
        self.is_up && self.record().available
    }

    /// With no `caller`, any replica counts.
    pub fn allows(&self, caller: Option<Who>) -> bool {
        caller.is_none_or(|caller| self.record().allows(caller))
    }

    pub(crate) fn local(&self) -> Option<&Arc<Agent>> {
        if let Source::Local(agent, _) = &self.source { Some(agent) } else { None }
    }
}

#[derive(Default)]
pub struct Index {
    /// This node's by name, and then each peer's, in the order of the peers' keys.
    replicas: Vec<Replica>,
    groups: Vec<Group>,
    by_name: BTreeMap<String, Named>,
    /// Positions in `groups`.
    by_skill: BTreeMap<String, Vec<usize>>,
    default_agent: Option<String>,
}

/// Positions in the lists of those names, in rising order.
#[derive(Default)]
struct Named {
    replicas: Vec<usize>,
    groups: Vec<usize>,
}

impl Index {
    pub(crate) fn new(
        (node, zone): (NodeId, &str),
        agents: &BTreeMap<String, Arc<Agent>>,
        membership: &Membership,
        default_agent: Option<String>,
    ) -> Self {
        let mut index = Self { default_agent, ..Self::default() };
        for agent in agents.values() {
            let source = Source::Local(agent.clone(), agent.profile());
            index.add(Replica { node, is_up: true, is_in_zone: true, source }, None);
        }
        let mut kinds = BTreeMap::new();
        for member in membership.members() {
            let record = &member.verified.record;
            for (position, agent) in record.agents.iter().enumerate() {
                if !membership.may_offer(member, &agent.name) {
                    continue;
                }
                let source = Source::Peer(record.clone(), position);
                let replica = Replica {
                    node: member.node(),
                    is_up: member.is_up(),
                    is_in_zone: record.zone == zone,
                    source,
                };
                // A name that this node has and does not share means its own agent alone.
                if agents.get(&agent.name).is_none_or(|own| own.settings.share) {
                    let group =
                        kinds.entry(Kind::of(agent, member.verified.is_core)).or_insert(None);
                    *group = Some(index.add(replica, *group));
                }
            }
        }
        index
    }

    /// Returns the position of its `group`, which is a new one if none is given.
    fn add(&mut self, replica: Replica, group: Option<usize>) -> usize {
        let position = self.replicas.len();
        let AgentRecord { name, skills, .. } = replica.record();
        let named = self.by_name.entry(name.clone()).or_default();
        named.replicas.push(position);
        let group = group.unwrap_or_else(|| {
            let new = self.groups.len();
            self.groups.push(Group::default());
            named.groups.push(new);
            skills.iter().for_each(|id| self.by_skill.entry(id.clone()).or_default().push(new));
            new
        });
        self.groups[group].add(position, &replica);
        self.replicas.push(replica);
        group
    }

    pub fn all(&self) -> &[Replica] {
        &self.replicas
    }

    /// The replicas of an agent, available or not.
    pub fn named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Replica> + use<'a> {
        self.positions(name).iter().map(|position| &self.replicas[*position])
    }

    fn positions(&self, name: &str) -> &[usize] {
        self.by_name.get(name).map_or(&[], |it| &it.replicas)
    }

    /// The replica of an agent on `node`.
    pub(crate) fn on(&self, name: &str, node: NodeId) -> Option<&Replica> {
        // Only the first can be this node's, which is out of order.
        let (first, rest) = self.positions(name).split_first()?;
        let found = rest
            .binary_search_by_key(&node, |it| self.replicas[*it].node)
            .map_or(*first, |at| rest[at]);
        Some(&self.replicas[found]).filter(|it| it.node == node)
    }

    /// Each of the `groups`, with a replica that stands for it.
    fn examples<'a>(
        &'a self,
        groups: Option<&'a Vec<usize>>,
    ) -> impl Iterator<Item = (&'a Group, &'a Replica)> {
        let groups = groups.into_iter().flatten().map(|position| &self.groups[*position]);
        groups.filter_map(|group| Some((group, &self.replicas[group.example()?])))
    }

    /// One replica of each [kind](Kind) that an agent has. It is available if any of its kind is.
    pub(crate) fn kinds<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Replica> + use<'a> {
        self.examples(self.by_name.get(name).map(|it| &it.groups)).map(|it| it.1)
    }

    /// The same for all the agents with a skill.
    pub(crate) fn with_skill<'a>(
        &'a self,
        id: &str,
    ) -> impl Iterator<Item = &'a Replica> + use<'a> {
        self.examples(self.by_skill.get(id)).map(|it| it.1)
    }

    fn groups_of(&self, name: &str, caller: Who) -> impl Iterator<Item = &Group> {
        let groups = self.examples(self.by_name.get(name).map(|it| &it.groups));
        groups.filter(move |it| it.1.allows(Some(caller))).map(|it| it.0)
    }

    /// Of the replicas of an agent that `caller` may use.
    pub(crate) fn count(&self, name: &str, caller: Who) -> Count {
        self.groups_of(name, caller).fold(Count::default(), |sum, it| sum + it.count)
    }

    /// Those of them that are worth comparing for one task: all if they are few.
    pub(crate) fn shortlist(&self, name: &str, caller: Who, window: Window) -> Vec<&Replica> {
        let mut positions =
            Vec::from_iter(self.groups_of(name, caller).flat_map(|it| it.shortlist(window)));
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().map(|position| &self.replicas[position]).collect()
    }

    /// The names of the agents that `target` could mean, each once, the available ones first. With
    /// no `caller`, that includes agents which only some callers may use.
    pub fn matching(&self, caller: Option<Who>, target: &Target) -> Result<Vec<String>, Error> {
        let mut replicas: Vec<_> = match (target, &self.default_agent) {
            (Target::Agent(name), _) | (Target::Default, Some(name)) => self.kinds(name).collect(),
            (Target::Skill(id), _) => self.with_skill(id).collect(),
            (Target::Default, None) => Vec::new(),
        };
        replicas.retain(|replica| replica.allows(caller));
        if replicas.is_empty() {
            return Err(ErrorKind::UnknownTarget.because(self.why_unknown(caller, target)));
        }
        replicas.sort_by_key(|replica| !replica.is_available());
        let mut seen = BTreeSet::new();
        let names = replicas.into_iter().map(|replica| &replica.record().name);
        Ok(names.filter(|name| seen.insert(*name)).cloned().collect())
    }

    /// An agent that is missing and one that is barred get the same words, so that a caller learns
    /// nothing about agents that it may not use.
    fn why_unknown(&self, caller: Option<Who>, target: &Target) -> String {
        let or_barred = match caller.map(|it| it.name) {
            Some(EVERYONE) => ", or its card needs a token".into(),
            Some(caller) => format!(", or its allow list lacks caller {caller}"),
            None => String::new(),
        };
        match (target, &self.default_agent) {
            (Target::Default, None) => {
                "this node has no routing.default_agent; use /agents/<name>".into()
            }
            // The caller has not given that name, and may be one who must not learn it.
            (Target::Default, _) if caller.is_some() => {
                format!("no agent named by routing.default_agent is known{or_barred}")
            }
            (Target::Agent(name), _) | (Target::Default, Some(name)) => {
                format!("no agent named {name:?} is known{or_barred}")
            }
            (Target::Skill(id), _) => format!("no agent with the skill {id:?} is known{or_barred}"),
        }
    }

    /// The name of the agent that `target` means for `caller`.
    pub(crate) fn resolve(&self, caller: Option<Who>, target: &Target) -> Result<String, Error> {
        Ok(self.matching(caller, target)?.swap_remove(0))
    }

    /// Whether a call with no target reaches the same agent as one with `target`.
    pub fn is_default(&self, target: &Target) -> bool {
        *target == Target::Default || self.resolve(None, target).ok() == self.default_agent
    }

    /// Whether a replica that `target` means for `caller` could take a turn now.
    pub fn is_available(&self, caller: Who, target: &Target) -> bool {
        let names = self.matching(Some(caller), target).unwrap_or_default();
        names.iter().any(|name| self.count(name, caller).available > 0)
    }

    /// The nodes that have the agent for `caller`, whether or not they are up.
    pub(crate) fn nodes_of(&self, name: &str, caller: Who) -> impl Iterator<Item = NodeId> {
        self.named(name).filter(move |it| it.allows(Some(caller))).map(|it| it.node)
    }

    /// Those of the caller's groups that the agent's allow lists name. Its worker is told no others.
    pub(crate) fn groups_for(&self, name: &str, caller: Who) -> Vec<String> {
        named_groups(caller, || self.kinds(name))
    }

    /// The same for all the agents of `node`.
    pub(crate) fn groups_at(&self, node: NodeId, caller: Who) -> Vec<String> {
        named_groups(caller, || self.replicas.iter().filter(|it| it.node == node))
    }

    /// Those of the `asked` extensions that the agent declares, if none that it requires is missing.
    pub(crate) fn extensions(&self, name: &str, asked: &[String]) -> Result<Vec<String>, Error> {
        let mut active = BTreeSet::new();
        for extension in self.kinds(name).flat_map(|replica| &replica.record().extensions) {
            if asked.contains(&extension.uri) {
                active.insert(extension.uri.clone());
            } else if extension.required {
                let missing = format!("agent {name} requires the extension {}", extension.uri);
                return Err(ErrorKind::ExtensionSupportRequired.because(missing));
            }
        }
        Ok(active.into_iter().collect())
    }
}

fn named_groups<'a, R>(caller: Who, replicas: impl Fn() -> R) -> Vec<String>
where
    R: Iterator<Item = &'a Replica>,
{
    let is_named = |group: &&String| {
        let member = Who { groups: std::slice::from_ref(*group), ..caller };
        let mut patterns = replicas().flat_map(|it| &it.record().allow).flat_map(|it| &it.callers);
        patterns.any(|it| member.fits(it) && !Who::from(caller.name).fits(it))
    };
    caller.groups.iter().filter(is_named).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::examples::{index, node, offer};

    fn skill() -> Target {
        Target::Skill("code".into())
    }

    #[test]
    fn an_agent_is_named_once_however_many_replicas_it_has_and_available_ones_come_first() {
        let down = AgentRecord { available: false, ..offer("old") };
        let peers = (1..=200).map(|number| (number, vec![down.clone(), offer("coder")]));
        assert_eq!(index(&[], peers).matching(None, &skill()).unwrap(), ["coder", "old"]);
    }

    #[test]
    fn rounds_of_a_short_list_reach_every_available_replica_in_turn() {
        let replica = |number: u8| AgentRecord {
            available: number.is_multiple_of(2),
            max_queued: 3,
            ..offer("coder")
        };
        let index = index(&[], (1..=200).map(|number| (number, vec![replica(number)])));
        let count = Count { all: 200, available: 100, turns: 600, available_turns: 300 };
        assert_eq!(index.count("coder", "ci".into()), count);
        let round = |round| {
            index.shortlist(
                "coder",
                "ci".into(),
                Window { hash: u64::MAX, round, prefers_zone: true },
            )
        };
        let listed = Vec::from_iter((0..10).flat_map(round));
        assert!(listed.len() == 100 && listed.iter().all(|it| it.is_available()));
        assert_eq!(BTreeSet::from_iter(listed.iter().map(|it| it.node)).len(), 100);
    }

    #[test]
    fn a_replica_is_found_by_its_node() {
        let index =
            index(&[("coder", true)], [3, 5, 9].map(|number| (number, vec![offer("coder")])));
        let found =
            Vec::from_iter((0..12).filter(|number| index.on("coder", node(*number)).is_some()));
        assert_eq!(found, [0, 3, 5, 9]);
    }

    #[test]
    fn a_barred_agent_is_refused_in_the_words_for_a_missing_one() {
        let allow = Some(a2a_mesh_proto::wire::AllowList { callers: vec!["ops".into()] });
        let barred = index(&[], [(1, vec![AgentRecord { allow, ..offer("coder") }])]);
        assert!(barred.matching(Some("ops".into()), &skill()).is_ok());
        assert_eq!(
            barred.matching(Some("ci".into()), &skill()).unwrap_err(),
            index(&[], []).matching(Some("ci".into()), &skill()).unwrap_err()
        );
    }

    #[test]
    fn a_name_that_is_not_shared_means_the_local_agent_alone() {
        let nodes = |share| {
            let index = index(&[("coder", share)], [(1, vec![offer("coder")])]);
            Vec::from_iter(index.nodes_of("coder", "ci".into()))
        };
        assert_eq!(nodes(true), [node(0), node(1)]);
        assert_eq!(nodes(false), [node(0)]);
    }
}
