//! The three JSON dialects of A2A. A binding wraps them in its envelope, path or protobuf.

mod loose;
mod v03;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;

use self::v03::Form;
use crate::a2a::{Item, Operation, Request, Response, Task};
use crate::json::{self, Json, Object};
use crate::{Binding, Error, FileBytes, Version, card};

/// 0.3 data is always an object. The official SDKs wrap anything else as `{"value": …}` and set
/// this in the part's metadata.
const WRAPPED: &str = "data_part_compat";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// The model's own serde form.
    V1,
    V03(Form),
}

impl Dialect {
    pub(crate) fn of(version: Version, binding: Binding, files: FileBytes) -> Self {
        match (version, binding) {
            (Version::V1, _) => Self::V1,
            (Version::V03, Binding::JsonRpc) => Self::V03(Form::Tagged),
            (Version::V03, _) => Self::V03(Form::Protobuf(files)),
        }
    }

    /// `root` is where the parameters stand in their request, for error messages.
    pub(crate) fn decode_request(
        self,
        operation: Operation,
        params: &[u8],
        root: &str,
    ) -> Result<Request, Error> {
        // serde would read a list into a struct, by position.
        if !params.trim_ascii_start().starts_with(b"{") {
            json::decode::<serde::de::IgnoredAny>(params, root)?;
            return Err(Error::invalid(
                if root.is_empty() { "body" } else { root },
                "must be an object",
            ));
        }
        if let Self::V03(form) = self {
            return form.decode_request(operation, params, root);
        }
        Ok(match operation {
            Operation::Send => Request::Send(json::decode(params, root)?),
            Operation::Stream => Request::Stream(json::decode(params, root)?),
            Operation::Get => Request::Get(json::decode(params, root)?),
            Operation::List => Request::List(json::decode(params, root)?),
            Operation::Cancel => Request::Cancel(json::decode(params, root)?),
            Operation::Subscribe => Request::Subscribe(json::decode(params, root)?),
            Operation::CreatePush => Request::CreatePush(json::decode(params, root)?),
            Operation::GetPush => Request::GetPush(json::decode(params, root)?),
            Operation::ListPush => Request::ListPush(json::decode(params, root)?),
            Operation::DeletePush => Request::DeletePush(json::decode(params, root)?),
            Operation::ExtendedCard => Request::ExtendedCard(json::decode(params, root)?),
        })
    }

    pub(crate) fn encode_request(self, request: &Request) -> String {
        match self {
            Self::V1 => json::encode(request),
            Self::V03(form) => form.encode_request(request),
        }
    }

    pub(crate) fn decode_response(
        self,
        operation: Operation,
        text: &[u8],
    ) -> Result<Response, Error> {
        const ROOT: &str = "result";
        Ok(match (operation, self) {
            (Operation::DeletePush, _) => Response::Empty {},
            (Operation::ExtendedCard, _) => Response::Card(card::read(text)?),
            (Operation::Get | Operation::Cancel, _) => Response::Task(self.read_task(text)?),
            (Operation::Send | Operation::Stream | Operation::Subscribe, _) => {
                Response::Item(self.read_item(text)?)
            }
            (_, Self::V03(form)) => form.decode_response(operation, text, ROOT)?,
            (Operation::List, _) => Response::Tasks(json::decode(text, ROOT)?),
            (Operation::CreatePush | Operation::GetPush, _) => {
                Response::Push(json::decode(text, ROOT)?)
            }
            (Operation::ListPush, _) => Response::Pushes(json::decode(text, ROOT)?),
        })
    }

    pub(crate) fn encode_response(self, response: &Response) -> String {
        match self {
            Self::V1 => json::encode_sized(response, response.size()),
            Self::V03(form) => form.encode_response(response),
        }
    }

    /// The file in a `bytes` field of 0.3's protobuf schema.
    fn unpack_file(self, field: Bytes) -> Result<Bytes, &'static str> {
        if self != Self::V03(Form::Protobuf(FileBytes::Base64)) {
            return Ok(field);
        }
        let not_text = "the file is not base64 text, as the file_bytes setting says it is";
        STANDARD.decode(field).map(Into::into).map_err(|_| not_text)
    }

    /// Takes a data part's value out of the wrappers of 0.3. A part with a `kind` has one fewer.
    fn unpack_data(self, mut data: Json, has_kind: bool, metadata: &mut Option<Object>) -> Json {
        let Self::V03(form) = self else { return data };
        let field = |data: &Json, name| Object::try_from(data.clone()).ok()?.get(name);
        if form != Form::Tagged && !has_kind {
            data = field(&data, "data").unwrap_or(data);
        }
        let flag = metadata.as_ref().and_then(|it| it.get(WRAPPED));
        match flag.filter(|it| it.as_str() == "true").and_then(|_| field(&data, "value")) {
            Some(value) => {
                *metadata = metadata.take().and_then(|it| it.without(WRAPPED));
                value
            }
            None => data,
        }
    }
}

/// The body of a push notification: in 1.0 the `item` that is new, in 0.3 the whole `task`.
pub fn push_body(version: Version, item: Item, task: impl FnOnce() -> Task) -> String {
    match version {
        Version::V1 => json::encode(&item),
        Version::V03 => Form::Tagged.encode_response(&Response::Task(task())),
    }
}
