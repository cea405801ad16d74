//! Posts push notifications, through the guard.

use std::time::Duration;

use a2a_mesh_actors::store::Subscription;
use a2a_mesh_actors::trace::TRACEPARENT;
use a2a_mesh_actors::webhooks::Webhooks;
use a2a_mesh_common::guard::Guard;
use a2a_mesh_common::http_client::root_cause;
use a2a_mesh_proto::{Error, Version};
use async_trait::async_trait;
use http::Method;
use http::header::{AUTHORIZATION, CONTENT_TYPE};

use crate::plugin::final_push;

pub struct HttpWebhooks {
    pub guard: Guard,
    pub timeout: Duration,
}

#[async_trait]
impl Webhooks for HttpWebhooks {
    async fn check(&self, url: &str) -> Result<(), Error> {
        self.guard.check(url).await.map(drop).map_err(|why| why.in_field("the push config's url"))
    }

    async fn post(
        &self,
        subscription: &Subscription,
        body: String,
        traceparent: Option<String>,
    ) -> Result<(), String> {
        let Subscription { config, version, .. } = subscription;
        let Some(body) = final_push(&config.id, body) else { return Ok(()) };
        let url = config.url.parse().map_err(|error| root_cause(&error))?;
        let media_type =
            if *version == Version::V1 { "application/a2a+json" } else { "application/json" };
        let mut request = (self.guard.request(Method::POST, url).map_err(|why| why.to_string())?)
            .timeout(self.timeout)
            .header(CONTENT_TYPE, media_type)
            .body(body);
        if let Some(traceparent) = traceparent {
            request = request.header(TRACEPARENT, traceparent);
        }
        if !config.token.is_empty() {
            request = request.header("x-a2a-notification-token", &config.token);
        }
        if let Some(it) = config.authentication.as_ref().filter(|it| !it.credentials.is_empty()) {
            let scheme = if it.scheme.is_empty() { "Bearer" } else { &it.scheme };
            request = request.header(AUTHORIZATION, format!("{scheme} {}", it.credentials));
        }
        let status = request.send().await.map_err(|error| root_cause(&error))?.status();
        if status.is_success() { Ok(()) } else { Err(format!("the webhook answered {status}")) }
    }
}
