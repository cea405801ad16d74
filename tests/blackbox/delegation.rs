//! The MCP tools. `tests/interop` calls them with the official SDK and from a real OpenClaw.

use a2a_mesh_harness::*;

use crate::{CALLERS, ECHO, alone, hop, node};

/// The result's text and details.
pub(crate) async fn tool(
    caller: &Caller,
    name: &str,
    arguments: Value,
    session: Option<&str>,
) -> (String, Value) {
    let params =
        json!({ "name": name, "arguments": arguments, "_meta": { "a2a-mesh/session": session } });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let mut result = caller
        .header("accept", "application/json, text/event-stream")
        .post("/mcp", call)
        .await
        .json()["result"]
        .take();
    assert_eq!(result["isError"] == true, result["structuredContent"]["ok"] == false, "{result}");
    (result["content"][0]["text"].as_str().unwrap().into(), result["structuredContent"].take())
}

#[tokio::test]
async fn a_conversation_keeps_its_remote_context_through_a_restart_and_never_shows_its_name() {
    let agent = MockAgent::start().await;
    let worker = node("worker").joining(&[]).with(&agent.config("mock")).started().await;
    // It has no agent, and no port that a peer could dial.
    let mut home = node("home").joining(&[&worker]).with("mesh.listen = []").started().await;
    let mut contexts = Vec::new();
    for session in ["chat:private-1", "chat:private-1", "chat:private-2"] {
        home.sees("mock", 1).await;
        let (caller, arguments) =
            (home.at(""), json!({ "agent": "mock", "message": "hi", "conversation": "overruled" }));
        let ((text, _), turn) =
            tokio::join!(tool(&caller, "a2a_delegate", arguments, Some(session)), async {
                let turn = agent.next_turn().await;
                turn.chunk("in ");
                turn.answer("pieces");
                turn
            });
        assert_eq!(text, "in pieces");
        assert!(
            !turn.request.body.to_string().contains("private")
                && turn.message().get("taskId").is_none()
        );
        contexts.push(turn.message()["contextId"].clone());
        home.kill();
        home.start().await;
    }
    assert!(contexts[0] == contexts[1] && contexts[0] != contexts[2]);
}

#[tokio::test]
async fn a_slow_task_is_waited_for_answered_and_canceled_by_its_id() {
    let (home, _worker, agent) = hop(&format!("{CALLERS}delegation.wait = '10ms'"), "").await;
    let caller = home.at("").token("token-1");
    let (text, started) =
        tool(&caller, "a2a_delegate", json!({ "agent": "mocking", "message": "weather?" }), None)
            .await;
    assert_has(text, "Call a2a_wait");
    assert_has(&started["next"], "Call a2a_wait");
    assert_has(&started["next"], started["conversation"].as_str().unwrap());
    // The agent's own name would lead to another context.
    assert_has(&started["next"], "mocking");
    let task = json!({ "task_id": started["task_id"], "wait_seconds": 40 });
    assert_has(
        tool(&home.at("").token("token-2"), "a2a_wait", task.clone(), None).await.0,
        "not found",
    );

    let ((text, asked), ()) = tokio::join!(tool(&caller, "a2a_wait", task.clone(), None), async {
        agent.next_turn().await.set("INPUT_REQUIRED", "Which city?")
    });
    assert_eq!(
        [&asked["state"], &asked["agent"], &asked["answer"]],
        ["input-required", "mock", "Which city?"]
    );
    assert_has(text, "Reply with a2a_answer");
    assert_has(&asked["next"], "Reply with a2a_answer");
    let answer =
        json!({ "agent": "mocking", "message": "Oslo", "conversation": started["conversation"] });
    assert_eq!(tool(&caller, "a2a_delegate", answer, None).await.1["task_id"], started["task_id"]);
    let turn = agent.next_turn().await;
    assert_eq!(tool(&caller, "a2a_cancel", task, None).await.1["state"], "canceled");
    assert_eq!(turn.state(), "CANCELED");

    let (text, failed) = tool(
        &caller,
        "a2a_delegate",
        json!({ "agent": "mock", "message": "refuse", "wait_seconds": 40 }),
        None,
    )
    .await;
    assert_eq!(failed["ok"], false);
    assert_has(text, "no invoices today");
}

