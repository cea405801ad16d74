//! The calls to a model's server, and what its refusals mean.

use std::path::Path;
use std::time::Duration;

use a2a_mesh_actors::backend::Report;
use a2a_mesh_actors::memory::MemoryScope;
use a2a_mesh_client::{CallError, Credentials, Event, asked_pause, read_events};
use a2a_mesh_common::http_client::{self, redacted, root_cause};
use a2a_mesh_common::settings::ConfigError;
use futures::stream::BoxStream;
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use url::Url;

use crate::settings::ModelSettings;
use crate::{AgentConfig, credentials};

const COMPLETIONS: &str = "/chat/completions";
const LIST_WAIT: Duration = Duration::from_secs(10);
/// A router lists thousands of models, each with a description.
const MAX_LIST_BYTES: usize = 16 << 20;
const MAX_EVENT_BYTES: usize = 4 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;
/// The least that a busy server is left alone for.
const PAUSE: Duration = Duration::from_secs(1);
/// Servers share no code for a request that is longer than the model's context.
const TOO_LONG: [&str; 9] = [
    "maximum model length",
    "maximum number of tokens",
    "request too large",
    "context_length",
    "context length",
    "context_size",
    "context size",
    "context window",
    "prompt is too long",
];

/// Begins the code or the `finish_reason` of what a filter has stopped.
pub(super) const FILTERED: &str = "content_filter";

pub(super) type Events = BoxStream<'static, Result<Event, CallError>>;

pub struct ModelServer {
    base: Url,
    http: reqwest::Client,
    credentials: Credentials,
}

pub(super) enum Refusal {
    TooLong(String),
    Filtered(String),
    Other(Box<Report>),
}

impl From<Report> for Refusal {
    fn from(report: Report) -> Self {
        Self::Other(report.into())
    }
}

pub(super) fn busy(reason: String, asked: Option<Duration>) -> Report {
    Report::Busy { reason, pause: asked.unwrap_or_default().max(PAUSE) }
}

/// The words of an error, in whichever of the usual places they are.
pub(super) fn words_of(error: &Value) -> Option<&str> {
    let places = [
        &error["error"]["message"],
        &error["error"],
        &error["message"],
        &error["detail"],
        &error[0]["error"]["message"],
    ];
    places.into_iter().find_map(Value::as_str)
}

impl ModelServer {
    pub(crate) fn new(
        agent: &AgentConfig,
        folder: &Path,
        tls: &rustls::ClientConfig,
    ) -> Result<Self, ConfigError> {
        let problem =
            |why: &dyn std::fmt::Display| ConfigError(format!("agent {}: {why}", agent.name));
        let mut credentials = credentials::of(agent, folder, tls)?;
        // These servers take their key as a bearer token.
        credentials.token = credentials.api_key.take();
        // A redirect would take the key elsewhere.
        let http = http_client::builder(credentials.tls.as_ref().unwrap_or(tls))
            .redirect(reqwest::redirect::Policy::none());
        let base = ModelSettings::of(agent).map_err(|it| agent.fault(it))?.url;
        Ok(Self { base, http: http.build().map_err(|error| problem(&error))?, credentials })
    }

    /// People give the base URL, or the whole one from an example.
    fn url(&self, path: &str) -> Url {
        let base = self.base.path().trim_end_matches('/').trim_end_matches(COMPLETIONS);
        let mut url = self.base.clone();
        url.set_path(&format!("{base}{path}"));
        url
    }

    /// The names of the models that it lists. It may serve others too.
    pub async fn models(&self) -> Result<Vec<String>, String> {
        let url = self.url("/models");
        let shown = redacted(&url);
        let response = self.send(self.http.get(url).timeout(LIST_WAIT)).await;
        let response = response.map_err(|error| format!("cannot reach {shown}: {error}"))?;
        let status = response.status();
        if !status.is_success() {
            let cure = match status.as_u16() {
                401 | 403 => "; correct the agent's api_key",
                404 => "; the agent's url usually ends in /v1",
                _ => "",
            };
            return Err(format!("{shown}: {}{cure}", self.refusal(response).await.0));
        }
        let body = http_client::read(response, MAX_LIST_BYTES).await;
        let body = body.map_err(|error| format!("{shown}: {error}"))?;
        let list: Value = serde_json::from_slice(&body).map_err(|_| {
            format!("{shown} is no list of models; the agent's url usually ends in /v1")
        })?;
        let models = list["data"].as_array().or(list.as_array()).into_iter().flatten();
        Ok(models.filter_map(|it| it["id"].as_str().map(Into::into)).collect())
    }

    pub(super) async fn complete(
        &self,
        request: &Value,
        memory: &MemoryScope,
    ) -> Result<Events, Refusal> {
        let response = self.send(self.http.post(self.url(COMPLETIONS)).json(request)).await;
        let response = response.map_err(|error| match error {
            CallError::NotSent(why) => {
                Report::NotSent(format!("cannot connect to the model's server: {why}"))
            }
            error => Report::Lost(format!("the connection to the model's server broke: {error}")),
        })?;
        let (status, pause) = (response.status(), asked_pause(&response));
        if status.is_success() {
            let events = read_events(response, MAX_EVENT_BYTES, memory).await;
            return events.map_err(|error| Report::Lost(error.to_string()).into());
        }
        let (why, code) = self.refusal(response).await;
        let is_too_long =
            TOO_LONG.iter().any(|it| code.contains(it) || why.to_lowercase().contains(it));
        Err(match status.as_u16() {
            413 => Refusal::TooLong(why),
            400 | 422 | 429 if is_too_long => Refusal::TooLong(why),
            400 if code.contains(FILTERED) => Refusal::Filtered(why),
            400 | 422 => Report::Invalid(why).into(),
            // An account that has no money left is not mended by waiting.
            429 | 503 | 529 if !code.contains("insufficient_quota") => busy(why, pause).into(),
            _ => Report::Failed(why).into(),
        })
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, CallError> {
        let sent = request.headers(self.credentials.own_headers().await?).send().await;
        sent.map_err(|error| match error.is_connect() {
            true => CallError::NotSent(root_cause(&error)),
            false => CallError::Unknown(root_cause(&error)),
        })
    }

    /// The reason for a caller, and the error's code and type.
    async fn refusal(&self, response: Response) -> (String, String) {
        let status = response.status();
        let body = http_client::read(response, MAX_ERROR_BYTES).await.unwrap_or_default();
        let said = serde_json::from_slice(&body).unwrap_or_default();
        // The words of a 401 often quote a part of the key.
        let words = words_of(&said).filter(|_| status != http::StatusCode::UNAUTHORIZED);
        let words = words.map(|it| format!(": {}", self.quote(it))).unwrap_or_default();
        let code = format!("{} {}", said["error"]["code"], said["error"]["type"]);
        (format!("the model's server answered {status}{words}"), code)
    }

    /// The server's `words` as a caller may read them. A server may repeat what it was sent.
    pub(super) fn quote(&self, words: &str) -> String {
        let Credentials { token, headers, .. } = &self.credentials;
        let secrets = token.iter().chain(headers.iter().map(|it| &it.1)).map(|it| it.get());
        // A short value is a label, and would be found inside other words.
        let words = secrets
            .filter(|it| it.len() > 3)
            .fold(words.to_owned(), |words, secret| words.replace(&secret, "…"));
        format!("{words:.1000}")
    }
}
