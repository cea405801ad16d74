//! A store that is restored lacks what came after its backup, and none of that runs twice.

use a2a_mesh_harness::*;

use crate::{alone, back_up, restore, with};

pub(crate) async fn waiting_task(node: &Node, agent: &MockAgent) -> String {
    let id = node.agent("mock").submit(message("pay?")).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "sure?");
    node.at("").settled(&id).await;
    id
}

pub(crate) fn answer(id: &str) -> Value {
    with(message("yes"), "taskId", id)
}

#[tokio::test]
async fn a_task_that_was_waiting_or_queued_fails_and_one_that_was_running_is_followed() {
    let agent = MockAgent::start().await;
    let mut node = alone(&format!("{}max_concurrent = 1", agent.config("mock"))).await;
    let waiting = waiting_task(&node, &agent).await;
    let running = node.agent("mock").submit(message("slow")).await;
    let turn = agent.next_turn().await;
    turn.chunk("begun");
    node.at("").task_when(&running, |task| !output(task).is_empty()).await;
    let queued = node.agent("mock").submit(message("pay")).await;
    back_up(&node).await;
    turn.set("COMPLETED", "done");
    agent.next_turn().await.answer("paid");
    node.at("").submit(answer(&waiting)).await;
    agent.next_turn().await.answer("paid too");
    node.at("").settled(&waiting).await;

    assert_has(restore(&mut node, &[]).await, "Unfinished tasks in the backup: 3.");
    for id in [&waiting, &queued] {
        let task = node.at("").task_when(id, |task| state(task) == "FAILED").await;
        assert_eq!(cause(&task), "unknown-outcome");
        assert_has(reason(&task), "restored from a backup");
    }
    node.at("").error("SendMessage", json!({ "message": answer(&waiting) })).await;
    assert_eq!(state(&node.at("").settled(&running).await), "COMPLETED");
    assert_eq!(agent.heard().len(), 4);
}

#[tokio::test]
async fn unfinished_tasks_go_on_if_the_operator_says_that_nothing_has_run_since() {
    let agent = MockAgent::start().await;
    let mut node = alone(&agent.config("mock")).await;
    let waiting = waiting_task(&node, &agent).await;
    back_up(&node).await;
    restore(&mut node, &["--keep-unfinished"]).await;
    node.at("").submit(answer(&waiting)).await;
    agent.next_turn().await.answer("paid");
    assert_eq!(output(&node.at("").settled(&waiting).await), "paid");
}

#[tokio::test]
async fn a_conversation_that_began_after_the_backup_says_once_that_it_starts_afresh() {
    let agent = MockAgent::start().await;
    let mut node = alone(&agent.config("mock")).await;
    let say = async |node: &Node, context: &Value| {
        let id = node.agent("mock").submit(with(message("hi"), "contextId", context.clone())).await;
        agent.next_turn().await.answer("hello");
        node.at("").settled(&id).await
    };
    let kept = say(&node, &json!("")).await["contextId"].take();
    back_up(&node).await;
    let lost = say(&node, &json!("")).await["contextId"].take();
    restore(&mut node, &[]).await;
    for (context, is_marked) in [(&kept, false), (&lost, true), (&lost, false)] {
        assert_eq!(say(&node, context).await["metadata"]["a2a-mesh/moved"] == true, is_marked);
    }
}
