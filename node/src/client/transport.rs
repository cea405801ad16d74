//! One way to reach an agent, and calls over the two JSON bindings.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use a2a_mesh_proto::a2a::{Request, Response};
use a2a_mesh_proto::{Binding, ErrorKind, Version, jsonrpc, rest};
use futures::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use url::Url;

use super::{CallError, Client, Extras, Responses};
use crate::http_client::{self, root_cause};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Transport {
    pub(crate) version: Version,
    pub(crate) binding: Binding,
    pub(crate) url: Url,
    pub(super) tenant: String,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.binding, self.version)
    }
}

impl Transport {
    pub(super) async fn open(
        &self,
        client: &Client,
        mut request: Request,
        extras: &Extras,
    ) -> Result<Responses, CallError> {
        request.tenant_mut().clone_from(&self.tenant);
        let header = |(name, value): (&String, &String)| {
            Some((name.parse::<HeaderName>().ok()?, value.parse().ok()?))
        };
        let mut headers: HeaderMap = extras.headers.iter().filter_map(header).collect();
        headers.insert("a2a-version", HeaderValue::from_static(self.version.name()));
        if let (false, Ok(list)) =
            (extras.extensions.is_empty(), extras.extensions.join(", ").try_into())
        {
            headers.insert(self.version.extensions_header(), list);
        }
        if let Some(key) = &extras.idempotency_key {
            headers.insert("idempotency-key", key.clone());
        }
        match self.binding {
            Binding::Grpc => super::grpc::open(client, self, &request, headers).await,
            Binding::JsonRpc | Binding::Rest => self.open_json(client, request, headers).await,
        }
    }

    async fn open_json(
        &self,
        client: &Client,
        request: Request,
        headers: HeaderMap,
    ) -> Result<Responses, CallError> {
        let Self { version, binding, .. } = *self;
        let (files, limit) = (client.settings.file_bytes, client.settings.max_response_bytes);
        let operation = request.operation();
        let mut url = self.url.clone();
        let (method, body) = if binding == Binding::JsonRpc {
            (Method::POST, Some(jsonrpc::encode_call(version, &request)))
        } else {
            let call = rest::encode_call(version, files, request);
            let (path, query) = call
                .path
                .split_once('?')
                .map_or((&*call.path, None), |(path, query)| (path, Some(query)));
            url.set_path(&format!("{}{path}", self.url.path().trim_end_matches('/')));
            url.set_query(query);
            (call.method.parse().unwrap_or_default(), call.body)
        };
        let accept = if operation.streams() { "text/event-stream" } else { "application/json" };
        let mut request =
            client.request(&client.web, method, url)?.headers(headers).header(ACCEPT, accept);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        let response = request.send().await.map_err(|error| failed_call(&error))?;

        let status = response.status();
        let decode = move |body: &[u8]| {
            let decoded = match binding {
                Binding::JsonRpc => jsonrpc::decode_response(version, operation, body),
                _ => rest::decode_response(version, files, operation, status.as_u16(), body),
            };
            match decoded {
                Ok(answer) => answer.map_err(CallError::Refused),
                Err(error) if status.is_success() => {
                    Err(CallError::Unknown(format!("the agent's answer is not A2A: {error}")))
                }
                Err(_) => Err(failed_status(status)),
            }
        };
        let media_type = response.headers().get(CONTENT_TYPE);
        if media_type.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream")) {
            return Ok(events(response, limit, decode));
        }
        let body = http_client::read(response, limit).await;
        let body = body.map_err(|error| CallError::Unknown(error.to_string()))?;
        Ok(futures::stream::iter([decode(&body)]).boxed())
    }
}

/// Only a failure to connect proves that nothing was sent.
pub(super) fn failed_call(error: &reqwest::Error) -> CallError {
    let cause = root_cause(error);
    if error.is_connect() || error.is_builder() {
        CallError::NotSent(format!("cannot connect to the agent: {cause}"))
    } else {
        CallError::Unknown(format!("the connection to the agent broke: {cause}"))
    }
}

/// For an answer that is not A2A. A proxy may give any 5xx after it has passed the call on.
pub(super) fn failed_status(status: StatusCode) -> CallError {
    let problem = format!("the agent answered {status}");
    match status.as_u16() {
        401 | 403 => CallError::Refused(ErrorKind::Unauthenticated.because(problem)),
        413 => CallError::Refused(ErrorKind::TooLarge.because(problem)),
        400 | 415 | 422 => CallError::Refused(ErrorKind::InvalidRequest.because(problem)),
        // 302 and 303 may be the answer to a post that was processed.
        301 | 307 | 308 | 400..=499 | 501 => CallError::NotSent(problem),
        _ => CallError::Unknown(problem),
    }
}

/// Reads server-sent events, none of which may be longer than `limit`.
fn events(
    response: reqwest::Response,
    limit: usize,
    decode: impl Fn(&[u8]) -> Result<Response, CallError> + Send + 'static,
) -> Responses {
    let unparsed = Arc::new(AtomicUsize::new(0));
    let counter = unparsed.clone();
    let bytes = response.bytes_stream().map(move |chunk| {
        let chunk = chunk.map_err(std::io::Error::other)?;
        if counter.fetch_add(chunk.len(), Relaxed) > limit {
            return Err(std::io::Error::other(format!("an event is larger than {limit} bytes")));
        }
        Ok(chunk)
    });
    sse_stream::SseByteStream::new(bytes)
        .map_err(|error| {
            CallError::Unknown(format!("the agent's stream broke: {}", root_cause(&error)))
        })
        .try_filter_map(move |event| {
            unparsed.store(0, Relaxed);
            let data = event.data.filter(|data| !data.trim().is_empty());
            std::future::ready(data.map(|data| decode(data.as_bytes())).transpose())
        })
        .boxed()
}
