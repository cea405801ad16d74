//! Inline files: each reaches the agent, or both the agent and the caller are told why not.

use a2a_mesh_harness::*;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::{claw, said, show_history};
use crate::with;

fn file(name: &str, content: &[u8]) -> Value {
    json!({ "raw": STANDARD.encode(content), "filename": name })
}

async fn submit(node: &Node, parts: Value) -> String {
    node.at("").submit(with(message(""), "parts", parts)).await
}

/// Waits for the upload of the file `name`, and shows it as stored. Gives the upload's parameters.
async fn store(gateway: &FakeGateway, name: &str) -> Value {
    let sent = eventually(name, async || {
        gateway.calls("chat.send").pop().filter(|it| it["attachments"][0]["fileName"] == name)
    })
    .await;
    let media = json!([{ "url": format!("media://inbound/{name}") }]);
    let own = json!({ "role": "user", "idempotencyKey": format!("{}:user", sent["idempotencyKey"].as_str().unwrap()), "__openclaw": { "media": media } });
    gateway.will_answer("chat.history", json!({ "messages": [own] }));
    sent
}

fn rebuild_history(gateway: &FakeGateway) {
    let error = json!({ "code": "UNAVAILABLE", "message": "session history is rebuilding", "retryable": true });
    gateway.will_refuse("chat.history", error);
}

#[tokio::test]
async fn a_file_is_stored_in_the_gateway_and_no_word_of_the_callers_goes_with_it() {
    let (node, gateway) = claw("").await;
    // The last is text, but would not fit in a frame beside the message.
    let long = "/think high ".repeat(5000);
    for (name, content) in
        [("a.pdf", &b"%PDF-1.4 ascii"[..]), ("b.zip", b"PK\xff"), ("c.txt", long.as_bytes())]
    {
        rebuild_history(&gateway);
        let id =
            submit(&node, json!([{ "text": format!("Read {long}") }, file(name, content)])).await;
        let sent = store(&gateway, name).await;
        let run = gateway.next_run().await;
        assert_eq!(
            (&sent["message"], &sent["attachments"][0]["content"]),
            (&json!("/whoami"), &json!(STANDARD.encode(content)))
        );
        assert_eq!(sent["sessionKey"], run.param("sessionKey").replace(":a2a:", ":a2a-files:"));
        assert_has(run.param("message"), &format!("[media attached: media://inbound/{name}]"));
        run.answer("Read.");
        assert_eq!(output(&node.at("").settled(&id).await), "Read.");
    }
}

#[tokio::test]
async fn an_image_that_the_run_refuses_is_stored_as_a_file() {
    let (node, gateway) = claw("").await;
    rebuild_history(&gateway);
    let id = submit(&node, json!([file("a.png", b"\x89PNG")])).await;
    let error = json!({ "code": "INVALID_REQUEST", "message": "active model does not accept image inputs" });
    gateway.next_request().await.respond(json!({ "ok": false, "error": error }));
    store(&gateway, "a.png").await;
    let run = gateway.next_run().await;
    assert_has(run.param("message"), "[media attached: media://inbound/a.png]");
    assert_eq!(run.request["params"].get("attachments"), None);
    run.answer("Seen.");
    assert_eq!(output(&node.at("").settled(&id).await), "Seen.");
}

#[tokio::test]
async fn a_file_that_the_gateway_does_not_take_is_a_note_to_the_agent_and_to_the_caller() {
    let (mut node, gateway) = claw("").await;
    gateway
        .will_refuse("chat.send", json!({ "code": "UNAVAILABLE", "message": "the disk is full" }));
    let causes = [
        "a.png (image/png) did not reach the agent: it is larger than the 1000 bytes",
        "b.pdf (application/pdf) did not reach the agent: it is larger than the 70000 bytes",
        "c.pdf (application/pdf) did not reach the agent: the disk is full",
    ];
    for crashes in [false, true] {
        let parts = json!([
            file("a.png", &[0; 1001]),
            file("b.pdf", &vec![0; 70_001]),
            file("c.pdf", &[0])
        ]);
        let (id, run) = (submit(&node, parts).await, gateway.next_run().await);
        node.at("").task_when(&id, |task| task["status"].to_string().contains(causes[0])).await;
        if crashes {
            node.kill();
            show_history(&gateway, &run, &[said("I got no file.", "stop")], ("done", false));
            node.start().await;
        } else {
            run.answer("I got no file.");
        }
        let task = node.at("").settled(&id).await;
        assert_eq!(state(&task), "COMPLETED");
        assert!(output(&task).starts_with("I got no file.\n["), "{task}");
        for cause in causes {
            assert_has(run.param("message"), cause);
            assert_has(output(&task), cause);
        }
    }
}
