//! A time of day that steps, by way of libfaketime.

use std::fs;

use a2a_mesh_harness::lab::sh;
use a2a_mesh_harness::*;

use crate::{ECHO, node};

fn with_false_clock(mut node: Node) -> Node {
    set_clock(&node, "+0");
    node.environment = vec![
        ("LD_PRELOAD", sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1").trim().into()),
        ("FAKETIME_TIMESTAMP_FILE", node.path("clock").display().to_string()),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
    ];
    node
}

fn set_clock(node: &Node, offset: &str) {
    fs::write(node.path("clock.new"), offset).unwrap();
    fs::rename(node.path("clock.new"), node.path("clock")).unwrap();
}

async fn step(node: &Node, offset: &str) {
    let steps = || node.log().matches("the time of day has stepped").count();
    let before = steps();
    set_clock(node, offset);
    until("the node to notice", async || steps() > before).await;
}

#[tokio::test]
async fn a_step_in_either_direction_fails_no_turn_deletes_no_task_and_stops_no_deadline() {
    let agent = MockAgent::start().await;
    let agents = format!("{ECHO}{}{}deadline = '3s'", agent.config("mock"), agent.config("short"));
    let mut node = with_false_clock(node("n"))
        .with("tasks.sweep_interval = '50ms'")
        .with(&agents)
        .started()
        .await;
    let ended = node.at("").ask("kept").await;
    for offset in ["+30d", "-30d"] {
        let running = node.agent("mock").submit(message("long")).await;
        let turn = agent.next_turn().await;
        let hanging = node.agent("short").submit(message("hang")).await;
        agent.next_turn().await;
        step(&node, offset).await;
        assert_eq!(cause(&node.at("").settled(&hanging).await), "deadline");

        node.kill();
        node.start().await;
        turn.answer("done");
        assert_eq!(output(&node.at("").settled(&running).await), "done");
        assert_eq!(node.at("").task(ended["id"].as_str().unwrap()).await, ended);
    }
}

#[tokio::test]
async fn a_breaker_that_opened_before_a_step_back_closes_on_time() {
    let agent = MockAgent::start().await;
    agent.edit_card(|card| card["supportedInterfaces"][0]["url"] = "/404".into());
    let breaker = "breaker = { soft_threshold = 1, failure_threshold = 1, reset_timeout = '4s', recovery_rate = 5 }";
    let node =
        with_false_clock(node("n")).with(breaker).with(&agent.config("mock")).started().await;
    node.at("").ask("hi").await;
    let is = async |state: &str| {
        node.metric(&["breaker_state", &format!("state=\"{state}\"")]).await == 1.0
    };
    assert!(is("open").await);
    step(&node, "-1d").await;
    until("it to close", async || is("closed").await).await;
}

#[tokio::test]
async fn a_node_whose_clock_and_store_have_gone_back_rejoins() {
    let home = node("home").joining(&[]).started().await;
    let mut worker = with_false_clock(node("worker").joining(&[&home]).with(ECHO));
    set_clock(&worker, "+30d");
    worker.start().await;
    home.sees("echo", 1).await;
    worker.stop().await;
    set_clock(&worker, "-30d");
    fs::remove_file(worker.path("data/tasks.db")).unwrap();
    assert_eq!(worker.run(&["run", "--accept-lost-tasks", "--stop-with-stdin"]).await.code, 0);
    worker.start().await;
    home.sees("echo", 1).await;
    assert_eq!(output(&home.agent("echo").ask("hi").await), "hi");
    assert_eq!(worker.metric(&["key_clashes_total"]).await, 0.0);
}
