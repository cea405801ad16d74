//! The one error that every frontend encodes and every client decodes.

use std::fmt::Display;

/// Messages quote input, and input can be megabytes long.
const MAX_MESSAGE_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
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
    pub(crate) fn details(&self) -> serde_json::Value {
        serde_json::json!([{
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "domain": self.kind.domain(),
            "reason": self.kind.reason(),
        }])
    }
}

macro_rules! error_kinds {
    ($($(#[$doc:meta])* $kind:ident = $reason:literal, $jsonrpc:literal, $http:literal;)*) => {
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

            pub fn http_status(self) -> u16 {
                match self { $(Self::$kind => $http,)* }
            }
        }
    };
}

// Where several kinds share a code, the first is the one that the bare code is read as.
error_kinds! {
    InvalidParams = "INVALID_PARAMS", -32602, 400;
    Parse = "JSON_PARSE", -32700, 400;
    InvalidRequest = "INVALID_REQUEST", -32600, 400;
    Internal = "INTERNAL_ERROR", -32603, 500;
    TaskNotFound = "TASK_NOT_FOUND", -32001, 404;
    MethodNotFound = "METHOD_NOT_FOUND", -32601, 404;
    UnsupportedOperation = "UNSUPPORTED_OPERATION", -32004, 400;
    TaskNotCancelable = "TASK_NOT_CANCELABLE", -32002, 400;
    PushNotificationNotSupported = "PUSH_NOTIFICATION_NOT_SUPPORTED", -32003, 400;
    ContentTypeNotSupported = "CONTENT_TYPE_NOT_SUPPORTED", -32005, 400;
    InvalidAgentResponse = "INVALID_AGENT_RESPONSE", -32006, 500;
    ExtendedCardNotConfigured = "EXTENDED_AGENT_CARD_NOT_CONFIGURED", -32007, 400;
    ExtensionSupportRequired = "EXTENSION_SUPPORT_REQUIRED", -32008, 400;
    VersionNotSupported = "VERSION_NOT_SUPPORTED", -32009, 400;
    /// No agent or skill of that name is known, or the caller may not use it.
    UnknownTarget = "UNKNOWN_TARGET", -32602, 404;
    TooLarge = "TOO_LARGE", -32600, 413;
    Unauthenticated = "UNAUTHENTICATED", -32040, 401;
    /// A limit is reached and nothing was stored. Worth retrying.
    Overloaded = "OVERLOADED", -32041, 429;
    /// The node cannot serve this now. Worth retrying.
    Unavailable = "UNAVAILABLE", -32042, 503;
}

impl ErrorKind {
    pub fn because(self, message: impl Display) -> Error {
        let mut message = message.to_string();
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message.push('…');
        }
        Error { kind: self, message }
    }

    pub(crate) fn domain(self) -> &'static str {
        use ErrorKind::*;
        match self {
            UnknownTarget | TooLarge | Unauthenticated | Overloaded | Unavailable => "a2a-mesh",
            _ => "a2a-protocol.org",
        }
    }

    pub(crate) fn find(matches: impl Fn(Self) -> bool) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| matches(*kind))
    }
}
