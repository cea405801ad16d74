//! Networks that fail, and clocks that disagree.

use std::time::{Duration, Instant};

use a2a_mesh_harness::*;

use crate::{Datacenter, ECHO, core};

async fn count(node: &Node, state: &str) -> usize {
    node.peers().await.iter().filter(|peer| peer["state"] == state).count()
}

async fn all_agree(nodes: &[Node]) {
    for node in nodes {
        until("everyone to be alive", async || count(node, "alive").await == nodes.len() - 1).await;
    }
}

#[tokio::test]
async fn all_nodes_agree_within_ten_seconds_of_a_partition_healing() {
    // More than are all each other's neighbours.
    let mut dc = Datacenter::of(9).await;
    all_agree(&dc.nodes).await;
    let (few, many) = dc.hosts.split_at(3);
    few.iter().for_each(|host| host.drop_incoming("ip saddr 198.51.100.4-198.51.100.9"));
    many.iter().for_each(|host| host.drop_incoming("ip saddr 198.51.100.1-198.51.100.3"));
    for (index, node) in dc.nodes.iter().enumerate() {
        until("the split", async || count(node, "dead").await == if index < 3 { 6 } else { 3 })
            .await;
    }
    // News that the other side misses.
    let newcomer = dc.switch.plug("198.51.100.10");
    newcomer.drop_incoming("ip saddr 198.51.100.1-198.51.100.3");
    dc.nodes.push(core("newcomer", &newcomer, &many[0]).with(ECHO).started().await);
    dc.nodes[8].sees("echo", 1).await;

    dc.hosts.iter().chain([&newcomer]).for_each(|host| host.heal());
    let healed = Instant::now();
    all_agree(&dc.nodes).await;
    assert!(healed.elapsed() < Duration::from_secs(10), "{:?}", healed.elapsed());
    assert_eq!(dc.nodes[0].run(&["send", "echo", "hi"]).await.stdout, "hi\n");
}

#[tokio::test]
async fn one_bad_link_evicts_nobody() {
    let dc = Datacenter::of(3).await;
    all_agree(&dc.nodes).await;
    dc.hosts[1].drop_incoming("ip saddr 198.51.100.3");
    until("several suspicions", async || {
        dc.nodes[0].metric(&["peer_changes_total", "suspect"]).await >= 6.0
    })
    .await;
    for node in &dc.nodes {
        assert_eq!(node.metric(&["peer_changes_total", "dead"]).await, 0.0);
    }
}

#[tokio::test]
async fn clocks_that_are_minutes_apart_do_not_matter() {
    let mut dc = Datacenter::of(1).await;
    let (host, library) =
        (dc.switch.plug("198.51.100.2"), lab::sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1"));
    let agent = command_agent("slow", "sleep 1; cat") + "deadline = '1m'";
    let mut skewed = core("skewed", &host, &dc.hosts[0]).with(&agent);
    // The second start is earlier than the first, by the node's own clock.
    for offset in ["+10m", "-10m"] {
        skewed.environment = vec![
            ("LD_PRELOAD", library.trim().into()),
            ("FAKETIME", offset.into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ];
        skewed.start().await;
        dc.nodes[0].sees("slow", 1).await;
        let task = dc.nodes[0].run(&["send", "slow", "hi", "--json"]).await.json();
        let ended: jiff::Timestamp = task["status"]["timestamp"].as_str().unwrap().parse().unwrap();
        assert_eq!(
            (&*output(&task), ended.duration_since(jiff::Timestamp::now()).abs().as_mins() >= 9),
            ("hi", true)
        );
        skewed.stop().await;
        dc.nodes[0].sees("slow", 0).await;
    }
    skewed.start().await;
    dc.nodes[0].sees("slow", 1).await;
    dc.nodes[0].kill();
    until("the verdict", async || skewed.peer("dc-1").await["state"] == "dead").await;
}
