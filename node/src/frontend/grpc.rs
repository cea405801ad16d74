//! The gRPC binding.

use a2a_mesh_actors::service::{Answer, Body};
use a2a_mesh_proto::grpc::{Frames, Method, encode_error};
use a2a_mesh_proto::{Binding, Error, ErrorKind, a2a, parts};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use http::header::CONTENT_TYPE;

use tonic::codec::{EncodeBody, SingleMessageCompressionOverride};

use super::{Frontend, Incoming, with_extensions};
use crate::bulky::bulky;

pub(super) async fn serve(
    frontend: &Frontend,
    incoming: Incoming<'_>,
    method: Option<Method>,
    body: Result<Bytes, Error>,
) -> Response {
    let version = method.map(|it| it.version).unwrap_or_default();
    let files = incoming.visit.caller().map(|it| it.file_bytes).unwrap_or_default();
    let method = method.ok_or_else(|| {
        ErrorKind::MethodNotFound
            .because(format_args!("unknown method {}", incoming.head.uri.path()))
    });
    let request = body.and_then(|body| {
        let (method, message) = (method.clone()?, only_message(body)?);
        if method.operation.hands_a_turn() {
            frontend.screen.check_count(parts::in_protobuf(version, &message))?;
        }
        bulky(message.len(), || {
            method.decode_request(files, message, frontend.config.limits.max_json_depth)
        })
    });
    let answer = frontend.call(incoming, (Binding::Grpc, version), request).await;
    let (Answer { body, extensions }, method) =
        match answer.and_then(|answer| Ok((answer, method?))) {
            Ok(answered) => answered,
            Err(error) => return encode_error(version, &error).into_http(),
        };
    let responses = match body {
        Body::One(response) => futures::stream::iter([Ok(*response)]).boxed(),
        Body::Stream(items) => {
            items.map(|item| item.map(|(_, item)| a2a::Response::Item(item))).boxed()
        }
    };
    let messages = responses.map(move |response| {
        response
            .and_then(|it| bulky(it.size(), || method.encode_response(files, &it)))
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
