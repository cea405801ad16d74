//! What the node knows of its mesh: nodes, agents, and where a message would go.

use std::sync::Arc;

use a2a_mesh_actors::routing::Subject;
use a2a_mesh_actors::service::{Explanation, Target};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::AgentRecord;
use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{Admin, Refusal, path_name, refusal};
use crate::mesh::Mesh;
use crate::stats::STEP_SECONDS;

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
    /// The agents that an invited node would offer, and may not.
    #[serde(default)]
    pub(crate) not_granted: Vec<String>,
    /// By how much its clock is ahead of this node's. Known only of peers that this one has talked to.
    pub(crate) clock_offset_ms: Option<i64>,
    pub(crate) admin_address: Option<String>,
    /// Of this node only: why it was last turned away by a peer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) refusal: Option<String>,
    /// Of this node only: another has been seen to run with its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) twin: Option<String>,
}

/// One replica.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AgentEntry {
    pub(crate) name: String,
    pub(crate) node: String,
    pub(crate) node_id: NodeId,
    pub(crate) available: bool,
    pub(crate) discovered: bool,
    pub(crate) skills: Vec<String>,
    /// Why the replica is not available.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) problem: Option<String>,
    pub(crate) breaker: String,
    pub(crate) success_rate: f64,
    pub(crate) latency_ms: Option<f64>,
    /// Running or queued. Of a peer's, those that this node has handed to it.
    pub(crate) turns: usize,
    pub(crate) max_concurrent: u32,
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

pub(super) async fn nodes(State(admin): State<Arc<Admin>>) -> Json<Vec<NodeEntry>> {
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
        not_granted: Vec::new(),
        clock_offset_ms: None,
        twin: admin.mesh().and_then(Mesh::twin).map(Into::into),
        refusal: admin.mesh().and_then(|mesh| mesh.refusal.lock().clone()),
        admin_address: config.admin.public_address.clone(),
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
    let Admin { service, config, .. } = &*admin;
    let entry =
        |(node_id, node): (NodeId, &str), agent: &AgentRecord, turns, problem: Option<String>| {
            let gate = service.gate(&agent.name, node_id);
            AgentEntry {
                name: agent.name.clone(),
                node: node.to_owned(),
                node_id,
                available: problem.is_none(),
                skills: agent.skills.clone(),
                discovered: agent.discovered,
                problem,
                breaker: gate.phase.name().into(),
                success_rate: gate.success_rate,
                latency_ms: gate.latency.map(|it| it.as_micros() as f64 / 1000.0),
                turns,
                max_concurrent: agent.max_concurrent,
            }
        };
    let here = (service.node(), &*config.node.name);
    let local = service.agents().map(|agent| (agent.profile(), agent.running() + agent.queued()));
    let mut agents: Vec<_> =
        local.map(|(it, turns)| entry(here, &it.record, turns, it.problem.clone())).collect();
    agents.extend(service.directory().membership().replicas().map(|replica| {
        let problem = if replica.member.is_up() {
            "its node cannot reach it"
        } else {
            "its node is out of reach"
        };
        let (node, turns) = (
            (replica.node(), &*replica.member.verified.record.name),
            service.handed(&replica.agent.name, replica.node()),
        );
        entry(node, replica.agent, turns, (!replica.is_available()).then(|| problem.into()))
    }));
    agents.extend(admin.registry.refused().into_iter().map(|(name, problem)| {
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
    let (RouteQuery { text, tags, target, caller }, config) = (query, &admin.config);
    let caller = caller.map(|name| config.caller_name(&name));
    let replicas = admin.service.explain(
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
