//! `route`: where a message would go. It sends nothing.

use std::process::ExitCode;

use a2a_mesh_admin::{RouteEntry, RouteQuery};

use super::output::{say_json, table};
use super::{Context, admin_api};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The message's text
    text: String,
    /// A tag of the request. May be repeated
    #[arg(long)]
    tag: Vec<String>,
    /// An agent's name or skill.<id> [default: the node's rules]
    #[arg(long)]
    target: Option<String>,
    /// Leave out the agents that this caller may not use
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// A group in that caller's token. May be repeated
    #[arg(long, requires = "caller")]
    group: Vec<String>,
    #[command(flatten)]
    admin: admin_api::Args,
}

pub(super) async fn run(
    context: &Context,
    Args { text, tag, target, caller, group, admin }: Args,
) -> anyhow::Result<ExitCode> {
    let query =
        RouteQuery { text, tags: tag, target: target.unwrap_or_default(), caller, groups: group };
    let entries: Vec<RouteEntry> = admin.post(&context.config, "api/route", &query).await?;
    if context.json {
        say_json(&entries);
        return Ok(ExitCode::SUCCESS);
    }
    let total: f64 = entries
        .chunk_by(|a, b| a.replica.agent == b.replica.agent)
        .map(|agent| agent[0].replica.score)
        .sum();
    let percent = |share: f64| format!("{:.0}%", share * 100.0);
    let row = |RouteEntry { node_name, replica: it }| {
        let breaker =
            if it.available { it.breaker } else { format!("{} (unavailable)", it.breaker) };
        let latency = it.latency_ms.map_or("-".into(), |ms| format!("{ms:.0} ms"));
        let node = if it.in_zone { node_name } else { format!("{node_name} (other zone)") };
        let rule = it.rule.unwrap_or("none".into());
        let score = format!("{:.3}", it.score);
        [
            rule,
            it.agent,
            score,
            percent(it.score / total),
            node,
            breaker,
            percent(it.success_rate),
            latency,
            percent(it.load),
        ]
    };
    table(
        ["RULE", "AGENT", "SCORE", "SHARE", "NODE", "BREAKER", "SUCCESS", "LATENCY", "LOAD"],
        entries.into_iter().map(row),
    );
    Ok(ExitCode::SUCCESS)
}
