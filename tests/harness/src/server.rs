//! An HTTP server that records its requests and answers as the test says.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::{eventually, ports};

#[derive(Clone, Debug)]
pub struct Received {
    pub method: String,
    pub path: String,
    pub headers: HeaderMap,
    /// Null if it was not JSON.
    pub body: Value,
    pub bytes: Bytes,
    pub at: Instant,
}

impl Received {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Whether it is a JSON-RPC call of `method`.
    pub fn is(&self, method: &str) -> bool {
        self.body["method"] == method
    }

    pub fn is_send(&self) -> bool {
        self.message().is_object()
    }

    pub fn message(&self) -> &Value {
        &self.body["params"]["message"]
    }

    /// That of its message's first part.
    pub fn text(&self) -> &str {
        self.message()["parts"][0]["text"].as_str().unwrap_or_default()
    }
}

pub struct Server {
    pub port: u16,
    received: Arc<Mutex<Vec<Received>>>,
    _serving: AbortOnDropHandle<()>,
}

impl Server {
    pub async fn start<R: IntoResponse>(
        answer: impl Fn(&Received) -> R + Send + Sync + 'static,
    ) -> Self {
        Self::on(ports(1), move |request| std::future::ready(answer(&request).into_response()))
            .await
    }

    pub async fn on<F>(port: u16, answer: impl Fn(Received) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response> + Send,
    {
        let (received, answer) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(answer));
        let log = received.clone();
        let router = Router::new().fallback(move |request: Request| async move {
            let (head, body) = request.into_parts();
            let bytes = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
            let (method, path) = (head.method.to_string(), head.uri.to_string());
            let request = Received {
                method,
                path,
                headers: head.headers,
                body: serde_json::from_slice(&bytes).unwrap_or_default(),
                bytes,
                at: Instant::now(),
            };
            log.lock().push(request.clone());
            let mut response = answer(request).await;
            // So that a dropped server leaves no connection that still answers.
            response.headers_mut().insert("connection", "close".parse().unwrap());
            response
        });
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let serving = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        Self { port, received, _serving: AbortOnDropHandle::new(serving) }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    pub async fn receives(&self, matches: impl Fn(&Received) -> bool) -> Received {
        eventually("a request", async || self.received().into_iter().find(&matches)).await
    }
}
