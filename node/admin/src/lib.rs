//! The admin listener: health, metrics, the console and its API, and invites.

mod auth;
mod console;
mod health;
mod metrics;
mod prometheus;
mod settings;
mod tasks;
mod views;

use std::sync::{Arc, OnceLock};

use a2a_mesh_actors::service::Service;
use a2a_mesh_audit::{Audit, Entry};
use a2a_mesh_common::source::Source;
use a2a_mesh_network::{GrantRequest, InviteRequest, Mesh};
use a2a_mesh_proto::NodeId;
use a2a_mesh_store::NodeStore;
use arc_swap::ArcSwap;
use axum::extract::{Query, State};
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use http::StatusCode;
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;

pub use self::auth::Tokens;
use self::auth::{Need, Reader};
pub use self::settings::{AdminConfig, Settings};
pub use self::tasks::{TaskDetail, TaskEntry};
pub use self::views::{AgentEntry, NodeEntry, RouteEntry, RouteQuery};

const MAX_AUDIT_ENTRIES: usize = 500;

pub struct Admin {
    pub settings: Settings,
    pub service: Arc<Service>,
    pub metrics: PrometheusHandle,
    /// The discovered agents that are listed and not called, each with the reason.
    pub refused_agents: Box<dyn Fn() -> Vec<(String, String)> + Send + Sync>,
    pub store: Arc<dyn NodeStore>,
    pub audit: Arc<Audit>,
    pub tokens: ArcSwap<Tokens>,
    /// The one in the data folder, which is always valid.
    pub stored_token: String,
    /// Set, to the node's mesh if it has one, once recovery is over and the A2A port is open.
    pub ready: OnceLock<Option<Arc<Mesh>>>,
}

impl Admin {
    fn mesh(&self) -> Option<&Mesh> {
        self.ready.get()?.as_deref()
    }

    fn member(&self) -> Result<&Mesh, Refusal> {
        self.mesh().ok_or_else(|| {
            refusal(StatusCode::CONFLICT, "this node is in no mesh; give it a mesh.secret")
        })
    }
}

type Refusal = (StatusCode, Json<serde_json::Value>);

fn refusal(status: StatusCode, why: impl std::fmt::Display) -> Refusal {
    (status, Json(serde_json::json!({ "error": why.to_string() })))
}

pub fn router(admin: Arc<Admin>) -> Router {
    let needs = |need| from_fn_with_state((admin.clone(), need), auth::require);
    Router::new()
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics::render).layer(needs(Need::Metrics)))
        .route("/api/nodes", get(views::nodes).layer(needs(Need::Read)))
        .route("/api/agents", get(views::agents).layer(needs(Need::Read)))
        .route("/api/route", post(views::route).layer(needs(Need::Read)))
        .route("/api/stats", get(views::stats).layer(needs(Need::Read)))
        .route("/api/tasks", get(tasks::list).layer(needs(Need::Private)))
        .route("/api/tasks/{id}", get(tasks::detail).layer(needs(Need::Private)))
        .route("/api/audit", get(audit_entries).layer(needs(Need::Private)))
        .route("/prometheus/targets", get(prometheus::targets).layer(needs(Need::Metrics)))
        .route("/prometheus/nodes/{id}", get(prometheus::scrape).layer(needs(Need::Metrics)))
        .route("/", get(console::page))
        .route("/console/{file}", get(console::file))
        .route("/api/invites", post(invite).layer(needs(Need::Change)))
        .route("/api/grants", post(grant).layer(needs(Need::Change)))
        .route("/api/revocations", post(revoke).layer(needs(Need::Change)))
        .route("/api/forget", post(forget).layer(needs(Need::Change)))
        .with_state(admin.clone())
        .merge(health::router(admin.service.chores.clone(), admin.store.clone()))
}

async fn invite(
    State(admin): State<Arc<Admin>>,
    Extension(source): Extension<Source>,
    Json(request): Json<InviteRequest>,
) -> Result<Json<String>, Refusal> {
    let operation = format!("invite {:.64}", request.name);
    let invited = admin.member()?.invite(request).await;
    admin.audit.administered(operation, source.to_string(), invited.is_ok());
    invited.map(Json).map_err(|why| refusal(StatusCode::CONFLICT, why))
}

async fn grant(
    State(admin): State<Arc<Admin>>,
    Extension(source): Extension<Source>,
    Json(GrantRequest { name, agents }): Json<GrantRequest>,
) -> Result<Json<Vec<NodeId>>, Refusal> {
    let operation = format!("grant {name:.64} {:.256}", agents.join(","));
    let granted = admin.member()?.grant(&name, agents).await;
    admin.audit.administered(operation.trim_end().into(), source.to_string(), granted.is_ok());
    granted.map(Json).map_err(|why| refusal(StatusCode::CONFLICT, why))
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

async fn revoke(
    State(admin): State<Arc<Admin>>,
    Extension(source): Extension<Source>,
    Json(Named { name }): Json<Named>,
) -> Result<Json<Vec<NodeId>>, Refusal> {
    let revoked = admin.member()?.revoke(&name).await;
    admin.audit.administered(format!("revoke {name:.64}"), source.to_string(), revoked.is_ok());
    revoked.map(Json).map_err(|why| refusal(StatusCode::CONFLICT, why))
}

async fn forget(
    State(admin): State<Arc<Admin>>,
    Extension(source): Extension<Source>,
    Json(Named { name }): Json<Named>,
) -> Result<Json<Vec<NodeId>>, Refusal> {
    let forgotten = admin.member()?.forget(&name).await;
    admin.audit.administered(format!("forget {name:.64}"), source.to_string(), forgotten.is_ok());
    forgotten.map(Json).map_err(|why| refusal(StatusCode::CONFLICT, why))
}

#[derive(Deserialize)]
struct Count {
    count: Option<i64>,
}

async fn audit_entries(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Query(Count { count }): Query<Count>,
) -> Result<Json<Vec<Entry>>, Refusal> {
    admin.audit.flush().await;
    let path = admin.settings.audit_path.clone();
    let count = count.unwrap_or(50).clamp(1, MAX_AUDIT_ENTRIES as i64);
    let read = tokio::task::spawn_blocking(move || {
        a2a_mesh_audit::newest_first(&path).map(|it| it.flatten().take(count as usize).collect())
    });
    let entries: Vec<Entry> =
        read.await.map_err(std::io::Error::other).flatten().map_err(|error| {
            refusal(StatusCode::NOT_FOUND, format_args!("cannot read the audit log: {error}"))
        })?;
    entries.iter().try_for_each(|entry| reader.may_read(&entry.caller))?;
    Ok(Json(entries))
}

fn path_name(is_relayed: bool) -> &'static str {
    if is_relayed { "relayed" } else { "direct" }
}

async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    match (admin.ready.get(), admin.service.is_draining()) {
        (None, _) => (StatusCode::SERVICE_UNAVAILABLE, "recovering\n"),
        (_, true) => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        _ if admin.store.is_failing() => {
            (StatusCode::SERVICE_UNAVAILABLE, "the store cannot write\n")
        }
        _ if admin.mesh().is_some_and(|mesh| mesh.identity.is_displaced()) => {
            (StatusCode::SERVICE_UNAVAILABLE, "another node runs with this key\n")
        }
        (_, false) => (StatusCode::OK, "ready\n"),
    }
}
