//! The `a2a` backend: finding, watching and reaching an agent.

use a2a_mesh_harness::*;

use crate::{alone, hop, with};

fn interface(url: String, binding: &str) -> Value {
    json!({ "url": url, "protocolBinding": binding, "protocolVersion": "1.0" })
}

#[tokio::test]
async fn an_agent_that_cannot_stream_is_polled_and_its_caller_gets_a_stream() {
    let agent = MockAgent::start().await;
    agent.edit_card(|card| card["capabilities"] = json!({}));
    let node = alone(&(agent.config("mock") + "poll_interval = '10ms'")).await;
    let mut events =
        node.at("").stream("SendStreamingMessage", json!({ "message": message("go") })).await;
    let turn = agent.next_turn().await;
    assert_eq!(turn.request.body["method"], "SendMessage");
    for text in ["one", "two"] {
        turn.chunk(text);
        assert_eq!(events.chunk().await.unwrap(), text);
    }
    // At the default interval this many would take longer than the deadline.
    until("many polls", async || agent.server.received().len() > 120).await;
    turn.set("COMPLETED", "");
    assert_eq!(events.rest().await.len(), 1);
}

#[tokio::test]
async fn credentials_extensions_and_metadata_reach_the_agent() {
    let (home, _worker, agent) =
        hop("", "token = 'for-agent'\napi_key = 'key'\nprobe_interval = '30ms'").await;
    let (uri, caller) = ("https://example.com/ext", home.agent("mock").token("the-callers-own"));
    agent.edit_card(|card| {
        card["capabilities"]["extensions"] = json!([{ "uri": uri, "required": true }])
    });
    until("the new card", async || {
        caller.card().await["capabilities"]["extensions"][0]["uri"] == uri
    })
    .await;
    agent.server.receives(|request| !request.header("if-none-match").is_empty()).await;

    let message =
        with(with(message("hi"), "metadata", json!({ uri: [1] })), "extensions", json!([uri]));
    let send = json!({ "message": message, "metadata": { "k": "v" }, "configuration": { "returnImmediately": true, "acceptedOutputModes": ["a/b"] } });
    assert_eq!(caller.error("SendMessage", send.clone()).await.0, -32008);
    let reply = caller
        .header("x-a2a-extensions", &format!("urn:other, {uri}"))
        .rpc("SendMessage", send)
        .await;
    assert_eq!(reply.header("a2a-extensions"), uri);

    let turn = agent.next_turn().await;
    let headers = ["authorization", "x-api-key", "a2a-version", "a2a-extensions"]
        .map(|name| turn.request.header(name));
    assert_eq!(headers, ["Bearer for-agent", "key", "1.0", &format!("urn:other, {uri}")]);
    let params = &turn.request.body["params"];
    assert_eq!(
        (&params["metadata"]["k"], &params["configuration"]["acceptedOutputModes"][0]),
        (&json!("v"), &json!("a/b"))
    );
    for field in ["messageId", "metadata", "extensions"] {
        assert_eq!(turn.message()[field], message[field]);
    }
}

#[tokio::test]
async fn a_task_waits_for_an_agent_that_is_not_up_yet() {
    let port = ports(1);
    let node = alone(&format!(
        "agents = [{{ name = 'late', kind = 'a2a', card_url = 'http://127.0.0.1:{port}' }}]"
    ))
    .await;
    assert_has(node.run(&["agents"]).await.stdout, "unavailable: cannot reach");
    let id = node.at("").submit(message("hi")).await;
    let agent = MockAgent::on(port).await;
    agent.next_turn().await.answer("up");
    assert_eq!(output(&node.at("").settled(&id).await), "up");
}

#[tokio::test]
async fn a_dead_transport_is_left_for_a_working_one_which_is_then_kept() {
    let agent = MockAgent::start().await;
    let url = agent.server.url();
    let dead = [
        format!("http://127.0.0.1:{}", ports(1)),
        format!("{url}/404"),
        format!("{url}/rpc"),
        format!("{url}/500"),
    ];
    agent.edit_card(|card| {
        card["supportedInterfaces"] = dead.map(|url| interface(url, "JSONRPC")).into()
    });
    let node = alone(&agent.config("mock")).await;
    for _ in 0..3 {
        assert!(
            node.at("")
                .result("SendMessage", json!({ "message": message("reply") }))
                .await
                .get("message")
                .is_some()
        );
    }
    let posts = agent.server.received().into_iter().filter(|request| request.method == "POST");
    assert_eq!(
        posts.map(|request| request.path).collect::<Vec<_>>(),
        ["/404", "/rpc", "/rpc", "/rpc"]
    );
}

