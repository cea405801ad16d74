//! What budgets need of a store.

use std::time::Duration;

use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::wire::Spent;
use async_trait::async_trait;

use crate::store::StoreError;

/// For so long a task that is charged and not stored counts as unfinished. Its node may have died.
pub const UNSTORED: Duration = Duration::from_secs(30);

/// What one budget counts for one caller, or for all of its callers together.
#[derive(Clone, Debug)]
pub struct Account {
    pub name: String,
    /// The end of the period, in milliseconds since 1970.
    pub until: i64,
    pub most: Spent,
}

#[async_trait]
pub trait Ledger: Send + Sync + 'static {
    /// Counts `ahead` too, each task once.
    async fn spent(
        &self,
        account: &str,
        until: i64,
        ahead: Vec<TaskId>,
    ) -> Result<Spent, StoreError>;

    /// Charges `task` to all of `accounts`, or to none if one has no room. Returns which.
    async fn charge(&self, task: &TaskId, accounts: &[Account]) -> Result<bool, StoreError>;

    /// Takes the charge back, unless the task is stored.
    async fn refund(&self, task: &TaskId, accounts: &[Account]) -> Result<(), StoreError>;

    /// Forgets the tasks that have ended, and the periods that were over at `before`.
    async fn sweep(&self, before: i64) -> Result<(), StoreError>;
}
