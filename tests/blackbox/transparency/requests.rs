//! The agent gets what the caller sent, and nothing that it did not need.

use a2a_mesh_harness::raw::*;
use a2a_mesh_harness::*;
use axum::response::IntoResponse;
use http::StatusCode;

use super::{id, path_to};
use crate::{CALLERS, alone, with};

/// It refuses any context but its own.
async fn context_maker() -> RawAgent {
    let agent = RawAgent::start(|call, _| {
        call.message().get("contextId").filter(|it| *it != "c").map(|_| error(-32602, "not mine"))
    })
    .await;
    agent.store(done("ok"));
    agent.without_streams()
}

async fn is_purged(caller: &Caller, task: &Value) -> bool {
    caller.rpc("GetTask", json!({ "id": task["id"] })).await.json()["error"]["code"] == -32001
}

#[tokio::test]
async fn the_agents_own_context_outlasts_its_tasks_and_a_restart() {
    let (agent, brief) = (context_maker().await, "[tasks]\nttl = '200ms'\nsweep_interval = '50ms'");
    let mut path = path_to(&agent, brief, brief).await;
    let first = path.caller.ask("one").await;
    until("the task to be purged", async || is_purged(&path.caller, &first).await).await;
    path.worker.kill();
    path.worker.start().await;
    let second =
        path.caller.send(with(message("two"), "contextId", first["contextId"].clone())).await;
    assert_eq!((state(&second), &second["contextId"]), ("COMPLETED", &first["contextId"]));
    let contexts: Vec<_> =
        agent.sends().iter().map(|it| it.message()["contextId"].clone()).collect();
    assert_eq!(contexts, [Value::Null, json!("c")]);
}

#[tokio::test]
async fn a_conversation_past_context_ttl_starts_afresh_and_says_so() {
    let agent = context_maker().await;
    let brief = "[tasks]\nttl = '100ms'\ncontext_ttl = '300ms'\nsweep_interval = '50ms'";
    let node = alone(&(agent.config() + brief)).await;
    let context = node.at("").ask("one").await["contextId"].take();
    let later = eventually("the context to be forgotten", async || {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        let task = node.at("").send(with(message("more"), "contextId", context.clone())).await;
        agent.sends().last().unwrap().message().get("contextId").is_none().then_some(task)
    })
    .await;
    assert_eq!((state(&later), &later["metadata"]["a2a-mesh/moved"]), ("COMPLETED", &json!(true)));
}

#[tokio::test]
async fn references_lead_to_the_callers_own_tasks_only() {
    let agent = context_maker().await;
    let path = path_to(&agent, CALLERS, "").await;
    let [one, two] = ["token-1", "token-2"].map(|it| path.caller.token(it));
    let first = one.ask("a kite").await;
    let referring =
        with(message("in green"), "referenceTaskIds", json!([first["id"], "t", "other"]));
    let sent = || agent.sends().pop().unwrap().message()["referenceTaskIds"].clone();

    one.send(referring.clone()).await;
    assert_eq!(sent(), json!(["t", "t", "other"]));
    two.send(with(referring, "messageId", "second")).await;
    assert_eq!((&sent()[0], &sent()[2]), (&first["id"], &json!("other")));
    assert_ne!(sent()[1], "t");
}

#[tokio::test]
async fn an_agents_references_lead_back_to_the_callers_tasks() {
    let agent = RawAgent::start(|call, _| {
        let mut task = with(task("COMPLETED", "as before"), "id", call.text());
        task["status"]["message"]["referenceTaskIds"] = json!(["first", "second", "elsewhere"]);
        Some(result(json!({ "task": task })))
    });
    let agent = agent.await.without_streams();
    let path = path_to(&agent, "", "").await;
    let (first, second) = (path.caller.ask("first").await, path.caller.ask("second").await);
    assert_eq!(
        second["status"]["message"]["referenceTaskIds"],
        json!([first["id"], second["id"], "elsewhere"])
    );
}

#[tokio::test]
async fn every_call_has_the_turns_headers_and_a_cancel_its_metadata() {
    let agent = RawAgent::start(|call, stored| {
        *stored = task(if call.is("CancelTask") { "CANCELED" } else { "WORKING" }, "");
        None
    })
    .await
    .without_streams();
    let listing = "[server]\nforward_headers = ['X-Session']";
    let mut path = path_to(&agent, listing, listing).await;
    let caller = path.caller.header("x-session", "s-7").header("a2a-extensions", "urn:audit");
    let id = caller.submit(message("go")).await;
    path.caller.task_when(&id, |task| state(task) == "WORKING").await;
    agent.next_call("GetTask").await;
    path.worker.kill();
    path.worker.start().await;
    agent.next_call("GetTask").await;

    let cancel = json!({ "id": id, "metadata": { "why": "too dear" } });
    assert_eq!(state(&path.caller.result("CancelTask", cancel.clone()).await), "CANCELED");
    for call in agent.calls() {
        assert_eq!([call.header("x-session"), call.header("a2a-extensions")], ["s-7", "urn:audit"]);
    }
    let sent = agent.server.receives(|call| call.is("CancelTask")).await;
    assert_eq!(sent.body["params"]["metadata"], cancel["metadata"]);
}

#[tokio::test]
async fn a_redirect_on_the_same_host_keeps_the_body_and_the_token() {
    for status in [301, 302, 307, 308] {
        let moved = RawAgent::streaming(vec![json!({ "task": done("ok") })], Value::Null).await;
        let target = format!("{}/new", moved.server.url());
        let agent = RawAgent::start(move |_, _| {
            Some((StatusCode::from_u16(status).unwrap(), [("location", &*target)]).into_response())
        })
        .await;
        let node = alone(&(agent.config() + "token = 'for-agent'")).await;
        assert_eq!(output(&node.at("").ask("go").await), "ok");
        let sent = &moved.sends()[0];
        assert_eq!((sent.text(), sent.header("authorization")), ("go", "Bearer for-agent"));
    }
}

#[tokio::test]
async fn an_interfaces_query_goes_with_every_call() {
    for binding in ["JSONRPC", "HTTP+JSON"] {
        let agent = RawAgent::start(move |call, _| {
            let is_get = call.is("GetTask") || call.method == "GET";
            let answer = if is_get { done("ok") } else { json!({ "task": task("WORKING", "") }) };
            Some(if binding == "JSONRPC" {
                result(answer)
            } else {
                axum::Json(answer).into_response()
            })
        })
        .await
        .without_streams();
        let url = format!("{}/a2a?qualifier=live", agent.server.url());
        agent.edit_card(|card| {
            card["supportedInterfaces"] =
                json!([{ "url": url, "protocolBinding": binding, "protocolVersion": "1.0" }])
        });
        let node = alone(&agent.config()).await;
        let sent = node.at("").ask("go").await;
        assert_eq!(output(&node.at("").task(id(&sent)).await), "ok");
        let calls = agent.server.received().into_iter().filter(|it| it.path.starts_with("/a2a"));
        let queries: Vec<_> = calls.map(|it| it.path.contains("?qualifier=live")).collect();
        assert!(queries.len() >= 2 && !queries.contains(&false), "{queries:?}");
    }
}
