//! Finds who has a conversation or an idempotency key, with no shared database: by asking.

mod claims;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::wire::{HoldsReply, HoldsRequest};
use a2a_mesh_proto::{NodeId, TaskId};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::timeout;

use self::claims::Claims;
use crate::catalog::Catalog;
use crate::peer::{Directory, FAN_OUT};
use crate::store::{Lookup, NameLookup, Record, Store, StoreError};
use crate::{clock, rendezvous};

/// A node that takes longer is treated as one that is down.
const ASK_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Locator {
    node: NodeId,
    is_core: bool,
    store: Arc<dyn Store>,
    directory: Arc<Directory>,
    catalog: Arc<Catalog>,
    claims: Mutex<Claims>,
}

impl Locator {
    pub(crate) fn new(
        node: NodeId,
        is_core: bool,
        store: Arc<dyn Store>,
        directory: Arc<Directory>,
        catalog: Arc<Catalog>,
    ) -> Self {
        Self { node, is_core, store, directory, catalog, claims: Mutex::default() }
    }

    pub(crate) fn release_stale_claims(&self) {
        self.claims.lock().release_stale(clock::now());
    }

    /// What this node's store says, for itself or for a peer.
    pub(crate) async fn holds(&self, request: HoldsRequest) -> Result<HoldsReply, StoreError> {
        let HoldsRequest { owner, context_id, agents, key, claim, witness } = request;
        let subject =
            if key.is_empty() { format!("context {context_id}") } else { format!("key {key}") };
        if !claim.is_empty() {
            return Ok(HoldsReply {
                task_id: self
                    .claims
                    .lock()
                    .claim(&key, claim.as_str().into(), clock::now())
                    .to_string(),
                ..HoldsReply::default()
            });
        }
        if let Some(held) = witness {
            return self.store.witness(owner, subject, held).await.map(|()| HoldsReply::default());
        }
        // Only header keys and contexts are witnessed, and only among core nodes.
        let witnessed = match self.is_core {
            true => self.store.witnessed(owner.clone(), subject).await?,
            false => None,
        };
        let witnessed = witnessed.filter(|it| !key.is_empty() || agents.contains(&it.agent));
        let own = match key.is_empty() {
            true => self.own_conversation(owner, context_id, agents).await?,
            false => self.store.find(owner, Lookup::Key(key)).await?.as_ref().map(holding),
        };
        Ok(witnessed
            .into_iter()
            .chain(own)
            .max_by(|a, b| a.task_id.cmp(&b.task_id))
            .unwrap_or_default())
    }

    /// The latest task of a conversation here. An agent keeps one for longer than its tasks are kept.
    async fn own_conversation(
        &self,
        owner: String,
        context_id: String,
        agents: Vec<String>,
    ) -> Result<Option<HoldsReply>, StoreError> {
        let lookup =
            Lookup::Conversation { context_id: context_id.clone(), agents: agents.clone() };
        if let Some(record) = self.store.find(owner.clone(), lookup).await? {
            return Ok(Some(holding(&record)));
        }
        let names = self.store.names(NameLookup::Conversation { owner, context_id, agents });
        let worker = self.node.0.to_vec().into();
        Ok(names.await?.map(|it| HoldsReply {
            task_id: it.task.to_string(),
            agent: it.agent,
            worker,
        }))
    }

    /// Has a second core node remember a new task's key, and its conversation if that stays on this
    /// node. Otherwise nobody could speak for either while this node restarts.
    pub(crate) async fn tell_witness(&self, record: &Record, has_shared_key: bool) {
        let is_here =
            record.worker.or(record.preferred) == Some(self.node) && !record.has_minted_context();
        let has_rivals = || self.catalog.index().nodes_of(&record.agent, &record.owner).count() > 1;
        let request = || HoldsRequest {
            owner: record.owner.clone(),
            witness: Some(holding(record)),
            ..HoldsRequest::default()
        };
        let key = record
            .key
            .clone()
            .filter(|_| has_shared_key)
            .map(|key| (key.clone(), HoldsRequest { key, ..request() }));
        let context_id = (is_here && has_rivals()).then(|| record.context_id.clone());
        let context = context_id
            .map(|context_id| (context_id.clone(), HoldsRequest { context_id, ..request() }));
        for (subject, request) in key.into_iter().chain(context) {
            for node in self.cores(&subject).into_iter().filter(|node| *node != self.node).take(2) {
                if self.ask_one(node, &request).await.is_some() {
                    break;
                }
            }
        }
    }

