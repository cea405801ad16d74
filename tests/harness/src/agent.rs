//! An A2A 1.0 agent on JSON-RPC whose every move is the test's.
//!
//! It refuses the texts "refuse" and "nonsense", and answers "reply" with a lone message. Any other message makes
//! a task that works until the test moves it on.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use crate::{DEADLINE, Received, Server, ports, state};

pub struct MockAgent {
    pub server: Server,
    shared: Arc<Shared>,
    turns: tokio::sync::Mutex<mpsc::UnboundedReceiver<Turn>>,
}

struct Shared {
    card: Mutex<Value>,
    admits: Mutex<Admits>,
    tasks: Mutex<Vec<watch::Sender<Progress>>>,
    turns: mpsc::UnboundedSender<Turn>,
}

type Admits = Box<dyn Fn(&Received) -> bool + Send>;

struct Progress {
    task: Value,
    events: Vec<Value>,
}

/// A message that the agent has been handed.
pub struct Turn {
    pub request: Received,
    progress: watch::Sender<Progress>,
}

impl Turn {
    pub fn message(&self) -> &Value {
        self.request.message()
    }

    pub fn text(&self) -> &str {
        self.request.text()
    }

    pub fn state(&self) -> String {
        state(&self.progress.borrow().task).into()
    }

    pub fn chunk(&self, text: &str) {
        self.progress.send_modify(|Progress { task, events }| {
            let (part, append) = (json!({ "text": text }), task.get("artifacts").is_some());
            let artifact = json!({ "artifactId": "a", "parts": [part] });
            events.push(json!({ "artifactUpdate": { "taskId": task["id"], "artifact": artifact, "append": append } }));
            match task.pointer_mut("/artifacts/0/parts") {
                Some(parts) => parts.as_array_mut().unwrap().push(part),
                None => task["artifacts"] = json!([artifact]),
            }
        });
    }

    /// `state` is like `COMPLETED`.
    pub fn set(&self, state: &str, text: &str) {
        set(&self.progress, state, text);
    }

    pub fn answer(&self, text: &str) {
        self.chunk(text);
        self.set("COMPLETED", "");
    }
}

fn set(progress: &watch::Sender<Progress>, state: &str, text: &str) {
    progress.send_modify(|Progress { task, events }| {
        task["status"] = json!({ "state": format!("TASK_STATE_{state}") });
        if !text.is_empty() {
            let id = format!("s-{}", events.len());
            task["status"]["message"] =
                json!({ "messageId": id, "role": "ROLE_AGENT", "parts": [{ "text": text }] });
        }
        events.push(json!({ "statusUpdate": { "taskId": task["id"], "status": task["status"] } }));
    });
}

