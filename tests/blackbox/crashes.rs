//! `kill -9`: what was acknowledged is still there, and no turn runs twice.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use a2a_mesh_harness::*;
use futures::StreamExt;
use futures::future::join_all;

use crate::{alone, hop};

#[tokio::test]
async fn both_nodes_are_killed_under_load() {
    let (mut home, mut worker, agent) = hop("", "max_concurrent = 16").await;
    let caller = home.agent("mock");
    let (acknowledged, is_over) = (RefCell::new(Vec::new()), Cell::new(false));
    let answering = futures::stream::repeat(())
        .then(|()| agent.wait_for_turn())
        .for_each_concurrent(None, async |turn| {
            turn.chunk("for ");
            tokio::time::sleep(Duration::from_millis(30)).await;
            turn.answer(turn.text());
        });
    let load = join_all((0..4).map(async |sender| {
        for number in (0..).take_while(|_| !is_over.get()) {
            let text = format!("{sender}-{number}");
            let send = json!({ "message": message(&text), "configuration": { "returnImmediately": true } });
            let reply = Reply::to(caller.rpc_request("SendMessage", send)).await;
            if let Some(id) = reply.ok().and_then(|it| it.json()["result"]["task"]["id"].as_str().map(String::from)) {
                acknowledged.borrow_mut().push((id, text));
            }
            tokio::time::sleep(Duration::from_millis(15)).await;
            // The queue is never empty, and on a slow machine does not grow without end.
            let backlog = || acknowledged.borrow().len().saturating_sub(agent.heard().len());
            until("room in the queue", async || backlog() < 80 || is_over.get()).await;
        }
    }));
    let more_work = async || {
        let so_far = agent.heard().len();
        until("more turns", async || agent.heard().len() > so_far + 40).await;
    };
    let faults = async {
        for node in [&mut home, &mut worker] {
            more_work().await;
            node.kill();
            node.start().await;
        }
        more_work().await;
        is_over.set(true);
    };
    let check = async {
        tokio::join!(load, faults);
        let mut completed = 0;
        for (id, text) in acknowledged.take() {
            let task = caller.settled(&id).await;
            if state(&task) == "COMPLETED" {
                assert_eq!(output(&task), format!("for {text}"));
                completed += 1;
            } else {
                assert_eq!(state(&task), "FAILED");
                assert_has(reason(&task), "the outcome is unknown");
            }
        }
        completed
    };
    let completed = tokio::select! {
        completed = check => completed,
        () = answering => unreachable!(),
    };
    let heard = agent.heard();
    assert_eq!(heard.iter().collect::<BTreeSet<_>>().len(), heard.len(), "a turn ran twice");
    // Lost are at most the turns that were running at the worker, and the sends in flight at the home.
    assert!(completed + 16 + 4 >= heard.len(), "{completed} of {} completed", heard.len());
}

#[tokio::test]
async fn a_restarted_worker_reattaches_to_running_work_and_resumes_its_queue() {
    let (home, mut worker, agent) = hop("", "max_concurrent = 1\npoll_interval = '50ms'").await;
    let caller = home.agent("mock");
    let running = caller.submit(message("running")).await;
    let turn = agent.next_turn().await;
    let queued = caller.submit(message("queued")).await;
    turn.chunk("before, ");
    caller.task_when(&running, |task| !output(task).is_empty()).await;
    worker.kill();
    turn.answer("after");
    worker.start().await;
    assert_eq!(output(&caller.settled(&running).await), "before, after");
    agent.next_turn().await.answer("second");
    assert_eq!(output(&caller.settled(&queued).await), "second");
    assert_eq!(agent.heard(), ["running", "queued"]);
}

#[tokio::test]
async fn work_that_the_agent_has_forgotten_has_an_unknown_outcome() {
    let agent = MockAgent::start().await;
    let mut node = alone(&agent.config("mock")).await;
    let id = node.at("").submit(message("once")).await;
    node.at("").task_when(&id, |task| state(task) == "WORKING").await;
    node.kill();
    agent.forget_tasks();
    node.start().await;
    assert_has(reason(&node.at("").settled(&id).await), "the outcome is unknown");
    assert_eq!(agent.heard(), ["once"]);
}
