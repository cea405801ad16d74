//! What an operator sees. `tests/deploy` and `tests/console` add a real Prometheus and a browser.

use a2a_mesh_harness::*;

use crate::{CALLERS, ECHO, node, pair};

#[tokio::test]
async fn one_node_lists_every_member_for_prometheus_and_serves_their_metrics() {
    let (home, mut worker) = pair("admin.metrics_token = 'scraper'", ECHO, "echo").await;
    let _direct = node("direct")
        .joining(&[&home])
        .with("admin.public_address = 'dc.example:1'")
        .started()
        .await;
    until("three nodes", async || home.peers().await.len() == 3).await;
    home.agent("echo").ask("hi").await;

    let admin = home.admin().token("scraper");
    let targets = admin.get("/prometheus/targets").await.json();
    assert_eq!(
        targets[0],
        json!({ "targets": ["dc.example:1"], "labels": { "instance": "direct", "zone": "default", "role": "core", "__metrics_path__": "/metrics" } })
    );
    let path = |index: usize| targets[index]["labels"]["__metrics_path__"].as_str().unwrap();
    assert_has(
        admin.get(path(1)).await.text,
        r#"a2a_mesh_routed_total{agent="echo",placement="zone"} 1"#,
    );
    assert_has(
        admin.get(path(2)).await.text,
        r#"a2a_mesh_queue_wait_seconds_count{agent="echo"} 1"#,
    );
    assert_eq!(
        [
            home.admin().get(path(2)).await.status,
            admin.get("/prometheus/nodes/nobody").await.status
        ],
        [401, 404]
    );
    worker.stop().await;
    until("the scrape to fail", async || admin.get(path(2)).await.status == 503).await;
    assert_eq!(admin.get("/prometheus/targets").await.json(), targets);
}

#[tokio::test]
async fn tasks_are_shown_with_their_route_and_timeline_to_the_operator_only() {
    let (home, _worker) =
        pair(CALLERS, &command_agent("twice", "echo a; sleep 0.1; echo b"), "twice").await;
    let id = home.agent("twice").token("token-1").ask("two\nlines").await["id"].take();
    let listed = home.run(&["tasks"]).await.stdout;
    assert_eq!(listed.lines().count(), 2);
    assert_has(listed, "home → worker  completed  two lines");
    let timeline =
        home.run(&["tasks", id.as_str().unwrap(), "--json"]).await.json()["timeline"].take();
    let steps: Vec<_> = timeline
        .as_array()
        .unwrap()
        .iter()
        .map(|it| [&it["kind"], &it["text"]].map(|it| it.as_str().unwrap()))
        .collect();
    assert_eq!(
        steps,
        [["turn", "two\nlines"], ["status", ""], ["output", "a\nb\n"], ["status", ""]]
    );

    assert_eq!(home.admin().get("/api/tasks").await.status, 401);
    assert_has(home.admin().get("/").await.header("content-security-policy"), "default-src 'none'");
    until("the chart", async || {
        home.admin().get("/api/stats").await.text.contains(r#""completed":1"#)
    })
    .await;
}
