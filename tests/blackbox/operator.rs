//! An operator finds, reads and cancels any task from any core node. It runs on both stores.

use a2a_mesh_harness::*;
use serde_json::from_str;

use crate::{CALLERS, ECHO, SHARES_STORE, invited, node};

const HASTY: &str = "tasks.silent_after = '1s'";

async fn core(name: &str, seeds: &[&Node], settings: &str) -> Node {
    node(name).joining(seeds).with(HASTY).with(settings).started().await
}

async fn tasks(at: &Node, flags: &[&str]) -> Vec<Value> {
    let ran = at.run(&[&["tasks", "--json"], flags].concat()).await;
    from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
}

async fn texts(at: &Node, flags: &[&str]) -> String {
    Vec::from_iter(tasks(at, flags).await.iter().map(|it| it["text"].as_str().unwrap())).join(" ")
}

async fn shown(at: &Node, id: &str) -> Value {
    at.run(&["tasks", id, "--json"]).await.json()
}

fn admin(node: &Node) -> Caller {
    node.admin().token(&std::fs::read_to_string(node.path("data/admin.token")).unwrap())
}

#[tokio::test]
async fn every_filter_finds_its_tasks_at_any_node_and_an_unknown_one_is_an_error() {
    let first = core("first", &[], &format!("{CALLERS}{ECHO}")).await;
    let second =
        core("second", &[&first], &format!("{CALLERS}{}", command_agent("bad", "exit 1"))).await;
    let third = core("third", &[&first], "").await;
    let till = command_agent("till", "cat");
    let edge =
        invited(&first.invite(&["--name", "box", "--agents", "till"]).await, &till).started().await;
    for (node, agent) in [(&first, "bad"), (&second, "till"), (&third, "till"), (&third, "bad")] {
        node.sees(agent, 1).await;
    }
    let in_talk = json!({ "messageId": "t", "contextId": "talk", "role": "ROLE_USER", "parts": [{ "text": "c" }] });
    let a = first.agent("echo").token("token-1").ask("a").await;
    first.agent("bad").token("token-2").ask("b").await;
    second.agent("till").token("token-1").send(in_talk).await;
    edge.agent("till").ask("d").await;

    let cases: [(&[&str], &str); 13] = [
        (&[], "d c b a"),
        (&["--state", "failed,rejected"], "b"),
        (&["--state", "unfinished"], ""),
        (&["--agent", "till"], "d c"),
        (&["--caller", "one"], "c a"),
        (&["--caller", "box/anonymous"], "d"),
        (&["--node", "second"], "c b"),
        (&["--node", "box", "--state", "completed"], "d c"),
        (&["--context", "talk"], "c"),
        (&["--context", a["contextId"].as_str().unwrap()], "a"),
        (&["--older-than", "1h"], ""),
        (&["--newer-than", "1h", "--older-than", "0s"], "d c b a"),
        (&["--newer-than", "0s"], ""),
    ];
    for (flags, expected) in cases {
        assert_eq!(texts(&third, flags).await, expected, "{flags:?}");
    }
    assert_eq!(texts(&edge, &[]).await, "d c");
    let page = third.run(&["tasks", "-n", "2"]).await;
    assert_eq!(
        texts(&third, &["--before", page.stderr.trim().rsplit(' ').next().unwrap()]).await,
        "b a"
    );

    assert_has(third.run(&["tasks", "--state", "stuk"]).await.stderr, "there is no state \"stuk\"");
    assert_has(third.run(&["tasks", "--node", "nobody"]).await.stderr, "no node named nobody");
    let unknown = admin(&third).get("/api/tasks?status=failed").await;
    assert_eq!(unknown.status, 400);
    assert_has(&unknown.json()["error"], "unknown field `status`");
    assert_eq!(
        third.admin().get("/api/tasks?agent=till&limit=1").await.status,
        401,
        "a box's task needs the token"
    );
    let counts = third.admin().get("/api/counts").await.json();
    let count = |agent, state, tasks| json!({ "agent": agent, "state": state, "tasks": tasks });
    assert_eq!(
        counts["tasks"],
        json!([
            count("bad", "failed", 1),
            count("echo", "completed", 1),
            count("till", "completed", 2)
        ])
    );

    drop(edge);
    let lacking = third.run(&["tasks"]).await;
    assert_has(lacking.stderr, "did not answer: box");
    assert_eq!(lacking.stdout.lines().count(), 4);
}