    /// The agent and the replica that last had a task of the conversation. Every replica is asked,
    /// even if this node has had one, because the conversation may have moved through another.
    pub(crate) async fn find_conversation(
        &self,
        owner: &str,
        context_id: &str,
        agents: Vec<String>,
    ) -> Result<Option<(String, Option<NodeId>)>, StoreError> {
        let index = self.catalog.index();
        let replicas: BTreeSet<_> =
            agents.iter().flat_map(|agent| index.nodes_of(agent, owner)).collect();
        let request = HoldsRequest {
            owner: owner.into(),
            context_id: context_id.into(),
            agents,
            ..HoldsRequest::default()
        };
        // With no choice to make, this node's own memory is enough to notice a move.
        let replicas =
            if replicas.len() > 1 || request.agents.len() > 1 { replicas } else { BTreeSet::new() };
        let mut answers = self.ask_all(replicas.iter().copied(), &request).await?;
        let silent: Vec<_> =
            replicas.iter().copied().filter(|node| !answers.contains_key(node)).collect();
        // The replica that has it may be the one that is silent. Then the task's home knows.
        if answers.values().all(|it| it.task_id.is_empty()) && !silent.is_empty() {
            let others = self.cores(context_id).into_iter().filter(|node| !replicas.contains(node));
            answers.extend(self.ask_all(others, &request).await?);
        }
        // An invited node is believed about itself only.
        let is_credible = |(node, it): &(NodeId, HoldsReply)| {
            request.agents.contains(&it.agent)
                && (it.worker == node.0[..] || *node == self.node || self.directory.is_core(*node))
        };
        // A worker knows better than a home that has only chosen one.
        let latest = answers
            .into_iter()
            .filter(is_credible)
            .max_by_key(|(node, it)| (it.task_id.clone(), it.worker == node.0[..]));
        // A minted context names its first task's home. If that is a silent replica, it ran the task.
        let first = Record::task_of_minted_context(context_id);
        let mut guesses = request
            .agents
            .iter()
            .flat_map(|agent| index.nodes_of(agent, owner).map(move |node| (agent, node)));
        let is_home = |node| {
            silent.contains(&node) && first.as_ref().is_some_and(|id| id.was_minted_by(node))
        };
        Ok(match latest {
            Some((_, it)) => Some((it.agent, NodeId::from_slice(&it.worker))),
            None => guesses
                .find(|(_, node)| is_home(*node))
                .map(|(agent, node)| (agent.clone(), Some(node))),
        })
    }

    /// The first task that was sent with `key` through any core node.
    pub(crate) async fn find_key(
        &self,
        owner: &str,
        key: &str,
        agents: &[String],
    ) -> Result<Option<TaskId>, StoreError> {
        let request =
            HoldsRequest { owner: owner.into(), key: key.into(), ..HoldsRequest::default() };
        let workers = if self.is_core {
            self.catalog.index().workers(owner, Some(agents))
        } else {
            Vec::new()
        };
        let answers = self.ask_all(workers.into_iter().chain(self.cores(key)), &request).await?;
        Ok(answers
            .into_values()
            .map(|it| TaskId::from(&*it.task_id))
            .filter(TaskId::is_minted)
            .min())
    }

    /// Settles a race between nodes that get one key at the same moment. Returns the winner's task.
    pub(crate) async fn claim(&self, owner: &str, key: &str, task: &TaskId) -> TaskId {
        let request = HoldsRequest {
            owner: owner.into(),
            key: key.into(),
            claim: task.to_string(),
            ..HoldsRequest::default()
        };
        for arbiter in self.cores(key) {
            if arbiter == self.node {
                return self.claims.lock().claim(key, task.clone(), clock::now());
            } else if let Some(answer) = self.ask_one(arbiter, &request).await {
                return answer.task_id.as_str().into();
            }
        }
        task.clone()
    }

    /// Some of the core nodes that are up, in an order for `subject` on which all of them agree.
    fn cores(&self, subject: &str) -> Vec<NodeId> {
        let membership = self.directory.membership();
        let peers =
            membership.members().filter(|it| self.is_core && it.is_up() && it.verified.is_core);
        let mut cores: Vec<_> = peers
            .map(|it| it.node())
            .chain([self.node])
            .map(|node| (rendezvous::score(subject, &node.0, 1.0), node))
            .collect();
        cores.sort_by(|a, b| a.0.total_cmp(&b.0));
        cores.into_iter().take(FAN_OUT).map(|(_, node)| node).collect()
    }

    /// The answers of this node and of those of `nodes` that give one.
    async fn ask_all(
        &self,
        nodes: impl Iterator<Item = NodeId>,
        request: &HoldsRequest,
    ) -> Result<BTreeMap<NodeId, HoldsReply>, StoreError> {
        let is_up =
            |node: &NodeId| self.directory.membership().get(*node).is_some_and(|it| it.is_up());
        let peers: BTreeSet<_> = nodes.filter(is_up).collect();
        let ask = |node| async move { Some((node, self.ask_one(node, request).await?)) };
        let answers =
            futures::stream::iter(peers).map(ask).buffer_unordered(FAN_OUT).collect::<Vec<_>>();
        let (own, answers) = tokio::join!(self.holds(request.clone()), answers);
        Ok(answers.into_iter().flatten().chain([(self.node, own?)]).collect())
    }

    async fn ask_one(&self, node: NodeId, request: &HoldsRequest) -> Option<HoldsReply> {
        let ask = async { self.directory.session(node).await?.holds(request.clone()).await };
        timeout(ASK_WAIT, ask).await.ok()?.ok()
    }
}

fn holding(record: &Record) -> HoldsReply {
    let worker =
        record.worker.or(record.preferred).map(|node| node.0.to_vec().into()).unwrap_or_default();
    HoldsReply { task_id: record.id.to_string(), agent: record.agent.clone(), worker }
}
