//! Calls over the two JSON bindings, JSON-RPC and REST.

use a2a_mesh_common::bulky::bulky;
use a2a_mesh_common::http_client::root_cause;
use a2a_mesh_proto::a2a::{Request, Response};
use a2a_mesh_proto::{Binding, ErrorKind, jsonrpc, rest};
use futures::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use http_body_util::BodyExt;

use super::http::{Call, failed_status};
use super::metered::Meter;
use super::{CallError, Client, Extras, Responses, Transport, events};

pub(super) async fn open(
    client: &Client,
    transport: &Transport,
    request: Request,
    mut headers: HeaderMap,
    extras: &Extras,
) -> Result<Responses, CallError> {
    let Transport { version, binding, .. } = *transport;
    let memory = &extras.memory;
    let purpose = extras.purpose(request.operation().hands_a_turn());
    let files = client.settings.file_bytes;
    let limit = client.settings.max_response_bytes;
    let operation = request.operation();
    let mut url = transport.url.clone();
    let (method, body) = if binding == Binding::JsonRpc {
        (Method::POST, Some(jsonrpc::encode_call(version, &request)))
    } else {
        let call = rest::encode_call(version, files, request);
        let (path, query) = call
            .path
            .split_once('?')
            .map_or((&*call.path, None), |(path, query)| (path, Some(query)));
        url.set_path(&format!("{}{path}", transport.url.path().trim_end_matches('/')));
        let queries: Vec<_> = transport.url.query().into_iter().chain(query).collect();
        url.set_query(Some(&*queries.join("&")).filter(|it| !it.is_empty()));
        (call.method.parse().unwrap_or_default(), call.body)
    };
    let accept = if operation.streams() { "text/event-stream" } else { "application/json" };
    headers.insert(ACCEPT, HeaderValue::from_static(accept));
    if body.is_some() {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    let call = Call { method, url, headers, body: body.map(Into::into), purpose };
    let response = client.send_call(&client.web, call).await?;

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
    let is_stream = media_type.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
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
