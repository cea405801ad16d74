//! The credentials of an `a2a` agent, and the assertion that tells it who is calling.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use a2a_mesh_actors::backend::Job;
use a2a_mesh_client::{Credentials, OAuth, OAuthSettings, User};
use a2a_mesh_common::settings::names::is_http;
use a2a_mesh_common::settings::{ConfigError, LiveSecret, Secret};
use a2a_mesh_common::signer::Signer;
use a2a_mesh_common::{tls, web_page};
use a2a_mesh_proto::TaskId;
use http::HeaderName;
use jiff::Timestamp;
use serde::Serialize;

use crate::AgentConfig;
use crate::settings::OAuthConfig;

/// An assertion is made for each call, and its life allows for the two machines' clocks.
const ASSERTION_SECONDS: i64 = 120;
/// The starts of the names of the headers that a node writes itself.
const OWN_HEADERS: [&str; 7] =
    ["content-", "transfer-encoding", "connection", "accept", "a2a-", "grpc-", "traceparent"];

pub(super) fn of(
    agent: &AgentConfig,
    folder: &Path,
    base: &rustls::ClientConfig,
) -> Result<Credentials, ConfigError> {
    let about = |key: &str| format!("the {key} of agent {}", agent.name);
    let live =
        |secret: &Secret, key: &str| LiveSecret::new(secret, Secret::token, folder, about(key));
    let optional =
        |secret: &Option<Secret>, key| secret.as_ref().map(|it| live(it, key)).transpose();
    let certificate =
        agent.client_cert.as_ref().map(|own| tls::with_certificate(base, folder, own));
    let tls = certificate.transpose().map_err(|error| error.about(&about("client_cert")))?;

    let mut taken = BTreeSet::new();
    taken.extend(
        (agent.token.is_some() || agent.oauth.is_some()).then(|| "authorization".to_owned()),
    );
    taken.extend(agent.api_key.as_ref().map(|_| "x-api-key".to_owned()));
    let mut headers = Vec::new();
    for (given, value) in &agent.headers {
        let key = format!("header {given:?}");
        let problem = |problem| Err(ConfigError(format!("{}: {problem}", about(&key))));
        let Ok(name) = given.parse::<HeaderName>() else {
            return problem("that is no header's name");
        };
        if OWN_HEADERS.iter().any(|own| name.as_str().starts_with(own)) {
            return problem("the node writes that one itself; remove it");
        } else if !taken.insert(name.to_string()) {
            return problem("another header, token, api_key or oauth sets it too; remove one");
        }
        headers.push((name, live(value, &key)?));
    }

    let oauth = |config: &OAuthConfig| {
        let OAuthConfig {
            token_url,
            client_id,
            secret_in_body,
            scopes,
            audience,
            resource,
            on_behalf,
            ..
        } = config.clone();
        let problem =
            |problem: &dyn std::fmt::Display| ConfigError(format!("{}: {problem}", about("oauth")));
        if agent.token.is_some() {
            return Err(problem(&"the agent has a token too; remove one"));
        } else if !is_http(&token_url) {
            return Err(problem(&"its token_url must start with http:// or https://"));
        }
        let is_local = web_page::is_local(token_url.host_str().unwrap_or_default());
        if token_url.scheme() == "http" && !is_local && !config.allow_http {
            return Err(problem(
                &"its token_url needs https://, as secrets are sent there; on a network that you trust, set allow_http = true",
            ));
        }
        let target = [("audience", audience), ("resource", resource)];
        let target = Vec::from_iter(target.into_iter().filter_map(|(name, it)| Some((name, it?))));
        let client_secret = optional(&config.client_secret, "oauth.client_secret")?;
        let settings = OAuthSettings {
            token_url,
            client_id,
            client_secret,
            secret_in_body,
            scopes,
            target,
            on_behalf,
        };
        OAuth::new(settings, tls.as_ref().unwrap_or(base)).map_err(|error| problem(&error))
    };
    Ok(Credentials {
        token: optional(&agent.token, "token")?,
        api_key: optional(&agent.api_key, "api_key")?,
        oauth: agent.oauth.as_ref().map(oauth).transpose()?,
        headers,
        tls,
    })
}

/// Makes the assertions for one agent.
#[derive(Clone)]
pub(super) struct Asserter {
    pub(super) agent: Arc<str>,
    /// Absent if the agent is not to be told.
    pub(super) signer: Option<Arc<OnceLock<Signer>>>,
}

#[derive(Serialize)]
struct Claims<'a> {
    iss: &'a str,
    aud: &'a str,
    sub: &'a str,
    groups: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a TaskId>,
    iat: i64,
    exp: i64,
}

impl Asserter {
    pub(super) fn user(&self, job: &Job) -> User {
        let user = self.asserting(job.owner.clone(), job.groups.clone(), Some(job.task.clone()));
        User { token: job.token.clone(), ..user }
    }

    /// For the node's own check of its credentials. No caller's name has a plus.
    pub(super) fn prober(&self) -> User {
        self.asserting("node+probe".into(), Vec::new(), None)
    }

    fn asserting(&self, caller: String, groups: Vec<String>, task: Option<TaskId>) -> User {
        let Some(signer) = self.signer.clone() else { return User::default() };
        let agent = self.agent.clone();
        let assert = move || {
            let iat = Timestamp::now().as_second();
            let claims = Claims {
                iss: "a2a-mesh",
                aud: &agent,
                sub: &caller,
                groups: &groups,
                task: task.as_ref(),
                iat,
                exp: iat + ASSERTION_SECONDS,
            };
            Some(signer.get()?.jwt(&claims))
        };
        User { assertion: Some(Box::new(assert)), ..User::default() }
    }
}
