//! What a store adds when core nodes share it.
//!
//! Each unfinished task then has a *holder*: the one node whose writes the store takes. A node holds
//! its tasks under a *lease*, which runs by the store's clock. See [`crate::lease`].

use std::time::Duration;

use a2a_mesh_proto::{NodeId, TaskId};
use async_trait::async_trait;

use super::{Store, StoreError};

/// How long a lease lasts after it was last renewed.
pub const LEASE: Duration = Duration::from_secs(6);

/// Its [`Store::active`], [`Store::overdue`], [`Store::interrupted_at`] and outbox are those of this
/// node. All else is read and deleted whichever node holds it.
#[async_trait]
pub trait SharedStore: Store {
    /// The same at every node that shares it, and never zero.
    fn id(&self) -> u64;

    /// Renews this node's lease, or takes a new one, and shares out the tasks and pushes of nodes
    /// that have none. A task goes to a node with its [backend](super::Record::needed_backend) if
    /// there is one, then or later.
    ///
    /// After an outage of the store every lease has lapsed. So a node ends no other's lease until
    /// it has itself been renewing for a whole [`LEASE`].
    async fn renew(&self, renewal: Renewal) -> Result<Standing, StoreError>;

    /// Ends this node's lease, and shares out what it holds.
    async fn leave(&self) -> Result<(), StoreError>;

    /// Those of [`Store::active`] that this node has been given, and has not written since.
    async fn given(&self) -> Result<Vec<TaskId>, StoreError>;

    /// Of those of `ids` that are stored.
    async fn holdings(&self, ids: Vec<TaskId>) -> Result<Vec<Holding>, StoreError>;

    /// The [backend](super::Record::backend) that last had a task of this conversation.
    async fn last_backend(
        &self,
        owner: &str,
        context_id: &str,
        agent: &str,
    ) -> Result<Option<String>, StoreError>;
}

#[derive(Clone, Debug, Default)]
pub struct Renewal {
    /// Those of this node's agents.
    pub backends: Vec<String>,
    /// False once the node is shutting down.
    pub takes_tasks: bool,
}

/// What a node learns when it renews its lease.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    /// Its lease had ended, so others may have its tasks.
    pub had_lapsed: bool,
    /// It has given up tasks that it lacks the backend of, or that wait for input while it stops.
    pub has_released: bool,
    /// [`SharedStore::given`] has some.
    pub has_given: bool,
    /// How many tasks of other nodes it has just shared out.
    pub shared_out: u64,
    /// The nodes that have a lease.
    pub live: Vec<NodeId>,
    /// The core nodes whose own stores have been moved into this one, and those whose have yet to be.
    pub moved: Vec<NodeId>,
    pub awaited: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Holding {
    pub task: TaskId,
    pub owner: String,
    /// Absent once the task has ended. Any node may then write it.
    pub holder: Option<NodeId>,
    /// As in its [`super::Fence`]. Sharing a task out raises the term.
    pub term: u32,
    pub sequence: u64,
}
