//! Mishaps of a mesh that a node survives, or names.

use std::net::{TcpListener, UdpSocket};

use a2a_mesh_harness::*;

use crate::{ECHO, node, pair};

#[tokio::test]
async fn of_two_nodes_with_one_key_the_elder_stays_and_both_say_so() {
    let (home, mut elder) = pair("", ECHO, "echo").await;
    let backup = elder.path("backup.tar").display().to_string();
    assert_eq!(elder.run(&["backup", "--out", &backup]).await.code, 0);
    let addresses = format!("mesh.bootstrap = ['{}']", home.host_and_port());
    let mut copy =
        node("copy").joining(&[]).with(&addresses).with(&command_agent("echo", "printf copy"));
    assert_eq!(copy.run(&["restore", "--from", &backup]).await.code, 0);
    copy.start().await;

    until("the copy to wait", async || copy.admin().get("/readyz").await.status == 503).await;
    for twin in [&copy, &elder] {
        until("the report", async || twin.metric(&["key_clashes_total"]).await > 0.0).await;
        assert_has(twin.run(&["doctor"]).await.stdout, "with this one's key");
    }
    let is_answered_with = async |text: &str| {
        until(text, async || output(&home.agent("echo").ask("elder").await) == text).await;
    };
    is_answered_with("elder").await;
    copy.stop().await;
    assert_eq!(output(&home.agent("echo").ask("still here").await), "still here");

    copy.start().await;
    elder.stop().await;
    is_answered_with("copy").await;
    assert_eq!(copy.admin().get("/readyz").await.status, 200);
}

#[tokio::test]
async fn a_box_whose_addresses_swallow_packets_is_reached_through_its_relay() {
    let first = ports(12);
    let hole = |port| {
        (
            UdpSocket::bind(("127.0.0.1", port)).unwrap(),
            TcpListener::bind(("127.0.0.1", port)).unwrap(),
        )
    };
    let _holes = Vec::from_iter((first..first + 12).map(hole));
    let dead = Vec::from_iter((first..first + 12).map(|port| format!("127.0.0.1:{port}")));
    let relay = node("relay").joining(&[]).started().await;
    let settings =
        format!("mesh = {{ listen = [], hole_punching = false, advertise = {dead:?} }}\n{ECHO}");
    let edge = node("box").joining(&[&relay]).with(&settings).started().await;
    // With no port, so that the box cannot dial it first.
    let home = node("home").joining(&[&relay]).with("mesh.listen = []").started().await;
    home.sees("echo", 1).await;
    assert_eq!(output(&home.agent("echo").ask("hi").await), "hi");
    assert_eq!(home.peer("box").await["path"], "relayed");
    assert_eq!(edge.peer("home").await["path"], "relayed");
}

fn skills(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("a-skill-with-a-rather-long-name-{n:06}")).collect()
}

#[tokio::test]
async fn every_skill_can_be_called_and_too_many_fail_the_check() {
    let offered = skills(300);
    let (home, mut worker) = pair("", &format!("{ECHO}skills = {offered:?}"), "echo").await;
    assert_eq!(output(&home.at(&format!("/skills/{}", offered[299])).ask("hi").await), "hi");
    worker.set(&format!("{ECHO}skills = {:?}", skills(7000)));
    assert_has(worker.run(&["check"]).await.stderr, "spread them over more nodes");
}

#[tokio::test]
async fn a_card_with_too_many_skills_is_named_and_keeps_no_node_out_of_the_mesh() {
    let agent = MockAgent::start().await;
    agent.edit_card(|card| {
        card["skills"] = skills(7000).into_iter().map(|id| json!({ "id": id })).collect()
    });
    let (_home, worker) = pair("", &agent.config("mock"), "mock").await;
    assert_has(worker.log(), "more than fits in this node's record");
}
