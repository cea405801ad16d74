//! Every operation on every binding: as the task's owner, as another caller, and with no token.

use a2a_mesh_harness::*;
use a2a_mesh_proto::a2a::{self, Operation, Request};
use a2a_mesh_proto::{Binding, ErrorKind, FileBytes, Version, grpc, jsonrpc, rest};

use crate::{CALLERS, hop, node};

const FILES: FileBytes = FileBytes::Raw;

fn request(operation: Operation, id: &str, hook: &str) -> Request {
    let mut message: a2a::Message = serde_json::from_value(message("reply")).unwrap();
    message.task_id = id.into();
    let send = a2a::SendRequest { message, ..Default::default() };
    let push = a2a::PushRequest { task_id: id.into(), id: "p".into(), ..Default::default() };
    match operation {
        Operation::Send => Request::Send(send),
        Operation::Stream => Request::Stream(send),
        Operation::Get => Request::Get(a2a::TaskRequest::new(id)),
        Operation::List => Request::List(Default::default()),
        Operation::Cancel => Request::Cancel(a2a::TaskRequest::new(id)),
        Operation::Subscribe => Request::Subscribe(a2a::TaskRequest::new(id)),
        Operation::CreatePush => Request::CreatePush(a2a::PushConfig {
            task_id: id.into(),
            id: "q".into(),
            url: hook.into(),
            ..Default::default()
        }),
        Operation::GetPush => Request::GetPush(push),
        Operation::ListPush => Request::ListPush(a2a::PushRequest { id: String::new(), ..push }),
        Operation::DeletePush => Request::DeletePush(push),
        Operation::ExtendedCard => Request::ExtendedCard(Default::default()),
    }
}

/// The start of the answer, or the kind of refusal.
async fn call(
    node: &Node,
    (version, binding): (Version, Binding),
    token: Option<&str>,
    request: Request,
) -> Result<String, ErrorKind> {
    let operation = request.operation();
    let (method, path, body) = match binding {
        Binding::JsonRpc => {
            ("POST", "/a2a/jsonrpc".into(), jsonrpc::encode_call(version, &request).into_bytes())
        }
        Binding::Rest => {
            let call = rest::encode_call(version, FILES, request);
            (
                call.method,
                format!("/a2a/rest{}", call.path),
                call.body.unwrap_or_default().into_bytes(),
            )
        }
        Binding::Grpc => {
            let method = grpc::Method::of(version, operation).unwrap();
            let message = method.encode_request(FILES, &request).unwrap();
            (
                "POST",
                method.path(),
                [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat(),
            )
        }
    };
    let http = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .http2_prior_knowledge()
        .timeout(DEADLINE)
        .build()
        .unwrap();
    let media_type = if binding == Binding::Grpc { "application/grpc" } else { "application/json" };
    let request = http
        .request(method.parse().unwrap(), node.url() + &path)
        .header("content-type", media_type)
        .header("a2a-mesh-target", "mock")
        .body(body);
    let mut response = token
        .into_iter()
        .fold(request, |request, token| request.bearer_auth(token))
        .send()
        .await
        .unwrap();
    let (status, is_stream) =
        (response.status().as_u16(), response.headers()["content-type"] == "text/event-stream");
    if let Some(refusal) = tonic::Status::from_header_map(response.headers()) {
        return Err(grpc::decode_error(&refusal).unwrap().kind);
    }
    let body = if is_stream || binding == Binding::Grpc {
        response.chunk().await.unwrap().unwrap()
    } else {
        response.bytes().await.unwrap()
    };
    let refusal = match binding {
        Binding::JsonRpc if !is_stream => {
            jsonrpc::decode_response(version, operation, &body).unwrap().err()
        }
        Binding::Rest if !is_stream => {
            rest::decode_response(version, FILES, operation, status, &body).unwrap().err()
        }
        _ => None,
    };
    refusal.map_or(Ok(String::from_utf8_lossy(&body).into()), |error| Err(error.kind))
}

#[tokio::test]
async fn only_its_owner_can_see_or_touch_a_task() {
    let (home, _worker, agent) =
        hop(&format!("{CALLERS}outbound.webhooks = ['127.0.0.1']"), "").await;
    let (entry, hook) = (
        node("entry").joining(&[&home]).with(CALLERS).started().await,
        Server::start(|_| "").await,
    );
    entry.sees("mock", 1).await;
    let owner = home.agent("mock").token("token-1");
    let dialects =
        Version::ALL.into_iter().flat_map(|version| Binding::ALL.map(|binding| (version, binding)));
    let cases = dialects.flat_map(|dialect| Operation::ALL.map(|operation| (dialect, operation)));
    // The one pair for which A2A has no method.
    for (dialect, operation) in
        cases.filter(|case| *case != ((Version::V03, Binding::Grpc), Operation::List))
    {
        let id = owner.submit(message("mine")).await;
        agent.next_turn().await.set("INPUT_REQUIRED", "and?");
        let before = owner.settled(&id).await;
        owner
            .result(
                "CreateTaskPushNotificationConfig",
                json!({ "taskId": id, "id": "p", "url": hook.url() }),
            )
            .await;
        let case = format!("{operation:?} on {dialect:?}");
        let attempt =
            async |token| call(&entry, dialect, token, request(operation, &id, &hook.url())).await;

        for token in [None, Some("guess")] {
            assert_eq!(attempt(token).await, Err(ErrorKind::Unauthenticated), "{case}");
        }
        match (operation, attempt(Some("token-2")).await) {
            (Operation::List | Operation::ExtendedCard, answer) => {
                assert!(!answer.unwrap().contains(&id), "{case}")
            }
            (_, answer) => assert_eq!(answer, Err(ErrorKind::TaskNotFound), "{case}"),
        }
        let configs = owner
            .result("ListTaskPushNotificationConfigs", json!({ "taskId": id }))
            .await["configs"]
            .take();
        assert_eq!(
            (owner.task(&id).await, configs.as_array().unwrap().len()),
            (before, 1),
            "{case}"
        );

        let answer =
            attempt(Some("token-1")).await.unwrap_or_else(|kind| panic!("{case}: {kind:?}"));
        assert!(
            answer.contains(&id)
                || matches!(operation, Operation::DeletePush | Operation::ExtendedCard),
            "{case}: {answer}"
        );
    }
}
