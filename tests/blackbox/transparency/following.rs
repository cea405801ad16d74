//! The task follows the agent.

use std::sync::Mutex;

use a2a_mesh_harness::raw::*;
use a2a_mesh_harness::*;
use futures::channel::mpsc;

use super::{answer_to, id, path_to};

/// Its one stream brings what the test sends.
async fn live_agent() -> (RawAgent, mpsc::UnboundedSender<Value>) {
    let (sender, receiver) = mpsc::unbounded();
    let receiver = Mutex::new(Some(receiver));
    let agent = RawAgent::start(move |call, _| {
        call.is_send().then(|| live(receiver.lock().unwrap().take().unwrap()))
    });
    sender.unbounded_send(begun()).unwrap();
    (agent.await, sender)
}

#[tokio::test]
async fn a_stream_goes_on_through_auth_required() {
    let (agent, stream) = live_agent().await;
    let path = path_to(&agent, "", "").await;
    stream.unbounded_send(status("AUTH_REQUIRED", "approve in your browser")).unwrap();
    let mut events =
        path.caller.stream("SendStreamingMessage", json!({ "message": message("go") })).await;
    while events.next().await.unwrap()["statusUpdate"]["status"]["state"]
        != "TASK_STATE_AUTH_REQUIRED"
    {}

    for event in [chunk("3 meetings"), status("COMPLETED", "")] {
        stream.unbounded_send(event).unwrap();
    }
    assert_eq!(events.chunk().await.unwrap(), "3 meetings");
    assert_eq!(state(&events.rest().await.pop().unwrap()["statusUpdate"]), "COMPLETED");
}

#[tokio::test]
async fn an_agent_that_goes_on_after_consent_is_followed_across_a_restart() {
    let agent = RawAgent::start(|_, _| None).await.without_streams();
    agent.store(task("AUTH_REQUIRED", "approve in your browser"));
    let mut path = path_to(&agent, "", "").await;
    let asked = path.caller.ask("my calendar").await;
    assert_eq!((state(&asked), reason(&asked)), ("AUTH_REQUIRED", "approve in your browser"));
    path.worker.kill();
    path.worker.start().await;
    agent.next_call("GetTask").await;

    agent.store(done("3 meetings"));
    let task = path.caller.task_when(id(&asked), |task| state(task) == "COMPLETED").await;
    assert_eq!((&*output(&task), agent.sends().len()), ("3 meetings", 1));
    assert_eq!(task["history"].as_array().unwrap().len(), 2, "{task}");
}

#[tokio::test]
async fn a_refused_answer_leaves_the_task_waiting() {
    for streams in [false, true] {
        let agent = RawAgent::start(|call, stored| {
            match call.text() {
                "pay" => *stored = task("INPUT_REQUIRED", "approve?"),
                "maybe" => return Some(error(-32602, "say yes or no")),
                "yes" => *stored = done("paid"),
                _ => {}
            }
            None
        })
        .await;
        agent.edit_card(|card| card["capabilities"]["streaming"] = streams.into());
        let path = path_to(&agent, "", "").await;
        let asked = path.caller.ask("pay").await;
        let wrong = || json!({ "message": answer_to(&asked, "maybe") });
        assert_eq!(
            path.caller.error("SendMessage", wrong()).await,
            (-32602, "say yes or no".into())
        );
        let events = path.caller.stream("SendStreamingMessage", wrong()).await.rest().await;
        assert_eq!(events.last().unwrap()["error"]["message"], "say yes or no");

        let waiting = path.caller.task(id(&asked)).await;
        assert_eq!((state(&waiting), cause(&waiting)), ("INPUT_REQUIRED", "answer-refused"));
        assert_eq!(
            waiting["status"]["message"]["parts"],
            json!([{ "text": "say yes or no" }, { "text": "approve?" }])
        );
        assert_eq!(output(&path.caller.send(answer_to(&asked, "yes")).await), "paid");
    }
}

