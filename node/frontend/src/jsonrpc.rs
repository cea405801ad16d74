//! The JSON-RPC binding.

use a2a_mesh_actors::service::{Answer, Body};
use a2a_mesh_common::bulky::bulky;
use a2a_mesh_proto::json::Json;
use a2a_mesh_proto::{Binding, Error, Version, a2a, jsonrpc};
use axum::response::Response;
use bytes::Bytes;

use super::{
    Frontend, Incoming, error_response, header, is_from_go, json_response, sse, stated_version,
    with_extensions,
};

pub(super) async fn serve(
    frontend: &Frontend,
    incoming: Incoming<'_>,
    body: Result<Bytes, Error>,
) -> Response {
    let head = incoming.head;
    let stated = Version::parse(&stated_version(head)).ok().flatten().unwrap_or_default();
    let jsonrpc::Call { id, method, request } =
        match body.and_then(|body| frontend.json(head, body)) {
            Ok(body) => bulky(body.len(), || jsonrpc::decode_call(&body)),
            Err(error) => jsonrpc::Call { id: Json::null(), method: None, request: Err(error) },
        };
    let version = method.map_or(stated, |(version, _)| version);
    let encode = move |result: Result<&a2a::Response, &_>| match result {
        Ok(response) => bulky(response.size(), || jsonrpc::encode_response(version, &id, response)),
        Err(error) => jsonrpc::encode_error(version, &id, error),
    };
    match frontend.call(incoming, (Binding::JsonRpc, version), request).await {
        Ok(Answer { body, extensions }) => {
            let response = match body {
                Body::One(response) => json_response(200, encode(Ok(&response))),
                Body::Stream(items) => {
                    sse::stream(items, frontend.settings.server.heartbeat, encode)
                }
            };
            with_extensions(response, version, &extensions)
        }
        // The 0.3 SDKs can read the refusal of a stream only as an event. The Go SDK takes any other
        // form for an empty stream.
        Err(error)
            if method.is_some_and(|(_, operation)| operation.streams())
                && status(&error) == 200
                && (version == Version::V03 || is_from_go(head))
                && header(head, "accept").contains("text/event-stream") =>
        {
            sse::refusal(&encode(Err(&error)))
        }
        Err(error) => error_response(status(&error), &error, encode(Err(&error))),
    }
}

/// JSON-RPC's errors come with 200. Those that proxies and retry logic act on keep their status.
fn status(error: &Error) -> u16 {
    Some(error.kind.http_status())
        .filter(|status| [401, 413, 429, 503].contains(status))
        .unwrap_or(200)
}
