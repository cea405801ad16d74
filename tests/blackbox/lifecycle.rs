//! Starting, being watched, and stopping.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use a2a_mesh_harness::*;
use rustix::process::{Pid, Signal, kill_process};

use crate::{BINARY, ECHO, alone};

#[tokio::test]
async fn sigterm_lets_running_turns_finish_and_keeps_queued_ones() {
    let agent = MockAgent::start().await;
    let mut node = alone(&(agent.config("mock") + "max_concurrent = 1")).await;
    assert_eq!(node.admin().get("/readyz").await.status, 200);
    let caller = node.at("");
    let (finished, queued) = tokio::join!(caller.ask("running"), async {
        let turn = agent.next_turn().await;
        let queued = caller.submit(message("queued")).await;
        node.signal(Signal::TERM);
        until("the node to drain", async || node.admin().get("/readyz").await.status == 503).await;
        assert_eq!(node.admin().get("/healthz").await.status, 200);
        assert_eq!(
            caller.rpc("SendMessage", json!({ "message": message("late") })).await.status,
            503
        );
        turn.answer("finished");
        queued
    });
    assert_eq!((&*output(&finished), node.exit_code().await), ("finished", Some(0)));
    assert_eq!(agent.heard(), ["running"]);
    node.start().await;
    agent.next_turn().await.answer("resumed");
    assert_eq!(output(&caller.settled(&queued).await), "resumed");
}

#[tokio::test]
async fn a_turn_that_outlasts_the_shutdown_timeout_is_picked_up_again() {
    let agent = MockAgent::start().await;
    let mut node =
        alone(&format!("node.shutdown_timeout = '50ms'\n{}", agent.config("mock"))).await;
    let id = node.at("").submit(message("long")).await;
    node.at("").task_when(&id, |task| state(task) == "WORKING").await;
    node.stop().await;
    node.start().await;
    agent.next_turn().await.answer("done");
    assert_eq!(output(&node.at("").settled(&id).await), "done");
}

#[tokio::test]
async fn logs_are_json_on_request_and_metrics_have_real_histograms() {
    let node = alone(&format!("log = {{ format = 'json', level = 'debug' }}\n{ECHO}")).await;
    let id = node.at("").ask("hi").await["id"].clone();
    let lines: Vec<Value> =
        node.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["level"] == "DEBUG" && line["task"] == id));
    assert!(node.metric(&["a2a_mesh_store_commit_seconds_bucket", "+Inf"]).await >= 2.0);
    assert_eq!(
        node.metric(&["a2a_mesh_requests_total", "JSONRPC", "SendMessage", "OK"]).await,
        1.0
    );
}

#[test]
fn the_demo_streams_between_nodes_and_its_suggestion_works() {
    let port = ports(24);
    let mut demo = Command::new(BINARY)
        .args(["demo", "--port", &port.to_string()])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let shown: Vec<_> = lines.take_while(|line| !line.starts_with("Metrics")).collect();
    let suggestion = shown.iter().find(|line| line.contains("--node")).cloned().unwrap_or_default();
    let tried = Command::new("sh").args(["-c", &suggestion]).output().unwrap();
    kill_process(Pid::from_child(&demo), Signal::TERM).unwrap();
    assert!(demo.wait().unwrap().success());

    assert_has(shown.join("\n"), "ANY CLIENT REACHES ANY AGENT");
    assert_eq!(String::from_utf8_lossy(&tried.stdout).trim(), "hello from the other side");
    assert!(std::net::TcpStream::connect(("127.0.0.1", port)).is_err(), "a node outlived the demo");
}

#[tokio::test]
async fn systemd_is_told_once_the_node_is_ready() {
    let mut node = crate::node("service");
    let systemd = tokio::net::UnixDatagram::bind(node.path("notify")).unwrap();
    node.environment.push(("NOTIFY_SOCKET", node.path("notify").display().to_string()));
    let admin = node.admin();
    let told = async {
        let mut said = Vec::new();
        tokio::time::timeout(DEADLINE, systemd.recv_buf(&mut said)).await.unwrap().unwrap();
        (said, admin.get("/readyz").await.status)
    };
    assert_eq!(tokio::join!(node.start(), told).1, (b"READY=1\n".to_vec(), 200));
}
