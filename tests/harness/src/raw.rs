//! An agent whose answers the test writes out, so that it can do what real ones get wrong.
//!
//! It has one task, `t` in the context `c`. The functions here make that task's events.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::response::IntoResponse;
pub use axum::response::Response;
use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::agent::{card_at, entry};
use crate::{Received, Server, eventually, ports};

pub struct RawAgent {
    pub server: Server,
    card: Arc<Mutex<Value>>,
    stored: Arc<Mutex<Value>>,
}

impl RawAgent {
    /// `answer` gets each call, and the stored task. A call that it leaves unanswered gets that task.
    pub async fn start(
        answer: impl Fn(&Received, &mut Value) -> Option<Response> + Send + Sync + 'static,
    ) -> Self {
        let port = ports(1);
        let (card, stored) = (Arc::new(Mutex::new(card_at(port))), Arc::<Mutex<Value>>::default());
        let shared = (card.clone(), stored.clone());
        let serve = move |call: Received| {
            if call.path.contains("/.well-known/") {
                return Json(shared.0.lock().clone()).into_response();
            }
            let mut stored = shared.1.lock();
            answer(&call, &mut stored).unwrap_or_else(|| match &*stored {
                Value::Null => error(-32001, "no such task"),
                task if call.is_send() => result(json!({ "task": task })),
                task => result(task.clone()),
            })
        };
        let server = Server::on(port, move |call| std::future::ready(serve(call))).await;
        Self { server, card, stored }
    }

    /// One that streams `sent` for any message, and whose task is `stored`.
    pub async fn streaming(sent: Vec<Value>, stored: Value) -> Self {
        let agent = Self::start(move |call, _| call.is_send().then(|| events(sent.clone()))).await;
        agent.store(stored);
        agent
    }

    #[must_use]
    pub fn without_streams(self) -> Self {
        self.edit_card(|card| card["capabilities"]["streaming"] = false.into());
        self
    }

    pub fn edit_card(&self, edit: impl FnOnce(&mut Value)) {
        edit(&mut self.card.lock());
    }

    pub fn store(&self, task: Value) {
        *self.stored.lock() = task;
    }

    /// Its `[[agents]]` entry, under the name `raw`. More keys may follow.
    pub fn config(&self) -> String {
        entry("raw", &self.server)
    }

    /// Every request but those for its card.
    pub fn calls(&self) -> Vec<Received> {
        self.server.received().into_iter().filter(|it| it.method == "POST").collect()
    }

    pub fn sends(&self) -> Vec<Received> {
        self.calls().into_iter().filter(Received::is_send).collect()
    }

    /// Waits for a call of `method` that is made from now on.
    pub async fn next_call(&self, method: &str) -> Received {
        let before = self.calls().len();
        eventually(method, async || self.calls().drain(before..).find(|it| it.is(method))).await
    }
}

fn envelope(answer: Value) -> Value {
    match answer.get("error") {
        Some(error) => json!({ "jsonrpc": "2.0", "id": 1, "error": error }),
        None => json!({ "jsonrpc": "2.0", "id": 1, "result": answer }),
    }
}

pub fn result(value: Value) -> Response {
    Json(envelope(value)).into_response()
}

pub fn error(code: i32, message: &str) -> Response {
    result(error_event(code, message))
}

pub fn error_event(code: i32, message: &str) -> Value {
    json!({ "error": { "code": code, "message": message } })
}

pub fn events(events: Vec<Value>) -> Response {
    live(stream::iter(events))
}

pub fn live(events: impl Stream<Item = Value> + Send + 'static) -> Response {
    let lines = events.map(|it| Ok::<_, Infallible>(format!("data: {}\n\n", envelope(it))));
    ([("content-type", "text/event-stream")], Body::from_stream(lines)).into_response()
}

pub fn json_lines(events: Vec<Value>) -> Response {
    let lines: String = events.into_iter().map(|it| format!("{}\n", envelope(it))).collect();
    ([("content-type", "application/x-ndjson")], lines).into_response()
}

/// A message of the agent's.
pub fn said(text: &str) -> Value {
    json!({ "messageId": format!("said-{}", text.len()), "role": "ROLE_AGENT", "parts": [{ "text": text }] })
}

/// `state` is like `COMPLETED`. An empty `text` is no message.
pub fn task(state: &str, text: &str) -> Value {
    let mut status = json!({ "state": format!("TASK_STATE_{state}") });
    if !text.is_empty() {
        status["message"] = said(text);
    }
    json!({ "id": "t", "contextId": "c", "status": status })
}

/// The task, with `text` as its artifact.
pub fn with_output(mut task: Value, text: &str) -> Value {
    task["artifacts"] = json!([{ "artifactId": "a", "parts": [{ "text": text }] }]);
    task
}

pub fn done(text: &str) -> Value {
    with_output(task("COMPLETED", ""), text)
}

/// The first event of a stream.
pub fn begun() -> Value {
    json!({ "task": task("SUBMITTED", "") })
}

pub fn status(state: &str, text: &str) -> Value {
    json!({ "statusUpdate": { "taskId": "t", "contextId": "c", "status": task(state, text)["status"] } })
}

pub fn chunk(text: &str) -> Value {
    let artifact = json!({ "artifactId": "a", "parts": [{ "text": text }] });
    json!({ "artifactUpdate": { "taskId": "t", "contextId": "c", "artifact": artifact, "append": true } })
}
