//! An agent on this node: who may use it, and how much work it takes at once.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{AgentCard, Skill};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::backend::Backend;

#[derive(Clone, Debug)]
pub struct AgentSettings {
    pub name: String,
    /// Empty leaves it to the backend.
    pub description: String,
    /// Skill ids beside those that the backend names.
    pub skills: Vec<String>,
    /// The callers that may use the agent. Absent means this node's and core nodes' callers.
    pub allow: Option<Vec<String>>,
    /// Whether other nodes are told of the agent and may hand it turns.
    pub share: bool,
    pub max_concurrent: usize,
    pub max_queued: usize,
    /// How long one turn may take, its time in the queue included.
    pub deadline: Duration,
}

pub struct Agent {
    pub settings: AgentSettings,
    pub backend: Arc<dyn Backend>,
    places: Arc<Semaphore>,
    slots: Arc<Semaphore>,
}

/// Room for one turn, queued or running. Dropping it frees the room, also in a panic.
#[derive(Debug)]
pub(crate) struct Place(#[expect(dead_code, reason = "held for its drop")] OwnedSemaphorePermit);

/// Leave for one turn to run.
#[derive(Debug)]
pub(crate) struct Slot(#[expect(dead_code, reason = "held for its drop")] OwnedSemaphorePermit);

impl Agent {
    pub fn new(settings: AgentSettings, backend: Arc<dyn Backend>) -> Self {
        let places = Arc::new(Semaphore::new(settings.max_concurrent + settings.max_queued));
        let slots = Arc::new(Semaphore::new(settings.max_concurrent));
        Self { settings, backend, places, slots }
    }

    pub fn allows(&self, caller: &str) -> bool {
        self.settings.allow.as_ref().is_none_or(|allow| allow.iter().any(|name| name == caller))
    }

    /// What the agent is and can do. It has no addresses: whoever serves the card adds their own.
    pub fn card(&self) -> AgentCard {
        let AgentSettings { name, description, skills, .. } = &self.settings;
        let mut card = self.backend.card().unwrap_or_default();
        if card.name.is_empty() {
            card.name.clone_from(name);
        }
        if !description.is_empty() {
            card.description.clone_from(description);
        }
        for id in skills {
            if !card.skills.iter().any(|skill| skill.id == *id) {
                card.skills.push(Skill { id: id.clone(), ..Skill::default() });
            }
        }
        card
    }

    pub fn running(&self) -> usize {
        self.settings.max_concurrent - self.slots.available_permits()
    }

    pub fn queued(&self) -> usize {
        let AgentSettings { max_concurrent, max_queued, .. } = self.settings;
        (max_concurrent + max_queued - self.places.available_permits())
            .saturating_sub(self.running())
    }

    pub(crate) fn try_place(&self) -> Option<Place> {
        self.places.clone().try_acquire_owned().ok().map(Place)
    }

    pub(crate) fn try_slot(&self) -> Option<Slot> {
        self.slots.clone().try_acquire_owned().ok().map(Slot)
    }

    /// Waits in line. Once the agent is closed, that wait has no end.
    pub(crate) async fn slot(&self) -> Slot {
        match self.slots.clone().acquire_owned().await {
            Ok(permit) => Slot(permit),
            Err(_) => std::future::pending().await,
        }
    }

    /// Starts no more turns. Queued ones stay in the store for the next start.
    pub(crate) fn close(&self) {
        self.slots.close();
    }

    pub(crate) fn full(&self) -> String {
        let AgentSettings { name, max_queued, .. } = &self.settings;
        format!("the queue of agent {name} is full (max_queued = {max_queued})")
    }
}
