//! Who may use the admin listener.

use std::sync::Arc;

use a2a_mesh_audit::Entry;
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_common::settings::names::ANONYMOUS;
use a2a_mesh_common::source::{method_and_path, source};
use a2a_mesh_common::web_page;
use a2a_mesh_proto::ErrorKind;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::StatusCode;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Admin, Refusal, refusal};
use crate::settings::Settings;

/// The tokens of the config, which are read before the node starts.
pub struct Tokens {
    admin: Option<String>,
    metrics: Option<String>,
    /// Then the users of this machine are not all one caller, and may not read each other's tasks.
    has_callers: bool,
}

impl Tokens {
    pub fn new(settings: &Settings) -> Result<Self, ConfigError> {
        let reveal = |secret: &Option<a2a_mesh_common::settings::Secret>, setting| {
            let is_exposed = !settings.admin.listen.ip().is_loopback()
                || settings.admin.public_address.is_some();
            secret
                .as_ref()
                .map(|it| it.required_token(is_exposed, &settings.folder, setting))
                .transpose()
        };
        Ok(Self {
            admin: reveal(&settings.admin.token, "admin.token")?,
            metrics: reveal(&settings.admin.metrics_token, "admin.metrics_token")?,
            has_callers: settings.has_callers,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Metrics,
    Read,
    /// What callers have said and done.
    Private,
    Change,
}

/// Reading is free on loopback until a token is configured. A change always needs one.
pub(super) async fn require(
    State((admin, need)): State<(Arc<Admin>, Need)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let tokens = admin.tokens.load_full();
    let Tokens { admin: full, metrics, has_callers } = &*tokens;
    let headers = request.headers();
    let given =
        Sha256::digest(headers.get(AUTHORIZATION).map(|it| it.as_bytes()).unwrap_or_default());
    let is_given =
        |token: &String| bool::from(Sha256::digest(format!("Bearer {token}")).ct_eq(&given));
    let metrics = metrics.as_ref().filter(|_| need == Need::Metrics);
    let is_free = need != Need::Change
        && !(need == Need::Private && *has_callers)
        && full.is_none()
        && metrics.is_none()
        && !web_page::is_foreign(request.uri(), headers, None);
    let has_token = [&admin.stored_token].into_iter().chain(full).chain(metrics).any(is_given);
    if is_free || has_token {
        request.extensions_mut().insert(Reader { has_token });
        return Ok(next.run(request).await);
    }
    let (head, _) = request.into_parts();
    let operation = format!("admin {}", method_and_path(&head));
    // A console that has not been given the token asks every few seconds.
    if head.headers.contains_key(AUTHORIZATION) || need == Need::Change {
        admin.audit.refused(
            Entry { source: source(&head), operation, ..Entry::default() },
            ErrorKind::Unauthenticated,
            None,
        );
    }
    Err(needs_token())
}

/// Among a request's extensions: who has been let in.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    has_token: bool,
}

impl Reader {
    /// A node with no callers of its own still holds the tasks of other nodes' callers.
    pub(super) fn may_read(self, caller: &str) -> Result<(), Refusal> {
        let is_nameless = matches!(caller.rsplit('/').next(), Some("" | ANONYMOUS));
        (self.has_token || is_nameless).then_some(()).ok_or_else(needs_token)
    }
}

fn needs_token() -> Refusal {
    refusal(
        StatusCode::UNAUTHORIZED,
        "this needs the admin token, which is admin.token of the config, or the file of that name in the data folder",
    )
}
