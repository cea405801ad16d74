//! An agent on this node: what it says of itself, who may use it, and how much it takes at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{AgentCard, Extension, Skill};
use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::wire::{AgentRecord, AllowList, ExtensionRecord};
use a2a_mesh_proto::{TaskId, json};
use parking_lot::RwLock;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

use crate::admission::{Limiter, Permit, Saturation};
use crate::backend::Backend;
use crate::clock::millis;
use crate::planted::Bug;

/// Begins the [backend](AgentSettings::backend) of an agent whose running turns end with its node.
pub(crate) const INSIDE: &str = "inside-";

#[derive(Clone, Debug)]
pub struct AgentSettings {
    pub name: String,
    /// Empty leaves it to the backend.
    pub description: String,
    /// Skill ids beside those that the backend names.
    pub skills: Vec<String>,
    /// The callers that may use the agent. Absent means core nodes' callers.
    pub allow: Option<Vec<String>>,
    /// Whether other nodes are told of the agent and may hand it turns.
    pub share: bool,
    pub max_concurrent: usize,
    pub max_queued: usize,
    /// How long one turn may take, its time in the queue included.
    pub deadline: Duration,
    pub probe_interval: Duration,
    /// Found by DNS-SD, not configured.
    pub discovered: bool,
    /// A turn whose outcome is unknown may be given to it again.
    pub idempotent: bool,
    pub saturation: Option<Saturation>,
    /// Its backend needs each caller's own token.
    pub on_behalf: bool,
    /// Where the agent is, if that is outside the node, in words that mean the same on every node.
    pub endpoint: Option<String>,
}

impl AgentSettings {
    /// Equal on the nodes that could each go on with a task that one of them has begun.
    pub fn backend(&self) -> String {
        let Self { name, share, endpoint, .. } = self;
        let (mark, endpoint) = endpoint.as_deref().map_or((INSIDE, ""), |it| ("", it));
        let digest = Sha256::digest(format!("{name}\0{share}\0{endpoint}"));
        format!("{mark}{}", hex::encode(&digest[..8]))
    }
}

/// What is known of an agent since its last probe.
#[derive(Debug, PartialEq)]
pub struct Profile {
    /// It has no addresses: whoever serves the card adds their own.
    pub card: AgentCard,
    pub record: AgentRecord,
    /// Why the agent is not available.
    pub problem: Option<String>,
}

impl Profile {
    fn new(settings: &AgentSettings, mut card: AgentCard, problem: Option<String>) -> Self {
        let AgentSettings { name, description, skills, allow, deadline, .. } = settings;
        card.supported_interfaces.clear();
        if !description.is_empty() {
            card.description.clone_from(description);
        }
        let own_name = (skills.is_empty() && card.skills.is_empty()).then_some(name);
        let mut listed: BTreeSet<_> = card.skills.iter().map(|skill| skill.id.clone()).collect();
        for id in skills.iter().chain(own_name) {
            if listed.insert(id.clone()) {
                card.skills.push(Skill { id: id.clone(), ..Skill::default() });
            }
        }
        let skills = card.skills.iter().map(|skill| skill.id.clone());
        let extensions =
            (card.capabilities.extensions.iter()).map(|Extension { uri, required, .. }| {
                ExtensionRecord { uri: uri.clone(), required: *required }
            });
        let record = AgentRecord {
            name: name.clone(),
            skills: skills.collect(),
            card_digest: Sha256::digest(json::encode(&card)).to_vec().into(),
            available: problem.is_none(),
            deadline_ms: millis(*deadline),
            extensions: extensions.collect(),
            discovered: settings.discovered,
            idempotent: settings.idempotent,
            on_behalf: settings.on_behalf,
            vacant: false,
            max_concurrent: settings.max_concurrent as u32,
            max_queued: settings.max_queued as u32,
            backend: settings.endpoint.as_ref().map(|_| settings.backend()).unwrap_or_default(),
            allow: allow.clone().map(|callers| AllowList { callers }),
        };
        Self { card, record, problem }
    }
}

pub struct Agent {
    pub settings: AgentSettings,
    pub(crate) backend: Arc<dyn Backend>,
    profile: RwLock<Arc<Profile>>,
    /// Stands in for the profile while the node is drained.
    drained: RwLock<Option<Arc<Profile>>>,
    /// Its turns, from the moment that they are admitted.
    pub(crate) turns: Limiter,
    /// Wakes the prober.
    pub(crate) went_down: Notify,
}

