//! Streams as server-sent events.

use std::convert::Infallible;
use std::time::Duration;

use a2a_mesh_actors::service::ItemStream;
use a2a_mesh_common::listener::Lasting;
use a2a_mesh_proto::{Error, a2a};
use axum::Extension;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;

/// A comment with no blank line after it. With one, older Python clients see an empty event.
const HEARTBEAT: &str = ": keep-alive\n";

/// `encode` must give one line.
pub(super) fn stream(
    mut items: ItemStream,
    heartbeat: Duration,
    encode: impl Fn(Result<&a2a::Response, &Error>) -> String + Send + 'static,
) -> Response {
    let body = Body::from_stream(async_stream::stream! {
        loop {
            yield Ok::<_, Infallible>(match tokio::time::timeout(heartbeat, items.next()).await {
                Ok(Some(Ok((id, item)))) => format!("id: {id}\ndata: {}\n\n", encode(Ok(&a2a::Response::Item(item)))),
                Ok(Some(Err(error))) => error_event(&encode(Err(&error))),
                Ok(None) => return,
                Err(_) => HEARTBEAT.to_owned(),
            });
        }
    });
    (Extension(Lasting), respond(body)).into_response()
}

/// A stream that is one error and nothing else.
pub(super) fn refusal(error: &str) -> Response {
    respond(error_event(error).into())
}

fn error_event(error: &str) -> String {
    format!("event: error\ndata: {error}\n\n")
}

fn respond(body: Body) -> Response {
    // The last header keeps nginx from holding events back.
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-store"),
        ("x-accel-buffering", "no"),
    ];
    (headers, body).into_response()
}
