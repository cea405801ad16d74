//! Logs, and the registry of metrics.

use std::io::IsTerminal;
use std::time::Duration;

use metrics::{describe_counter, describe_gauge, describe_histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::config::{Log, LogFormat};

/// Histograms keep every sample until the next upkeep.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);
const SECONDS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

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
    let handle = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder()?;
    let upkeep = handle.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            upkeep.run_upkeep();
        }
    });
    describe_gauge!("a2a_mesh_build_info", "Always 1; the label gives the release");
    describe_counter!("a2a_mesh_requests_total", "A2A requests");
    describe_counter!("a2a_mesh_tasks_total", "Tasks with their home here that have ended");
    describe_counter!("a2a_mesh_turns_total", "Turns given to this node's agents");
    describe_counter!("a2a_mesh_refusals_total", "Requests refused because a limit was reached");
    describe_counter!(
        "a2a_mesh_pushes_total",
        "Push notifications delivered, failed, or dropped as stale"
    );
    describe_counter!("a2a_mesh_actor_restarts_total", "Actors restarted after a crash");
    describe_counter!("a2a_mesh_store_failures_total", "Commits that failed");
    describe_counter!(
        "a2a_mesh_handshakes_refused_total",
        "Connections from or to nodes that are not members"
    );
    describe_histogram!(
        "a2a_mesh_store_commit_seconds",
        "The time to write and sync one group commit"
    );
    describe_counter!(
        "a2a_mesh_failovers_total",
        "Turns taken back from a worker and given out again"
    );
    describe_counter!(
        "a2a_mesh_repeated_sends_total",
        "Sends answered with the task of an earlier one"
    );
    describe_gauge!("a2a_mesh_active_tasks", "Tasks that have an actor");
    describe_gauge!("a2a_mesh_agent_turns", "Turns at this node's agents, running or queued");
    describe_gauge!(
        "a2a_mesh_agent_available",
        "Whether an agent of this node answered its last probe"
    );
    describe_gauge!("a2a_mesh_peers", "Known peers");
    describe_counter!("a2a_mesh_peer_changes_total", "Times that a peer has entered a state");
    describe_gauge!("a2a_mesh_peer_density", "Peers that are alive or suspect");
    describe_gauge!("a2a_mesh_connections", "Open connections to peers");
    describe_counter!("a2a_mesh_hole_punches_total", "Attempts to replace a relayed path");
    describe_counter!("a2a_mesh_gossip_bytes_total", "Bytes of gossip, each message counted once");
    describe_gauge!("a2a_mesh_discovery_mode", "1 for the mode that quorum sensing is in");
    describe_counter!("a2a_mesh_discovery_polls_total", "Polls of each discovery poller");
    metrics::gauge!("a2a_mesh_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    Ok(handle)
}
