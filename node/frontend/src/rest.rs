//! The HTTP+JSON binding.

use a2a_mesh_actors::service::{Answer, Body};
use a2a_mesh_common::bulky::bulky;
use a2a_mesh_proto::{Binding, Error, Version, a2a, rest};
use axum::response::Response;
use bytes::Bytes;
use http::HeaderValue;
use http::header::CONTENT_TYPE;

use super::{Frontend, Incoming, error_response, header, json_response, sse, with_extensions};

const A2A_JSON: &str = "application/a2a+json";

pub(super) async fn serve(
    frontend: &Frontend,
    incoming: Incoming<'_>,
    path: &str,
    body: Result<Bytes, Error>,
) -> Response {
    let head = incoming.head;
    let version = rest::version(path);
    let files = incoming.visit.caller().map(|it| it.file_bytes).unwrap_or_default();
    let request = body.and_then(|body| frontend.json(head, body)).and_then(|body| {
        let route = rest::Route::parse(head.method.as_str(), path)?;
        bulky(body.len(), || route.decode(files, head.uri.query().unwrap_or_default(), &body))
    });
    let encode = move |result: Result<&a2a::Response, &_>| match result {
        Ok(response) => bulky(response.size(), || rest::encode_response(version, files, response)),
        Err(error) => rest::encode_error(version, error),
    };
    let (mut response, extensions) =
        match frontend.call(incoming, (Binding::Rest, version), request).await {
            Ok(Answer { body: Body::Stream(items), extensions }) => {
                return with_extensions(
                    sse::stream(items, frontend.settings.server.heartbeat, encode),
                    version,
                    &extensions,
                );
            }
            Ok(Answer { body: Body::One(response), extensions }) => {
                (json_response(200, encode(Ok(&response))), extensions)
            }
            Err(error) => (refusal(version, &error), Vec::new()),
        };
    // 1.0 prefers its own media type, but clients that do not ask for it may not read it.
    if version == Version::V1 && header(head, "accept").contains(A2A_JSON) {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(A2A_JSON));
    }
    with_extensions(response, version, &extensions)
}

pub(super) fn refusal(version: Version, error: &Error) -> Response {
    error_response(error.kind.http_status(), error, rest::encode_error(version, error))
}
