//! A caller can send again safely.

use a2a_mesh_harness::*;

use crate::{CALLERS, ECHO, alone, hop, node, with};

#[tokio::test]
async fn the_same_message_from_the_same_caller_is_one_task_also_after_a_restart() {
    let agent = MockAgent::start().await;
    let mut node = alone(&format!("{CALLERS}{}", agent.config("mock"))).await;
    let (one, sent) = (node.at("").token("token-1"), message("pay"));
    let turn = tokio::select! {
        _ = one.send(sent.clone()) => unreachable!(),
        turn = agent.next_turn() => turn,
    };
    until("the turn to be stored as running", async || {
        state(&one.result("ListTasks", json!({})).await["tasks"][0]) == "WORKING"
    })
    .await;
    node.kill();
    node.start().await;
    let id = one.submit(sent.clone()).await;
    let events = one.stream("SendStreamingMessage", json!({ "message": sent })).await;
    turn.set("INPUT_REQUIRED", "sure?");
    assert_eq!(state(&events.rest().await.pop().unwrap()["statusUpdate"]), "INPUT_REQUIRED");

    let answer = with(message("yes"), "taskId", &*id);
    one.submit(answer.clone()).await;
    agent.next_turn().await.answer("paid");
    for again in [answer, sent.clone()] {
        let task = one.send(again).await;
        assert_eq!((&task["id"], &*output(&task)), (&json!(id), "paid"));
    }
    assert_eq!(agent.heard(), ["pay", "yes"]);
    assert_ne!(node.at("").token("token-2").submit(sent.clone()).await, id);
    assert_ne!(one.submit(with(sent, "parts", json!([{ "text": "pay more" }]))).await, id);
}

#[tokio::test]
async fn callers_with_no_token_are_told_apart_only_by_the_header() {
    let (node, sent) = (alone(ECHO).await, message("hi"));
    assert_ne!(node.at("").submit(sent.clone()).await, node.at("").submit(sent).await);
    let keyed = node.at("").header("idempotency-key", "k");
    assert_eq!(keyed.ask("same").await, keyed.ask("same").await);
}

#[tokio::test]
async fn a_key_gives_the_first_task_through_any_core_node() {
    let (mut home, worker, agent) = hop("", "").await;
    let mut other = node("other").joining(&[&worker]).started().await;
    other.sees("mock", 1).await;
    let send = async |node: &Node, key: &str| {
        node.agent("mock").header("idempotency-key", key).submit(message(key)).await
    };
    for key in ["a", "b", "c", "d"] {
        let ids =
            futures::future::join_all([&home, &worker, &other, &home].map(|node| send(node, key)))
                .await;
        assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
        agent.next_turn().await.answer("done");
    }
    let id = send(&home, "e").await;
    agent.next_turn().await.answer("done");
    home.stop().await;
    other.kill();
    other.start().await;
    other.sees("mock", 1).await;
    assert_eq!(send(&other, "e").await, id);
    assert_eq!(agent.heard(), ["a", "b", "c", "d", "e"]);
}

#[tokio::test]
async fn a_repeated_answer_does_not_answer_the_next_question() {
    let (home, worker, agent) = hop("", "").await;
    let id = home.agent("mock").submit(message("ask")).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "first?");
    home.at("").settled(&id).await;
    let answer = async |node: &Node| {
        node.at("").header("idempotency-key", "k").send(with(message("yes"), "taskId", &*id)).await
    };
    tokio::join!(answer(&home), async { agent.next_turn().await.set("INPUT_REQUIRED", "second?") });
    assert_eq!((reason(&answer(&worker).await), agent.heard().len()), ("second?", 2));
}
