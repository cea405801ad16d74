//! What the task service needs from whatever drives an agent.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::a2a::{AgentCard, Artifact, Message, TaskState};
use a2a_mesh_proto::event::{Chunk, Turn};
use a2a_mesh_proto::json::Object;
use async_trait::async_trait;
use futures::stream::BoxStream;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

/// A backend does nothing until its reports are polled, and lets go when they are dropped.
pub type Reports = BoxStream<'static, Report>;

#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Hands `turn` to the agent, at most once, and reports up to the end of the turn.
    fn run(&self, job: Job, turn: Turn) -> Reports;

    /// Reports on the work that `job.handle` names, and hands the agent nothing.
    fn reattach(&self, job: Job) -> Reports;

    /// The agent's description of itself, or the reason why it could not take a turn now.
    async fn probe(&self) -> Result<AgentCard, String>;
}

#[derive(Clone, Debug)]
pub struct Job {
    pub task: TaskId,
    pub owner: String,
    /// The conversation's name in the backend. See [`backend_context`].
    pub context: String,
    /// The last [`Report::Attached`] of this task, from this turn or an earlier one.
    pub handle: Option<String>,
    /// Counts the task's turns from 1.
    pub turn: u32,
    /// The turn comes from another node, whose checks this one cannot vouch for.
    pub is_handed: bool,
    /// The [delegation chain](crate::chain), which ends with this agent. Empty for a reattachment.
    pub chain: Vec<String>,
    /// The time until the turn's deadline.
    pub remaining: Duration,
    /// Notified once for each request to stop the work.
    pub stop: Arc<Notify>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// The agent has the turn, and this finds the work again after a restart.
    Attached(String),
    Status {
        state: TaskState,
        message: Option<Message>,
        metadata: Option<Object>,
    },
    Chunk(Chunk),
    /// All output so far. Callers are sent what is new in it.
    Snapshot {
        artifacts: Vec<Artifact>,
        metadata: Option<Object>,
    },
    /// The agent answered with a message and no task.
    Reply(Message),
    CancelRefused(String),
    /// The agent provably did not get the turn.
    NotSent(String),
    /// The agent refused the request as it was written, which is no fault of the agent's.
    Invalid(String),
    Failed(String),
    /// The turn may or may not have run, and there is no way to find out.
    Lost(String),
}

impl Report {
    pub fn state(state: TaskState) -> Self {
        Self::Status { state, message: None, metadata: None }
    }
}

/// Names a conversation in a backend, so that callers who pick the same `contextId` never share
/// one. It is shaped as a UUID, which some agents insist on.
///
/// Agents keep history under this name: a change here would cut off every conversation.
pub(crate) fn backend_context(owner: &str, context_id: &str) -> String {
    let mut hash = Sha256::digest(format!("a2a-mesh context\0{owner}\0{context_id}"));
    hash[6] = 0x80 | (hash[6] & 0x0f);
    hash[8] = 0x80 | (hash[8] & 0x3f);
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&hash[group])).join("-")
}

#[cfg(test)]
mod tests {
    #[test]
    fn backend_contexts_never_change() {
        assert_eq!(super::backend_context("ci", "c"), "239944ec-61bb-88e2-a6c8-0fa742f2093f");
    }
}
