//! The admin listener: health, metrics, and what the node knows of its mesh.

use std::sync::{Arc, OnceLock};

use a2a_mesh_actors::service::TaskService;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::AgentRecord;
use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use metrics::gauge;
use metrics_exporter_prometheus::PrometheusHandle;
use serde::{Deserialize, Serialize};

use crate::config::Config;

pub(crate) struct Admin {
    pub(crate) config: Arc<Config>,
    pub(crate) service: Arc<TaskService>,
    pub(crate) metrics: PrometheusHandle,
    /// Set once recovery is over and the A2A port is open.
    pub(crate) ready: OnceLock<()>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct NodeEntry {
    pub(crate) name: String,
    pub(crate) id: NodeId,
    pub(crate) zone: String,
    /// `self`, `alive` or `dead`.
    pub(crate) state: String,
    pub(crate) version: String,
    pub(crate) agents: Vec<String>,
}

/// One replica.
#[derive(Serialize, Deserialize)]
pub(crate) struct AgentEntry {
    pub(crate) name: String,
    pub(crate) node: String,
    pub(crate) available: bool,
    pub(crate) skills: Vec<String>,
    /// Why the replica is not available.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) problem: Option<String>,
}

pub(crate) fn router(admin: Arc<Admin>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/api/nodes", get(nodes))
        .route("/api/agents", get(agents))
        .with_state(admin)
}

async fn readiness(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    match (admin.ready.get(), admin.service.is_draining()) {
        (None, _) => (StatusCode::SERVICE_UNAVAILABLE, "recovering\n"),
        (_, true) => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        (_, false) => (StatusCode::OK, "ready\n"),
    }
}

/// Gauges are read from the node when they are asked for, so none can drift.
async fn metrics(State(admin): State<Arc<Admin>>) -> impl axum::response::IntoResponse {
    let service = &admin.service;
    gauge!("a2a_mesh_active_tasks").set(service.active_tasks() as f64);
    for agent in service.agents() {
        let name = &agent.settings.name;
        gauge!("a2a_mesh_agent_available", "agent" => name.clone())
            .set(u8::from(agent.is_available()));
        for (state, turns) in [("running", agent.running()), ("queued", agent.queued())] {
            gauge!("a2a_mesh_agent_turns", "agent" => name.clone(), "state" => state)
                .set(turns as f64);
        }
    }
    for (state, alive) in [("alive", true), ("dead", false)] {
        let peers =
            service.directory().membership().members().filter(|it| it.alive == alive).count();
        gauge!("a2a_mesh_peers", "state" => state).set(peers as f64);
    }
    ([("content-type", "text/plain; version=0.0.4")], admin.metrics.render())
}

async fn nodes(State(admin): State<Arc<Admin>>) -> Json<Vec<NodeEntry>> {
    let Admin { config, service, .. } = &*admin;
    let mut nodes = vec![NodeEntry {
        name: config.node.name.clone(),
        id: service.node(),
        zone: config.node.zone.clone(),
        state: "self".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        agents: service.agents().map(|agent| agent.settings.name.clone()).collect(),
    }];
    nodes.extend(service.directory().membership().members().map(|member| {
        let record = &member.verified.record;
        NodeEntry {
            name: record.name.clone(),
            id: member.verified.node,
            zone: record.zone.clone(),
            state: if member.alive { "alive" } else { "dead" }.into(),
            version: record.version.clone(),
            agents: record.agents.iter().map(|agent| agent.name.clone()).collect(),
        }
    }));
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Json(nodes)
}

async fn agents(State(admin): State<Arc<Admin>>) -> Json<Vec<AgentEntry>> {
    let entry = |node: &str, agent: &AgentRecord, problem: Option<String>| AgentEntry {
        name: agent.name.clone(),
        node: node.to_owned(),
        available: problem.is_none(),
        skills: agent.skills.clone(),
        problem,
    };
    let local = admin.service.agents().map(|agent| agent.profile());
    let mut agents: Vec<_> =
        local.map(|it| entry(&admin.config.node.name, &it.record, it.problem.clone())).collect();
    agents.extend(admin.service.directory().membership().replicas().map(|replica| {
        let problem = if replica.member.alive {
            "its node cannot reach it"
        } else {
            "its node is out of reach"
        };
        entry(
            &replica.member.verified.record.name,
            replica.agent,
            (!replica.is_available()).then(|| problem.into()),
        )
    }));
    agents.sort_by(|a, b| (&a.name, &a.node).cmp(&(&b.name, &b.node)));
    Json(agents)
}
