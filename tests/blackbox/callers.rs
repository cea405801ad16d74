//! Tokens, and the separation of callers.

use std::os::unix::fs::PermissionsExt;

use a2a_mesh_harness::*;

use crate::{CALLERS, ECHO, alone, hop, pair, with};

#[tokio::test]
async fn callers_share_neither_conversations_nor_tasks() {
    let (home, worker, agent) = hop(CALLERS, "[[callers]]\nname = 'two'\ntoken = 'token-2'").await;
    let (one, two) = (home.agent("mock").token("token-1"), home.agent("mock").token("token-2"));
    let (mut ids, mut contexts) = (Vec::new(), Vec::new());
    for caller in [&one, &two, &one] {
        ids.push(caller.submit(with(message("the code word"), "contextId", "c")).await);
        let turn = agent.next_turn().await;
        contexts.push(turn.message()["contextId"].clone());
        turn.set("INPUT_REQUIRED", "and?");
    }
    assert!(contexts[0] != contexts[1] && contexts[0] == contexts[2] && contexts[0] != "c");

    let calls = |id: &str| {
        let (task, push) =
            (json!({ "id": id }), json!({ "taskId": id, "id": "p", "url": "http://127.0.0.1:1/" }));
        let mut calls = vec![(
            "SendMessage".to_owned(),
            json!({ "message": with(message("mine"), "taskId", id) }),
        )];
        calls.extend(
            ["GetTask", "CancelTask", "SubscribeToTask"]
                .map(|method| (method.into(), task.clone())),
        );
        calls.extend(
            ["Create", "Get", "Delete"]
                .map(|verb| (format!("{verb}TaskPushNotificationConfig"), push.clone())),
        );
        calls.push(("ListTaskPushNotificationConfigs".into(), push));
        calls
    };
    for intruder in [&two, &worker.at("").token("token-2")] {
        for (method, params) in calls(&ids[0]) {
            assert_eq!(
                intruder.error(&method, params).await,
                (-32001, format!("task {} not found", ids[0])),
                "{method}"
            );
        }
        assert_eq!(intruder.result("ListTasks", json!({ "contextId": "c" })).await["totalSize"], 1);
    }
    assert_ne!(state(&one.task(&ids[0]).await), "CANCELED");
}

#[tokio::test]
async fn a_token_is_needed_for_everything_but_the_card() {
    let mut node = alone(&format!("{CALLERS}{ECHO}")).await;
    let send = json!({ "message": message("hi") });
    for caller in [
        node.at(""),
        node.at("").token("token-3"),
        node.at("").header("authorization", "Basic token-1"),
    ] {
        for reply in
            [caller.rpc("SendMessage", send.clone()).await, caller.get("/a2a/rest/tasks").await]
        {
            assert_eq!((reply.status, reply.header("www-authenticate")), (401, "Bearer"));
        }
    }
    assert_eq!(node.at("").card().await["securitySchemes"]["bearer"]["type"], "http");

    node.stop().await;
    node.set("server.anonymous = true");
    node.start().await;
    assert_eq!(output(&node.at("").ask("hi").await), "hi");
    assert_eq!(node.at("").token("token-3").rpc("SendMessage", send).await.status, 401);
}

#[tokio::test]
async fn an_allow_list_holds_across_the_mesh() {
    let (home, _worker) = pair(CALLERS, &format!("{ECHO}allow = ['one']"), "echo").await;
    assert_eq!(output(&home.agent("echo").token("token-1").ask("hi").await), "hi");
    let refused = home
        .agent("echo")
        .token("token-2")
        .error("SendMessage", json!({ "message": message("hi") }))
        .await;
    assert_has(refused.1, "no agent named");
}

