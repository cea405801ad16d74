//! Push notifications, and the guard on their addresses.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use a2a_mesh_harness::*;
use axum::response::{IntoResponse, Redirect};
use http::StatusCode;

use crate::{ECHO, alone, hop};

const LOOPBACK: &str = "outbound.webhooks = ['127.0.0.1']\n";
const QUICK: &str = "push.retry_first = '10ms'\npush.retry_max = '20ms'\n";

fn send_with(config: Value) -> Value {
    json!({ "message": message("hi"), "configuration": { "returnImmediately": true, "taskPushNotificationConfig": config } })
}

fn is_completion(request: &Received) -> bool {
    request.body["statusUpdate"]["status"]["state"] == "TASK_STATE_COMPLETED"
}

/// A receiver that fails until it is switched on. A delivery is a post that finds it on.
async fn switched() -> (Server, Arc<AtomicBool>) {
    let is_on = Arc::new(AtomicBool::new(false));
    let switch = is_on.clone();
    let answer = move |_: &Received| {
        if switch.load(Ordering::SeqCst) { StatusCode::OK } else { StatusCode::BAD_GATEWAY }
    };
    (Server::start(answer).await, is_on)
}

#[tokio::test]
async fn each_registrant_gets_its_own_dialect_and_its_credentials() {
    let ((home, _worker, agent), receiver) = (hop(LOOPBACK, "").await, Server::start(|_| ()).await);
    let (caller, url) = (home.agent("mock"), receiver.url());
    let config = json!({ "url": format!("{url}/new"), "token": "t", "authentication": { "scheme": "Bearer", "credentials": "c" } });
    let id = caller.result("SendMessage", send_with(config)).await["task"]["id"].take();
    let config = json!({ "url": format!("{url}/old"), "token": "t", "authentication": { "schemes": ["Bearer"], "credentials": "c" } });
    caller
        .result(
            "tasks/pushNotificationConfig/set",
            json!({ "taskId": id, "pushNotificationConfig": config }),
        )
        .await;
    agent.next_turn().await.answer("done");

    let new = receiver.receives(is_completion).await;
    let old = receiver.receives(|request| request.body["status"]["state"] == "completed").await;
    assert_eq!((&*new.path, new.header("content-type")), ("/new", "application/a2a+json"));
    assert_eq!(
        (&*old.path, &old.body["kind"], &*output(&old.body)),
        ("/old", &json!("task"), "done")
    );
    for request in [new, old] {
        assert_eq!(
            (request.header("authorization"), request.header("x-a2a-notification-token")),
            ("Bearer c", "t")
        );
    }
    let kinds = receiver
        .received()
        .into_iter()
        .filter(|it| it.path == "/new")
        .map(|it| it.body.as_object().unwrap().keys().next().cloned().unwrap());
    assert_eq!(
        kinds.collect::<Vec<_>>(),
        ["statusUpdate", "statusUpdate", "artifactUpdate", "statusUpdate"]
    );
}

#[tokio::test]
async fn configs_are_created_read_listed_and_deleted() {
    let (node, receiver) = (alone(&format!("{LOOPBACK}{ECHO}")).await, Server::start(|_| ()).await);
    let id = node.at("").ask("hi").await["id"].as_str().unwrap().to_owned();
    let (caller, url) = (node.at("/a2a/rest"), receiver.url());
    let configs = format!("/tasks/{id}/pushNotificationConfigs");
    let minted = caller.post(&configs, json!({ "url": url })).await.json();
    // The task ended first, and that is reported all the same.
    receiver.receives(is_completion).await;
    assert_eq!(
        caller.get(&format!("{configs}/{}", minted["id"].as_str().unwrap())).await.json(),
        minted
    );

    // The two bodies that 0.3 clients send.
    let inner = |id: &str| json!({ "pushNotificationConfig": { "id": id, "url": url } });
    for (name, body) in [
        ("x", inner("x")),
        ("y", json!({ "parent": format!("tasks/{id}"), "configId": "y", "config": inner("") })),
    ] {
        assert_eq!(
            caller.post(&format!("/v1{configs}"), body).await.json()["name"],
            format!("{}/{name}", &configs[1..])
        );
    }
    let page = caller.get(&format!("{configs}?pageSize=2")).await.json();
    assert_eq!(
        (page["configs"].as_array().unwrap().len(), &page["nextPageToken"]),
        (2, &json!("y"))
    );
    for _ in 0..2 {
        let delete = json!({ "id": id, "pushNotificationConfigId": "x" });
        assert_eq!(
            node.at("").result("tasks/pushNotificationConfig/delete", delete).await,
            json!(null)
        );
    }
    assert_eq!(caller.get(&format!("{configs}/x")).await.status, 404);
    assert_eq!(
        node.at("")
            .result("tasks/pushNotificationConfig/list", json!({ "id": id }))
            .await
            .as_array()
            .unwrap()
            .len(),
        2
    );

    for number in 2..=16 {
        let status =
            caller.post(&configs, json!({ "id": format!("n{number}"), "url": url })).await.status;
        assert_eq!(status, if number < 16 { 200 } else { 400 });
    }
    assert_has(
        caller.post(&configs, json!({ "url": url, "token": "a\r\nx-injected: 1" })).await.text,
        "control characters",
    );
}

