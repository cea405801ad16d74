//! The servers that `a2a-mesh-sim bench` sets beside a node: `a2a-mesh-peers floor|sdk ADDRESS`.

use std::error::Error;
use std::sync::Arc;

use a2a::{
    A2AError, Artifact, StreamResponse, TaskArtifactUpdateEvent, TaskState, TaskStatus,
    TaskStatusUpdateEvent,
};
use a2a_server::jsonrpc::jsonrpc_router;
use a2a_server::{AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore};
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (router, address) = match &arguments[..] {
        [kind, address] if kind == "floor" => (Router::new().route("/", post(floor)), address),
        [kind, address] if kind == "sdk" => {
            let handler = DefaultRequestHandler::new(Echo, InMemoryTaskStore::new());
            (jsonrpc_router(Arc::new(handler)), address)
        }
        _ => return Err("usage: a2a-mesh-peers floor|sdk ADDRESS".into()),
    };
    let listener = tokio::net::TcpListener::bind(address).await?;
    Ok(axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), router).await?)
}

/// Reads the JSON and answers with what looks like a task. It keeps nothing.
async fn floor(Json(call): Json<Value>) -> Json<Value> {
    let message = &call["params"]["message"];
    let task = json!({
        "id": message["messageId"],
        "status": { "state": "TASK_STATE_COMPLETED" },
        "artifacts": [{ "artifactId": "echo", "parts": message["parts"] }],
    });
    Json(json!({ "jsonrpc": "2.0", "id": call["id"], "result": { "task": task } }))
}

/// Reports what a node's `echo` agent does: working, one artifact, completed.
struct Echo;

impl AgentExecutor for Echo {
    fn execute(&self, mut context: ExecutorContext) -> Events {
        let artifact = Artifact {
            artifact_id: "echo".into(),
            parts: context.message.take().map(|message| message.parts).unwrap_or_default(),
            name: None,
            description: None,
            metadata: None,
            extensions: None,
        };
        let (task_id, context_id) = context.task_info();
        let output = StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
            task_id,
            context_id,
            artifact,
            append: None,
            last_chunk: Some(true),
            metadata: None,
        });
        let (working, done) =
            (status(&context, TaskState::Working), status(&context, TaskState::Completed));
        stream::iter([working, output, done].map(Ok)).boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        stream::iter([Ok(status(&context, TaskState::Canceled))]).boxed()
    }
}

fn status(context: &ExecutorContext, state: TaskState) -> StreamResponse {
    let (task_id, context_id) = context.task_info();
    let status = TaskStatus { state, message: None, timestamp: None };
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id,
        context_id,
        status,
        metadata: None,
    })
}
