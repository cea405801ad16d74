//! The move from openclaw-a2a-gateway.

use std::fs;

use a2a_mesh_harness::*;

use crate::{ECHO, alone, node};

/// Writes the files of a user of the plugin, and makes the node's config from them.
async fn import(node: &Node, host: &str, settings: &str) -> Ran {
    let text = format!(
        "\u{feff}// Mine.\r\n{{ {host} plugins: {{ entries: {{ 'a2a-gateway': {{ config: {{ {settings} }}, }} }} }} }}"
    );
    fs::write(node.path("openclaw.json"), text).unwrap();
    let path = |name| node.path(name).to_str().unwrap().to_owned();
    node.run(&["import", "--from", &path("openclaw.json"), "--out", &path("node.toml")]).await
}

fn newcomer() -> Node {
    let mut node = node("moved");
    fs::remove_file(node.path("node.toml")).unwrap();
    node.environment =
        vec![("HOME", node.path("").to_str().unwrap().into()), ("GATEWAY_TOKEN", "gate".into())];
    node
}

fn task_file(node: &Node, id: &str, state: &str) {
    let said = |role, text| json!({ "kind": "message", "messageId": role, "role": role, "parts": [{ "kind": "text", "text": text }] });
    let status = json!({ "state": state, "message": said("agent", "Hello."), "timestamp": jiff::Timestamp::now() });
    let task = json!({ "kind": "task", "id": id, "contextId": "c", "status": status, "history": [said("user", "hi")], "artifacts": [{ "artifactId": "a", "parts": said("agent", "Hello.")["parts"] }] });
    fs::create_dir_all(node.path(".openclaw/a2a-tasks")).unwrap();
    fs::write(node.path(&format!(".openclaw/a2a-tasks/{id}.json")), format!("{task:#}\n")).unwrap();
}

