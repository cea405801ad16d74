//! Answers a core node on behalf of one of its callers, from this node's own store.

use a2a_mesh_proto::a2a::{Item, Request, Response};
use a2a_mesh_proto::event::EventId;
use a2a_mesh_proto::json::Json;
use a2a_mesh_proto::wire::{CallReply, CallRequest};
use a2a_mesh_proto::{Error, Version, jsonrpc};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use crate::backend::UserToken;
use crate::catalog::Target;
use crate::memory::MemoryScope;
use crate::service::call::{Answer, Body, Call};
use crate::service::local::{LocalTasks, names_no_task};

/// The asking node holds the pages of many nodes at once.
const PAGE_BYTES: usize = 1 << 20;

pub(super) async fn serve(
    local: &LocalTasks,
    request: CallRequest,
) -> BoxStream<'static, CallReply> {
    let encode = |result: Result<Response, Error>| match result {
        Ok(response) => jsonrpc::encode_response(Version::V1, &Json::null(), &response).into(),
        Err(error) => jsonrpc::encode_error(Version::V1, &Json::null(), &error).into(),
    };
    let memory = MemoryScope::new(local.reader.memory.of(&request.caller));
    let Answer { body, extensions } = match answer(local, request, memory.clone()).await {
        Ok(answer) => answer,
        Err(error) => {
            return stream::iter([CallReply {
                setting: error.setting.map(|it| it.name().into()).unwrap_or_default(),
                body: encode(Err(error)),
                ..CallReply::default()
            }])
            .boxed();
        }
    };
    let first = CallReply { extensions, ..CallReply::default() };
    match body {
        Body::One(response) => {
            let reply = CallReply { body: encode(Ok(*response)), ..first };
            Box::pin(async_stream::stream! {
                yield reply;
                drop(memory);
            })
        }
        Body::Stream(items) => {
            let reply = move |item: Result<(EventId, Item), Error>| CallReply {
                event: item.as_ref().map(|(id, _)| id.to_string()).unwrap_or_default(),
                goes_on: matches!(&item, Ok((_, Item::StatusUpdate(it))) if it.goes_on),
                body: encode(item.map(|(_, item)| Response::Item(item))),
                ..CallReply::default()
            };
            stream::iter([first]).chain(items.map(reply)).boxed()
        }
    }
}

async fn answer(
    local: &LocalTasks,
    wire: CallRequest,
    memory: MemoryScope,
) -> Result<Answer, Error> {
    let request = jsonrpc::decode_call(&wire.body).request?;
    request.validate()?;
    let call = Call {
        caller: wire.caller,
        groups: wire.groups,
        token: Some(wire.token).filter(|it| !it.is_empty()).map(|it| UserToken(it.into())),
        is_authenticated: wire.authenticated,
        idempotency_key: Some(wire.idempotency_key).filter(|key| !key.is_empty()),
        target: Target::of_tenant(&wire.target),
        version: Version::parse(&wire.version)?.unwrap_or_default(),
        extensions: wire.extensions,
        last_event: wire.last_event.parse().ok(),
        headers: wire.headers.into_iter().collect(),
        source: wire.source,
        lists_own: true,
        memory,
    };
    match request {
        Request::List(list) => {
            let agents = Some(wire.agents).filter(|it| !it.is_empty());
            let page = local.reader.list(&call, agents, &list, PAGE_BYTES).await?;
            Ok(Answer::one(Response::Tasks(page)))
        }
        request if request.task_id().is_empty() => Err(names_no_task()),
        request => local.call(&call, request).await,
    }
}
