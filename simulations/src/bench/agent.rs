//! An A2A agent that streams. A message of `N MS` gets N chunks, each after that many milliseconds.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{
    self, Artifact, ArtifactUpdate, Item, Part, Request, StatusUpdate, Task, TaskState, TaskStatus,
};
use a2a_mesh_proto::{Version, jsonrpc};
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use toml::{Table, toml};

pub(super) const NAME: &str = "talker";

pub(super) struct Agent {
    /// For the node that has it.
    pub(super) config: Table,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Agent {
    pub(super) async fn start(max_concurrent: usize) -> std::io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let interface =
            json!({ "url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0" });
        let card = json!({ "name": NAME, "supportedInterfaces": [interface], "capabilities": { "streaming": true } });
        let router = Router::new()
            .route("/card.json", get(Json(card)))
            .route("/", post(talk))
            .with_state(Said::default());
        let server = axum::serve(listener.tap_io(|it| _ = it.set_nodelay(true)), router);
        let card_url = format!("{url}/card.json");
        let slots = max_concurrent as i64;
        let config = toml! {
            agents = [{ name = NAME, kind = "a2a", card_url = card_url, max_concurrent = slots }]
        };
        Ok(Self { config, _server: AbortOnDropHandle::new(tokio::spawn(server.into_future())) })
    }
}

/// The context and the number of chunks of each task that has ended, until it is asked for.
type Said = Arc<Mutex<BTreeMap<String, (String, usize)>>>;

/// A node checks each stream against the task that its agent has.
fn ended(id: String, said: &Said) -> Option<Task> {
    let (context_id, chunks) = said.lock().remove(&id)?;
    let parts = (0..chunks).map(|number| Part::text(chunk(number))).collect();
    let artifacts = vec![Artifact { artifact_id: "talk".into(), parts, ..Artifact::default() }];
    let status = TaskStatus { state: TaskState::Completed, ..TaskStatus::default() };
    Some(Task { id, context_id, status, artifacts, ..Task::default() })
}

/// The text of a task's chunk with this number.
pub(super) fn chunk(number: usize) -> String {
    format!("{number:.<100}")
}

async fn talk(State(said): State<Said>, body: Bytes) -> Result<Response, StatusCode> {
    let jsonrpc::Call { id, request, .. } = jsonrpc::decode_call(&body);
    let send = match request {
        Ok(Request::Stream(send)) => send,
        Ok(Request::Get(get)) => {
            let task = ended(get.id, &said).ok_or(StatusCode::NOT_FOUND)?;
            let reply = jsonrpc::encode_response(Version::V1, &id, &a2a::Response::Task(task));
            return Ok(([("content-type", "application/json")], reply).into_response());
        }
        _ => return Err(StatusCode::BAD_REQUEST),
    };
    let order: Vec<usize> = send.message.text().split(' ').flat_map(str::parse).collect();
    let [chunks, pause] = order[..] else { return Err(StatusCode::BAD_REQUEST) };
    let task_id = send.message.message_id;
    let context_id = send.message.context_id;
    let status = StatusUpdate {
        task_id: task_id.clone(),
        context_id: context_id.clone(),
        ..Default::default()
    };
    let status = move |state| {
        let report = TaskStatus { state, ..TaskStatus::default() };
        Item::StatusUpdate(StatusUpdate { status: report, ..status.clone() })
    };
    let event = move |item| {
        let data = jsonrpc::encode_response(Version::V1, &id, &a2a::Response::Item(item));
        Ok::<_, Infallible>(format!("data: {data}\n\n"))
    };
    let (ended, context) = (task_id.clone(), context_id.clone());
    let output = ArtifactUpdate { task_id, context_id, ..ArtifactUpdate::default() };
    let events = async_stream::stream! {
        yield event(status(TaskState::Working));
        for number in 0..chunks {
            if pause > 0 {
                tokio::time::sleep(Duration::from_millis(pause as u64)).await;
            }
            let parts = vec![Part::text(chunk(number))];
            let artifact = Artifact { artifact_id: "talk".into(), parts, ..Artifact::default() };
            yield event(Item::ArtifactUpdate(ArtifactUpdate { artifact, append: number > 0, ..output.clone() }));
        }
        said.lock().insert(ended, (context, chunks));
        yield event(status(TaskState::Completed));
    };
    Ok(([("content-type", "text/event-stream")], Body::from_stream(events)).into_response())
}
