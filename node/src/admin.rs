//! The admin listener: health, metrics, what the node knows of its mesh, and invites.

mod metrics;
mod views;

use std::sync::{Arc, OnceLock};

use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::NodeId;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;
use subtle::ConstantTimeEq;

pub(crate) use self::views::{AgentEntry, NodeEntry, RouteEntry, RouteQuery};
use crate::config::Config;
use crate::dns_sd::Registry;
use crate::mesh::{InviteRequest, Mesh};

pub(crate) struct Admin {
    pub(crate) config: Arc<Config>,
    pub(crate) service: Arc<TaskService>,
    pub(crate) metrics: PrometheusHandle,
    pub(crate) registry: Arc<Registry>,
    /// For the routes that change something.
    pub(crate) token: String,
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

    fn authorize(&self, headers: &HeaderMap) -> Result<&Mesh, Refusal> {
        let given = headers.get(AUTHORIZATION).map(|it| it.as_bytes()).unwrap_or_default();
        if !bool::from(given.ct_eq(format!("Bearer {}", self.token).as_bytes())) {
            return Err(refusal(
                StatusCode::UNAUTHORIZED,
                "this needs the token in the node's admin.token",
            ));
        }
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
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics::render))
        .route("/api/nodes", get(views::nodes))
        .route("/api/agents", get(views::agents))
        .route("/api/route", post(views::route))
        .route("/api/invites", post(invite))
        .route("/api/revocations", post(revoke))
        .with_state(admin)
}

async fn invite(
    State(admin): State<Arc<Admin>>,
    headers: HeaderMap,
    Json(request): Json<InviteRequest>,
) -> Result<Json<String>, Refusal> {
    admin
        .authorize(&headers)?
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
    headers: HeaderMap,
    Json(Named { name }): Json<Named>,
) -> Result<Json<Vec<NodeId>>, Refusal> {
    admin
        .authorize(&headers)?
        .revoke(&name)
        .await
        .map(Json)
        .map_err(|why| refusal(StatusCode::CONFLICT, why))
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
