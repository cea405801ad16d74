//! Posts push notifications, through the guard.

use std::time::Duration;

use a2a_mesh_actors::push::{Subscription, Webhooks};
use a2a_mesh_proto::{Error, Version};
use async_trait::async_trait;
use http::Method;
use http::header::{AUTHORIZATION, CONTENT_TYPE};

use crate::frontend::final_push;
use crate::guard::Guard;
use crate::http_client::root_cause;

pub(crate) struct HttpWebhooks {
    pub(crate) guard: Guard,
    pub(crate) timeout: Duration,
}

#[async_trait]
impl Webhooks for HttpWebhooks {
    async fn check(&self, url: &str) -> Result<(), Error> {
        self.guard
            .check(url)
            .await
            .map(drop)
            .map_err(|why| Error::invalid("the push config's url", why))
    }

    async fn post(&self, subscription: &Subscription, body: String) -> Result<(), String> {
        let Subscription { config, version, .. } = subscription;
        let Some(body) = final_push(&config.id, body) else { return Ok(()) };
        let url = config.url.parse().map_err(|error| root_cause(&error))?;
        let media_type =
            if *version == Version::V1 { "application/a2a+json" } else { "application/json" };
        let mut request = (self.guard.request(Method::POST, url).map_err(|why| why.to_string())?)
            .timeout(self.timeout)
            .header(CONTENT_TYPE, media_type)
            .body(body);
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
