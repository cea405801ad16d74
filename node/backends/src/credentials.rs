//! What the node shows to an agent that it calls over HTTP.

use std::collections::BTreeSet;
use std::path::Path;

use a2a_mesh_client::{Credentials, OAuth, OAuthSettings};
use a2a_mesh_common::settings::names::is_http;
use a2a_mesh_common::settings::{ConfigError, LiveSecret, Secret};
use a2a_mesh_common::{tls, web_page};
use http::HeaderName;

use crate::AgentConfig;
use crate::settings::OAuthConfig;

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
