//! Tells a client where to get a token (RFC 9728), which is how MCP hosts sign in.

use std::collections::BTreeSet;

use a2a_mesh_proto::{ErrorKind, Version};
use axum::response::Response;
use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use http::request::Parts;
use serde_json::json;

use super::{Frontend, json_response, rest};

/// The path of a resource follows it.
pub(super) const METADATA: &str = "/.well-known/oauth-protected-resource";

impl Frontend {
    pub(super) fn serve_metadata(&self, head: &Parts) -> Response {
        let callers = self.callers.load();
        let issuers = || callers.issuers.iter().map(|it| &it.config);
        if callers.issuers.is_empty() {
            let refusal =
                ErrorKind::MethodNotFound.because("this node has no [[issuers]] to sign in with");
            return rest::refusal(Version::V1, &refusal);
        }
        let mut servers = Vec::from_iter(callers.issuers.iter().map(|it| it.keys.issuer()));
        servers.dedup();
        let mut metadata = json!({
            "resource": format!("{}{}", self.public_url(head), resource(head)),
            "authorization_servers": servers,
            "bearer_methods_supported": ["header"],
        });
        let scopes = BTreeSet::from_iter(issuers().flat_map(|it| &it.scopes));
        if !scopes.is_empty() {
            metadata["scopes_supported"] = json!(scopes);
        }
        json_response(200, metadata.to_string())
    }

    /// Adds to a 401 where that metadata is.
    pub(super) fn challenge(&self, head: &Parts, mut response: Response) -> Response {
        if response.status() == StatusCode::UNAUTHORIZED && !self.callers.load().issuers.is_empty()
        {
            let error = if head.headers.contains_key("authorization") {
                r#"error="invalid_token", "#
            } else {
                ""
            };
            let url = format!("{}{METADATA}{}", self.public_url(head), resource(head));
            if let Ok(challenge) = format!(r#"Bearer {error}resource_metadata="{url}""#).parse() {
                response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            }
        }
        response
    }
}

/// The node is one resource, and `/mcp` another.
fn resource(head: &Parts) -> &'static str {
    if head.uri.path().trim_end_matches('/').ends_with("/mcp") { "/mcp" } else { "" }
}
