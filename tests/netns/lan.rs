//! mDNS, and doing without it.

use a2a_mesh_harness::lab::Host;
use a2a_mesh_harness::*;

use crate::{ECHO, node};

fn secret() -> String {
    format!("mesh.secret = '{SECRET}'")
}

#[tokio::test]
async fn the_secret_alone_joins_a_lan_and_another_secret_gets_nothing() {
    let switch = Host::switch();
    let hosts = [1, 2, 3, 4].map(|n| switch.plug(&format!("10.9.0.{n}")));
    let quiet =
        hosts[3].holding(node("quiet")).with(&secret()).with("mesh.mdns = false").started().await;
    let stranger =
        hosts[2].holding(node("stranger")).with(&format!("mesh.secret = '{}'", "0".repeat(64)));
    let stranger = stranger.with("log.level = 'debug'").started().await;
    let worker = hosts[0].holding(node("worker")).with(&secret()).with(ECHO).started().await;
    let home = hosts[1].holding(node("home")).with(&secret()).started().await;
    home.sees("echo", 1).await;
    assert_eq!(home.run(&["send", "echo", "hello"]).await.stdout, "hello\n");

    until("the stranger to try", async || stranger.log().contains("another mesh secret")).await;
    assert_has(stranger.run(&["send", "echo", "hello"]).await.stderr, "no agent named");
    for (node, count) in [(&worker, 2), (&home, 2), (&stranger, 1), (&quiet, 1)] {
        assert_eq!(node.peers().await.len(), count);
    }
}

#[tokio::test]
async fn with_no_multicast_there_is_one_warning_and_everything_else_runs() {
    let host = Host::alone();
    let worker = host.holding(node("worker")).with(&secret()).with(ECHO).started().await;
    let settings =
        "mesh = { listen = ['/ip4/0.0.0.0/tcp/19000'], bootstrap = ['/ip4/127.0.0.1/tcp/18803'] }";
    let home = host.holding(node("home")).with(&secret()).with(settings).started().await;
    home.sees("echo", 1).await;
    assert_eq!(home.run(&["send", "echo", "hello"]).await.stdout, "hello\n");
    for log in [worker.log(), home.log()] {
        let complaints: Vec<_> = log.lines().filter(|line| !line.contains(" INFO ")).collect();
        assert_eq!(complaints.len(), 1, "{log}");
        assert_has(complaints[0], "mDNS is unavailable");
    }
}

#[tokio::test]
async fn a_webhook_host_that_does_not_resolve_yet_may_register() {
    let host = Host::alone();
    let node = host.holding(node("offline")).with(ECHO).started().await;
    let push = json!({ "taskPushNotificationConfig": { "url": "https://hooks.example/later" } });
    let send = json!({ "message": message("hi"), "configuration": push }).to_string();
    let url = format!("{}/a2a/rest/message:send", node.url());
    let mut curl = node.curl(&["--json", &send, &url]);
    assert_has(String::from_utf8(curl.output().unwrap().stdout).unwrap(), "TASK_STATE_COMPLETED");
}

#[tokio::test]
async fn with_no_config_a_node_echoes_on_its_default_ports() {
    let host = Host::alone();
    let node = host.holding(node("default"));
    let (launcher, binary) = (node.launcher.join(" "), env!("CARGO_BIN_EXE_a2a-mesh"));
    // The node's stdin is the pipe from the clients, so it stops when they are done.
    lab::sh(&format!(
        "cd {folder:?}; mesh() {{ {launcher} {binary} \"$@\"; }}
         {{ for try in $(seq 400); do mesh send echo hi >answer 2>&1 && break; sleep 0.1; done
            mesh agents >>answer; }} | mesh run --stop-with-stdin",
        folder = node.path("")
    ));
    let answer = std::fs::read_to_string(node.path("answer")).unwrap();
    assert!(answer.starts_with("hi\nAGENT") && node.path("data/node.key").exists(), "{answer}");
}
