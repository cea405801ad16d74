//! The gRPC binding.

use a2a_mesh_actors::service::{Answer, Body};
use a2a_mesh_proto::grpc::{Frames, Method, encode_error};
use a2a_mesh_proto::{Binding, Error, ErrorKind, a2a};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use tonic::codec::{EncodeBody, SingleMessageCompressionOverride};

use super::{Frontend, Incoming, Route, count, with_extensions};

pub(super) async fn serve(
    frontend: &Frontend,
    head: &Parts,
    route: &Route<'_>,
    method: Option<Method>,
    body: axum::body::Body,
) -> Response {
    let (binding, version) = (Binding::Grpc, method.map(|it| it.version).unwrap_or_default());
    let refusal = |error| encode_error(version, &error).into_http();
    let unknown =
        || ErrorKind::MethodNotFound.because(format_args!("unknown method {}", head.uri.path()));
    let admitted =
        frontend.admit(head, body).await.and_then(|it| Ok((it, method.ok_or_else(unknown)?)));
    let ((caller, body), method) = match admitted {
        Ok(admitted) => admitted,
        Err(error) => {
            count(binding, version, None, Some(&error));
            return refusal(error);
        }
    };
    let (files, max_depth) = (caller.file_bytes, frontend.config.limits.max_json_depth);
    let request =
        only_message(body).and_then(|message| method.decode_request(files, message, max_depth));
    let Answer { body, extensions } =
        match frontend.call(&Incoming { head, caller, route, binding, version }, request).await {
            Ok(answer) => answer,
            Err(error) => return refusal(error),
        };
    let responses = match body {
        Body::One(response) => futures::stream::iter([Ok(*response)]).boxed(),
        Body::Stream(items) => {
            items.map(|item| item.map(|(_, item)| a2a::Response::Item(item))).boxed()
        }
    };
    let messages = responses.map(move |response| {
        response
            .and_then(|it| method.encode_response(files, &it))
            .map_err(|error| encode_error(version, &error))
    });
    let body = EncodeBody::new_server(
        Frames,
        messages,
        None,
        SingleMessageCompressionOverride::default(),
        None,
    );
    let response =
        ([(CONTENT_TYPE, "application/grpc")], axum::body::Body::new(body)).into_response();
    with_extensions(response, version, &extensions)
}

/// Every A2A call is one frame: a compression flag, a length, and the message.
fn only_message(body: Bytes) -> Result<Bytes, Error> {
    match body.split_first_chunk::<5>() {
        Some(([0, length @ ..], message))
            if u32::from_be_bytes(*length) as usize == message.len() =>
        {
            Ok(body.slice(5..))
        }
        Some(([1, _, _, _, _], _)) => {
            Err(ErrorKind::MethodNotFound.because("compressed messages are not supported"))
        }
        _ => Err(ErrorKind::InvalidRequest.because("the body is not one gRPC message")),
    }
}
