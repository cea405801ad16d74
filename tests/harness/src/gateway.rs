//! An OpenClaw gateway whose every move is the test's. Its frames are shaped as those of OpenClaw 2026.9.6.

use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::{DEADLINE, eventually, ports};

pub struct FakeGateway {
    port: u16,
    shared: Arc<Shared>,
    runs: tokio::sync::Mutex<mpsc::UnboundedReceiver<Value>>,
    _serving: AbortOnDropHandle<()>,
}

struct Shared {
    /// By method, the fields of its answer.
    answers: Mutex<Value>,
    requests: Mutex<Vec<Value>>,
    runs: mpsc::UnboundedSender<Value>,
    /// To every connection. Null closes it.
    frames: broadcast::Sender<Value>,
}

/// An `agent` request that has not been answered yet.
pub struct Run {
    pub request: Value,
    frames: broadcast::Sender<Value>,
}

impl Run {
    pub fn param(&self, name: &str) -> &str {
        self.request["params"][name].as_str().unwrap()
    }

    /// `text` is all of the model's message `item` so far.
    pub fn say(&self, item: &str, text: &str) {
        self.say_as(self.param("idempotencyKey"), item, text);
    }

    pub fn say_as(&self, run: &str, item: &str, text: &str) {
        let payload = json!({ "runId": run, "sessionKey": self.param("sessionKey"), "stream": "assistant", "data": { "text": text, "itemId": item } });
        let _ = self.frames.send(json!({ "type": "event", "event": "agent", "payload": payload }));
    }

    pub fn respond(&self, mut fields: Value) {
        (fields["type"], fields["id"]) = ("res".into(), self.request["id"].clone());
        let _ = self.frames.send(fields);
    }

    pub fn accept(self) -> Self {
        self.respond(json!({ "ok": true, "payload": { "runId": self.param("idempotencyKey"), "status": "accepted" } }));
        self
    }

    pub fn finish(&self, payloads: Value) {
        let result = json!({ "payloads": payloads, "meta": { "workspaceDir": "/home/private" } });
        self.respond(json!({ "ok": true, "payload": { "status": "ok", "summary": "completed", "result": result } }));
    }

    /// Ends the run as `sessions_yield` does.
    pub fn yield_turn(&self) {
        let result =
            json!({ "payloads": [], "meta": { "yielded": true, "livenessState": "paused" } });
        self.respond(json!({ "ok": true, "payload": { "status": "ok", "summary": "completed", "result": result } }));
    }

    /// Ends the run with `text`, and with a sub-agent that has yet to report.
    pub fn leave_subagent(&self, text: &str) {
        let spawned = json!([{ "runId": "child", "expectsCompletionMessage": true }]);
        let result = json!({ "payloads": [{ "text": text }], "acceptedSessionSpawns": spawned });
        self.respond(json!({ "ok": true, "payload": { "status": "ok", "summary": "completed", "result": result } }));
    }

    pub fn answer(&self, text: &str) {
        self.finish(json!([{ "text": text, "mediaUrl": null }]));
    }
}