pub(crate) fn card_at(port: u16) -> Value {
    let interface = json!({ "url": format!("http://127.0.0.1:{port}/rpc"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0" });
    json!({
        "name": "Mock",
        "description": "Does as the test says.",
        "supportedInterfaces": [interface],
        "capabilities": { "streaming": true },
        "skills": [{ "id": "mocking", "description": "A secret skill." }],
    })
}

pub(crate) fn entry(name: &str, server: &Server) -> String {
    format!("[[agents]]\nname = '{name}'\nkind = 'a2a'\ncard_url = '{}'\n", server.url())
}

impl MockAgent {
    pub async fn start() -> Self {
        Self::on(ports(1)).await
    }

    pub async fn on(port: u16) -> Self {
        let (sender, turns) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            card: card_at(port).into(),
            admits: Mutex::new(Box::new(|_| true)),
            tasks: Mutex::default(),
            turns: sender,
        });
        let serving = shared.clone();
        let server =
            Server::on(port, move |request| std::future::ready(serving.serve(request))).await;
        Self { server, shared, turns: turns.into() }
    }

    pub fn edit_card(&self, edit: impl FnOnce(&mut Value)) {
        edit(&mut self.shared.card.lock());
    }

    /// Any other call gets 401. The card stays public.
    pub fn admit(&self, admits: impl Fn(&Received) -> bool + Send + 'static) {
        *self.shared.admits.lock() = Box::new(admits);
    }

    /// Its `[[agents]]` entry. More keys may follow.
    pub fn config(&self, name: &str) -> String {
        entry(name, &self.server)
    }

    pub async fn next_turn(&self) -> Turn {
        tokio::time::timeout(DEADLINE, self.wait_for_turn()).await.expect("no turn came")
    }

    pub async fn wait_for_turn(&self) -> Turn {
        self.turns.lock().await.recv().await.unwrap()
    }

    /// The text of every message that the agent has been sent.
    pub fn heard(&self) -> Vec<String> {
        let text =
            |it: Received| Some(it.body["params"]["message"]["parts"][0]["text"].as_str()?.into());
        self.server.received().into_iter().filter_map(text).collect()
    }

    pub fn forget_tasks(&self) {
        self.shared
            .tasks
            .lock()
            .iter()
            .for_each(|it| it.send_modify(|it| it.task["id"] = "gone".into()));
    }
}

impl Shared {
    fn serve(&self, request: Received) -> Response {
        if request.path.ends_with("/.well-known/agent-card.json") {
            let card = self.card.lock().to_string();
            let etag = format!("\"{}\"", card.len());
            return match request.header("if-none-match") == etag {
                true => StatusCode::NOT_MODIFIED.into_response(),
                false => ([("etag", etag)], card).into_response(),
            };
        } else if request.path != "/rpc" {
            return StatusCode::from_u16(
                request.path[1..].split('/').next().unwrap().parse().unwrap_or(404),
            )
            .unwrap()
            .into_response();
        } else if !self.admits.lock()(&request) {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let reply = |key: &str, value: Value| {
            Json(json!({ "jsonrpc": "2.0", "id": 1, key: value })).into_response()
        };
        let error =
            |code: i32, text: &str| reply("error", json!({ "code": code, "message": text }));
        let (method, params) = (request.body["method"].as_str().unwrap(), &request.body["params"]);
        let id = params.get("id").or(params["message"].get("taskId"));
        let mut tasks = self.tasks.lock();
        let known = tasks.iter().find(|it| Some(&it.borrow().task["id"]) == id).cloned();
        let progress = match (method, known, params["message"]["parts"][0]["text"].as_str()) {
            (_, None, _) if id.is_some() => return error(-32001, "no such task"),
            ("GetTask", Some(it), _) => return reply("result", it.borrow().task.clone()),
            ("CancelTask", Some(it), _) if it.borrow().task["metadata"]["text"] == "stubborn" => {
                return error(-32002, "too late");
            }
            ("CancelTask", Some(it), _) => {
                set(&it, "CANCELED", "");
                return reply("result", it.borrow().task.clone());
            }
            (_, _, Some("refuse")) => return error(-32603, "no invoices today"),
            (_, _, Some("nonsense")) => return error(-32602, "that makes no sense"),
            (_, _, Some("reply")) => {
                let message = json!({ "messageId": "r", "role": "ROLE_AGENT", "parts": [{ "text": "just this" }] });
                return reply("result", json!({ "message": message }));
            }
            (_, Some(it), _) => it,
            (_, None, text) => {
                let id = format!("agent-task-{}", tasks.len());
                let context = params["message"].get("contextId").cloned();
                let context = context.unwrap_or_else(|| format!("context-of-{id}").into());
                let task = json!({ "id": id, "contextId": context, "metadata": { "text": text } });
                tasks.push_mut(watch::Sender::new(Progress { task, events: Vec::new() })).clone()
            }
        };
        set(&progress, "WORKING", "");
        let mut watcher = progress.subscribe();
        let (first, mut sent) =
            (json!({ "task": watcher.borrow().task }), watcher.borrow().events.len());
        let is_stream = method == "SendStreamingMessage";
        let _ = self.turns.send(Turn { request, progress });
        if !is_stream {
            return reply("result", first);
        }
        let events = async_stream::stream! {
            let mut event = first;
            loop {
                yield Ok::<_, Infallible>(format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "id": 1, "result": event })));
                if event.get("statusUpdate").is_some_and(|it| state(it) != "WORKING") {
                    return;
                }
                let Ok(next) = watcher.wait_for(|it| it.events.len() > sent).await.map(|it| it.events[sent].clone()) else { return };
                (event, sent) = (next, sent + 1);
            }
        };
        ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
    }
}
