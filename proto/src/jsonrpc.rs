//! A2A over JSON-RPC 2.0, for servers and clients.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::a2a::{Operation, Request, Response};
use crate::dialect::Dialect;
use crate::json::{self, Json};
use crate::{Binding, Error, ErrorKind, FileBytes, Version};

fn method(version: Version, operation: Operation) -> &'static str {
    match (version, operation) {
        (Version::V1, _) => operation.name(),
        (_, Operation::Send) => "message/send",
        (_, Operation::Stream) => "message/stream",
        (_, Operation::Get) => "tasks/get",
        (_, Operation::List) => "tasks/list",
        (_, Operation::Cancel) => "tasks/cancel",
        (_, Operation::Subscribe) => "tasks/resubscribe",
        (_, Operation::CreatePush) => "tasks/pushNotificationConfig/set",
        (_, Operation::GetPush) => "tasks/pushNotificationConfig/get",
        (_, Operation::ListPush) => "tasks/pushNotificationConfig/list",
        (_, Operation::DeletePush) => "tasks/pushNotificationConfig/delete",
        (_, Operation::ExtendedCard) => "agent/getAuthenticatedExtendedCard",
    }
}

fn dialect(version: Version) -> Dialect {
    Dialect::of(version, Binding::JsonRpc, FileBytes::Raw)
}

/// A request whose envelope has been read. Even a bad one has an id to answer to.
#[derive(Debug)]
pub struct Call {
    pub id: Json,
    /// Absent if the method is unknown.
    pub method: Option<(Version, Operation)>,
    pub request: Result<Request, Error>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    jsonrpc: Option<Json>,
    id: Option<Json>,
    method: Option<Json>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

pub fn decode_call(body: &[u8]) -> Call {
    let refuse = |id, error| Call { id, method: None, request: Err(error) };
    let envelope = match serde_json::from_slice::<Envelope>(body) {
        Ok(envelope) if body.trim_ascii_start().starts_with(b"{") => envelope,
        _ => {
            let malformed = json::decode::<serde::de::IgnoredAny>(body, "").err();
            let problem = "the body must be one JSON-RPC request object; batches are not supported";
            let error = malformed.unwrap_or_else(|| ErrorKind::InvalidRequest.because(problem));
            return refuse(Json::null(), error);
        }
    };
    let id = envelope.id.clone().unwrap_or_else(Json::null);
    if id.as_str().starts_with(['{', '[', 't', 'f']) {
        let error = ErrorKind::InvalidRequest.because("id: must be a string or a number");
        return refuse(Json::null(), error);
    }
    match find_method(&envelope) {
        Err(error) => refuse(id, error),
        Ok((version, operation)) => {
            let params = envelope.params.map_or("{}", RawValue::get).as_bytes();
            let request = dialect(version).decode_request(operation, params, "params");
            Call { id, method: Some((version, operation)), request }
        }
    }
}

fn find_method(envelope: &Envelope) -> Result<(Version, Operation), Error> {
    if envelope.jsonrpc.as_ref().is_none_or(|version| version.as_str() != r#""2.0""#) {
        return Err(ErrorKind::InvalidRequest.because(r#"jsonrpc: must be "2.0""#));
    }
    let name: String = (envelope.method.as_ref())
        .and_then(|method| serde_json::from_str(method.as_str()).ok())
        .ok_or_else(|| ErrorKind::InvalidRequest.because("method: must be a string"))?;
    (Version::ALL.into_iter())
        .flat_map(|version| Operation::ALL.map(|operation| (version, operation)))
        .find(|(version, operation)| method(*version, *operation) == name)
        .ok_or_else(|| ErrorKind::MethodNotFound.because(format_args!("unknown method {name:?}")))
}

pub fn encode_call(version: Version, request: &Request) -> String {
    let method = method(version, request.operation());
    let params = dialect(version).encode_request(request);
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#)
}

pub fn encode_response(version: Version, id: &Json, response: &Response) -> String {
    // In place, since a result may be many megabytes.
    let mut reply = dialect(version).encode_response(response);
    reply.insert_str(0, &format!(r#"{{"jsonrpc":"2.0","id":{},"result":"#, id.as_str()));
    reply + "}"
}

#[derive(Serialize)]
struct Fault {
    code: i64,
    message: String,
    #[serde(skip_serializing_if = "Value::is_null")]
    data: Value,
}

pub fn encode_error(version: Version, id: &Json, error: &Error) -> String {
    let code = error.kind.jsonrpc_code();
    let message = error.message.clone();
    let data = if version == Version::V1 { error.details() } else { Value::Null };
    let fault = json::encode(&Fault { code, message, data });
    format!(r#"{{"jsonrpc":"2.0","id":{},"error":{fault}}}"#, id.as_str())
}

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Value>,
}

/// The outer error means that `body` is no answer at all; the inner one is the server's refusal.
pub fn decode_response(
    version: Version,
    operation: Operation,
    body: &[u8],
) -> Result<Result<Response, Error>, Error> {
    let reply: Reply = serde_json::from_slice(body)
        .map_err(|error| ErrorKind::Parse.because(format_args!("not JSON-RPC: {error}")))?;
    if let Some(fault) = reply.error {
        return Ok(Err(read_fault(&fault)));
    }
    let decode = |text| dialect(version).decode_response(operation, text).map(Ok);
    match reply.result {
        Some(result) => decode(result.get().as_bytes()),
        // Some agents stream their items with no envelope.
        None if operation.streams() => decode(body),
        None => decode(b"null"),
    }
}

/// Agents leave out the code, give a bare text, or put what went wrong in `data`.
fn read_fault(fault: &Value) -> Error {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let (data, named) = (&fault["data"], ErrorKind::in_details(&fault["data"]));
    let kind = named.or_else(|| ErrorKind::of_code(fault["code"].as_i64()?));
    let message = match fault.get("message") {
        Some(message) if data.is_null() || named.is_some() => text(message),
        Some(message) => format!("{}: {}", text(message), text(data)),
        None => text(fault),
    };
    kind.unwrap_or(ErrorKind::Internal).because(message)
}
