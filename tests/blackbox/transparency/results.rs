//! The agent's result arrives whole.

use a2a_mesh_harness::raw::*;
use a2a_mesh_harness::*;

use super::{answer_to, id, outcome, path_to};
use crate::{alone, with};

#[tokio::test]
async fn a_stream_may_mix_the_dialects() {
    let artifact = json!({ "artifactId": "a", "parts": [{ "kind": "text", "text": "dock 4" }] });
    let sent = vec![
        begun(),
        json!({ "kind": "artifact-update", "taskId": "t", "artifact": artifact }),
        json!({ "kind": "status-update", "task_id": "t", "status": { "state": "completed" }, "final": true }),
    ];
    let task = outcome(&RawAgent::streaming(sent, task("COMPLETED", "")).await).await;
    assert_eq!(
        (state(&task), &*output(&task), task.get("metadata")),
        ("COMPLETED", "dock 4", None)
    );
}

#[tokio::test]
async fn a_stream_may_be_json_lines() {
    let agent = RawAgent::start(|call, _| {
        call.is_send().then(|| json_lines(vec![begun(), chunk("two"), status("COMPLETED", "")]))
    })
    .await;
    assert_eq!((&*output(&outcome(&agent).await), agent.sends().len()), ("two", 1));
}

#[tokio::test]
async fn what_only_the_agents_own_task_has_is_fetched() {
    let stored = with(done("seven pallets"), "metadata", json!({ "cost": 3 }));
    let stored = with(stored, "history", json!([said("I counted twice")]));
    let task =
        outcome(&RawAgent::streaming(vec![begun(), status("COMPLETED", "")], stored).await).await;
    assert_eq!((&*output(&task), &task["metadata"]), ("seven pallets", &json!({ "cost": 3 })));
    assert_eq!(task["history"][1]["parts"][0]["text"], "I counted twice");
}

#[tokio::test]
async fn the_metadata_of_statuses_and_chunks_is_kept() {
    let mut sent = vec![begun(), chunk("a"), chunk("b"), status("COMPLETED", "")];
    sent[1]["artifactUpdate"]["artifact"]["metadata"] = json!({ "language": "sv" });
    sent[2]["artifactUpdate"]["artifact"]["metadata"] = json!({ "sources": 2 });
    sent[3]["statusUpdate"]["metadata"] = json!({ "tokens": 412 });
    let task = outcome(&RawAgent::streaming(sent, Value::Null).await).await;
    assert_eq!(task["metadata"], json!({ "tokens": 412 }));
    assert_eq!(task["artifacts"][0]["metadata"], json!({ "language": "sv", "sources": 2 }));
}

#[tokio::test]
async fn streamed_text_is_one_part_in_the_task() {
    let sent = vec![begun(), chunk("Hel"), chunk("lo"), status("COMPLETED", "")];
    let agent = RawAgent::streaming(sent, Value::Null).await;
    let path = path_to(&agent, "", "").await;
    let sent = path.caller.ask("go").await;
    for task in [path.caller.task(id(&sent)).await, sent] {
        assert_eq!(task["artifacts"][0]["parts"], json!([{ "text": "Hello" }]));
    }
}

#[tokio::test]
async fn a_message_that_is_streamed_in_fragments_is_one_answer() {
    let fragment = |text: &str| {
        let parts = if text.is_empty() { json!([]) } else { json!([{ "text": text }]) };
        json!({ "message": with(said(""), "parts", parts) })
    };
    let sent = ["", "The ferry ", "has left.", ""].map(fragment).into();
    let agent = RawAgent::streaming(sent, Value::Null).await;
    let path = path_to(&agent, "", "").await;
    let reply = path.caller.result("SendMessage", json!({ "message": message("when?") })).await;
    assert_eq!(reply["message"]["parts"], json!([{ "text": "The ferry has left." }]));
}

#[tokio::test]
async fn an_error_event_is_the_tasks_reason() {
    let error = error_event(-32602, "the prompt is too long");
    for (sent, stored) in [
        (vec![begun(), error.clone()], "SUBMITTED"),
        (vec![begun(), status("FAILED", ""), error], "FAILED"),
    ] {
        let task = outcome(&RawAgent::streaming(sent, task(stored, "")).await).await;
        assert_eq!(state(&task), "FAILED");
        assert_has(reason(&task), "the prompt is too long");
    }
}