#[tokio::test]
async fn peers_tasks_and_scripts_work_after_the_move() {
    let (mut node, gateway, peer, hook) = (
        newcomer(),
        FakeGateway::start().await,
        MockAgent::start().await,
        Server::start(|_| "").await,
    );
    task_file(&node, "done", "completed");
    task_file(&node, "cut-off", "working");
    fs::write(node.path(".openclaw/a2a-tasks/corrupt.json"), "{}\n  \"history\": []}").unwrap();
    fs::write(
        node.path("a2a-peers.json"),
        json!({ "Self": { "url": node.url(), "token": "older" }, "Bare": peer.server.url() })
            .to_string(),
    )
    .unwrap();
    let host = format!(
        "gateway: {{ port: {}, auth: {{ token: '${{GATEWAY_TOKEN}}' }} }},",
        gateway.port()
    );
    let settings = format!(
        "agentCard: {{ name: 'Home', skills: ['Recipes'] }}, server: {{ host: 'localhost', port: {} }}, observability: {{ metricsPath: 'stats' }},
         security: {{ inboundAuth: 'bearer', token: 'old', tokens: ['older'], fileUriAllowlist: ['127.0.0.1'] }},
         peers: [{{ name: 'AntiBot', agentCardUrl: '{}', auth: {{ type: 'apiKey', token: 'theirs' }} }}],
         routing: {{ rules: [{{ name: 'r', match: {{ tags: ['t'] }}, target: {{ peer: 'AntiBot', agentId: 'ops' }} }}] }}",
        node.port, peer.server.url()
    );
    let first = import(&node, &host, &settings).await;
    assert_has(&first.stdout, "corrupt.json is corrupt");
    assert_has(&first.stdout, "is read from GATEWAY_TOKEN");
    assert_has(&first.stdout, "tasks imported: 2, there already: 0");
    assert_has(import(&node, &host, &settings).await.stdout, "tasks imported: 0, there already: 2");
    node.start().await;

    let (old, card) = (node.at("").token("old"), node.at("").card().await);
    assert_eq!(
        [&card["name"], &card["skills"][0]["id"], &card["skills"][0]["name"]],
        ["Home", "skill-1", "Recipes"]
    );
    assert_has(&card["additionalInterfaces"], &format!("127.0.0.1:{}", node.port + 1));
    let done = node.at("").token("older").task("done").await;
    assert_eq!(
        (state(&done), &*output(&done), reason(&done), &done["history"][0]["role"]),
        ("COMPLETED", "Hello.", "Hello.", &json!("ROLE_USER"))
    );
    assert_eq!(state(&old.task("cut-off").await), "FAILED");

    let flags = [
        "send",
        "--peer",
        "Self",
        "--message",
        "hi",
        "--context-id",
        "Ctx",
        "--agent-id",
        "ops",
        "--non-blocking",
        "--timeout-ms",
        "30000",
    ];
    let (id, run) = (node.run(&flags).await.stdout.trim().to_owned(), gateway.next_run().await);
    assert_eq!(
        (run.param("sessionKey"), &gateway.called("connect").await["auth"]["token"]),
        ("agent:ops:a2a:ctx", &json!("gate"))
    );
    let register = |path: &str| json!({ "taskId": id, "url": hook.url() + path, "token": "t" });
    assert_eq!(node.at("").post("/a2a/push/register", register("/no")).await.status, 401);
    old.post("/a2a/push/register", register("/removed")).await;
    assert_eq!(
        Reply::to(old.request(http::Method::DELETE, &format!("/a2a/push/{id}")))
            .await
            .unwrap()
            .json()["removed"],
        true
    );
    assert_eq!(
        old.post("/a2a/push/register", register("/kept")).await.json(),
        json!({ "taskId": id, "registered": true })
    );
    run.say("1", "Do");
    run.answer("Done.");
    let push = hook.receives(|_| true).await;
    assert_eq!(
        (
            &*push.path,
            push.header("authorization"),
            &push.body["state"],
            &push.body["task"]["kind"]
        ),
        ("/kept", "Bearer t", &json!("completed"), &json!("task"))
    );

    let own = node.at("").token(fs::read_to_string(node.path("openclaw.token")).unwrap().trim());
    node.sees("antibot", 1).await;
    node.sees("antibot-ops", 1).await;
    for (send, selected) in [
        (json!({ "peer": "AntiBot", "message": { "text": "reply" } }), json!(null)),
        (json!({ "payload": { "message": "reply", "tags": ["t"] } }), json!("ops")),
    ] {
        assert_eq!(old.post("/a2a/send", &send).await.status, 404);
        assert_eq!(
            own.post("/a2a/send", &send).await.json()["response"]["parts"][0]["text"],
            "just this"
        );
        let request = peer.server.received().into_iter().rfind(|it| it.method == "POST").unwrap();
        assert_eq!(
            (
                request.header("x-api-key"),
                &request.body["params"]["message"]["metadata"]["openclaw/agentId"]
            ),
            ("theirs", &selected)
        );
    }
    let metrics = node.at("").get("/stats").await.json();
    assert_eq!(
        (&metrics["tasks"]["completed"], &metrics["peers"]["AntiBot"]["health"]),
        (&json!(3), &json!("healthy"))
    );
    assert_eq!(node.run(&["health", "--all", "--json"]).await.json().as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn every_setting_is_carried_over_or_named() {
    let node = newcomer();
    let settings = "
        agentCard: { url: 'https://a.example/x/a2a/jsonrpc', grpcProxy: true },
        storage: { taskTtlHours: 24, cleanupIntervalMinutes: 5 },
        security: { allowedMimeTypes: ['image/*'], maxFileSizeBytes: 5, maxInlineFileSizeBytes: 1000, fileUriAllowlist: ['*.x.org'] },
        peers: [{ name: 'no url' }, { name: 'Main', agentCardUrl: 'http://b.example' }],
        routing: { defaultAgentId: 'default', affinity: { kd: 0.25, weights: { successRate: 1 } },
                   rules: [{ match: { pattern: '(?<!a)b' }, target: { peer: 'Main' } },
                           { match: { tags: ['a'] }, target: { peer: 'Main', agentId: 'ops' } },
                           { match: { tags: ['b'] }, target: { peer: 'Main', agentId: 'ops' } }] },
        limits: { maxQueuedTasks: 'many', saturation: { baseDelayMs: 250 } },
        timeouts: { agentResponseTimeoutMs: 600000 },
        resilience: { retry: { maxRetries: 4, baseDelayMs: 5 }, circuitBreaker: { failureThreshold: 9 } },
        discovery: { enabled: true, serviceName: '_a2a._tcp.corp.example', quorum: { activateThreshold: 7 } },
        advertise: { enabled: true }, observability: { exposeMetricsEndpoint: false }, colour: 'red'";
    let report = import(&node, "gateway: { auth: { mode: 'none' } },", settings).await.stdout;
    for named in [
        "maxFileSizeBytes",
        "peer 1",
        "peer Main is listed as the agent main-2",
        "rule 1",
        "limits.maxQueuedTasks",
        "retry.baseDelayMs",
        "colour",
        "anyone who reaches the port",
    ] {
        assert_has(&report, named);
    }
    let config =
        json!(fs::read_to_string(node.path("node.toml")).unwrap().parse::<toml::Table>().unwrap());
    let expected = json!({
        "/server/listen": "0.0.0.0:18800", "/server/public_url": "https://a.example/x", "/server/grpc_public_address": "a.example:443",
        "/server/media_types": ["image/*"], "/tasks": { "ttl": "24h", "sweep_interval": "5m" }, "/limits/max_file_size": 1000,
        "/outbound/files": ["x.org", "*.x.org"],
        "/routing/affinity": { "hill_coefficient": 1.0, "kd": 0.25, "weights": { "skills": 0.4, "tags": 0.3, "pattern": 0.2, "success_rate": 1 } },
        "/agents/0/name": "main", "/agents/0/deadline": "10m", "/agents/0/max_concurrent": 4, "/agents/0/saturation/base_delay": "250ms",
        "/agents/1/name": "main-2", "/agents/1/share": false, "/retry/max_attempts": 5, "/breaker/failure_threshold": 9,
        "/discovery/domain": "_a2a._tcp.corp.example", "/discovery/activate": 7, "/discovery/advertise": true, "/plugin/metrics_path": "",
    });
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(config.pointer(pointer), Some(value), "{pointer}");
    }

    assert_eq!(config["agents"].as_array().unwrap().len(), 3, "two rules share one agent");

    let edited = fs::read_to_string(node.path("node.toml")).unwrap() + "# edited";
    fs::write(node.path("node.toml"), &edited).unwrap();
    assert_has(import(&node, "", "").await.stdout, "exists and differs");
    assert_eq!(fs::read_to_string(node.path("node.toml")).unwrap(), edited);
    fs::write(node.path("node.toml"), ECHO).unwrap();
    assert_has(import(&node, "", "").await.stderr, "was not made by import");
    assert_has(import(&node, "oops", "").await.stderr, "is not JSON5");
}

#[tokio::test]
async fn the_plugins_metrics_need_a_token_unless_they_are_opened() {
    let node = alone(&format!("{}{ECHO}", crate::CALLERS)).await;
    assert_eq!(
        [
            node.at("").get("/a2a/metrics").await.status,
            node.at("").token("token-1").get("/a2a/metrics").await.status
        ],
        [401, 200]
    );
}
