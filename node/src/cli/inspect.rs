//! `nodes`, `agents` and `check`.

use std::path::Path;
use std::process::ExitCode;

use a2a_mesh_admin::{AgentEntry, NodeEntry};
use anyhow::Context as _;
use serde_json::json;

use super::Context;
use super::admin_api::Args;
use super::output::{note, say, say_json, table};
use crate::config::Config;
use crate::node::Parts;

pub(super) async fn nodes(context: &Context, args: &Args) -> anyhow::Result<ExitCode> {
    let nodes: Vec<NodeEntry> = args.get(&context.config, "api/nodes").await?;
    if context.json {
        say_json(&nodes);
    } else {
        let row = |it: NodeEntry| {
            let round_trip = it.round_trip_ms.map_or("-".into(), |ms| format!("{ms:.1} ms"));
            [
                it.name,
                it.id.short(),
                it.role,
                it.zone,
                [
                    Some(&*it.state),
                    it.drained.then_some("drained"),
                    it.old_secret.then_some("old secret"),
                ]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(", "),
                it.via.map(|relay| format!("relayed by {relay}")).or(it.path).unwrap_or("-".into()),
                round_trip,
                it.version,
                it.agents
                    .into_iter()
                    .chain(it.not_granted.iter().map(|name| format!("{name} (not granted)")))
                    .collect::<Vec<_>>()
                    .join(", "),
            ]
        };
        table(
            ["NODE", "ID", "ROLE", "ZONE", "STATE", "PATH", "ROUND TRIP", "VERSION", "AGENTS"],
            nodes.into_iter().map(row),
        );
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub(super) struct AgentsArgs {
    /// List only those whose name, description or skills have any of these words, the best first
    #[arg(long, value_name = "WORDS", num_args = 1..)]
    find: Option<Vec<String>>,
    #[command(flatten)]
    admin: Args,
}

pub(super) async fn agents(context: &Context, args: &AgentsArgs) -> anyhow::Result<ExitCode> {
    let query = Vec::from_iter(args.find.iter().map(|words| ("find", words.join(" "))));
    let (agents, _): (Vec<AgentEntry>, _) =
        args.admin.gather(&context.config, "api/agents", &query).await?;
    let state = |problem: Option<String>| {
        problem.map_or("available".into(), |why| format!("unavailable: {why}"))
    };
    if context.json {
        say_json(&agents);
    } else if args.find.is_none() {
        let row = |it: AgentEntry| [it.name, it.node, it.skills.join(", "), state(it.problem)];
        table(["AGENT", "NODE", "SKILLS", "STATE"], agents.into_iter().map(row));
    } else if agents.is_empty() {
        note("no agent has any of these words");
    } else {
        let row = |it: AgentEntry| {
            [
                it.name,
                it.node,
                state(it.problem),
                format!("{:.100}", it.description.unwrap_or_default()),
            ]
        };
        table(["AGENT", "NODE", "STATE", "DESCRIPTION"], agents.into_iter().map(row));
    }
    Ok(ExitCode::SUCCESS)
}

/// Does all that `run` does with a config before it touches the disk or the network.
pub(super) fn check(path: Option<&Path>, json: bool) -> anyhow::Result<ExitCode> {
    let path = path.context("name the file to check with --config")?;
    let checked = Config::load(Some(path)).map_err(Into::into).and_then(|config| {
        Parts::new(&config)?;
        // A config with no callers and a list of names is that of a box which has yet to join.
        let may_join = !config.has_callers() || std::env::var_os("A2A_MESH_JOIN").is_some();
        config.check_allowed_names(may_join || config.is_member())?;
        anyhow::Ok(config)
    });
    let config = checked.inspect_err(|error| {
        if json {
            say_json(&json!({ "valid": false, "error": format!("{error:#}") }));
        }
    })?;
    if let Err(problem) = config.check_allowed_names(config.is_member()) {
        note(format_args!("valid only for a node that joins with an invite; otherwise {problem}"));
    }
    let agents: Vec<_> = config.agents.iter().map(|agent| &*agent.name).collect();
    let issuers = Vec::from_iter(config.issuers.iter().map(|it| format!("{}:*", it.name)));
    let callers = config.callers.iter().map(|caller| &caller.name).chain(&issuers);
    let callers: Vec<_> = callers.map(String::as_str).collect();
    let name = &config.node.name;
    let is_member = config.mesh.secret.is_some();
    if json {
        say_json(
            &json!({ "valid": true, "node": name, "mesh": is_member, "agents": agents, "callers": callers }),
        );
    } else {
        let list =
            |names: Vec<&str>| if names.is_empty() { "none".into() } else { names.join(", ") };
        let mesh = if is_member { "with a mesh secret" } else { "with no mesh secret" };
        say(format_args!(
            "valid: node {name}, {mesh}; agents: {}; callers: {}",
            list(agents),
            list(callers)
        ));
    }
    Ok(ExitCode::SUCCESS)
}