#[tokio::test]
async fn a_turn_with_an_unreadable_event_is_no_plain_success() {
    let sent = vec![begun(), chunk("half"), json!({ "hologram": 1 }), status("COMPLETED", "")];
    let agent = RawAgent::streaming(sent, task("COMPLETED", "")).await;
    let path = path_to(&agent, "", "").await;
    let lost = path.caller.ask("go").await;
    assert_eq!(
        (state(&lost), cause(&lost), &*output(&lost)),
        ("FAILED", "unknown-outcome", "half")
    );
    assert_has(reason(&lost), "could not be read");

    agent.store(done("half and the rest"));
    let mended = path.caller.ask("go").await;
    assert_eq!((state(&mended), &*output(&mended)), ("COMPLETED", "half and the rest"));
    assert_has(&mended["metadata"]["a2a-mesh/incomplete"], "could not be read");
    assert_eq!(path.worker.metric(&["a2a_mesh_unreadable_events_total", "raw"]).await, 2.0);
    assert_has(path.worker.log(), "cannot be read");
}

#[tokio::test]
async fn progress_does_not_use_up_the_history() {
    let agent = RawAgent::start(|call, _| {
        let progress = (0..30).map(|number| status("WORKING", &format!("step {number};")));
        let sent = match call.text() {
            "draft" => [begun()]
                .into_iter()
                .chain(progress)
                .chain([status("INPUT_REQUIRED", "send it?")])
                .collect(),
            _ => vec![status("COMPLETED", "sent")],
        };
        call.is_send().then(|| events(sent))
    })
    .await;
    let path = path_to(&agent, "limits.max_history = 4", "").await;
    let asked = path.caller.ask("draft").await;
    assert_eq!(asked["history"].as_array().unwrap().len(), 31);
    assert_eq!(reason(&path.caller.send(answer_to(&asked, "yes")).await), "sent");
}

#[tokio::test]
async fn what_a_poll_shows_again_does_not_count_again() {
    const LAST: usize = 60_000;
    let agent = RawAgent::start(|_, stored| {
        let text = "x".repeat(output(stored).len() + 2_000);
        let state = if text.len() < LAST { "WORKING" } else { "COMPLETED" };
        *stored = with_output(task(state, &"busy ".repeat(1_000)), &text[..text.len().min(LAST)]);
        None
    })
    .await
    .without_streams();
    let node =
        alone(&(agent.config() + "poll_interval = '5ms'\n[limits]\nmax_task_size = '100KB'")).await;
    let task = node.at("").ask("go").await;
    assert_eq!((state(&task), output(&task).len()), ("COMPLETED", LAST));
}

#[tokio::test]
async fn an_agent_that_repeats_all_its_text_with_each_token_stays_within_the_limit() {
    let text = |tokens: usize| "word ".repeat(20 * tokens);
    let mut sent = vec![begun()];
    sent.extend((1..=400).map(|tokens| status("WORKING", &text(tokens))));
    sent.push(status("COMPLETED", ""));
    let agent = RawAgent::streaming(sent, Value::Null).await;
    // The updates come to 8 MB.
    let node = alone(&(agent.config() + "[limits]\nmax_task_size = '3MB'")).await;
    let task = node.at("").ask("go").await;
    assert_eq!((state(&task), task["history"].as_array().unwrap().len()), ("COMPLETED", 2));
    assert!(task["history"][1]["parts"][0]["text"] == text(400));
}

#[tokio::test]
async fn texts_that_are_items_of_their_own_are_not_joined() {
    let city = |name: &str| json!({ "text": name });
    let row = |n: u8| json!({ "text": format!("{{\"n\":{n}}}"), "mediaType": "application/json" });
    let cases = [
        vec![vec![city("Paris"), city("Rome")], vec![city("Oslo")], vec![city("Bern")]],
        vec![vec![city("Paris")], vec![city("Rome"), city("Oslo")]],
        vec![vec![row(0)], vec![row(1)], vec![row(2)]],
    ];
    for chunks in cases {
        let mut stored = done("");
        stored["artifacts"][0]["parts"] = chunks.concat().into();
        let streamed = chunks.into_iter().map(|parts| {
            let mut event = chunk("");
            event["artifactUpdate"]["artifact"]["parts"] = parts.into();
            event
        });
        let sent = [begun()].into_iter().chain(streamed).chain([status("COMPLETED", "")]);
        let agent = RawAgent::streaming(sent.collect(), stored.clone()).await;
        assert_eq!(
            alone(&agent.config()).await.at("").ask("go").await["artifacts"],
            stored["artifacts"]
        );
    }
}

#[tokio::test]
async fn a_polled_artifact_that_is_replaced_by_a_longer_one_keeps_no_old_label() {
    let agent = RawAgent::start(|_, _| None).await.without_streams();
    let mut draft = with_output(task("WORKING", ""), "v1");
    draft["artifacts"][0]["name"] = "draft".into();
    draft["artifacts"][0]["metadata"] = json!({ "draft": true });
    agent.store(draft);
    let node = alone(&agent.config()).await;
    let id = node.at("").submit(message("go")).await;
    node.at("").task_when(&id, |task| output(task) == "v1").await;
    agent.store(done("v1 final"));
    assert_eq!(node.at("").settled(&id).await["artifacts"], done("v1 final")["artifacts"]);
}
