//! Three core nodes and 200 invited ones on default settings, each in a network namespace. Needs root.
//!
//! `cargo bench --bench fleet` takes about five minutes, and fails if a target is missed.
#![cfg(test)]

use std::process::ExitCode;
use std::time::{Duration, Instant};

use a2a_mesh_harness::lab::{Host, Nat};
use a2a_mesh_harness::*;
use tokio::time::sleep;

const CORES: usize = 3;
const BOXES: usize = 200;
const ROUNDS: usize = 5;
/// Longer than a connection stays open after its last use.
const SETTLE: Duration = Duration::from_secs(20);
const IDLE_FOR: Duration = Duration::from_secs(30);

/// What each of the core nodes takes on average, with nothing to do: MB, and the share of a core.
async fn idle_cost(cores: &[Node]) -> (f64, f64) {
    let cpu = || cores.iter().map(cpu_seconds).sum::<f64>() / CORES as f64;
    sleep(SETTLE).await;
    let before = cpu();
    sleep(IDLE_FOR).await;
    let kib: u64 = cores.iter().map(Node::memory_kib).sum();
    (kib as f64 * 1.024e-3 / CORES as f64, (cpu() - before) / IDLE_FOR.as_secs_f64())
}

fn cpu_seconds(node: &Node) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap();
    let stats =
        threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
    stats.map(|it| it.split(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>() / 1e9
}

/// Sent and received, with all headers.
fn traffic(host: &Host) -> [f64; 2] {
    ["tx", "rx"].map(|way| {
        host.sh(&format!("cat /sys/class/net/eth0/statistics/{way}_bytes")).trim().parse().unwrap()
    })
}

async fn until_all_log(cores: &[Node], line: &str) {
    until(line, async || cores.iter().all(|core| core.log().contains(line))).await;
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let binary = measured(env!("CARGO_BIN_EXE_a2a-mesh"));
    let switch = Host::switch();
    let hosts = Vec::from_iter((1..=CORES).map(|n| switch.plug(&format!("198.51.100.{n}"))));
    let mut cores = Vec::new();
    for (n, host) in hosts.iter().enumerate() {
        let mesh = format!("mesh = {{ secret = '{SECRET}', bootstrap = ['{}'] }}", hosts[0].seed());
        cores.push(
            host.holding(Node::new(binary, &format!("core-{n}"))).with(&mesh).started().await,
        );
    }
    let alone = idle_cost(&cores).await;

    let uses = (BOXES + ROUNDS).to_string();
    let token = cores[0].invite(&["--name", "box", "--uses", &uses, "--agents", "*"]).await;
    let sites = Vec::from_iter(
        (0..=BOXES).map(|n| switch.site(&format!("198.51.100.{}", 10 + n), Nat::Friendly)),
    );
    let edge = |site: usize, name: &str, agent: &str| {
        let mut node = sites[site].1.holding(Node::new(binary, name));
        node.environment = vec![("A2A_MESH_JOIN", token.clone())];
        node.with(&format!("agents = [{{ name = '{agent}', kind = 'echo' }}]"))
    };
    let mut boxes = Vec::new();
    for site in 0..BOXES {
        boxes.push(edge(site, &format!("n{site}"), "camera").started().await);
    }
    for core in &cores {
        core.sees("camera", BOXES).await;
    }
    let with_boxes = idle_cost(&cores).await;
    let before = traffic(&sites[0].0);
    sleep(IDLE_FOR).await;
    let after = traffic(&sites[0].0);
    let [sent, received] = [0, 1].map(|way| (after[way] - before[way]) / IDLE_FOR.as_secs_f64());
    let known = boxes[0].peers().await.len() - 1;

    let (mut spread, mut detected) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let name = format!("new{round}");
        let began = Instant::now();
        let mut newcomer = edge(BOXES, &name, &name).started().await;
        until_all_log(&cores, &format!("peer is alive peer=\"box-{name}\"")).await;
        spread.push(began.elapsed());
        sleep(Duration::from_secs(2)).await;
        let began = Instant::now();
        newcomer.kill();
        until_all_log(&cores, &format!("peer is dead peer=\"box-{name}\"")).await;
        detected.push(began.elapsed());
    }

    let deaths = async |core: &Node| core.metric(&["peer_changes_total", "dead"]).await;
    let before = deaths(&cores[1]).await;
    cores[0].stop().await;
    cores[0].start().await;
    let began = Instant::now();
    cores[0].sees("camera", BOXES).await;
    let returned = began.elapsed();
    sleep(SETTLE).await;
    let lost = deaths(&cores[1]).await - before;

    println!("from a box's start until every core node knows its agent (target 5 s): {spread:.2?}");
    println!("from kill -9 until every core node has marked it dead (target 15 s): {detected:.2?}");
    println!(
        "an idle box knows {known} peers, sends {sent:.0} and receives {received:.0} bytes a second"
    );
    println!(
        "a core node takes {:.1} MB and {:.2}% of a core alone, and for each box {:.0} kB and {:.4}% more",
        alone.0,
        alone.1 * 100.0,
        (with_boxes.0 - alone.0) * 1e3 / BOXES as f64,
        (with_boxes.1 - alone.1) * 100.0 / BOXES as f64,
    );
    println!(
        "a core node that restarts has all boxes {returned:.2?} after it is ready, and {lost} are marked dead (target 0)"
    );
    let within = |times: &[Duration], seconds| times.iter().all(|time| time.as_secs() < seconds);
    if within(&spread, 5) && within(&detected, 15) && lost == 0.0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
