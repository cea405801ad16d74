//! What a node stores about a task beside its events.
//!
//! The serde form is part of the store's format: add optional fields, and rename none.

use std::collections::BTreeMap;
use std::time::Duration;

use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::json::Object;
use a2a_mesh_proto::wire::Signed;
use a2a_mesh_proto::{NodeId, TaskId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::answers::{AnswerId, Proposal};

/// Begins a `contextId` that a node has made. Its agent is sent none, and makes its own.
const MINTED: &str = "conv-";
/// Began one in format 1. Agents know those conversations by a hash, as if the caller had chosen it.
const MINTED_AND_HASHED: &str = "ctx-";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: TaskId,
    pub context_id: String,
    pub owner: String,
    /// The owner's, as of the latest turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    pub agent: String,
    pub home: NodeId,
    /// Set when the first turn is handed. Later turns go to the same node, whose agent has the task.
    pub worker: Option<NodeId>,
    /// Counts turns from 1.
    pub turn: u32,
    /// Of the actor that writes the task. The store keeps it apart: see [`super::Fence`].
    #[serde(skip)]
    pub term: u32,
    /// In a shared store: the node whose writes it takes, which for an ended task is whichever
    /// reads it. The store keeps it apart, so [`Self::home`] is the one that last wrote the task.
    #[serde(skip)]
    pub holder: Option<NodeId>,
    pub phase: Phase,
    /// By this node's clock: the end of the turn, or of the wait for input.
    pub deadline: Timestamp,
    /// How long an interrupted task waits for its caller. The home decides it for both copies.
    pub input_wait: Duration,
    /// How long the latest turn was given. An agent that goes on by itself gets as long again.
    #[serde(default)]
    pub allowance: Duration,
    /// A cancel has been asked for and not yet answered.
    pub cancel: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cancel_metadata: Option<Object>,
    /// Those of the latest turn that go on to the agent. They may be credentials, so they are in no
    /// event: the store keeps them apart and sealed, until the task has ended.
    #[serde(skip)]
    pub headers: BTreeMap<String, String>,
    /// The backend's name for the work.
    pub handle: Option<String>,
    /// The digest by which a retry of the send finds this task.
    pub key: Option<String>,
    /// With a key from the header: what that send said, and where it was sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    /// The first turn may still be taken back with an unknown outcome, because the replica that
    /// has it is idempotent. A worker shows its copy to nobody until the home says otherwise.
    #[serde(rename = "is_idempotent")]
    pub is_provisional: bool,
    /// How often the first turn has been taken back from a worker.
    pub retries: u32,
    /// The replica that the first turn is offered to first.
    pub preferred: Option<NodeId>,
    /// Set if that replica has the conversation. No other gets the turn before this time.
    pub bound_until: Option<Timestamp>,
    /// At the home: where other nodes would now look for the task, and for its conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placed: Option<Placed>,
    /// At the home: an answer that the worker has not taken yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<Proposal>,
    /// At the home: the answers that the task has gone on without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_taken: Vec<AnswerId>,
    /// At a worker: what the home has said of itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handed: Option<Handed>,
    /// In a shared store: the [backend](crate::agent::AgentSettings::backend) that has begun the
    /// task, or the one that `is_private`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub backend: String,
    /// Its agent is not shared, so no other of that name may have it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
    /// Its holder has taken it over, and lacks the backend that it needs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stranded: bool,
    /// At the home: the store that the worker shares with other nodes, which may take its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker_store: Option<u64>,
    /// At the home: more than one of those nodes has been sent the turn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_redirected: bool,
    /// It was unfinished in a backup that has been restored.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_restored: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    /// As a tenant.
    pub target: String,
    pub digest: String,
}

/// The last [entry](super::Entry) of a place that the task has written or relied on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placed {
    pub worker: NodeId,
    pub version: u64,
    /// The task has an entry of its own, since its id does not name its worker.
    pub has_pointer: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Handed {
    pub term: u32,
    pub max_task_bytes: usize,
    /// The body and the signature of the home's hand-over. Empty on a core node.
    #[serde(with = "hex")]
    body: Vec<u8>,
    #[serde(with = "hex")]
    signature: Vec<u8>,
}

