//! The audit log.

use std::fs;

use a2a_mesh_harness::*;

use crate::{CALLERS, ECHO, alone, hop};

#[tokio::test]
async fn both_nodes_log_who_had_what_done_and_how_it_ended_but_no_content() {
    let (home, worker, _agent) =
        hop(&format!("{CALLERS}limits.max_json_depth = 8"), "deadline = '500ms'").await;
    let caller = home.agent("mock").token("token-1");
    let id = caller.ask("the launch code").await["id"].take();
    assert!(home.audited(|it| it["taskId"] == id).await["durationMs"].as_u64() >= Some(400));
    for node in [&home, &worker] {
        let entry = node.audited(|it| it["taskId"] == id).await;
        let fields = ["caller", "agent", "home", "worker", "status", "cause"]
            .map(|key| entry[key].as_str().unwrap());
        assert_eq!(fields, ["one", "mock", "home", "worker", "failed", "deadline"]);
        assert!(
            entry["source"].as_str().unwrap().starts_with("127.0.0.1:")
                && entry["durationMs"].is_u64(),
            "{entry}"
        );
    }

    home.at("").token("token-3").get("/a2a/rest/tasks").await;
    home.at("").token("token-2").error("GetTask", json!({ "id": id })).await;
    caller.error("SendMessage", json!({ "message": { "parts": "the launch code" } })).await;
    caller.post("/a2a/jsonrpc", "[".repeat(9)).await;
    home.audited(|it| it["setting"] == "limits.max_json_depth").await;
    let refusals = home.run(&["audit", "--refusals", "--json"]).await.json();
    let causes: Vec<_> = refusals.as_array().unwrap().iter().map(|it| &it["cause"]).collect();
    assert_eq!(causes, ["UNAUTHENTICATED", "TASK_NOT_FOUND", "INVALID_PARAMS", "INVALID_REQUEST"]);
    assert!(!fs::read_to_string(home.path("data/audit.jsonl")).unwrap().contains("launch"));

    let shown = home
        .run(&[
            "audit",
            "--task",
            id.as_str().unwrap(),
            "--caller",
            "one",
            "--agent",
            "mock",
            "--since",
            "1h",
            "--node",
            "worker",
        ])
        .await
        .stdout;
    assert_eq!(shown.lines().count(), 2, "{shown}");
    assert_has(shown, "failed (deadline)");
    assert_eq!(home.admin().get("/api/audit").await.status, 401);
    caller.result("DeleteTaskPushNotificationConfig", json!({ "taskId": id, "id": "p" })).await;
    assert_eq!(home.audited(|it| it["type"] == "call").await["taskId"], id);
}

#[tokio::test]
async fn the_log_rotates_and_is_read_across_its_files() {
    let node =
        alone(&format!("audit = {{ path = 'a.log', max_size = 100, keep = 2 }}\n{ECHO}")).await;
    let mut ids = Vec::new();
    for _ in 0..5 {
        ids.push(node.at("").ask("hi").await["id"].take());
        assert_eq!(
            node.admin().get("/api/audit?count=1").await.json()[0]["taskId"],
            ids[ids.len() - 1]
        );
    }
    let kept = node.run(&["audit", "--json"]).await.json();
    assert_eq!(
        kept.as_array().unwrap().iter().map(|it| it["taskId"].clone()).collect::<Vec<_>>(),
        ids[2..]
    );
    assert_eq!(["a.log.2", "a.log.3"].map(|name| node.path(name).exists()), [true, false]);
}

#[tokio::test]
async fn a_log_that_cannot_be_written_shows_and_stops_no_task() {
    let mut node = alone(ECHO).await;
    let path = node.path("data/audit.jsonl");
    fs::remove_file(&path).unwrap();
    fs::create_dir(&path).unwrap();
    assert_eq!(output(&node.at("").ask("hi").await), "hi");
    until("the failure", async || node.log().contains("cannot write the audit log")).await;
    assert_eq!(node.metric(&["audit_failures_total"]).await, 1.0);

    fs::remove_dir(&path).unwrap();
    fs::write(&path, r#"{"ts":"cut sh"#).unwrap();
    let id = node.at("").ask("hi").await["id"].take();
    node.audited(|it| it["taskId"] == id).await;
    let notes = node.run(&["audit"]).await.stderr;
    assert_has(&notes, "damaged lines passed over: 1");
    assert_has(&notes, "audit.jsonl");

    node.stop().await;
    fs::remove_file(&path).unwrap();
    node.set("audit.enabled = false");
    node.start().await;
    node.at("").ask("hi").await;
    node.stop().await;
    assert!(!path.exists());
}
