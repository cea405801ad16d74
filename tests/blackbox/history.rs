//! A task has one history, whichever of its nodes is asked.

use a2a_mesh_harness::*;

use crate::invited as edge;
use crate::restores::{answer, waiting_task};
use crate::{back_up, hop, node, restore, with};

const CONFLICT: i64 = -32044;

fn texts(task: &Value) -> Vec<&str> {
    let history = task["history"].as_array().unwrap().iter();
    history.map(|it| it["parts"][0]["text"].as_str().unwrap()).collect()
}

/// The home has stored the answer "yes" under the key `k`, and has died. The worker never had it.
async fn after_a_lost_hand_over() -> (Node, Node, MockAgent, String) {
    let (mut home, mut worker, agent) = hop("", "").await;
    let id = waiting_task(&home, &agent).await;
    worker.stop().await;
    until("the goodbye", async || home.peer("worker").await["state"] == "left").await;
    let answer = with(with(message("yes"), "taskId", &*id), "messageId", "at-the-home");
    home.at("").header("idempotency-key", "k").submit(answer).await;
    let held = home.at("").task(&id).await;
    assert_eq!((state(&held), cause(&held)), ("SUBMITTED", "waiting"));
    assert_eq!(texts(&held), ["pay?", "sure?", "yes"]);
    home.kill();
    worker.start().await;
    (home, worker, agent, id)
}

#[tokio::test]
async fn an_answer_that_is_repeated_at_the_worker_is_the_homes_own() {
    let (mut home, worker, agent, id) = after_a_lost_hand_over().await;
    let repeat = async |node: &Node| {
        node.at("").header("idempotency-key", "k").send(with(message("yes"), "taskId", &*id)).await
    };
    let (seen, ()) =
        tokio::join!(repeat(&worker), async { agent.next_turn().await.answer("paid") });
    assert_eq!((state(&seen), &*output(&seen)), ("COMPLETED", "paid"));
    home.start().await;
    assert_eq!(home.at("").settled(&id).await, seen);
    assert_eq!((repeat(&home).await, agent.heard().len()), (seen, 2));
}

#[tokio::test]
async fn another_answer_at_the_worker_stands_and_the_homes_is_reported_as_not_taken() {
    let (mut home, worker, agent, id) = after_a_lost_hand_over().await;
    worker.at("").submit(with(message("no"), "taskId", &*id)).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "why not?");
    worker.at("").settled(&id).await;
    home.start().await;
    let task = home.at("").settled(&id).await;
    assert_eq!((reason(&task), texts(&task)), ("why not?", vec!["pay?", "sure?", "no"]));
    assert_eq!(task["metadata"]["a2a-mesh/not-taken"], json!(["at-the-home"]));

    let again = json!({ "message": with(message("yes"), "taskId", &*id) });
    let (code, why) =
        worker.at("").header("idempotency-key", "k").error("SendMessage", again).await;
    assert_eq!((code, why.contains("was not taken")), (CONFLICT, true), "{why}");
    assert_eq!(agent.heard(), ["pay?", "no"]);
}

#[tokio::test]
async fn an_answers_key_serves_for_that_answer_alone() {
    let (home, worker, agent) = hop("", "").await;
    let id = waiting_task(&home, &agent).await;
    let keyed = |node: &Node| node.at("").header("idempotency-key", "k");
    keyed(&home).submit(with(message("yes"), "taskId", &*id)).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "really?");
    home.at("").settled(&id).await;
    let other = json!({ "message": with(message("no"), "taskId", &*id) });
    assert_eq!(keyed(&worker).error("SendMessage", other).await.0, CONFLICT);
    assert_eq!(reason(&home.at("").task(&id).await), "really?");
}

