//! The load: callers with a connection each, who check every reply.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use a2a_mesh_proto::a2a::{
    Item, Message, Operation, Part, Request, Response, Role, SendRequest, Task, TaskState,
};
use a2a_mesh_proto::{Binding, FileBytes, Version, grpc, jsonrpc, rest};
use anyhow::{Context, bail, ensure};
use axum::http;
use bytes::Bytes;
use futures::future::try_join_all;
use futures::{Stream, StreamExt};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use sse_stream::SseStream;

use super::agent;
use super::findings::percentile;
use super::server::{Server, total};

pub(super) const TOKEN: &str = "the-token-of-a-benchmark";
pub(super) const CONNECTIONS: usize = 64;
pub(super) const TEXT_BYTES: usize = 200;
const PATIENCE: Duration = Duration::from_secs(60);

thread_local! {
    static SENT: Cell<u64> = const { Cell::new(0) };
}

/// What a send has that no other has, beside its `messageId`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mark {
    None,
    Key,
    Context,
}

pub(super) struct Caller {
    client: Client<HttpConnector, Full<Bytes>>,
    url: String,
    binding: Binding,
}

impl Caller {
    /// `agent` is absent for a server that has nothing but JSON-RPC at its root.
    pub(super) fn new(server: &Server, agent: Option<&str>, binding: Binding) -> Self {
        let path = match (agent, binding) {
            (None, _) => "/".to_owned(),
            (Some(agent), Binding::JsonRpc) => format!("/agents/{agent}/a2a/jsonrpc"),
            (Some(agent), Binding::Rest) => format!("/agents/{agent}/a2a/rest"),
            (Some(_), Binding::Grpc) => String::new(),
        };
        let url = format!("http://{}{path}", server.ports.a2a);
        Self { client: client(binding == Binding::Grpc), url, binding }
    }

    pub(super) fn many(server: &Server, agent: Option<&str>, binding: Binding) -> Vec<Self> {
        (0..CONNECTIONS).map(|_| Self::new(server, agent, binding)).collect()
    }

    /// Makes a new task, which must complete with what it was sent. Returns its id.
    pub(super) async fn echo(&self) -> anyhow::Result<String> {
        self.echo_with(Mark::None).await
    }

    pub(super) async fn echo_with(&self, mark: Mark) -> anyhow::Result<String> {
        let text = format!("{:.<TEXT_BYTES$}", SENT.get());
        let mut send = send(&text);
        let unique = send.message.message_id.clone();
        if mark == Mark::Context {
            send.message.context_id.clone_from(&unique);
        }
        match self.call_with(Request::Send(send), (mark == Mark::Key).then_some(unique)).await? {
            Response::Item(Item::Task(task)) if output(&task) == Some(&text) => Ok(task.id),
            other => bail!("a send was answered with {other:?}"),
        }
    }

    /// Makes a keyed task at the [agent](super::agent), which must complete with one chunk.
    pub(super) async fn talk(&self) -> anyhow::Result<()> {
        let send = send(&format!("{:.<TEXT_BYTES$}", "1 0 "));
        let key = send.message.message_id.clone();
        match self.call_with(Request::Send(send), Some(key)).await? {
            Response::Item(Item::Task(task)) if output(&task) == Some(&agent::chunk(0)) => Ok(()),
            other => bail!("a send was answered with {other:?}"),
        }
    }

    /// Makes a task, and does not wait for it.
    pub(super) async fn submit(&self) -> anyhow::Result<Response> {
        let mut send = send("later");
        send.configuration.return_immediately = true;
        self.call(Request::Send(send)).await
    }

