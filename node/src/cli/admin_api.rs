//! Calls a node's admin listener.

use std::time::Duration;

use a2a_mesh_common::data_dir::ADMIN_TOKEN_FILE;
use a2a_mesh_common::http_client::{self, redacted, root_cause};
use a2a_mesh_common::settings::read_text;
use anyhow::{Context as _, anyhow, bail};
use reqwest::{Client, RequestBuilder, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connect::{local_url, parse_url};
use crate::config::Config;

const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The listener has refused the call, for this reason.
#[derive(Debug, thiserror::Error)]
#[error("{0}; give the node's --config, or set A2A_MESH_ADMIN_TOKEN")]
pub(super) struct NeedsToken(String);

#[derive(clap::Args, Default)]
#[group(skip)]
pub(super) struct Args {
    /// The URL of the node's admin listener [default: admin.listen of the config]
    #[arg(long, env = "A2A_MESH_ADMIN", value_name = "URL")]
    pub(super) admin: Option<String>,
}

impl Args {
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        config: &Config,
        path: &str,
    ) -> anyhow::Result<T> {
        self.call(config, path, |http, url| http.get(url)).await
    }

    /// A token from the config or the data folder goes only to the config's own listener.
    fn token(&self, config: &Config) -> anyhow::Result<Option<String>> {
        Ok(match (std::env::var("A2A_MESH_ADMIN_TOKEN"), &config.admin.token) {
            (Ok(token), _) => Some(token),
            _ if self.admin.is_some() => None,
            (_, Some(secret)) => Some(secret.token(&config.folder, "admin.token")?),
            (_, None) => read_text(&config.data_dir().join(ADMIN_TOKEN_FILE)).ok(),
        })
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        config: &Config,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(config, path, |http, url| http.post(url).json(body)).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        config: &Config,
        path: &str,
        request: impl FnOnce(Client, Url) -> RequestBuilder,
    ) -> anyhow::Result<T> {
        let url = self
            .admin
            .as_deref()
            .map_or_else(|| local_url("http", config.admin.listen), parse_url)?
            .join(path)?;
        let shown = redacted(&url);
        let request = request(http_client::builder(&config.tls_client()?).build()?, url)
            .timeout(ADMIN_TIMEOUT);
        let response = self
            .token(config)?
            .iter()
            .fold(request, |request, token| request.bearer_auth(token.trim()))
            .send()
            .await;
        let response = response.map_err(|error| {
            anyhow!(
                "cannot reach {shown}: {}; start the node, or give its --config or --admin",
                root_cause(&error)
            )
        })?;
        let status = response.status();
        let body = response.json::<serde_json::Value>().await.unwrap_or_default();
        if let Some(error) = body["error"].as_str() {
            if status == 401 {
                bail!(NeedsToken(error.into()));
            }
            bail!("{error}");
        }
        T::deserialize(body)
            .ok()
            .with_context(|| format!("{shown} is no node's admin listener: it answered {status}"))
    }
}