#[tokio::test]
async fn a_box_is_believed_about_a_task_that_it_was_handed_and_about_no_other() {
    let other = node("other").joining(&[]).started().await;
    let mut home = node("home").joining(&[&other]).started().await;
    let token = other.invite(&["--name", "box", "--agents", "till"]).await;
    let mut till = edge(&token, &command_agent("till", "printf paid")).started().await;
    home.sees("till", 1).await;
    let handed = home.agent("till").ask("").await;
    till.stop().await;
    until("the goodbye", async || home.peer("box").await["state"] == "left").await;
    // Its id names the box, which is the only replica.
    let waiting = home.agent("till").submit(message("")).await;
    home.stop().await;

    let get = async |id: &Value| other.at("").rpc("GetTask", json!({ "id": id })).await;
    till.start().await;
    other.sees("till", 1).await;
    assert_eq!(get(&handed["id"]).await.json()["result"], handed);

    // Its thief gives it all of the home's tasks.
    till.stop().await;
    std::fs::copy(home.path("data/tasks.db"), till.path("data/tasks.db")).unwrap();
    till.start().await;
    other.sees("till", 1).await;
    assert_eq!([get(&json!(waiting)).await.status, get(&handed["id"]).await.status], [503; 2]);
}

#[tokio::test]
async fn a_turn_that_its_home_may_still_take_back_is_not_shown_by_its_worker() {
    let (mut home, worker, agent) = hop("", "idempotent = true").await;
    let settled = home.agent("mock").submit(message("first")).await;
    agent.next_turn().await.answer("done");
    let settled = home.at("").settled(&settled).await;
    let open = home.agent("mock").submit(message("second")).await;
    let turn = agent.next_turn().await;
    home.stop().await;
    turn.answer("done too");
    assert_eq!(worker.at("").task(settled["id"].as_str().unwrap()).await, settled);
    assert_eq!(worker.at("").rpc("GetTask", json!({ "id": open })).await.status, 503);
    home.start().await;
    assert_eq!(output(&home.at("").settled(&open).await), "done too");
}

#[tokio::test]
async fn tasks_that_homes_accepted_for_a_sleeping_agent_all_run_when_it_wakes() {
    let agent = command_agent("job", "printf done") + "max_concurrent = 1\nmax_queued = 3\n";
    let mut sleeper = node("sleeper").joining(&[]).with(&agent).started().await;
    let mut homes = Vec::new();
    for name in ["a", "b", "c"] {
        homes.push(node(name).joining(&[&sleeper]).started().await);
    }
    sleeper.stop().await;
    let mut held = Vec::new();
    for home in &homes {
        until("the goodbye", async || home.peer("sleeper").await["state"] == "left").await;
        for _ in 0..4 {
            held.push((home, home.agent("job").submit(message("")).await));
        }
    }
    sleeper.start().await;
    for (home, id) in held {
        assert_eq!(output(&home.at("").settled(&id).await), "done");
    }
}

#[tokio::test]
async fn a_list_has_every_homes_tasks_or_names_the_home_that_it_lacks() {
    let (mut home, worker, agent) = hop("", "").await;
    let id = waiting_task(&home, &agent).await;
    for base in ["", "/agents/mock"] {
        let page = worker.at(base).result("ListTasks", json!({})).await;
        assert_eq!((&page["tasks"][0]["id"], &page["totalSize"]), (&json!(id), &json!(1)));
    }
    home.stop().await;
    let refusal = worker.at("").rpc("ListTasks", json!({})).await;
    assert_eq!(refusal.status, 503);
    assert_has(refusal.json(), "out of reach: home");
}

#[tokio::test]
async fn an_end_that_the_worker_has_shown_is_not_taken_back_by_the_home() {
    let (mut home, mut worker, agent) = hop("", "").await;
    let third = node("third").joining(&[&home, &worker]).started().await;
    let id = home.agent("mock").submit(message("pay")).await;
    let turn = agent.next_turn().await;
    third.at("").task_when(&id, |task| state(task) == "WORKING").await;
    home.kill();
    turn.answer("paid");
    let get = async |node: &Node| node.at("").rpc("GetTask", json!({ "id": id })).await;
    until("the end", async || get(&third).await.text.contains("COMPLETED")).await;
    let seen = third.at("").task(&id).await;
    worker.stop().await;
    home.start().await;
    assert_has(get(&home).await.text, "may have ended at its worker");
    worker.start().await;
    let shown =
        eventually("the worker", async || Some(get(&home).await).filter(|it| it.status == 200))
            .await;
    assert_eq!(shown.json()["result"], seen);
}

