//! The tasks of a node that dies, freezes or stops go on at the others.

use a2a_mesh_harness::*;
use rustix::process::Signal;

use crate::connecting::refusal;
use crate::{core, edge, node, with};

/// The first runs the agent's turn, and has a conversation with it. The second could.
async fn running_at_first(agent: &MockAgent, settings: &str) -> (Node, Node, String, Turn) {
    let settings = format!(
        "outbound.webhooks = ['127.0.0.1']\n{settings}\n{}max_concurrent = 1\npoll_interval = '50ms'",
        agent.config("mock")
    );
    let first = core("first", &settings).await;
    let id = first.agent("mock").submit(message("running")).await;
    let turn = agent.next_turn().await;
    turn.chunk("before, ");
    first.at("").task_when(&id, |task| !output(task).is_empty()).await;
    (first, core("second", &settings).await, id, turn)
}

#[tokio::test]
async fn a_running_turn_its_stream_and_its_pushes_outlast_their_node() {
    let (agent, hooks) = (MockAgent::start().await, Server::start(|_| ()).await);
    let (first, second, id, turn) = running_at_first(&agent, "").await;
    let there = second.at("");
    there
        .result("CreateTaskPushNotificationConfig", json!({ "taskId": id, "url": hooks.url() }))
        .await;
    let mut stream = there.stream("SubscribeToTask", json!({ "id": id })).await;
    assert_eq!(output(&stream.next().await.unwrap()["task"]), "before, ");
    turn.chunk("during, ");
    assert_eq!(stream.chunk().await.unwrap(), "during, ");
    drop(first);
    turn.answer("after");
    assert_eq!(stream.chunk().await.unwrap(), "after");
    assert_eq!(state(&stream.rest().await.last().unwrap()["statusUpdate"]), "COMPLETED");
    hooks.receives(|it| it.body.to_string().contains("COMPLETED")).await;
    assert_eq!(
        (&*output(&there.task(&id).await), agent.heard().len()),
        ("before, during, after", 1)
    );
    assert_eq!(second.metric(&["takeovers_total"]).await, 1.0);
}

#[tokio::test]
async fn a_node_that_stops_hands_its_tasks_on_before_it_exits() {
    let agent = MockAgent::start().await;
    let (mut first, second, id, turn) =
        running_at_first(&agent, "node.shutdown_timeout = '1ms'").await;
    first.stop().await;
    assert_eq!(second.admin().get(&format!("/api/tasks/{id}")).await.json()["home"], "second");
    turn.set("INPUT_REQUIRED", "sure?");
    second.at("").settled(&id).await;
    second.at("").submit(with(message("yes"), "taskId", &*id)).await;
    assert_eq!(agent.next_turn().await.message()["taskId"], "agent-task-0");
}

#[tokio::test]
async fn a_node_that_wakes_writes_and_starts_nothing_and_still_serves_its_reader() {
    let agent = MockAgent::start().await;
    let settings = agent.config("mock") + "max_concurrent = 1\npoll_interval = '50ms'";
    let first = core("first", &settings).await;
    let running = first.agent("mock").submit(message("running")).await;
    let turn = agent.next_turn().await;
    first.at("").task_when(&running, |task| state(task) == "WORKING").await;
    let mut stream = first
        .agent("mock")
        .stream("SendStreamingMessage", json!({ "message": message("queued") }))
        .await;
    let queued = stream.next().await.unwrap()["task"]["id"].as_str().unwrap().to_owned();
    let second = core("second", &settings).await;
    first.signal(Signal::STOP);
    turn.answer("one");
    agent.next_turn().await.answer("two");
    let ended = [second.at("").settled(&running).await, second.at("").settled(&queued).await];

    first.signal(Signal::CONT);
    assert_eq!(stream.chunk().await.unwrap(), "two");
    until("it to let go", async || first.metric(&["active_tasks"]).await == 0.0).await;
    assert_eq!([first.at("").task(&running).await, first.at("").task(&queued).await], ended);
    assert_eq!(agent.heard(), ["running", "queued"]);
    until("its new lease", async || first.metric(&["leases_lost_total"]).await == 1.0).await;
    assert_eq!(first.metric(&["actor_restarts_total"]).await, 0.0);
}

