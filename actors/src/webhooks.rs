//! What push delivery needs from whatever calls webhooks.

use a2a_mesh_proto::Error;
use async_trait::async_trait;

use crate::store::Subscription;

#[async_trait]
pub trait Webhooks: Send + Sync + 'static {
    /// Whether a caller may register `url`.
    async fn check(&self, url: &str) -> Result<(), Error>;
    async fn post(
        &self,
        subscription: &Subscription,
        body: String,
        traceparent: Option<String>,
    ) -> Result<(), String>;
}