#[tokio::test]
async fn a_task_says_why_it_waits_and_the_operator_cancels_it_by_name() {
    let operators = "admin.operators = [{ name = 'alice', token = 'alices-token' }]";
    let hung = command_agent("hung", "sleep 100") + "max_concurrent = 1\nallow = ['*', 'b*/*']\n";
    let worker = core("worker", &[], &hung).await;
    let home = core("home", &[&worker], "").await;
    let mut seat = core("seat", &[&worker], operators).await;
    let mock = MockAgent::start().await;
    let token = worker.invite(&["--name", "doomed", "--agents", "mock"]).await;
    let mut doomed = invited(&token, &mock.config("mock")).started().await;
    let edge = invited(&worker.invite(&["--name", "box"]).await, HASTY).started().await;
    for (node, agent) in [(&home, "hung"), (&home, "mock"), (&edge, "hung")] {
        node.sees(agent, 1).await;
    }
    let silent = home.agent("hung").submit(message("silent")).await;
    home.at("").task_when(&silent, |task| state(task) == "WORKING").await;
    let queued = home.agent("hung").submit(message("queued")).await;
    until("the queue", async || worker.metric(&["agent_turns", "queued"]).await == 1.0).await;
    let edges = edge.agent("hung").submit(message("an edge caller's")).await;
    let lost = home.agent("mock").submit(message("lost")).await;
    home.at("").task_when(&lost, |task| state(task) == "WORKING").await;
    doomed.kill();
    home.sees("mock", 0).await;
    let unplaced = home.agent("mock").submit(message("unplaced")).await;

    until("all to be stuck", async || tasks(&seat, &["--stuck"]).await.len() == 5).await;
    let expected = [
        (&silent, "agent-silent", "agent hung says nothing"),
        (&queued, "queued", "queued behind 1 at worker"),
        (&edges, "queued", "queued behind 2 at worker"),
        (&lost, "worker-down", "its worker doomed is down"),
        (&unplaced, "no-replica", "no replica of agent mock is available"),
    ];
    for (id, reason, text) in expected {
        let waiting = shown(&seat, id).await["waiting"].take();
        assert_eq!([&waiting["reason"], &waiting["text"]], [reason, text]);
    }
    until("the gauges", async || {
        let at_worker = worker.metric(&["stuck_tasks", "hung"]).await;
        (at_worker, home.metric(&["stuck_tasks"]).await) == (3.0, 2.0)
            && (SHARES_STORE
                || home.metric(&["stuck_elsewhere_seconds", "agent-silent"]).await > 0.0)
    })
    .await;

    assert_has(seat.run(&["tasks", "--cancel"]).await.stderr, "say which tasks");
    assert_eq!(seat.admin().post("/api/cancel", json!({ "ids": [queued] })).await.status, 401);
    seat.environment = vec![("A2A_MESH_ADMIN_TOKEN", "alices-token".into())];
    assert_eq!(seat.run(&["tasks", &edges, "--cancel"]).await.code, 0);
    assert_eq!(state(&edge.at("").task(&edges).await), "CANCELED");
    let all = seat.run(&["tasks", "--stuck", "--cancel"]).await;
    assert_has(&all.stdout, &format!("{lost} is not confirmed yet: its worker doomed is down"));
    assert_has(&all.stdout, "3 canceled, 0 ended otherwise, 1 not confirmed, 0 not canceled");
    assert_eq!((all.code, seat.run(&["tasks", &lost, "--cancel", "--force"]).await.code), (1, 0));
    assert_eq!(cause(&home.at("").task(&lost).await), "unknown-outcome");

    let audit =
        home.run(&["audit", "--operator", "alice", "--task", &edges, "--json"]).await.json();
    let places =
        Vec::from_iter(audit.as_array().unwrap().iter().map(|it| [&it["node"], &it["caller"]]));
    assert_eq!(places, [["box", "box/anonymous"], ["seat", "box/anonymous"]]);
}

#[tokio::test]
async fn force_ends_a_task_whose_agent_will_not_cancel_alike_on_both_nodes() {
    let (home, mock) = (core("home", &[], "").await, MockAgent::start().await);
    let token = home.invite(&["--name", "box", "--agents", "mock"]).await;
    let edge = invited(&token, &mock.config("mock")).started().await;
    home.sees("mock", 1).await;
    let id = home.agent("mock").submit(message("stubborn")).await;
    home.at("").task_when(&id, |task| state(task) == "WORKING").await;
    let refused = home.run(&["tasks", &id, "--cancel"]).await;
    assert_has(refused.stdout, "too late");
    assert_eq!((refused.code, home.run(&["tasks", &id, "--cancel", "--force"]).await.code), (1, 0));
    for node in [&home, &edge] {
        assert_has(&shown(node, &id).await["failure"], "an operator has ended the task");
    }
}

