//! A node's store: its own, in SQLite in the data folder, or one that core nodes share in PostgreSQL.

mod headers;
mod postgres;
mod sqlite;
mod stage;

use std::sync::Arc;

use a2a_mesh_actors::store::{AnyStore, MemberStore, Record, StoreError};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::Update;
use async_trait::async_trait;
use jiff::Timestamp;

pub use self::postgres::{
    Address, AgentOfNode, ConnectError, Database, MoveError, Moved, Mover, Report,
};
pub use self::sqlite::{FolderStore, OpenError, STORE_FILE};

/// An operator is shown no event that is larger.
const SHOWN_BYTES: u32 = 256 * 1024;

/// What the rest of a node needs of either kind of store, beside what its service does.
#[async_trait]
pub trait NodeStore: MemberStore + Invites + Overview {
    fn for_service(self: Arc<Self>) -> AnyStore;

    /// Whether its writer has died. Only a restart of the node brings it back.
    fn is_dead(&self) -> bool;

    /// The last write has failed, and so would the next.
    fn is_failing(&self) -> bool;

    /// Greater than that of any earlier start, even one whose store was restored from a backup.
    async fn next_incarnation(&self) -> Result<u64, StoreError>;

    async fn note_incarnation(&self, incarnation: u64) -> Result<(), StoreError>;

    /// For the end of a run.
    async fn close(&self);
}

/// The invites that this node, or any that shares its store, has issued. Only a digest of each
/// secret is kept.
#[async_trait]
pub trait Invites {
    /// It replaces an open invite of the same name.
    async fn add_invite(&self, digest: [u8; 32], invite: StoredInvite) -> Result<(), StoreError>;

    async fn withdraw_invites(&self, name: &str) -> Result<usize, StoreError>;

    async fn invite(&self, digest: [u8; 32]) -> Result<Option<StoredInvite>, StoreError>;

    /// Gives the invite to `node`, unless another has it. Returns whether it is `node`'s.
    async fn redeem_invite(&self, digest: [u8; 32], node: NodeId) -> Result<bool, StoreError>;

    async fn invited_nodes(&self, mesh: [u8; 32], name: &str) -> Result<Vec<NodeId>, StoreError>;
}

pub struct StoredInvite {
    pub mesh: [u8; 32],
    pub name: String,
    pub agents: Vec<String>,
    pub expires: Timestamp,
    /// Who redeemed it.
    pub node: Option<NodeId>,
}

/// What an operator is shown of tasks, whoever their callers are. It never reads a large event.
#[async_trait]
pub trait Overview {
    /// The newest first. Only minted ids begin with their time.
    async fn recent(&self, limit: usize) -> Result<Vec<Summary>, StoreError>;

    async fn summary(&self, id: &str) -> Result<Option<Summary>, StoreError>;

    /// Up to `limit` of the task's events after `sequence`, in order.
    async fn steps(&self, id: &str, sequence: u64, limit: usize)
    -> Result<Vec<Stored>, StoreError>;

    async fn gauges(&self) -> Gauges;
}

pub struct Summary {
    pub record: Record,
    pub state: TaskState,
    pub updated: Timestamp,
    pub first: Stored,
}

/// When an event was stored, and the event unless it is large.
pub type Stored = (Timestamp, Option<Update>);

/// Each is absent if the store cannot say, or has no such thing.
#[derive(Default)]
pub struct Gauges {
    /// The webhooks that this node has something to deliver to.
    pub outbox: Option<u64>,
    /// The tasks that this node holds, and lacks the backend of.
    pub stranded: Option<u64>,
    pub pool: Option<PoolGauges>,
}

/// Of the connections for reading.
pub struct PoolGauges {
    pub busy: usize,
    pub idle: usize,
    /// Reads that wait for one.
    pub waiting: usize,
}

/// Both stores' integers are signed. No count or sequence number comes near the difference.
fn int(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
