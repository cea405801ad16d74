//! The three bindings behind one interface, so that a property is written once.

use crate::a2a::{Operation, Request, Response};
use crate::json::Json;
use crate::{Binding, Error, FileBytes, Version, grpc, jsonrpc, rest};

const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(super) struct Codec {
    pub(super) binding: Binding,
    pub(super) version: Version,
    files: FileBytes,
}

/// An encoded request. A binding leaves empty what it does not use.
#[derive(Clone, Debug, Default)]
pub(super) struct Call {
    pub(super) method: &'static str,
    pub(super) path: String,
    pub(super) body: Vec<u8>,
}

impl Codec {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        Binding::ALL.into_iter().flat_map(|binding| {
            Version::ALL.into_iter().flat_map(move |version| {
                [FileBytes::Raw, FileBytes::Base64].map(|files| Self { binding, version, files })
            })
        })
    }

    /// The codecs that have `operation`: all of them, but that 0.3 cannot list tasks on gRPC.
    pub(super) fn with(operation: Operation) -> impl Iterator<Item = Self> {
        let missing = (Binding::Grpc, Version::V03, Operation::List);
        Self::all().filter(move |it| (it.binding, it.version, operation) != missing)
    }

    fn method(self, operation: Operation) -> grpc::Method {
        grpc::Method::of(self.version, operation).unwrap()
    }

    pub(super) fn encode_request(self, request: &Request) -> Result<Call, Error> {
        Ok(match self.binding {
            Binding::JsonRpc => {
                Call { body: jsonrpc::encode_call(self.version, request).into(), ..Call::default() }
            }
            Binding::Rest => {
                let rest::Call { method, path, body } =
                    rest::encode_call(self.version, self.files, request.clone());
                Call { method, path, body: body.unwrap_or_default().into() }
            }
            Binding::Grpc => {
                let method = self.method(request.operation());
                let body = method.encode_request(self.files, request)?.into();
                Call { path: method.path(), body, ..Call::default() }
            }
        })
    }

    /// As a server does it, which learns the version and the operation from the call alone.
    pub(super) fn decode_request(self, call: &Call) -> Result<(Version, Request), Error> {
        match self.binding {
            Binding::JsonRpc => {
                let jsonrpc::Call { method, request, .. } = jsonrpc::decode_call(&call.body);
                request.map(|request| (method.unwrap().0, request))
            }
            Binding::Rest => {
                let (path, query) = call.path.split_once('?').unwrap_or((&call.path, ""));
                let route = rest::Route::parse(call.method, path)?;
                Ok((route.version, route.decode(self.files, query, &call.body)?))
            }
            Binding::Grpc => {
                let method = grpc::Method::find(&call.path)
                    .ok_or_else(|| Error::invalid("path", "names no method"))?;
                let request =
                    method.decode_request(self.files, call.body.clone().into(), MAX_DEPTH);
                Ok((method.version, request?))
            }
        }
    }

    pub(super) fn encode_response(
        self,
        operation: Operation,
        response: &Response,
    ) -> Result<Vec<u8>, Error> {
        Ok(match self.binding {
            Binding::JsonRpc => {
                jsonrpc::encode_response(self.version, &Json::of(&1), response).into()
            }
            Binding::Rest => rest::encode_response(self.version, self.files, response).into(),
            Binding::Grpc => self.method(operation).encode_response(self.files, response)?.into(),
        })
    }

    pub(super) fn decode_response(
        self,
        operation: Operation,
        body: &[u8],
    ) -> Result<Response, Error> {
        match self.binding {
            Binding::JsonRpc => jsonrpc::decode_response(self.version, operation, body)?,
            Binding::Rest => rest::decode_response(self.version, self.files, operation, 200, body)?,
            Binding::Grpc => {
                self.method(operation).decode_response(self.files, body.to_vec().into())
            }
        }
    }

    /// What a client makes of `error`, if it sees a refusal at all. Only REST has a `status`.
    pub(super) fn refuse(self, operation: Operation, status: u16, error: &Error) -> Option<Error> {
        let Self { binding, version, files } = self;
        match binding {
            Binding::JsonRpc => {
                let body = jsonrpc::encode_error(version, &Json::null(), error);
                jsonrpc::decode_response(version, operation, body.as_bytes()).ok()?.err()
            }
            Binding::Rest => {
                let body = rest::encode_error(version, error);
                rest::decode_response(version, files, operation, status, body.as_bytes())
                    .ok()?
                    .err()
            }
            Binding::Grpc => grpc::decode_error(&grpc::encode_error(version, error)),
        }
    }
}

#[test]
fn json_values_are_equal_whatever_their_spacing_escapes_and_order_of_keys() {
    let json = |text: &str| serde_json::from_str::<crate::json::Json>(text).unwrap();
    let value = json(r#"{"a":[1,{"b":"å"}],"n":12345678901234567890123}"#);
    assert_eq!(value, json(r#"{ "n": 12345678901234567890123, "a": [1, {"b": "\u00e5"}] }"#));
    for other in [
        r#"{"a":[1,{"b":"å"}],"n":12345678901234567890124}"#,
        r#"{"a":[{"b":"å"},1],"n":12345678901234567890123}"#,
        r#"{"a":[1,{"b":"å "}],"n":12345678901234567890123}"#,
        r#"{"a":[1,{"b":"å"}]}"#,
    ] {
        assert_ne!(value, json(other));
    }
}
