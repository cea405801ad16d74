//! A node's store: its own, in SQLite in the data folder, or one that core nodes share in PostgreSQL.

mod headers;
mod overview;
mod postgres;
mod sqlite;
mod stage;

use std::sync::Arc;

use a2a_mesh_actors::budgets::Ledger;
use a2a_mesh_actors::store::{AnyStore, MemberStore, StoreError};
use a2a_mesh_common::bulky::bulky;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::event::Event;
use async_trait::async_trait;
use jiff::Timestamp;

pub use self::overview::{Copies, Count, Gauges, Overview, PoolGauges, Search, Stored, Summary};
pub use self::postgres::{
    Address, AgentOfNode, ConnectError, Database, MoveError, Moved, Mover, Report,
};
pub use self::sqlite::{FolderStore, OpenError, STORE_FILE};

/// What the rest of a node needs of either kind of store, beside what its service does.
#[async_trait]
pub trait NodeStore: MemberStore + Invites + Ledger + Overview {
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

    /// Spends one use of the invite `digest`, and stores `redeemed` under `own_digest`. Does neither,
    /// and says so, if no use is left or that digest is taken.
    async fn enrol(
        &self,
        digest: [u8; 32],
        own_digest: [u8; 32],
        redeemed: StoredInvite,
    ) -> Result<bool, StoreError>;

    /// All of one mesh, open or redeemed.
    async fn invites(&self, mesh: [u8; 32]) -> Result<Vec<StoredInvite>, StoreError>;
}

#[derive(Clone)]
pub struct StoredInvite {
    pub mesh: [u8; 32],
    pub name: String,
    pub agents: Vec<String>,
    pub expires: Timestamp,
    /// Who redeemed it.
    pub node: Option<NodeId>,
    /// Of an invite for several nodes: how many it still admits. Each then gets one of its own.
    pub uses: Option<u32>,
}

/// Both stores' integers are signed. No count or sequence number comes near the difference.
fn int(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Has `events` encoded now, so that the one writer need not.
fn encode(events: &[Event]) {
    let bytes = events.iter().map(|it| it.update.size()).sum();
    bulky(bytes, || events.iter().for_each(|it| _ = it.update.json()));
}
