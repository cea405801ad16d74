//! The three JSON dialects of A2A. A binding wraps them in its envelope, path or protobuf.

mod v03;

use self::v03::Form;
use crate::a2a::{Item, Operation, Request, Response, Task};
use crate::{Binding, Error, FileBytes, Version, card, json};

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
            (_, Self::V03(form)) => form.decode_response(operation, text, ROOT)?,
            (Operation::Get | Operation::Cancel, _) => Response::Task(json::decode(text, ROOT)?),
            (Operation::List, _) => Response::Tasks(json::decode(text, ROOT)?),
            (Operation::CreatePush | Operation::GetPush, _) => {
                Response::Push(json::decode(text, ROOT)?)
            }
            (Operation::ListPush, _) => Response::Pushes(json::decode(text, ROOT)?),
            (Operation::Send | Operation::Stream | Operation::Subscribe, _) => {
                Response::Item(json::decode(text, ROOT)?)
            }
        })
    }

    pub(crate) fn encode_response(self, response: &Response) -> String {
        match self {
            Self::V1 => json::encode(response),
            Self::V03(form) => form.encode_response(response),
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
