//! The MCP server, on any transport. A [`Toolbox`] does what its tools are asked.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ProgressToken,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::sync::watch;

/// In a call's `_meta`: the host's own name for the conversation, which a model cannot get wrong.
pub(crate) const SESSION: &str = "a2a-mesh/session";

/// A `tools/call`, which is also its serde form.
#[derive(Serialize)]
pub struct ToolCall {
    pub name: String,
    pub(crate) arguments: Map<String, Value>,
    #[serde(rename = "_meta")]
    pub meta: Map<String, Value>,
}

/// What a call is waiting for. Each send is a progress notification, if the host asked for those.
/// If it did not, the channel is closed.
pub type Status = watch::Sender<String>;

#[async_trait::async_trait]
pub trait Toolbox: Send + Sync + 'static {
    async fn call(&self, call: ToolCall, status: &Status) -> CallToolResult;
}

#[derive(Clone)]
pub struct Server(pub Arc<dyn Toolbox>);

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("a2a-mesh", env!("CARGO_PKG_VERSION")))
            .with_instructions(
                "Delegates work to other AI agents. Call a2a_agents to see which there are.",
            )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = serde_json::from_str(include_str!("mcp/tools.json"));
        Ok(ListToolsResult::with_all_items(
            tools.map_err(|error| ErrorData::internal_error(error.to_string(), None))?,
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (status, updates) = watch::channel(String::new());
        let listener = context.meta.get_progress_token().map(|token| (token, updates));
        let mut meta = context.meta.0.0;
        meta.retain(|key, _| key.starts_with("a2a-mesh/"));
        let call = ToolCall {
            name: request.name.into(),
            arguments: request.arguments.unwrap_or_default(),
            meta,
        };
        let work = async move { self.0.call(call, &status).await };
        // Joined, so that no notification can follow the result.
        let both = futures::future::join(work, notify(&context.peer, listener));
        // A host that gives up ends the wait. The task goes on.
        let ended = context.ct.run_until_cancelled(both).await;
        Ok(ended.map_or_else(|| failure("the call was canceled"), |(result, ())| result).into())
    }
}

/// Passes on each status until the call ends. MCP wants a number that grows, so they are counted.
async fn notify(
    host: &Peer<RoleServer>,
    listener: Option<(ProgressToken, watch::Receiver<String>)>,
) {
    let Some((token, mut updates)) = listener else { return };
    let mut count = 0.0;
    while updates.changed().await.is_ok() {
        count += 1.0;
        let mut progress = ProgressNotificationParam::new(token.clone(), count);
        progress.message = Some(updates.borrow_and_update().clone()).filter(|it| !it.is_empty());
        if host.notify_progress(progress).await.is_err() {
            return;
        }
    }
}

/// `text` is for the model, and `details` for programs.
pub fn result(is_ok: bool, text: String, details: Value) -> CallToolResult {
    let content = vec![ContentBlock::text(text)];
    let mut result =
        if is_ok { CallToolResult::success(content) } else { CallToolResult::error(content) };
    result.structured_content = Some(details);
    result
}

/// A result and no protocol error, so that the model reads it and can do better.
pub fn failure(why: impl std::fmt::Display) -> CallToolResult {
    result(false, why.to_string(), json!({ "ok": false, "error": why.to_string() }))
}