#[tokio::test]
async fn the_outbox_survives_a_crash_and_keeps_its_order() {
    let (mut node, (receiver, is_on)) =
        (alone(&format!("{LOOPBACK}{QUICK}{ECHO}")).await, switched().await);
    node.at("").result("SendMessage", send_with(json!({ "url": receiver.url() }))).await;
    // At the default backoff this many would take longer than the deadline.
    until("retries", async || receiver.received().len() > 10).await;
    node.kill();
    is_on.store(true, Ordering::SeqCst);
    node.start().await;
    until("the deliveries", async || node.metric(&["pushes_total", "delivered"]).await == 4.0)
        .await;
    assert!(is_completion(receiver.received().last().unwrap()));
}

#[tokio::test]
async fn stale_progress_is_dropped_and_the_outcome_is_not() {
    for decay in ["push.decay_rate = 20", "push.min_importance = 0.9999"] {
        let (node, (receiver, is_on)) =
            (alone(&format!("{LOOPBACK}{QUICK}{decay}\n{ECHO}")).await, switched().await);
        node.at("").result("SendMessage", send_with(json!({ "url": receiver.url() }))).await;
        until("only the end to be left", async || {
            receiver.received().iter().filter(|it| is_completion(it)).count() > 2
        })
        .await;
        is_on.store(true, Ordering::SeqCst);
        until("the delivery", async || node.metric(&["pushes_total", "delivered"]).await == 1.0)
            .await;
        assert_eq!(node.metric(&["pushes_total", "stale"]).await, 3.0);
    }
}

#[tokio::test]
async fn a_receiver_that_hangs_is_given_up_on_and_tried_again() {
    let receiver = Server::on(ports(1), |_| std::future::pending()).await;
    let node = alone(&format!("{LOOPBACK}{QUICK}push.timeout = '50ms'\n{ECHO}")).await;
    node.at("").result("SendMessage", send_with(json!({ "url": receiver.url() }))).await;
    until("retries", async || receiver.received().len() > 6).await;
}

#[tokio::test]
async fn an_inner_address_is_refused_at_registration_and_again_at_connect_time() {
    let (agent, receiver) = (MockAgent::start().await, Server::start(|_| ()).await);
    let mut node = alone(&agent.config("mock")).await;
    let by_name = format!("http://localhost:{}/", receiver.port);
    for url in [&receiver.url(), &by_name, &format!("http://[::ffff:127.0.0.1]:{}/", receiver.port)]
    {
        assert_has(
            node.at("").error("SendMessage", send_with(json!({ "url": url }))).await.1,
            "outbound.webhooks",
        );
    }
    assert_has(
        node.at("").error("SendMessage", send_with(json!({ "url": "file:///etc/passwd" }))).await.1,
        "only http",
    );
    assert_eq!((receiver.received().len(), agent.heard().len()), (0, 0));

    node.kill();
    node.set("outbound.webhooks = ['127.0.0.0/8']");
    node.start().await;
    node.at("").result("SendMessage", send_with(json!({ "url": by_name }))).await;
    until("the first pushes", async || receiver.received().len() == 2).await;

    // The name is registered, and now leads to an address that is not allowed.
    node.kill();
    node.set("outbound.webhooks = ['public']");
    agent.next_turn().await.answer("done");
    node.start().await;
    until("the refusal", async || {
        node.log().contains("localhost is not allowed by outbound.webhooks")
    })
    .await;
    assert_eq!(receiver.received().len(), 2);
}

#[tokio::test]
async fn a_redirect_is_guarded_too() {
    let forbidden = Server::start(|_| ()).await;
    let target = forbidden.url();
    let receiver = Server::start(move |request| match &*request.path {
        "/moved" => Redirect::permanent("/here").into_response(),
        "/here" => ().into_response(),
        _ => Redirect::temporary(&target).into_response(),
    })
    .await;
    let node = alone(&format!("outbound.webhooks = ['localhost']\n{ECHO}")).await;
    for path in ["moved", "away"] {
        node.at("")
            .result(
                "SendMessage",
                send_with(json!({ "url": format!("http://localhost:{}/{path}", receiver.port) })),
            )
            .await;
    }
    receiver.receives(|request| request.path == "/here" && is_completion(request)).await;
    until("the refusal", async || node.log().contains("127.0.0.1 is not allowed")).await;
    assert!(forbidden.received().is_empty());
}
