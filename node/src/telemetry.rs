//! Logs, and the registry of metrics.

use std::io::IsTerminal;
use std::time::Duration;

use a2a_mesh_actors::tables;
use a2a_mesh_proto::Setting;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use serde::Deserialize;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

/// Histograms keep every sample until the next upkeep.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);
/// An agent may take milliseconds or an hour.
const TURN_SECONDS: [f64; 18] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0,
    1800.0, 3600.0,
];
const COMMIT_SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

tables! {
    Log {
        level: String = "info".into(),
        format: LogFormat = LogFormat::Text,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// A bare level is for this program's own lines. Libraries warn of much that the node handles and
/// reports itself, so they are heard only through a full `tracing` filter.
pub(crate) fn filter(level: &str) -> anyhow::Result<EnvFilter> {
    if level.contains('=') {
        return Ok(EnvFilter::try_new(level)?);
    }
    Ok(EnvFilter::try_new(format!("off,a2a_mesh={}", level.parse::<LevelFilter>()?))?)
}

pub(crate) fn start_logs(log: &Log) -> anyhow::Result<()> {
    // A node whose log has gone away must go on.
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter(&log.level)?)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    match log.format {
        LogFormat::Json => logs.json().flatten_event(true).init(),
        LogFormat::Text => {
            logs.with_target(false).with_ansi(std::io::stderr().is_terminal()).init()
        }
    }
    std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "panic")));
    Ok(())
}

pub(crate) fn start_metrics() -> anyhow::Result<PrometheusHandle> {
    let commits = Matcher::Full("a2a_mesh_store_commit_seconds".into());
    let handle = PrometheusBuilder::new()
        .set_buckets(&TURN_SECONDS)?
        .set_buckets_for_metric(commits, &COMMIT_SECONDS)?
        .install_recorder()?;
    describe();
    start_at_zero();
    metrics::gauge!("a2a_mesh_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    Ok(handle)
}

pub(crate) async fn upkeep(metrics: PrometheusHandle) {
    loop {
        tokio::time::sleep(UPKEEP_EVERY).await;
        metrics.run_upkeep();
    }
}

fn describe() {
    let counters = [
        ("requests", "A2A requests"),
        ("tasks", "Tasks with their home here that have ended"),
        ("turns", "Turns given to this node's agents"),
        ("routed", "Turns that this home has placed"),
        ("failovers", "Turns taken back from a worker and given out again"),
        ("unreadable_events", "Events of this node's agents that could not be read"),
        ("model_tokens", "Tokens that this node's models have read and written"),
        ("repeated_sends", "Sends answered with the task of an earlier one"),
        ("refusals", "Requests and connections refused because of a limit or a guard"),
        ("pushes", "Push notifications delivered, failed, or dropped as stale"),
        ("spans", "Spans exported, forwarded to a core node, or dropped"),
        ("key_fetches", "Fetches of issuers' keys"),
        (
            "partial_budget_checks",
            "Sends that were checked against a budget without some core node",
        ),
        ("actor_restarts", "Actors restarted after a crash"),
        ("store_failures", "Commits that failed"),
        ("takeovers", "Tasks of nodes that are gone, which this node has shared out"),
        ("leases_lost", "Times that this node has found its lease ended by others"),
        ("audit_failures", "Lines of the audit log that were lost"),
        ("reloads", "Reloads of the config"),
        ("handshakes_refused", "Connections from or to nodes that are not members"),
        ("key_clashes", "Times that another node was found to run with this one's key"),
        ("peer_changes", "Times that a peer has entered a state"),
        ("hole_punches", "Attempts to replace a relayed path"),
        ("gossip_bytes", "Bytes of gossip, each message counted once"),
        ("discovery_polls", "Polls of each discovery poller"),
    ];
    for (name, help) in counters {
        describe_counter!(format!("a2a_mesh_{name}_total"), help);
    }
    describe_histogram!(
        "a2a_mesh_turn_duration_seconds",
        "From a turn's arrival at its home to its end"
    );
    describe_histogram!(
        "a2a_mesh_first_chunk_seconds",
        "From a turn's arrival at its home to its first output"
    );
    describe_histogram!(
        "a2a_mesh_queue_wait_seconds",
        "From a turn's arrival at its worker to its start"
    );
    describe_histogram!(
        "a2a_mesh_run_seconds",
        "From the start of a turn at this node's agent to its end"
    );
    describe_histogram!(
        "a2a_mesh_store_commit_seconds",
        "The time to write and sync one group commit"
    );
    describe_gauge!("a2a_mesh_build_info", "Always 1; the label gives the release");
    describe_gauge!("a2a_mesh_peer_density", "Peers that are alive or suspect");
    describe_gauge!("a2a_mesh_discovery_mode", "1 for the mode that quorum sensing is in");
}

/// Prometheus sees no increase in a series that begins at 1, so an alert would miss the first failure.
fn start_at_zero() {
    for name in [
        "store_failures",
        "audit_failures",
        "repeated_sends",
        "handshakes_refused",
        "key_clashes",
        "takeovers",
        "leases_lost",
        "partial_budget_checks",
    ] {
        counter!(format!("a2a_mesh_{name}_total")).absolute(0);
    }
    let limits: Vec<_> = Setting::ALL.iter().map(|setting| setting.label()).collect();
    let labelled: [(&str, &'static str, &[&'static str]); 9] = [
        ("spans", "outcome", &["exported", "forwarded", "dropped"]),
        ("reloads", "outcome", &["ok", "failed"]),
        ("refusals", "limit", &limits),
        ("refusals", "limit", &["requests", "max_connections", "header_timeout"]),
        ("pushes", "outcome", &["delivered", "failed", "stale"]),
        ("actor_restarts", "actor", &["task", "peer", "breaker", "chore", "poller", "swarm"]),
        ("hole_punches", "outcome", &["direct", "failed"]),
        ("peer_changes", "state", &["alive", "suspect", "dead", "left"]),
        ("gossip_bytes", "direction", &["published", "received"]),
    ];
    for (name, label, values) in labelled {
        values.iter().for_each(|value| {
            counter!(format!("a2a_mesh_{name}_total"), label => *value).absolute(0)
        });
    }
}
