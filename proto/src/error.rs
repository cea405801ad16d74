//! The one error that every frontend encodes and every client decodes.

mod setting;

use std::fmt::Display;

use serde_json::{Value, json};
use tonic::Code;

pub use self::setting::Setting;

/// Messages quote input, and input can be megabytes long.
const MAX_MESSAGE_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    /// The limit or guard that refused the request, if one did.
    pub setting: Option<Setting>,
    /// The seconds until that limit will admit the request, if that is known.
    pub retry_after: Option<u32>,
}

impl Error {
    pub fn invalid(field: &str, problem: impl Display) -> Self {
        ErrorKind::InvalidParams.because(format_args!("{field}: {problem}"))
    }

    /// Also the answer for another caller's task, which must look like a missing one.
    pub fn task_not_found(id: impl Display) -> Self {
        ErrorKind::TaskNotFound.because(format_args!("task {id} not found"))
    }

    /// The `google.rpc.ErrorInfo` that identifies this error in A2A 1.0, as a list of details.
    pub(crate) fn details(&self) -> Value {
        let info = json!({
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "domain": self.kind.domain(),
            "reason": self.kind.reason(),
        });
        let retry = self.retry_after.map(|seconds| {
            json!({ "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": format!("{seconds}s") })
        });
        [info].into_iter().chain(retry).collect()
    }
}

macro_rules! error_kinds {
    ($($(#[$doc:meta])* $kind:ident = $reason:literal, $jsonrpc:literal, $http:literal, $grpc:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind,)*
        }

        impl ErrorKind {
            pub(crate) const ALL: &[Self] = &[$(Self::$kind,)*];

            pub fn reason(self) -> &'static str {
                match self { $(Self::$kind => $reason,)* }
            }

            pub(crate) fn jsonrpc_code(self) -> i64 {
                match self { $(Self::$kind => $jsonrpc,)* }
            }

            pub(crate) fn grpc_code(self) -> Code {
                match self { $(Self::$kind => Code::$grpc,)* }
            }

            pub fn http_status(self) -> u16 {
                match self { $(Self::$kind => $http,)* }
            }
        }
    };
}

// Where several kinds share a code, the first is the one that the bare code is read as.
error_kinds! {
    InvalidParams = "INVALID_PARAMS", -32602, 400, InvalidArgument;
    Parse = "JSON_PARSE", -32700, 400, InvalidArgument;
    InvalidRequest = "INVALID_REQUEST", -32600, 400, InvalidArgument;
    Internal = "INTERNAL_ERROR", -32603, 500, Internal;
    TaskNotFound = "TASK_NOT_FOUND", -32001, 404, NotFound;
    MethodNotFound = "METHOD_NOT_FOUND", -32601, 404, Unimplemented;
    UnsupportedOperation = "UNSUPPORTED_OPERATION", -32004, 400, FailedPrecondition;
    TaskNotCancelable = "TASK_NOT_CANCELABLE", -32002, 400, FailedPrecondition;
    PushNotificationNotSupported = "PUSH_NOTIFICATION_NOT_SUPPORTED", -32003, 400, FailedPrecondition;
    ContentTypeNotSupported = "CONTENT_TYPE_NOT_SUPPORTED", -32005, 400, InvalidArgument;
    InvalidAgentResponse = "INVALID_AGENT_RESPONSE", -32006, 500, Internal;
    ExtendedCardNotConfigured = "EXTENDED_AGENT_CARD_NOT_CONFIGURED", -32007, 400, FailedPrecondition;
    ExtensionSupportRequired = "EXTENSION_SUPPORT_REQUIRED", -32008, 400, FailedPrecondition;
    VersionNotSupported = "VERSION_NOT_SUPPORTED", -32009, 400, FailedPrecondition;
    /// No agent or skill of that name is known, or the caller may not use it.
    UnknownTarget = "UNKNOWN_TARGET", -32602, 404, NotFound;
    TooLarge = "TOO_LARGE", -32600, 413, ResourceExhausted;
    Unauthenticated = "UNAUTHENTICATED", -32040, 401, Unauthenticated;
    /// A limit is reached and nothing was stored. Worth retrying.
    Overloaded = "OVERLOADED", -32041, 429, ResourceExhausted;
    /// The node cannot serve this now. Worth retrying.
    Unavailable = "UNAVAILABLE", -32042, 503, Unavailable;
    /// The request has been delegated in a ring, or too often.
    DelegationLoop = "DELEGATION_LOOP", -32043, 400, FailedPrecondition;
    /// The key is that of another message, or the task has gone on without this answer.
    Conflict = "CONFLICT", -32044, 409, AlreadyExists;
}

impl ErrorKind {
    pub fn because(self, message: impl Display) -> Error {
        let mut message = message.to_string();
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message.push('…');
        }
        Error { kind: self, message, setting: None, retry_after: None }
    }

    /// Whether the same call may well succeed later.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Overloaded | Self::Unavailable | Self::Internal)
    }

    pub(crate) fn domain(self) -> &'static str {
        use ErrorKind::*;
        match self {
            UnknownTarget | TooLarge | Unauthenticated | Overloaded | Unavailable
            | DelegationLoop | Conflict => "a2a-mesh",
            _ => "a2a-protocol.org",
        }
    }

    /// The gRPC code as REST errors spell it, such as `NOT_FOUND`.
    pub(crate) fn status_name(self) -> &'static str {
        match self.grpc_code() {
            Code::InvalidArgument => "INVALID_ARGUMENT",
            Code::NotFound => "NOT_FOUND",
            Code::AlreadyExists => "ALREADY_EXISTS",
            Code::Unimplemented => "UNIMPLEMENTED",
            Code::FailedPrecondition => "FAILED_PRECONDITION",
            Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
            Code::Unauthenticated => "UNAUTHENTICATED",
            Code::Unavailable => "UNAVAILABLE",
            _ => "INTERNAL",
        }
    }

    pub fn of_reason(reason: &str) -> Option<Self> {
        Self::find(|kind| kind.reason() == reason)
    }

    pub(crate) fn of_code(code: i64) -> Option<Self> {
        Self::find(|kind| kind.jsonrpc_code() == code)
    }

    /// Statuses changed between 1.0.0 and 1.0.1, so the reason is the best evidence.
    pub(crate) fn in_details(details: &Value) -> Option<Self> {
        let mut details = details.as_array()?.iter();
        details.find_map(|detail| Self::of_reason(detail["reason"].as_str()?))
    }

    pub(crate) fn find(matches: impl Fn(Self) -> bool) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| matches(*kind))
    }
}
