//! Who may use the admin listener.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_audit::Entry;
use a2a_mesh_common::settings::names::ANONYMOUS;
use a2a_mesh_common::settings::{ConfigError, Secret};
use a2a_mesh_common::source::{method_and_path, source};
use a2a_mesh_common::web_page;
use a2a_mesh_proto::ErrorKind;
use a2a_mesh_proto::caller::Who;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::StatusCode;
use http::header::AUTHORIZATION;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::orders::Source;
use super::{Admin, Refusal, refusal};
use crate::settings::Settings;

/// The operator of `admin.token`, and of the token in the data folder.
const ADMIN: &str = "admin";

/// The tokens of the config, as their digests.
pub struct Tokens {
    operators: Vec<(String, [u8; 32])>,
    metrics: Option<[u8; 32]>,
    registrars: Vec<Registrar>,
    /// Then the users of this machine are not all one caller, and may not read each other's tasks.
    has_callers: bool,
}

/// The right to register replicas of one agent.
#[derive(Clone)]
pub(super) struct Registrar {
    pub(super) agent: String,
    pub(super) lease: Duration,
    token: [u8; 32],
}

pub(super) fn digest(token: impl AsRef<[u8]>) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl Tokens {
    pub fn new(settings: &Settings) -> Result<Self, ConfigError> {
        let admin = &settings.admin;
        let is_exposed = !admin.listen.ip().is_loopback() || admin.public_address.is_some();
        let read = |secret: &Secret, setting: &str| {
            secret.required_token(is_exposed, &settings.folder, setting).map(digest)
        };
        let mut operators = Vec::new();
        if let Some(token) = &admin.token {
            operators.push((ADMIN.to_owned(), read(token, "admin.token")?));
        }
        for operator in &admin.operators {
            let name = &operator.name;
            let token = read(&operator.token, &format!("the token of operator {name}"))?;
            if let Some((other, _)) = operators.iter().find(|(_, known)| *known == token) {
                return Err(ConfigError(format!(
                    "operators {other} and {name} have the same token; give each their own"
                )));
            }
            operators.push((name.clone(), token));
        }
        let metrics =
            admin.metrics_token.as_ref().map(|it| read(it, "admin.metrics_token")).transpose()?;
        let mut registrars = Vec::new();
        for (agent, register) in &settings.registered {
            let setting = format!("register.token of agent {agent}");
            let token = read(&register.token, &setting)?;
            if operators.iter().any(|(_, known)| *known == token) {
                return Err(ConfigError(format!(
                    "{setting} is an admin token, which every replica would then hold; give it its own"
                )));
            }
            registrars.push(Registrar { agent: agent.clone(), lease: register.lease, token });
        }
        Ok(Self { operators, metrics, registrars, has_callers: settings.has_callers })
    }

    /// Each with its holder.
    pub fn all(&self) -> Vec<(String, [u8; 32])> {
        let operators =
            self.operators.iter().map(|(name, token)| (format!("operator {name}"), *token));
        let replicas =
            self.registrars.iter().map(|it| (format!("replicas of {}", it.agent), it.token));
        let scraper = self.metrics.map(|token| ("metrics scraper".into(), token));
        operators.chain(scraper).chain(replicas).collect()
    }

    /// Whether nothing is shown without one.
    fn are_needed(&self) -> bool {
        !self.operators.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Metrics,
    Read,
    /// What callers have said and done.
    Private,
    /// A change, or what is known of tokens and invites.
    Token,
    /// An operator's token, or that of an agent whose replicas register themselves.
    Registrar,
}

/// Reading is free on loopback until a token is configured.
pub(super) async fn require(
    State((admin, need)): State<(Arc<Admin>, Need)>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let tokens = admin.tokens.load_full();
    let (mut head, body) = request.into_parts();
    let header = head.headers.get(AUTHORIZATION).map(|it| it.as_bytes());
    let given = header.and_then(|it| it.strip_prefix(b"Bearer ")).map(digest);
    let is_given = |token: &[u8; 32]| given.is_some_and(|given| token.ct_eq(&given).into());
    let metrics = tokens.metrics.as_ref().filter(|_| need == Need::Metrics);
    let is_change = matches!(need, Need::Token | Need::Registrar);
    let is_guarded = is_change || (need == Need::Private && tokens.has_callers);
    let is_free = !is_guarded
        && !tokens.are_needed()
        && metrics.is_none()
        && !web_page::is_foreign(&head.uri, &head.headers, None, |_| false);
    let stored = (ADMIN.to_owned(), digest(&admin.stored_token));
    let operator = tokens.operators.iter().chain([&stored]).find(|(_, token)| is_given(token));
    let registrars = tokens.registrars.iter().filter(|_| need == Need::Registrar);
    let registrars =
        Vec::from_iter(registrars.filter(|it| operator.is_some() || is_given(&it.token)).cloned());
    let has_token = operator.is_some() || metrics.is_some_and(is_given) || !registrars.is_empty();
    if let Some(token) = given.filter(|_| has_token) {
        admin.audit.tokens.note(&token, head.extensions.get());
    }
    if is_free || has_token {
        let reader = Reader {
            operator: operator.map(|(name, _)| name.clone()),
            source: source(&head),
            registrars,
        };
        head.extensions.insert(reader);
        return Ok(next.run(Request::from_parts(head, body)).await);
    }
    // A console that has not been given the token asks every few seconds.
    if header.is_some() || is_change {
        let operation = format!("admin {}", method_and_path(&head));
        admin.audit.refused(
            Entry { source: source(&head), operation, ..Entry::default() },
            ErrorKind::Unauthenticated,
            None,
        );
    }
    if need == Need::Registrar {
        let why =
            "this needs the register.token of an agent in this node's config, as a bearer token";
        return Err(refusal(StatusCode::UNAUTHORIZED, why));
    } else if header.is_some() {
        return Err(refusal(
            StatusCode::UNAUTHORIZED,
            "this needs the admin token, and the one that was given is not valid at this node",
        ));
    }
    Err(needs_token())
}

/// Among a request's extensions: who has been let in.
#[derive(Clone)]
pub(super) struct Reader {
    /// Absent for one with no token.
    operator: Option<String>,
    pub(super) source: String,
    /// The agents that it may register, on a route that asks for that.
    pub(super) registrars: Vec<Registrar>,
}

impl Reader {
    /// With no token, only what is nobody's in particular, and nothing that an invited node keeps.
    pub(super) fn may_read(&self, admin: &Admin, at: &Source, caller: &str) -> Result<(), Refusal> {
        let is_nameless = matches!(Who::from(caller).at_home().name, "" | ANONYMOUS);
        let is_open = is_nameless && (at.is_core || at.node == admin.service.node);
        (self.operator.is_some() || is_open).then_some(()).ok_or_else(needs_token)
    }

    pub(super) fn operator(&self) -> String {
        self.operator.clone().unwrap_or_default()
    }

    /// For the audit log.
    pub(super) fn entry(&self, operation: String) -> Entry {
        Entry {
            operation,
            operator: self.operator(),
            source: self.source.clone(),
            ..Entry::default()
        }
    }
}

fn needs_token() -> Refusal {
    refusal(
        StatusCode::UNAUTHORIZED,
        "this needs the admin token, which is admin.token of the config, or the file of that name in the data folder",
    )
}
