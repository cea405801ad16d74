//! `demo`: three real nodes on loopback, tasks that cross between them, and one that outlives its node.

mod nodes;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;

use self::nodes::{DC_1, DC_2, EDGE, NAMES, Nodes, REPLICAS};
use super::output::say;
use super::run::Signals;

/// Between the tasks that keep the console and the metrics moving.
const TRAFFIC_PAUSE: Duration = Duration::from_millis(500);

/// The node that each task enters by, its agent, and its text.
const TOUR: [(usize, &str, &str); 3] = [
    (DC_1, "shout", "any client reaches any agent through any node"),
    (DC_2, "slow", "this answer streams in from the edge, one word at a time"),
    (EDGE, "echo", "and the edge calls back"),
];
const SURVIVOR: &str =
    "this task goes on while the node that took it is dead, and not one word of it is lost";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The first node's A2A port. The demo uses ports up to 23 above it
    #[arg(long, default_value_t = 18800, value_parser = clap::value_parser!(u16).range(1..65000))]
    port: u16,
}

pub(super) async fn run(Args { port }: Args) -> anyhow::Result<ExitCode> {
    let signals = Signals::new()?;
    let folder = tempfile::Builder::new().prefix("a2a-mesh-demo-").tempdir()?;
    let mut nodes = Nodes::new(folder.path(), port)?;
    let outcome = tokio::select! {
        _ = signals.next() => Ok(ExitCode::SUCCESS),
        failure = show(&mut nodes, port) => failure,
    };
    nodes.stop().await?;
    outcome
}

/// Goes on until it fails.
async fn show(nodes: &mut Nodes, port: u16) -> anyhow::Result<ExitCode> {
    say("Starting two core nodes on loopback, and inviting an edge node that has no open port.\n");
    nodes.start(DC_1, &[])?;
    nodes.start(DC_2, &[])?;
    nodes.until_formed(REPLICAS - 1).await?;
    let invite = nodes.output(DC_1, &["invite", "--name", NAMES[EDGE], "--agents", "slow"]).await?;
    nodes.start(EDGE, &["--join", &invite])?;
    nodes.until_formed(REPLICAS).await?;
    nodes.command(DC_1, &["nodes"]).status().await?;
    for (node, agent, text) in TOUR {
        say(format_args!("\nThrough {}, to {agent}: {text:?}", NAMES[node]));
        ensure!(
            nodes.command(node, &["stream", agent, text]).status().await?.success(),
            "the task failed"
        );
    }
    survive(nodes).await?;
    let admin = port + 2;
    let program = nodes.program.display();
    let token = nodes.admin_token()?;
    say(format_args!(
        "\nThe mesh is running, with steady traffic; Ctrl-C ends it. In another terminal, try:\n\n  \
         {program} stream slow \"hello from the other side\" --node http://127.0.0.1:{port}\n\n\
         Any A2A client can start from http://127.0.0.1:{port}/agents/shout/\n\
         The console is at http://127.0.0.1:{admin}/#token={token}\n\
         `tasks` and `audit` take that token in A2A_MESH_ADMIN_TOKEN\n\
         Metrics are at http://127.0.0.1:{admin}/metrics"
    ));
    loop {
        for (node, agent, text) in TOUR {
            tokio::time::sleep(TRAFFIC_PAUSE).await;
            nodes.check()?;
            nodes.command(node, &["send", agent, text, "--non-blocking"]).output().await?;
        }
    }
}

async fn survive(nodes: &mut Nodes) -> anyhow::Result<()> {
    say(format_args!("\nThrough dc-2, to slow: {SURVIVOR:?}"));
    let id = nodes.output(DC_2, &["send", "slow", SURVIVOR, "--non-blocking"]).await?;
    while nodes.output(DC_2, &["status", &id]).await?.is_empty() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    say("The answer has begun. Killing dc-2 with SIGKILL.");
    nodes.kill(DC_2).await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    say("Starting dc-2 again, and asking dc-1 for the task:");
    nodes.start(DC_2, &[])?;
    nodes.until_formed(REPLICAS).await?;
    let answer = nodes.output(DC_1, &["status", &id, "--wait"]).await?;
    say(&answer);
    ensure!(answer == SURVIVOR, "the task has not survived whole");
    Ok(())
}