#[tokio::test]
async fn an_end_that_is_lost_with_its_box_is_unavailable_until_the_box_is_forgotten() {
    let agent = MockAgent::start().await;
    let other = node("other").joining(&[]).started().await;
    let mut home = node("home").joining(&[&other]).started().await;
    let token = other.invite(&["--name", "box", "--agents", "mock"]).await;
    let mut worker = edge(&token, &agent.config("mock")).started().await;
    home.sees("mock", 1).await;
    let id = home.agent("mock").submit(message("pay")).await;
    let turn = agent.next_turn().await;
    let get = async |node: &Node| node.at("").rpc("GetTask", json!({ "id": id })).await.text;
    turn.chunk("pa");
    home.at("").task_when(&id, |task| !output(task).is_empty()).await;
    home.kill();
    turn.answer("id");
    until("the end", async || get(&other).await.contains("COMPLETED")).await;
    worker.stop().await;
    home.start().await;

    let doubt = format!("task {id} may have ended at its worker");
    assert_has(get(&home).await, &doubt);
    until("a list that gives the cause", async || {
        let list = other.at("").rpc("ListTasks", json!({})).await;
        assert_eq!(list.status, 503);
        list.text.contains(&format!("the tasks of home, which says: {doubt}"))
    })
    .await;
    until("the goodbye", async || other.peer("box").await["state"] == "left").await;
    assert_eq!(other.run(&["forget", "box"]).await.code, 0);
    until("the home's end", async || get(&home).await.contains("the outcome is unknown")).await;
    assert_eq!(other.at("").result("ListTasks", json!({})).await["totalSize"], 1);
}

#[tokio::test]
async fn a_get_leaves_a_frozen_home_while_its_connection_is_still_open() {
    let (home, worker, agent) = hop("", "[mesh]\nsuspect_timeout = '1h'").await;
    let id = home.agent("mock").submit(message("pay")).await;
    agent.next_turn().await.answer("paid");
    let task = home.at("").settled(&id).await;
    home.signal(rustix::process::Signal::STOP);
    assert_eq!(worker.at("").task(&id).await, task);
    assert!(worker.metric(&["connections", "direct"]).await > 0.0);
}

#[tokio::test]
async fn a_turn_that_its_worker_may_have_run_and_deleted_has_an_unknown_outcome() {
    let short = "[tasks]\ndeadline = '3s'\ngrace = '1ms'\nttl = '1s'\nsweep_interval = '100ms'\n";
    let (mut home, worker, agent) = hop("", &format!("max_concurrent = 1\n{short}")).await;
    worker.agent("mock").submit(message("ahead")).await;
    let ahead = agent.next_turn().await;
    let id = home.agent("mock").submit(message("pay")).await;
    until("the hand-over", async || worker.metric(&["agent_turns", "queued"]).await == 1.0).await;
    home.kill();
    ahead.answer("");
    let stored = async || worker.admin().get(&format!("/api/tasks/{id}")).await.status == 200;
    until("the worker to delete its copy", async || !stored().await).await;
    home.start().await;
    assert_eq!(cause(&home.at("").settled(&id).await), "unknown-outcome");
}

#[tokio::test]
async fn a_worker_that_lost_its_store_is_not_given_the_turn_again() {
    let (home, mut worker, agent) = hop("", "").await;
    let id = home.agent("mock").submit(message("once")).await;
    home.at("").task_when(&id, |task| state(task) == "WORKING").await;
    worker.kill();
    for file in ["tasks.db", "tasks.db-wal", "tasks.db-shm"] {
        std::fs::remove_file(worker.path("data").join(file)).unwrap();
    }
    worker.run(&["run", "--accept-lost-tasks", "--stop-with-stdin"]).await;
    worker.start().await;
    assert_has(reason(&home.at("").settled(&id).await), "the outcome is unknown");
    assert_eq!(agent.heard(), ["once"]);
}

