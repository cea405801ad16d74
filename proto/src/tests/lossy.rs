//! All that a codec cannot carry. Whatever is not changed here has to arrive as it was sent.

use std::mem::discriminant;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::codec::Codec;
use crate::a2a::*;
use crate::json::Object;
use crate::{Binding, ErrorKind, Version};

pub(super) struct Lossy(pub(super) Codec);

impl Lossy {
    fn is_03(&self) -> bool {
        self.0.version == Version::V03
    }

    fn is_tagged_03(&self) -> bool {
        self.is_03() && self.0.binding == Binding::JsonRpc
    }

    fn is_protobuf_03(&self) -> bool {
        self.is_03() && self.0.binding != Binding::JsonRpc
    }

    fn is_grpc(&self) -> bool {
        self.0.binding == Binding::Grpc
    }

    /// Protobuf maps have no order, so on gRPC only the JSON values can be compared.
    pub(super) fn same<T: PartialEq + Serialize>(&self, a: &T, b: &T) -> bool {
        a == b || (self.is_grpc() && discriminant(a) == discriminant(b) && parsed(a) == parsed(b))
    }

    /// The JSON forms of 0.3 have only a code, which two of this crate's own kinds borrow.
    pub(super) fn error(&self, kind: ErrorKind) -> ErrorKind {
        match kind {
            _ if !self.is_03() || self.is_grpc() => kind,
            ErrorKind::UnknownTarget => ErrorKind::InvalidParams,
            ErrorKind::TooLarge => ErrorKind::InvalidRequest,
            _ => kind,
        }
    }

    pub(super) fn request(&self, request: &mut Request) {
        // For listing, the tagged form borrows the parameters of 1.0.
        if self.is_03() && !(self.is_tagged_03() && request.operation() == Operation::List) {
            request.tenant_mut().clear();
        }
        match request {
            Request::Send(send) | Request::Stream(send) => {
                self.message(&mut send.message);
                self.metadata(&mut send.metadata);
                self.history_length(&mut send.configuration.history_length);
                if let Some(push) = send.configuration.push.as_mut().filter(|_| self.is_03()) {
                    self.push(push);
                    push.task_id.clear();
                }
            }
            Request::Get(get) => self.history_length(&mut get.history_length),
            Request::Cancel(cancel) if self.is_protobuf_03() => cancel.metadata = None,
            Request::Cancel(cancel) => self.metadata(&mut cancel.metadata),
            Request::ListPush(list) if self.is_tagged_03() => {
                (list.page_size, list.page_token) = Default::default();
            }
            _ => {}
        }
    }

    pub(super) fn response(&self, response: &mut Response) {
        match response {
            Response::Task(task) | Response::Item(Item::Task(task)) => self.task(task),
            Response::Item(Item::Message(message)) => self.message(message),
            Response::Item(Item::StatusUpdate(update)) => {
                update.status.message.iter_mut().for_each(|it| self.message(it));
                self.metadata(&mut update.metadata);
            }
            Response::Item(Item::ArtifactUpdate(update)) => {
                self.artifact(&mut update.artifact);
                self.metadata(&mut update.metadata);
            }
            Response::Tasks(page) => page.tasks.iter_mut().for_each(|it| self.task(it)),
            Response::Push(config) => self.push(config),
            Response::Pushes(page) => {
                page.configs.iter_mut().for_each(|it| self.push(it));
                if self.is_tagged_03() {
                    page.next_page_token.clear();
                }
            }
            Response::Card(card) => self.card(card),
            Response::Empty {} => {}
        }
    }

    fn history_length(&self, length: &mut Option<u32>) {
        length.take_if(|length| *length == 0 && self.is_protobuf_03());
    }

    fn push(&self, config: &mut PushConfig) {
        if self.is_03() {
            config.tenant.clear();
        }
    }

    fn task(&self, task: &mut Task) {
        task.history.iter_mut().chain(&mut task.status.message).for_each(|it| self.message(it));
        task.artifacts.iter_mut().for_each(|it| self.artifact(it));
        self.metadata(&mut task.metadata);
    }

    fn artifact(&self, artifact: &mut Artifact) {
        artifact.parts.iter_mut().for_each(|it| self.part(it));
        self.metadata(&mut artifact.metadata);
    }

    fn message(&self, message: &mut Message) {
        if self.is_protobuf_03() {
            message.reference_task_ids.clear();
        }
        if self.is_tagged_03() && message.role == Role::Unspecified {
            message.role = Role::Agent;
        }
        message.parts.iter_mut().for_each(|it| self.part(it));
        self.metadata(&mut message.metadata);
    }

    fn part(&self, part: &mut Part) {
        if self.is_03() && matches!(part.content, Content::Text(_) | Content::Data(_)) {
            (part.filename, part.media_type) = Default::default();
        }
        if let Content::Data(data) = &mut part.content {
            // The wrapper's flag passes through the metadata, which sorts it and drops an empty one.
            if self.is_03() && !data.is_object() {
                part.metadata =
                    part.metadata.as_ref().and_then(|it| it.without("data_part_compat"));
            }
            self.numbers(data);
        }
        self.metadata(&mut part.metadata);
    }

    fn card(&self, card: &mut AgentCard) {
        reading(card);
        card.capabilities.extensions.iter_mut().for_each(|it| self.metadata(&mut it.params));
        if self.is_03() && self.is_grpc() {
            card.supported_interfaces.retain(|it| it.protocol_version == Version::V03.name());
            card.supported_interfaces.iter_mut().for_each(|it| it.tenant.clear());
        }
    }

    fn metadata(&self, metadata: &mut Option<Object>) {
        metadata.iter_mut().for_each(|it| self.numbers(it));
    }

    fn numbers<T: Serialize + DeserializeOwned>(&self, json: &mut T) {
        if self.is_grpc() {
            *json = serde_json::from_str(&as_doubles(parsed(json)).to_string()).unwrap();
        }
    }
}

/// Reading a card drops its security and signatures, and parses the parameters of extensions.
pub(super) fn reading(card: &mut AgentCard) {
    (card.security_schemes, card.security_requirements, card.signatures) = Default::default();
    for params in card.capabilities.extensions.iter_mut().flat_map(|it| &mut it.params) {
        *params = serde_json::from_str(&parsed(params).to_string()).unwrap();
    }
}

fn parsed(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap()
}

/// A whole number comes back as an integer, for as long as doubles are exact.
fn as_doubles(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(as_doubles).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, it)| (key, as_doubles(it))).collect()
        }
        Value::Number(number) => match number.as_f64().unwrap() {
            it if it.fract() == 0.0 && it.abs() <= (1u64 << 53) as f64 => (it as i64).into(),
            it => it.into(),
        },
        other => other,
    }
}