    /// Posts JSON with a new key to `path`, at a server that speaks no A2A.
    pub(super) async fn post(&self, path: &str, body: String) -> anyhow::Result<Bytes> {
        let request = http::Request::post(format!("{}{path}", self.url))
            .header("content-type", "application/json")
            .header("idempotency-key", format!("{:032x}", SENT.replace(SENT.get() + 1)));
        let reply = self.client.request(request.body(body.into())?).await?;
        let (status, body) = (reply.status(), reply.collect().await?.to_bytes());
        ensure!(status.is_success(), "{status}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }

    /// For such a server.
    pub(super) fn at(address: SocketAddr) -> Self {
        Self { client: client(false), url: format!("http://{address}/"), binding: Binding::JsonRpc }
    }

    pub(super) async fn call(&self, request: Request) -> anyhow::Result<Response> {
        self.call_with(request, None).await
    }

    async fn call_with(&self, request: Request, key: Option<String>) -> anyhow::Result<Response> {
        let v1 = Version::V1;
        let files = FileBytes::Raw;
        let operation = request.operation();
        let reply = async {
            let mut request = self.encode(request)?;
            if let Some(key) = key {
                request.headers_mut().insert("idempotency-key", key.try_into()?);
            }
            let reply = self.client.request(request).await?;
            anyhow::Ok((reply.status().as_u16(), reply.collect().await?.to_bytes()))
        };
        let (status, body) = tokio::time::timeout(PATIENCE, reply).await.context("no reply")??;
        Ok(match self.binding {
            Binding::JsonRpc => jsonrpc::decode_response(v1, operation, &body)??,
            Binding::Rest => rest::decode_response(v1, files, operation, status, &body)??,
            Binding::Grpc => {
                ensure!(body.len() > 5, "a gRPC call was refused");
                grpc_method(operation)?.decode_response(files, body.slice(5..))?
            }
        })
    }

    /// Makes a new task over JSON-RPC, and streams it.
    pub(super) async fn stream(
        &self,
        text: &str,
    ) -> anyhow::Result<impl Stream<Item = anyhow::Result<Item>> + Unpin + use<>> {
        let reply = self.client.request(self.encode(Request::Stream(send(text)))?).await?;
        ensure!(reply.status().is_success(), "a stream was refused with {}", reply.status());
        Ok(SseStream::new(reply.into_body()).map(|event| {
            let data = event?.data.unwrap_or_default();
            match jsonrpc::decode_response(Version::V1, Operation::Stream, data.as_bytes())?? {
                Response::Item(item) => Ok(item),
                other => bail!("a stream held {other:?}"),
            }
        }))
    }

    fn encode(&self, request: Request) -> anyhow::Result<http::Request<Full<Bytes>>> {
        let v1 = Version::V1;
        let files = FileBytes::Raw;
        let (method, path, body) = match self.binding {
            Binding::JsonRpc => ("POST", String::new(), jsonrpc::encode_call(v1, &request).into()),
            Binding::Rest => {
                let call = rest::encode_call(v1, files, request);
                (call.method, call.path, call.body.unwrap_or_default().into())
            }
            Binding::Grpc => {
                let method = grpc_method(request.operation())?;
                let message = method.encode_request(files, &request)?;
                let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
                ("POST", method.path(), frame.into())
            }
        };
        let kind =
            if self.binding == Binding::Grpc { "application/grpc" } else { "application/json" };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {TOKEN}"))
            .header("content-type", kind)
            .header("a2a-version", "1.0");
        Ok(request.body(body)?)
    }
}

/// What some calls cost the servers, and how long their callers waited.
pub(super) struct Cost {
    pub(super) cpu_us: f64,
    pub(super) per_second: f64,
    pub(super) p50_ms: f64,
    pub(super) p99_ms: f64,
    pub(super) calls: usize,
}

/// Has each of `callers` make one `call` after another, for as long as `goes_on`.
pub(super) async fn drive<T>(
    servers: &[Server],
    callers: &[Caller],
    goes_on: impl Fn() -> bool,
    call: impl AsyncFn(&Caller) -> anyhow::Result<T>,
) -> anyhow::Result<Cost> {
    let cpu = total(servers, Server::cpu_seconds)?;
    let began = Instant::now();
    let keep_calling = async |caller| {
        let mut waits = Vec::new();
        while goes_on() {
            let asked = Instant::now();
            call(caller).await?;
            waits.push(asked.elapsed().as_secs_f64() * 1e3);
        }
        anyhow::Ok(waits)
    };
    let mut waits = try_join_all(callers.iter().map(keep_calling)).await?.concat();
    let cpu = total(servers, Server::cpu_seconds)? - cpu;
    let calls = waits.len();
    Ok(Cost {
        cpu_us: cpu * 1e6 / calls as f64,
        per_second: calls as f64 / began.elapsed().as_secs_f64(),
        p50_ms: percentile(&mut waits, 0.5),
        p99_ms: percentile(&mut waits, 0.99),
        calls,
    })
}

pub(super) fn lasting(time: Duration) -> impl Fn() -> bool {
    let began = Instant::now();
    move || began.elapsed() < time
}

pub(super) fn times(count: usize) -> impl Fn() -> bool {
    let asked = Cell::new(0);
    move || asked.replace(asked.get() + 1) < count
}

/// Of a task that has completed.
pub(super) fn output(task: &Task) -> Option<&str> {
    let part = task.artifacts.first()?.parts.first()?;
    part.as_text().filter(|_| task.status.state == TaskState::Completed)
}

pub(super) async fn fetch(address: SocketAddr, path: &str) -> anyhow::Result<String> {
    let reply = client(false).get(format!("http://{address}{path}").parse()?).await?;
    Ok(String::from_utf8(reply.collect().await?.to_bytes().into())?)
}

fn client(is_http2: bool) -> Client<HttpConnector, Full<Bytes>> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    Client::builder(TokioExecutor::new()).http2_only(is_http2).build(connector)
}

fn grpc_method(operation: Operation) -> anyhow::Result<grpc::Method> {
    grpc::Method::of(Version::V1, operation).context("gRPC lacks the operation")
}

/// With a `messageId` of its own, or a node would take it for a retry.
fn send(text: &str) -> SendRequest {
    let message_id = format!("{:032x}", SENT.replace(SENT.get() + 1));
    let message = Message {
        message_id,
        role: Role::User,
        parts: vec![Part::text(text)],
        ..Message::default()
    };
    SendRequest { message, ..SendRequest::default() }
}
