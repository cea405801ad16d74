//! The cards of agents, here and on peers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{AgentCard, Skill};
use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::{Error, json};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::index::EVERYONE;
use super::{Catalog, Index, Replica, Target};

/// How long a card is asked of a peer before one is made from its record instead.
const CARD_WAIT: Duration = Duration::from_secs(2);

/// An agent that a caller may use.
#[derive(Debug, serde::Serialize)]
pub struct Listed {
    pub name: String,
    pub description: String,
    pub skills: Vec<String>,
    pub available: bool,
}

pub struct Cards {
    catalog: Arc<Catalog>,
    /// Peers' cards by digest. Only digests that a record still names are kept.
    fetched: Mutex<BTreeMap<Vec<u8>, AgentCard>>,
}

impl Cards {
    pub(crate) fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, fetched: Mutex::default() }
    }

    /// In order of name.
    pub async fn agents_for(&self, caller: Who<'_>) -> Vec<Listed> {
        let index = &*self.catalog.index();
        let mut found = BTreeMap::<_, (BTreeSet<_>, bool)>::new();
        for replica in index.all().iter().filter(|it| it.allows(Some(caller))) {
            let (skills, available) = found.entry(replica.record().name.clone()).or_default();
            skills.extend(replica.record().skills.iter().cloned());
            *available |= replica.is_available();
        }
        let describe = async |(name, (skills, available)): (String, _)| Listed {
            description: self.of_agent(index, &name, caller).await.description,
            skills: Vec::from_iter(skills),
            name,
            available,
        };
        futures::future::join_all(found.into_iter().map(describe)).await
    }

    /// The card at `target`, without addresses. With no `caller` it is the public one, which
    /// knows of no agent with an allow list.
    pub async fn at(&self, caller: Option<Who<'_>>, target: &Target) -> Result<AgentCard, Error> {
        let index = self.catalog.index();
        let caller = caller.unwrap_or(EVERYONE.into());
        let name = match index.resolve(Some(caller), target) {
            Err(_) if *target == Target::Default => String::new(),
            resolved => resolved?,
        };
        let mut card = self.of_agent(&index, &name, caller).await;
        match target {
            Target::Agent(name) if card.name.is_empty() => card.name.clone_from(name),
            Target::Agent(_) => {}
            Target::Skill(id) => {
                card.name.clone_from(id);
                card.skills.retain(|skill| skill.id == *id);
            }
            Target::Default => {
                card.name.clear();
                card.description.clear();
                add_other_skills(&mut card, &index, caller);
            }
        }
        Ok(card)
    }

    /// The local agent's card, or else that of a peer's replica.
    async fn of_agent(&self, index: &Index, name: &str, caller: Who<'_>) -> AgentCard {
        let replicas = index.named(name).filter(|it| it.allows(Some(caller)));
        let best = replicas.min_by_key(|it| (it.local().is_none(), !it.is_available()));
        let Some(replica) = best else { return AgentCard::default() };
        if let Some(agent) = replica.local() {
            return agent.profile().card.clone();
        }
        let digest = &replica.record().card_digest[..];
        if let Some(card) = self.fetched.lock().get(digest) {
            return card.clone();
        }
        let Ok(Some(card)) = timeout(CARD_WAIT, self.fetch(replica)).await else {
            let skill = |id: &String| Skill { id: id.clone(), ..Skill::default() };
            let skills = replica.record().skills.iter().map(skill).collect();
            return AgentCard { skills, ..AgentCard::default() };
        };
        let named: BTreeSet<_> =
            index.all().iter().map(|it| &it.record().card_digest[..]).collect();
        let mut fetched = self.fetched.lock();
        fetched.retain(|digest, _| named.contains(&digest[..]));
        fetched.insert(digest.to_vec(), card.clone());
        card
    }

    async fn fetch(&self, replica: &Replica) -> Option<AgentCard> {
        let node = replica.is_up.then_some(replica.node)?;
        let digest = &replica.record().card_digest[..];
        let session = self.catalog.directory.session(node).await.ok()?;
        let text = session.card(digest).await.ok()?;
        json::decode(&text, "").ok().filter(|_| Sha256::digest(&text)[..] == *digest)
    }
}

/// The node's own card lists every skill that `caller` can reach through it.
fn add_other_skills(card: &mut AgentCard, index: &Index, caller: Who) {
    let mut listed: BTreeSet<_> = card.skills.iter().map(|it| it.id.clone()).collect();
    for agent in index.all().iter().filter(|it| it.allows(Some(caller))).map(Replica::record) {
        for id in &agent.skills {
            if listed.insert(id.clone()) {
                let description = format!("Offered by the agent at /agents/{}/.", agent.name);
                card.skills.push(Skill { id: id.clone(), description, ..Skill::default() });
            }
        }
    }
}
