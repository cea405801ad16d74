//! The `openclaw` backend against a fake gateway. `tests/interop` has the real one.

mod files;
mod subagents;

use a2a_mesh_harness::*;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use crate::{CALLERS, alone, with};

async fn claw(settings: &str) -> (Node, FakeGateway) {
    let gateway = FakeGateway::start().await;
    let node =
        alone(&format!("outbound.files = ['files.example']\n{}{settings}", gateway.config("claw")))
            .await;
    (node, gateway)
}

/// A run that the node knows to be under way.
async fn running(node: &Node, gateway: &FakeGateway) -> (String, Run) {
    let (id, run) = (node.at("").submit(message("hi")).await, gateway.next_run().await);
    run.say("1", "Half");
    node.at("").task_when(&id, |task| output(task) == "Half").await;
    (id, run)
}

fn said(text: &str, stop: &str) -> Value {
    json!({ "role": "assistant", "content": [{ "type": "text", "text": text }], "stopReason": stop })
}

/// Shows a session in which an earlier turn has been answered, and `later` follows the run's message.
fn show_history(
    gateway: &FakeGateway,
    run: &Run,
    later: &[Value],
    (status, is_active): (&str, bool),
) {
    let own = json!({ "role": "user", "content": "hi", "idempotencyKey": format!("{}:user", run.param("idempotencyKey")) });
    let messages = [&[said("An earlier answer.", "stop"), own], later].concat();
    gateway.will_answer("chat.history", json!({ "messages": messages, "sessionInfo": { "status": status, "hasActiveRun": is_active } }));
}

#[tokio::test]
async fn text_streams_and_only_the_end_of_the_run_is_the_answer() {
    let (node, gateway) = claw("token = 'shared'\npassword = 'word'").await;
    let mut stream =
        node.at("").stream("SendStreamingMessage", json!({ "message": message("hi") })).await;
    let run = gateway.next_run().await;
    run.say_as("somebody-elses", "1", "Not yours.");
    for (item, text, chunk) in
        [("1", "Let me", "Let me"), ("1", "Let me look.", " look."), ("2", "Found", "\n\nFound")]
    {
        run.say(item, text);
        assert_eq!(stream.chunk().await.unwrap(), chunk);
    }
    run.finish(json!([{ "text": "Model Fallback: m2", "isFallbackNotice": true }, { "text": "Found it." }]));
    let id = stream.rest().await.pop().unwrap()["statusUpdate"]["taskId"].take();
    let task = node.at("").task(id.as_str().unwrap()).await;
    assert_eq!(
        (state(&task), &*output(&task), reason(&task)),
        ("COMPLETED", "Found it.", "Found it.")
    );
    assert!(!task.to_string().contains("/home/private"));

    let connect = gateway.called("connect").await;
    assert_eq!(
        (&connect["scopes"], &connect["auth"]),
        (
            &json!(["operator.read", "operator.write"]),
            &json!({ "token": "shared", "password": "word" })
        )
    );
    assert!((3500..3700).contains(&run.request["params"]["timeout"].as_u64().unwrap()));
}

#[tokio::test]
async fn each_way_in_which_a_run_fails_is_a_failed_task_with_its_cause() {
    let (node, gateway) = claw("[breaker]\nsoft_threshold = 100\nfailure_threshold = 100").await;
    let error = |text: &str| json!({ "payloads": [{ "text": text, "isError": true }] });
    let outcomes = [
        (
            true,
            json!({ "ok": false, "payload": { "status": "error" }, "error": { "code": "UNAVAILABLE", "message": "LLM request failed" } }),
            "LLM request failed",
        ),
        (
            true,
            json!({ "ok": true, "payload": { "status": "timeout", "summary": "aborted", "result": error("Request timed out") } }),
            "Request timed out",
        ),
        (
            true,
            json!({ "ok": true, "payload": { "status": "error", "summary": "failed", "result": error("no response") } }),
            "no response",
        ),
        (
            true,
            json!({ "ok": true, "payload": { "status": "timeout", "summary": "aborted", "stopReason": "rpc" } }),
            "aborted",
        ),
        (
            false,
            json!({ "ok": false, "error": { "code": "INVALID_REQUEST", "message": "unknown agent id" } }),
            "refused the message: unknown agent id",
        ),
        (
            false,
            json!({ "ok": false, "error": { "code": "FORBIDDEN", "message": "missing scope" } }),
            "refused the message: missing scope",
        ),
    ];
    for (is_accepted, outcome, cause) in outcomes {
        let (id, run) = (node.at("").submit(message("hi")).await, gateway.next_request().await);
        if is_accepted { run.accept() } else { run }.respond(outcome);
        let task = node.at("").settled(&id).await;
        assert_eq!((state(&task), task.get("artifacts")), ("FAILED", None));
        assert_has(reason(&task), cause);
    }
    // A gateway that is starting has not taken the turn, so it is given it again.
    let id = node.at("").submit(message("hi")).await;
    gateway
        .next_request()
        .await
        .respond(json!({ "ok": false, "error": { "code": "UNAVAILABLE", "message": "starting" } }));
    gateway.next_run().await.answer("up now");
    assert_eq!(output(&node.at("").settled(&id).await), "up now");
}