#[tokio::test]
async fn a_send_that_was_refused_or_may_have_been_accepted_is_not_repeated() {
    for (status, cause) in [
        ("502", "unknown-outcome"),
        ("303", "unknown-outcome"),
        ("400", "request"),
        ("403", "backend"),
    ] {
        let agent = MockAgent::start().await;
        let urls = [status, "rpc"].map(|path| format!("{}/{path}", agent.server.url()));
        agent.edit_card(|card| {
            card["supportedInterfaces"] = urls.map(|url| interface(url, "JSONRPC")).into()
        });
        let task = alone(&agent.config("mock")).await.at("").ask("once").await;
        assert_has(reason(&task), status);
        assert_eq!(
            (&task["status"]["message"]["metadata"]["a2a-mesh/cause"], agent.heard().len()),
            (&json!(cause), 1)
        );
    }
}

#[tokio::test]
async fn a_card_may_name_another_host_only_if_it_is_listed_and_the_token_stays_behind() {
    let (agent, listener) =
        (MockAgent::start().await, tokio::net::TcpListener::bind("127.0.0.2:0").await.unwrap());
    let url = format!("http://{}/", listener.local_addr().unwrap());
    agent.edit_card(|card| card["supportedInterfaces"] = json!([interface(url, "JSONRPC")]));
    let config = agent.config("mock") + "token = 'for-agent'\n";
    assert_has(
        reason(&alone(&config).await.at("").ask("hi").await),
        "127.0.0.2 is not allowed by outbound.agents",
    );

    let node = alone(&(config + "[outbound]\nagents = ['127.0.0.2']")).await;
    node.at("").submit(message("hi")).await;
    let (mut socket, _) = tokio::time::timeout(DEADLINE, listener.accept()).await.unwrap().unwrap();
    let mut request = Vec::new();
    while !String::from_utf8_lossy(&request).contains("\r\n\r\n") {
        assert_ne!(tokio::io::AsyncReadExt::read_buf(&mut socket, &mut request).await.unwrap(), 0);
    }
    assert!(!String::from_utf8_lossy(&request).contains("for-agent"));
}

#[tokio::test]
async fn a_sloppy_0_3_rest_agent_is_understood() {
    let agent = Server::start(|request| match &*request.path {
        "/odd/.well-known/agent.json" => {
            let card = json!({ "name": "Old", "version": 2, "url": "/odd/", "preferred_transport": "http+json", "capabilities": { "streaming": "true" }, "skills": ["guess"], "provider": "me" });
            (http::StatusCode::OK, [("content-type", "text/plain")], format!("\u{feff}{card}"))
        }
        "/odd/v1/message:stream" => {
            let event = json!({ "statusUpdate": { "taskId": "t", "status": { "state": "TASK_STATE_CANCELLED", "timestamp": "2026-01-01 10:00" }, "final": true } });
            let lines: String = format!("{event:#}").lines().map(|line| format!("data: {line}\r\n")).collect();
            (http::StatusCode::OK, [("content-type", "text/event-stream; charset=utf-8")], format!(": ping\r\n\r\n{lines}\r\n"))
        }
        _ => (http::StatusCode::NOT_FOUND, [("content-type", "text/html")], "<h1>no</h1>".into()),
    })
    .await;
    let node = alone(&format!(
        "agents = [{{ name = 'old', kind = 'a2a', card_url = '{}/odd' }}]",
        agent.url()
    ))
    .await;
    assert_eq!(state(&node.at("/skills/guess").ask("hi").await), "CANCELED");
    let sent = agent.receives(|request| request.method == "POST").await;
    assert_eq!(
        (&sent.body["message"]["content"], &sent.body["message"]["role"]),
        (&json!([{ "text": "hi" }]), &json!("ROLE_USER"))
    );
    assert_eq!(
        (sent.header("a2a-version"), &sent.body["configuration"]["blocking"]),
        ("0.3", &json!(true))
    );
}
