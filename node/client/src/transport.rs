//! One way to reach an agent, and calls over the two JSON bindings.

use std::fmt;

use a2a_mesh_actors::memory::MemoryScope;
use a2a_mesh_common::bulky::bulky;
use a2a_mesh_common::http_client::root_cause;
use a2a_mesh_proto::a2a::{Request, Response};
use a2a_mesh_proto::{Binding, ErrorKind, Version, jsonrpc, rest};
use futures::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use http_body_util::BodyExt;
use url::Url;

use super::http::{Call, failed_status, unless_busy};
use super::metered::Meter;
use super::{CallError, Client, Extras, Responses, events};

#[derive(Clone, Debug, PartialEq)]
pub struct Transport {
    pub version: Version,
    pub(crate) binding: Binding,
    pub url: Url,
    pub(super) tenant: String,
    /// The card does not list it. It is the other version of one that the card does list.
    pub is_guess: bool,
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
        if let (Request::Get(get), Version::V03) = (&mut request, self.version) {
            // To most 0.3 servers, 0 means the whole history.
            get.history_length = get.history_length.map(|length| length.max(1));
        }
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
            Binding::Grpc => {
                super::grpc::open(client, self, &request, headers, &extras.memory).await
            }
            Binding::JsonRpc | Binding::Rest => {
                self.open_json(client, request, headers, &extras.memory).await
            }
        }
    }

    async fn open_json(
        &self,
        client: &Client,
        request: Request,
        mut headers: HeaderMap,
        memory: &MemoryScope,
    ) -> Result<Responses, CallError> {
        let Self { version, binding, .. } = *self;
        let files = client.settings.file_bytes;
        let limit = client.settings.max_response_bytes;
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
            let queries: Vec<_> = self.url.query().into_iter().chain(query).collect();
            url.set_query(Some(&*queries.join("&")).filter(|it| !it.is_empty()));
            (call.method.parse().unwrap_or_default(), call.body)
        };
        let accept = if operation.streams() { "text/event-stream" } else { "application/json" };
        headers.insert(ACCEPT, HeaderValue::from_static(accept));
        if body.is_some() {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let call = Call { method, url, headers, body: body.map(Into::into) };
        let response = unless_busy(client.send(&client.web, call).await?).await?;

        let status = response.status();
        let decode = move |body: &[u8]| -> Result<Response, CallError> {
            let decoded = bulky(body.len(), || match binding {
                Binding::JsonRpc => jsonrpc::decode_response(version, operation, body),
                _ => rest::decode_response(version, files, operation, status.as_u16(), body),
            });
            match decoded {
                Ok(answer) => answer.map_err(CallError::Refused),
                Err(error) if status.is_success() => Err(CallError::Unreadable(error.message)),
                Err(_) => Err(failed_status(status)),
            }
        };
        let media_type = response.headers().get(CONTENT_TYPE);
        let is_stream =
            media_type.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
        if status.is_success() && (operation.streams() || is_stream) {
            let read = move |event: events::Event| match decode(&event.data) {
                Err(CallError::Unreadable(_)) if event.is_error => {
                    let text = String::from_utf8_lossy(&event.data);
                    Err(CallError::Refused(ErrorKind::Internal.because(text)))
                }
                decoded => decoded,
            };
            return Ok(events::read(response, limit, memory)
                .await?
                .map(move |event| read(event?))
                .boxed());
        }
        let body = BodyExt::collect(Meter::default().body(response, limit, memory)).await;
        let body = body.map_err(|error| CallError::Unknown(root_cause(&error)))?.to_bytes();
        Ok(futures::stream::iter([decode(&body)]).boxed())
    }
}
