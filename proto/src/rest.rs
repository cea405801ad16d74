//! A2A over HTTP+JSON, for servers and clients. Paths here hang off an interface's URL.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};

use crate::a2a::{Operation, Request, Response};
use crate::dialect::Dialect;
use crate::{Binding, Error, ErrorKind, FileBytes, Version, json};

const PUSH: &str = "pushNotificationConfigs";
/// Query parameters that are not strings in a request's JSON form.
const SCALARS: [&str; 4] = ["historylength", "pagesize", "includeartifacts", "status"];

fn dialect(version: Version, files: FileBytes) -> Dialect {
    Dialect::of(version, Binding::Rest, files)
}

/// `/v1/` marks A2A 0.3, not 1.0.
pub fn version(path: &str) -> Version {
    if path.starts_with("/v1/") { Version::V03 } else { Version::V1 }
}

/// What a method and a path say.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub version: Version,
    pub operation: Operation,
    tenant: String,
    task: String,
    config: String,
}

impl Route {
    pub fn parse(method: &str, path: &str) -> Result<Self, Error> {
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let text = |segment| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        let found = match (version(path), &segments[..]) {
            (Version::V03, [_, rest @ ..]) => find(method, rest).map(|found| ("", found)),
            (_, [first, rest @ ..]) => (find(method, &segments).map(|found| ("", found)))
                .or_else(|| find(method, rest).map(|found| (*first, found))),
            (_, []) => None,
        };
        let (tenant, (operation, task, config)) = found.ok_or_else(|| {
            ErrorKind::MethodNotFound.because(format_args!("no A2A operation is {method} {path}"))
        })?;
        let tenant = text(tenant);
        let task = text(task);
        let config = text(config);
        Ok(Self { version: version(path), operation, tenant, task, config })
    }

    /// The parameters are the body if there is one, and else the query. The path overrules both.
    pub fn decode(self, files: FileBytes, query: &str, body: &[u8]) -> Result<Request, Error> {
        let from_query = body.trim_ascii().is_empty().then(|| query_as_json(query));
        let params = from_query.as_ref().map_or(body, String::as_bytes);
        let mut request =
            dialect(self.version, files).decode_request(self.operation, params, "")?;
        if !self.tenant.is_empty() {
            *request.tenant_mut() = self.tenant;
        }
        match &mut request {
            Request::Get(it) | Request::Cancel(it) | Request::Subscribe(it) => it.id = self.task,
            Request::CreatePush(it) => it.task_id = self.task,
            Request::GetPush(it) | Request::ListPush(it) | Request::DeletePush(it) => {
                it.task_id = self.task;
                it.id = self.config;
            }
            _ => {}
        }
        Ok(request)
    }
}

/// The operation, and the ids of its task and push config.
fn find<'a>(method: &str, segments: &[&'a str]) -> Option<(Operation, &'a str, &'a str)> {
    Some(match (method, segments) {
        ("POST", ["message:send"]) => (Operation::Send, "", ""),
        ("POST", ["message:stream"]) => (Operation::Stream, "", ""),
        ("GET", ["extendedAgentCard" | "card"]) => (Operation::ExtendedCard, "", ""),
        ("GET", ["tasks"]) => (Operation::List, "", ""),
        (_, ["tasks", last]) => match (method, last.rsplit_once(':')) {
            ("POST", Some((task, "cancel"))) => (Operation::Cancel, task, ""),
            // The schemas say GET and the prose says POST.
            ("GET" | "POST", Some((task, "subscribe"))) => (Operation::Subscribe, task, ""),
            ("GET", None) => (Operation::Get, *last, ""),
            _ => return None,
        },
        ("POST", ["tasks", task, PUSH]) => (Operation::CreatePush, *task, ""),
        ("GET", ["tasks", task, PUSH]) => (Operation::ListPush, *task, ""),
        ("GET", ["tasks", task, PUSH, config]) => (Operation::GetPush, *task, *config),
        ("DELETE", ["tasks", task, PUSH, config]) => (Operation::DeletePush, *task, *config),
        _ => return None,
    })
}

fn query_as_json(query: &str) -> String {
    let field = |(key, text): (std::borrow::Cow<str>, std::borrow::Cow<str>)| {
        let is_scalar = SCALARS.contains(&key.replace('_', "").to_ascii_lowercase().as_str());
        let scalar = is_scalar.then(|| text.to_ascii_lowercase().parse().ok()).flatten();
        (key.into_owned(), scalar.unwrap_or_else(|| Value::from(text)))
    };
    let pairs = form_urlencoded::parse(query.as_bytes()).filter(|(_, text)| !text.is_empty());
    json::encode(&pairs.map(field).collect::<BTreeMap<_, _>>())
}

