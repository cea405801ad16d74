//! The callers' webhooks. Each task has its own, whose URL ends in the number of its order.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::store::Subscription;
use a2a_mesh_actors::webhooks::Webhooks;
use a2a_mesh_proto::Error;
use a2a_mesh_proto::a2a::Item;
use async_trait::async_trait;
use rand::RngExt;

use super::World;
use crate::kernel;
use crate::plan::Effect;

const BASE: &str = "https://hooks.example/";
/// Each way.
const HOP: Duration = Duration::from_millis(5);

pub(super) fn url(order: usize) -> String {
    format!("{BASE}{order}")
}

/// As one node reaches them.
pub(super) struct Receivers {
    pub(super) world: Arc<World>,
    pub(super) host: usize,
}

#[async_trait]
impl Webhooks for Receivers {
    async fn check(&self, _: &str) -> Result<(), Error> {
        Ok(())
    }

    async fn post(
        &self,
        subscription: &Subscription,
        body: String,
        _: Option<String>,
    ) -> Result<(), String> {
        kernel::sleep(HOP).await;
        let fails = |effect: &Effect| matches!(effect, Effect::FailingWebhook(rate) if kernel::draw(|dice| dice.random_bool(*rate)));
        if self.world.effects_on(self.host).iter().any(fails) {
            return Err("the webhook answered 503".into());
        }
        let order = subscription.config.url.strip_prefix(BASE).and_then(|it| it.parse().ok());
        let item: Item = serde_json::from_str(&body).map_err(|error| error.to_string())?;
        self.world
            .pushed
            .lock()
            .entry(order.ok_or("no such webhook")?)
            .or_default()
            .extend(item.state());
        kernel::sleep(HOP).await;
        Ok(())
    }
}
