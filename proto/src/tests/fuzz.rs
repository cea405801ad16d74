//! Fuzz targets for the decoders. What one accepts is encoded again, as a node would pass it on.

use a2a_mesh_fuzz::target;
use prost::Message as _;
use tonic::{Code, Status};

use super::codec::{Call, Codec};
use crate::a2a::{Operation, Request, Response};
use crate::event::{Event, EventId, Update};
use crate::{Binding, ErrorKind, FileBytes, Version, card, grpc, json, jsonrpc, parts, rest, wire};

const SEND: &str = r#"{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"m",
    "role":"ROLE_USER","parts":[{"text":"hi"},{"raw":"aGk=","filename":"a.txt"},{"data":{"n":[1,null]}}]},
    "configuration":{"historyLength":2,"taskPushNotificationConfig":{"url":"https://a.example"}}}}"#;
const TASK: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"task":{"id":"t","contextId":"c","status":{
    "state":"TASK_STATE_COMPLETED","timestamp":"2030-01-01T00:00:00Z"},
    "artifacts":[{"artifactId":"a","parts":[{"text":"hi"},{"url":"https://a.example/b.png"}]}]}}}"#;

fn send() -> Request {
    jsonrpc::decode_call(SEND.as_bytes()).request.unwrap()
}

fn task() -> Response {
    jsonrpc::decode_response(Version::V1, Operation::Send, TASK.as_bytes()).unwrap().unwrap()
}

fn codecs(binding: Binding) -> impl Iterator<Item = Codec> {
    Codec::all().filter(move |codec| codec.binding == binding)
}

fn requests(binding: Binding) -> impl Iterator<Item = Vec<u8>> {
    codecs(binding).map(|codec| codec.encode_request(&send()).unwrap().body)
}

fn responses(binding: Binding) -> impl Iterator<Item = Vec<u8>> {
    codecs(binding).map(|codec| codec.encode_response(Operation::Send, &task()).unwrap())
}

fn relay_request(binding: Binding, body: &[u8]) {
    for codec in codecs(binding) {
        let call = Call { body: body.into(), ..codec.encode_request(&send()).unwrap() };
        if let Ok((version, request)) = codec.decode_request(&call) {
            _ = request.validate();
            jsonrpc::encode_call(version, &request);
        }
    }
}

fn relay_response(binding: Binding, body: &[u8]) {
    for operation in [Operation::Send, Operation::Get, Operation::List] {
        for codec in Codec::with(operation).filter(|codec| codec.binding == binding) {
            if let Ok(response) = codec.decode_response(operation, body) {
                _ = codec.encode_response(operation, &response);
            }
        }
    }
}

#[test]
fn jsonrpc_requests() {
    target!(requests(Binding::JsonRpc), |body| relay_request(Binding::JsonRpc, body));
}

#[test]
fn jsonrpc_responses() {
    target!(responses(Binding::JsonRpc), |body| relay_response(Binding::JsonRpc, body));
}

#[test]
fn rest_requests() {
    target!(requests(Binding::Rest), |body| relay_request(Binding::Rest, body));
}

#[test]
fn rest_responses() {
    target!(responses(Binding::Rest), |body| relay_response(Binding::Rest, body));
}

#[test]
fn grpc_requests() {
    target!(requests(Binding::Grpc), |body| relay_request(Binding::Grpc, body));
}

#[test]
fn grpc_responses() {
    target!(responses(Binding::Grpc), |body| relay_response(Binding::Grpc, body));
}

#[test]
fn rest_paths() {
    let samples = [
        "/tasks/t%20u:cancel",
        "/v1/tasks/t/pushNotificationConfigs/c",
        "/tasks?pageSize=2&status=1",
    ];
    target!(samples, |bytes| {
        let text = String::from_utf8_lossy(bytes);
        let (path, query) = text.split_once('?').unwrap_or((&text, ""));
        for method in ["GET", "POST", "DELETE"] {
            _ = rest::Route::parse(method, path)
                .and_then(|it| it.decode(FileBytes::Raw, query, b""));
        }
    });
}

#[test]
fn errors() {
    let error = ErrorKind::TaskNotFound.because("gone");
    let samples = [
        grpc::encode_error(Version::V1, &error).details().to_vec(),
        rest::encode_error(Version::V1, &error).into(),
        jsonrpc::encode_error(Version::V1, &json::Json::null(), &error).into(),
    ];
    target!(samples, |bytes| {
        _ = grpc::decode_error(&Status::with_details(Code::Unknown, "", bytes.to_vec().into()));
        _ = rest::decode_response(Version::V1, FileBytes::Raw, Operation::Get, 400, bytes);
        _ = jsonrpc::decode_response(Version::V1, Operation::Get, bytes);
    });
}

#[test]
fn limits_that_are_checked_before_decoding() {
    target!(requests(Binding::JsonRpc).chain(requests(Binding::Grpc)), |body| {
        assert!(json::check_depth(body, body.len()).is_ok());
        assert!(parts::in_json(body) <= body.len());
        assert!(
            Version::ALL.iter().all(|version| parts::in_protobuf(*version, body) <= body.len())
        );
    });
}

#[test]
fn cards() {
    let samples = [
        r#"{"name":"a","url":"http://a/","preferredTransport":"GRPC","skills":{"id":"s","tags":"t"},
            "securitySchemes":{"k":{"type":"apiKey","in":"header","name":"X"}},"security":[{"k":[]}]}"#,
        r#"{"name":"a","supportedInterfaces":[{"url":"a:1","protocolBinding":"JSONRPC","protocolVersion":"1.0"}],
            "capabilities":{"streaming":true,"extensions":[{"uri":"u","required":true}]}}"#,
    ];
    target!(samples, |bytes| {
        _ = card::key_place(bytes);
        _ = card::read(bytes).map(|card| card::union(&card));
    });
}

#[test]
fn events() {
    let update = r#"{"status":{"status":{"state":"TASK_STATE_WORKING"}}}"#;
    let update: Update = json::decode(update.as_bytes(), "").unwrap();
    let event =
        wire::Event::from(&Event { id: EventId { epoch: 1, sequence: 2 }, update: update.into() });
    target!([event.encode_to_vec()], |bytes| {
        _ = wire::Event::decode(bytes).map(|event| Event::try_from(&event));
    });
}

#[test]
fn ids_and_versions() {
    target!(["1-20", "1.0.1", "01b8dac5b400aabbccddeeff0011223344556677"], |bytes| {
        let text = String::from_utf8_lossy(bytes);
        if let Ok(id) = text.parse::<EventId>() {
            assert_eq!(id.to_string().parse().ok(), Some(id));
        }
        _ = Version::parse(&text);
        let id = crate::TaskId::from(&*text);
        _ = (id.minted_at(), id.was_minted_by(crate::NodeId([0; 32])));
    });
}
