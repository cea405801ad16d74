//! Which agents there are for a caller, here and on peers, and their cards.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use a2a_mesh_proto::a2a::{AgentCard, Skill};
use a2a_mesh_proto::wire::AgentRecord;
use a2a_mesh_proto::{Error, ErrorKind, json};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::TaskService;

/// How long a card is asked of a peer before one is made from its record instead.
const CARD_WAIT: Duration = Duration::from_secs(2);

/// What a base URL names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Target {
    #[default]
    Default,
    Agent(String),
    Skill(String),
}

/// As a caller, it is allowed only what every core node's callers are.
const EVERYONE: &str = "*";
const SKILL_TENANT: &str = "skill.";

impl Target {
    /// How a target is named where there is no path to name it in.
    pub fn tenant(&self) -> String {
        match self {
            Self::Default => String::new(),
            Self::Agent(name) => name.clone(),
            Self::Skill(id) => format!("{SKILL_TENANT}{id}"),
        }
    }

    pub fn of_tenant(tenant: &str) -> Self {
        match tenant.strip_prefix(SKILL_TENANT) {
            Some(id) => Self::Skill(id.into()),
            None if tenant.is_empty() => Self::Default,
            None => Self::Agent(tenant.into()),
        }
    }
}

/// An agent that a caller may use.
#[derive(Debug, serde::Serialize)]
pub struct Listed {
    pub name: String,
    pub description: String,
    pub skills: Vec<String>,
    pub available: bool,
}

/// Peers' cards by digest. Only digests that a record still names are kept.
#[derive(Default)]
pub(super) struct Cards(Mutex<BTreeMap<Vec<u8>, AgentCard>>);

impl TaskService {
    /// Visits every replica's record, this node's first. A name that this node does not share means
    /// its own agent alone.
    pub(super) fn each_record(&self, mut visit: impl FnMut(&AgentRecord, bool)) {
        for profile in self.agents().map(|agent| agent.profile()) {
            visit(&profile.record, profile.record.available);
        }
        let private: Vec<_> = self.agents().filter(|agent| !agent.settings.share).collect();
        for replica in self.core.directory.membership().replicas() {
            if private.iter().all(|own| own.settings.name != replica.agent.name) {
                visit(replica.agent, replica.is_available());
            }
        }
    }

    /// The names of the agents that `target` could mean, the available ones first. With no
    /// `caller`, that includes agents which only some callers may use.
    pub fn matching(&self, caller: Option<&str>, target: &Target) -> Result<Vec<String>, Error> {
        let unknown = |what: String| ErrorKind::UnknownTarget.because(what);
        let routing = self.core.routing();
        let (name, skill) = match (target, &routing.default_agent) {
            (Target::Agent(name), _) | (Target::Default, Some(name)) => (Some(name), None),
            (Target::Skill(id), _) => (None, Some(id)),
            (Target::Default, None) => {
                return Err(unknown(
                    "this node has no routing.default_agent; use /agents/<name>".into(),
                ));
            }
        };
        let mut found = Vec::new();
        self.each_record(|agent, available| {
            if (name == Some(&agent.name) || skill.is_some_and(|id| agent.skills.contains(id)))
                && caller.is_none_or(|caller| agent.allows(caller))
            {
                found.push((!available, agent.name.clone()));
            }
        });
        // The same words for both, so that they tell a caller nothing about agents that it may not use.
        let or_barred = match caller {
            Some(EVERYONE) => ", or its card needs a token".into(),
            Some(caller) => format!(", or its allow list lacks caller {caller}"),
            None => String::new(),
        };
        found.sort_by_key(|(is_away, _)| *is_away);
        match (name, skill) {
            // The caller has not given that name, and may be one who must not learn it.
            _ if found.is_empty() && *target == Target::Default && caller.is_some() => {
                Err(unknown(format!("no agent named by routing.default_agent is known{or_barred}")))
            }
            (Some(name), _) if found.is_empty() => {
                Err(unknown(format!("no agent named {name:?} is known{or_barred}")))
            }
            (_, Some(id)) if found.is_empty() => {
                Err(unknown(format!("no agent with the skill {id:?} is known{or_barred}")))
            }
            _ => Ok(found.into_iter().map(|(_, name)| name).collect()),
        }
    }

    /// Whether a replica that `target` means for `caller` could take a turn now.
    pub fn is_available(&self, caller: &str, target: &Target) -> bool {
        let names = self.matching(Some(caller), target).unwrap_or_default();
        let mut replicas = names.iter().flat_map(|name| self.core.candidates(name, Some(caller)));
        replicas.any(|it| it.is_available)
    }

