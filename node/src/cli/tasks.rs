//! `tasks`: those of every caller, as one node has them.

use std::process::ExitCode;

use a2a_mesh_admin::{TaskDetail, TaskEntry};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::output::{say, say_json, table};
use super::{Context, admin_api};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Show this task's timeline
    task: Option<String>,
    /// How many tasks to list
    #[arg(long, short = 'n', default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    #[command(flatten)]
    admin: admin_api::Args,
}

pub(super) async fn run(
    Context { config, json }: &Context,
    Args { task, limit, admin }: Args,
) -> anyhow::Result<ExitCode> {
    match task {
        Some(id) => {
            let detail = admin
                .get(config, &format!("api/tasks/{}", utf8_percent_encode(&id, NON_ALPHANUMERIC)))
                .await?;
            if *json { say_json(&detail) } else { show(detail) }
        }
        None => {
            let tasks: Vec<_> = admin.get(config, &format!("api/tasks?limit={limit}")).await?;
            if *json { say_json(&tasks) } else { list(tasks) }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(tasks: Vec<TaskEntry>) {
    let row = |it: TaskEntry| {
        let route = it
            .worker
            .filter(|worker| *worker != it.home)
            .map_or(it.home.clone(), |worker| format!("{} → {worker}", it.home));
        [
            it.id,
            format!("{:.0}", it.created),
            it.caller,
            it.agent,
            route,
            it.state,
            format!("{:.40}", it.text),
        ]
    };
    table(
        ["TASK", "CREATED", "CALLER", "AGENT", "ROUTE", "STATE", "TEXT"],
        tasks.into_iter().map(row),
    );
}

fn show(TaskDetail { task, timeline }: TaskDetail) {
    let began = task.created;
    list(vec![task]);
    say("");
    let rows = timeline.into_iter().map(|it| {
        let after = format!("+{:.3} s", began.duration_until(it.time).as_secs_f64());
        [after, it.kind, it.state.unwrap_or_default(), format!("{:.100}", it.text)]
    });
    table(["AFTER", "STEP", "STATE", "TEXT"], rows);
}
