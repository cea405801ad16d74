//! A datacenter of three nodes, and edge sites that are each behind their own NAT.

use std::process::Stdio;
use std::time::{Duration, Instant};

use a2a_mesh_harness::lab::{Host, Nat};
use a2a_mesh_harness::*;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{Datacenter, ECHO};

const ALLOW: &str = "allow = ['*', 'edge-1/*']\n";

struct Sites {
    home: Node,
    worker: Node,
    /// Each site's router and host.
    hosts: [(Host, Host); 2],
    dc: Datacenter,
}

/// `edge-2` has `agents`, of which `edge-1` is seen to reach `agent`.
async fn sites(nat: Nat, home: &str, agents: &str, agent: &str) -> Sites {
    let dc = Datacenter::of(3).await;
    let hosts = ["198.51.100.101", "198.51.100.102"].map(|address| dc.switch.site(address, nat));
    let (home, worker) = (
        dc.invite("edge-1", &hosts[0].1, home).await,
        dc.invite("edge-2", &hosts[1].1, agents).await,
    );
    home.sees(agent, 1).await;
    for name in ["edge-1", "edge-2"] {
        until("two relays", async || {
            home.peer(name).await["relays"].as_array().is_some_and(|it| it.len() == 2)
        })
        .await;
    }
    Sites { home, worker, hosts, dc }
}

/// Prints the numbers up to the one that it is sent, one a second.
fn counter() -> String {
    command_agent("count", "for n in $(seq $(cat)); do echo $n; sleep 1; done") + ALLOW
}

/// Streams a count through `home`, checks each line, and calls `after` with its number.
async fn count_to(last: u32, home: &Node, mut after: impl AsyncFnMut(u32)) {
    let mut client =
        tokio::process::Command::from(home.command(&["stream", "count", &last.to_string()]));
    let mut client = client.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
    for number in 1..=last + 1 {
        let line = tokio::time::timeout(DEADLINE, lines.next_line()).await.unwrap().unwrap();
        assert_eq!(line, (number <= last).then(|| number.to_string()));
        after(number).await;
    }
    assert!(client.wait().await.unwrap().success());
}

#[tokio::test]
async fn a_large_file_and_a_three_minute_stream_pass_through_a_relay() {
    let copy =
        command_agent("copy", r#"cp "$A2A_MESH_INPUT_DIR"/* "$A2A_MESH_OUTPUT_DIR""#) + ALLOW;
    let Sites { home, worker: _worker, hosts: _hosts, dc: _dc } =
        &sites(Nat::Symmetric, "", &(copy + &counter()), "copy").await;
    let (file, saved) = (home.path("big.zip"), home.path("saved"));
    lab::sh(&format!("head -c 10m /dev/urandom >{file:?}"));
    let ran = home
        .run(&["send", "copy", "--file", file.to_str().unwrap(), "--save", saved.to_str().unwrap()])
        .await;
    assert!(
        ran.code == 0
            && std::fs::read(&file).unwrap() == std::fs::read(saved.join("big.zip")).unwrap(),
        "{ran:?}"
    );

    count_to(180, home, async |_| {}).await;
    assert_eq!(home.peer("edge-2").await["path"], "relayed");
}

#[tokio::test]
async fn a_punched_hole_needs_no_relay() {
    let mut sites = sites(Nat::Friendly, "", &format!("{ECHO}{ALLOW}"), "echo").await;
    assert_eq!(sites.home.run(&["send", "echo", "first"]).await.stdout, "first\n");
    until("a direct path", async || sites.home.peer("edge-2").await["path"] == "direct").await;
    sites.dc.nodes.iter_mut().for_each(Node::kill);
    assert_eq!(sites.home.run(&["send", "echo", "second"]).await.stdout, "second\n");
}

#[tokio::test]
async fn a_stream_has_every_chunk_once_when_its_relay_is_killed() {
    // This NAT would let a hole be punched.
    let mut sites = sites(Nat::Friendly, "mesh.hole_punching = false", &counter(), "count").await;
    let (home, mut killed) = (&sites.home, Value::Null);
    count_to(25, home, async |number| {
        if number == 4 {
            killed = home.peer("edge-2").await["via"].take();
            sites.dc.nodes[killed.as_str().unwrap()["dc-".len()..].parse::<usize>().unwrap() - 1]
                .kill();
        }
    })
    .await;
    let now = home.peer("edge-2").await;
    assert!(now["path"] == "relayed" && now["via"] != killed, "{now}");
}

#[tokio::test]
async fn a_sleeping_box_gets_its_task_once_over_tcp_from_a_new_address() {
    let logged = command_agent("logged", "echo ran >>runs; cat") + ALLOW;
    let mut sites = sites(Nat::Symmetric, "", &logged, "logged").await;
    sites.worker.stop().await;
    sites.home.sees("logged", 0).await;
    let id = sites.home.run(&["send", "logged", "hello", "--non-blocking"]).await.stdout;
    sites.home.kill();
    sites.home.start().await;
    assert_has(
        sites.home.run(&["status", id.trim()]).await.stderr,
        "is submitted: waiting for agent logged",
    );

    let router = &sites.hosts[1].0;
    router.drop_incoming("meta l4proto udp");
    sites.worker.start().await;
    assert_eq!(sites.home.run(&["status", id.trim(), "--wait"]).await.stdout, "hello\n");
    assert_eq!(sites.home.peer("edge-2").await["path"], "relayed");

    // The provider gives the site another address, under the running node.
    router.sh("ip address flush dev eth0; ip address add 198.51.100.202/24 dev eth0");
    assert_eq!(sites.home.run(&["send", "logged", "again"]).await.stdout, "again\n");
    assert_eq!(std::fs::read_to_string(sites.worker.path("runs")).unwrap(), "ran\nran\n");
}

#[tokio::test]
async fn a_revoked_node_is_cut_off_everywhere_within_five_seconds() {
    let Sites { home, worker, dc, hosts: _hosts } =
        &sites(Nat::Friendly, "", &format!("{ECHO}{ALLOW}"), "echo").await;
    home.run(&["send", "echo", "hi"]).await;
    let began = Instant::now();
    assert_eq!(dc.nodes[2].run(&["revoke", "edge-2"]).await.code, 0);
    for node in dc.nodes.iter().chain([home]) {
        until("the revocation", async || node.peer("edge-2").await.is_null()).await;
    }
    until("no connection", async || worker.peers().await.iter().all(|peer| peer["path"].is_null()))
        .await;
    assert!(began.elapsed() < Duration::from_secs(5), "{:?}", began.elapsed());
    assert_has(home.run(&["send", "echo", "hi"]).await.stderr, "no agent named");
}

#[tokio::test]
async fn a_core_node_behind_a_forwarded_port_is_reached_at_its_advertised_address() {
    let switch = Host::switch();
    let ((router, inside), outside) =
        (switch.site("198.51.100.1", Nat::Friendly), switch.plug("198.51.100.2"));
    router.sh("nft 'add chain ip router ports { type nat hook prerouting priority -100; }
                    add rule ip router ports iifname eth0 tcp dport 4000 dnat to 192.168.1.2:18803'");
    let settings =
        format!("mesh = {{ secret = '{SECRET}', advertise = ['/ip4/198.51.100.1/tcp/4000'] }}");
    let core = inside.holding(crate::node("core")).with(&settings).started().await;
    let mut edge = outside.holding(crate::node("unnamed")).with(ECHO);
    edge.environment =
        vec![("A2A_MESH_JOIN", core.invite(&["--name", "edge", "--agents", "echo"]).await)];
    edge.start().await;
    core.sees("echo", 1).await;
}
