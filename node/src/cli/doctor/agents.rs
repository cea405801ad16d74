//! Each agent's card, credentials and readiness.

use std::collections::BTreeSet;
use std::time::Duration;

use a2a_mesh_admin::{AgentEntry, NodeEntry};
use a2a_mesh_backends::{AgentConfig, Backends, Kind, Means};
use a2a_mesh_common::data_dir::DataDir;

use super::Finding;
use crate::cli::{admin_api, probe};
use crate::config::Config;

const ANSWER_WAIT: Duration = Duration::from_secs(10);

pub(super) async fn examine(
    config: &Config,
    backends: &Backends,
    running: Option<&NodeEntry>,
) -> Vec<Finding> {
    let mut findings: Vec<_> =
        futures::future::join_all(config.agents.iter().map(|agent| legs(agent, backends))).await;
    let own = DataDir::stored_key(&config.data_dir())
        .ok()
        .flatten()
        .map(|key| a2a_mesh_common::data_dir::node_of(&key));
    if let Some(running) = running
        && let Ok(replicas) =
            admin_api::Args::default().get::<Vec<AgentEntry>>(config, "api/agents").await
    {
        for (agent, findings) in config.agents.iter().zip(&mut findings) {
            let replica =
                replicas.iter().find(|it| it.name == agent.name && Some(it.node_id) == own);
            findings.push(Finding::of(
                format!("agent {}: readiness", agent.name),
                readiness(replica, running.drained),
            ));
            findings.extend(replica.and_then(|own| shared_skills(agent, own, &replicas)));
        }
    }
    findings.into_iter().flatten().collect()
}

/// Only warnings, since a name may be that of an agent of a node that is not known yet.
pub(super) fn unknown_names(config: &Config, nodes: &[NodeEntry]) -> Vec<Finding> {
    let is_agent = |name: &&String| {
        config.agents.iter().any(|it| it.name == **name)
            || nodes.iter().any(|it| it.agents.contains(name))
    };
    let routed = config
        .routing
        .default_agent
        .iter()
        .chain(config.routing.rules.iter().flat_map(|rule| &rule.agent));
    let warning = |name| {
        Finding::warning("names", format!("[routing] names the agent {name}, which is not known"))
    };
    routed.filter(|name| !is_agent(name)).map(warning).collect()
}

async fn legs(agent: &AgentConfig, backends: &Backends) -> Vec<Finding> {
    let leg = |leg: &str, outcome| Finding::of(format!("agent {}: {leg}", agent.name), outcome);
    if agent.kind == Some(Kind::OpenAi) {
        return vec![model(agent, backends).await];
    } else if agent.kind == Some(Kind::Acp) {
        let means = Means::available().ok().filter(|_| agent.confine != Some(false));
        let confined = means.map(|it| format!(", confined by {it}")).unwrap_or_default();
        let tried = backends.try_session(agent).await;
        return vec![leg("program", tried.map(|name| format!("{name} opens a session{confined}")))];
    } else if agent.register.is_some() {
        // Only the running node knows its replicas, and the readiness tells of them.
        return Vec::new();
    }
    let Ok(client) = backends.client(agent) else {
        let probed =
            async { backends.backend(agent).map_err(|error| error.to_string())?.probe().await };
        return vec![match agent.kind {
            Some(Kind::OpenClaw) => leg(
                "gateway",
                probed.await.map(|_| {
                    "it takes the credentials, grants both scopes and has the agent".into()
                }),
            ),
            Some(Kind::Command)
                if agent.confine != Some(false)
                    && let Ok(means) = Means::available() =>
            {
                match (probed.await, backends.hindrance(agent)) {
                    (Ok(_), Some(why)) => Finding::warning(
                        &format!("agent {}: program", agent.name),
                        format!("it can be run, confined by {means}, but {why}"),
                    ),
                    (probed, _) => leg(
                        "program",
                        probed.map(|_| format!("it can be run, confined by {means}")),
                    ),
                }
            }
            Some(Kind::Command | Kind::Echo | Kind::A2a | Kind::OpenAi | Kind::Acp) | None => {
                leg("program", probed.await.map(|_| "it can be run".into()))
            }
        }];
    };
    let checks = probe::examine(&client, ANSWER_WAIT).await;
    let refused = || {
        leg(
            "credentials",
            Err("the agent refuses them; correct its token, api_key, headers or oauth".into()),
        )
    };
    if checks[0].is_unauthenticated {
        return vec![refused()];
    } else if let Some(problem) = &checks[0].problem {
        let remedy = match agent.oauth {
            Some(_) => "start the server that is named, or correct the agent's card_url or oauth",
            None => "start the agent, or correct its card_url",
        };
        return vec![leg("card", Err(format!("{problem}; {remedy}")))];
    }
    if agent.oauth.as_ref().is_some_and(|it| it.on_behalf) {
        let unchecked = "not checked, since it is called on a user's behalf";
        let credentials =
            Finding::warning(&format!("agent {}: credentials", agent.name), unchecked);
        return vec![leg("card", Ok("it is served".into())), credentials];
    }
    let call = match checks.iter().skip(1).find_map(|it| Some((it, it.problem.as_ref()?))) {
        _ if probe::is_healthy(&checks) => leg("credentials", Ok("it takes calls".into())),
        _ if checks.iter().any(|it| it.is_unauthenticated) => refused(),
        Some((check, problem)) => leg(
            "calls",
            Err(format!(
                "{}: {problem}; the card must name an address that this node can reach",
                check.name
            )),
        ),
        None => leg(
            "calls",
            Err("its card names no interface of A2A 1.0 or 0.3; upgrade the agent".into()),
        ),
    };
    vec![leg("card", Ok("it is served".into())), call]
}

