//! A node is a good client.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use a2a_mesh_harness::raw::*;
use a2a_mesh_harness::*;
use axum::response::IntoResponse;
use http::StatusCode;

use super::outcome;
use crate::alone;

#[tokio::test]
async fn a_busy_agent_is_left_alone_for_as_long_as_it_asks() {
    let fault =
        json!({ "jsonrpc": "2.0", "id": 1, "error": { "code": -32603, "message": "quota" } });
    for (status, body) in [(429, fault.to_string()), (503, "<h1>Later</h1>".into())] {
        let calls = AtomicUsize::new(0);
        let agent = RawAgent::start(move |_, _| {
            let busy =
                (StatusCode::from_u16(status).unwrap(), [("retry-after", "1")], body.clone());
            (calls.fetch_add(1, Relaxed) == 0).then(|| busy.into_response())
        })
        .await;
        agent.store(done("ok"));
        assert_eq!(output(&outcome(&agent).await), "ok");
        let [refused, taken] = &agent.sends()[..] else { panic!("{:?}", agent.sends()) };
        assert!(taken.at - refused.at >= Duration::from_secs(1));
    }
}

#[tokio::test]
async fn polls_ask_for_no_history_and_a_refused_one_does_not_end_the_turn() {
    let calls = AtomicUsize::new(0);
    let agent = RawAgent::start(move |_, _| match calls.fetch_add(1, Relaxed) {
        0 => Some(result(json!({ "task": task("WORKING", "") }))),
        1 => Some(StatusCode::UNAUTHORIZED.into_response()),
        2 => Some(error(-32001, "no such task")),
        3 => Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0")]).into_response()),
        _ => Some(result(done("ok"))),
    })
    .await
    .without_streams();
    assert_eq!(output(&outcome(&agent).await), "ok");
    let lengths =
        agent.calls().into_iter().skip(1).map(|it| it.body["params"]["historyLength"].as_u64());
    assert_eq!(Vec::from_iter(lengths), [Some(0), Some(0), Some(0), Some(0), None]);
}

/// It serves `method` alone, and its card says `version`.
async fn mislabelled(method: &'static str, version: &str) -> RawAgent {
    let agent =
        RawAgent::start(move |call, _| (!call.is(method)).then(|| error(-32601, "no"))).await;
    agent.edit_card(|card| card["supportedInterfaces"][0]["protocolVersion"] = version.into());
    agent.store(done("ok"));
    agent
}

fn methods(agent: &RawAgent) -> Vec<Value> {
    agent.calls().into_iter().map(|mut it| it.body["method"].take()).collect()
}

#[tokio::test]
async fn the_other_version_is_tried_after_method_not_found_and_then_kept() {
    for (served, version, tried) in
        [("SendMessage", "0.3", "message/send"), ("message/send", "1.0", "SendMessage")]
    {
        let agent = mislabelled(served, version).await.without_streams();
        let node = alone(&agent.config()).await;
        for _ in 0..2 {
            assert_eq!(output(&node.at("").ask("go").await), "ok");
        }
        assert_eq!(methods(&agent), [tried, served, served]);
    }
}

#[tokio::test]
async fn protocol_and_streaming_override_the_card() {
    let agent = mislabelled("message/send", "1.0").await;
    let node = alone(&(agent.config() + "protocol = '0.3'\nstreaming = false")).await;
    assert_eq!(output(&node.at("").ask("go").await), "ok");
    assert_eq!(methods(&agent), ["message/send"]);

    let agent = mislabelled("SendStreamingMessage", "0.3").await.without_streams();
    let node = alone(&(agent.config() + "protocol = '1.0'\nstreaming = true")).await;
    assert_eq!(output(&node.at("").ask("go").await), "ok");
    assert_eq!(methods(&agent), ["SendStreamingMessage"]);
}

#[tokio::test]
async fn an_api_key_goes_where_the_card_says() {
    let new =
        |location, name| json!({ "apiKeySecurityScheme": { "location": location, "name": name } });
    let old = json!({ "type": "apiKey", "in": "cookie", "name": "depot" });
    for (scheme, wanted) in [
        (new("header", "X-Depot-Key"), ["key-1", "", "/rpc"]),
        (old, ["", "depot=key-1", "/rpc"]),
        (new("query", "code"), ["", "", "/rpc?code=key-1"]),
    ] {
        let agent = RawAgent::streaming(vec![json!({ "task": done("ok") })], Value::Null).await;
        agent.edit_card(|card| card["securitySchemes"] = json!({ "key": scheme }));
        alone(&(agent.config() + "api_key = 'key-1'")).await.at("").ask("go").await;
        let sent = &agent.sends()[0];
        assert_eq!([sent.header("x-depot-key"), sent.header("cookie"), &sent.path], wanted);
    }
}
