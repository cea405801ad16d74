//! The admin listener: health, metrics, what the node knows of its mesh, and invites.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use a2a_mesh_actors::breaker::Phase;
use a2a_mesh_actors::membership;
use a2a_mesh_actors::routing::Subject;
use a2a_mesh_actors::service::{Explanation, Target, TaskService};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::AgentRecord;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use metrics::gauge;
use metrics_exporter_prometheus::PrometheusHandle;
use metrics_exporter_prometheus::formatting::sanitize_label_value;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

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

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeEntry {
    pub(crate) name: String,
    pub(crate) id: NodeId,
    pub(crate) zone: String,
    /// `core` or `invited`.
    pub(crate) role: String,
    /// `self`, `alive`, `suspect`, `dead` or `left`.
    pub(crate) state: String,
    /// `direct` or `relayed`. Absent when there is no connection, which is usual in a large mesh.
    pub(crate) path: Option<String>,
    /// The name of a relayed path's relay.
    pub(crate) via: Option<String>,
    pub(crate) round_trip_ms: Option<f64>,
    /// The nodes through which it can be dialled.
    pub(crate) relays: Vec<NodeId>,
    pub(crate) version: String,
    pub(crate) agents: Vec<String>,
}

/// One replica.
#[derive(Serialize, Deserialize)]
pub(crate) struct AgentEntry {
    pub(crate) name: String,
    pub(crate) node: String,
    pub(crate) available: bool,
    pub(crate) discovered: bool,
    pub(crate) skills: Vec<String>,
    /// Why the replica is not available.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) problem: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RouteQuery {
    pub(crate) text: String,
    pub(crate) tags: Vec<String>,
    /// As a tenant.
    pub(crate) target: String,
    pub(crate) caller: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RouteEntry {
    pub(crate) node_name: String,
    #[serde(flatten)]
    pub(crate) replica: Explanation,
}

pub(crate) fn router(admin: Arc<Admin>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/api/nodes", get(nodes))
        .route("/api/agents", get(agents))
        .route("/api/route", post(route))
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

async fn route(
    State(admin): State<Arc<Admin>>,
    Json(query): Json<RouteQuery>,
) -> Result<Json<Vec<RouteEntry>>, Refusal> {
    let (RouteQuery { text, tags, target, caller }, config) = (query, &admin.config);
    let caller = caller.map(|name| config.caller_name(&name));
    let replicas = admin.service.explain(
        caller.as_deref(),
        &Target::of_tenant(&target),
        &Subject { text, tags },
    );
    let entry =
        |replica: Explanation| RouteEntry { node_name: admin.name_of(replica.node), replica };
    Ok(Json(
        replicas
            .map_err(|why| refusal(StatusCode::NOT_FOUND, why))?
            .into_iter()
            .map(entry)
            .collect(),
    ))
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
    for state in membership::State::ALL {
        let peers =
            service.directory().membership().members().filter(|it| it.state == state).count();
        gauge!("a2a_mesh_peers", "state" => state.name()).set(peers as f64);
    }
    for is_relayed in [false, true] {
        let connections = admin.mesh().map_or(0, |mesh| mesh.connections(is_relayed));
        gauge!("a2a_mesh_connections", "path" => path_name(is_relayed)).set(connections as f64);
    }
    (
        [("content-type", "text/plain; version=0.0.4")],
        admin.metrics.render() + &breaker_states(&admin),
    )
}

/// Written out here, because the registry would keep the series of replicas that are gone.
fn breaker_states(admin: &Admin) -> String {
    let service = &admin.service;
    let mut replicas: BTreeSet<_> =
        service.agents().map(|agent| (agent.settings.name.clone(), service.node())).collect();
    replicas.extend(
        service.directory().membership().replicas().map(|it| (it.agent.name.clone(), it.node())),
    );
    let mut text = "# HELP a2a_mesh_breaker_state 1 for the state that a replica's breaker is in\n# TYPE a2a_mesh_breaker_state gauge\n".to_owned();
    for (agent, id) in replicas {
        let (phase, agent, node) = (
            service.gate(&agent, id).phase,
            sanitize_label_value(&agent),
            sanitize_label_value(&admin.name_of(id)),
        );
        for it in Phase::ALL {
            let labels =
                format!(r#"agent="{agent}",node="{node}",node_id="{id}",state="{}""#, it.name());
            text += &format!("a2a_mesh_breaker_state{{{labels}}} {}\n", u8::from(it == phase));
        }
    }
    text
}

async fn nodes(State(admin): State<Arc<Admin>>) -> Json<Vec<NodeEntry>> {
    let Admin { config, service, .. } = &*admin;
    let role = |is_core| if is_core { "core" } else { "invited" }.to_owned();
    let mut nodes = vec![NodeEntry {
        name: config.node.name.clone(),
        id: service.node(),
        zone: config.node.zone.clone(),
        role: role(config.invited.is_none()),
        state: "self".into(),
        path: None,
        via: None,
        round_trip_ms: None,
        relays: admin.mesh().map(Mesh::relays).unwrap_or_default(),
        version: env!("CARGO_PKG_VERSION").into(),
        agents: service.agents().map(|agent| agent.settings.name.clone()).collect(),
    }];
    let membership = service.directory().membership();
    nodes.extend(membership.members().map(|member| {
        let (record, link) =
            (&member.verified.record, admin.mesh().and_then(|mesh| mesh.link(member.node())));
        NodeEntry {
            name: record.name.clone(),
            id: member.verified.node,
            zone: record.zone.clone(),
            role: role(member.verified.is_core),
            state: member.state.name().into(),
            path: link.as_ref().map(|link| path_name(link.via.is_some()).into()),
            via: link
                .as_ref()
                .and_then(|link| Some(membership.get(link.via?)?.verified.record.name.clone())),
            round_trip_ms: link
                .and_then(|link| link.round_trip)
                .map(|time| time.as_micros() as f64 / 1000.0),
            relays: record.relays().collect(),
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
        discovered: agent.discovered,
        problem,
    };
    let local = admin.service.agents().map(|agent| agent.profile());
    let mut agents: Vec<_> =
        local.map(|it| entry(&admin.config.node.name, &it.record, it.problem.clone())).collect();
    agents.extend(admin.service.directory().membership().replicas().map(|replica| {
        let problem = if replica.member.is_up() {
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
    agents.extend(admin.registry.refused().into_iter().map(|(name, problem)| {
        entry(
            &admin.config.node.name,
            &AgentRecord { name, discovered: true, ..AgentRecord::default() },
            Some(problem),
        )
    }));
    agents.sort_by(|a, b| (&a.name, &a.node).cmp(&(&b.name, &b.node)));
    Json(agents)
}