/// Only a warning if the model is not listed, since llama.cpp and routers take other names too.
async fn model(agent: &AgentConfig, backends: &Backends) -> Finding {
    let leg = format!("agent {}: model", agent.name);
    let name = agent.model.as_deref().unwrap_or_default();
    let is_named = |it: &String| {
        [it, it.trim_end_matches(":latest"), it.trim_start_matches("models/")].contains(&name)
    };
    let listed = async { backends.model_server(agent).map_err(|it| it.0)?.models().await };
    match listed.await {
        Ok(listed) if !listed.iter().any(is_named) => Finding::warning(
            &leg,
            format!("its server does not list {name}; it lists [{:.300}]", listed.join(", ")),
        ),
        listed => Finding::of(leg, listed.map(|_| format!("its server lists {name}"))),
    }
}

/// Frameworks publish their tools as skills, and unrelated tools have the same names.
fn shared_skills(agent: &AgentConfig, own: &AgentEntry, all: &[AgentEntry]) -> Option<Finding> {
    let is_meant =
        |id: &&String| **id == agent.name || agent.skills.iter().any(|it| it.0.id == **id);
    let clash = |id: &String| {
        let others = all.iter().filter(|it| it.name != own.name && it.skills.contains(id));
        let others = Vec::from_iter(BTreeSet::from_iter(others.map(|it| &*it.name)));
        (!others.is_empty()).then(|| format!("/skills/{id} with {}", others.join(" and ")))
    };
    let clashes = Vec::from_iter(own.skills.iter().filter(|id| !is_meant(id)).filter_map(clash));
    (!clashes.is_empty()).then(|| {
        let cure = "list such a skill in hide_skills, or in skills if they do the same work";
        Finding::warning(
            &format!("agent {}: skills", agent.name),
            format!("it shares the traffic of {:.500}; {cure}", clashes.join(", ")),
        )
    })
}

fn readiness(replica: Option<&AgentEntry>, is_drained: bool) -> Result<String, String> {
    let replica = replica.ok_or("the running node does not have it; send the node SIGHUP")?;
    match (&replica.problem, &*replica.breaker) {
        (Some(_), _) if is_drained => Ok("not offered, since the node is drained".into()),
        (Some(problem), _) => Err(format!("the node does not offer it: {problem}")),
        (None, "open") => Err(
            "its turns keep going unanswered, so its breaker is open; `a2a-mesh tasks` shows why"
                .into(),
        ),
        (None, breaker) => Ok(format!("offered, with its breaker {breaker}")),
    }
}
