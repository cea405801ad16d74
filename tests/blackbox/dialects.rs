//! Each caller is answered in its own dialect. `tests/interop` does the same with the official SDKs.

use a2a_mesh_harness::*;
use a2a_pb::proto as pb;
use a2a_pb::proto::a2a_service_client::A2aServiceClient;
use http::Method;

use crate::{CALLERS, ECHO, alone, hop, node};

fn tagged(text: &str) -> Value {
    json!({ "message": { "kind": "message", "messageId": "m", "role": "user", "parts": [{ "kind": "text", "text": text }] } })
}

#[tokio::test]
async fn a_0_3_json_rpc_caller_reaches_a_1_0_agent() {
    let (home, _worker, agent) = hop("", "").await;
    let caller = home.agent("mock");
    let mut events = caller.stream("message/stream", tagged("hi")).await;
    let task = events.next().await.unwrap();
    assert_eq!(
        (&task["kind"], &task["status"]["state"], &task["history"][0]["role"]),
        (&json!("task"), &json!("submitted"), &json!("user"))
    );
    let turn = agent.next_turn().await;
    turn.chunk("so far");
    turn.set("INPUT_REQUIRED", "more?");
    let brief = |it: &Value| {
        format!("{} {} {}", it["kind"], it["status"]["state"], it["final"]).replace('"', "")
    };
    let rest: Vec<_> = events.rest().await.iter().map(brief).collect();
    assert_eq!(
        rest,
        [
            "status-update working false",
            "artifact-update null null",
            "status-update input-required true"
        ]
    );

    let id = json!({ "id": task["id"] });
    assert_eq!(
        caller.result("tasks/get", id.clone()).await["artifacts"][0]["parts"],
        json!([{ "kind": "text", "text": "so far" }])
    );
    assert_eq!(caller.result("tasks/cancel", id.clone()).await["status"]["state"], "canceled");
    assert_eq!(caller.error("tasks/cancel", id.clone()).await.0, -32002);
    assert_eq!(
        caller.stream("tasks/resubscribe", id).await.rest().await[0]["error"]["code"],
        -32004
    );
}

#[tokio::test]
async fn rest_has_a_dialect_for_each_version() {
    let (home, _worker, _agent) = hop("", "").await;
    let caller = home.at("/agents/mock/a2a/rest");
    // A configuration without `blocking` means not to wait.
    let old = json!({ "message": { "messageId": "m", "role": "ROLE_USER", "content": [{ "text": "hi" }] }, "configuration": {} });
    let task = caller.post("/v1/message:send", old).await.json()["task"].take();
    assert_eq!(task["history"][0]["content"][0]["text"], "hi");
    let id = task["id"].as_str().unwrap();
    let events = Events::of(caller.request(Method::POST, &format!("/tasks/{id}:subscribe"))).await;
    assert_eq!(
        state(&caller.post(&format!("/v1/tasks/{id}:cancel"), "").await.json()),
        "CANCELLED"
    );
    assert_eq!(state(&events.rest().await.pop().unwrap()["statusUpdate"]), "CANCELED");

    let current = caller
        .header("accept", "application/a2a+json")
        .get(&format!("/tasks/{id}?history_length=0"))
        .await;
    assert_eq!(
        (current.header("content-type"), current.json().get("history")),
        ("application/a2a+json", None)
    );
    let missing = caller.get("/tasks/nope:subscribe").await;
    let error = &missing.json()["error"];
    assert_eq!(
        (missing.status, &error["status"], &error["details"][0]["reason"]),
        (404, &json!("NOT_FOUND"), &json!("TASK_NOT_FOUND"))
    );
    let missing = caller.get("/v1/tasks/nope").await;
    assert_eq!((missing.status, &missing.json()["code"]), (404, &json!(-32001)));
    assert_eq!(caller.post(&format!("/tasks/{id}:cancel"), "{}").await.status, 400);
}

#[tokio::test]
async fn a_stated_version_must_be_served_and_fit_the_call() {
    let node = alone(ECHO).await;
    let current = json!({ "message": message("hi") });
    for (version, method, params, is_served) in [
        ("1.0.1", "SendMessage", &current, true),
        ("0.3.0", "message/send", &tagged("hi"), true),
        ("7.0", "SendMessage", &current, false),
        ("7.0", "message/send", &tagged("hi"), false),
        ("0.3", "SendMessage", &current, false),
    ] {
        let reply =
            node.at("").header("a2a-version", version).rpc(method, params.clone()).await.json();
        assert_eq!(
            reply["error"]["code"],
            if is_served { json!(null) } else { json!(-32009) },
            "{version} {method}"
        );
    }
    assert_has(
        node.at("").get("/a2a/rest/tasks?A2A-Version=7.0").await.text,
        "VERSION_NOT_SUPPORTED",
    );
}

