//! Giving a turn to another replica.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use a2a_mesh_harness::*;
use futures::future::join_all;
use rustix::process::Signal;

use crate::{alone, fleet, hop};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    KillNode,
    FreezeNode,
    KillAgent,
}

const SENDERS: usize = 4;

/// Three replicas under steady load, each in front of an agent process of its own.
async fn one_replica_fails_under_load(fault: Fault, idempotent: bool) {
    let mut agents = Vec::new();
    for _ in 0..3 {
        agents.push(
            alone(&command_agent(
                "agent",
                "read text; echo $text >>runs; printf half; sleep 0.05; printf $text",
            ))
            .await,
        );
    }
    let config = |agent: &Node| {
        format!(
            "agents = [{{ name = 'work', kind = 'a2a', card_url = '{}', idempotent = {idempotent} }}]",
            agent.url()
        )
    };
    let configs: Vec<_> = agents.iter().map(config).collect();
    let (entry, mut replicas) =
        fleet("tasks.blocking_wait = '500ms'", &configs.iter().map(|it| &**it).collect::<Vec<_>>())
            .await;
    let logs: Vec<_> = agents.iter().map(|agent| agent.path("runs")).collect();
    let runs = |index: usize| {
        std::fs::read_to_string(&logs[index])
            .unwrap_or_default()
            .lines()
            .map(String::from)
            .collect::<Vec<_>>()
    };

    let (caller, sent, is_over) = (entry.agent("work"), RefCell::new(Vec::new()), Cell::new(false));
    let load = join_all((0..SENDERS).map(async |sender| {
        for text in (0..).map(|number| format!("{sender}-{number}")).take_while(|_| !is_over.get())
        {
            let id = caller.ask(&text).await["id"].as_str().unwrap().to_owned();
            sent.borrow_mut().push((id, text));
        }
    }));
    tokio::join!(load, async {
        until("the replica to be at work", async || runs(0).len() >= 5).await;
        match fault {
            Fault::KillNode => replicas[0].kill(),
            Fault::FreezeNode => replicas[0].signal(Signal::STOP),
            Fault::KillAgent => agents[0].kill(),
        }
        let so_far = sent.borrow().len();
        until("more load", async || sent.borrow().len() > so_far + 60).await;
        is_over.set(true);
    });
    // Only the turns that it was handed wait for it, and an idempotent one does not.
    match fault {
        _ if idempotent => {}
        Fault::KillNode => replicas[0].start().await,
        Fault::FreezeNode => replicas[0].signal(Signal::CONT),
        Fault::KillAgent => agents[0].start().await,
    }
    let mut failed = 0;
    for (id, text) in sent.take() {
        let task = caller.settled(&id).await;
        if idempotent || state(&task) == "COMPLETED" {
            assert_eq!(output(&task), format!("half{text}"), "{task}");
        } else {
            assert_has(reason(&task), "the outcome is unknown");
            failed += 1;
        }
    }
    let all: Vec<_> = (0..3).flat_map(runs).collect();
    assert!(
        failed <= SENDERS && (idempotent || all.iter().collect::<BTreeSet<_>>().len() == all.len())
    );
}

#[tokio::test]
#[ignore = "heavy; .ci/run runs it"]
async fn a_killed_node_fails_only_what_it_was_handed() {
    for idempotent in [false, true] {
        one_replica_fails_under_load(Fault::KillNode, idempotent).await;
    }
}

#[tokio::test]
#[ignore = "heavy; .ci/run runs it"]
async fn a_frozen_node_fails_only_what_it_was_handed() {
    for idempotent in [false, true] {
        one_replica_fails_under_load(Fault::FreezeNode, idempotent).await;
    }
}

#[tokio::test]
#[ignore = "heavy; .ci/run runs it"]
async fn a_killed_agent_fails_only_what_it_was_handed() {
    for idempotent in [false, true] {
        one_replica_fails_under_load(Fault::KillAgent, idempotent).await;
    }
}

#[tokio::test]
async fn output_starts_over_in_a_new_epoch_when_an_idempotent_turn_is_run_again() {
    let (home, mut worker, agent) = hop("", "idempotent = true").await;
    let mut events = home
        .agent("mock")
        .stream("SendStreamingMessage", json!({ "message": message("go") }))
        .await;
    let id = events.next().await.unwrap()["task"]["id"].as_str().unwrap().to_owned();
    agent.next_turn().await.chunk("lost");
    assert_eq!((events.chunk().await.unwrap(), &events.last_id[..2]), ("lost".into(), "1-"));
    worker.kill();
    agent.forget_tasks();
    worker.start().await;
    agent.next_turn().await.answer("kept");
    for text in ["", "kept"] {
        assert_eq!((events.chunk().await.unwrap(), &events.last_id[..2]), (text.into(), "2-"));
    }
    let task = home.at("").settled(&id).await;
    assert_eq!((&*output(&task), &worker.at("").task(&id).await), ("kept", &task));
}

#[tokio::test]
async fn a_turn_waits_for_an_agent_that_has_died_and_gives_up_on_one_that_stays_away() {
    let agent = MockAgent::start().await;
    let (port, node) = (agent.server.port, alone(&agent.config("mock")).await);
    drop(agent);
    let id = node.at("").submit(message("hi")).await;
    node.sees("mock", 0).await;
    MockAgent::on(port).await.next_turn().await.answer("back");
    assert_eq!(output(&node.at("").settled(&id).await), "back");

    let mut outside = alone(&command_agent("slow", "read line; echo started; sleep 2")).await;
    let node = alone(&format!(
        "agents = [{{ name = 'a', kind = 'a2a', card_url = '{}', lost_after = '100ms' }}]",
        outside.url()
    ))
    .await;
    let id = node.at("").submit(message("hi")).await;
    node.at("").task_when(&id, |task| !output(task).is_empty()).await;
    outside.kill();
    assert_has(
        reason(&node.at("").settled(&id).await),
        "the outcome is unknown: the agent has gone",
    );
}