impl Handed {
    pub fn new(term: u32, max_task_bytes: usize, proof: Signed) -> Self {
        Self { term, max_task_bytes, body: proof.body.into(), signature: proof.signature.into() }
    }

    pub fn proof(&self) -> Signed {
        Signed { body: self.body.clone().into(), signature: self.signature.clone().into() }
    }
}

impl Record {
    /// A task with no turn yet.
    pub fn new(id: TaskId, home: NodeId, owner: String, agent: String, context_id: String) -> Self {
        Self {
            id,
            context_id,
            owner,
            groups: Vec::new(),
            agent,
            home,
            worker: None,
            turn: 0,
            term: 0,
            holder: None,
            phase: Phase::Idle,
            deadline: Timestamp::MAX,
            input_wait: Duration::ZERO,
            allowance: Duration::ZERO,
            cancel: false,
            cancel_metadata: None,
            headers: BTreeMap::new(),
            handle: None,
            key: None,
            content: None,
            is_provisional: false,
            retries: 0,
            preferred: None,
            bound_until: None,
            placed: None,
            proposal: None,
            not_taken: Vec::new(),
            handed: None,
            backend: String::new(),
            is_private: false,
            is_stranded: false,
            worker_store: None,
            was_redirected: false,
            is_restored: false,
        }
    }

    pub fn who(&self) -> Who<'_> {
        Who { name: &self.owner, groups: &self.groups }
    }

    /// Whether this, as `node` has read it, is a worker's copy. Nodes that share a store are one home.
    pub fn is_copy(&self, node: NodeId) -> bool {
        if self.holder.is_some() { self.handed.is_some() } else { self.home != node }
    }

    /// Whether `node` may not write the task, since another that shares its store holds it.
    pub(crate) fn is_held_elsewhere(&self, node: NodeId) -> bool {
        self.holder.is_some_and(|holder| holder != node)
    }

    /// The backend without which no node that shares the store can go on with the task.
    pub fn needed_backend(&self) -> Option<&str> {
        let has_begun_here = self.handed.is_some() || self.worker == Some(self.home);
        Some(&*self.backend).filter(|it| !it.is_empty() && (has_begun_here || self.is_private))
    }

    pub(crate) fn minted_context(id: &TaskId) -> String {
        format!("{MINTED}{id}")
    }

    pub fn task_of_minted_context(context_id: &str) -> Option<TaskId> {
        [MINTED, MINTED_AND_HASHED]
            .iter()
            .find_map(|it| context_id.strip_prefix(it))
            .map(Into::into)
    }

    pub fn has_minted_context(&self) -> bool {
        Self::task_of_minted_context(&self.context_id).is_some_and(|first| first == self.id)
    }

    /// The task that began the conversation, if it is one whose context the agent makes.
    pub(crate) fn first_of_agents_context(&self) -> Option<TaskId> {
        Some(TaskId::from(self.context_id.strip_prefix(MINTED)?))
            .filter(|it| it.minted_at().is_some())
    }

    pub(crate) fn conversation(&self) -> String {
        conversation(&self.owner, &self.context_id)
    }
}

pub(crate) fn conversation(owner: &str, context_id: &str) -> String {
    format!("{owner}\0{context_id}")
}

/// Where the current turn is. Each phase is synced before the act that it permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Given to nobody yet. At a home with another node for its worker, only a first turn is.
    Queued,
    /// The worker, another node, may have it. `confirmed` once it has sent an event.
    Handed { confirmed: bool },
    /// This node's agent may have it. `attached` once the handle is known to lead to this turn.
    Running { attached: bool },
    /// The task is `auth-required`, and its agent may go on at any time. The worker listens to the
    /// agent, and the home to the worker.
    Watching,
    /// Nothing is in flight: the task is interrupted or terminal.
    Idle,
}

#[cfg(test)]
impl Record {
    /// A task whose first turn is queued.
    pub(crate) fn example() -> Self {
        let record = Self::new(
            "task".into(),
            NodeId([1; 32]),
            "ci".into(),
            "coder".into(),
            "context".into(),
        );
        Self { turn: 1, phase: Phase::Queued, ..record }
    }
}
