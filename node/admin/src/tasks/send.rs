//! An operator sends a message to an agent, and reads the answer as it comes.

use std::convert::Infallible;
use std::sync::Arc;

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_actors::memory::MemoryScope;
use a2a_mesh_actors::service::{Body, Call};
use a2a_mesh_audit::Entry;
use a2a_mesh_common::settings::names::{caller_name, check_label};
use a2a_mesh_proto::a2a::{Item, Message, Part, Request, Role, SendRequest};
use a2a_mesh_proto::{Error, ErrorKind, Version, json};
use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::StatusCode;
use serde::Deserialize;

use super::search::invalid;
use crate::auth::Reader;
use crate::refusal::Posted;
use crate::{Admin, Refusal, refusal};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Sent {
    /// As a tenant.
    target: String,
    text: String,
    /// In whose name, for an agent with an allow list.
    caller: Option<String>,
    #[serde(default)]
    context_id: String,
    #[serde(default)]
    task_id: String,
}

/// Each line of the answer is an item of an A2A 1.0 stream, or else an `error`.
pub(crate) async fn send(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Posted(Sent { target, text, caller, context_id, task_id }): Posted<Sent>,
) -> Result<Response, Refusal> {
    caller.iter().try_for_each(|name| check_label("the caller", name)).map_err(invalid)?;
    // No caller's name has a plus.
    let caller = caller.unwrap_or_else(|| format!("operator+{}", reader.operator()));
    let caller = caller_name(admin.settings.invited_as.as_deref(), &caller);
    let call = Call {
        is_authenticated: true,
        target: Target::of_tenant(&target),
        version: Version::V1,
        source: reader.source.clone(),
        memory: MemoryScope::new(admin.service.memory.of(&caller)),
        caller: caller.clone(),
        ..Call::default()
    };
    let message_id = hex::encode(rand::random::<[u8; 16]>());
    let message = Message {
        message_id,
        context_id,
        task_id,
        role: Role::User,
        parts: vec![Part::text(text)],
        ..Message::default()
    };
    let answer = admin
        .service
        .caller_side
        .call(&call, Request::Stream(SendRequest { message, ..SendRequest::default() }))
        .await;
    admin.audit.administered(
        Entry { caller, agent: format!("{target:.80}"), ..reader.entry("send".into()) },
        answer.is_ok(),
    );
    let Body::Stream(items) = answer.map_err(refused)?.body else {
        return Err(refused(ErrorKind::Internal.because("a stream was answered with one item")));
    };
    let line = |item: Result<(_, Item), Error>| {
        let line = item.map_or_else(
            |error| json::encode(&serde_json::json!({ "error": error.message })),
            |(_, item)| json::encode(&item),
        );
        Ok::<_, Infallible>(line + "\n")
    };
    let headers = [("content-type", "application/x-ndjson"), ("x-accel-buffering", "no")];
    Ok((headers, axum::body::Body::from_stream(items.map(line))).into_response())
}

fn refused(error: Error) -> Refusal {
    refusal(
        StatusCode::from_u16(error.kind.http_status()).unwrap_or(StatusCode::BAD_GATEWAY),
        error.message,
    )
}
