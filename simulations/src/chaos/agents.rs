//! Serves the run's [agents](crate::agents) as A2A 1.0 on JSON-RPC, each under `/<node>/<name>`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use a2a_mesh_proto::a2a::{
    self, ArtifactUpdate, Item, Message, Request, StatusUpdate, Task, TaskStatus,
};
use a2a_mesh_proto::json::Json;
use a2a_mesh_proto::{Error, ErrorKind, Version, jsonrpc};
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;

use super::network::RUNNER;
use crate::agents::{Agents, Step};
use crate::clock::Clock;

struct Server {
    agents: Arc<Agents>,
    clock: Arc<Clock>,
    port: u16,
    /// The runs of each task, whose id is the number of the first.
    tasks: Mutex<BTreeMap<String, Vec<usize>>>,
}

/// Returns the port.
pub(super) async fn serve(agents: Arc<Agents>, clock: Arc<Clock>) -> std::io::Result<u16> {
    let listener = TcpListener::bind((RUNNER, 0)).await?;
    let port = listener.local_addr()?.port();
    let router = Router::new()
        .route("/{node}/{agent}/.well-known/agent-card.json", get(card))
        .route("/{node}/{agent}/rpc", post(call))
        .with_state(Arc::new(Server { agents, clock, port, tasks: Mutex::default() }));
    tokio::spawn(axum::serve(listener.tap_io(|it| _ = it.set_nodelay(true)), router).into_future());
    Ok(port)
}

async fn card(
    State(server): State<Arc<Server>>,
    Path((node, agent)): Path<(usize, String)>,
) -> Response {
    if server.agents.is_stopped(node, &agent) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    let url = format!("http://{RUNNER}:{}/{node}/{agent}/rpc", server.port);
    let interface = json!({ "url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0" });
    let card = json!({ "name": agent, "supportedInterfaces": [interface], "capabilities": { "streaming": true } });
    axum::Json(card).into_response()
}

async fn call(
    State(server): State<Arc<Server>>,
    Path((node, agent)): Path<(usize, String)>,
    body: Bytes,
) -> Response {
    let jsonrpc::Call { id, request, .. } = jsonrpc::decode_call(&body);
    let task = match request {
        // A refusal for overload is one that provably ran nothing.
        Ok(Request::Stream(_) | Request::Send(_)) if server.agents.is_stopped(node, &agent) => {
            Err(ErrorKind::Overloaded.because("the agent is stopped"))
        }
        Ok(Request::Stream(send)) => match server.begin(node, &agent, &send.message) {
            Ok((task, run)) => return server.stream(id, task, run),
            Err(error) => Err(error),
        },
        Ok(Request::Get(get)) => server.task(&get.id),
        Ok(Request::Cancel(cancel)) => {
            let last = server.tasks.lock().get(&cancel.id).and_then(|runs| runs.last().copied());
            last.into_iter().for_each(|run| server.agents.cancel(run));
            server.task(&cancel.id)
        }
        Ok(_) => Err(ErrorKind::UnsupportedOperation.because("this agent only streams")),
        Err(error) => Err(error),
    };
    let body = match task {
        Ok(task) => jsonrpc::encode_response(Version::V1, &id, &a2a::Response::Task(task)),
        Err(error) => jsonrpc::encode_error(Version::V1, &id, &error),
    };
    ([("content-type", "application/json")], body).into_response()
}

impl Server {
    fn begin(&self, node: usize, agent: &str, message: &Message) -> Result<(String, usize), Error> {
        // As a real agent does, it makes a context for a message that has none.
        let context = match &*message.context_id {
            "" => format!("made for {}", message.text()),
            given => given.into(),
        };
        let run = self.agents.begin(node, agent, &message.text(), &context);
        let run = run.ok_or_else(|| Error::invalid("message", "is none of this run's"))?;
        let task =
            if message.task_id.is_empty() { run.to_string() } else { message.task_id.clone() };
        self.tasks.lock().entry(task.clone()).or_default().push(run);
        Ok((task, run))
    }

    fn task(&self, id: &str) -> Result<Task, Error> {
        let numbers = self.tasks.lock().get(id).cloned().unwrap_or_default();
        let runs = Vec::from_iter(numbers.into_iter().map(|it| self.agents.run(it)));
        let now = self.clock.now();
        let last = runs.last().ok_or_else(|| Error::task_not_found(id))?;
        let (state, message) = last.status(now);
        Ok(Task {
            id: id.to_owned(),
            context_id: last.context.clone(),
            status: TaskStatus { state, message, timestamp: None },
            artifacts: runs.iter().flat_map(|run| run.artifacts(now)).collect(),
            ..Task::default()
        })
    }

    fn stream(&self, id: Json, task_id: String, run: usize) -> Response {
        let context_id = self.agents.run(run).context;
        let item = move |step| {
            let task_id = task_id.clone();
            let context_id = context_id.clone();
            match step {
                Step::Chunk { artifact, append } => Item::ArtifactUpdate(ArtifactUpdate {
                    task_id,
                    context_id,
                    artifact,
                    append,
                    ..Default::default()
                }),
                Step::Status(state, message) => {
                    let status = TaskStatus { state, message, timestamp: None };
                    Item::StatusUpdate(StatusUpdate {
                        task_id,
                        context_id,
                        status,
                        ..StatusUpdate::default()
                    })
                }
            }
        };
        let working = stream::iter([Step::Status(a2a::TaskState::Working, None)]);
        let events = working.chain(self.agents.clone().follow(run, 0)).map(item).map(move |item| {
            let data = jsonrpc::encode_response(Version::V1, &id, &a2a::Response::Item(item));
            Ok::<_, Infallible>(format!("data: {data}\n\n"))
        });
        ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
    }
}
