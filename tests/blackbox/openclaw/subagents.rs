//! Turns that sub-agents carry on after their run has ended.

use a2a_mesh_harness::*;

use super::{claw, running, said, show_history};
use crate::with;

const WOKEN: &str = "announce:requester-settle:child";

fn by(run: &str, message: Value) -> Value {
    with(message, "__openclaw", json!({ "runId": run }))
}

fn yielding() -> Vec<Value> {
    let result = json!({ "role": "toolResult", "toolName": "sessions_yield", "isError": false });
    vec![by("own", said("Half", "toolUse")), by("own", result)]
}

/// A task that the node knows to wait for a sub-agent.
async fn yielded(node: &Node, gateway: &FakeGateway) -> (String, Run) {
    let (id, run) = running(node, gateway).await;
    show_history(gateway, &run, &yielding(), ("running", false));
    gateway.show_subagent("running", "pending");
    run.yield_turn();
    node.at("")
        .task_when(&id, |task| task.to_string().contains("waiting for its sub-agents"))
        .await;
    (id, run)
}

#[tokio::test]
async fn a_run_that_yields_is_followed_to_its_answer_through_a_dropped_socket_and_a_crash() {
    let (mut node, gateway) = claw("").await;
    for mishap in ["none", "socket", "crash"] {
        let (id, run) = yielded(&node, &gateway).await;
        if mishap == "socket" {
            gateway.disconnect();
        } else if mishap == "crash" {
            node.kill();
            node.start().await;
        }
        gateway.show_subagent("completed", "pending");
        until("the text of the woken run", async || {
            run.say_as(WOKEN, "2", "It is");
            output(&node.at("").task(&id).await).ends_with("It is")
        })
        .await;
        assert_eq!(state(&node.at("").task(&id).await), "WORKING");

        let later = [yielding(), vec![by(WOKEN, said("It is 42.", "stop"))]].concat();
        show_history(&gateway, &run, &later, ("done", false));
        gateway.show_subagent("completed", "delivered");
        let task = node.at("").settled(&id).await;
        assert_eq!(
            (state(&task), &*output(&task), reason(&task)),
            ("COMPLETED", "It is 42.", "It is 42.")
        );
    }
    assert_eq!(gateway.calls("agent").len(), 3);
}

#[tokio::test]
async fn what_an_agent_says_before_its_subagent_reports_is_not_yet_the_answer() {
    let (node, gateway) = claw("").await;
    for (last, answer) in [("It is 42.", "I asked.\n\nIt is 42."), ("NO_REPLY", "I asked.")] {
        let (id, run) = running(&node, &gateway).await;
        let mut later = vec![by("own", said("I asked.", "stop"))];
        show_history(&gateway, &run, &later, ("done", false));
        gateway.show_subagent("running", "pending");
        run.leave_subagent("I asked.");
        gateway.polled("tasks.list").await;
        assert_eq!(state(&node.at("").task(&id).await), "WORKING");

        later.push(by(WOKEN, said(last, "stop")));
        show_history(&gateway, &run, &later, ("done", false));
        gateway.show_subagent("completed", "delivered");
        assert_eq!(output(&node.at("").settled(&id).await), answer);
    }
}

#[tokio::test]
async fn a_turn_whose_woken_run_gives_no_answer_fails() {
    let (node, gateway) = claw("[breaker]\nsoft_threshold = 100\nfailure_threshold = 100").await;
    let silent = [yielding(), vec![by(WOKEN, said("NO_REPLY", "stop"))]].concat();
    for (later, status, cause) in [
        (yielding(), "done", "no answer"),
        (silent, "done", "no answer"),
        (yielding(), "failed", "status is failed"),
        (vec![by("own", said("I asked.", "stop"))], "failed", "status is failed"),
    ] {
        let (id, run) = yielded(&node, &gateway).await;
        let own = json!({ "role": "user", "idempotencyKey": format!("{}:user", run.param("idempotencyKey")) });
        let messages = [vec![own], later].concat();
        gateway.will_answer("chat.history", json!({ "messages": messages, "sessionInfo": { "status": status, "lastRunId": WOKEN } }));
        gateway.show_subagent("completed", "failed");
        let task = node.at("").settled(&id).await;
        assert_eq!(state(&task), "FAILED");
        assert_has(reason(&task), cause);
    }
}

#[tokio::test]
async fn a_cancel_while_yielded_is_confirmed_only_when_nothing_can_wake_the_session() {
    let (mut node, gateway) = claw("").await;
    gateway.will_answer("chat.abort", json!({ "ok": true, "aborted": false }));
    for crashes in [false, true] {
        let (id, run) = yielded(&node, &gateway).await;
        if crashes {
            node.kill();
            node.start().await;
        }
        let caller = node.at("");
        let (canceled, ()) =
            tokio::join!(caller.result("CancelTask", json!({ "id": id })), async {
                gateway.polled("sessions.abort").await;
                assert_eq!(state(&caller.task(&id).await), "WORKING");
                gateway.show_subagent("cancelled", "not_applicable");
            });
        assert_eq!(state(&canceled), "CANCELED");
        assert_eq!(
            gateway.called("sessions.abort").await,
            json!({ "key": run.param("sessionKey"), "clearQueued": true })
        );
    }
}

#[tokio::test]
async fn a_cancel_looks_out_for_a_woken_run_that_starts_after_openclaw_has_given_up() {
    let (node, gateway) = claw("").await;
    gateway.will_answer("chat.abort", json!({ "ok": true, "aborted": false }));
    gateway.will_answer("sessions.abort", json!({ "status": "aborted", "abortedRunId": WOKEN }));
    let (id, _run) = yielded(&node, &gateway).await;
    let caller = node.at("");
    let (_, before) = tokio::join!(caller.rpc("CancelTask", json!({ "id": id })), async {
        gateway.polled("sessions.abort").await;
        let before = gateway.calls("sessions.abort").len();
        gateway.show_subagent("completed", "failed");
        before
    });
    assert_eq!(state(&caller.settled(&id).await), "CANCELED");
    assert!(gateway.calls("sessions.abort").len() >= before + 10);
}

#[tokio::test]
async fn a_subagent_that_cannot_be_stopped_leaves_the_task_working() {
    let (node, gateway) = claw("").await;
    gateway.will_answer("chat.abort", json!({ "ok": true, "aborted": false }));
    gateway.will_refuse(
        "sessions.abort",
        json!({ "code": "UNAVAILABLE", "message": "descendant cancellation was incomplete" }),
    );
    let (id, _run) = yielded(&node, &gateway).await;
    let (_, refusal) = node.at("").error("CancelTask", json!({ "id": id })).await;
    assert_has(refusal, "descendant cancellation was incomplete");
    assert_eq!(state(&node.at("").task(&id).await), "WORKING");
}

#[tokio::test]
async fn the_deadline_stops_the_subagents_of_a_run_that_has_yielded() {
    let gateway = FakeGateway::start().await;
    let node = crate::alone(&format!("tasks.deadline = '3s'\n{}", gateway.config("claw"))).await;
    gateway.will_answer("chat.abort", json!({ "ok": true, "aborted": false }));
    let (id, run) = yielded(&node, &gateway).await;
    assert_has(reason(&node.at("").settled(&id).await), "tasks.deadline");
    assert_eq!(gateway.called("sessions.abort").await["key"], run.param("sessionKey"));
}