impl Agent {
    pub fn new(settings: AgentSettings, backend: Arc<dyn Backend>) -> Self {
        let excess = if Bug::ExceedLimit.is_planted() { 10 } else { 1 };
        let turns = Limiter::new(settings.max_concurrent * excess);
        let unknown = Some("it has not answered yet".to_owned());
        let profile = RwLock::new(Arc::new(Profile::new(&settings, AgentCard::default(), unknown)));
        Self {
            settings,
            backend,
            profile,
            drained: RwLock::default(),
            turns,
            went_down: Notify::new(),
        }
    }

    /// Takes over the queue of the agent that this one replaces, and its state until the next probe.
    pub(crate) fn take_over_from(&mut self, old: &Self) {
        let Profile { card, problem, .. } = &**old.profile.read();
        *self.profile.get_mut() =
            Arc::new(Profile::new(&self.settings, card.clone(), problem.clone()));
        self.turns = old.turns.clone();
        self.turns.set_concurrency(self.settings.max_concurrent);
    }

    pub(crate) fn withdraw(&self) {
        self.turns.set_concurrency(0);
        self.set_drained(false);
        let card = self.profile().card.clone();
        let problem = "its node is shutting down".into();
        *self.profile.write() = Arc::new(Profile::new(&self.settings, card, Some(problem)));
    }

    /// A drained agent is offered no turn, and finishes those that it has.
    pub(crate) fn set_drained(&self, is_drained: bool) {
        let card = self.profile.read().card.clone();
        let profile = || Profile::new(&self.settings, card, Some("its node is drained".into()));
        *self.drained.write() = is_drained.then(profile).map(Arc::new);
    }

    pub fn profile(&self) -> Arc<Profile> {
        self.drained.read().clone().unwrap_or_else(|| self.profile.read().clone())
    }

    pub fn is_available(&self) -> bool {
        self.profile().record.available
    }

    /// Whether it answers, be its node drained or not.
    pub fn is_well(&self) -> bool {
        self.profile.read().record.available
    }

    pub fn allows(&self, caller: Who) -> bool {
        self.profile.read().record.allows(caller)
    }

    /// Returns whether the profile has changed. The catalog must hear of that, so call
    /// [`crate::catalog::Catalog::probe`].
    pub(crate) async fn probe(&self) -> bool {
        self.set_profile(self.backend.probe().await)
    }

    pub(crate) fn mark_down(&self, problem: &str) {
        self.set_profile(Err(problem.to_owned()));
        self.went_down.notify_one();
    }

    fn set_profile(&self, probed: Result<AgentCard, String>) -> bool {
        let old = self.profile.read().clone();
        let agent = &self.settings.name;
        let mut new = match probed {
            Ok(card) => Profile::new(&self.settings, card, None),
            Err(problem) => Profile::new(&self.settings, old.card.clone(), Some(problem)),
        };
        new.record.vacant = new.problem.is_some() && self.backend.is_vacant();
        match &new.problem {
            _ if new.problem == old.problem => {}
            Some(problem) => tracing::warn!(agent, problem, "agent is unavailable"),
            None => tracing::info!(agent, "agent is available"),
        }
        let changed = new != *old;
        *self.profile.write() = Arc::new(new);
        changed
    }

    pub fn running(&self) -> usize {
        self.turns.counts().0
    }

    pub fn queued(&self) -> usize {
        self.turns.counts().1
    }

    /// Each task in its queue, and how many turns run or have waited longer.
    pub fn waiting(&self) -> Vec<(TaskId, usize)> {
        self.turns.waiting()
    }

    /// Absent if the agent's queue is full for `caller`.
    pub(crate) fn try_admit(&self, caller: &str) -> Option<Permit> {
        self.turns.try_acquire(caller, self.settings.max_concurrent + self.settings.max_queued)
    }

    pub(crate) fn saturation_delay(&self) -> Duration {
        let load = || self.running() as f64 / self.settings.max_concurrent as f64;
        self.settings.saturation.map_or(Duration::ZERO, |saturation| saturation.delay(load()))
    }

    /// What a refused caller is told.
    pub(crate) fn queue_is_full(&self) -> String {
        let AgentSettings { name, max_queued, .. } = &self.settings;
        format!("the queue of agent {name} is full (max_queued = {max_queued})")
    }
}