#[tokio::test]
async fn only_listed_agents_are_shown_and_called_and_no_token_is_needed_for_them() {
    let (agent, hidden) = (MockAgent::start().await, command_agent("hidden", "cat"));
    let settings = "delegation = { allow = ['outside', 'echo'], max_per_minute = 2 }\noutbound.files = ['files.example']";
    let node = alone(&format!(
        "{settings}\n{ECHO}{hidden}{}share = false\ntoken = 'theirs'\nagent_id = 'ops'",
        agent.config("outside")
    ))
    .await;
    let caller = node.at("");
    let (text, listed) = tool(&caller, "a2a_agents", json!({}), None).await;
    assert_eq!(
        [&listed["agents"][0]["name"], &listed["agents"][1]["name"], &listed["agents"][2]],
        [&json!("echo"), &json!("outside"), &Value::Null]
    );
    assert!(text.contains("mocking") && !text.contains("theirs"));
    assert_has(
        tool(&caller, "a2a_delegate", json!({ "agent": "hidden", "message": "hi" }), None).await.0,
        "delegation.allow",
    );
    assert_has(
        tool(&caller, "a2a_delegate", json!({ "agent": "echo" }), None).await.0,
        "missing field `message`",
    );

    let file = |uri: &str| json!({ "peer": "Outside", "uri": uri, "text": "look" });
    assert_has(
        tool(&caller, "a2a_send_file", file(&agent.server.url()), None).await.0,
        "outbound.files",
    );
    let ((text, _), turn) = tokio::join!(
        tool(&caller, "a2a_send_file", file("https://files.example/q3.pdf?v=1"), Some("s")),
        async {
            let turn = agent.next_turn().await;
            turn.set("COMPLETED", "got it");
            turn
        }
    );
    assert_eq!((&*text, turn.request.header("authorization")), ("got it", "Bearer theirs"));
    assert_eq!(
        turn.message()["parts"][1],
        json!({ "url": "https://files.example/q3.pdf?v=1", "filename": "q3.pdf", "mediaType": "application/pdf" })
    );
    assert_eq!(turn.message()["metadata"]["openclaw/agentId"], "ops");
    // This is what ends a ring of agents that drop the chain.
    assert_has(
        tool(&caller, "a2a_delegate", json!({ "agent": "echo", "message": "hi" }), None).await.0,
        "delegation.max_per_minute",
    );
}

#[tokio::test]
async fn a_long_answer_is_cut_and_its_task_keeps_all_of_it() {
    let node = alone(&format!("delegation.max_answer_size = 5\n{ECHO}")).await;
    let (caller, arguments) = (node.at(""), json!({ "agent": "echo", "message": "ééééé" }));
    let (text, result) = tool(&caller, "a2a_delegate", arguments, Some("s")).await;
    assert_eq!(text, "éé\n[Cut at delegation.max_answer_size. The task has all 10 bytes.]");
    assert_eq!(output(&caller.task(result["task_id"].as_str().unwrap()).await), "ééééé");

    let misspelt = json!({ "agent": "echo", "message": "hi", "conversation_id": "c" });
    assert_has(tool(&caller, "a2a_delegate", misspelt, None).await.0, "field `conversation_id`");
}

#[tokio::test]
async fn a_tool_waits_for_an_offline_agent_and_the_plugins_send_does_not() {
    let node = alone("[[agents]]\nname = 'off'\nkind = 'command'\ncommand = ['./missing']").await;
    let caller = node.at("");
    let sent = caller.post("/a2a/send", json!({ "peer": "off", "message": "hi" })).await;
    assert_eq!(sent.json()["statusCode"], 503);
    let arguments = json!({ "agent": "off", "message": "hi", "wait_seconds": 0 });
    let task = json!({ "task_id": tool(&caller, "a2a_delegate", arguments, None).await.1["task_id"], "wait_seconds": 0 });
    until("the reason", async || {
        tool(&caller, "a2a_wait", task.clone(), None).await.0.contains("to become available")
    })
    .await;
}

#[tokio::test]
async fn an_openclaw_turn_passes_its_chain_to_what_it_delegates() {
    let (gateway, agent) = (FakeGateway::start().await, MockAgent::start().await);
    let node = alone(&(gateway.config("claw") + &agent.config("mock"))).await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    node.at("").header("traceparent", trace).submit(message("hi")).await;
    let run = gateway.next_run().await;
    assert_eq!(run.request["traceparent"], trace);
    let delegate = async |agent: &str| {
        tool(
            &node.at(""),
            "a2a_delegate",
            json!({ "agent": agent, "message": "go", "wait_seconds": 0 }),
            Some(run.param("sessionKey")),
        )
        .await
    };
    assert_has(delegate("claw").await.0, "may not be delegated back");
    delegate("mock").await;
    let request = agent.next_turn().await.request;
    assert_eq!(
        (
            request.header("traceparent"),
            request.body["params"]["metadata"]["a2a-mesh/chain"].as_array().unwrap().len()
        ),
        (trace, 2)
    );
}

#[tokio::test]
async fn a_wait_reports_progress_only_to_a_call_that_asks_for_it() {
    let (home, _worker, agent) = hop("server.heartbeat = '20ms'", "").await;
    let caller = home.at("").header("accept", "application/json, text/event-stream");
    let call = |meta: Value, wait: f64| {
        let arguments = json!({ "agent": "mock", "message": "hi", "wait_seconds": wait });
        let params = json!({ "name": "a2a_delegate", "arguments": arguments, "_meta": meta });
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params })
    };
    let request = caller.request(reqwest::Method::POST, "/mcp");
    let mut events =
        Events::of(request.body(call(json!({ "progressToken": "p" }), 40.0).to_string())).await;
    let turn = agent.next_turn().await;
    turn.set("WORKING", "Reading page 1");
    // The agent says it once, and the node repeats it.
    let (mut last, mut repeats) = (0.0, 0);
    while repeats < 3 {
        let progress = events.next().await.unwrap()["params"].take();
        assert_eq!(progress["progressToken"], "p");
        assert!(progress["progress"].as_f64().unwrap() > last);
        last = progress["progress"].as_f64().unwrap();
        repeats += usize::from(progress["message"] == "Reading page 1");
    }
    turn.answer("done");
    assert_eq!(events.rest().await.pop().unwrap()["structuredContent"]["answer"], "done");

    let plain = caller.post("/mcp", call(json!({}), 0.2)).await;
    assert_eq!(plain.header("content-type"), "application/json");
    assert_has(&plain.json()["result"]["structuredContent"]["next"], "a2a_wait");
}

