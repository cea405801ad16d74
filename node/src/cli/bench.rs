//! `bench`: many tasks at once, each followed to its end.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_client::{Client, Extras};
use a2a_mesh_proto::a2a::{Message, Part, TaskState};
use anyhow::Context as _;
use futures::StreamExt;
use indicatif::ProgressBar;
use serde_json::json;

use super::Context;
use super::connect::Connection;
use super::output::{millis, say, say_json};
use super::plugin_flags::{PluginFlags, needs_target, parse_timeout};
use super::send::{converse, request};

/// Failures often quote their task, and then no two are alike.
const MAX_CAUSES: usize = 10;

#[derive(clap::Args)]
pub(super) struct Args {
    /// An agent's name, skill.<id>, an alias, or the URL of any A2A agent
    #[arg(required_unless_present_any = ["peer", "peer_url"])]
    target: Option<String>,
    /// The text of every message [default: ping]
    text: Option<String>,
    /// How many tasks to run
    #[arg(long, short = 'n', default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    requests: u32,
    /// How many to run at once
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// Count a task as failed after this long
    #[arg(long, default_value = "60s", value_parser = parse_timeout)]
    timeout: Duration,
    /// A number is the concurrency, as in openclaw-a2a-gateway. Anything else is the config file.
    #[arg(short, hide = true)]
    c: Vec<String>,
    #[arg(long, short, hide = true, allow_hyphen_values = true)]
    message: Option<String>,
    #[command(flatten)]
    plugin: PluginFlags,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub(super) fn config(&self) -> Option<PathBuf> {
        self.c.iter().find(|value| value.parse::<u64>().is_err()).map(Into::into)
    }

    /// Puts what the plugin's flags say into today's. Returns the target.
    fn resolve(&mut self) -> anyhow::Result<String> {
        if let Some(number) = self.c.iter().find_map(|value| value.parse::<u64>().ok()) {
            let concurrency = u16::try_from(number).ok().filter(|it| *it > 0);
            self.concurrency = concurrency.context("the concurrency must be from 1 to 65535")?;
        }
        self.timeout = self.plugin.timeout_ms.unwrap_or(self.timeout);
        let words = self.target.iter().chain(&self.text);
        let (target, text) = self.plugin.resolve(words, self.message.as_ref(), false)?;
        self.text = text.cloned();
        needs_target(target)
    }
}

pub(super) async fn run(context: &Context, mut args: Args) -> anyhow::Result<ExitCode> {
    let target = args.resolve()?;
    let client = args.connection.client(&context.config, Some(&target))?;
    client.discovery().await?;
    let progress = ProgressBar::new(args.requests.into());
    let mut latencies = Vec::new();
    let mut causes = BTreeMap::<String, u32>::new();
    let began = Instant::now();
    let mut results = futures::stream::iter(0..args.requests)
        .map(|_| one_task(&client, &args))
        .buffer_unordered(args.concurrency.into());
    while let Some(result) = results.next().await {
        match result {
            Ok(latency) => latencies.push(latency),
            Err(cause) if causes.len() < MAX_CAUSES || causes.contains_key(&cause) => {
                *causes.entry(cause).or_default() += 1
            }
            Err(_) => *causes.entry("other causes".into()).or_default() += 1,
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    let seconds = began.elapsed().as_secs_f64();
    let completed = latencies.len();
    let failed = causes.values().sum::<u32>();
    let rate = completed as f64 / seconds;
    latencies.sort();
    let percentile = |p: usize| {
        latencies.get((completed * p).div_ceil(100).saturating_sub(1)).copied().map(millis)
    };
    let [p50, p90, p99, max] = [50, 90, 99, 100].map(percentile);
    if context.json {
        let latency = json!({ "p50": p50, "p90": p90, "p99": p99, "max": max });
        say_json(
            &json!({ "completed": completed, "failed": failed, "seconds": seconds, "tasksPerSecond": rate, "latencyMs": latency, "failures": causes }),
        );
    } else {
        say(format_args!(
            "{completed} completed, {failed} failed in {seconds:.2} s: {rate:.1} tasks/s"
        ));
        if let [Some(p50), Some(p90), Some(p99), Some(max)] = [p50, p90, p99, max] {
            say(format_args!(
                "latency of completed tasks: p50 {p50:.1} ms, p90 {p90:.1} ms, p99 {p99:.1} ms, max {max:.1} ms"
            ));
        }
        causes.iter().for_each(|(cause, count)| say(format_args!("{count} × {cause}")));
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The latency of a task that completed, or what became of it instead.
async fn one_task(client: &Arc<Client>, args: &Args) -> Result<Duration, String> {
    let send = request(Message {
        parts: vec![Part::text(args.text.as_deref().unwrap_or("ping"))],
        ..Message::default()
    });
    let began = Instant::now();
    let (mut outcome, items) =
        converse(client, send, Extras::default()).await.map_err(|error| error.to_string())?;
    outcome
        .follow(items, Some(args.timeout), |_, _| {})
        .await
        .map_err(|error| error.root_cause().to_string())?;
    match outcome.state() {
        TaskState::Completed => Ok(began.elapsed()),
        state if state.ends_turn() => Err(format!("{state}{}", outcome.reason())),
        _ => Err("timed out".into()),
    }
}
