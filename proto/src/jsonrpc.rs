//! A2A over JSON-RPC 2.0, for servers and clients.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::a2a::{Operation, Request, Response};
use crate::json::{self, Json};
use crate::{Error, ErrorKind};

/// A request whose envelope has been read. Even a bad one has an id to answer to.
#[derive(Debug)]
pub struct Call {
    pub id: Json,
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
    let refuse = |error| Call { id: Json::null(), request: Err(error) };
    let envelope = match serde_json::from_slice::<Envelope>(body) {
        Ok(envelope) if body.trim_ascii_start().starts_with(b"{") => envelope,
        _ => {
            let malformed = json::decode::<serde::de::IgnoredAny>(body, "").err();
            let problem = "the body must be one JSON-RPC request object; batches are not supported";
            return refuse(malformed.unwrap_or_else(|| ErrorKind::InvalidRequest.because(problem)));
        }
    };
    let id = envelope.id.clone().unwrap_or_else(Json::null);
    if id.as_str().starts_with(['{', '[', 't', 'f']) {
        return refuse(ErrorKind::InvalidRequest.because("id: must be a string or a number"));
    }
    Call { id, request: decode_request(&envelope) }
}

fn decode_request(envelope: &Envelope) -> Result<Request, Error> {
    if envelope.jsonrpc.as_ref().is_none_or(|version| version.as_str() != r#""2.0""#) {
        return Err(ErrorKind::InvalidRequest.because(r#"jsonrpc: must be "2.0""#));
    }
    let method: String = (envelope.method.as_ref())
        .and_then(|method| serde_json::from_str(method.as_str()).ok())
        .ok_or_else(|| ErrorKind::InvalidRequest.because("method: must be a string"))?;
    let operation = (Operation::ALL.into_iter().find(|operation| operation.name() == method))
        .ok_or_else(|| {
            ErrorKind::MethodNotFound.because(format_args!("unknown method {method:?}"))
        })?;
    let params = envelope.params.map_or("{}", RawValue::get).as_bytes();
    if !params.starts_with(b"{") {
        return Err(Error::invalid("params", "must be an object"));
    }
    Ok(match operation {
        Operation::Send => Request::Send(json::decode(params, "params")?),
        Operation::Stream => Request::Stream(json::decode(params, "params")?),
        Operation::Get => Request::Get(json::decode(params, "params")?),
        Operation::Cancel => Request::Cancel(json::decode(params, "params")?),
        Operation::Subscribe => Request::Subscribe(json::decode(params, "params")?),
    })
}

pub fn encode_call(request: &Request) -> String {
    let params = match request {
        Request::Send(send) | Request::Stream(send) => json::encode(send),
        Request::Get(task) | Request::Cancel(task) | Request::Subscribe(task) => json::encode(task),
    };
    let method = request.operation().name();
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#)
}

pub fn encode_response(id: &Json, response: &Response) -> String {
    let result = match response {
        Response::Item(item) => json::encode(item),
        Response::Task(task) => json::encode(task),
    };
    format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, id.as_str())
}

#[derive(Serialize, Deserialize)]
struct Fault {
    code: i64,
    #[serde(default)]
    message: String,
    #[serde(default)]
    data: serde_json::Value,
}

pub fn encode_error(id: &Json, error: &Error) -> String {
    let (code, message) = (error.kind.jsonrpc_code(), error.message.clone());
    let fault = json::encode(&Fault { code, message, data: error.details() });
    format!(r#"{{"jsonrpc":"2.0","id":{},"error":{fault}}}"#, id.as_str())
}

#[derive(Deserialize)]
struct Reply {
    result: Option<Json>,
    error: Option<Fault>,
}

/// The outer error means that `body` is no answer at all; the inner one is the server's refusal.
pub fn decode_response(
    operation: Operation,
    body: &[u8],
) -> Result<Result<Response, Error>, Error> {
    let reply: Reply = json::decode(body, "")?;
    if let Some(Fault { code, message, data }) = reply.error {
        let kind = ErrorKind::find(|kind| data[0]["reason"] == kind.reason())
            .or_else(|| ErrorKind::find(|kind| kind.jsonrpc_code() == code));
        return Ok(Err(kind.unwrap_or(ErrorKind::Internal).because(message)));
    }
    let result = reply.result.unwrap_or_else(Json::null);
    let result = result.as_str().as_bytes();
    Ok(Ok(match operation {
        Operation::Send | Operation::Stream | Operation::Subscribe => {
            Response::Item(json::decode(result, "result")?)
        }
        Operation::Get | Operation::Cancel => Response::Task(json::decode(result, "result")?),
    }))
}
