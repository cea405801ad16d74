//! The admin listener: health, metrics, what the node knows of its mesh, and invites.

mod auth;
mod metrics;
mod views;

use std::sync::{Arc, OnceLock};

use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::NodeId;
use axum::extract::State;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;

use self::auth::Need;
pub(crate) use self::auth::Tokens;
pub(crate) use self::views::{AgentEntry, NodeEntry, RouteEntry, RouteQuery};
use crate::config::Config;
use crate::dns_sd::Registry;
use crate::mesh::{InviteRequest, Mesh};

pub(crate) struct Admin {
    pub(crate) config: Arc<Config>,
    pub(crate) service: Arc<TaskService>,
    pub(crate) metrics: PrometheusHandle,
    pub(crate) registry: Arc<Registry>,
    pub(crate) tokens: Tokens,
    /// The one in the data folder, which is always valid.
    pub(crate) stored_token: String,
    /// Set, to the node's mesh if it has one, once recovery is over and the A2A port is open.
    pub(crate) ready: OnceLock<Option<Arc<Mesh>>>,
}

impl Admin {
    fn mesh(&self) -> Option<&Mesh> {
        self.ready.get()?.as_deref()
    }

    fn name_of(&self, node: NodeId) -> String {
        if node == self.service.node() {
            self.config.node.name.clone()
        } else {
            self.service.directory().name(node)
        }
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

pub(crate) fn router(admin: Arc<Admin>) -> Router {
    let needs = |need| from_fn_with_state((admin.clone(), need), auth::require);
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics::render).layer(needs(Need::Metrics)))
        .route("/api/nodes", get(views::nodes).layer(needs(Need::Read)))
        .route("/api/agents", get(views::agents).layer(needs(Need::Read)))
        .route("/api/route", post(views::route).layer(needs(Need::Read)))
        .route("/api/invites", post(invite).layer(needs(Need::Change)))
        .route("/api/revocations", post(revoke).layer(needs(Need::Change)))
        .with_state(admin)
}

async fn invite(
    State(admin): State<Arc<Admin>>,

    Json(request): Json<InviteRequest>,
) -> Result<Json<String>, Refusal> {
    admin
        .member()?
        .invite(request)
        .await
        .map(Json)
        .map_err(|why| refusal(StatusCode::CONFLICT, why))
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

async fn revoke(
    State(admin): State<Arc<Admin>>,

    Json(Named { name }): Json<Named>,
) -> Result<Json<Vec<NodeId>>, Refusal> {
    admin.member()?.revoke(&name).await.map(Json).map_err(|why| refusal(StatusCode::CONFLICT, why))
}

fn path_name(is_relayed: bool) -> &'static str {
    if is_relayed { "relayed" } else { "direct" }
}

async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    match (admin.ready.get(), admin.service.is_draining()) {
        (None, _) => (StatusCode::SERVICE_UNAVAILABLE, "recovering\n"),
        (_, true) => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        (_, false) => (StatusCode::OK, "ready\n"),
    }
}
