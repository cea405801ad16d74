//! `audit`: the logs of all nodes through one that runs, or the files of one that need not.

use std::process::ExitCode;
use std::time::Duration;

use a2a_mesh_admin::{AuditQuery, MAX_AUDIT_ENTRIES};
use a2a_mesh_audit::Entry;
use anyhow::{Context as _, ensure};

use super::Context;
use super::admin_api::{self, Unreachable};
use super::output::{note, say_json, table};

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many entries to show, of the latest that fit
    #[arg(long, short = 'n', default_value_t = 50)]
    limit: usize,
    /// Only this caller's
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only what this operator did
    #[arg(long, value_name = "NAME")]
    operator: Option<String>,
    /// Only this node's log
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only this agent's
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this task's
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Only those of the last while, such as 2h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Only refusals
    #[arg(long)]
    refusals: bool,
    /// Read this node's files, and ask no node. A node that is not running is read so anyway
    #[arg(long, conflicts_with = "node")]
    files: bool,
    #[command(flatten)]
    admin: admin_api::Args,
}

/// The newest first.
fn read_files(context: &Context, query: &AuditQuery, limit: usize) -> anyhow::Result<Vec<Entry>> {
    let path = context.config.audit_path();
    let lines = a2a_mesh_audit::newest_first(&path)
        .with_context(|| format!("cannot read {}; give the node's --config", path.display()))?;
    note(format_args!("from {}", path.display()));
    let filter = query.filter();
    let mut unreadable = 0;
    let entries = lines.inspect(|line| unreadable += usize::from(line.is_none())).flatten();
    let entries = entries.filter(|it| filter.fits(it)).take(limit).collect();
    if unreadable > 0 {
        note(format_args!("damaged lines passed over: {unreadable}"));
    }
    Ok(entries)
}

pub(super) async fn run(context: &Context, args: Args) -> anyhow::Result<ExitCode> {
    let Args { limit, caller, operator, node, agent, task, since, refusals, files, admin } = args;
    let count = Some(limit.try_into()?);
    let query = AuditQuery { count, node, caller, operator, agent, task, since, refusals };
    // A node in no mesh has nothing that its files lack.
    let may_be_local = admin.admin.is_none() && query.node.is_none();
    let mut entries = if files || (may_be_local && !context.config.is_member()) {
        read_files(context, &query, limit)?
    } else {
        ensure!(
            limit <= MAX_AUDIT_ENTRIES,
            "the mesh gives at most {MAX_AUDIT_ENTRIES} entries; for more, use --files on each node"
        );
        match admin.gather(&context.config, "api/audit", &query).await {
            Ok((entries, unanswered)) => {
                unanswered.note("entries");
                entries
            }
            Err(error) if may_be_local && error.is::<Unreachable>() => {
                note("the node does not answer, so this is its own log alone");
                read_files(context, &query, limit)?
            }
            Err(error) => return Err(error),
        }
    };
    if entries.len() >= limit {
        note(format_args!("these are the latest {limit}, and there may be more; raise -n"));
    }
    entries.truncate(limit);
    entries.reverse();
    if context.json {
        say_json(&entries);
        return Ok(ExitCode::SUCCESS);
    }
    let row = |it: Entry| {
        let why: Vec<_> = [it.cause, it.setting].into_iter().filter(|it| !it.is_empty()).collect();
        let outcome =
            if why.is_empty() { it.status } else { format!("{} ({})", it.status, why.join(", ")) };
        let what = it.count.map_or_else(
            || format!("{} {}", it.operation, it.task_id),
            |count| format!("{count} more requests"),
        );
        let took = it.duration_ms.map(|ms| format!("{ms} ms"));
        [
            format!("{:.0}", it.ts),
            it.node,
            match (it.operator, it.caller) {
                (operator, caller) if operator.is_empty() => caller,
                (operator, caller) if caller.is_empty() => format!("operator {operator}"),
                (operator, caller) => format!("operator {operator} for {caller}"),
            },
            it.source,
            it.agent,
            it.worker,
            what.trim().into(),
            outcome,
            took.unwrap_or_default(),
        ]
    };
    table(
        ["TIME", "NODE", "CALLER", "FROM", "AGENT", "WORKER", "CALL OR TASK", "OUTCOME", "TOOK"],
        entries.into_iter().map(row),
    );
    Ok(ExitCode::SUCCESS)
}
