//! What is stored of a task, what the service needs from storage, and the ways to read it.
//!
//! A task is a [`Record`] and a log of events. A [`View`] is the sum of those events.

pub(crate) mod answers;
mod earlier;
mod entries;
pub(crate) mod feed;
mod members;
mod merge;
mod outbox;
pub(crate) mod reading;
mod record;
mod shared;
pub(crate) mod view;

use std::sync::Arc;

use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::{Event, Turn, Update};
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::answers::Proposal;
pub use self::earlier::{Conversation, Earlier};
pub use self::entries::{Entries, Entry, Share, Subject};
pub use self::members::MemberStore;
pub use self::merge::WholeTask;
pub use self::outbox::{Due, Outbox, Subscription};
pub(crate) use self::record::conversation;
pub use self::record::{Content, Handed, Phase, Placed, Record};
pub use self::shared::{Holding, LEASE, Renewal, SharedStore, Standing};
pub use self::view::{MOVED, View};

/// A node's store, with what its kind adds.
#[derive(Clone)]
pub enum AnyStore {
    Own(Arc<dyn Entries>),
    Shared(Arc<dyn SharedStore>),
}

impl AnyStore {
    pub fn tasks(&self) -> Arc<dyn Store> {
        match self {
            Self::Own(store) => store.clone(),
            Self::Shared(store) => store.clone(),
        }
    }

    /// Zero unless it is shared.
    pub fn id(&self) -> u64 {
        if let Self::Shared(store) = self { store.id() } else { 0 }
    }
}

