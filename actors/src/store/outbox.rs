//! The part of the store that holds push configs.
//!
//! The outbox is each config's cursor into its task's event log, so it is as durable as the log and
//! holds no second copy of it.

use a2a_mesh_proto::a2a::PushConfig;
use a2a_mesh_proto::{TaskId, Version};
use async_trait::async_trait;
use jiff::Timestamp;

use super::StoreError;

/// [`super::Store::commit`] adds configs, and makes a task's configs due whenever it adds events.
#[async_trait]
pub trait Outbox: Send + Sync {
    /// Ordered by id.
    async fn subscriptions(&self, task: &TaskId) -> Result<Vec<Subscription>, StoreError>;

    async fn unsubscribe(&self, task: &TaskId, id: &str) -> Result<(), StoreError>;

    /// Up to `limit` subscriptions that have events to deliver, the soonest due first. It leaves out
    /// those of each owner in `except`, or only those for the host that is given beside the owner.
    async fn due(
        &self,
        limit: usize,
        except: Vec<(String, Option<String>)>,
    ) -> Result<Vec<Due>, StoreError>;

    /// Returns when a commit has made something due since this last returned.
    async fn became_due(&self);

    /// Saves the cursor and the failures. If events remain, they are due at `retry`.
    async fn advance(
        &self,
        subscription: &Subscription,
        retry: Timestamp,
    ) -> Result<(), StoreError>;
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub config: PushConfig,
    /// The registrant's, which the payloads are written in.
    pub version: Version,
    /// The last event that was delivered or dropped.
    pub cursor: u64,
    pub failures: u32,
}

#[derive(Debug)]
pub struct Due {
    pub at: Timestamp,
    pub owner: String,
    pub host: String,
    pub subscription: Subscription,
}
