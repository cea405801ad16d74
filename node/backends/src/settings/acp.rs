//! The keys of an `acp` agent, beside those that it shares with `command`.

use std::time::Duration;

use agent_client_protocol::v1::schema::ToolKind;
use serde::Deserialize;

use super::AgentConfig;

/// A coding agent takes hundreds of megabytes.
const DEFAULT_MAX_PROCESSES: usize = 4;
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// A kind of tool call. The protocol's own type would read a misspelt one as `other`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    Read,
    Search,
    Edit,
    Move,
    Delete,
    Execute,
    Fetch,
}

pub(crate) struct AcpSettings {
    /// The tool calls that are allowed without asking the caller.
    pub(crate) approve: Vec<ToolKind>,
    pub(crate) max_processes: usize,
    pub(crate) idle_timeout: Duration,
}

impl AcpSettings {
    pub(crate) fn of(agent: &AgentConfig) -> Result<Self, &'static str> {
        let kind = |tool: &Tool| match tool {
            Tool::Read => ToolKind::Read,
            Tool::Search => ToolKind::Search,
            Tool::Edit => ToolKind::Edit,
            Tool::Move => ToolKind::Move,
            Tool::Delete => ToolKind::Delete,
            Tool::Execute => ToolKind::Execute,
            Tool::Fetch => ToolKind::Fetch,
        };
        if agent.command.is_empty() {
            return Err(r#"needs a command, such as ["opencode", "acp"]"#);
        } else if agent.max_processes == Some(0) {
            return Err("needs a max_processes of at least 1");
        }
        Ok(Self {
            approve: agent.approve.iter().map(kind).collect(),
            max_processes: agent.max_processes.unwrap_or(DEFAULT_MAX_PROCESSES),
            idle_timeout: agent.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT),
        })
    }
}
