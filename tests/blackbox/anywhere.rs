//! Any core node serves a caller's tasks.

use a2a_mesh_harness::*;

use crate::{ECHO, hop, node, pair, with};

async fn third(seed: &Node, agent: &str, replicas: usize) -> Node {
    let third = node("third").joining(&[seed]).started().await;
    third.sees(agent, replicas).await;
    third
}

async fn waiting_task(home: &Node, agent: &MockAgent) -> String {
    let id = home.agent("mock").submit(message("weather?")).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "which city?");
    home.at("").settled(&id).await;
    id
}

#[tokio::test]
async fn every_call_reaches_the_tasks_owner_among_replicas() {
    let (home, _worker, first) = hop("outbound.webhooks = ['127.0.0.1']", "").await;
    let second = MockAgent::start().await;
    let _replica = node("replica").joining(&[&home]).with(&second.config("mock")).started().await;
    let other = third(&home, "mock", 2).await;
    let next_turn = async || {
        futures::future::select(Box::pin(first.next_turn()), Box::pin(second.next_turn()))
            .await
            .factor_first()
            .0
    };
    let (caller, receiver) = (other.agent("mock"), Server::start(|_| ()).await);

    let id = home.agent("mock").submit(message("weather?")).await;
    next_turn().await.set("INPUT_REQUIRED", "which city?");
    assert_eq!(reason(&caller.settled(&id).await), "which city?");
    let events = caller.stream("SubscribeToTask", json!({ "id": id })).await;
    caller
        .result("CreateTaskPushNotificationConfig", json!({ "taskId": id, "url": receiver.url() }))
        .await;
    let (task, ()) = tokio::join!(caller.send(with(message("Oslo"), "taskId", &*id)), async {
        next_turn().await.set("INPUT_REQUIRED", "which day?");
    });
    assert_eq!((reason(&task), task["history"].as_array().unwrap().len()), ("which day?", 3));
    assert_eq!(state(&caller.result("CancelTask", json!({ "id": id })).await), "CANCELED");

    let states: Vec<_> = events
        .rest()
        .await
        .iter()
        .map(|it| state(it.get("task").unwrap_or(&it["statusUpdate"])).to_owned())
        .collect();
    assert_eq!(states, ["INPUT_REQUIRED", "SUBMITTED", "WORKING", "INPUT_REQUIRED", "CANCELED"]);
    receiver.receives(|request| request.body.to_string().contains("CANCELED")).await;
    assert_eq!(first.heard().len() * second.heard().len(), 0);
    assert_eq!(
        caller
            .error("GetTask", json!({ "id": format!("{}{}", &id[..24], "0".repeat(16)) }))
            .await
            .0,
        -32001
    );
}

#[tokio::test]
async fn a_stream_goes_on_from_the_worker_when_the_home_dies() {
    let (mut home, mut worker, agent) = hop("", "").await;
    let other = third(&worker, "mock", 1).await;
    let id = home.agent("mock").submit(message("count")).await;
    let turn = agent.next_turn().await;
    let mut events = other.at("").stream("SubscribeToTask", json!({ "id": id })).await;
    turn.chunk("1");
    assert_eq!(events.chunk().await.unwrap(), "1");
    home.kill();
    turn.chunk("2");
    turn.answer("3");
    for expected in [Some("2"), Some("3"), None] {
        assert_eq!(events.chunk().await.as_deref(), expected);
    }

    worker.stop().await;
    let neither = other.at("").rpc("GetTask", json!({ "id": id })).await;
    assert_eq!((neither.status, neither.header("retry-after")), (503, "1"));
}

#[tokio::test]
async fn the_worker_takes_answers_and_cancels_and_the_home_catches_up() {
    let (mut home, worker, agent) = hop("outbound.webhooks = ['127.0.0.1']", "").await;
    let (other, receiver) = (third(&worker, "mock", 1).await, Server::start(|_| ()).await);
    let (answered, canceled) =
        (waiting_task(&home, &agent).await, waiting_task(&home, &agent).await);
    home.at("")
        .result(
            "CreateTaskPushNotificationConfig",
            json!({ "taskId": canceled, "url": receiver.url() }),
        )
        .await;
    home.stop().await;

    for text in ["Oslo", "today"] {
        other.at("").submit(with(message(text), "taskId", &*answered)).await;
        agent.next_turn().await.set("INPUT_REQUIRED", "and?");
        other.at("").settled(&answered).await;
    }
    assert_eq!(
        state(&worker.at("").result("CancelTask", json!({ "id": canceled })).await),
        "CANCELED"
    );
    home.start().await;
    receiver.receives(|request| request.body.to_string().contains("CANCELED")).await;

    home.at("").submit(with(message("at noon"), "taskId", &*answered)).await;
    agent.next_turn().await.answer("rain");
    let task = home.at("").settled(&answered).await;
    assert_eq!((&*output(&task), task["history"].as_array().unwrap().len()), ("rain", 7));
}

#[tokio::test]
async fn a_list_at_an_agents_url_merges_its_replicas() {
    let (home, worker) = pair("", ECHO, "echo").await;
    let replica = node("replica").joining(&[&worker]).with(ECHO).started().await;
    home.sees("echo", 2).await;
    let mut sent = Vec::new();
    for node in [&home, &worker, &replica].repeat(3) {
        sent.push(node.agent("echo").ask("hi").await["id"].to_string());
    }
    sent.sort();
    for node in [&home, &worker] {
        let (mut listed, mut token) = (Vec::new(), json!(null));
        while token != "" {
            let page = node
                .agent("echo")
                .result("ListTasks", json!({ "pageSize": 2, "pageToken": token }))
                .await;
            listed.extend(
                page["tasks"].as_array().unwrap().iter().map(|task| task["id"].to_string()),
            );
            token = page["nextPageToken"].clone();
            assert_eq!(page["totalSize"], 9);
        }
        listed.sort();
        assert_eq!(listed, sent);
    }
}
