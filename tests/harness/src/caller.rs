//! A plain HTTP client for A2A. It shares no code with the node's own.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};

use crate::{DEADLINE, eventually};

/// No pool, because each test has a runtime of its own and nodes restart.
static HTTP: LazyLock<Client> = LazyLock::new(|| {
    Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0)
        .tcp_user_timeout(None)
        .tls_certs_only([])
        .timeout(DEADLINE)
        .build()
        .unwrap()
});

#[derive(Clone)]
pub struct Caller {
    base: String,
    headers: HeaderMap,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub async fn to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        Ok(Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().await?,
        })
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}

/// A 1.0 message with one text part and a new id.
pub fn message(text: &str) -> Value {
    static SENT: AtomicU64 = AtomicU64::new(0);
    let id = format!("m-{}", SENT.fetch_add(1, Ordering::Relaxed));
    json!({ "messageId": id, "role": "ROLE_USER", "parts": [{ "text": text }] })
}

/// Such as `COMPLETED`.
pub fn state(task: &Value) -> &str {
    let state = task["status"]["state"].as_str().unwrap_or_else(|| panic!("no task: {task}"));
    state.trim_start_matches("TASK_STATE_")
}

pub fn reason(task: &Value) -> &str {
    task["status"]["message"]["parts"][0]["text"].as_str().unwrap_or_default()
}

/// Why a node wrote the task's status, if one did.
pub fn cause(task: &Value) -> &str {
    task["status"]["message"]["metadata"]["a2a-mesh/cause"].as_str().unwrap_or_default()
}

/// All the text of a task's artifacts.
pub fn output(task: &Value) -> String {
    let parts = task["artifacts"]
        .as_array()
        .into_iter()
        .flatten()
        .flat_map(|it| it["parts"].as_array().unwrap());
    parts.filter_map(|part| part["text"].as_str()).collect()
}

impl Caller {
    pub fn new(base: String) -> Self {
        Self { base, headers: HeaderMap::new() }
    }

    #[must_use]
    pub fn header(&self, name: &'static str, value: &str) -> Self {
        let mut caller = self.clone();
        caller.headers.insert(name, value.parse().unwrap());
        caller
    }

    #[must_use]
    pub fn token(&self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = HTTP.request(method, format!("{}{path}", self.base));
        request.header("content-type", "application/json").headers(self.headers.clone())
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await.unwrap()
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Reply {
        Reply::to(self.request(Method::POST, path).body(body.to_string())).await.unwrap()
    }

    pub async fn card(&self) -> Value {
        self.get("/.well-known/agent-card.json").await.json()
    }

    pub fn rpc_request(&self, method: &str, params: Value) -> RequestBuilder {
        let call = json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params });
        self.request(Method::POST, "/a2a/jsonrpc").body(call.to_string())
    }

    pub async fn rpc(&self, method: &str, params: Value) -> Reply {
        Reply::to(self.rpc_request(method, params)).await.unwrap()
    }

    pub async fn result(&self, method: &str, params: Value) -> Value {
        let mut reply = self.rpc(method, params).await.json();
        reply
            .get_mut("result")
            .map(Value::take)
            .unwrap_or_else(|| panic!("{method} failed: {reply}"))
    }

    /// The code and message of a call that must fail.
    pub async fn error(&self, method: &str, params: Value) -> (i64, String) {
        let reply = self.rpc(method, params).await.json();
        let code = reply["error"]["code"]
            .as_i64()
            .unwrap_or_else(|| panic!("{method} did not fail: {reply}"));
        (code, reply["error"]["message"].as_str().unwrap().into())
    }

    /// A blocking send. Returns the task.
    pub async fn send(&self, message: Value) -> Value {
        self.result("SendMessage", json!({ "message": message })).await["task"].take()
    }

    pub async fn ask(&self, text: &str) -> Value {
        self.send(message(text)).await
    }

    /// A send that does not wait. Returns the task's id.
    pub async fn submit(&self, message: Value) -> String {
        let send = json!({ "message": message, "configuration": { "returnImmediately": true } });
        self.result("SendMessage", send).await["task"]["id"].as_str().unwrap().into()
    }

    pub async fn task(&self, id: &str) -> Value {
        self.result("GetTask", json!({ "id": id })).await
    }

    pub async fn task_when(&self, id: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("task {id} to change"), async || {
            Some(self.task(id).await).filter(&holds)
        })
        .await
    }

    /// The task, once its turn is over.
    pub async fn settled(&self, id: &str) -> Value {
        self.task_when(id, |task| !["SUBMITTED", "WORKING"].contains(&state(task))).await
    }

    pub async fn stream(&self, method: &str, params: Value) -> Events {
        Events::of(self.rpc_request(method, params)).await
    }
}

/// A stream of server-sent events.
pub struct Events {
    response: reqwest::Response,
    unread: Vec<u8>,
    /// The id of the last event that was read.
    pub last_id: String,
}

impl Events {
    pub async fn of(request: RequestBuilder) -> Self {
        let response = request.header("accept", "text/event-stream").send().await.unwrap();
        if response.headers()["content-type"] != "text/event-stream" {
            panic!("no stream: {}", response.text().await.unwrap());
        }
        Self { response, unread: Vec::new(), last_id: String::new() }
    }

    pub async fn line(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Some(
                    String::from_utf8(self.unread.drain(..=end).collect())
                        .unwrap()
                        .trim_end()
                        .into(),
                );
            }
            self.unread.extend(self.response.chunk().await.unwrap()?);
        }
    }

    /// The next event's data, without its JSON-RPC envelope if it is a result.
    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let line = self.line().await?;
            if let Some(id) = line.strip_prefix("id: ") {
                self.last_id = id.into();
            } else if let Some(data) = line.strip_prefix("data: ") {
                let mut data: Value = serde_json::from_str(data).unwrap();
                return Some(data.get_mut("result").map(Value::take).unwrap_or(data));
            }
        }
    }

    /// Skips to the next 1.0 artifact update, and returns its text.
    pub async fn chunk(&mut self) -> Option<String> {
        loop {
            if let Some(text) =
                self.next().await?["artifactUpdate"]["artifact"]["parts"][0]["text"].as_str()
            {
                return Some(text.into());
            }
        }
    }

    pub async fn rest(mut self) -> Vec<Value> {
        let mut events = Vec::new();
        while let Some(event) = self.next().await {
            events.push(event);
        }
        events
    }
}