#[tokio::test]
async fn a_retried_task_names_each_worker_and_its_whole_reason_from_every_node() {
    let (mock, traceback) =
        (MockAgent::start().await, "  File line\n".repeat(200) + "KeyError: 'total'");
    let home = core("home", &[], "").await;
    let other = core("other", &[&home], "").await;
    let agent = mock.config("work") + "idempotent = true";
    let mut first =
        invited(&home.invite(&["--name", "first", "--agents", "*"]).await, &agent).started().await;
    home.sees("work", 1).await;
    let id = home.agent("work").submit(message("hi")).await;
    home.at("").task_when(&id, |task| state(task) == "WORKING").await;
    first.kill();
    let spare = MockAgent::start().await;
    let _second =
        invited(&home.invite(&["--name", "second", "--agents", "*"]).await, &spare.config("work"))
            .started()
            .await;
    spare.next_turn().await.set("FAILED", &traceback);
    home.at("").settled(&id).await;

    let task = shown(&other, &id).await;
    assert_eq!(task, shown(&home, &id).await);
    assert_eq!(
        (&task["workers"], &task["failure"]),
        (&json!(["first", "second"]), &json!("KeyError: 'total'"))
    );
    assert_has(other.run(&["tasks", &id]).await.stdout, &traceback);
    let replicas = home.admin().get("/api/agents").await.json();
    assert_eq!(
        [&replicas[1]["successRate"], &replicas[1]["measuredTurns"]],
        [&json!(0.0), &json!(1)]
    );
}

#[tokio::test]
async fn an_operator_talks_to_an_agent_and_only_refused_turns_count_as_such() {
    let private = command_agent("private", "printf %s $A2A_MESH_CALLER") + "allow = ['one']\n";
    let home = core("home", &[], &format!("{CALLERS}{ECHO}{private}")).await;
    let send = async |body| admin(&home).post("/api/send", body).await;
    let lines = send(json!({ "target": "echo", "text": "hello" })).await.text;
    assert_has(lines.lines().last().unwrap(), "TASK_STATE_COMPLETED");
    assert_eq!(texts(&home, &["--caller", "operator+admin"]).await, "hello");
    assert_eq!(send(json!({ "target": "private", "text": "" })).await.status, 404);
    assert_has(
        send(json!({ "target": "private", "text": "", "caller": "one" })).await.text,
        r#""text":"one""#,
    );
    assert_eq!(
        home.admin().post("/api/send", json!({ "target": "echo", "text": "" })).await.status,
        401
    );

    home.admin().token("mistyped").get("/api/tasks").await;
    home.at("").token("token-1").error("GetTask", json!({ "id": "none" })).await;
    home.agent("private")
        .token("token-2")
        .error("SendMessage", json!({ "message": message("") }))
        .await;
    home.agent("echo").token("token-2").ask("last").await;
    let sum = |stats: &Value, name| {
        stats["points"].as_array().unwrap().iter().map(|it| it[name].as_u64().unwrap()).sum::<u64>()
    };
    let stats = eventually("the chart", async || {
        Some(home.admin().get("/api/stats").await.json()).filter(|it| sum(it, "completed") == 3)
    })
    .await;
    assert_eq!(sum(&stats, "refused"), 1);
    let of_two =
        async |outcome| home.metric(&["caller_requests_total", r#"caller="two""#, outcome]).await;
    assert_eq!([of_two("served").await, of_two("refused").await], [1.0, 1.0]);
}

#[tokio::test]
async fn a_caller_that_floods_the_card_is_named() {
    let limited = "[[callers]]\nname = 'ci'\ntoken = 'flood'\nmax_requests_per_minute = 1";
    let node = node("alone").with(limited).started().await;
    for status in [200, 429] {
        let card = node.at("").token("flood").get("/.well-known/agent-card.json").await;
        assert_eq!(card.status, status);
    }
    assert_eq!(node.metric(&["caller_requests_total", r#""ci""#, "limited"]).await, 1.0);
}

#[tokio::test]
async fn an_agent_that_has_just_stopped_answering_has_not_been_silent_for_long() {
    let mock = MockAgent::start().await;
    let settings = format!("tasks.silent_after = '1h'\n{}streaming = false", mock.config("mock"));
    let seat = core("seat", &[], &settings).await;
    let id = seat.agent("mock").submit(message("work")).await;
    seat.at("").task_when(&id, |task| state(task) == "WORKING").await;
    drop(mock);
    seat.at("").task_when(&id, |task| reason(task).contains("does not answer")).await;
    assert!(tasks(&seat, &["--stuck"]).await.is_empty());
}
