//! What the node knows of its mesh's nodes.

use std::sync::Arc;

use a2a_mesh_actors::clock;
use a2a_mesh_audit::STEP_SECONDS;
use a2a_mesh_network::Mesh;
use a2a_mesh_proto::NodeId;
use axum::Json;
use axum::extract::State;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Admin, path_name};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeEntry {
    pub name: String,
    pub id: NodeId,
    pub zone: String,
    /// `core` or `invited`.
    pub role: String,
    /// `self`, `alive`, `suspect`, `dead`, `left`, or `left-out` after a change of the secret.
    pub state: String,
    #[serde(default)]
    pub drained: bool,
    /// Its certificate is of a mesh secret that is being changed, or has been.
    #[serde(default)]
    pub old_secret: bool,
    /// Of one that is down: when it was last known to be up.
    pub last_seen: Option<Timestamp>,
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

impl NodeEntry {
    fn new(name: &str, id: NodeId, is_core: bool, state: &str) -> Self {
        Self {
            name: name.into(),
            id,
            zone: String::new(),
            role: if is_core { "core" } else { "invited" }.into(),
            state: state.into(),
            drained: false,
            old_secret: false,
            last_seen: None,
            path: None,
            via: None,
            round_trip_ms: None,
            relays: Vec::new(),
            version: String::new(),
            agents: Vec::new(),
            not_granted: Vec::new(),
            clock_offset_ms: None,
            admin_address: None,
            refusal: None,
            twin: None,
        }
    }
}

pub(super) async fn list(State(admin): State<Arc<Admin>>) -> Json<Vec<NodeEntry>> {
    Json(admin.nodes())
}

impl Admin {
    /// In order of name.
    pub(super) fn nodes(&self) -> Vec<NodeEntry> {
        let Self { settings, service, .. } = self;
        let mesh = self.mesh();
        let mut nodes = vec![NodeEntry {
            zone: settings.zone.clone(),
            drained: service.catalog.is_drained(),
            relays: mesh.map(Mesh::relays).unwrap_or_default(),
            version: env!("CARGO_PKG_VERSION").into(),
            agents: service
                .catalog
                .agents()
                .iter()
                .map(|agent| agent.settings.name.clone())
                .collect(),
            twin: mesh.and_then(|mesh| mesh.identity.twin()).map(Into::into),
            refusal: mesh.and_then(|mesh| mesh.refusal()),
            admin_address: settings.admin.public_address.clone(),
            ..NodeEntry::new(&settings.node_name, service.node, self.is_core(), "self")
        }];
        let membership = service.directory.membership();
        nodes.extend(membership.members().map(|member| {
            let record = &member.verified.record;
            let link = mesh.and_then(|mesh| mesh.path_to(member.node()));
            NodeEntry {
                zone: record.zone.clone(),
                drained: record.drained,
                old_secret: member.verified.is_outdated,
                last_seen: (!member.is_up())
                    .then(|| clock::time_of_day(member.last_seen(clock::now()))),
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
                clock_offset_ms: mesh.and_then(|mesh| mesh.clock_offset_ms(member.node())),
                admin_address: Some(record.admin_address.clone()).filter(|it| !it.is_empty()),
                ..NodeEntry::new(
                    &record.name,
                    member.node(),
                    member.verified.is_core,
                    member.state.name(),
                )
            }
        }));
        let left_out = Vec::from_iter(membership.left_out().map(|(id, it)| NodeEntry {
            zone: it.zone.clone(),
            old_secret: true,
            last_seen: Some(clock::time_of_day(it.seen)),
            ..NodeEntry::new(&it.name, id, false, "left-out")
        }));
        drop(membership);
        for node in nodes.iter_mut().filter(|it| it.role != "core") {
            node.not_granted = mesh.map(|mesh| mesh.not_granted(node.id)).unwrap_or_default();
            node.agents.retain(|agent| !node.not_granted.contains(agent));
        }
        nodes.extend(left_out);
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes
    }
}

pub(super) async fn stats(State(admin): State<Arc<Admin>>) -> Json<serde_json::Value> {
    Json(serde_json::json!({ "stepSeconds": STEP_SECONDS, "points": admin.audit.stats.points() }))
}

/// Each node with Prometheus's label `instance`.
pub(super) fn instances(nodes: &[NodeEntry]) -> impl Iterator<Item = (&NodeEntry, String)> {
    let namesakes = nodes.iter().map(|node| &node.name).counts();
    nodes.iter().map(move |node| match namesakes[&node.name] {
        1 => (node, node.name.clone()),
        _ => (node, format!("{}-{:.8}", node.name, node.id.short())),
    })
}