#[tokio::test]
async fn a_cancel_aborts_the_run_even_after_the_node_has_crashed() {
    let (mut node, gateway) = claw("").await;
    for crashes in [false, true] {
        let (id, run) = running(&node, &gateway).await;
        if crashes {
            node.kill();
            node.start().await;
        }
        assert_eq!(state(&node.at("").result("CancelTask", json!({ "id": id })).await), "CANCELED");
        assert_eq!(
            gateway.called("chat.abort").await,
            json!({ "sessionKey": run.param("sessionKey"), "runId": run.param("idempotencyKey") })
        );
    }
    let devices: Vec<_> =
        gateway.calls("connect").iter().map(|it| it["device"]["id"].clone()).collect();
    assert!(devices.len() == 2 && devices[0] == devices[1], "{devices:?}");
}

#[tokio::test]
async fn a_run_outlasts_a_dropped_socket_and_a_crash_of_the_node() {
    let (mut node, gateway) = claw("").await;
    for crashes in [false, true] {
        let (id, run) = running(&node, &gateway).await;
        show_history(&gateway, &run, &[], ("running", true));
        if crashes {
            node.kill();
            node.start().await;
        } else {
            gateway.disconnect();
        }
        until("text on the new connection", async || {
            run.say("1", "Half and half");
            output(&node.at("").task(&id).await) == "Half and half"
        })
        .await;
        show_history(
            &gateway,
            &run,
            &[said("Whole.\nMEDIA:https://files.example/a.png", "stop")],
            ("done", false),
        );
        let task = node.at("").settled(&id).await;
        assert_eq!(
            (output(&task), &task["artifacts"][0]["parts"][1]["mediaType"]),
            ("Whole.".into(), &json!("image/png"))
        );
    }
    assert_eq!(gateway.calls("agent").len(), 2);
}

#[tokio::test]
async fn a_gateway_that_has_crashed_is_asked_and_not_sent_the_turn_again() {
    let (node, gateway) = claw("").await;
    let (id, run) = running(&node, &gateway).await;
    let restart = |gateway: &FakeGateway| {
        gateway.will_answer("connect", FakeGateway::hello("boot-2"));
        gateway.disconnect();
    };
    let mut later = vec![
        json!({ "role": "user", "content": "[System] Go on.", "idempotencyKey": "new:user" }),
        said("Calling a tool.", "toolUse"),
    ];
    show_history(&gateway, &run, &later, ("running", false));
    restart(&gateway);
    until("a second look", async || gateway.calls("chat.history").len() > 1).await;
    assert_eq!(state(&node.at("").task(&id).await), "WORKING");
    later.push(with(
        said("[chat.history omitted: message too large]", ""),
        "__openclaw",
        json!({ "id": "m-9" }),
    ));
    gateway.will_answer(
        "chat.message.get",
        json!({ "ok": true, "message": said("Resumed.", "stop") }),
    );
    show_history(&gateway, &run, &later, ("done", false));
    assert_eq!(
        (output(&node.at("").settled(&id).await), gateway.calls("agent").len()),
        ("Resumed.".into(), 1)
    );

    let cut_short = with(said("Half", "stop"), "openclawAbort", json!({ "aborted": true }));
    for (later, status, cause) in [
        (vec![], "done", "the outcome is unknown: the gateway restarted"),
        (vec![cut_short], "killed", "status is killed"),
    ] {
        let (node, gateway) = claw("lost_after = '200ms'").await;
        let (id, run) = running(&node, &gateway).await;
        show_history(&gateway, &run, &later, (status, false));
        restart(&gateway);
        assert_has(reason(&node.at("").settled(&id).await), cause);
        assert_eq!(gateway.calls("agent").len(), 1);
    }
}

#[tokio::test]
async fn a_session_is_one_callers_and_takes_one_turn_at_a_time() {
    let gateway = FakeGateway::start().await;
    let node = alone(&format!("{CALLERS}{}", gateway.config("claw"))).await;
    let (mut ids, mut runs) = (Vec::new(), Vec::new());
    for (token, context, text) in [
        ("token-1", "c", "first"),
        ("token-1", "c", "second"),
        ("token-1", "c", "third"),
        ("token-1", "C", "x"),
        ("token-2", "c", "x"),
    ] {
        ids.push(node.at("").token(token).submit(with(message(text), "contextId", context)).await);
    }
    for _ in 0..3 {
        runs.push(gateway.next_run().await);
    }
    let sessions: std::collections::BTreeSet<_> =
        runs.iter().map(|run| run.param("sessionKey")).collect();
    assert_eq!(sessions.len(), 3);

    let first = runs.iter().find(|run| run.param("message") == "first").unwrap();
    first.respond(json!({ "ok": true, "payload": { "status": "error", "summary": "failed" } }));
    for (text, id) in ["second", "third"].into_iter().zip(&ids[1..]) {
        let run = gateway.next_run().await;
        assert_eq!(
            (run.param("message"), run.param("sessionKey")),
            (text, first.param("sessionKey"))
        );
        run.answer(text);
        assert_eq!(output(&node.at("").token("token-1").settled(id).await), text);
    }
}

