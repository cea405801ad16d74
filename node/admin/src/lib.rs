//! The admin listener: health, metrics, the console, and the API by which a mesh is run from one node.

mod agents;
mod audit;
mod auth;
mod console;
mod health;
mod host;
mod members;
mod metrics;
mod nodes;
mod orders;
mod prometheus;
mod refusal;
mod registrations;
mod settings;
mod tasks;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use a2a_mesh_actors::service::Service;
use a2a_mesh_audit::Audit;
use a2a_mesh_network::Mesh;
use a2a_mesh_store::NodeStore;
use arc_swap::ArcSwap;
use axum::Router;
use axum::extract::State;
use axum::middleware::from_fn_with_state;
use axum::routing::{get, post};
use http::StatusCode;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::sync::SetOnce;
use tokio::time::timeout;

pub use self::agents::{AgentEntry, RouteEntry, RouteQuery};
pub use self::audit::{AuditQuery, MAX_AUDIT_ENTRIES};
use self::auth::Need;
pub use self::auth::Tokens;
pub use self::host::{Host, Loaded, Pending, SettingsEntry, TokenEntry};
pub use self::members::GrantEntry;
pub use self::nodes::NodeEntry;
pub use self::orders::UNANSWERED;
use self::refusal::{Refusal, refusal};
pub use self::registrations::Registry;
pub use self::settings::{AdminConfig, Settings};
pub use self::tasks::{
    CancelRequest, Canceled, Filter, MAX_LISTED, Outcome, TaskDetail, TaskEntry,
};

/// How long an order about the mesh waits for a node that is starting.
const START_WAIT: Duration = Duration::from_secs(30);

pub struct Admin {
    pub settings: Settings,
    pub service: Arc<Service>,
    pub metrics: PrometheusHandle,
    pub host: Arc<dyn Host>,
    pub store: Arc<dyn NodeStore>,
    pub audit: Arc<Audit>,
    pub registry: Registry,
    pub tokens: ArcSwap<Tokens>,
    /// The one in the data folder, which is always valid.
    pub stored_token: String,
    /// Set, to the node's mesh if it has one, once recovery is over and the A2A port is open.
    pub ready: SetOnce<Option<Arc<Mesh>>>,
    /// The node has been told to stop.
    pub is_leaving: AtomicBool,
    pub caches: Caches,
}

/// What is asked for often, and costs more to find out than it is worth each time.
#[derive(Default)]
pub struct Caches {
    problems: agents::Problems,
    stuck: tasks::StuckCache,
}

impl Admin {
    fn mesh(&self) -> Option<&Mesh> {
        self.ready.get()?.as_deref()
    }

    /// The mesh, if the node is in one, for a peer's order that cannot wait for the node to start.
    fn started(&self) -> Result<Option<&Mesh>, &'static str> {
        self.ready.get().map(Option::as_deref).ok_or("it is starting")
    }

    async fn member(&self) -> Result<&Mesh, Refusal> {
        let starting = |_| refusal(StatusCode::SERVICE_UNAVAILABLE, "the node is still starting");
        let mesh = timeout(START_WAIT, self.ready.wait()).await.map_err(starting)?;
        mesh.as_deref().ok_or_else(|| {
            refusal(StatusCode::CONFLICT, "this node is in no mesh; give it a mesh.secret")
        })
    }

    /// Only then do other nodes take its orders.
    fn is_core(&self) -> bool {
        self.settings.invited_as.is_none()
    }
}

pub fn router(admin: Arc<Admin>) -> Router {
    let needs = |need| from_fn_with_state((admin.clone(), need), auth::require);
    Router::new()
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics::render).layer(needs(Need::Metrics)))
        .route("/prometheus/targets", get(prometheus::targets).layer(needs(Need::Metrics)))
        .route("/prometheus/nodes/{id}", get(prometheus::scrape).layer(needs(Need::Metrics)))
        .route("/", get(console::page))
        .route("/console/{file}", get(console::file))
        .route("/api/nodes", get(nodes::list).layer(needs(Need::Read)))
        .route("/api/agents", get(agents::list).layer(needs(Need::Read)))
        .route(
            "/api/agents",
            post(registrations::renew).delete(registrations::end).layer(needs(Need::Registrar)),
        )
        .route("/api/registrations", get(registrations::list).layer(needs(Need::Read)))
        .route("/api/route", post(agents::route).layer(needs(Need::Read)))
        .route("/api/stats", get(nodes::stats).layer(needs(Need::Read)))
        .route("/api/counts", get(tasks::counts).layer(needs(Need::Read)))
        .route("/api/grants", get(members::grants).layer(needs(Need::Read)))
        .route("/api/tasks", get(tasks::list).layer(needs(Need::Private)))
        .route("/api/tasks/{id}", get(tasks::detail).layer(needs(Need::Private)))
        .route("/api/audit", get(audit::list).layer(needs(Need::Private)))
        .route("/api/cancel", post(tasks::cancel).layer(needs(Need::Token)))
        .route("/api/send", post(tasks::send).layer(needs(Need::Token)))
        .route(
            "/api/invites",
            get(members::invites).post(members::invite).layer(needs(Need::Token)),
        )
        .route("/api/grants", post(members::grant).layer(needs(Need::Token)))
        .route("/api/revocations", post(members::revoke).layer(needs(Need::Token)))
        .route("/api/forget", post(members::forget).layer(needs(Need::Token)))
        .route("/api/drain", post(host::drain).layer(needs(Need::Token)))
        .route("/api/resume", post(host::resume).layer(needs(Need::Token)))
        .route("/api/doctor", post(host::doctor).layer(needs(Need::Token)))
        .route("/api/settings", get(host::settings).layer(needs(Need::Token)))
        .route("/api/tokens", get(host::tokens).layer(needs(Need::Token)))
        .with_state(admin.clone())
        .merge(health::router(admin.service.chores.clone(), admin.store.clone()))
}

fn path_name(is_relayed: bool) -> &'static str {
    if is_relayed { "relayed" } else { "direct" }
}

async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    let problem = if admin.ready.get().is_none() {
        "recovering\n"
    } else if admin.is_leaving.load(Ordering::SeqCst) {
        "shutting down\n"
    } else if admin.service.catalog.is_drained() {
        "drained\n"
    } else if admin.store.is_failing() {
        "the store cannot write\n"
    } else if admin.mesh().is_some_and(|mesh| mesh.identity.is_displaced()) {
        "another node runs with this key\n"
    } else {
        return (StatusCode::OK, "ready\n");
    };
    (StatusCode::SERVICE_UNAVAILABLE, problem)
}
