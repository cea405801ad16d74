//! Requests that are refused with their cause, and leave nothing behind.

use a2a_mesh_harness::*;

use crate::{ECHO, alone, with};

#[tokio::test]
async fn a_bad_request_gets_the_protocols_error_and_stores_nothing() {
    let node =
        alone(&format!("limits = {{ max_body_size = '64KiB', max_json_depth = 20 }}\n{ECHO}"))
            .await;
    let call = |method: &str, params: Value| {
        json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()
    };
    let send = |key: &str, value: Value| {
        call("SendMessage", json!({ "message": with(message("hi"), key, value) }))
    };
    let old = |part: Value| {
        call(
            "message/send",
            json!({ "message": { "messageId": "m", "role": "user", "parts": [part] } }),
        )
    };
    let deep = (0..20).fold(json!(1), |inner, _| json!([inner]));
    let cases = [
        ("{\"jsonrpc\":".to_owned(), -32700, "malformed JSON"),
        (String::new(), -32700, "malformed JSON"),
        ("[]".into(), -32600, "batches"),
        (r#"{"jsonrpc":"1.0","id":1,"method":"GetTask"}"#.into(), -32600, "jsonrpc"),
        (call("Sing", json!({})), -32601, "Sing"),
        (call("GetTask", json!([])), -32602, "params"),
        (call("GetTask", json!({ "id": 5 })), -32602, "params.id"),
        (
            call("GetTask", json!({ "id": "x", "historyLength": -1 })),
            -32602,
            "params.historyLength",
        ),
        (call("SendMessage", json!({})), -32602, "message"),
        (send("parts", json!("hi")), -32602, "params.message.parts"),
        (send("parts", json!([])), -32602, "message.parts"),
        (send("parts", json!([{ "raw": "not base64!" }])), -32602, "params.message.parts[0].raw"),
        (send("parts", json!([{ "text": "a", "url": "b" }])), -32602, "exactly one"),
        (send("role", json!("ROLE_BOSS")), -32602, "params.message.role"),
        (send("messageId", json!("")), -32602, "message.messageId"),
        (send("contextId", json!("c".repeat(300))), -32602, "message.contextId"),
        (send("taskId", json!("nope")), -32001, "nope"),
        (old(json!({ "kind": "file", "text": "hi" })), -32602, "message.parts[0]"),
        (send("parts", json!([{ "data": deep }])), -32600, "limits.max_json_depth"),
        ("[".repeat(60_000), -32600, "limits.max_json_depth"),
        (send("parts", json!([{ "text": "x".repeat(5_000_000) }])), -32600, "limits.max_body_size"),
    ];
    for (body, code, cause) in cases {
        let error = &node.at("").post("/a2a/jsonrpc", &body).await.json()["error"];
        assert_eq!(error["code"], code, "{body:.200}: {error}");
        assert_has(&error["message"], cause);
    }
    let form = node
        .at("")
        .header("content-type", "text/plain")
        .post("/a2a/jsonrpc", send("role", json!(1)))
        .await;
    assert_eq!(form.json()["error"]["code"], -32005);
    let endless = futures::stream::repeat_with(|| Ok::<_, std::io::Error>(vec![b' '; 1024]));
    let chunked = node
        .at("")
        .request(http::Method::POST, "/a2a/jsonrpc")
        .body(reqwest::Body::wrap_stream(futures::StreamExt::take(endless, 100)));
    assert_eq!(Reply::to(chunked).await.unwrap().status, 413);

    assert_eq!(node.at("").result("ListTasks", json!({})).await["totalSize"], 0);
    assert_eq!(node.metric(&["requests_total", "TOO_LARGE"]).await, 2.0);
    let saved_on_windows = format!("\u{feff}{}\r\n", send("role", json!(1)));
    assert_eq!(
        output(&node.at("").post("/a2a/jsonrpc", saved_on_windows).await.json()["result"]["task"]),
        "hi"
    );
}