#[tokio::test]
async fn a_turn_waits_for_a_node_with_its_agent_and_goes_to_no_other_of_that_name() {
    let (agent, namesake) = (MockAgent::start().await, MockAgent::start().await);
    let first = core("first", &agent.config("mock")).await;
    let id = first.agent("mock").submit(message("running")).await;
    let turn = agent.next_turn().await;
    first.at("").task_when(&id, |task| state(task) == "WORKING").await;
    let other = core("other", &namesake.config("mock")).await;
    drop(first);
    let waiting = other.at("").task_when(&id, |task| cause(task) == "waiting").await;
    assert_has(reason(&waiting), "at the same URL");
    assert_eq!(other.metric(&["stranded_tasks"]).await, 1.0);
    turn.answer("done");
    let _new = core("new", &agent.config("mock")).await;
    assert_eq!(output(&other.at("").settled(&id).await), "done");
    assert!(namesake.server.received().iter().all(|it| it.method == "GET"));
}

#[tokio::test]
async fn a_private_agents_queued_turn_goes_to_no_shared_agent_of_its_name() {
    let script =
        |name| command_agent("work", &format!("[ \"$(cat)\" = hold ] && sleep 600; printf {name}"));
    let private = script("private") + "share = false\nmax_concurrent = 1";
    let mut first = core("first", &format!("node.shutdown_timeout = '1ms'\n{private}")).await;
    let other = core("other", &script("shared")).await;
    let held = first.agent("work").submit(message("hold")).await;
    first.at("").task_when(&held, |task| state(task) == "WORKING").await;
    let queued = first.agent("work").submit(message("")).await;
    first.stop().await;
    assert_eq!(cause(&other.at("").settled(&held).await), "unknown-outcome");
    other.at("").task_when(&queued, |task| cause(task) == "waiting").await;
    let _new = core("new", &private).await;
    assert_eq!(output(&other.at("").settled(&queued).await), "private");
}

#[tokio::test]
async fn a_conversation_goes_on_at_once_at_a_node_with_the_same_agent() {
    let agent = MockAgent::start().await;
    let (mut first, second, id, turn) =
        running_at_first(&agent, "routing.sticky_wait = '1h'").await;
    turn.answer("");
    let context = first.at("").settled(&id).await["contextId"].clone();
    first.stop().await;
    let next = second.agent("mock").submit(with(message("more"), "contextId", context)).await;
    let turn = agent.next_turn().await;
    assert_eq!(turn.message()["contextId"], "context-of-agent-task-0");
    turn.answer("");
    assert!(!second.at("").settled(&next).await.to_string().contains("moved"));
}

#[tokio::test]
async fn a_turn_at_a_box_is_followed_and_answered_by_its_new_home() {
    let agent = MockAgent::start().await;
    let (first, second) = (core("first", "").await, core("second", "").await);
    let _edge =
        edge(&second.invite(&["--name", "box", "--agents", "mock"]).await, &agent.config("mock"))
            .await;
    first.sees("mock", 1).await;
    let id = first.agent("mock").submit(message("pay?")).await;
    let turn = agent.next_turn().await;
    drop(first);
    turn.set("INPUT_REQUIRED", "sure?");
    assert_eq!(reason(&second.at("").settled(&id).await), "sure?");
    second.at("").submit(with(message("yes"), "taskId", &*id)).await;
    agent.next_turn().await.answer("paid");
    assert_eq!((&*output(&second.at("").settled(&id).await), agent.heard().len()), ("paid", 2));
}

#[tokio::test]
async fn a_boxs_own_task_follows_its_worker_to_the_node_that_takes_over() {
    let agent = MockAgent::start().await;
    let settings = agent.config("mock") + "allow = ['box/*']\npoll_interval = '50ms'";
    let first = core("first", &settings).await;
    let edge = edge(&first.invite(&["--name", "box"]).await, "").await;
    edge.sees("mock", 1).await;
    let id = edge.agent("mock").submit(message("pay?")).await;
    let turn = agent.next_turn().await;
    edge.at("").task_when(&id, |task| state(task) == "WORKING").await;
    let mut second = core("second", &settings).await;
    edge.sees("mock", 2).await;
    drop(first);
    turn.set("INPUT_REQUIRED", "sure?");
    assert_eq!(reason(&edge.at("").settled(&id).await), "sure?");

    let _third = core("third", &settings).await;
    edge.sees("mock", 2).await;
    second.stop().await;
    edge.at("").submit(with(message("yes"), "taskId", &*id)).await;
    agent.next_turn().await.answer("paid");
    assert_eq!((&*output(&edge.at("").settled(&id).await), agent.heard().len()), ("paid", 2));
}

