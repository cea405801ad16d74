//! The routes by which replicas of an agent join this node and leave it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use a2a_mesh_audit::Entry;
use a2a_mesh_backends::{Registration, RegistrationError, Registrations};
use a2a_mesh_common::data_dir::DataDir;
use a2a_mesh_common::guard::Guard;
use a2a_mesh_common::http_client::redacted;
use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::auth::{Reader, Registrar};
use super::refusal::Posted;
use super::{Admin, Refusal, refusal};

const MAX_URL_BYTES: usize = 2048;

pub struct Registry {
    pub registrations: Arc<Registrations>,
    /// `outbound.agents`.
    pub guard: Guard,
    pub data_dir: Arc<DataDir>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Replica {
    name: String,
    #[serde(alias = "cardUrl")]
    card_url: Url,
}

impl Registry {
    async fn save(&self) -> Result<(), Refusal> {
        self.registrations.clone().save(self.data_dir.clone()).await.map_err(failed)
    }
}

fn failed(error: RegistrationError) -> Refusal {
    let is_full = matches!(error, RegistrationError::TooMany);
    refusal(if is_full { StatusCode::CONFLICT } else { StatusCode::SERVICE_UNAVAILABLE }, error)
}

impl Replica {
    fn registrar<'a>(&self, reader: &'a Reader) -> Result<&'a Registrar, Refusal> {
        reader.registrars.iter().find(|it| it.agent == self.name).ok_or_else(|| {
            let names = Vec::from_iter(reader.registrars.iter().map(|it| &*it.agent)).join(", ");
            let why = format!(
                "this token may register [{names}] at this node, and not {:.100}",
                self.name
            );
            refusal(StatusCode::FORBIDDEN, why)
        })
    }

    fn audit(&self, admin: &Admin, reader: &Reader, verb: &str, is_done: bool) {
        let entry = reader.entry(format!("{verb} {:.200}", redacted(&self.card_url)));
        admin.audit.administered(Entry { agent: format!("{:.100}", self.name), ..entry }, is_done);
    }
}

/// Only a new replica is audited, since each renews every few seconds.
pub(super) async fn renew(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Posted(replica): Posted<Replica>,
) -> Result<(StatusCode, Json<Value>), Refusal> {
    let Replica { name, card_url } = &replica;
    let registry = &admin.registry;
    let renew = async {
        let lease = replica.registrar(&reader)?.lease;
        // Tasks store the URL, so it must hold no password.
        if card_url.as_str().len() > MAX_URL_BYTES || card_url.authority().contains('@') {
            let why =
                format!("card_url may have no user or password, and at most {MAX_URL_BYTES} bytes");
            return Err(refusal(StatusCode::BAD_REQUEST, why));
        }
        let checked = registry.guard.check(card_url.as_str()).await;
        checked.map_err(|why| refusal(StatusCode::FORBIDDEN, format!("card_url: {why}")))?;
        let is_new = registry.registrations.renew(name, card_url, lease).map_err(failed)?;
        registry.save().await.map(|()| (is_new, lease))
    };
    let renewed = renew.await;
    if !matches!(renewed, Ok((false, _))) {
        replica.audit(&admin, &reader, "register", renewed.is_ok());
    }
    let (is_new, lease) = renewed?;
    let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(json!({ "leaseSeconds": lease.as_secs() }))))
}

/// Answers once the replica's turns have ended, so that it knows when it may stop.
pub(super) async fn end(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Posted(replica): Posted<Replica>,
) -> Result<Json<Value>, Refusal> {
    replica
        .registrar(&reader)
        .inspect_err(|_| replica.audit(&admin, &reader, "deregister", false))?;
    let (was_registered, turns) =
        admin.registry.registrations.end(&replica.name, &replica.card_url);
    let saved = admin.registry.save().await;
    if was_registered {
        replica.audit(&admin, &reader, "deregister", saved.is_ok());
    }
    // Before recovery the node does not know its turns, and at its stop it lets go of them.
    let knows_its_turns = admin.ready.get().is_some();
    turns.wait().await;
    if !knows_its_turns || admin.is_leaving.load(Ordering::SeqCst) {
        let why = "the replica gets no new task, but the node is starting or stopping and cannot tell whether its turns have ended; ask again";
        return Err(refusal(StatusCode::SERVICE_UNAVAILABLE, why));
    }
    saved?;
    Ok(Json(json!({ "wasRegistered": was_registered })))
}

pub(super) async fn list(State(admin): State<Arc<Admin>>) -> Json<Vec<Value>> {
    let entry = |Registration { agent, card_url, lease_left, running, problem }| {
        json!({
            "name": agent,
            "cardUrl": redacted(&card_url),
            "leaseSeconds": lease_left.as_secs_f64().ceil() as u64,
            "running": running,
            "problem": problem,
        })
    };
    Json(admin.registry.registrations.list().into_iter().map(entry).collect())
}
