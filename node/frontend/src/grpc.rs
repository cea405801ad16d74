//! The gRPC binding.

use a2a_mesh_actors::service::{Answer, Body};
use a2a_mesh_common::bulky::bulky;
use a2a_mesh_proto::grpc::{Frames, Method, encode_error};
use a2a_mesh_proto::{Binding, Error, ErrorKind, a2a, parts};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use tonic::Streaming;
use tonic::codec::{EncodeBody, SingleMessageCompressionOverride};

use super::{Frontend, Incoming, header, with_extensions};

pub(super) async fn serve(
    frontend: &Frontend,
    incoming: Incoming<'_>,
    body: Result<Bytes, Error>,
) -> Response {
    let method = Method::find(incoming.head.uri.path());
    let version = method.map(|it| it.version).unwrap_or_default();
    let files = incoming.visit.caller().map(|it| it.file_bytes).unwrap_or_default();
    let method = method.ok_or_else(|| {
        ErrorKind::MethodNotFound
            .because(format_args!("unknown method {}", incoming.head.uri.path()))
    });
    let request = async {
        let body = body?;
        let method = method.clone()?;
        let message = only_message(incoming.head, body).await?;
        if method.operation.hands_a_turn() {
            frontend.screen.check_count(parts::in_protobuf(version, &message))?;
        }
        bulky(message.len(), || {
            method.decode_request(files, message, frontend.settings.limits.max_json_depth)
        })
    };
    let request = request.await;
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

/// Every A2A call is one message. The body has been read already, within the node's limits.
async fn only_message(head: &Parts, body: Bytes) -> Result<Bytes, Error> {
    let limit = Some(body.len());
    let mut messages = Streaming::new_request(Frames, axum::body::Body::from(body), None, limit);
    match (messages.message().await, messages.message().await) {
        (Ok(Some(message)), Ok(None)) => Ok(message),
        _ if !matches!(header(head, "grpc-encoding"), "" | "identity") => {
            Err(ErrorKind::MethodNotFound.because("compressed messages are not supported"))
        }
        _ => Err(ErrorKind::InvalidRequest.because("the body is not one gRPC message")),
    }
}
