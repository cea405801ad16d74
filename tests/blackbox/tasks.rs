//! The life of a task, one hop from its agent.

use a2a_mesh_harness::*;

use crate::{ECHO, alone, hop, pair, with};

#[tokio::test]
async fn a_task_takes_several_turns() {
    let (home, worker, agent) = hop("", "").await;
    let caller = home.agent("mock");
    let id = caller.submit(with(message("weather?"), "contextId", "trip")).await;
    let first = agent.next_turn().await;
    let early = json!({ "message": with(message("too early"), "taskId", &*id) });
    assert_eq!(caller.error("SendMessage", early).await.0, -32004);
    first.set("INPUT_REQUIRED", "which city?");
    assert_eq!(reason(&caller.settled(&id).await), "which city?");
    until("the waiting task to hold no actor", async || {
        home.metric(&["active_tasks"]).await == 0.0
    })
    .await;

    let answer = with(message("Oslo"), "taskId", &*id);
    let elsewhere = json!({ "message": with(answer.clone(), "contextId", "other") });
    assert_eq!(caller.error("SendMessage", elsewhere).await.0, -32602);
    let (task, second) = tokio::join!(caller.send(answer.clone()), async {
        let turn = agent.next_turn().await;
        turn.answer("rain");
        turn
    });
    assert_eq!(
        (state(&task), &*output(&task), &task["contextId"]),
        ("COMPLETED", "rain", &json!("trip"))
    );
    assert_eq!(second.message()["taskId"], "agent-task-0");
    assert_eq!(second.message()["contextId"], first.message()["contextId"]);
    let history = |task: &Value| {
        task["history"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it["parts"][0]["text"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(history(&task), ["weather?", "which city?", "Oslo"]);
    assert_eq!(
        history(&caller.result("GetTask", json!({ "id": id, "historyLength": 1 })).await),
        ["Oslo"]
    );
    assert_eq!(
        caller.result("GetTask", json!({ "id": id, "historyLength": 0 })).await.get("history"),
        None
    );

    assert_eq!(caller.error("SendMessage", json!({ "message": answer })).await.0, -32004);
    assert_eq!(caller.error("CancelTask", json!({ "id": id })).await.0, -32002);
    let completed = async |node: &Node| node.metric(&["tasks_total", "completed"]).await;
    let (holder, other) = if crate::SHARES_STORE { (&worker, &home) } else { (&home, &worker) };
    assert_eq!((completed(holder).await, completed(other).await), (1.0, 0.0));
}

#[tokio::test]
async fn a_refusal_is_a_failure_with_its_reason_at_every_hop() {
    let (home, worker, _agent) = hop("", "").await;
    let id = home.agent("mock").ask("refuse").await["id"].as_str().unwrap().to_owned();
    for node in [&home, &worker] {
        let task = node.at("").task(&id).await;
        assert_eq!((state(&task), task.get("artifacts")), ("FAILED", None));
        assert_has(reason(&task), "no invoices today");
    }
    let ran = home.run(&["send", "mock", "refuse"]).await;
    assert_eq!((ran.code, &*ran.stdout), (1, ""));
    assert_has(ran.stderr, "no invoices today");
}

#[tokio::test]
async fn a_task_outlasts_its_callers_wait() {
    let (home, _worker, agent) = hop("tasks.blocking_wait = '100ms'", "").await;
    let task = home.agent("mock").ask("slow").await;
    assert!(["SUBMITTED", "WORKING"].contains(&state(&task)));
    agent.next_turn().await.answer("at last");
    assert_eq!(output(&home.at("").settled(task["id"].as_str().unwrap()).await), "at last");
}

#[tokio::test]
async fn a_late_reply_settles_neither_the_expired_task_nor_the_next() {
    let (home, _worker, agent) = hop("", "deadline = '3s'").await;
    let caller = home.agent("mock");
    let first = caller.submit(with(message("one"), "contextId", "c")).await;
    let hung = agent.next_turn().await;
    let expired = caller.settled(&first).await;
    assert_eq!(
        (state(&expired), &expired["status"]["message"]["metadata"]["a2a-mesh/cause"]),
        ("FAILED", &json!("deadline"))
    );
    until("the agent to be told", async || hung.state() == "CANCELED").await;

    let second = caller.submit(with(message("two"), "contextId", "c")).await;
    let current = agent.next_turn().await;
    hung.answer("for one");
    current.answer("for two");
    assert_eq!(output(&caller.settled(&second).await), "for two");
    assert_eq!(caller.task(&first).await, expired);
}

#[tokio::test]
async fn an_unanswered_question_expires_at_both_ends() {
    let brief = "[tasks]\ninput_wait = '200ms'\nsweep_interval = '50ms'";
    // In a shared store, the worker holds the task.
    let (home, _worker, agent) = hop(brief, if crate::SHARES_STORE { brief } else { "" }).await;
    let id = home.agent("mock").submit(message("hello")).await;
    let turn = agent.next_turn().await;
    turn.set("INPUT_REQUIRED", "well?");
    assert_has(
        reason(&home.at("").task_when(&id, |task| state(task) == "FAILED").await),
        "tasks.input_wait",
    );
    until("the agent to be told", async || turn.state() == "CANCELED").await;
}

#[tokio::test]
async fn cancel_reaches_the_agent_and_tells_the_truth() {
    let (home, _worker, agent) = hop("", "").await;
    let caller = home.agent("mock");
    for waits in [false, true] {
        let id = caller.submit(message("work")).await;
        let turn = agent.next_turn().await;
        if waits {
            turn.set("INPUT_REQUIRED", "well?");
            caller.settled(&id).await;
        }
        assert_eq!(state(&caller.result("CancelTask", json!({ "id": id })).await), "CANCELED");
        until("the agent to be told", async || turn.state() == "CANCELED").await;
    }
    let id = caller.submit(message("stubborn")).await;
    let turn = agent.next_turn().await;
    let (code, why) = caller.error("CancelTask", json!({ "id": id })).await;
    assert_eq!(code, -32002);
    assert_has(why, "too late");
    turn.answer("done anyway");
    assert_eq!(output(&caller.settled(&id).await), "done anyway");
}

#[tokio::test]
async fn a_lone_message_passes_through_unless_a_task_was_shown() {
    let (home, _worker, _agent) = hop("", "").await;
    let caller = home.agent("mock");
    let reply = caller.result("SendMessage", json!({ "message": message("reply") })).await;
    assert_eq!(
        (&reply["message"]["parts"][0]["text"], reply["message"].get("taskId")),
        (&json!("just this"), None)
    );
    let events = caller
        .stream("SendStreamingMessage", json!({ "message": message("reply") }))
        .await
        .rest()
        .await;
    assert_eq!((events.len(), &events[0]["message"]["parts"]), (1, &reply["message"]["parts"]));

    let task = caller.settled(&caller.submit(message("reply")).await).await;
    assert_eq!((state(&task), reason(&task)), ("COMPLETED", "just this"));
}

#[tokio::test]
async fn numbers_keep_their_digits_across_a_hop() {
    let (home, _worker) = pair("", ECHO, "echo").await;
    let data =
        r#"{"rev":3,"id":9007199254740993,"huge":123456789012345678901234567890,"exact":1.10}"#;
    let body = format!(
        r#"{{"message":{{"messageId":"m","role":"ROLE_USER","parts":[{{"data":{data}}}],"metadata":{data}}}}}"#
    );
    let reply = home.agent("echo").post("/a2a/rest/message:send", body).await;
    // The artifact, and the part and metadata in the history.
    assert_eq!(reply.text.matches(data).count(), 3, "{reply:?}");
}

#[tokio::test]
async fn ended_tasks_are_deleted_after_their_time_to_live() {
    let settings = "tasks = { ttl = '200ms', sweep_interval = '50ms' }\n";
    let node = alone(&format!("{settings}{ECHO}{}", command_agent("wait", "sleep 600"))).await;
    let running = node.agent("wait").submit(message("")).await;
    let ended = json!({ "id": node.at("").ask("hello").await["id"] });
    until("the task to go", async || {
        node.at("").rpc("GetTask", ended.clone()).await.json()["error"]["code"] == -32001
    })
    .await;
    assert_eq!(
        state(&node.at("").result("CancelTask", json!({ "id": running })).await),
        "CANCELED"
    );
}

#[tokio::test]
async fn an_agent_runs_and_queues_only_so_much() {
    let agent = MockAgent::start().await;
    let node = alone(&(agent.config("mock") + "max_concurrent = 1\nmax_queued = 1")).await;
    let caller = node.at("");
    caller.submit(message("running")).await;
    let queued = caller.submit(message("queued")).await;
    let refused = caller.rpc("SendMessage", json!({ "message": message("refused") })).await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, "1"));
    assert_has(refused.text, "max_queued");
    let running = agent.next_turn().await;
    assert_eq!(state(&caller.task(&queued).await), "SUBMITTED");
    running.answer("done");
    assert_eq!(agent.next_turn().await.text(), "queued");
}

#[tokio::test]
async fn a_node_holds_only_so_many_tasks_of_so_many_bytes() {
    let agent = MockAgent::start().await;
    let node = alone(&format!(
        "limits = {{ max_active_tasks = 1, max_task_size = '2KiB' }}\n{}",
        agent.config("mock")
    ))
    .await;
    let id = node.at("").submit(message("first")).await;
    assert_has(
        node.at("").error("SendMessage", json!({ "message": message("second") })).await.1,
        "limits.max_active_tasks",
    );
    let turn = agent.next_turn().await;
    turn.chunk(&"x".repeat(3000));
    assert_has(reason(&node.at("").settled(&id).await), "limits.max_task_size");
    until("the agent to be told", async || turn.state() == "CANCELED").await;
}
