//! Queues: their order, their fairness and their limits.

use a2a_mesh_harness::*;

use crate::{CALLERS, alone, hop, node, with};

#[tokio::test]
async fn turns_of_one_context_run_in_order_and_hold_no_slot_while_they_wait() {
    let (home, _worker, agent) = hop("", "max_concurrent = 2").await;
    for (text, context) in [("1", "c"), ("2", "c"), ("3", "c"), ("other", "d")] {
        home.agent("mock").submit(with(message(text), "contextId", context)).await;
    }
    let mut running = [agent.next_turn().await, agent.next_turn().await];
    running.sort_by_key(|turn| turn.text().to_owned());
    assert_eq!(running.each_ref().map(Turn::text), ["1", "other"]);
    running[0].set("FAILED", "no luck");
    for text in ["2", "3"] {
        let turn = agent.next_turn().await;
        assert_eq!((turn.text(), agent.heard().last().unwrap().as_str()), (text, text));
        turn.answer("done");
    }
}

#[tokio::test]
async fn turns_that_waited_for_an_offline_agent_keep_their_order() {
    let (home, mut worker, agent) = hop("", "").await;
    worker.stop().await;
    let texts = ["1", "2", "3", "4", "5", "6"];
    for text in texts {
        home.agent("mock").submit(with(message(text), "contextId", "c")).await;
    }
    worker.start().await;
    for _ in texts {
        agent.next_turn().await.answer("done");
    }
    assert_eq!(agent.heard(), texts);
}

#[tokio::test]
async fn a_flood_is_refused_at_its_home_and_a_quiet_caller_goes_next() {
    let (home, worker, agent) = hop(CALLERS, "max_concurrent = 1\nmax_queued = 3").await;
    let (busy, quiet) = (home.agent("mock").token("token-1"), home.agent("mock").token("token-2"));
    for _ in 0..4 {
        busy.submit(message("busy")).await;
    }
    let refused = busy.rpc("SendMessage", json!({ "message": message("busy") })).await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, "1"));
    assert_eq!(busy.result("ListTasks", json!({})).await["totalSize"], 4);

    let running = agent.next_turn().await;
    quiet.submit(message("quiet")).await;
    until("the queue to fill", async || worker.metric(&["agent_turns", "queued"]).await == 4.0)
        .await;
    running.answer("done");
    assert_eq!(agent.next_turn().await.text(), "quiet");
}

#[tokio::test]
async fn a_task_that_finds_every_queue_full_waits_and_goes_to_the_first_replica_with_room() {
    let (home, worker, agent) = hop("", "max_concurrent = 1\nmax_queued = 0").await;
    worker.agent("mock").submit(message("its own")).await;
    agent.next_turn().await;
    let id = home.agent("mock").submit(message("hi")).await;
    home.at("").task_when(&id, |task| cause(task) == "waiting").await;

    let _other = node("other")
        .joining(&[&home])
        .with("node.zone = 'far'\nagents = [{ name = 'mock', kind = 'echo' }]")
        .started()
        .await;
    assert_eq!(output(&home.at("").settled(&id).await), "hi");
}

#[tokio::test]
async fn saturation_delays_a_turn_only_under_load() {
    let agent = MockAgent::start().await;
    // At half load, this km lets through a thousandth of the base.
    let config = |name, km| {
        format!(
            "{}max_concurrent = 2\nsaturation = {{ base_delay = '10m', km = {km} }}\n",
            agent.config(name)
        )
    };
    let node = alone(&(config("steep", 0.5) + &config("gentle", 500.0))).await;
    for name in ["steep", "gentle"] {
        node.agent(name).submit(message("idle")).await;
        agent.next_turn().await;
        node.agent(name).submit(message(name)).await;
    }
    assert_eq!((agent.next_turn().await.text(), agent.heard().len()), ("gentle", 3));
}

#[tokio::test]
async fn only_so_many_tasks_wait_for_an_offline_agent() {
    let (home, mut worker, _agent) = hop("", "max_concurrent = 1\nmax_queued = 1").await;
    worker.stop().await;
    home.sees("mock", 0).await;
    for status in [200, 200, 429] {
        let send =
            json!({ "message": message("hi"), "configuration": { "returnImmediately": true } });
        assert_eq!(home.agent("mock").rpc("SendMessage", send).await.status, status);
    }
}

#[tokio::test]
async fn turns_that_wait_for_a_dead_replica_take_no_room_at_a_live_one() {
    let (home, mut worker, agent) = hop("", "max_concurrent = 1\nmax_queued = 0").await;
    home.agent("mock").submit(message("stranded")).await;
    agent.next_turn().await;
    let spare = "agents = [{ name = 'mock', kind = 'echo', max_concurrent = 1, max_queued = 0 }]";
    let _spare = node("spare").joining(&[&home]).with(spare).started().await;
    home.sees("mock", 2).await;
    worker.kill();
    home.sees("mock", 1).await;
    assert_eq!(output(&home.agent("mock").ask("hi").await), "hi");
}

#[tokio::test]
async fn turns_that_expire_in_the_queue_open_no_breaker() {
    let (home, _worker, _agent) =
        hop("breaker.soft_threshold = 2", "max_concurrent = 1\ndeadline = '2s'").await;
    let caller = home.agent("mock");
    let tasks = futures::future::join_all((0..6).map(|_| caller.ask("hang"))).await;
    assert!(tasks.iter().all(|task| reason(task).contains("deadline")));
    assert_eq!(home.admin().get("/api/agents").await.json()[0]["breaker"], "closed");
}
