//! `mcp`: the node's tools for a host that starts its servers as programs. Each call goes on to `/mcp`.

use std::process::ExitCode;
use std::sync::Arc;

use rmcp::ServiceExt;
use rmcp::model::CallToolResult;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::connect::Connection;
use crate::config::Config;
use crate::http_client::{self, redacted, root_cause};
use crate::mcp::{self, Server, ToolCall, Toolbox};

struct Node {
    http: reqwest::Client,
    url: Url,
    token: Option<String>,
}

pub(super) async fn run(config: &Config, connection: &Connection) -> anyhow::Result<ExitCode> {
    let settings = connection.settings(config, None)?;
    let base = settings.url.as_str().trim_end_matches('/').trim_end_matches("/mcp");
    let url = format!("{base}/mcp").parse()?;
    let node =
        Node { http: http_client::builder(&settings.tls).build()?, url, token: settings.token };
    Server(Arc::new(node))
        .serve((tokio::io::stdin(), tokio::io::stdout()))
        .await?
        .waiting()
        .await?;
    Ok(ExitCode::SUCCESS)
}

#[async_trait::async_trait]
impl Toolbox for Node {
    async fn call(&self, call: ToolCall) -> CallToolResult {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call });
        let request = self
            .http
            .post(self.url.clone())
            .header("accept", "application/json, text/event-stream")
            .json(&body);
        let request = self.token.iter().fold(request, |request, token| request.bearer_auth(token));
        match async { request.send().await?.json::<Value>().await }.await {
            Ok(answer) if answer.get("result").is_some() => {
                CallToolResult::deserialize(&answer["result"]).unwrap_or_else(mcp::failure)
            }
            Ok(answer) => mcp::failure(format_args!(
                "the a2a-mesh node refuses the call: {}",
                answer["error"]["message"]
            )),
            Err(error) if error.is_decode() => mcp::failure(format_args!(
                "{} does not speak MCP; is it the node's server.listen?",
                redacted(&self.url)
            )),
            Err(error) => mcp::failure(format_args!(
                "no answer from the a2a-mesh node at {}: {}",
                redacted(&self.url),
                root_cause(&error)
            )),
        }
    }
}
