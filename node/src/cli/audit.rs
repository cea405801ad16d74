//! `audit`. It reads the files, so the node need not be running.

use std::process::ExitCode;
use std::time::Duration;

use a2a_mesh_audit::{Entry, Kind};
use anyhow::Context as _;
use jiff::Timestamp;

use super::Context;
use super::output::{note, say_json, table};

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many entries to show, of the latest that fit
    #[arg(long, short = 'n', default_value_t = 50)]
    limit: usize,
    /// Only this caller's
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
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
}

pub(super) fn run(context: &Context, args: &Args) -> anyhow::Result<ExitCode> {
    let path = context.config.audit_path();
    let mut unreadable = 0;
    let lines = a2a_mesh_audit::newest_first(&path)
        .with_context(|| format!("cannot read {}; give the node's --config", path.display()))?;
    let since = args
        .since
        .and_then(|since| Timestamp::now().checked_sub(since).ok())
        .unwrap_or(Timestamp::MIN);
    let fits = |it: &Entry| {
        let wanted =
            [(&args.caller, &it.caller), (&args.agent, &it.agent), (&args.task, &it.task_id)];
        wanted.iter().all(|(wanted, value)| wanted.as_ref().is_none_or(|it| it == *value))
            && it.ts >= since
            && (!args.refusals || it.kind == Kind::Refusal)
    };
    let mut entries: Vec<_> = lines
        .inspect(|line| unreadable += usize::from(line.is_none()))
        .flatten()
        .filter(fits)
        .take(args.limit)
        .collect();
    entries.reverse();
    if unreadable > 0 {
        note(format_args!("damaged lines passed over: {unreadable}"));
    }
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
            it.caller,
            it.source,
            it.agent,
            it.worker,
            what.trim().into(),
            outcome,
            took.unwrap_or_default(),
        ]
    };
    table(
        ["TIME", "CALLER", "FROM", "AGENT", "WORKER", "CALL OR TASK", "OUTCOME", "TOOK"],
        entries.into_iter().map(row),
    );
    Ok(ExitCode::SUCCESS)
}
