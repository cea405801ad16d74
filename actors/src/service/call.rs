//! A caller's call and its answer, whatever dialect and binding they travel in.

use std::borrow::Cow;
use std::collections::BTreeMap;

use a2a_mesh_proto::a2a::{Item, Message, Response, SendRequest, TaskState};
use a2a_mesh_proto::caller::Who;
use a2a_mesh_proto::event::EventId;
use a2a_mesh_proto::json::Object;
use a2a_mesh_proto::{Error, ErrorKind, Version, json};
use futures::StreamExt;
use futures::stream::BoxStream;
use sha2::{Digest, Sha256};

use crate::backend::UserToken;
use crate::catalog::Target;
use crate::memory::MemoryScope;

/// Who is calling, and what came with the request outside its parameters.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// The authenticated caller's name.
    pub caller: String,
    /// Those that its issuer says it is in.
    pub groups: Vec<String>,
    /// The token of an issuer's caller.
    pub token: Option<UserToken>,
    /// It showed a token.
    pub is_authenticated: bool,
    pub idempotency_key: Option<String>,
    pub target: Target,
    pub version: Version,
    pub extensions: Vec<String>,
    /// The last event that a subscriber already has.
    pub last_event: Option<EventId>,
    /// Those that go on to the agent.
    pub headers: BTreeMap<String, String>,
    /// A list is to have only the tasks that this node is the home of.
    pub lists_own: bool,
    /// The address that the request came from.
    pub source: String,
    /// Covers a large request until it is stored, and a large answer until it is encoded.
    pub memory: MemoryScope,
}

impl Call {
    pub(crate) fn who(&self) -> Who<'_> {
        Who { name: &self.caller, groups: &self.groups }
    }
}

pub struct Answer {
    pub body: Body,
    /// The extensions that were asked for and are in use.
    pub extensions: Vec<String>,
}

pub enum Body {
    One(Box<Response>),
    Stream(ItemStream),
}

/// A snapshot carries the id of the last event in it.
pub type ItemStream = BoxStream<'static, Result<(EventId, Item), Error>>;

impl Answer {
    pub(super) fn one(response: Response) -> Self {
        Self { body: Body::One(Box::new(response)), extensions: Vec::new() }
    }

    pub(super) fn stream(items: ItemStream) -> Self {
        Self { body: Body::Stream(items), extensions: Vec::new() }
    }
}

impl Body {
    pub(super) fn into_one(self) -> Result<Response, Error> {
        if let Self::One(response) = self { Ok(*response) } else { Err(unfit()) }
    }
}

pub(super) fn unfit() -> Error {
    ErrorKind::Internal.because("a peer's answer does not fit the call")
}

/// In 0.3 the end of a turn is marked `final`, and nothing may follow that.
pub(super) fn ends_subscription(version: Version) -> fn(&Item) -> bool {
    if version == Version::V1 { ends_task } else { Item::ends_stream }
}

pub(super) fn ends_task(item: &Item) -> bool {
    item.state().is_some_and(TaskState::is_terminal)
}

/// Returns when a blocking send would, although the stream may go on through `auth-required`.
/// The error is that of an answer that was not taken.
pub(super) async fn end_of_turn(mut items: ItemStream) -> Result<(), Error> {
    while let Some(item) = items.next().await {
        match item {
            Ok((_, item)) if item.state().is_some_and(TaskState::ends_turn) => break,
            Err(error) if error.kind == ErrorKind::Conflict => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// What a send says. Its `messageId`, and how its caller wants to be answered, are no part of that.
pub(super) fn content_digest(SendRequest { message, metadata, .. }: &SendRequest) -> String {
    let Message { context_id, task_id, role, parts, extensions, reference_task_ids, .. } = message;
    // An answer's context is its task's, whether or not it says so.
    let context_id = if task_id.is_empty() { context_id } else { "" };
    // Some clients write empty metadata where others write none.
    let filled = |metadata: &Option<Object>| metadata.clone().filter(|it| !it.is_empty());
    let mut parts = Cow::from(parts);
    if parts.iter().any(|it| it.metadata.as_ref().is_some_and(Object::is_empty)) {
        parts.to_mut().iter_mut().for_each(|it| it.metadata = filled(&it.metadata));
    }
    let beside = (filled(&message.metadata), filled(metadata), extensions, reference_task_ids);
    a2a_mesh_proto::digest(&(context_id, role, parts, beside))
}

/// What a retry of this send has in common with it. Callers with no token all share one name, and
/// tools reuse message ids, so for them only the header counts.
///
/// It is stored: a change here would run retries that straddle an upgrade twice.
pub(super) fn retry_key(call: &Call, send: &SendRequest) -> Option<String> {
    let Call { caller, target, .. } = call;
    let subject = match &call.idempotency_key {
        Some(key) => format!("header\0{caller}\0{key}"),
        None if call.is_authenticated => {
            // An answer is the same whichever URL it is sent to.
            let target =
                if send.message.task_id.is_empty() { target.tenant() } else { String::new() };
            format!("message\0{caller}\0{target}\0{}", json::encode(&send.message))
        }
        None => return None,
    };
    Some(hex::encode(&Sha256::digest(subject)[..16]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_message_id_is_no_other_content() {
        let digest = |id: &str, text: &str| {
            let message = Message { message_id: id.into(), ..Message::from_agent(text) };
            content_digest(&SendRequest { message, ..SendRequest::default() })
        };
        assert_eq!(
            [digest("a", "pay"), digest("b", "pay")],
            ["362e76955d0b187f262afed3c16b980f"; 2]
        );
        assert_ne!(digest("a", "pay"), digest("a", "pay more"));
    }

    #[test]
    fn a_send_is_known_again_by_its_header_or_else_by_its_callers_token_and_its_message() {
        let send = SendRequest::default();
        let anonymous = Call { caller: "ci".into(), ..Call::default() };
        assert_eq!(retry_key(&anonymous, &send), None);

        let keyed = Call { idempotency_key: Some("k".into()), ..anonymous.clone() };
        assert_eq!(retry_key(&keyed, &send).unwrap(), "f452de811cc4061567e8509e86b6fd20");

        let known = Call { is_authenticated: true, ..anonymous };
        let elsewhere = Call { target: Target::Agent("coder".into()), ..known.clone() };
        assert_ne!(retry_key(&known, &send), retry_key(&elsewhere, &send));
    }
}