    /// In order of name.
    pub async fn agents_for(&self, caller: &str) -> Vec<Listed> {
        let mut found = BTreeMap::<_, (BTreeSet<_>, bool)>::new();
        self.each_record(|agent, is_available| {
            if agent.allows(caller) {
                let (skills, available) = found.entry(agent.name.clone()).or_default();
                skills.extend(agent.skills.iter().cloned());
                *available |= is_available;
            }
        });
        let describe = async |(name, (skills, available)): (String, _)| Listed {
            description: self.agent_card(&name, |agent| agent.allows(caller)).await.description,
            skills: Vec::from_iter(skills),
            name,
            available,
        };
        futures::future::join_all(found.into_iter().map(describe)).await
    }

    /// The name of the agent that `target` means for `caller`.
    pub(super) fn resolve(&self, caller: Option<&str>, target: &Target) -> Result<String, Error> {
        Ok(self.matching(caller, target)?.swap_remove(0))
    }

    /// Whether a call with no target reaches the same agent as one with `target`.
    pub fn is_default(&self, target: &Target) -> bool {
        *target == Target::Default
            || self.resolve(None, target).ok() == self.core.routing().default_agent
    }

    /// Those of the `asked` extensions that the agent declares, if none that it requires is missing.
    pub(super) fn activate(&self, name: &str, asked: &[String]) -> Result<Vec<String>, Error> {
        let (mut active, mut missing) = (BTreeSet::new(), None);
        self.each_record(|agent, _| {
            for extension in agent.extensions.iter().filter(|_| agent.name == name) {
                if asked.contains(&extension.uri) {
                    active.insert(extension.uri.clone());
                } else if extension.required {
                    missing =
                        Some(format!("agent {name} requires the extension {}", extension.uri));
                }
            }
        });
        match missing {
            Some(missing) => Err(ErrorKind::ExtensionSupportRequired.because(missing)),
            None => Ok(active.into_iter().collect()),
        }
    }

    /// The card at `target`, without addresses. With no `caller` it is the public one, which
    /// knows of no agent with an allow list.
    pub async fn card(&self, caller: Option<&str>, target: &Target) -> Result<AgentCard, Error> {
        let caller = caller.unwrap_or(EVERYONE);
        let shows = |agent: &AgentRecord| agent.allows(caller);
        let name = match self.resolve(Some(caller), target) {
            Err(_) if *target == Target::Default => String::new(),
            resolved => resolved?,
        };
        let mut card = self.agent_card(&name, shows).await;
        match target {
            Target::Agent(name) if card.name.is_empty() => card.name.clone_from(name),
            Target::Agent(_) => {}
            Target::Skill(id) => {
                card.name.clone_from(id);
                card.skills.retain(|skill| skill.id == *id);
            }
            Target::Default => {
                (card.name, card.description) = Default::default();
                let mut listed: BTreeSet<_> = card.skills.iter().map(|it| it.id.clone()).collect();
                self.each_record(|agent, _| {
                    for id in agent.skills.iter().filter(|_| shows(agent)) {
                        if listed.insert(id.clone()) {
                            let description =
                                format!("Offered by the agent at /agents/{}/.", agent.name);
                            card.skills.push(Skill {
                                id: id.clone(),
                                description,
                                ..Skill::default()
                            });
                        }
                    }
                });
            }
        }
        Ok(card)
    }

    async fn agent_card(&self, name: &str, shows: impl Fn(&AgentRecord) -> bool) -> AgentCard {
        let local = self.core.agent(name).map(|agent| agent.profile());
        if let Some(profile) = local.filter(|profile| shows(&profile.record)) {
            return profile.card.clone();
        }
        let replica = (self.core.directory.membership().replicas_of(name))
            .filter(|replica| shows(replica.agent))
            .min_by_key(|replica| !replica.is_available())
            .map(|replica| (replica.member.is_up().then(|| replica.node()), replica.agent.clone()));
        let Some((node, record)) = replica else { return AgentCard::default() };
        let digest = &record.card_digest[..];
        if let Some(card) = self.cards.0.lock().get(digest) {
            return card.clone();
        }
        let fetch = async {
            let text = self.core.directory.session(node?).await.ok()?.card(digest).await.ok()?;
            json::decode::<AgentCard>(&text, "")
                .ok()
                .filter(|_| Sha256::digest(&text)[..] == *digest)
        };
        let Ok(Some(card)) = timeout(CARD_WAIT, fetch).await else {
            let skill = |id: &String| Skill { id: id.clone(), ..Skill::default() };
            return AgentCard {
                skills: record.skills.iter().map(skill).collect(),
                ..AgentCard::default()
            };
        };
        let mut named = BTreeSet::new();
        self.each_record(|agent, _| _ = named.insert(agent.card_digest.to_vec()));
        let mut cards = self.cards.0.lock();
        cards.retain(|digest, _| named.contains(digest));
        cards.insert(digest.to_vec(), card.clone());
        card
    }

    /// The card of a shared agent here, for a peer that has its digest.
    pub fn card_by_digest(&self, digest: &[u8]) -> Option<String> {
        let mut shared =
            self.agents().filter(|agent| agent.settings.share).map(|agent| agent.profile());
        shared.find(|profile| profile.record.card_digest == digest).map(|it| json::encode(&it.card))
    }
}
