//! Calls over gRPC. reqwest makes the connection, so that TLS, credentials and the guard are the
//! same on every binding, and tonic reads the frames.

use a2a_mesh_common::bulky::bulky;
use a2a_mesh_proto::a2a::Request;
use a2a_mesh_proto::grpc::{self, Frames, Method};
use bytes::Bytes;
use futures::StreamExt;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderValue};
use tonic::{Code, Status, Streaming};

use super::http::{Call, failed_status};
use super::metered::Meter;
use super::{CallError, Client, Extras, Responses, Transport};

pub(super) async fn open(
    client: &Client,
    transport: &Transport,
    request: &Request,
    mut headers: HeaderMap,
    extras: &Extras,
) -> Result<Responses, CallError> {
    let memory = &extras.memory;
    let purpose = extras.purpose(request.operation().hands_a_turn());
    let files = client.settings.file_bytes;
    let limit = client.settings.max_response_bytes;
    let method = Method::of(transport.version, request.operation())
        .ok_or_else(|| CallError::NotSent(format!("{transport} has no such method")))?;
    let message = method.encode_request(files, request).map_err(CallError::Refused)?;
    // One uncompressed frame: a zero, the length, and the message.
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();

    let mut url = transport.url.clone();
    url.set_path(&method.path());
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert(TE, HeaderValue::from_static("trailers"));
    let call = Call { method: http::Method::POST, url, headers, body: Some(frame.into()), purpose };
    let response = client.send_call(&client.http2, call).await?;
    let status = response.status();
    // A call that is refused at once has its status in the headers.
    if let Some(refusal) =
        Status::from_header_map(response.headers()).filter(|it| it.code() != Code::Ok)
    {
        return Err(failure(&refusal));
    } else if !status.is_success() {
        return Err(failed_status(status));
    }
    let meter = Meter::default();
    let frames = Streaming::new_response(
        Frames,
        meter.body(response, limit, memory),
        status,
        None,
        Some(limit),
    );
    let decode = move |frame: Result<Bytes, Status>| {
        meter.reset();
        let frame = frame.map_err(|status| failure(&status))?;
        let response = bulky(frame.len(), || method.decode_response(files, frame));
        response.map_err(|error| CallError::Unreadable(error.message))
    };
    Ok(frames.map(decode).boxed())
}

fn failure(status: &Status) -> CallError {
    grpc::decode_error(status).map_or_else(
        || {
            CallError::Unknown(format!(
                "the gRPC call ended with {:?}: {}",
                status.code(),
                status.message()
            ))
        },
        CallError::Refused,
    )
}