impl FakeGateway {
    pub async fn start() -> Self {
        let (port, (sender, runs)) = (ports(1), mpsc::unbounded_channel());
        let answers = json!({
            "connect": { "ok": true, "payload": Self::hello("boot-1") },
            "agents.list": { "ok": true, "payload": { "defaultId": "main", "agents": [{ "id": "main" }, { "id": "ops" }] } },
            "agent.wait": { "ok": true, "payload": { "status": "timeout" } },
            "chat.abort": { "ok": true, "payload": { "ok": true, "aborted": true } },
            "chat.send": { "ok": true, "payload": { "status": "started" } },
            "sessions.abort": { "ok": true, "payload": { "ok": true, "abortedRunId": null, "status": "aborted" } },
            "tasks.list": { "ok": true, "payload": { "tasks": [] } },
            "chat.history": { "ok": true, "payload": { "messages": [] } },
        });
        let shared = Arc::new(Shared {
            answers: answers.into(),
            requests: Mutex::default(),
            runs: sender,
            frames: broadcast::Sender::new(1024),
        });
        let (listener, serving) =
            (TcpListener::bind(("127.0.0.1", port)).await.unwrap(), shared.clone());
        let serving = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serving.clone().serve(socket));
            }
        });
        Self { port, shared, runs: runs.into(), _serving: AbortOnDropHandle::new(serving) }
    }

    pub fn hello(boot: &str) -> Value {
        json!({
            "type": "hello-ok",
            "server": { "bootId": boot },
            "auth": { "scopes": ["operator.read", "operator.write"] },
            "policy": { "maxPayload": 100_000, "tickIntervalMs": 30_000, "attachments": { "maxImageBytes": 1000, "maxBytes": 70_000 } },
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its `[[agents]]` entry. More keys may follow.
    pub fn config(&self, name: &str) -> String {
        format!(
            "[[agents]]\nname = '{name}'\nkind = 'openclaw'\nurl = 'ws://127.0.0.1:{}'\npoll_interval = '20ms'\n",
            self.port
        )
    }

    pub fn will_answer(&self, method: &str, payload: Value) {
        self.shared.answers.lock()[method] = json!({ "ok": true, "payload": payload });
    }

    pub fn will_refuse(&self, method: &str, error: Value) {
        self.shared.answers.lock()[method] = json!({ "ok": false, "error": error });
    }

    /// Lists one sub-agent, beside the record that every run has.
    pub fn show_subagent(&self, status: &str, delivery: &str) {
        let own =
            json!({ "runtime": "cli", "status": "completed", "deliveryStatus": "not_applicable" });
        let child = json!({ "runtime": "subagent", "status": status, "deliveryStatus": delivery });
        self.will_answer("tasks.list", json!({ "tasks": [child, own] }));
    }

    /// Waits until `method` has been called three more times, so that a whole round of polls has passed.
    pub async fn polled(&self, method: &str) {
        let before = self.calls(method).len();
        eventually(method, async || (self.calls(method).len() > before + 2).then_some(())).await;
    }

    pub fn disconnect(&self) {
        let _ = self.shared.frames.send(Value::Null);
    }

    pub async fn next_request(&self) -> Run {
        let request =
            tokio::time::timeout(DEADLINE, async { self.runs.lock().await.recv().await }).await;
        Run { request: request.expect("no run came").unwrap(), frames: self.shared.frames.clone() }
    }

    pub async fn next_run(&self) -> Run {
        self.next_request().await.accept()
    }

    /// The parameters of each call of `method` so far.
    pub fn calls(&self, method: &str) -> Vec<Value> {
        self.shared
            .requests
            .lock()
            .iter()
            .filter(|it| it["method"] == method)
            .map(|it| it["params"].clone())
            .collect()
    }

    pub async fn called(&self, method: &str) -> Value {
        eventually(method, async || self.calls(method).pop()).await
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, socket: TcpStream) -> Option<()> {
        let (mut socket, mut frames) =
            (tokio_tungstenite::accept_async(socket).await.ok()?, self.frames.subscribe());
        let mut outgoing = json!({ "type": "event", "event": "connect.challenge", "payload": { "nonce": "n", "ts": 1 } });
        while !outgoing.is_null() {
            socket.send(outgoing.to_string().into()).await.ok()?;
            outgoing = loop {
                tokio::select! {
                    frame = frames.recv() => break frame.ok()?,
                    message = socket.next() => if let Some(answer) = self.answer(serde_json::from_str(message?.ok()?.to_text().ok()?).ok()?) {
                        break answer;
                    },
                }
            };
        }
        None
    }

    fn answer(&self, request: Value) -> Option<Value> {
        self.requests.lock().push(request.clone());
        let Some(mut answer) = self.answers.lock().get(request["method"].as_str()?).cloned() else {
            return self.runs.send(request).ok().and(None);
        };
        (answer["type"], answer["id"]) = ("res".into(), request["id"].clone());
        Some(answer)
    }
}