#[tokio::test]
async fn a_message_reaches_the_agent_whole_and_as_text_or_is_refused() {
    let (node, gateway) =
        claw("agent_id = 'ops'\nagent_ids = ['Main']\nlegacy_session_keys = true").await;
    let file =
        |name: &str, content: &[u8]| json!({ "raw": STANDARD.encode(content), "filename": name });
    let long = "7".repeat(5000);
    let parts = json!([{ "text": " /reset" }, { "data": { "n": long } }, file("a.png", b"\x89PNG"), file("n.md", b"# Notes"), { "url": "https://files.example/q.pdf" }]);
    node.at("").submit(with(with(message(""), "parts", parts), "contextId", "Old-1")).await;
    let run = gateway.next_run().await;
    assert!(run.param("message").starts_with("The caller writes:\n /reset\n"));
    for part in [&long, "\n# Notes\n", "https://files.example/q.pdf"] {
        assert_has(run.param("message"), part);
    }
    assert_eq!(
        run.request["params"]["attachments"],
        json!([{ "type": "image", "mimeType": "image/png", "fileName": "a.png", "content": "iVBORw==" }])
    );
    assert_eq!((run.param("agentId"), run.param("sessionKey")), ("ops", "agent:ops:a2a:old-1"));

    assert_has(reason(&node.at("").send(message(&"x".repeat(100_000))).await), "100000 bytes");
    let selecting = |id: &str| {
        let message = json!({ "messageId": "m", "role": "user", "agentId": id, "parts": [{ "kind": "text", "text": "hi" }] });
        json!({ "message": message, "configuration": { "blocking": id != "main" } })
    };
    assert_has(node.at("").result("message/send", selecting("root")).await, "agent_ids");
    node.at("").result("message/send", selecting("main")).await;
    assert_eq!(
        (gateway.next_run().await.param("agentId"), gateway.calls("agent").len()),
        ("main", 2)
    );
}

#[tokio::test]
async fn a_media_path_is_read_only_inside_the_media_folder() {
    let (node, gateway) = claw("media_dir = 'media'").await;
    std::fs::create_dir(node.path("media")).unwrap();
    std::fs::write(node.path("media/a.txt"), "fine").unwrap();
    std::os::unix::fs::symlink(node.path("data/node.key"), node.path("media/link")).unwrap();
    let id = node.at("").submit(message("hi")).await;
    let paths = ["media/a.txt", "data/node.key", "media/../data/node.key", "media/link"]
        .map(|path| node.path(path));
    gateway
        .next_run()
        .await
        .finish(json!([{ "text": "Here.", "mediaUrl": paths[0], "mediaUrls": paths }]));
    let task = node.at("").settled(&id).await;
    assert_eq!(
        task["artifacts"][0]["parts"][1],
        json!({ "raw": "ZmluZQ==", "filename": "a.txt", "mediaType": "text/plain" })
    );
    assert_eq!(output(&task).matches("A file was left out").count(), 3);
}

#[tokio::test]
async fn a_gateway_that_would_fail_every_turn_is_not_offered_and_doctor_says_why() {
    let gateway = FakeGateway::start().await;
    let mut node = crate::node("claw").with(&format!(
        "{}token = {{ env = 'GATEWAY_TOKEN' }}\nprobe_interval = '50ms'",
        gateway.config("claw")
    ));
    node.environment = vec![("GATEWAY_TOKEN", "by reference".into())];
    node.start().await;
    assert_eq!(gateway.called("connect").await["auth"]["token"], "by reference");
    let is_explained = async |cure: &str| {
        gateway.disconnect();
        until(cure, async || {
            node.admin().get("/api/agents").await.json()[0]["problem"]
                .as_str()
                .is_some_and(|it| it.contains(cure))
        })
        .await;
        node.sees("claw", 0).await;
        let ran = node.run(&["doctor"]).await;
        assert_eq!(ran.code, 1);
        assert_has(
            ran.stdout.lines().find(|line| line.starts_with("FAIL  agent claw: gateway")).unwrap(),
            cure,
        );
    };
    gateway.will_answer(
        "connect",
        with(FakeGateway::hello("b"), "auth", json!({ "scopes": ["operator.read"] })),
    );
    is_explained("withholds the scope operator.write").await;
    for (code, cure) in [
        ("PROTOCOL_MISMATCH", "upgrade"),
        ("AUTH_TOKEN_MISMATCH", "gateway.auth"),
        ("PAIRING_REQUIRED", "openclaw devices approve r-1"),
    ] {
        gateway.will_refuse("connect", json!({ "code": "INVALID_REQUEST", "message": "no", "details": { "code": code, "requestId": "r-1" } }));
        is_explained(cure).await;
    }
    gateway.will_answer("connect", FakeGateway::hello("b"));
    node.sees("claw", 1).await;
    gateway.will_answer("agents.list", json!({ "agents": [{ "id": "ops" }] }));
    is_explained("set agent_id to one of: ops").await;
}