#[tokio::test]
async fn an_agent_is_selected_by_url_tenant_or_header_on_every_binding() {
    let node = node("grpc")
        .with(&format!("{CALLERS}{ECHO}{}skills = ['loud']", command_agent("coder", "tr a-z A-Z")));
    let separate = node.port + 1;
    let node = node.with(&format!("server.grpc_listen = '127.0.0.1:{separate}'")).started().await;
    let (caller, send) = (node.at("").token("token-1"), json!({ "message": message("hi") }));
    let by_tenant = |tenant: &str| crate::with(send.clone(), "tenant", tenant);
    assert_eq!(output(&caller.result("SendMessage", by_tenant("coder")).await["task"]), "HI");
    assert_eq!(
        output(&caller.post("/a2a/rest/skill.loud/message:send", &send).await.json()["task"]),
        "HI"
    );
    assert_eq!(
        output(
            &caller.header("a2a-mesh-target", "coder").result("message/send", tagged("hi")).await
        ),
        "HI"
    );
    assert_has(
        node.agent("echo").token("token-1").error("SendMessage", by_tenant("coder")).await.1,
        "tenant",
    );
    assert_eq!(caller.post("/agents/nobody/a2a/rest/message:send", &send).await.status, 404);

    for port in [node.port, separate] {
        let channel = tonic::transport::Endpoint::try_from(format!("http://127.0.0.1:{port}"))
            .unwrap()
            .connect_lazy();
        let send = async |tenant: &str, metadata: &[(&'static str, &str)]| {
            let part = pb::Part {
                content: Some(pb::part::Content::Text("hi".into())),
                ..Default::default()
            };
            let message = Some(pb::Message {
                message_id: "m".into(),
                role: 1,
                parts: vec![part],
                ..Default::default()
            });
            let mut request = tonic::Request::new(pb::SendMessageRequest {
                tenant: tenant.into(),
                message,
                ..Default::default()
            });
            metadata.iter().for_each(|(key, value)| {
                _ = request.metadata_mut().insert(*key, value.parse().unwrap())
            });
            A2aServiceClient::new(channel.clone())
                .send_message(request)
                .await
                .map(|reply| format!("{:?}", reply.into_inner()))
        };
        let token = ("authorization", "Bearer token-1");
        assert_has(send("coder", &[token]).await.unwrap(), "HI");
        assert_has(send("", &[token, ("a2a-mesh-target", "skill.loud")]).await.unwrap(), "HI");
        let unknown = send("nobody", &[token]).await.unwrap_err();
        assert_eq!(
            (unknown.code(), unknown.message()),
            (
                tonic::Code::NotFound,
                "no agent named \"nobody\" is known, or its allow list lacks caller one"
            )
        );
        assert_eq!(send("coder", &[]).await.unwrap_err().code(), tonic::Code::Unauthenticated);
    }
}

#[tokio::test]
async fn the_bytes_of_a_0_3_file_are_read_as_each_callers_setting_says() {
    let callers = "callers = [{ name = 'py', token = 'py' }, { name = 'js', token = 'js', file_bytes = 'raw' }]";
    let node = alone(&format!("server.file_bytes = 'base64'\n{callers}\n{ECHO}")).await;
    // "hi", in base64 once and twice.
    for (token, bytes) in [("js", "aGk="), ("py", "YUdrPQ==")] {
        let (caller, parts) = (
            node.at("").token(token),
            json!([{ "file": { "fileWithBytes": bytes, "mimeType": "text/plain" } }]),
        );
        let send =
            json!({ "message": { "messageId": "m", "role": "ROLE_USER", "content": parts } });
        let task = caller.post("/a2a/rest/v1/message:send", send).await.json()["task"].take();
        assert_eq!(task["artifacts"][0]["parts"], parts);
        assert_eq!(
            caller.task(task["id"].as_str().unwrap()).await["artifacts"][0]["parts"][0]["raw"],
            "aGk="
        );
    }
}
