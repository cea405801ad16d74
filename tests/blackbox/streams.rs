//! Streams: no gap and no repeat, however the reader comes and goes.

use std::time::Duration;

use a2a_mesh_harness::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{alone, hop};

#[tokio::test]
async fn a_returning_reader_gets_a_snapshot_or_exactly_what_it_missed() {
    let (mut home, _worker, agent) = hop("", "").await;
    let caller = home.agent("mock");
    let mut events =
        caller.stream("SendStreamingMessage", json!({ "message": message("go") })).await;
    let id = events.next().await.unwrap()["task"]["id"].as_str().unwrap().to_owned();
    let turn = agent.next_turn().await;
    for text in ["1", "2"] {
        turn.chunk(text);
        assert_eq!(events.chunk().await.unwrap(), text);
    }
    let returning = caller.header("last-event-id", &events.last_id);
    drop(events);
    home.kill();
    turn.chunk("3");
    turn.chunk("4");
    home.start().await;
    caller.task_when(&id, |task| output(task) == "1234").await;

    let mut fresh = caller.stream("SubscribeToTask", json!({ "id": id })).await;
    assert_eq!(output(&fresh.next().await.unwrap()["task"]), "1234");
    let mut resumed = returning.stream("SubscribeToTask", json!({ "id": id })).await;
    turn.answer("5");
    for text in ["3", "4", "5"] {
        assert_eq!(resumed.chunk().await.unwrap(), text);
    }
    assert_eq!((fresh.chunk().await.unwrap(), &fresh.last_id), ("5".into(), &resumed.last_id));
    assert_eq!(state(&resumed.rest().await[0]["statusUpdate"]), "COMPLETED");

    assert_eq!(
        returning.stream("SubscribeToTask", json!({ "id": id })).await.rest().await.len(),
        4
    );
    assert_eq!(caller.error("SubscribeToTask", json!({ "id": id })).await.0, -32004);
    for wrong in ["1-999", "yesterday"] {
        assert_has(
            caller
                .header("last-event-id", wrong)
                .error("SubscribeToTask", json!({ "id": id }))
                .await
                .1,
            "Last-Event-ID",
        );
    }
}

#[tokio::test]
async fn a_quiet_stream_has_heartbeats_that_are_not_events() {
    let (home, _worker, agent) = hop("server.heartbeat = '30ms'", "").await;
    let mut events = home
        .agent("mock")
        .stream("SendStreamingMessage", json!({ "message": message("go") }))
        .await;
    while state(
        &events
            .next()
            .await
            .map(|it| it.get("statusUpdate").unwrap_or(&it["task"]).clone())
            .unwrap(),
    ) != "WORKING"
    {}
    assert_eq!(events.line().await.unwrap(), "");
    for _ in 0..3 {
        assert_eq!(events.line().await.unwrap(), ": keep-alive");
    }
    agent.next_turn().await.answer("done");
    assert_eq!(events.chunk().await.unwrap(), "done");
}

#[tokio::test]
async fn a_reader_that_reads_nothing_stalls_nobody() {
    // Far more than the sockets between the node and the idle reader can hold.
    const BYTES: usize = 12_000_000;
    let node =
        alone(&command_agent("flood", &format!("head -c {BYTES} /dev/zero | tr '\\0' x"))).await;
    let mut idle =
        node.at("").stream("SendStreamingMessage", json!({ "message": message("") })).await;
    let id = idle.next().await.unwrap()["task"]["id"].as_str().unwrap().to_owned();
    until("the task to end", async || node.metric(&["tasks_total", "completed"]).await == 1.0)
        .await;
    assert_eq!(output(&node.at("").task(&id).await).len(), BYTES);
    let mut read = 0;
    while let Some(text) = idle.chunk().await {
        read += text.len();
    }
    assert_eq!(read, BYTES);
}

#[tokio::test]
async fn a_reader_who_claims_to_be_ahead_is_let_go_when_the_task_ends() {
    let (home, _worker, agent) = hop("", "").await;
    let id = home.agent("mock").submit(message("go")).await;
    let turn = agent.next_turn().await;
    let (reader, task) = (home.at("").header("last-event-id", "1-999"), json!({ "id": id }));
    // A shared store has no copy that could be behind.
    if crate::SHARES_STORE {
        return assert_eq!(reader.error("SubscribeToTask", task).await.0, -32602);
    }
    let events = reader.stream("SubscribeToTask", task).await;
    turn.answer("done");
    assert!(events.rest().await.is_empty());
}

/// The bytes of a streamed send to `mock`. Each of `headers` ends its line.
fn raw_send(version: &str, headers: &str) -> String {
    let params = json!({ "message": message("go") });
    let body =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": params });
    let head = "Host: 127.0.0.1\r\nContent-Type: application/json\r\nA2A-Version: 1.0";
    let length = body.to_string().len();
    format!(
        "POST /agents/mock/ HTTP/{version}\r\n{head}\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
    )
}

#[tokio::test]
async fn a_connection_takes_further_requests_after_a_stream_until_one_closes_it() {
    let (node, _worker, agent) = hop("", "").await;
    let mut socket = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
    let (open, last) = (raw_send("1.1", ""), raw_send("1.1", "Connection: TE, Close\r\n"));
    // The second request comes with the first, and the third during the second's stream.
    socket.write_all(open.repeat(2).as_bytes()).await.unwrap();
    agent.next_turn().await.answer("one");
    let turn = agent.next_turn().await;
    socket.write_all(last.as_bytes()).await.unwrap();
    turn.answer("two");
    agent.next_turn().await.answer("three");
    let answers = to_the_end(socket).await;
    let answers = Vec::from_iter(answers.split_terminator("\r\n0\r\n\r\n"));
    assert_eq!(answers.len(), 3, "{answers:?}");
    for (answer, text) in answers.into_iter().zip(["one", "two", "three"]) {
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        assert_has(answer, &format!(r#""text":"{text}""#));
    }
}

#[tokio::test]
async fn a_stream_whose_request_has_two_lengths_is_its_connections_last() {
    let (node, _worker, agent) = hop("", "").await;
    let mut socket = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
    let plain = raw_send("1.1", "");
    let (head, body) = plain.split_once("\r\n\r\n").unwrap();
    let chunks = format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len());
    let both = format!("{head}\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}");
    socket.write_all((both + &raw_send("1.1", "")).as_bytes()).await.unwrap();
    agent.next_turn().await.answer("done");
    assert_eq!(to_the_end(socket).await.matches("HTTP/1.1 ").count(), 1);
}

#[tokio::test]
async fn a_stream_over_http_1_0_has_no_chunks() {
    let (node, _worker, agent) = hop("", "").await;
    let mut socket = TcpStream::connect(("127.0.0.1", node.port)).await.unwrap();
    socket.write_all(raw_send("1.0", "").as_bytes()).await.unwrap();
    agent.next_turn().await.answer("done");
    let answer = to_the_end(socket).await;
    let body = answer.split_once("\r\n\r\n").unwrap().1;
    assert!(body.starts_with("id: ") && !body.contains('\r'), "{body}");
    assert_has(body, "TASK_STATE_COMPLETED");
}

async fn to_the_end(mut socket: TcpStream) -> String {
    let mut text = String::new();
    let read = tokio::time::timeout(Duration::from_secs(30), socket.read_to_string(&mut text));
    read.await.expect("the node keeps the connection open").unwrap();
    text
}