#[tokio::test]
async fn a_boxs_own_turn_outlasts_two_workers() {
    let agent = MockAgent::start().await;
    let settings = agent.config("mock") + "allow = ['box/*']\npoll_interval = '50ms'";
    let mut worker = core("first", &settings).await;
    let edge = edge(&worker.invite(&["--name", "box"]).await, "").await;
    edge.sees("mock", 1).await;
    let id = edge.agent("mock").submit(message("count")).await;
    let turn = agent.next_turn().await;
    for (chunk, next) in [("one, ", "second"), ("two, ", "third")] {
        turn.chunk(chunk);
        edge.at("").task_when(&id, |task| output(task).ends_with(chunk)).await;
        let successor = core(next, &settings).await;
        until("the successor", async || edge.peer(next).await["state"] == "alive").await;
        drop(std::mem::replace(&mut worker, successor));
    }
    turn.answer("three");
    let task = edge.at("").settled(&id).await;
    assert_eq!((&*output(&task), agent.heard().len()), ("one, two, three", 1));
}

#[tokio::test]
async fn a_cancel_waits_for_the_new_holder() {
    let agent = MockAgent::start().await;
    let (first, second, id, turn) = running_at_first(&agent, "").await;
    drop(first);
    let cancel = async || second.at("").rpc("CancelTask", json!({ "id": id })).await;
    until("the cancel", async || cancel().await.status != 503).await;
    assert_eq!((state(&second.at("").task(&id).await), &*turn.state()), ("CANCELED", "CANCELED"));
}

#[tokio::test]
async fn a_copy_of_a_running_node_and_a_node_of_another_mesh_are_refused() {
    let first = core("first", "").await;
    let twin = node("twin").joining(&[]);
    std::fs::create_dir(twin.path("data")).unwrap();
    std::fs::copy(first.path("data/node.key"), twin.path("data/node.key")).unwrap();
    assert_has(twin.run(&["run"]).await.stderr, "another node runs with this one's key");
    assert_has(refusal(&node("stranger")).await, "another mesh is using the database");
}

/// The first holds a task that waits for input, and the second could.
async fn asking_at_first(agent: &MockAgent) -> (Node, Node, String) {
    let (first, second, id, turn) = running_at_first(agent, "").await;
    turn.set("INPUT_REQUIRED", "sure?");
    second.at("").settled(&id).await;
    (first, second, id)
}

#[tokio::test]
async fn a_node_that_is_stopping_gives_up_its_waiting_tasks_while_its_turns_go_on() {
    let agent = MockAgent::start().await;
    let (first, second, id) = asking_at_first(&agent).await;
    let long =
        with(message("long"), "contextId", second.at("").task(&id).await["contextId"].take());
    first.agent("mock").submit(long).await;
    let long = agent.next_turn().await;
    first.signal(Signal::TERM);
    until("it to drain", async || first.admin().get("/readyz").await.status == 503).await;
    let answer = json!({ "message": with(message("yes"), "taskId", &*id), "configuration": { "returnImmediately": true } });
    until("the answer", async || {
        second.at("").rpc("SendMessage", answer.clone()).await.status == 200
    })
    .await;
    assert_eq!(first.admin().get("/healthz").await.status, 200);
    long.answer("done");
    assert_eq!(agent.next_turn().await.message()["taskId"], "agent-task-0");
}

#[tokio::test]
async fn an_answer_that_a_frozen_holder_never_stored_goes_to_the_next() {
    let agent = MockAgent::start().await;
    let (first, second, id) = asking_at_first(&agent).await;
    first.signal(Signal::STOP);
    second.at("").submit(with(message("yes"), "taskId", &*id)).await;
    first.signal(Signal::CONT);
    agent.next_turn().await.answer("done");
    assert_eq!(state(&first.at("").settled(&id).await), "COMPLETED");
    assert_eq!(agent.heard(), ["running", "yes"]);
}