#[tokio::test]
async fn the_home_gives_up_on_a_vanished_worker_after_the_deadline_and_grace() {
    let (home, mut worker, _agent) = hop("tasks.grace = '100ms'", "[tasks]\ndeadline = '3s'").await;
    let id = home.agent("mock").submit(message("hello")).await;
    home.at("").task_when(&id, |task| state(task) == "WORKING").await;
    worker.kill();
    let task = home.at("").settled(&id).await;
    assert_has(reason(&task), "the worker out of reach");
    // By the node's own clock, and far from the default grace of 30 s.
    let minted = i64::from_str_radix(&id[..12], 16).unwrap();
    let ended: jiff::Timestamp = task["status"]["timestamp"].as_str().unwrap().parse().unwrap();
    assert!((3_100..30_000).contains(&(ended.as_millisecond() - minted)));
}

#[tokio::test]
async fn a_home_takes_no_more_from_a_worker_than_its_own_limit() {
    let (home, _worker, agent) = hop("limits.max_task_size = '2KiB'", "").await;
    let id = home.agent("mock").submit(message("go")).await;
    agent.next_turn().await.answer(&"x".repeat(3000));
    assert_has(reason(&home.at("").settled(&id).await), "limits.max_task_size");
}

#[tokio::test]
async fn a_worker_that_was_restored_reopens_no_task() {
    let (mut home, mut worker, agent) = hop("", "").await;
    let answered = waiting_task(&home, &agent).await;
    let behind_its_home = waiting_task(&home, &agent).await;
    let ended = home.agent("mock").submit(message("early")).await;
    agent.next_turn().await.answer("done");
    let ended = home.at("").settled(&ended).await;
    back_up(&worker).await;
    home.at("").submit(answer(&answered)).await;
    agent.next_turn().await.answer("paid");
    let paid = home.at("").settled(&answered).await;
    home.stop().await;
    worker.at("").submit(answer(&behind_its_home)).await;
    agent.next_turn().await.answer("paid too");
    restore(&mut worker, &[]).await;

    for (method, params) in [
        ("GetTask", json!({ "id": answered })),
        ("SendMessage", json!({ "message": answer(&answered) })),
    ] {
        assert_eq!(worker.at("").rpc(method, params).await.status, 503, "{method}");
    }
    assert_eq!(worker.at("").task(ended["id"].as_str().unwrap()).await, ended);
    home.start().await;
    home.sees("mock", 1).await;
    assert_eq!(worker.at("").task(&answered).await, paid);
    home.at("").rpc("SendMessage", json!({ "message": answer(&behind_its_home) })).await;
    let unknown = home.at("").task_when(&behind_its_home, |task| state(task) == "FAILED").await;
    assert_eq!((cause(&unknown), agent.heard().len()), ("unknown-outcome", 5));
}

#[tokio::test]
async fn a_restored_home_follows_the_turn_that_it_handed_over_after_its_backup() {
    let (mut home, mut worker, agent) = hop("", "").await;
    worker.stop().await;
    let id = home.agent("mock").submit(message("pay")).await;
    back_up(&home).await;
    worker.start().await;
    agent.next_turn().await.answer("paid");
    let paid = home.at("").settled(&id).await;
    restore(&mut home, &[]).await;
    assert_eq!((home.at("").settled(&id).await, agent.heard().len()), (paid, 1));
}

#[tokio::test]
async fn a_turn_that_was_queued_at_a_worker_is_not_handed_to_its_older_backup() {
    let (mut home, mut worker, agent) = hop("", "max_concurrent = 1").await;
    back_up(&worker).await;
    home.agent("mock").submit(message("ahead")).await;
    let ahead = agent.next_turn().await;
    let id = home.agent("mock").submit(message("pay")).await;
    until("the hand-over", async || worker.metric(&["active_tasks"]).await == 2.0).await;
    home.kill();
    ahead.answer("done");
    agent.next_turn().await.answer("paid");
    restore(&mut worker, &[]).await;
    home.start().await;
    let task = home.at("").settled(&id).await;
    assert_eq!((cause(&task), agent.heard().len()), ("unknown-outcome", 2));
}

#[tokio::test]
async fn a_home_learns_unasked_that_its_restored_worker_has_failed_or_lost_a_waiting_task() {
    let (home, mut worker, agent) = hop("", "").await;
    waiting_task(&home, &agent).await;
    back_up(&worker).await;
    waiting_task(&home, &agent).await;
    restore(&mut worker, &[]).await;
    until("the failures", async || home.metric(&["tasks_total", "failed"]).await == 2.0).await;
}
