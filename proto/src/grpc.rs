//! A2A over gRPC, for servers and clients.
//!
//! Each schema's JSON mapping is a dialect that is spoken anyway, so messages are transcoded and
//! no rule is written a second time. Numbers in data and metadata are doubles on this binding.

mod nulls;

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tonic::codec::{DecodeBuf, EncodeBuf};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use self::nulls::Nulls;
use crate::a2a::{Operation, Request, Response};
use crate::dialect::Dialect;
use crate::{Binding, Error, ErrorKind, FileBytes, Version, card, json};

/// The largest integer up to which a double holds every integer.
const MAX_EXACT: u64 = 1 << 53;

#[allow(clippy::all, unreachable_pub)]
mod v03 {
    include!(concat!(env!("OUT_DIR"), "/a2a.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/a2a.v1.serde.rs"));
}

/// One protobuf message type.
#[derive(Clone, Copy)]
struct Schema {
    to_json: fn(Bytes) -> Result<Vec<u8>, String>,
    from_json: fn(&str) -> Result<Bytes, String>,
}

fn schema<M: Message + Default + Serialize + DeserializeOwned + Nulls>() -> Schema {
    Schema {
        to_json: |bytes| {
            let message = M::decode(bytes).map_err(|error| error.to_string())?;
            let mut output = serde_json::Serializer::with_formatter(Vec::new(), WholeNumbers);
            message.serialize(&mut output).map_err(|error| error.to_string())?;
            Ok(output.into_inner())
        },
        from_json: |text| {
            // The generated readers refuse an integer that a double would round.
            let message = serde_json::from_str::<M>(text)
                .or_else(|_| serde_json::from_str(text).map(rounded).and_then(M::deserialize));
            let mut message = message.map_err(|error| error.to_string())?;
            message.restore_nulls();
            Ok(message.encode_to_vec().into())
        },
    }
}

/// Writes 42.0 as 42, which is what its sender most likely wrote.
struct WholeNumbers;

impl serde_json::ser::Formatter for WholeNumbers {
    fn write_f64<W: ?Sized + std::io::Write>(
        &mut self,
        out: &mut W,
        value: f64,
    ) -> std::io::Result<()> {
        if value.fract() == 0.0 && value.abs() <= MAX_EXACT as f64 {
            return self.write_i64(out, value as i64);
        }
        serde_json::ser::CompactFormatter.write_f64(out, value)
    }
}

fn rounded(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(rounded).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, it)| (key, rounded(it))).collect(),
        Value::Number(number)
            if number.as_i64().is_none_or(|it| it.unsigned_abs() >= MAX_EXACT) =>
        {
            number.as_f64().into()
        }
        other => other,
    }
}

/// One method of one of the two services.
#[derive(Clone, Copy)]
pub struct Method {
    pub version: Version,
    pub operation: Operation,
    name: &'static str,
    request: Schema,
    response: Schema,
}

impl Method {
    /// Absent for the one pair that has no method: 0.3 cannot list tasks on gRPC.
    pub fn of(version: Version, operation: Operation) -> Option<Self> {
        use Operation::*;
        use a2a_pb::protojson as v1;
        use pbjson_types::Empty;
        macro_rules! rpc {
            ($($name:literal,)? $request:ty => $response:ty) => {
                ([$($name,)? operation.name()][0], schema::<$request>(), schema::<$response>())
            };
        }
        let (name, request, response) = match (version, operation) {
            (Version::V1, Send) => rpc!(v1::SendMessageRequest => v1::SendMessageResponse),
            (Version::V1, Stream) => rpc!(v1::SendMessageRequest => v1::StreamResponse),
            (Version::V1, Get) => rpc!(v1::GetTaskRequest => v1::Task),
            (Version::V1, List) => rpc!(v1::ListTasksRequest => v1::ListTasksResponse),
            (Version::V1, Cancel) => rpc!(v1::CancelTaskRequest => v1::Task),
            (Version::V1, Subscribe) => rpc!(v1::SubscribeToTaskRequest => v1::StreamResponse),
            (Version::V1, CreatePush) => {
                rpc!(v1::TaskPushNotificationConfig => v1::TaskPushNotificationConfig)
            }
            (Version::V1, GetPush) => {
                rpc!(v1::GetTaskPushNotificationConfigRequest => v1::TaskPushNotificationConfig)
            }
            (Version::V1, ListPush) => {
                rpc!(v1::ListTaskPushNotificationConfigsRequest => v1::ListTaskPushNotificationConfigsResponse)
            }
            (Version::V1, DeletePush) => rpc!(v1::DeleteTaskPushNotificationConfigRequest => Empty),
            (Version::V1, ExtendedCard) => rpc!(v1::GetExtendedAgentCardRequest => v1::AgentCard),
            (Version::V03, Send) => rpc!(v03::SendMessageRequest => v03::SendMessageResponse),
            (Version::V03, Stream) => rpc!(v03::SendMessageRequest => v03::StreamResponse),
            (Version::V03, Get) => rpc!(v03::GetTaskRequest => v03::Task),
            (Version::V03, List) => return None,
            (Version::V03, Cancel) => rpc!(v03::CancelTaskRequest => v03::Task),
            (Version::V03, Subscribe) => {
                rpc!("TaskSubscription", v03::TaskSubscriptionRequest => v03::StreamResponse)
            }
            (Version::V03, CreatePush) => {
                rpc!(v03::CreateTaskPushNotificationConfigRequest => v03::TaskPushNotificationConfig)
            }
            (Version::V03, GetPush) => {
                rpc!(v03::GetTaskPushNotificationConfigRequest => v03::TaskPushNotificationConfig)
            }
            (Version::V03, ListPush) => {
                rpc!("ListTaskPushNotificationConfig", v03::ListTaskPushNotificationConfigRequest => v03::ListTaskPushNotificationConfigResponse)
            }
            (Version::V03, DeletePush) => {
                rpc!(v03::DeleteTaskPushNotificationConfigRequest => Empty)
            }
            (Version::V03, ExtendedCard) => {
                rpc!("GetAgentCard", v03::GetAgentCardRequest => v03::AgentCard)
            }
        };
        Some(Self { version, operation, name, request, response })
    }

