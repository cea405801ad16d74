//! What the task service needs from storage.

use std::sync::Arc;

use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::wire::HoldsReply;
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use async_trait::async_trait;
use jiff::Timestamp;

use crate::push::{Outbox, Subscription};
use crate::task::Record;

#[async_trait]
pub trait Store: Outbox + 'static {
    /// Returns once all of `write` is synced, or none of it is stored. It may be repeated.
    async fn commit(&self, write: Write) -> Result<(), StoreError>;

    /// A task's record and its whole log, as of one moment.
    async fn load(&self, id: &TaskId) -> Result<Option<(Record, Vec<Event>)>, StoreError>;

    /// Some of the events after `sequence`, in order. Empty only when there is none.
    async fn events_after(&self, id: &TaskId, sequence: u64) -> Result<Vec<Event>, StoreError>;

    /// The latest of `owner`'s tasks that fits.
    async fn find(&self, owner: String, lookup: Lookup) -> Result<Option<Record>, StoreError>;

    /// The latest that fit.
    async fn names(&self, lookup: NameLookup) -> Result<Option<Names>, StoreError>;

    /// Deletes up to `limit` [`Names`] that were stored before `cutoff`, and counts them.
    async fn forget_names(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError>;

    /// Remembers another node's task under `subject`, until [`Self::purge`] reaches this moment.
    async fn witness(
        &self,
        owner: String,
        subject: String,
        held: HoldsReply,
    ) -> Result<(), StoreError>;

    async fn witnessed(
        &self,
        owner: String,
        subject: String,
    ) -> Result<Option<HoldsReply>, StoreError>;

    /// The tasks that match, last updated first, and how many do on all pages together.
    async fn list(&self, query: Query) -> Result<(Vec<(Timestamp, TaskId)>, u32), StoreError>;

    /// The tasks in [`Stage::Active`], oldest first.
    async fn active(&self) -> Result<Vec<TaskId>, StoreError>;

    /// Up to `limit` tasks in [`Stage::Interrupted`] whose deadline has come.
    async fn overdue(&self, now: Timestamp, limit: usize) -> Result<Vec<TaskId>, StoreError>;

    /// The tasks in [`Stage::Interrupted`] that one of `workers` holds.
    async fn interrupted_at(&self, workers: Vec<NodeId>) -> Result<Vec<TaskId>, StoreError>;

    /// Deletes up to `limit` tasks that [`Stage::Ended`] before `cutoff`, and counts them.
    async fn purge(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError>;
}

#[derive(Clone, Debug)]
pub struct Write {
    pub id: TaskId,
    /// Absent when only output was added.
    pub head: Option<Head>,
    pub events: Arc<[Event]>,
    /// The task's stored events are void, and these take their place.
    pub replaces: bool,
    /// A push config to add. One that replaces another keeps the other's cursor.
    pub push: Option<Subscription>,
    pub names: Option<Names>,
}

/// What an agent here calls a task and its conversation. It outlasts the task.
#[derive(Clone, Debug, PartialEq)]
pub struct Names {
    pub task: TaskId,
    pub owner: String,
    pub agent: String,
    pub context_id: String,
    /// Either may be empty.
    pub agents_task: String,
    pub agents_context: String,
}

#[derive(Clone, Debug)]
pub enum NameLookup {
    Task(TaskId),
    /// Only names that have the agent's context.
    Conversation {
        owner: String,
        context_id: String,
        agents: Vec<String>,
    },
    AgentsTask {
        agent: String,
        id: String,
    },
}

#[derive(Clone, Debug)]
pub struct Query {
    pub owner: String,
    pub agents: Option<Vec<String>>,
    pub holder: Holder,
    pub context_id: Option<String>,
    pub state: Option<TaskState>,
    /// The earliest update to include.
    pub since: Option<Timestamp>,
    /// The last task of the previous page.
    pub before: Option<(Timestamp, TaskId)>,
    pub limit: usize,
}

#[derive(Clone, Debug)]
pub enum Lookup {
    /// Only a task that has, or has been given, a replica.
    Conversation {
        context_id: String,
        agents: Vec<String>,
    },
    Key(String),
}

/// Picks tasks by [`Head::holder`], so that nodes can list a set of tasks between them.
#[derive(Clone, Debug)]
pub enum Holder {
    Only(NodeId),
    Except(Vec<NodeId>),
}

/// A task's record, with the facts that the store indexes.
#[derive(Clone, Debug)]
pub struct Head {
    pub record: Record,
    pub state: TaskState,
    /// The worker, once it has begun the task.
    pub holder: Option<NodeId>,
    /// This is a worker's copy of a turn that it gave back, which no list or lookup may find.
    pub is_void: bool,
    /// When the status last changed.
    pub updated: Timestamp,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Needs an actor.
    Active,
    /// Needs none until its caller answers or its deadline comes.
    Interrupted { deadline: Timestamp },
    /// May be deleted a time-to-live after `at`.
    Ended { at: Timestamp },
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the disk is full")]
    Full,
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    #[error("{0}")]
    Failed(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = match error {
            StoreError::Damaged(_) => ErrorKind::Internal,
            StoreError::Full | StoreError::Failed(_) => ErrorKind::Unavailable,
        };
        kind.because(format_args!("the node's store failed: {error}"))
    }
}
