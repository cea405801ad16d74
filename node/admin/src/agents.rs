//! The mesh's agents, what is wrong with them, and where a message would go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_actors::placement::{Explanation, Subject};
use a2a_mesh_common::settings::names::caller_name;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::wire::AgentRecord;
use axum::Json;
use axum::extract::State;
use futures::future::join_all;
use http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::orders::Order;
use super::refusal::{Asked, Posted};
use super::{Admin, Refusal, refusal};

/// The list must stay quick, and makes do without the answer.
const PROBLEM_WAIT: Duration = Duration::from_secs(1);
const PROBLEM_AGE: Duration = Duration::from_secs(5);
const MAX_PROBLEM_CHARS: usize = 2000;

/// By agent.
type Told = BTreeMap<String, String>;

/// What each node has said of its agents, and when. Records do not have it, since every member reads those.
#[derive(Default)]
pub(super) struct Problems(Mutex<BTreeMap<NodeId, (Instant, Told)>>);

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
    /// Only in the answer to a search.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Why the replica is not available.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    pub breaker: String,
    /// Of the last `measured_turns`, up to 64, that this node gave it or saw it run. 1 if there are none.
    pub success_rate: f64,
    #[serde(default)]
    pub measured_turns: u32,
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
    /// Those in the caller's token.
    pub groups: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteEntry {
    pub node_name: String,
    #[serde(flatten)]
    pub replica: Explanation,
}

#[derive(Deserialize)]
pub(super) struct Search {
    find: Option<String>,
}

pub(super) async fn list(
    State(admin): State<Arc<Admin>>,
    Asked(Search { find }): Asked<Search>,
) -> Result<Json<Vec<AgentEntry>>, Refusal> {
    let mut replicas = replicas(&admin).await;
    let Some(words) = find else { return Ok(Json(replicas)) };
    let found = admin.service.cards.find(None, &words).await;
    let mut ranked = Vec::new();
    for agent in found.map_err(|why| refusal(StatusCode::BAD_REQUEST, why))? {
        let own = replicas.extract_if(.., |it| it.name == agent.name);
        ranked.extend(
            own.map(|it| AgentEntry { description: Some(agent.description.clone()), ..it }),
        );
    }
    Ok(Json(ranked))
}

async fn replicas(admin: &Admin) -> Vec<AgentEntry> {
    let Admin { service, settings, .. } = admin;
    let told = admin.problems().await;
    let entry =
        |(node_id, node): (NodeId, &str), agent: &AgentRecord, turns, problem: Option<String>| {
            let health = service.placement.health(&agent.name, node_id);
            AgentEntry {
                name: agent.name.clone(),
                node: node.to_owned(),
                node_id,
                available: problem.is_none(),
                skills: agent.skills.clone(),
                description: None,
                discovered: agent.discovered,
                problem,
                breaker: health.state.name().into(),
                success_rate: match health.recent.turns {
                    0 => 1.0,
                    turns => f64::from(health.recent.succeeded()) / f64::from(turns),
                },
                measured_turns: health.recent.turns,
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
        let problem = match told.get(&replica.node()).and_then(|it| it.get(&replica.agent.name)) {
            _ if !replica.member.is_up() => "its node is out of reach",
            _ if replica.member.verified.record.drained => "its node is drained",
            Some(problem) => problem,
            None => "its node cannot reach it",
        };
        let node = (replica.node(), &*replica.member.verified.record.name);
        let turns = service.placement.handed(&replica.agent.name, replica.node());
        entry(node, replica.agent, turns, (!replica.is_available()).then(|| problem.into()))
    }));
    agents.extend(admin.host.refused_agents().into_iter().map(|(name, problem)| {
        entry(
            here,
            &AgentRecord { name, discovered: true, ..AgentRecord::default() },
            0,
            Some(problem),
        )
    }));
    agents.sort_by(|a, b| (&a.name, &a.node).cmp(&(&b.name, &b.node)));
    agents
}

pub(super) async fn route(
    State(admin): State<Arc<Admin>>,
    Posted(query): Posted<RouteQuery>,
) -> Result<Json<Vec<RouteEntry>>, Refusal> {
    let RouteQuery { text, tags, target, caller, groups } = query;
    let settings = &admin.settings;
    let caller = caller.map(|name| caller_name(settings.invited_as.as_deref(), &name));
    let replicas = admin.service.placement.explain(
        caller.as_deref().map(|name| Who { name, groups: &groups }),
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

impl Admin {
    /// Of the peers that are up, and have an agent which is not.
    async fn problems(&self) -> BTreeMap<NodeId, Told> {
        let cache = &self.caches.problems.0;
        cache.lock().retain(|_, (asked, _)| asked.elapsed() < PROBLEM_AGE);
        let unasked: BTreeSet<_> = {
            let membership = self.service.directory.membership();
            let ailing = membership.replicas().filter(|it| {
                it.member.is_up() && !it.agent.available && !it.member.verified.record.drained
            });
            ailing
                .map(|it| it.node())
                .filter(|node| self.is_core() && !cache.lock().contains_key(node))
                .collect()
        };
        let ask = async |node| {
            let mut told: Told =
                self.ask(node, &Order::Problems, PROBLEM_WAIT).await.unwrap_or_default();
            told.values_mut()
                .for_each(|problem| *problem = format!("{problem:.MAX_PROBLEM_CHARS$}"));
            cache.lock().insert(node, (Instant::now(), told));
        };
        join_all(unasked.into_iter().map(ask)).await;
        cache.lock().iter().map(|(node, (_, told))| (*node, told.clone())).collect()
    }

    pub(super) fn problems_here(&self) -> Told {
        let agents = self.service.catalog.agents();
        agents
            .iter()
            .filter_map(|it| Some((it.settings.name.clone(), it.profile().problem.clone()?)))
            .collect()
    }
}
