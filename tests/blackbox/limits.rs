//! Input past a limit is refused with the setting's name, and costs little memory.

use a2a_mesh_harness::*;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{CALLERS, ECHO, alone, hop, pair, with};

fn sending(text: &str) -> Value {
    json!({ "message": message(text) })
}

/// Sends `start` and nothing more. Returns what comes back first, which is nothing if the node hangs up.
async fn answer_to(node: &Node, start: &str) -> String {
    let mut socket = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
    let _ = socket.write_all(start.as_bytes()).await;
    let mut answer = vec![0; 4096];
    let length = tokio::time::timeout(DEADLINE, socket.read(&mut answer))
        .await
        .expect("the node is still waiting");
    String::from_utf8_lossy(&answer[..length.unwrap_or(0)]).into()
}

fn head(headers: &str) -> String {
    format!(
        "POST /a2a/jsonrpc HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n{headers}\r\n\r\n"
    )
}

#[tokio::test]
async fn a_refusal_does_not_wait_for_the_body_and_a_slow_sender_is_cut_off() {
    let node = alone(&format!(
        "limits = {{ header_timeout = '2s', body_timeout = '200ms' }}\n{CALLERS}{ECHO}"
    ))
    .await;
    let token = "authorization: Bearer token-1";
    assert_has(answer_to(&node, &head("content-length: 100")).await, "401 Unauthorized");
    assert_has(
        answer_to(&node, &head(&format!("{token}\r\ncontent-length: 99999999999"))).await,
        "limits.max_body_size",
    );
    assert_has(
        answer_to(&node, &(head(&format!("{token}\r\ncontent-length: 100")) + "{")).await,
        "limits.body_timeout",
    );

    let starts =
        ["", "POST /a2a/jsonrpc HTTP/1.1\r\nhost: loc", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"];
    let is_cut_off = async |start: &str| {
        let mut socket = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
        socket.write_all(start.as_bytes()).await.unwrap();
        tokio::time::timeout(DEADLINE, socket.read_to_end(&mut Vec::new())).await.is_ok()
    };
    assert_eq!(join_all(starts.map(is_cut_off)).await, [true; 3]);
    // A connection is counted just after it has been closed.
    let counted = async || node.metric(&["refusals_total", "header_timeout"]).await;
    until("all three to be counted", async || counted().await == 3.0).await;
}

#[tokio::test]
async fn a_flood_of_parts_is_refused_before_it_is_decoded() {
    let node = alone(&format!("limits.max_parts = 3\n{ECHO}")).await;
    let parts = |count| vec![r#"{"text":""}"#; count].join(",");
    let body = |count| {
        format!(
            r#"{{"message":{{"messageId":"m","role":"ROLE_USER","parts":[{}]}}}}"#,
            parts(count)
        )
    };
    assert_eq!(node.at("").post("/a2a/rest/message:send", body(3)).await.status, 200);
    let before = node.peak_memory_kib();
    for count in [4, 500_000] {
        assert_has(
            node.at("").post("/a2a/rest/message:send", body(count)).await.text,
            "limits.max_parts",
        );
    }
    // Six megabytes of body. As a model, the parts would take sixty.
    assert!(node.peak_memory_kib() - before < 20_000, "{before} to {}", node.peak_memory_kib());
}

#[tokio::test]
async fn a_task_with_a_full_history_takes_no_further_turn() {
    let (home, _worker, agent) = hop("limits.max_history = 3", "").await;
    let id = home.agent("mock").submit(message("one")).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "and?");
    home.at("").settled(&id).await;
    home.at("").submit(with(message("two"), "taskId", &*id)).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "and then?");
    home.at("").settled(&id).await;
    let third = json!({ "message": with(message("three"), "taskId", id) });
    assert_has(home.at("").error("SendMessage", third).await.1, "limits.max_history");
}

