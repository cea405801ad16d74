//! The HTTP+JSON binding.

use a2a_mesh_actors::service::{Answer, Body};
use a2a_mesh_proto::{Binding, Error, Version, rest};
use axum::response::Response;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use http::request::Parts;

use super::{Frontend, Incoming, Route, count, header, json_response, sse, with_extensions};

const A2A_JSON: &str = "application/a2a+json";

pub(super) async fn serve(
    frontend: &Frontend,
    head: &Parts,
    route: &Route<'_>,
    path: &str,
    body: axum::body::Body,
) -> Response {
    let (binding, version) = (Binding::Rest, rest::version(path));
    let (caller, body) = match frontend.admit_json(head, body).await {
        Ok(admitted) => admitted,
        Err(error) => {
            count(binding, version, None, Some(&error));
            return refusal(version, &error);
        }
    };
    let (files, query) = (caller.file_bytes, head.uri.query().unwrap_or_default());
    let request = rest::Route::parse(head.method.as_str(), path)
        .and_then(|it| it.decode(files, query, &body));
    drop(body);
    let encode = move |result: Result<&_, &_>| match result {
        Ok(response) => rest::encode_response(version, files, response),
        Err(error) => rest::encode_error(version, error),
    };
    let (mut response, extensions) =
        match frontend.call(&Incoming { head, caller, route, binding, version }, request).await {
            Ok(Answer { body: Body::Stream(items), extensions }) => {
                return with_extensions(
                    sse::stream(items, frontend.config.server.heartbeat, encode),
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
    json_response(error.kind.http_status(), rest::encode_error(version, error))
}
