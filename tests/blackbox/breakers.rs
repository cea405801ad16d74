//! Breakers and retries, which protect and never cause an outage.

use a2a_mesh_harness::*;

use crate::{CALLERS, alone, answered, hop, node};

/// An agent whose card is fine, and whose endpoint is not there.
pub(crate) async fn hollow() -> MockAgent {
    let agent = MockAgent::start().await;
    agent.edit_card(|card| card["supportedInterfaces"][0]["url"] = "/404".into());
    agent
}

async fn breaker_is(node: &Node, state: &str) {
    until(state, async || {
        node.metric(&["breaker_state", &format!("state=\"{state}\"")]).await == 1.0
    })
    .await;
}

#[tokio::test]
async fn retries_are_bounded_and_a_good_probe_does_not_close_a_breaker() {
    let agent = hollow().await;
    let settings =
        "retry.max_attempts = 4\nbreaker = { failure_threshold = 4, reset_timeout = '1h' }";
    let node = alone(&format!("{settings}\n{}probe_interval = '20ms'", agent.config("mock"))).await;
    let task = node.at("").ask("hi").await;
    assert_eq!(
        (state(&task), &task["status"]["message"]["metadata"]["a2a-mesh/cause"]),
        ("FAILED", &json!("not-sent"))
    );
    assert_eq!(
        (node.metric(&["mesh_turns_total"]).await, node.metric(&["failovers_total"]).await),
        (4.0, 3.0)
    );

    let requests = agent.server.received().len();
    until("more probes", async || agent.server.received().len() > requests + 5).await;
    breaker_is(&node, "open").await;

    // It is the last replica, so it gets the work as soon as it answers.
    agent.edit_card(|card| {
        card["supportedInterfaces"][0]["url"] = format!("{}/rpc", agent.server.url()).into()
    });
    let send = json!({ "message": message("reply") });
    let requests = agent.server.received().len();
    until("the new card", async || agent.server.received().len() > requests + 1).await;
    node.sees("mock", 1).await;
    assert_eq!(
        node.at("").result("SendMessage", send).await["message"]["parts"][0]["text"],
        "just this"
    );
    breaker_is(&node, "open").await;
}

#[tokio::test]
async fn the_budget_keeps_an_outage_from_being_amplified() {
    let agent = hollow().await;
    let settings = "retry = { max_attempts = 1000, budget_ratio = 1, budget_per_second = 0.000000001 }\nbreaker.failure_threshold = 1000";
    let node = alone(&format!("{settings}\n{}", agent.config("mock"))).await;
    let id = node.at("").submit(message("hi")).await;
    // The time since 1970 has earned one retry, and the task itself another.
    until("the budget to run out", async || node.metric(&["mesh_turns_total"]).await == 3.0).await;
    node.at("").task_when(&id, |task| reason(task).starts_with("trying again")).await;
    node.at("").submit(message("hi")).await;
    until("a retry that the second task earned", async || {
        node.metric(&["mesh_turns_total"]).await == 5.0
    })
    .await;
    assert_eq!(node.metric(&["failovers_total"]).await, 3.0);
}

#[tokio::test]
async fn a_breaker_shows_all_four_states() {
    let settings = "retry.max_attempts = 1\nbreaker = { soft_threshold = 1, failure_threshold = 2, reset_timeout = '2s', recovery_rate = 2 }";
    let agent = hollow().await;
    let node = alone(&format!("{settings}\n{}", agent.config("mock"))).await;
    for state in ["desensitized", "open"] {
        assert_eq!(cause(&node.at("").ask("hi").await), "not-sent");
        breaker_is(&node, state).await;
    }
    for state in ["recovering", "closed"] {
        breaker_is(&node, state).await;
    }
}

#[tokio::test]
async fn one_callers_bad_prompts_shut_the_agent_for_nobody() {
    let (home, worker, agent) = hop(CALLERS, "").await;
    let [one, two] = ["token-1", "token-2"].map(|token| home.agent("mock").token(token));
    for text in ["refuse", "nonsense"].repeat(8) {
        assert_eq!(state(&one.ask(text).await), "FAILED");
    }
    for _ in 0..8 {
        let (task, ()) =
            tokio::join!(one.ask("bad"), async { agent.next_turn().await.set("FAILED", "no") });
        assert_eq!(state(&task), "FAILED");
    }
    for node in [&home, &worker] {
        assert_eq!(
            node.metric(&["breaker_state", "state=\"closed\""]).await,
            node.metric(&["breaker_state"]).await
        );
    }
    let (task, ()) =
        tokio::join!(two.ask("good"), async { agent.next_turn().await.answer("fine") });
    assert_eq!(output(&task), "fine");
}

#[tokio::test]
async fn a_replica_that_returns_gets_its_backlog_in_order_whatever_its_breaker_says() {
    let settings = "breaker = { soft_threshold = 1, failure_threshold = 1, reset_timeout = '1h' }";
    let (home, mut worker, agent) = hop(settings, "max_concurrent = 1").await;
    worker.kill();
    let (caller, texts) = (home.agent("mock"), Vec::from_iter((0..20).map(|n| n.to_string())));
    for text in &texts {
        let id = caller.submit(message(text)).await;
        caller.task_when(&id, |task| cause(task) == "waiting").await;
    }
    worker.start().await;
    for number in 0..texts.len() {
        // One bad prompt in four changes nothing.
        agent.next_turn().await.set(if number % 4 == 0 { "FAILED" } else { "COMPLETED" }, "over");
    }
    assert_eq!(agent.heard(), texts);
}

#[tokio::test]
async fn a_desensitized_replica_gets_its_share_of_traffic() {
    let moody = hollow().await;
    let mut entry = node("entry")
        .joining(&[])
        .with(&moody.config("work"))
        .with("retry.max_attempts = 1\nbreaker = { soft_threshold = 1, desensitized_capacity = 0 }")
        .started()
        .await;
    assert_eq!(state(&entry.at("").ask("").await), "FAILED");
    let _other = node("other")
        .joining(&[&entry])
        .with(&command_agent("work", "printf other"))
        .started()
        .await;
    entry.sees("work", 2).await;
    assert_eq!(answered(&entry.at(""), 40, |_| message(""), "other").await, 40);

    entry.stop().await;
    entry.start().await;
    entry.sees("work", 2).await;
    assert!(answered(&entry.at(""), 40, |_| message(""), "other").await < 40);
}