#[async_trait]
pub trait Store: Outbox + 'static {
    /// Returns once all of `write` is synced, or none of it is stored. After
    /// [`StoreError::InDoubt`] it may be either, and making the same write again tells which.
    async fn commit(&self, write: Write) -> Result<(), StoreError>;

    /// A task as of one moment. Its view is the last [`Head::outline`], or else a new one, with the
    /// later events applied.
    async fn load(&self, id: &TaskId) -> Result<Option<(Record, View)>, StoreError>;

    /// Applies the events of `span` to `view`, off the async threads. Absent if there is no such task.
    async fn replay(&self, id: &TaskId, span: Span, view: View)
    -> Result<Option<View>, StoreError>;

    /// As many of the events after `sequence` as are stored in `max_bytes`.
    async fn events_after(
        &self,
        id: &TaskId,
        sequence: u64,
        max_bytes: usize,
    ) -> Result<Page, StoreError>;

    /// The turn of [`Record::proposal`].
    async fn proposal(&self, id: &TaskId) -> Result<Option<Turn>, StoreError>;

    /// The task of `owner` that has this [`Record::key`].
    async fn find(&self, owner: String, key: String) -> Result<Option<Record>, StoreError>;

    /// Those of `ids` that are stored.
    async fn stored(&self, ids: Vec<TaskId>) -> Result<Vec<TaskId>, StoreError>;

    async fn entries(&self, subject: Subject) -> Result<Vec<Entry>, StoreError>;

    /// Deletes up to `limit` places that were stored before `cutoff`, and counts them.
    async fn forget_places(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError>;

    /// The latest that fit.
    async fn names(&self, lookup: NameLookup) -> Result<Option<Names>, StoreError>;

    /// Deletes up to `limit` [`Names`] that were stored before `cutoff`, and counts them.
    async fn forget_names(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError>;

    /// The tasks that match, last updated first, and how many do on all pages together.
    async fn list(&self, query: Query) -> Result<(Vec<(Timestamp, TaskId)>, u32), StoreError>;

    /// The tasks in [`Stage::Active`], oldest first.
    async fn active(&self) -> Result<Vec<TaskId>, StoreError>;

    /// Up to `limit` tasks in [`Stage::Interrupted`] whose deadline has come.
    async fn overdue(&self, now: Timestamp, limit: usize) -> Result<Vec<TaskId>, StoreError>;

    /// The tasks in [`Stage::Interrupted`] that this node is the home of, and one of `workers` has.
    async fn interrupted_at(&self, workers: Vec<NodeId>) -> Result<Vec<TaskId>, StoreError>;

    /// Deletes up to `limit` tasks that [`Stage::Ended`] before `cutoff`, and counts them.
    async fn purge(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError>;

    /// Gives the system back the disk space that deleted tasks have left.
    async fn shrink(&self) -> Result<(), StoreError>;
}

/// The events after one sequence, up to another.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub after: u64,
    pub until: u64,
    /// Whether the chunks are wanted, and all the others.
    pub output: bool,
    pub said: bool,
}

impl Span {
    pub fn has(&self, Event { id, update }: &Event) -> bool {
        let is_wanted = if let Update::Artifact(_) = **update { self.output } else { self.said };
        is_wanted && self.after < id.sequence && id.sequence <= self.until
    }
}

#[derive(Debug, Default)]
pub struct Page {
    /// Each with when it was stored.
    pub events: Vec<(Timestamp, Event)>,
    /// The stored size of the first event that did not fit. Zero if there is none.
    pub next_bytes: usize,
}

#[derive(Clone, Debug)]
pub struct Write {
    pub id: TaskId,
    /// Absent only for a write with nothing but a push config.
    pub fence: Option<Fence>,
    /// Absent when only output was added.
    pub head: Option<Head>,
    pub events: Arc<[Event]>,
    /// The task's stored events are void, and these take their place.
    pub replaces: bool,
    /// A push config to add. One that replaces another keeps the other's cursor.
    pub push: Option<Subscription>,
    pub names: Option<Names>,
    /// The turn of a new proposal. One that is stored goes when the head has no proposal.
    pub proposal: Option<Arc<Turn>>,
    pub entries: Vec<Entry>,
    /// The task's claim, if its keepers have it already. Should they be lost, it is copied from here.
    pub sent_claim: Option<Entry>,
}

impl Write {
    /// A write that changes nothing.
    pub fn new(id: TaskId) -> Self {
        Self {
            id,
            fence: None,
            head: None,
            events: Arc::default(),
            replaces: false,
            push: None,
            names: None,
            proposal: None,
            entries: Vec::new(),
            sent_claim: None,
        }
    }
}

/// What a writer takes the stored task to be. If it is wrong, the write is [`StoreError::Stale`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fence {
    /// The writer's, which must be no lower than the last writer's. It is stored.
    pub term: u32,
    /// Of the last stored event. Zero for a task that is not stored yet.
    pub sequence: u64,
    /// Rises with each write of a term. By it a shared store knows a write that is made again, and
    /// one that has been overtaken on its way.
    pub serial: u64,
}

/// What an agent here calls a task and its conversation. It outlasts the task. The serde form is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    pub context_id: Option<String>,
    /// Also finds the copies of other homes' tasks. It needs a `context_id`.
    pub with_copies: bool,
    pub state: Option<TaskState>,
    /// The earliest update to include.
    pub since: Option<Timestamp>,
    /// The last task of the previous page.
    pub before: Option<(Timestamp, TaskId)>,
    pub limit: usize,
}

/// A task's record, with the facts that the store indexes.
#[derive(Clone, Debug)]
pub struct Head {
    pub record: Record,
    /// Of a large task, with this write's events applied.
    pub outline: Option<View>,
    pub state: TaskState,
    /// This node is not the task's home.
    pub is_copy: bool,
    /// This is a worker's copy of a turn that it gave back, which no list or lookup may find.
    pub is_void: bool,
    /// When the status last changed, by the time of day. All other times are by the steady clock.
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
    #[error("another writer has changed the task")]
    Stale,
    /// Only a shared store says this, and the next.
    #[error("another task has the key")]
    KeyTaken,
    #[error("it may or may not have stored the change: {0}")]
    InDoubt(String),
    #[error("stored data is damaged: {0}")]
    Damaged(String),
    #[error("{0}")]
    Failed(String),
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        let kind = match error {
            StoreError::Damaged(_) => ErrorKind::Internal,
            _ => ErrorKind::Unavailable,
        };
        kind.because(format_args!("the node's store failed: {error}"))
    }
}
