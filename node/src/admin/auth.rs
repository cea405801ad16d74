//! Who may use the admin listener.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::StatusCode;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Admin, Refusal, refusal};
use crate::config::{Config, ConfigError};
use crate::web_page;

/// The tokens of the config, which are read before the node starts.
pub(crate) struct Tokens {
    admin: Option<String>,
    metrics: Option<String>,
}

impl Tokens {
    pub(crate) fn new(config: &Config) -> Result<Self, ConfigError> {
        let reveal = |secret: &Option<crate::config::Secret>, setting| {
            secret.as_ref().map(|it| it.token(&config.folder, setting)).transpose()
        };
        Ok(Self {
            admin: reveal(&config.admin.token, "admin.token")?,
            metrics: reveal(&config.admin.metrics_token, "admin.metrics_token")?,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Metrics,
    Read,
    Change,
}

/// Reading is free on loopback until a token is configured. A change always needs one.
pub(super) async fn require(
    State((admin, need)): State<(Arc<Admin>, Need)>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (Tokens { admin: full, metrics }, headers) = (&admin.tokens, request.headers());
    let given =
        Sha256::digest(headers.get(AUTHORIZATION).map(|it| it.as_bytes()).unwrap_or_default());
    let is_given =
        |token: &String| bool::from(Sha256::digest(format!("Bearer {token}")).ct_eq(&given));
    let metrics = metrics.as_ref().filter(|_| need == Need::Metrics);
    let is_free = need != Need::Change
        && full.is_none()
        && metrics.is_none()
        && !web_page::is_foreign(request.uri(), headers, None);
    if is_free || [&admin.stored_token].into_iter().chain(full).chain(metrics).any(is_given) {
        return Ok(next.run(request).await);
    }
    Err(refusal(
        StatusCode::UNAUTHORIZED,
        "this needs the admin token: admin.token of the config, or the file of that name in the data folder",
    ))
}
