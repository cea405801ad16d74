//! Who offers what: this node's agents, and an [`Index`] of them and of every peer's.

mod cards;
#[cfg(test)]
pub(crate) mod examples;
mod groups;
mod index;
mod search;
mod target;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::caller::{Who, invited_node};
use a2a_mesh_proto::wire::{AgentRecord, Handover};
use parking_lot::RwLock;

pub use self::cards::{Cards, Listed};
pub(crate) use self::groups::{Count, Window};
pub use self::index::{Index, Replica};
pub use self::target::Target;
use crate::agent::{Agent, AgentSettings};
use crate::peer::Directory;

pub struct Catalog {
    node: NodeId,
    pub(crate) zone: String,
    pub(crate) directory: Arc<Directory>,
    agents: RwLock<BTreeMap<String, Arc<Agent>>>,
    default_agent: RwLock<Option<String>>,
    is_drained: AtomicBool,
    /// With the directory's version at the time that it was made.
    index: RwLock<Option<(u64, Arc<Index>)>>,
}

impl Catalog {
    pub fn new(
        node: NodeId,
        zone: String,
        directory: Arc<Directory>,
        agents: Vec<Agent>,
        default_agent: Option<String>,
    ) -> Self {
        let agents = agents.into_iter().map(|agent| (agent.settings.name.clone(), Arc::new(agent)));
        Self {
            node,
            zone,
            directory,
            agents: RwLock::new(agents.collect()),
            default_agent: default_agent.into(),
            is_drained: AtomicBool::default(),
            index: RwLock::default(),
        }
    }

    /// The index as of now. It is made anew only when it is read after a change.
    pub fn index(&self) -> Arc<Index> {
        let version = self.directory.version();
        if let Some((made_at, index)) = &*self.index.read()
            && *made_at == version
        {
            return index.clone();
        }
        let agents = self.agents.read().clone();
        let default_agent = self.default_agent.read().clone();
        let index = Index::new(
            (self.node, &self.zone),
            &agents,
            &self.directory.membership(),
            default_agent,
        );
        let index = Arc::new(index);
        *self.index.write() = Some((version, index.clone()));
        index
    }

    /// This node's agents, in order of name.
    pub fn agents(&self) -> Vec<Arc<Agent>> {
        self.agents.read().values().cloned().collect()
    }

    pub fn agent(&self, name: &str) -> Option<Arc<Agent>> {
        self.agents.read().get(name).cloned()
    }

    /// What peers are told of this node's agents. Which of an invited node's own callers may use them
    /// is left out: it concerns no peer, and would make each box's replica a kind of its own.
    pub fn shared_records(&self) -> Vec<AgentRecord> {
        let own = self.directory.membership().invited_as().map(str::to_owned);
        let for_peers = |mut record: AgentRecord| {
            let is_for_peers = |it: &String| own.is_none() || invited_node(it) != own.as_deref();
            record.allow.iter_mut().for_each(|it| it.callers.retain(is_for_peers));
            record
        };
        let shared = self.agents().into_iter().filter(|agent| agent.settings.share);
        shared.map(|agent| for_peers(agent.profile().record.clone())).collect()
    }

    /// The agent that another node asks for, if that node's caller may use it.
    pub(crate) fn shared_agent(&self, handover: &Handover) -> Result<Arc<Agent>, String> {
        let Handover { agent: name, owner, groups, .. } = handover;
        let agent = self.agent(name).filter(|agent| agent.settings.share);
        let agent = agent.ok_or_else(|| format!("the worker has no agent {name}"))?;
        if !agent.allows(Who { name: owner, groups }) {
            return Err(format!("caller {owner} is not in the allow list of agent {name}"));
        }
        Ok(agent)
    }

    /// Adds an agent, or replaces the one of its name. Turns that the old one has go on.
    pub(crate) fn add(&self, mut agent: Agent) -> Arc<Agent> {
        let mut agents = self.agents.write();
        if let Some(old) = agents.get(&agent.settings.name) {
            agent.take_over_from(old);
        }
        agent.set_drained(self.is_drained());
        let agent = Arc::new(agent);
        agents.insert(agent.settings.name.clone(), agent.clone());
        drop(agents);
        self.directory.announce_change();
        agent
    }

    /// Running turns go on, and queued ones are given out again.
    pub fn remove(&self, is_unwanted: impl Fn(&AgentSettings) -> bool) {
        self.agents.write().retain(|_, agent| !is_unwanted(&agent.settings));
        self.directory.announce_change();
    }

    pub(crate) fn set_default_agent(&self, name: Option<String>) {
        *self.default_agent.write() = name;
        self.directory.announce_change();
    }

    /// Asks the agent's backend how it is.
    pub(crate) async fn probe(&self, agent: &Agent) {
        if agent.probe().await {
            self.directory.announce_change();
        }
    }

    /// A turn could not be sent to `agent`, so no more are offered until a probe succeeds.
    pub(crate) fn mark_down(&self, agent: &Agent, problem: &str) {
        agent.mark_down(problem);
        self.directory.announce_change();
    }

    pub fn is_drained(&self) -> bool {
        self.is_drained.load(Ordering::SeqCst)
    }

    /// Takes this node's agents out of service, or puts them back.
    pub fn set_drained(&self, is_drained: bool) {
        let agents = self.agents.write();
        self.is_drained.store(is_drained, Ordering::SeqCst);
        agents.values().for_each(|agent| agent.set_drained(is_drained));
        drop(agents);
        self.directory.announce_change();
    }

    /// Has this node's agents start no further turn, and peers told so.
    pub(crate) fn withdraw_all(&self) {
        self.agents().iter().for_each(|agent| agent.withdraw());
        self.directory.announce_change();
    }
}
