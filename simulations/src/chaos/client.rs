//! Calls to real nodes: A2A 1.0 over JSON-RPC, and the admin listener.

use std::time::Duration;

use a2a_mesh_actors::breaker;
use a2a_mesh_actors::catalog::Target;
use a2a_mesh_actors::service::{Body, Call};
use a2a_mesh_proto::a2a::{Request, Response};
use a2a_mesh_proto::{ErrorKind, NodeId, Version, jsonrpc};
use axum::http;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use serde_json::Value;
use sse_stream::SseStream;

use super::config::{A2A_PORT, ADMIN_PORT, ADMIN_TOKEN, token_of};
use super::network::side_address;
use crate::testbed::{Failure, Gauges};

/// A node that takes longer is paused, or as good as.
const ADMIN_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Client(legacy::Client<HttpConnector, Full<Bytes>>);

#[derive(Deserialize)]
pub(super) struct NodeEntry {
    pub(super) name: String,
    pub(super) id: NodeId,
    pub(super) state: String,
    pub(super) relays: Vec<NodeId>,
}

impl Client {
    pub(super) fn new() -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self(legacy::Client::builder(TokioExecutor::new()).build(connector))
    }

    pub(super) async fn call(
        &self,
        node: usize,
        call: &Call,
        request: &Request,
    ) -> Result<Body, Failure> {
        let base = match &call.target {
            Target::Default => String::new(),
            Target::Agent(name) => format!("/agents/{name}"),
            Target::Skill(id) => format!("/skills/{id}"),
        };
        let mut post = http::Request::post(format!(
            "http://{}:{A2A_PORT}{base}/a2a/jsonrpc",
            side_address(node)
        ))
        .header("authorization", format!("Bearer {}", token_of(&call.caller)))
        .header("content-type", "application/json")
        .header("a2a-version", "1.0");
        let last_event = call.last_event.map(|id| id.to_string());
        for (name, value) in
            [("idempotency-key", &call.idempotency_key), ("last-event-id", &last_event)]
        {
            post = value.iter().fold(post, |post, value| post.header(name, value));
        }
        let post = post
            .body(jsonrpc::encode_call(Version::V1, request).into())
            .map_err(|_| Failure::NotSent)?;
        let response = self.0.request(post).await;
        let response = response
            .map_err(|it| if it.is_connect() { Failure::NotSent } else { Failure::Broken })?;

        let operation = request.operation();
        let decode =
            move |body: &[u8]| jsonrpc::decode_response(Version::V1, operation, body).flatten();
        let kind = response.headers().get("content-type").map(|it| it.as_bytes());
        if !kind.is_some_and(|it| it.starts_with(b"text/event-stream")) {
            let body = response.collect().await.map_err(|_| Failure::Broken)?.to_bytes();
            return decode(&body).map(|it| Body::One(it.into())).map_err(Failure::Refused);
        }
        let events =
            SseStream::new(response.into_body()).take_while(|it| std::future::ready(it.is_ok()));
        let mut items = Box::pin(events.filter_map(move |event| async move {
            let event = event.ok()?;
            let id = event.id.and_then(|id| id.parse().ok()).unwrap_or_default();
            Some(match decode(event.data?.as_bytes()) {
                Ok(Response::Item(item)) => Ok((id, item)),
                Ok(_) => Err(ErrorKind::Parse.because("a stream held something else than items")),
                Err(error) => Err(error),
            })
        }));
        // A refusal is a stream of one error. A resumed stream may be silent for long, though.
        match tokio::time::timeout(ADMIN_WAIT, items.next()).await {
            Ok(Some(Err(error))) => Err(Failure::Refused(error)),
            Ok(None) => Ok(Body::Stream(stream::empty().boxed())),
            first => Ok(Body::Stream(stream::iter(first.ok().flatten()).chain(items).boxed())),
        }
    }

    pub(super) async fn get(&self, url: &str) -> anyhow::Result<Bytes> {
        let response = self.0.get(url.parse()?).await?;
        anyhow::ensure!(response.status().is_success(), "it answered {}", response.status());
        Ok(response.collect().await?.to_bytes())
    }

    /// A POST if there is a `body`. Returns nothing unless it succeeds.
    pub(super) async fn admin(
        &self,
        node: usize,
        path: &str,
        body: Option<Value>,
    ) -> Option<Bytes> {
        let request = http::Request::builder()
            .method(if body.is_some() { "POST" } else { "GET" })
            .uri(format!("http://{}:{ADMIN_PORT}{path}", side_address(node)))
            .header("authorization", format!("Bearer {ADMIN_TOKEN}"))
            .header("content-type", "application/json")
            .body(body.map(|it| it.to_string()).unwrap_or_default().into());
        let answer = async {
            let response =
                self.0.request(request.ok()?).await.ok().filter(|it| it.status().is_success())?;
            Some(response.collect().await.ok()?.to_bytes())
        };
        tokio::time::timeout(ADMIN_WAIT, answer).await.ok()?
    }

    pub(super) async fn nodes(&self, node: usize) -> Option<Vec<NodeEntry>> {
        serde_json::from_slice(&self.admin(node, "/api/nodes", None).await?).ok()
    }

    pub(super) async fn gauges(&self, node: usize) -> Option<Gauges> {
        let agents: Vec<Value> =
            serde_json::from_slice(&self.admin(node, "/api/agents", None).await?).ok()?;
        let metrics = self.admin(node, "/metrics", None).await?;
        let metrics = String::from_utf8_lossy(&metrics);
        let sum = |name: &str, label_value: &str| {
            let name = format!("a2a_mesh_{name}{{");
            let label = format!("=\"{label_value}\"");
            let series =
                metrics.lines().filter(|line| line.starts_with(&name) && line.contains(&label));
            series.filter_map(|line| line.rsplit_once(' ')?.1.parse::<f64>().ok()).sum::<f64>()
                as usize
        };
        Some(Gauges {
            alive: sum("peers", "alive"),
            suspect: sum("peers", "suspect"),
            replicas: agents.iter().filter(|agent| agent["available"] == true).count(),
            breakers: [
                breaker::State::Desensitized,
                breaker::State::Open,
                breaker::State::Recovering,
            ]
            .map(|it| sum("breaker_state", it.name())),
            gossip_received: sum("gossip_bytes_total", "received") as u64,
            upkeep_sent: None,
            upkeep_received: None,
        })
    }
}