    pub fn find(path: &str) -> Option<Self> {
        let (called, name) = path.strip_prefix('/')?.split_once('/')?;
        let version = Version::ALL.into_iter().find(|version| service(*version) == called)?;
        Operation::ALL.into_iter().filter_map(|it| Self::of(version, it)).find(|it| it.name == name)
    }

    pub fn path(self) -> String {
        format!("/{}/{}", service(self.version), self.name)
    }

    fn dialect(self, files: FileBytes) -> Dialect {
        Dialect::of(self.version, Binding::Grpc, files)
    }

    /// `max_depth` bounds the nesting of the request's JSON form.
    pub fn decode_request(
        self,
        files: FileBytes,
        bytes: Bytes,
        max_depth: usize,
    ) -> Result<Request, Error> {
        let text = (self.request.to_json)(bytes).map_err(|why| Error::invalid("request", why))?;
        json::check_depth(&text, max_depth)?;
        self.dialect(files).decode_request(self.operation, &text, "")
    }

    pub fn encode_request(self, files: FileBytes, request: &Request) -> Result<Bytes, Error> {
        (self.request.from_json)(&self.dialect(files).encode_request(request)).map_err(unfit)
    }

    pub fn decode_response(self, files: FileBytes, bytes: Bytes) -> Result<Response, Error> {
        let text = (self.response.to_json)(bytes).map_err(|why| Error::invalid("response", why))?;
        self.dialect(files).decode_response(self.operation, &text)
    }

    pub fn encode_response(self, files: FileBytes, response: &Response) -> Result<Bytes, Error> {
        let text = match response {
            Response::Card(it) if self.version == Version::V03 => card::protobuf_03(it).to_string(),
            _ => self.dialect(files).encode_response(response),
        };
        (self.response.from_json)(&text).map_err(unfit)
    }
}

fn service(version: Version) -> &'static str {
    match version {
        Version::V1 => "lf.a2a.v1.A2AService",
        Version::V03 => "a2a.v1.A2AService",
    }
}

fn unfit(why: String) -> Error {
    ErrorKind::ContentTypeNotSupported
        .because(format_args!("protobuf cannot carry this value; use a JSON binding: {why}"))
}

pub fn encode_error(version: Version, error: &Error) -> Status {
    let Error { kind, message, retry_after, .. } = error;
    let mut details = ErrorDetails::with_error_info(kind.reason(), kind.domain(), []);
    if let Some(seconds) = *retry_after {
        details.set_retry_info(Some(std::time::Duration::from_secs(seconds.into())));
    }
    let message = match version {
        Version::V1 => message.clone(),
        // 0.3 has no details, and its Python SDK names the error in the text.
        Version::V03 => format!("{kind:?}Error: {message}"),
    };
    Status::with_error_details(kind.grpc_code(), message, details)
}

/// The server's refusal. Absent if the status may have come from the transport instead.
pub fn decode_error(status: &Status) -> Option<Error> {
    let named = status.message().split_once("Error: ").and_then(|(name, message)| {
        Some((ErrorKind::find(|kind| format!("{kind:?}") == name)?, message))
    });
    let kind =
        (status.get_details_error_info().and_then(|info| ErrorKind::of_reason(&info.reason)))
            .or(named.map(|(kind, _)| kind))
            .or(match status.code() {
                Code::InvalidArgument => Some(ErrorKind::InvalidParams),
                Code::NotFound => Some(ErrorKind::TaskNotFound),
                Code::FailedPrecondition => Some(ErrorKind::UnsupportedOperation),
                Code::Unimplemented => Some(ErrorKind::MethodNotFound),
                Code::Unauthenticated | Code::PermissionDenied => Some(ErrorKind::Unauthenticated),
                _ => None,
            })?;
    Some(kind.because(named.map_or(status.message(), |(_, message)| message)))
}

/// Lets tonic frame messages that [`Method`] encodes and decodes.
#[derive(Clone, Copy, Debug)]
pub struct Frames;

impl tonic::codec::Codec for Frames {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl tonic::codec::Encoder for Frames {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, frame: &mut EncodeBuf<'_>) -> Result<(), Status> {
        frame.put(message);
        Ok(())
    }
}

impl tonic::codec::Decoder for Frames {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, frame: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(frame.copy_to_bytes(frame.remaining())))
    }
}
