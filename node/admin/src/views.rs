//! What the node knows of its mesh: nodes, agents, and where a message would go.

use std::sync::Arc;

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_actors::placement::{Explanation, Subject};
use a2a_mesh_audit::STEP_SECONDS;
use a2a_mesh_common::settings::names::caller_name;
use a2a_mesh_network::Mesh;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::AgentRecord;
use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{Admin, Refusal, path_name, refusal};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeEntry {
    pub name: String,
    pub id: NodeId,
    pub zone: String,
    /// `core` or `invited`.
    pub role: String,
    /// `self`, `alive`, `suspect`, `dead` or `left`.
    pub state: String,
    /// `direct` or `relayed`. Absent when there is no connection, which is usual in a large mesh.
    pub path: Option<String>,
    /// The name of a relayed path's relay.
    pub via: Option<String>,
    pub round_trip_ms: Option<f64>,
    /// The nodes through which it can be dialled.
    pub relays: Vec<NodeId>,
    pub version: String,
    pub agents: Vec<String>,
    /// The agents that an invited node would offer, and may not.
    #[serde(default)]
    pub not_granted: Vec<String>,
    /// By how much its clock is ahead of this node's. Known only of peers that this one has talked to.
    pub clock_offset_ms: Option<i64>,
    pub admin_address: Option<String>,
    /// Of this node only: why it was last turned away by a peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// Of this node only: another has been seen to run with its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub twin: Option<String>,
}

/// One replica.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentEntry {
    pub name: String,
    pub node: String,
    pub node_id: NodeId,
    pub available: bool,
    pub discovered: bool,
    pub skills: Vec<String>,
    /// Why the replica is not available.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    pub breaker: String,
    pub success_rate: f64,
    pub latency_ms: Option<f64>,
    /// Running or queued. Of a peer's, those that this node has handed to it.
    pub turns: usize,
    pub max_concurrent: u32,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RouteQuery {
    pub text: String,
    pub tags: Vec<String>,
    /// As a tenant.
    pub target: String,
    pub caller: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteEntry {
    pub node_name: String,
    #[serde(flatten)]
    pub replica: Explanation,
}

pub(super) async fn nodes(State(admin): State<Arc<Admin>>) -> Json<Vec<NodeEntry>> {
    let Admin { settings, service, .. } = &*admin;
    let role = |is_core| if is_core { "core" } else { "invited" }.to_owned();
    let mut nodes = vec![NodeEntry {
        name: settings.node_name.clone(),
        id: service.node,
        zone: settings.zone.clone(),
        role: role(settings.invited_as.is_none()),
        state: "self".into(),
        path: None,
        via: None,
        round_trip_ms: None,
        relays: admin.mesh().map(Mesh::relays).unwrap_or_default(),
        version: env!("CARGO_PKG_VERSION").into(),
        agents: service
            .catalog
            .agents()
            .into_iter()
            .map(|agent| agent.settings.name.clone())
            .collect(),
        not_granted: Vec::new(),
        clock_offset_ms: None,
        twin: admin.mesh().and_then(|mesh| mesh.identity.twin()).map(Into::into),
        refusal: admin.mesh().and_then(|mesh| mesh.refusal()),
        admin_address: settings.admin.public_address.clone(),
    }];
    let membership = service.directory.membership();
    nodes.extend(membership.members().map(|member| {
        let record = &member.verified.record;
        let link = admin.mesh().and_then(|mesh| mesh.path_to(member.node()));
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
            not_granted: Vec::new(),
            refusal: None,
            twin: None,
            clock_offset_ms: admin.mesh().and_then(|mesh| mesh.clock_offset_ms(member.node())),
            admin_address: Some(record.admin_address.clone()).filter(|it| !it.is_empty()),
        }
    }));
    drop(membership);
    for node in nodes.iter_mut().filter(|it| it.role != "core") {
        node.not_granted = admin.mesh().map(|mesh| mesh.not_granted(node.id)).unwrap_or_default();
        node.agents.retain(|agent| !node.not_granted.contains(agent));
    }
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    Json(nodes)
}

pub(super) async fn agents(State(admin): State<Arc<Admin>>) -> Json<Vec<AgentEntry>> {
    let Admin { service, settings, .. } = &*admin;
    let entry =
        |(node_id, node): (NodeId, &str), agent: &AgentRecord, turns, problem: Option<String>| {
            let health = service.placement.health(&agent.name, node_id);
            AgentEntry {
                name: agent.name.clone(),
                node: node.to_owned(),
                node_id,
                available: problem.is_none(),
                skills: agent.skills.clone(),
                discovered: agent.discovered,
                problem,
                breaker: health.state.name().into(),
                success_rate: health.success_rate,
                latency_ms: health.latency.map(|it| it.as_micros() as f64 / 1000.0),
                turns,
                max_concurrent: agent.max_concurrent,
            }
        };
    let here = (service.node, &*settings.node_name);
    let local = service
        .catalog
        .agents()
        .into_iter()
        .map(|agent| (agent.profile(), agent.running() + agent.queued()));
    let mut agents: Vec<_> =
        local.map(|(it, turns)| entry(here, &it.record, turns, it.problem.clone())).collect();
    agents.extend(service.directory.membership().replicas().map(|replica| {
        let problem = if replica.member.is_up() {
            "its node cannot reach it"
        } else {
            "its node is out of reach"
        };
        let node = (replica.node(), &*replica.member.verified.record.name);
        let turns = service.placement.handed(&replica.agent.name, replica.node());
        entry(node, replica.agent, turns, (!replica.is_available()).then(|| problem.into()))
    }));
    agents.extend((admin.refused_agents)().into_iter().map(|(name, problem)| {
        entry(
            here,
            &AgentRecord { name, discovered: true, ..AgentRecord::default() },
            0,
            Some(problem),
        )
    }));
    agents.sort_by(|a, b| (&a.name, &a.node).cmp(&(&b.name, &b.node)));
    Json(agents)
}

pub(super) async fn stats(State(admin): State<Arc<Admin>>) -> Json<serde_json::Value> {
    Json(serde_json::json!({ "stepSeconds": STEP_SECONDS, "points": admin.audit.stats.points() }))
}

pub(super) async fn route(
    State(admin): State<Arc<Admin>>,
    Json(query): Json<RouteQuery>,
) -> Result<Json<Vec<RouteEntry>>, Refusal> {
    let RouteQuery { text, tags, target, caller } = query;
    let settings = &admin.settings;
    let caller = caller.map(|name| caller_name(settings.invited_as.as_deref(), &name));
    let replicas = admin.service.placement.explain(
        caller.as_deref(),
        &Target::of_tenant(&target),
        &Subject { text, tags },
    );
    let entry =
        |replica: Explanation| RouteEntry { node_name: admin.audit.name_of(replica.node), replica };
    Ok(Json(
        replicas
            .map_err(|why| refusal(StatusCode::NOT_FOUND, why))?
            .into_iter()
            .map(entry)
            .collect(),
    ))
}
