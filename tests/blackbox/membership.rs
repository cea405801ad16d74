//! Who is alive, finding the way back, and the pace of discovery.

use std::time::{Duration, Instant};

use a2a_mesh_harness::*;
use rustix::process::Signal;

use crate::{ECHO, node, pair};

#[tokio::test]
async fn a_silent_node_is_suspect_then_dead_and_alive_when_it_speaks_again() {
    let (home, worker) = pair("mesh.suspect_timeout = '100ms'", ECHO, "echo").await;
    let patient =
        node("patient").joining(&[&worker]).with("mesh.suspect_timeout = '1h'").started().await;
    until("a round trip", async || patient.peer("worker").await["roundTripMs"].is_number()).await;
    assert_has(patient.run(&["nodes"]).await.stdout, "direct");
    worker.signal(Signal::STOP);
    until("the verdict", async || home.peer("worker").await["state"] == "dead").await;
    until("the doubt", async || patient.peer("worker").await["state"] == "suspect").await;
    worker.signal(Signal::CONT);
    for node in [&home, &patient] {
        until("the answer", async || node.peer("worker").await["state"] == "alive").await;
    }
    assert_eq!(worker.metric(&["peer_changes_total", "dead"]).await, 0.0);
}

#[tokio::test]
async fn a_node_rejoins_from_its_snapshot_when_its_seed_and_its_members_are_gone() {
    let mut seed = node("seed").joining(&[]).started().await;
    let mut sleeper = node("sleeper").joining(&[&seed]).started().await;
    // Only the sleeper can dial, so it has to find its own way back.
    sleeper.stop().await;
    sleeper.set("mesh.listen = []");
    let _other = node("other").joining(&[&seed]).with(ECHO).started().await;
    sleeper.start().await;
    sleeper.sees("echo", 1).await;
    sleeper.agent("echo").ask("hi").await;
    sleeper.stop().await;
    seed.stop().await;

    sleeper.set("mesh.forget_after = '100ms'");
    sleeper.start().await;
    sleeper.sees("echo", 1).await;
    sleeper.stop().await;
    std::fs::write(sleeper.path("data/peers.bin"), [1, 253, 255, 255, 255, 255, 255, 255, 255, 15])
        .unwrap();
    sleeper.start().await;
    assert_has(sleeper.log(), "the peer snapshot cannot be read");
}

#[tokio::test]
async fn a_node_with_no_port_keeps_two_of_the_nodes_that_offer_to_relay() {
    let unwilling = node("unwilling").joining(&[]).with("mesh.relay = false").started().await;
    let mut relays = Vec::new();
    for name in ["a", "b", "c"] {
        relays.push(node(name).joining(&[&unwilling]).started().await);
    }
    let hidden = node("hidden").joining(&[&unwilling]).with("mesh.listen = []").started().await;
    let held = async || hidden.peer("hidden").await["relays"].as_array().unwrap().clone();
    until("two relays", async || held().await.len() == 2).await;

    let (first, mut spare) = (held().await, Vec::new());
    for (name, relay) in ["a", "b", "c"].into_iter().zip(&mut relays) {
        let id = relay.peer(name).await["id"].take();
        if id == first[0] { relay.stop().await } else { spare.push(id) }
    }
    until("the spare relay", async || {
        let held = held().await;
        held.len() == 2 && spare.iter().all(|id| held.contains(id))
    })
    .await;
}

#[tokio::test]
async fn a_live_peer_that_cannot_be_dialled_is_suspected_at_the_pace_of_the_backoff() {
    let hub = node("hub").joining(&[]).started().await;
    let walled =
        |name| node(name).joining(&[&hub]).with("mesh = { behind_nat = false, listen = [] }");
    let (_other, watcher) = (walled("other").started().await, walled("watcher").started().await);
    let suspicions = async || watcher.metric(&["peer_changes_total", "suspect"]).await;
    let (began, before) = (Instant::now(), suspicions().await);
    until("five suspicions", async || suspicions().await >= before + 5.0).await;
    // Four pauses lie between them. A slow machine only makes this longer.
    assert!(began.elapsed() > Duration::from_millis(700), "{:?}", began.elapsed());
    assert_eq!(hub.metric(&["peer_changes_total", "dead"]).await, 0.0);
}

#[tokio::test]
async fn discovery_slows_down_with_a_quorum_and_speeds_up_without_one() {
    let quorum = "discovery = { activate = 2, deactivate = 1, explore_interval = '20ms', stable_interval = '1h' }";
    let sensor = node("sensor").joining(&[]).with(quorum).started().await;
    let polls = async || sensor.metric(&["discovery_polls_total", "kademlia"]).await;
    let senses = async |density, mode| {
        until(mode, async || {
            sensor.metric(&["peer_density"]).await == density
                && sensor.metric(&["discovery_mode", mode]).await == 1.0
        })
        .await;
    };
    let mut first = node("first").joining(&[&sensor]).started().await;
    senses(1.0, "explore").await;
    let mut second = node("second").joining(&[&sensor]).started().await;
    senses(2.0, "stable").await;
    let settled = polls().await;
    second.stop().await;
    senses(1.0, "stable").await;
    assert!(polls().await <= settled + 1.0);
    first.stop().await;
    senses(0.0, "explore").await;
    until("quick polls", async || polls().await > settled + 20.0).await;
}

#[tokio::test]
#[ignore = "heavy; .ci/run runs it"]
async fn an_idle_node_keeps_only_its_neighbours_connected() {
    let seed = node("seed").joining(&[]).with("discovery.explore_interval = '1h'").started().await;
    let mut others = Vec::new();
    for number in 0..9 {
        others.push(node(&format!("n{number}")).joining(&[&seed]).started().await);
    }
    until("everyone to join", async || seed.metric(&["a2a_mesh_peers", "alive"]).await == 9.0)
        .await;
    until("idle connections to close", async || {
        seed.peers().await.iter().filter(|peer| peer["path"] == "direct").count() <= 6
    })
    .await;
    assert_eq!(seed.metric(&["peer_changes_total", "dead"]).await, 0.0);
}