#[tokio::test]
async fn each_caller_has_its_own_streams_and_rate() {
    let callers = "callers = [{ name = 'one', token = '1' }, { name = 'two', token = '2' }, { name = 'slow', token = '3', max_requests_per_minute = 1 }]";
    let agent = MockAgent::start().await;
    let node =
        alone(&format!("{callers}\nlimits.max_streams_per_caller = 1\n{}", agent.config("mock")))
            .await;
    let (one, id) = (node.at("").token("1"), node.at("").token("1").submit(message("hi")).await);
    let open = one.stream("SubscribeToTask", json!({ "id": id })).await;
    node.reload().await;
    let refused = one.rpc("SendStreamingMessage", sending("more")).await;
    assert_eq!(refused.status, 429);
    assert_has(refused.text, "limits.max_streams_per_caller");
    assert_eq!(
        node.at("").token("2").rpc("SendStreamingMessage", sending("reply")).await.status,
        200
    );
    drop(open);
    until("the stream to close", async || {
        one.rpc("SendStreamingMessage", sending("reply")).await.status == 200
    })
    .await;

    let thrifty = alone(&format!("{CALLERS}limits.max_requests_per_minute = 1")).await;
    for (caller, setting) in [
        (node.at("").token("3"), "past max_requests_per_minute"),
        (thrifty.at("").token("token-1"), "past limits.max_requests_per_minute"),
        (thrifty.at("").token("token-2"), "past limits.max_requests_per_minute"),
    ] {
        assert_eq!(caller.get("/a2a/rest/tasks").await.status, 200);
        let refused = caller.get("/a2a/rest/tasks").await;
        assert_eq!((refused.status, refused.header("retry-after")), (429, "1"));
        assert_has(refused.text, setting);
    }
}

#[tokio::test]
async fn bulk_in_any_field_counts_towards_a_tasks_size() {
    let node = alone(&format!("limits.max_task_size = '100KB'\n{ECHO}")).await;
    let bulk = "x".repeat(200_000);
    let messages = [
        with(message(""), "metadata", json!({ "k": bulk })),
        with(message(""), "extensions", json!([bulk])),
        with(message(""), "parts", json!([{ "text": "", "filename": bulk }])),
        with(message(""), "parts", json!([{ "text": "", "metadata": { "k": bulk } }])),
    ];
    let sends = messages.map(|message| json!({ "message": message }));
    for send in sends.into_iter().chain([with(sending(""), "metadata", json!({ "k": bulk }))]) {
        assert_has(node.at("").error("SendMessage", send).await.1, "limits.max_task_size");
    }
}

#[tokio::test]
async fn thirty_two_large_files_at_once_stay_within_the_budget() {
    let count = command_agent("count", r#"cat "$A2A_MESH_INPUT_DIR"/* | wc -c"#);
    let node = alone(&format!(
        "limits = {{ max_bytes_in_flight = '256MiB', in_flight_wait = '5m' }}\n{count}"
    ))
    .await;
    let file = json!([{ "raw": STANDARD.encode(vec![7; 10 << 20]), "filename": "a.pdf" }]);
    let send = json!({ "message": with(message(""), "parts", file), "configuration": { "historyLength": 0 } });
    let (body, before) = (bytes::Bytes::from(send.to_string()), node.peak_memory_kib());
    let request = || {
        node.at("")
            .request(http::Method::POST, "/a2a/rest/message:send")
            .timeout(5 * DEADLINE)
            .body(body.clone())
    };
    for reply in join_all((0..32).map(|_| Reply::to(request()))).await {
        assert_eq!(output(&reply.unwrap().json()["task"]).trim(), "10485760");
    }
    assert!(node.peak_memory_kib() - before < 256 * 1024, "{before} to {}", node.peak_memory_kib());
}

#[tokio::test]
async fn a_message_too_large_for_a_peer_ends_its_task_with_the_setting() {
    let limit = "limits.max_peer_message_size = '50KB'\n";
    let agents =
        format!("{ECHO}{}", command_agent("long", r#"seq 20000 > "$A2A_MESH_OUTPUT_DIR/n.txt""#));
    let (home, _worker) = pair(limit, &format!("{limit}{agents}"), "echo").await;
    for task in
        [home.agent("echo").ask(&"x".repeat(60_000)).await, home.agent("long").ask("").await]
    {
        assert_has(reason(&task), "limits.max_peer_message_size");
    }
    assert_eq!(output(&home.agent("echo").ask("hi").await), "hi");
}

#[tokio::test]
async fn an_answer_that_is_not_read_takes_from_the_budget_until_its_connection_is_cut() {
    let node = alone(&format!("limits = {{ max_bytes_in_flight = '1MiB', in_flight_wait = '50ms', body_timeout = '3s' }}\n{ECHO}")).await;
    let task = node.at("").ask(&"x".repeat(5_000_000)).await;
    let path = format!("/a2a/rest/tasks/{}", task["id"].as_str().unwrap());
    let in_flight = async || node.metric(&["a2a_mesh_bytes_in_flight"]).await;
    until("the send's memory", async || in_flight().await == 0.0).await;
    let mut socket = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
    socket
        .write_all(format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n").as_bytes())
        .await
        .unwrap();
    socket.read_u8().await.unwrap();
    assert_has(node.at("").get(&path).await.text, "limits.max_bytes_in_flight");
    until("the cut", async || in_flight().await == 0.0).await;
    assert_eq!(node.at("").get(&path).await.status, 200);
}
