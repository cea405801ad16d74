//! `demo`: three real nodes on loopback, and tasks that cross between them.

use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use a2a_mesh_admin::AgentEntry;
use a2a_mesh_backends::Means;
use anyhow::{Context as _, anyhow, bail};
use tokio::process::Command;

use super::admin_api;
use super::output::say;
use super::run::Signals;
use crate::config::Config;

const START_TIMEOUT: Duration = Duration::from_secs(30);
const START_POLL: Duration = Duration::from_millis(50);
/// Between the tasks that keep the metrics moving.
const TRAFFIC_PAUSE: Duration = Duration::from_secs(5);

/// Each node's name, zone and agent.
const NODES: [(&str, &str, &str); 3] = [
    (
        "dc-1",
        "dc",
        r#"name = "echo"
kind = "echo""#,
    ),
    (
        "dc-2",
        "dc",
        r#"name = "shout"
kind = "command"
description = "Answers in capitals."
command = ["tr", "a-z", "A-Z"]
skills = ["uppercase"]"#,
    ),
    (
        "edge-1",
        "edge",
        r#"name = "slow"
kind = "command"
description = "Says a text back, one word at a time."
command = ["sh", "-c", 'set -f; for word in $(cat); do printf "%s " "$word"; sleep 0.2; done']"#,
    ),
];

/// The node that each task enters by, its agent, and its text.
const TOUR: [(usize, &str, &str); 3] = [
    (0, "shout", "any client reaches any agent through any node"),
    (1, "slow", "this answer streams in from the edge, one word at a time"),
    (2, "echo", "and the edge calls back"),
];

#[derive(clap::Args)]
pub(super) struct Args {
    /// The first node's A2A port. The demo uses ports up to 23 above it
    #[arg(long, default_value_t = 18800, value_parser = clap::value_parser!(u16).range(1..65000))]
    port: u16,
}

impl Args {
    fn a2a(&self, node: usize) -> u16 {
        self.port + 10 * node as u16
    }

    fn config(&self, node: usize, secret: &str) -> String {
        let (name, zone, agent) = NODES[node];
        let a2a = self.a2a(node);
        let admin = a2a + 2;
        let mesh = a2a + 3;
        let seed = self.port + 3;
        // These programs read nothing but their input, and the demo must run on any system.
        let unconfined = if agent.contains("command") && Means::available().is_err() {
            "confine = false"
        } else {
            ""
        };
        format!(
            r#"node = {{ name = "{name}", zone = "{zone}", data_dir = "{name}", shutdown_timeout = "1s" }}
server.listen = "127.0.0.1:{a2a}"
admin.listen = "127.0.0.1:{admin}"
log.level = "error"

[mesh]
secret = "{secret}"
listen = ["127.0.0.1:{mesh}"]
bootstrap = ["/ip4/127.0.0.1/tcp/{seed}"]
mdns = false

[[agents]]
{agent}
{unconfined}
"#
        )
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let signals = Signals::new()?;
    let program = std::env::current_exe()?;
    let folder = tempfile::Builder::new().prefix("a2a-mesh-demo-").tempdir()?;
    let secret = hex::encode(rand::random::<[u8; 32]>());
    let mut nodes = Vec::new();
    for (index, (name, ..)) in NODES.iter().enumerate() {
        let config = folder.path().join(format!("{name}.toml"));
        std::fs::write(&config, args.config(index, &secret))?;
        let mut node = Command::new(&program);
        node.args(["run", "--stop-with-stdin", "--config"])
            .arg(config)
            .stdin(Stdio::piped())
            .process_group(0);
        nodes.push(node.spawn().context("cannot start a node")?);
    }
    // Taken out, because waiting for a child closes its stdin.
    let lifelines: Vec<_> = nodes.iter_mut().map(|node| node.stdin.take()).collect();
    let outcome = tokio::select! {
        () = signals.next() => Ok(ExitCode::SUCCESS),
        failure = show(&args, &program, folder.path()) => failure,
        _ = futures::future::select_all(nodes.iter_mut().map(|node| Box::pin(node.wait()))) => {
            Err(anyhow!("a node has stopped; if its port is taken, choose others with --port"))
        }
    };
    drop(lifelines);
    for node in &mut nodes {
        node.wait().await?;
    }
    outcome
}

/// Goes on until it fails.
async fn show(args: &Args, program: &Path, folder: &Path) -> anyhow::Result<ExitCode> {
    say("Starting three nodes on loopback.\n");
    let formed = tokio::time::timeout(START_TIMEOUT, formed(args)).await;
    formed.context("the nodes did not find each other")?;
    let client = |node: usize, words: &[&str]| {
        let mut command = Command::new(program);
        command.args(words).arg("--config").arg(folder.join(format!("{}.toml", NODES[node].0)));
        command.env_clear().process_group(0).kill_on_drop(true);
        command
    };
    client(0, &["nodes"]).status().await?;
    for (node, agent, text) in TOUR {
        say(format_args!("\nThrough {}, to {agent}: {text:?}", NODES[node].0));
        if !client(node, &["stream", agent, text]).status().await?.success() {
            bail!("the task failed");
        }
    }
    let port = args.port;
    let admin = args.port + 2;
    let program = program.display();
    say(format_args!(
        "\nThe mesh is running; Ctrl-C ends it. In another terminal, try:\n\n  \
         {program} stream slow \"hello from the other side\" --node http://127.0.0.1:{port}\n\n\
         Any A2A client can start from http://127.0.0.1:{port}/agents/shout/\n\
         The console is at http://127.0.0.1:{admin}/\n\
         Metrics are at http://127.0.0.1:{admin}/metrics"
    ));
    loop {
        for (node, agent, text) in TOUR {
            tokio::time::sleep(TRAFFIC_PAUSE).await;
            client(node, &["send", agent, text]).output().await?;
        }
    }
}

/// Returns when every node can reach every agent.
async fn formed(args: &Args) {
    for node in 0..NODES.len() {
        let admin = admin_api::Args { admin: Some(format!("127.0.0.1:{}", args.a2a(node) + 2)) };
        let is_whole = |agents: Vec<AgentEntry>| {
            agents.iter().filter(|it| it.available).count() == NODES.len()
        };
        while !admin.get(&Config::default(), "api/agents").await.is_ok_and(is_whole) {
            tokio::time::sleep(START_POLL).await;
        }
    }
}
