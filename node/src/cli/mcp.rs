//! `mcp`: the node's tools for a host that starts its servers as programs. Each call goes on to `/mcp`.

use std::process::ExitCode;
use std::sync::Arc;

use a2a_mesh_common::http_client::{self, redacted, root_cause};
use a2a_mesh_frontend::mcp::{self, Server, Status, ToolCall, Toolbox};
use futures::TryStreamExt;
use http::header::CONTENT_TYPE;
use rmcp::ServiceExt;
use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::{Value, json};
use sse_stream::SseByteStream;
use url::Url;

use super::connect::Connection;
use crate::config::Config;

struct Node {
    http: reqwest::Client,
    url: Url,
    token: Option<String>,
}

pub(super) async fn run(config: &Config, connection: &Connection) -> anyhow::Result<ExitCode> {
    let settings = connection.settings(config, None)?;
    let base = settings.url.as_str().trim_end_matches('/').trim_end_matches("/mcp");
    let url = format!("{base}/mcp").parse()?;
    let token = settings.credentials.token.as_ref().map(|it| it.get());
    let node = Node { http: http_client::builder(&settings.tls).build()?, url, token };
    Server(Arc::new(node))
        .serve((tokio::io::stdin(), tokio::io::stdout()))
        .await?
        .waiting()
        .await?;
    Ok(ExitCode::SUCCESS)
}

#[derive(Debug, thiserror::Error)]
enum NoAnswer {
    #[error("{0}")]
    Broken(String),
    #[error("what came is not MCP")]
    Foreign,
}

#[async_trait::async_trait]
impl Toolbox for Node {
    async fn call(&self, mut call: ToolCall, status: &Status) -> CallToolResult {
        if !status.is_closed() {
            call.meta.insert("progressToken".into(), 1.into());
        }
        match self.ask(&call, status).await {
            Ok(answer) if answer.get("result").is_some() => {
                CallToolResult::deserialize(&answer["result"]).unwrap_or_else(mcp::failure)
            }
            Ok(answer) => mcp::failure(format_args!(
                "the a2a-mesh node refuses the call: {}",
                answer["error"]["message"]
            )),
            Err(NoAnswer::Foreign) => mcp::failure(format_args!(
                "{} does not speak MCP; is it the node's server.listen?",
                redacted(&self.url)
            )),
            Err(NoAnswer::Broken(why)) => mcp::failure(format_args!(
                "no answer from the a2a-mesh node at {}: {why}",
                redacted(&self.url)
            )),
        }
    }
}

impl Node {
    /// The JSON-RPC answer. It comes alone, or at the end of a stream of progress notifications.
    async fn ask(&self, call: &ToolCall, status: &Status) -> Result<Value, NoAnswer> {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call });
        let request = self
            .http
            .post(self.url.clone())
            .header("accept", "application/json, text/event-stream")
            .json(&body);
        let request = self.token.iter().fold(request, |request, token| request.bearer_auth(token));
        let response = request.send().await.map_err(broken)?;
        let media_type = response.headers().get(CONTENT_TYPE);
        if !media_type.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream")) {
            return decode(&response.bytes().await.map_err(broken)?);
        }
        let mut events = SseByteStream::new(response.bytes_stream());
        while let Some(event) = events.try_next().await.map_err(broken)? {
            let Some(data) = event.data.filter(|data| !data.is_empty()) else { continue };
            let message = decode(data.as_bytes())?;
            if message["method"] != "notifications/progress" {
                return Ok(message);
            }
            status.send_replace(message["params"]["message"].as_str().unwrap_or_default().into());
        }
        Err(NoAnswer::Broken("it ended the stream before the result".into()))
    }
}

fn broken(error: impl std::error::Error + 'static) -> NoAnswer {
    NoAnswer::Broken(root_cause(&error))
}

fn decode(message: &[u8]) -> Result<Value, NoAnswer> {
    serde_json::from_slice(message).map_err(|_| NoAnswer::Foreign)
}
