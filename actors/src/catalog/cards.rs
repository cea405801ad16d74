//! The cards of agents, here and on peers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{AgentCard, Skill};
use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::{Error, json};
use futures::future::join_all;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::index::EVERYONE;
use super::search::Words;
use super::{Catalog, Index, Replica, Target};

/// How long a card is asked of a peer before one is made from its record instead.
const CARD_WAIT: Duration = Duration::from_secs(2);

/// Every client reads the node's own card, so a slow peer may hold that up for less.
const SKILLS_WAIT: Duration = Duration::from_millis(500);
/// The node's own card has the whole mesh's skills, so it takes only this much of each.
const MAX_SKILL_CHARS: usize = 1000;
const MAX_SKILL_TAGS: usize = 16;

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

    /// Those that fit `query`, the best first, or all in order of name if it is blank. With no
    /// `caller`, any agent counts.
    pub async fn find(&self, caller: Option<Who<'_>>, query: &str) -> Result<Vec<Listed>, Error> {
        let words = Words::of(query)?;
        let index = &*self.catalog.index();
        let mut found = BTreeMap::<_, (BTreeSet<_>, bool)>::new();
        for replica in index.all().iter().filter(|it| it.allows(caller)) {
            let (skills, available) = found.entry(&*replica.record().name).or_default();
            skills.extend(&replica.record().skills);
            *available |= replica.is_available();
        }
        let found = Vec::from_iter(found);
        let cards =
            join_all(found.iter().map(|(name, _)| self.of_agent(index, name, caller, CARD_WAIT)))
                .await;
        let order = match words {
            Some(words) => words.rank(found.iter().map(|it| it.0).zip(&cards)),
            None => (0..found.len()).collect(),
        };
        let listed = |position: usize| {
            let (name, (skills, available)) = &found[position];
            Listed {
                name: (*name).into(),
                description: cards[position].description.clone(),
                skills: skills.iter().copied().cloned().collect(),
                available: *available,
            }
        };
        Ok(order.into_iter().map(listed).collect())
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
        let mut card = self.of_agent(&index, &name, Some(caller), CARD_WAIT).await;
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
                self.add_other_skills(&mut card, &index, caller).await;
            }
        }
        Ok(card)
    }

    /// The node's own card lists every skill that `caller` can reach through it.
    async fn add_other_skills(&self, card: &mut AgentCard, index: &Index, caller: Who<'_>) {
        let mut listed: BTreeSet<_> = card.skills.iter().map(|it| it.id.clone()).collect();
        let agents = index.all().iter().filter(|it| it.allows(Some(caller))).map(Replica::record);
        let mut offered =
            Vec::from_iter(agents.flat_map(|it| it.skills.iter().map(|id| (&*it.name, id))));
        offered.retain(|(_, id)| listed.insert((*id).clone()));
        let names = BTreeSet::from_iter(offered.iter().map(|it| it.0));
        let cards = join_all(
            names.iter().map(|name| self.of_agent(index, name, Some(caller), SKILLS_WAIT)),
        )
        .await;
        let cards = BTreeMap::from_iter(names.into_iter().zip(cards));
        let short = |text: &String| format!("{text:.MAX_SKILL_CHARS$}");
        for (agent, id) in offered {
            let blank = Skill::default();
            let own = cards[agent].skills.iter().find(|it| it.id == *id).unwrap_or(&blank);
            let said = if own.description.is_empty() {
                &cards[agent].description
            } else {
                &own.description
            };
            card.skills.push(Skill {
                id: id.clone(),
                name: short(&own.name),
                description: format!("{} (Offered by the agent at /agents/{agent}/.)", short(said))
                    .trim_start()
                    .into(),
                tags: own.tags.iter().take(MAX_SKILL_TAGS).map(short).collect(),
                ..Skill::default()
            });
        }
    }

    /// The local agent's card, or else that of a peer's replica.
    async fn of_agent(
        &self,
        index: &Index,
        name: &str,
        caller: Option<Who<'_>>,
        wait: Duration,
    ) -> AgentCard {
        let replicas = index.named(name).filter(|it| it.allows(caller));
        let best = replicas.min_by_key(|it| (it.local().is_none(), !it.is_available()));
        let Some(replica) = best else { return AgentCard::default() };
        if let Some(agent) = replica.local() {
            return agent.profile().card.clone();
        }
        let digest = &replica.record().card_digest[..];
        if let Some(card) = self.fetched.lock().get(digest) {
            return card.clone();
        }
        let Ok(Some(card)) = timeout(wait, self.fetch(replica)).await else {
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
