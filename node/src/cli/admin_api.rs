//! Calls a node's admin listener.

use std::time::Duration;

use a2a_mesh_admin::UNANSWERED;
use a2a_mesh_common::data_dir::ADMIN_TOKEN_FILE;
use a2a_mesh_common::http_client::{self, redacted, root_cause};
use a2a_mesh_common::settings::read_text;
use anyhow::{Context as _, bail};
use reqwest::{Client, RequestBuilder, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connect::{local_url, parse_url};
use super::output::note;
use crate::config::Config;

const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// A cancel and `doctor` wait for agents.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(90);

/// Nothing answers at the listener's address.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach {0}: {1}; start the node, or give its --config or --admin")]
pub(super) struct Unreachable(String, String);

/// The listener has refused the call, for this reason.
#[derive(Debug, thiserror::Error)]
#[error("{0}; give the node's --config, or set A2A_MESH_ADMIN_TOKEN")]
pub(super) struct NeedsToken(String);

#[must_use]
pub(super) struct Unanswered(pub(super) Option<String>);

impl Unanswered {
    /// `what` is that which may be missing.
    pub(super) fn note(&self, what: &str) {
        self.0.iter().for_each(|names| {
            note(format_args!("{what} may be missing, since these nodes did not answer: {names}"))
        });
    }
}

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
        Ok(self.call(config, path, |http, url| http.get(url).timeout(READ_TIMEOUT)).await?.0)
    }

    /// A list that several nodes make up, and the names of those whose part it lacks.
    pub(super) async fn gather<T: DeserializeOwned>(
        &self,
        config: &Config,
        path: &str,
        query: &impl Serialize,
    ) -> anyhow::Result<(Vec<T>, Unanswered)> {
        self.call(config, path, |http, url| http.get(url).query(query).timeout(READ_TIMEOUT)).await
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
        Ok(self.post_to_many(config, path, body).await?.0)
    }

    pub(super) async fn post_to_many<T: DeserializeOwned>(
        &self,
        config: &Config,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<(T, Unanswered)> {
        self.call(config, path, |http, url| http.post(url).json(body).timeout(CHANGE_TIMEOUT)).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        config: &Config,
        path: &str,
        request: impl FnOnce(Client, Url) -> RequestBuilder,
    ) -> anyhow::Result<(T, Unanswered)> {
        let url = self
            .admin
            .as_deref()
            .map_or_else(|| local_url("http", config.admin.listen), parse_url)?
            .join(path)?;
        let shown = redacted(&url);
        let request = request(http_client::builder(&config.tls_client()?).build()?, url);
        let response = self
            .token(config)?
            .iter()
            .fold(request, |request, token| request.bearer_auth(token.trim()))
            .send()
            .await;
        let response =
            response.map_err(|error| Unreachable(shown.to_string(), root_cause(&error)))?;
        let unanswered = response.headers().get(UNANSWERED).and_then(|it| it.to_str().ok());
        let unanswered = Unanswered(unanswered.map(Into::into));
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
            .map(|answer| (answer, unanswered))
            .with_context(|| format!("{shown} is no node's admin listener: it answered {status}"))
    }
}