#[tokio::test]
async fn an_answered_question_is_neither_replayed_nor_taken_for_a_new_one() {
    let agent = RawAgent::start(|call, stored| {
        match call.text() {
            "pay" => {
                *stored = with_output(task("INPUT_REQUIRED", "approve?"), "the invoice");
                stored["status"]["timestamp"] = "2026-01-01T10:00:00Z".into();
            }
            // As the Python SDK does, until the agent's code says something.
            "yes" => stored["status"]["message"] = Value::Null,
            _ => {}
        }
        None
    })
    .await
    .without_streams();
    let path = path_to(&agent, "", "").await;
    let asked = path.caller.ask("pay").await;
    let events = path
        .caller
        .stream("SendStreamingMessage", json!({ "message": answer_to(&asked, "yes") }))
        .await;
    until("the answer", async || agent.sends().len() == 2).await;
    agent.next_call("GetTask").await;
    agent.store(with_output(task("COMPLETED", "paid"), "the invoice"));

    let events = events.rest().await;
    assert_eq!(reason(&events.last().unwrap()["statusUpdate"]), "paid");
    let text = Value::from(events).to_string();
    assert!(
        ["approve?", "the invoice", "INPUT_REQUIRED"].iter().all(|it| !text.contains(it)),
        "{text}"
    );
    assert_has(path.caller.task(id(&asked)).await, "approve?");
}

#[tokio::test]
async fn a_question_in_an_artifact_is_no_part_of_the_answer() {
    let agent = RawAgent::start(|call, stored| {
        let (text, state) = match call.text() {
            "pay" => ("approve?", "INPUT_REQUIRED"),
            "yes" => ("paid", "COMPLETED"),
            _ => return None,
        };
        *stored = task(state, "");
        Some(events(vec![chunk(text), status(state, "")]))
    })
    .await;
    let path = path_to(&agent, "", "").await;
    let asked = path.caller.ask("pay").await;
    assert_eq!(output(&asked), "approve?");
    let paid = path.caller.send(answer_to(&asked, "yes")).await;
    assert_eq!(output(&paid), "paid");
    assert_eq!(paid["history"][1]["parts"], asked["artifacts"][0]["parts"]);
}

#[tokio::test]
async fn canceled_is_said_only_when_the_agent_has_stopped() {
    let agent = RawAgent::start(|_, _| None).await.without_streams();
    agent.store(task("WORKING", ""));
    let path = path_to(&agent, "", "").await;
    let id = path.caller.submit(message("go")).await;
    path.caller.task_when(&id, |task| state(task) == "WORKING").await;
    let (canceled, ()) =
        tokio::join!(path.caller.result("CancelTask", json!({ "id": id })), async {
            agent.server.receives(|call| call.is("CancelTask")).await;
            agent.next_call("GetTask").await;
            assert_eq!(state(&path.caller.task(&id).await), "WORKING");
            agent.store(task("CANCELED", "stopped at step 3"));
        });
    assert_eq!((state(&canceled), reason(&canceled)), ("CANCELED", "stopped at step 3"));
}

#[tokio::test]
async fn a_waiting_task_that_its_agent_will_not_cancel_goes_on_waiting() {
    let agent = RawAgent::start(|call, stored| {
        match call.text() {
            "pay" => *stored = task("INPUT_REQUIRED", "approve?"),
            "yes" => *stored = done("paid"),
            _ => {}
        }
        call.is("CancelTask").then(|| error(-32002, "the order is placed"))
    })
    .await;
    let path = path_to(&agent, "", "").await;
    let asked = path.caller.ask("pay").await;
    let (code, why) = path.caller.error("CancelTask", json!({ "id": asked["id"] })).await;
    assert_eq!(code, -32002);
    assert_has(why, "the order is placed");
    assert_eq!(state(&path.caller.task(id(&asked)).await), "INPUT_REQUIRED");
    assert_eq!(output(&path.caller.send(answer_to(&asked, "yes")).await), "paid");
}

#[tokio::test]
async fn an_agent_that_says_nothing_shows_in_the_status_until_it_speaks() {
    let (agent, stream) = live_agent().await;
    let path = path_to(&agent, "", "[tasks]\nsilent_after = '300ms'").await;
    let send = json!({ "message": message("go") });
    let mut events = path.caller.stream("SendStreamingMessage", send).await;
    while cause(&events.next().await.unwrap()["statusUpdate"]) != "silent" {}
    stream.unbounded_send(chunk("back")).unwrap();
    let next = events.next().await.unwrap();
    assert_eq!((state(&next["statusUpdate"]), reason(&next["statusUpdate"])), ("WORKING", ""));
}

#[tokio::test]
async fn an_agent_that_does_not_answer_polls_shows_in_the_status() {
    let agent = RawAgent::start(|_, _| None).await.without_streams();
    agent.store(task("WORKING", ""));
    let path = path_to(&agent, "", "").await;
    let id = path.caller.submit(message("go")).await;
    agent.server.receives(|call| call.is("GetTask")).await;
    drop(agent);
    let task = path.caller.task_when(&id, |task| cause(task) == "silent").await;
    assert_eq!(state(&task), "WORKING");
    assert_has(reason(&task), "does not answer");
}