/// A request as a client sends it.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: &'static str,
    /// With its query, if it has one.
    pub path: String,
    pub body: Option<String>,
}

pub fn encode_call(version: Version, files: FileBytes, mut request: Request) -> Call {
    // Servers match `-` and `_` in ids more reliably as they are.
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    let escape = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
    let prefix = match (version, std::mem::take(request.tenant_mut())) {
        (Version::V03, _) => "/v1".to_owned(),
        (_, tenant) if tenant.is_empty() => tenant,
        (_, tenant) => format!("/{}", escape(&tenant)),
    };
    let task = format!("/tasks/{}", escape(request.task_id()));
    let (method, path) = match &request {
        Request::Send(_) => ("POST", "/message:send".into()),
        Request::Stream(_) => ("POST", "/message:stream".into()),
        Request::Get(_) => ("GET", task),
        Request::List(_) => ("GET", "/tasks".into()),
        Request::Cancel(_) => ("POST", format!("{task}:cancel")),
        Request::Subscribe(_) => ("GET", format!("{task}:subscribe")),
        Request::CreatePush(_) => ("POST", format!("{task}/{PUSH}")),
        Request::ListPush(_) => ("GET", format!("{task}/{PUSH}")),
        Request::GetPush(it) => ("GET", format!("{task}/{PUSH}/{}", escape(&it.id))),
        Request::DeletePush(it) => ("DELETE", format!("{task}/{PUSH}/{}", escape(&it.id))),
        Request::ExtendedCard(_) if version == Version::V03 => ("GET", "/card".into()),
        Request::ExtendedCard(_) => ("GET", "/extendedAgentCard".into()),
    };
    let body = (method == "POST").then(|| dialect(version, files).encode_request(&request));
    let query = if body.is_some() { String::new() } else { as_query(&request) };
    let separator = if query.is_empty() { "" } else { "?" };
    Call { method, path: format!("{prefix}{path}{separator}{query}"), body }
}

/// The parameters that the path does not carry.
fn as_query(request: &Request) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (key, value) in json!(request).as_object().into_iter().flatten() {
        if key != "id" && key != "taskId" {
            query.append_pair(key, &value.as_str().map_or_else(|| value.to_string(), Into::into));
        }
    }
    query.finish()
}

pub fn encode_response(version: Version, files: FileBytes, response: &Response) -> String {
    dialect(version, files).encode_response(response)
}

/// The outer error means that `body` is no answer at all; the inner one is the server's refusal,
/// which a stream can also carry under status 200.
pub fn decode_response(
    version: Version,
    files: FileBytes,
    operation: Operation,
    status: u16,
    body: &[u8],
) -> Result<Result<Response, Error>, Error> {
    let failure = match status {
        200..300 => match dialect(version, files).decode_response(operation, body) {
            Ok(response) => return Ok(Ok(response)),
            Err(error) => error,
        },
        _ => ErrorKind::Parse.because("not an A2A error"),
    };
    decode_error(status, body).map(Err).ok_or(failure)
}

pub fn encode_error(version: Version, error: &Error) -> String {
    let Error { kind, message, .. } = error;
    json::encode(&match version {
        Version::V03 => json!({ "code": kind.jsonrpc_code(), "message": message }),
        Version::V1 => json!({ "error": {
            "code": kind.http_status(),
            "status": kind.status_name(),
            "message": message,
            "details": error.details(),
        }}),
    })
}

/// 0.3 fixes no form for errors, and its servers use three.
fn decode_error(status: u16, body: &[u8]) -> Option<Error> {
    let body: Value = serde_json::from_slice(body).ok()?;
    let error = body.get("error").unwrap_or(&body);
    let message = error["message"].as_str()?;
    let kind = ErrorKind::in_details(&error["details"])
        .or_else(|| error["code"].as_i64().and_then(ErrorKind::of_code))
        .unwrap_or(match status {
            400 | 422 => ErrorKind::InvalidParams,
            409 => ErrorKind::TaskNotCancelable,
            415 => ErrorKind::ContentTypeNotSupported,
            501 => ErrorKind::UnsupportedOperation,
            _ => {
                ErrorKind::find(|kind| kind.http_status() == status).unwrap_or(ErrorKind::Internal)
            }
        });
    Some(kind.because(message))
}