#[tokio::test]
async fn a_question_is_answered_with_data_by_its_tasks_id() {
    let (home, _worker, agent) = hop(CALLERS, "").await;
    let caller = home.at("").token("token-1");
    let ((_, asked), ()) = tokio::join!(
        tool(&caller, "a2a_delegate", json!({ "agent": "mock", "message": "pay" }), None),
        async { agent.next_turn().await.set("INPUT_REQUIRED", "Approve?") }
    );
    let (data, metadata) =
        (json!({ "approved": true }), json!({ "adk_type": "function_response" }));
    let answer = json!({ "task_id": asked["task_id"], "data": data, "metadata": metadata });
    assert_has(
        tool(&home.at("").token("token-2"), "a2a_answer", answer.clone(), None).await.0,
        "not found",
    );
    let ((text, ended), turn) =
        tokio::join!(tool(&caller, "a2a_answer", answer.clone(), None), async {
            let turn = agent.next_turn().await;
            turn.answer("paid");
            turn
        });
    assert_eq!(turn.message()["parts"], json!([{ "data": data, "metadata": metadata }]));
    assert_eq!((&*text, &ended["task_id"]), ("paid", &asked["task_id"]));

    // A late approval must not begin a task of its own.
    assert_has(tool(&caller, "a2a_answer", answer, None).await.0, "waits for no answer");
    let (_, listed) = tool(&caller, "a2a_tasks", json!({}), None).await;
    assert_eq!(listed["tasks"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_task_of_an_agent_that_may_not_be_delegated_to_is_neither_listed_nor_answered() {
    let agent = MockAgent::start().await;
    let node = alone(&format!("delegation.allow = ['echo']\n{ECHO}{}", agent.config("mock"))).await;
    let id = node.at("/agents/mock").submit(message("pay")).await;
    agent.next_turn().await.set("INPUT_REQUIRED", "Approve?");
    node.at("").task_when(&id, |task| state(task) == "INPUT_REQUIRED").await;
    let answer = json!({ "task_id": id, "message": "yes" });
    assert_has(tool(&node.at(""), "a2a_answer", answer, None).await.0, "delegation.allow");
    assert_eq!(tool(&node.at(""), "a2a_tasks", json!({}), None).await.1["tasks"], json!([]));
}

#[tokio::test]
async fn a_model_lists_its_own_tasks_and_no_other_callers_or_chats() {
    let agent = MockAgent::start().await;
    let node = alone(&format!("{CALLERS}{ECHO}{}", agent.config("mock"))).await;
    let (caller, stranger) = (node.at("").token("token-1"), node.at("").token("token-2"));
    let ((_, asked), ()) = tokio::join!(
        tool(
            &caller,
            "a2a_delegate",
            json!({ "agent": "mocking", "message": "pay" }),
            Some("first")
        ),
        async { agent.next_turn().await.set("INPUT_REQUIRED", "Approve?") }
    );
    for number in 0..20 {
        let arguments = json!({ "agent": "echo", "message": format!("note {number}") });
        tool(&caller, "a2a_delegate", arguments, Some("second")).await;
    }
    let list = async |caller: &Caller, arguments: Value, session: Option<&str>| {
        let (text, listed) = tool(caller, "a2a_tasks", arguments, session).await;
        let tasks = listed["tasks"].as_array().unwrap().clone();
        tasks.iter().for_each(|task| assert_has(&text, task["task_id"].as_str().unwrap()));
        (tasks, listed["page"].clone())
    };
    let (newest, page) = list(&caller, json!({}), None).await;
    assert_eq!((newest.len(), &newest[0]["request"]), (20, &json!("note 19")));
    for (arguments, session) in [
        (json!({ "page": page }), None),
        (json!({ "state": "input-required" }), None),
        (json!({ "conversation": "first" }), None),
        (json!({ "conversation": "second" }), Some("first")),
    ] {
        let (tasks, page) = list(&caller, arguments, session).await;
        assert_eq!((tasks.len(), &tasks[0]["task_id"], page), (1, &asked["task_id"], Value::Null));
        assert_eq!(
            [&tasks[0]["agent"], &tasks[0]["state"], &tasks[0]["request"]],
            ["mock", "input-required", "pay"]
        );
        assert_has(&tasks[0]["next"], "a2a_answer");
    }
    assert_eq!(list(&stranger, json!({}), None).await.0.len(), 0);
    assert_has(tool(&caller, "a2a_tasks", json!({ "state": "done" }), None).await.0, "completed");
}
