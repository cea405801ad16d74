//! `run`.

use std::path::Path;
use std::process::ExitCode;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Mutex;

use crate::config::Config;
use crate::node::Node;
use crate::telemetry::{self, LogFormat};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Join a mesh with a token from `a2a-mesh invite`. It is needed at the first start only
    #[arg(long, env = "A2A_MESH_JOIN", hide_env_values = true, value_name = "INVITE")]
    join: Option<String>,
    /// If the store is missing or damaged, start with an empty one, as the same node
    #[arg(long)]
    accept_lost_tasks: bool,
    /// Overrides log.format
    #[arg(long, env = "A2A_MESH_LOG_FORMAT")]
    log_format: Option<LogFormat>,
    /// Overrides log.level
    #[arg(long, env = "A2A_MESH_LOG")]
    log_level: Option<String>,
    /// Shut down when stdin closes, so that the node cannot outlive the program that started it
    #[arg(long)]
    stop_with_stdin: bool,
}

pub(super) async fn run(path: Option<&Path>, args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(path)?;
    let mut log = config.log.clone();
    log.format = args.log_format.unwrap_or(log.format);
    log.level = args.log_level.unwrap_or(log.level);
    telemetry::start_logs(&log)?;
    let signals = Signals::new()?;
    let mut hangups = signal(SignalKind::hangup())?;
    let node = Node::start(config, args.join.as_deref(), args.accept_lost_tasks).await?;
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell systemd that the node is ready");
    }
    let mut stdin = tokio::io::stdin();
    let mut sink = tokio::io::sink();
    let ending = loop {
        tokio::select! {
            _ = hangups.recv() => node.reload(),
            kind = signals.next() => break Ok(kind == SignalKind::terminate()),
            forgotten = node.forgotten() => break Err(forgotten),
            _ = tokio::io::copy(&mut stdin, &mut sink), if args.stop_with_stdin => break Ok(false),
        }
    };
    let is_planned = matches!(ending, Ok(true));
    node.stop(is_planned, async { _ = signals.next().await }).await;
    ending?;
    Ok(ExitCode::SUCCESS)
}

/// SIGTERM and SIGINT, caught from the moment that this is made.
pub(super) struct Signals(Mutex<(Signal, Signal)>);

impl Signals {
    pub(super) fn new() -> std::io::Result<Self> {
        Ok(Self(Mutex::new((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))))
    }

    pub(super) async fn next(&self) -> SignalKind {
        let (terminate, interrupt) = &mut *self.0.lock().await;
        tokio::select! {
            _ = terminate.recv() => SignalKind::terminate(),
            _ = interrupt.recv() => SignalKind::interrupt(),
        }
    }
}
