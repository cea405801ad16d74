//! `tasks`: those of every caller, anywhere in the mesh.

use std::process::ExitCode;
use std::time::Duration;

use a2a_mesh_admin::{CancelRequest, Canceled, Filter, MAX_LISTED, Outcome, TaskDetail, TaskEntry};
use anyhow::ensure;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::admin_api::Unanswered;
use super::output::{ago, note, say, say_json, table};
use super::{Context, admin_api};

const LISTED: usize = 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Show this task, with its timeline
    #[arg(conflicts_with = "Filters")]
    task: Option<String>,
    #[command(flatten)]
    filters: Filters,
    /// Cancel the task, or every unfinished one that fits
    #[arg(long)]
    cancel: bool,
    /// With --cancel: fail a task whose worker or agent does not confirm, with an unknown outcome
    #[arg(long, requires = "cancel")]
    force: bool,
    #[command(flatten)]
    admin: admin_api::Args,
}

#[derive(clap::Args)]
struct Filters {
    /// Such as working, failed,rejected or unfinished
    #[arg(long, value_delimiter = ',', value_name = "STATES")]
    state: Vec<String>,
    /// Only those that have made no progress for tasks.silent_after
    #[arg(long)]
    stuck: bool,
    /// Only this agent's
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only this caller's. One of an invited node is <node>/<caller>
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only those whose home or worker this is
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only this conversation's
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// Only those that began longer ago, such as 10m
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Only those that began since
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    newer_than: Option<Duration>,
    /// Go on after this task, the last of an earlier list
    #[arg(long, value_name = "ID")]
    before: Option<String>,
    /// How many tasks to list [default: 20] or cancel [default: all]
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

impl From<Filters> for Filter {
    fn from(
        Filters {
            state,
            stuck,
            agent,
            caller,
            node,
            context,
            older_than,
            newer_than,
            before,
            limit,
        }: Filters,
    ) -> Self {
        let state = Some(state.join(",")).filter(|_| !state.is_empty());
        let limit = limit.map(|it| it as usize);
        Self { state, stuck, agent, caller, node, context, older_than, newer_than, before, limit }
    }
}

pub(super) async fn run(
    context: &Context,
    Args { task, filters, cancel, force, admin }: Args,
) -> anyhow::Result<ExitCode> {
    let Context { config, json } = context;
    let filter = Filter::from(filters);
    match task {
        Some(id) if cancel => {
            let request = CancelRequest { ids: vec![id], filter: None, force };
            Ok(report(admin.post(config, "api/cancel", &request).await?, *json, true))
        }
        Some(id) => {
            let path = format!("api/tasks/{}", utf8_percent_encode(id.trim(), NON_ALPHANUMERIC));
            let detail = admin.get(config, &path).await?;
            if *json {
                say_json(&detail)
            } else {
                show(detail)
            }
            Ok(ExitCode::SUCCESS)
        }
        None if cancel => {
            ensure!(
                filter.narrows(),
                "say which tasks to cancel, by an id or a filter; --state unfinished is all of them"
            );
            let cancel = async |filter| {
                admin
                    .post_to_many(
                        config,
                        "api/cancel",
                        &CancelRequest { ids: Vec::new(), filter: Some(filter), force },
                    )
                    .await
            };
            let (canceled, unanswered) =
                pages(filter.limit.unwrap_or(usize::MAX), filter, cancel, |it: &Canceled| &it.id)
                    .await?;
            unanswered.note("tasks");
            Ok(report(canceled, *json, unanswered.0.is_none()))
        }
        None => {
            let limit = filter.limit.unwrap_or(LISTED);
            let search = async |filter| admin.gather(config, "api/tasks", &filter).await;
            // One more shows whether another page follows.
            let (mut tasks, unanswered) =
                pages(limit + 1, filter, search, |it: &TaskEntry| &it.id).await?;
            let last = (tasks.len() > limit).then(|| tasks[limit - 1].id.clone());
            tasks.truncate(limit);
            if *json {
                say_json(&tasks)
            } else {
                list(&tasks)
            }
            last.into_iter().for_each(|id| {
                note(format_args!("there are more; raise -n, or go on with --before {id}"))
            });
            unanswered.note("tasks");
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Up to `wanted` items, from as many pages as it takes.
async fn pages<T>(
    wanted: usize,
    mut filter: Filter,
    page: impl AsyncFn(Filter) -> anyhow::Result<(Vec<T>, Unanswered)>,
    id_of: fn(&T) -> &String,
) -> anyhow::Result<(Vec<T>, Unanswered)> {
    let mut items = Vec::new();
    let mut silent = Vec::new();
    loop {
        let limit = MAX_LISTED.min(wanted - items.len());
        let (found, Unanswered(names)) =
            page(Filter { limit: Some(limit), ..filter.clone() }).await?;
        silent.extend(names.filter(|names| !silent.contains(names)));
        let is_full = found.len() == limit;
        items.extend(found);
        if !is_full || items.len() == wanted {
            return Ok((items, Unanswered(Some(silent.join("; ")).filter(|it| !it.is_empty()))));
        }
        filter.before = items.last().map(id_of).cloned();
    }
}

fn list(tasks: &[TaskEntry]) {
    let row = |it: &TaskEntry| {
        let worker = it.worker.as_ref().filter(|worker| **worker != it.home);
        [
            it.id.clone(),
            format!("{:.0}", it.created),
            it.caller.clone(),
            it.agent.clone(),
            worker.map_or(it.home.clone(), |worker| format!("{} → {worker}", it.home)),
            it.state.clone(),
            format!("{:.40}", it.text),
            format!("{:.100}", why(it)),
        ]
    };
    table(
        ["TASK", "CREATED", "CALLER", "AGENT", "ROUTE", "STATE", "TEXT", "WHY"],
        tasks.iter().map(row),
    );
}

fn why(task: &TaskEntry) -> String {
    let waiting = task.waiting.as_ref().map(|it| {
        format!("{} {}: {}", if task.stuck { "stuck" } else { "waits" }, ago(it.since), it.text)
    });
    let parts = [task.canceling.then(|| "being canceled".into()), waiting, task.failure.clone()];
    Vec::from_iter(parts.into_iter().flatten()).join("; ")
}

fn show(TaskDetail { task, workers, timeline }: TaskDetail) {
    list(std::slice::from_ref(&task));
    say(format_args!("\nContext: {}", task.context_id));
    if workers.len() > 1 {
        say(format_args!("Workers: {}", workers.join(", then ")));
    }
    if task.from_worker {
        say(format_args!("This is the worker's copy; its home is {}.", task.home));
    }
    say("");
    let rows = timeline.iter().map(|it| {
        let after = format!("+{:.3} s", task.created.duration_until(it.time).as_secs_f64());
        let from = it.worker.as_ref().map(|worker| format!("after {worker}, ")).unwrap_or_default();
        [
            after,
            it.kind.clone(),
            it.state.clone().unwrap_or_default(),
            format!("{from}{:.100}", it.text),
        ]
    });
    table(["AFTER", "STEP", "STATE", "TEXT"], rows);
    if let Some(last) = timeline.last().filter(|_| task.failure.is_some()) {
        say(format_args!("\nThe reason:\n{}", last.text.trim_end()));
    }
}

/// Fails unless every task has ended, and no node may have others.
fn report(tasks: Vec<Canceled>, json: bool, is_whole: bool) -> ExitCode {
    let count = |outcome| tasks.iter().filter(|it| it.outcome == outcome).count();
    let [canceled, ended, pending, failed] =
        [Outcome::Canceled, Outcome::Ended, Outcome::Pending, Outcome::Failed].map(count);
    if json {
        say_json(&tasks);
    } else {
        for Canceled { id, outcome, state, detail } in &tasks {
            let outcome = match outcome {
                Outcome::Canceled => continue,
                Outcome::Ended => format!("has ended as {}", state.as_deref().unwrap_or_default()),
                Outcome::Pending => "is not confirmed yet".into(),
                Outcome::Failed => "is not canceled".into(),
            };
            say(format_args!(
                "{id} {outcome}{}",
                detail.as_ref().map(|it| format!(": {it}")).unwrap_or_default()
            ));
        }
        say(format_args!(
            "{canceled} canceled, {ended} ended otherwise, {pending} not confirmed, {failed} not canceled"
        ));
    }
    if tasks.is_empty() {
        note("no unfinished task fits; check the names in the filter");
    } else if pending > 0 {
        note(
            "a cancel that is not confirmed is stored, and will be delivered; --force ends its task now, though its agent may go on",
        );
    }
    if pending + failed == 0 && is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
