//! Budgets, across core nodes. It runs on both stores.

use a2a_mesh_harness::*;
use futures::future::join_all;

use crate::{CALLERS, ECHO, SHARES_STORE, alone, lone_node, node};

fn budget(keys: &str) -> String {
    format!("{CALLERS}[[budgets]]\nname = 'team'\n{keys}\n")
}

async fn send(caller: Caller, text: &str) -> Reply {
    let send = json!({ "message": message(text), "configuration": { "returnImmediately": true } });
    caller.post("/a2a/rest/message:send", send).await
}

/// Two core nodes that know each other.
async fn cores(settings: &str) -> [Node; 2] {
    let a = node("a").joining(&[]).with(settings).started().await;
    let b = node("b").joining(&[&a]).with(settings).started().await;
    for node in [&a, &b] {
        node.sees("work", 2).await;
    }
    [a, b]
}

#[tokio::test]
async fn a_limit_of_ten_admits_ten_of_a_burst_at_two_nodes_and_another_when_one_has_ended() {
    let agent = MockAgent::start().await;
    let nodes =
        cores(&(budget("callers = ['*']\nmax_tasks_at_once = 10") + &agent.config("work"))).await;
    let one = |at: usize| nodes[at % 2].at("").token("token-1");
    let replies = join_all((0..40).map(|at| send(one(at), "hi"))).await;
    let (taken, refused): (Vec<_>, Vec<_>) = replies.into_iter().partition(|it| it.status == 200);
    assert_eq!(taken.len(), 10, "{refused:?}");
    assert!(refused.iter().all(|it| it.status == 429
        && it.text.contains("budget team, caller one has reached max_tasks_at_once (10)")));
    assert_eq!(one(0).get("/a2a/rest/tasks").await.status, 200);

    agent.next_turn().await.answer("done");
    until("room for one", async || send(one(1), "hi").await.status == 200).await;
    assert_eq!(send(one(0), "hi").await.status, 429);
    assert_eq!(send(nodes[0].at("").token("token-2"), "hi").await.status, 200);
}

#[tokio::test]
async fn a_period_is_shared_outlasts_a_restart_and_is_not_spent_by_repeats_or_refusals() {
    let keys =
        "callers = ['one', 'two']\ntogether = true\nmax_tasks_per_period = 2\nperiod = '36500d'";
    let [mut a, b] = cores(&(budget(keys) + &ECHO.replace("name = 'echo'", "name = 'work'"))).await;
    let keyed = |node: &Node| node.at("").token("token-1").header("idempotency-key", "k");
    let first = keyed(&a).ask("pay").await;
    assert_eq!(keyed(&b).ask("pay").await["id"], first["id"]);
    let push = json!({ "taskPushNotificationConfig": { "url": "ftp://nowhere" } });
    a.at("")
        .token("token-2")
        .error("SendMessage", json!({ "message": message("hi"), "configuration": push }))
        .await;
    assert_eq!(send(b.at("").token("token-2"), "hi").await.status, 200);

    a.stop().await;
    a.start().await;
    let refused = send(a.at("").token("token-2"), "hi").await;
    assert_has(
        &refused.text,
        "together have used up max_tasks_per_period (2); try again at 2069-12-07T00:00:00Z",
    );
    let seconds = refused.header("retry-after");
    assert_eq!(refused.json()["error"]["details"][1]["retryDelay"], format!("{seconds}s"));
    assert!(refused.status == 429 && seconds.len() > 8);
    assert_eq!(keyed(&a).ask("pay").await["id"], first["id"]);
    assert_eq!(a.metric(&["refusals_total", "max_tasks_per_period"]).await, 1.0);

    // Only a store of its own takes a node's count with it.
    a.stop().await;
    assert_eq!(
        send(b.at("").token("token-2"), "hi").await.status,
        if SHARES_STORE { 429 } else { 200 }
    );
    assert_eq!(b.metric(&["partial_budget_checks_total"]).await > 0.0, !SHARES_STORE);
}

#[tokio::test]
async fn a_new_period_and_a_reload_make_room() {
    let mut node = alone(&format!(
        "tasks.sweep_interval = '50ms'\n{}{ECHO}",
        budget("callers = ['one']\nmax_tasks_per_period = 1\nperiod = '1s'")
    ))
    .await;
    let one = node.at("").token("token-1");
    for status in [429, 200, 429] {
        until("the next verdict", async || send(one.clone(), "hi").await.status == status).await;
    }
    node.set("budgets = []");
    node.reload().await;
    assert!(
        join_all((0..5).map(|_| send(one.clone(), "hi"))).await.iter().all(|it| it.status == 200)
    );
}

#[tokio::test]
async fn a_budget_that_could_not_act_is_refused() {
    for (keys, problem) in [
        ("callers = ['one']", "needs max_tasks_at_once"),
        ("max_tasks_at_once = 1", "needs callers"),
        ("callers = ['onee']\nmax_tasks_at_once = 1", "can match none"),
        ("callers = ['box/*']\nmax_tasks_at_once = 1", "set the budget on that node"),
    ] {
        assert_has(lone_node().with(&budget(keys)).run(&["check"]).await.stderr, problem);
    }
}
