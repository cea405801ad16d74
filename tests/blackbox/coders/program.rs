//! A coding agent whose every move is the test's: its program passes its pipes on to a socket.

use std::path::PathBuf;

use a2a_mesh_harness::*;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

pub(super) struct Coder(TcpListener);

/// One run of the program.
pub(super) struct Process {
    pipe: BufReader<TcpStream>,
    pub(super) pid: String,
    pub(super) home: PathBuf,
    pub(super) work: PathBuf,
    prompt: Value,
}

impl Coder {
    pub(super) async fn start() -> Self {
        Self(TcpListener::bind(("127.0.0.1", ports(1))).await.unwrap())
    }

    /// More keys may follow. The program outlives its stdin, so only a signal ends it early.
    pub(super) fn config(&self) -> String {
        let port = self.0.local_addr().unwrap().port();
        let script = format!(
            r#"exec 3<>/dev/tcp/127.0.0.1/{port} 4<&0; echo "$$ $HOME $(pwd -P)" >&3; echo a banner
            cat <&4 >&3 & cat <&3; echo out of memory >&2; exit 3"#
        );
        format!("[[agents]]\nname = 'coder'\nkind = 'acp'\ncommand = ['bash', '-c', {script:?}]\n")
    }

    /// The next process, once it has said that it has `capabilities`.
    pub(super) async fn greeted(&self, capabilities: Value) -> Process {
        let (socket, _) = timeout(DEADLINE, self.0.accept()).await.expect("no process").unwrap();
        let mut pipe = BufReader::new(socket);
        let mut line = String::new();
        pipe.read_line(&mut line).await.unwrap();
        let [pid, home, work] = Vec::from_iter(line.split_whitespace())[..] else {
            panic!("{line}")
        };
        let mut process = Process {
            pipe,
            pid: pid.into(),
            home: home.into(),
            work: work.into(),
            prompt: Value::Null,
        };
        let info = json!({ "name": "mock", "version": "7" });
        let hello =
            json!({ "protocolVersion": 1, "agentCapabilities": capabilities, "agentInfo": info });
        process.serve("initialize", hello).await;
        process
    }

    /// The next process, once it has a new session and a prompt.
    pub(super) async fn prompted(&self) -> Process {
        let mut process = self.greeted(json!({})).await;
        process.serve("session/new", json!({ "sessionId": "s" })).await;
        process.prompt().await;
        process
    }
}

impl Process {
    pub(super) async fn read(&mut self) -> Value {
        let mut line = String::new();
        timeout(DEADLINE, self.pipe.read_line(&mut line)).await.expect("no message").unwrap();
        serde_json::from_str(&line).expect("the process has ended")
    }

    /// Returns whether the program was there to take it.
    pub(super) async fn write(&mut self, line: impl ToString) -> bool {
        self.pipe.write_all((line.to_string() + "\n").as_bytes()).await.is_ok()
    }

    pub(super) async fn send(&mut self, mut message: Value) -> bool {
        message["jsonrpc"] = "2.0".into();
        self.write(message).await
    }

    pub(super) async fn expect(&mut self, method: &str) -> Value {
        let request = self.read().await;
        assert_eq!(request["method"], method, "{request}");
        request
    }

    /// Returns the request's parameters.
    pub(super) async fn serve(&mut self, method: &str, result: Value) -> Value {
        let mut request = self.expect(method).await;
        self.send(json!({ "id": request["id"], "result": result })).await;
        request["params"].take()
    }

    pub(super) async fn prompt(&mut self) -> Value {
        self.prompt = self.expect("session/prompt").await;
        self.prompt["params"]["prompt"].clone()
    }

    pub(super) async fn update(&mut self, kind: &str, mut update: Value) -> bool {
        update["sessionUpdate"] = kind.into();
        let params = json!({ "sessionId": "s", "update": update });
        self.send(json!({ "method": "session/update", "params": params })).await
    }

    pub(super) async fn say(&mut self, text: &str) {
        let content = json!({ "type": "text", "text": text });
        self.update("agent_message_chunk", json!({ "content": content })).await;
    }

    /// Asks for permission for a tool call of this `kind`.
    pub(super) async fn ask(&mut self, kind: &str) {
        self.ask_about(kind, "x").await;
    }

    pub(super) async fn ask_about(&mut self, kind: &str, path: &str) {
        let option = |id, kind| json!({ "optionId": id, "name": id, "kind": kind });
        let params = json!({
            "sessionId": "s",
            "toolCall": { "toolCallId": "c", "title": "clean up", "kind": kind, "locations": [{ "path": path }], "rawInput": { "command": "rm x" } },
            "options": [option("ever", "allow_always"), option("once", "allow_once"), option("stop", "reject_once")],
        });
        self.send(json!({ "id": 9, "method": "session/request_permission", "params": params }))
            .await;
    }

    /// The option that was chosen, or else `cancelled`.
    pub(super) async fn choice(&mut self) -> Value {
        let outcome = self.read().await["result"]["outcome"].take();
        outcome.get("optionId").unwrap_or(&outcome["outcome"]).clone()
    }

    pub(super) async fn end(&mut self, reason: &str) {
        self.send(json!({ "id": self.prompt["id"], "result": { "stopReason": reason } })).await;
    }

    pub(super) async fn fail(&mut self, message: &str) {
        let error = json!({ "code": -32603, "message": message });
        self.send(json!({ "id": self.prompt["id"], "error": error })).await;
    }

    pub(super) fn is_running(&self) -> bool {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid));
        stat.is_ok_and(|it| !it.contains(") Z "))
    }

    pub(super) async fn ended(&self) {
        until("the process to end", async || !self.is_running()).await;
    }
}
