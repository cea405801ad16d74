//! A snapshot of who offers what. It does no I/O, and finds a name or a skill without a scan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::wire::{AgentRecord, NodeRecord};
use a2a_mesh_proto::{Error, ErrorKind, NodeId};

use super::Target;
use crate::agent::{Agent, Profile};
use crate::membership::Membership;

/// As a caller, it is allowed only what every core node's callers are.
pub(super) const EVERYONE: &str = "*";

/// One agent on one node.
pub struct Replica {
    pub node: NodeId,
    /// Its node is this one, or is not known to be down.
    pub is_up: bool,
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

    /// `zone` is this node's.
    pub(crate) fn is_in_zone(&self, zone: &str) -> bool {
        match &self.source {
            Source::Local(..) => true,
            Source::Peer(record, _) => record.zone == zone,
        }
    }
}

#[derive(Default)]
pub struct Index {
    /// This node's by name, and then each peer's, in the order of the peers' keys.
    replicas: Vec<Replica>,
    /// This and the next hold positions in `replicas`, in rising order.
    by_name: BTreeMap<String, Vec<usize>>,
    by_skill: BTreeMap<String, Vec<usize>>,
    default_agent: Option<String>,
}

impl Index {
    pub(crate) fn new(
        node: NodeId,
        agents: &BTreeMap<String, Arc<Agent>>,
        membership: &Membership,
        default_agent: Option<String>,
    ) -> Self {
        let mut index = Self { default_agent, ..Self::default() };
        for agent in agents.values() {
            let source = Source::Local(agent.clone(), agent.profile());
            index.add(Replica { node, is_up: true, source });
        }
        for member in membership.members() {
            let record = &member.verified.record;
            for (position, agent) in record.agents.iter().enumerate() {
                if !membership.may_offer(member, &agent.name) {
                    continue;
                }
                let source = Source::Peer(record.clone(), position);
                let replica = Replica { node: member.node(), is_up: member.is_up(), source };
                // A name that this node has and does not share means its own agent alone.
                if agents.get(&agent.name).is_none_or(|own| own.settings.share) {
                    index.add(replica);
                }
            }
        }
        index
    }

    fn add(&mut self, replica: Replica) {
        let position = self.replicas.len();
        let AgentRecord { name, skills, .. } = replica.record();
        self.by_name.entry(name.clone()).or_default().push(position);
        for skill in skills {
            self.by_skill.entry(skill.clone()).or_default().push(position);
        }
        self.replicas.push(replica);
    }

    pub fn all(&self) -> &[Replica] {
        &self.replicas
    }

    /// The replicas of an agent, available or not.
    pub fn named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Replica> + use<'a> {
        self.by_name.get(name).into_iter().flatten().map(|position| &self.replicas[*position])
    }

    pub(crate) fn with_skill<'a>(
        &'a self,
        id: &str,
    ) -> impl Iterator<Item = &'a Replica> + use<'a> {
        self.by_skill.get(id).into_iter().flatten().map(|position| &self.replicas[*position])
    }

    /// The names of the agents that `target` could mean, each once, the available ones first. With
    /// no `caller`, that includes agents which only some callers may use.
    pub fn matching(&self, caller: Option<Who>, target: &Target) -> Result<Vec<String>, Error> {
        let mut replicas: Vec<_> = match (target, &self.default_agent) {
            (Target::Agent(name), _) | (Target::Default, Some(name)) => self.named(name).collect(),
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
        let mut replicas = names.iter().flat_map(|name| self.named(name));
        replicas.any(|replica| replica.is_available() && replica.allows(Some(caller)))
    }

    /// The nodes that have the agent for `caller`, whether or not they are up.
    pub(crate) fn nodes_of(&self, name: &str, caller: Who) -> impl Iterator<Item = NodeId> {
        self.named(name).filter(move |it| it.allows(Some(caller))).map(|it| it.node)
    }

    /// Those of the caller's groups that the agent's allow lists name. Its worker is told no others.
    pub(crate) fn groups_for(&self, name: &str, caller: Who) -> Vec<String> {
        named_groups(caller, || self.named(name))
    }

    /// The same for all the agents of `node`.
    pub(crate) fn groups_at(&self, node: NodeId, caller: Who) -> Vec<String> {
        named_groups(caller, || self.replicas.iter().filter(|it| it.node == node))
    }

    /// Those of the `asked` extensions that the agent declares, if none that it requires is missing.
    pub(crate) fn extensions(&self, name: &str, asked: &[String]) -> Result<Vec<String>, Error> {
        let mut active = BTreeSet::new();
        for extension in self.named(name).flat_map(|replica| &replica.record().extensions) {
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
