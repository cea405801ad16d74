//! The generated JSON readers turn a `null` inside data or metadata into a `Value` of no kind,
//! which protobuf calls an error and some clients drop. This walks a message and puts that right.

use a2a_pb::protojson as v1;
use pbjson_types::value::Kind;
use pbjson_types::{Struct, Value};

use super::v03;

pub(super) trait Nulls {
    fn restore_nulls(&mut self);
}

impl Nulls for Value {
    fn restore_nulls(&mut self) {
        match self.kind.get_or_insert(Kind::NullValue(0)) {
            Kind::StructValue(object) => object.restore_nulls(),
            Kind::ListValue(list) => list.values.restore_nulls(),
            _ => {}
        }
    }
}

impl Nulls for Struct {
    fn restore_nulls(&mut self) {
        self.fields.values_mut().for_each(Nulls::restore_nulls);
    }
}

impl<T: Nulls> Nulls for Option<T> {
    fn restore_nulls(&mut self) {
        self.iter_mut().for_each(Nulls::restore_nulls);
    }
}

impl<T: Nulls> Nulls for Vec<T> {
    fn restore_nulls(&mut self) {
        self.iter_mut().for_each(Nulls::restore_nulls);
    }
}

/// Names, for each message, the fields that can hold JSON, and for each oneof such variants.
macro_rules! holds_json {
    ($($message:ty { $($field:ident),* })*) => {$(
        impl Nulls for $message {
            fn restore_nulls(&mut self) {
                $(self.$field.restore_nulls();)*
            }
        }
    )*};
    ($($oneof:ty [$($variant:ident),*])*) => {$(
        impl Nulls for $oneof {
            fn restore_nulls(&mut self) {
                $(if let Self::$variant(inner) = self {
                    inner.restore_nulls();
                })*
            }
        }
    )*};
}

/// What the two schemas have in common.
macro_rules! both {
    ($($schema:ident)*) => {$(holds_json! {
        $schema::Task { status, artifacts, history, metadata }
        $schema::Artifact { parts, metadata }
        $schema::TaskStatusUpdateEvent { status, metadata }
        $schema::TaskArtifactUpdateEvent { artifact, metadata }
        $schema::SendMessageResponse { payload }
        $schema::StreamResponse { payload }
        $schema::AgentCard { capabilities }
        $schema::AgentCapabilities { extensions }
        $schema::AgentExtension { params }
        $schema::GetTaskRequest {}
        $schema::CancelTaskRequest {}
        $schema::TaskPushNotificationConfig {}
        $schema::GetTaskPushNotificationConfigRequest {}
        $schema::DeleteTaskPushNotificationConfigRequest {}
    })*};
}

both!(v1 v03);

holds_json! {
    v1::SendMessageRequest { message, metadata }
    v1::Message { parts, metadata }
    v1::Part { content, metadata }
    v1::TaskStatus { message }
    v1::ListTasksResponse { tasks }
    v1::ListTasksRequest {}
    v1::SubscribeToTaskRequest {}
    v1::ListTaskPushNotificationConfigsRequest {}
    v1::ListTaskPushNotificationConfigsResponse {}
    v1::GetExtendedAgentCardRequest {}
    v03::SendMessageRequest { request, metadata }
    v03::Message { content, metadata }
    v03::Part { part, metadata }
    v03::DataPart { data }
    v03::TaskStatus { update }
    v03::TaskSubscriptionRequest {}
    v03::CreateTaskPushNotificationConfigRequest {}
    v03::ListTaskPushNotificationConfigRequest {}
    v03::ListTaskPushNotificationConfigResponse {}
    v03::GetAgentCardRequest {}
    pbjson_types::Empty {}
}

holds_json! {
    v1::part::Content [Data]
    v1::send_message_response::Payload [Task, Message]
    v1::stream_response::Payload [Task, Message, StatusUpdate, ArtifactUpdate]
    v03::part::Part [Data]
    v03::send_message_response::Payload [Task, Msg]
    v03::stream_response::Payload [Task, Msg, StatusUpdate, ArtifactUpdate]
}