#[tokio::test]
async fn a_web_page_is_no_local_user() {
    let node = alone(&format!("server.public_url = 'https://agents.example'\n{ECHO}")).await;
    let cases = [
        ("host", "rebound.example:18800", 401),
        ("origin", "https://page.example", 401),
        ("origin", "null", 401),
        ("origin", "http://localhost:3000", 200),
        ("host", "[::1]:18800", 200),
    ];
    for (name, value, status) in cases {
        assert_eq!(
            node.at("").header(name, value).get("/a2a/rest/tasks").await.status,
            status,
            "{value}"
        );
        assert_eq!(
            node.admin().header(name, value).get("/api/nodes").await.status,
            status,
            "{value}"
        );
    }
    assert_eq!(output(&node.at("").header("host", "agents.example").ask("hi").await), "hi");
    assert_has(node.log(), "anyone who reaches server.public_url");
}

#[tokio::test]
async fn the_metrics_token_reads_metrics_and_nothing_else() {
    let node =
        alone(&format!("admin = {{ token = 'full', metrics_token = 'scraper' }}\n{ECHO}")).await;
    for (token, expected) in
        [("wrong", [200, 401, 401]), ("scraper", [200, 200, 401]), ("full", [200, 200, 200])]
    {
        for (path, status) in ["/readyz", "/metrics", "/api/agents"].into_iter().zip(expected) {
            assert_eq!(node.admin().token(token).get(path).await.status, status, "{token} {path}");
        }
    }
    assert_has(node.run(&["agents"]).await.stdout, "echo");
}

#[tokio::test]
async fn a_caller_has_several_tokens_and_may_send_one_as_an_api_key() {
    let node = alone(&format!(
        "callers = [{{ name = 'ci', tokens = ['old', 'new'] }}]\n{ECHO}allow = ['ci']"
    ))
    .await;
    let id = node.at("").token("old").submit(message("hi")).await;
    assert_eq!(
        output(
            &node
                .at("")
                .header("authorization", "Basic proxy")
                .header("x-api-key", "new")
                .settled(&id)
                .await
        ),
        "hi"
    );
    assert_eq!(node.at("").header("x-api-key", "ne").get("/a2a/rest/tasks").await.status, 401);
    assert_eq!(node.at("").post("/mcp", "{}").await.status, 401);

    let (public, own) = (node.at("").card().await, node.at("").token("new").card().await);
    assert_eq!(public["securitySchemes"]["apiKey"]["name"], "X-API-Key");
    assert_eq!([&public, &own].map(|card| card["skills"][0]["id"] == "echo"), [false, true]);
}

#[tokio::test]
async fn secrets_stay_in_files_that_only_their_owner_reads() {
    let agent = MockAgent::start().await;
    let settings = format!(
        "log.level = 'trace'\nadmin.token = 'hush-admin'\ncallers = [{{ name = 'ci', token = 'hush-caller' }}]\n{}token = 'hush-agent'",
        agent.config("mock")
    );
    let mut node = crate::node("quiet").joining(&[]).with(&settings).started().await;
    node.stop().await;
    for name in ["node.key", "tasks.db"] {
        std::fs::set_permissions(node.path("data").join(name), PermissionsExt::from_mode(0o644))
            .unwrap();
    }
    node.start().await;
    let mut seen = vec![
        node.at("")
            .token("hush-caller")
            .rpc("SendMessage", json!({ "message": message("refuse") }))
            .await
            .text,
    ];
    seen.push(node.at("").token("hush-guess").get("/a2a/rest/tasks").await.text);
    seen.push(node.at("").card().await.to_string());
    seen.push(node.admin().token("hush-admin").get("/metrics").await.text);
    node.audited(|it| it["type"] == "refusal").await;
    for command in ["check", "doctor", "nodes", "agents", "tasks", "audit", "health"] {
        let ran = node.run(&[command, "--json"]).await;
        assert_eq!(ran.code, 0, "{ran:?}");
        seen.push(ran.stdout);
    }
    for text in seen.into_iter().chain([node.log()]) {
        assert!(!text.contains("hush") && !text.contains(SECRET), "{text}");
    }
    for file in std::fs::read_dir(node.path("data")).unwrap().flatten() {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
}
