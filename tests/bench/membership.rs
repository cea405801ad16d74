//! Membership with 30 real nodes on default settings, each in a network namespace. Needs root.
//!
//! `cargo bench --bench membership` takes about eight minutes, and fails if a target is missed.
#![cfg(test)]

use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use a2a_mesh_harness::lab::Host;
use a2a_mesh_harness::*;
use futures::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

const NODES: usize = 30;
const ROUNDS: usize = 5;
/// For the bursts of dialling that follow the first start.
const SETTLE: Duration = Duration::from_secs(15);
const CLIENTS_START: Duration = Duration::from_secs(3);
const LOSSY_FOR: Duration = Duration::from_secs(300);
/// Longer than a connection stays open after its last task.
const QUIET_FOR: Duration = Duration::from_secs(80);

/// A `curl` beside `node` that connects only once it has read its request.
fn client(node: &Node, agent: &str) -> Child {
    let url = format!("{}/agents/{agent}/a2a/rest/message:send", node.url());
    Command::from(node.curl(&["--json", "@-", &url]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

async fn call(mut client: Child) -> String {
    let send = json!({ "message": message("hi") }).to_string();
    client.stdin.take().unwrap().write_all(send.as_bytes()).await.unwrap();
    String::from_utf8(client.wait_with_output().await.unwrap().stdout).unwrap()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let switch = Host::switch();
    let hosts: Vec<_> = (1..=NODES).map(|n| switch.plug(&format!("10.9.0.{n}"))).collect();
    let node = |index: usize| {
        let node = Node::new(measured(env!("CARGO_BIN_EXE_a2a-mesh")), &format!("n{index}"));
        hosts[index].holding(node).with(&format!("mesh.secret = '{SECRET}'"))
    };
    let mut nodes = Vec::new();
    for index in 0..NODES - 1 {
        nodes.push(node(index).started().await);
    }
    tokio::time::sleep(SETTLE).await;
    let [mut ready, mut known, mut callable, mut dead] = [const { Vec::new() }; 4];
    for round in 0..ROUNDS {
        let name = format!("agent-{round}");
        let mut newcomer = node(NODES - 1).with(&format!(
            "node.name = '{name}'\nagents = [{{ name = '{name}', kind = 'echo' }}]"
        ));
        // Starting 29 programs on the nodes' two cores is no part of the measure, so each
        // client is started first and waits for its request.
        let clients: Vec<_> = nodes.iter().map(|node| client(node, &name)).collect();
        tokio::time::sleep(CLIENTS_START).await;
        let began = Instant::now();
        let spread = async {
            // Clients that polled would take the two cores from the nodes, so each calls once.
            let news = format!("peer is alive peer=\"{name}\"");
            until("the news everywhere", async || {
                nodes.iter().all(|node| node.log().contains(&news))
            })
            .await;
            known.push(began.elapsed());
            for reply in join_all(clients.into_iter().map(call)).await {
                assert_has(reply, "TASK_STATE_COMPLETED");
            }
            callable.push(began.elapsed());
        };
        // Its agent serves the others before its own port opens, which may wait for dead keepers.
        let start = async {
            newcomer.start().await;
            ready.push(began.elapsed());
        };
        tokio::join!(start, spread);

        let began = Instant::now();
        newcomer.kill();
        let verdict = format!("peer is dead peer=\"{name}\"");
        until("the verdict everywhere", async || {
            nodes.iter().all(|node| node.log().contains(&verdict))
        })
        .await;
        dead.push(began.elapsed());
    }
    println!("from a node's start until it is ready: {ready:.2?}");
    println!("and until every node knows it: {known:.2?}");
    println!("and until every node has called its agent (target 2 s): {callable:.2?}");
    println!("from kill -9 until every node has marked it dead (target 10 s): {dead:.2?}");
    nodes.push(node(NODES - 1).started().await);

    let each = async |metric: &[&str]| join_all(nodes.iter().map(|node| node.metric(metric))).await;
    let changes = async |state| each(&["peer_changes_total", state]).await.into_iter().sum::<f64>();
    tokio::time::sleep(QUIET_FOR).await;
    let mut connections = each(&["a2a_mesh_connections"]).await;
    connections.sort_by(f64::total_cmp);
    let (deaths, doubts) = (changes("dead").await, changes("suspect").await);
    hosts.iter().for_each(|host| host.drop_incoming("numgen random mod 100 < 10"));
    tokio::time::sleep(LOSSY_FOR).await;
    let (deaths, doubts) = (changes("dead").await - deaths, changes("suspect").await - doubts);

    println!(
        "connections of an idle node: median {}, most {}",
        connections[NODES / 2],
        connections[NODES - 1]
    );
    println!(
        "in {LOSSY_FOR:?} at 10% loss: marked suspect {doubts} times, dead {deaths} times (target 0)"
    );
    let within = |times: &[Duration], seconds| times.iter().all(|time| time.as_secs() < seconds);
    if within(&callable, 2) && within(&dead, 10) && deaths == 0.0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
