//! The keys of an `openai` agent.

use a2a_mesh_common::settings::byte_count;
use a2a_mesh_common::settings::names::is_http;
use bytesize::ByteSize;
use serde_json::{Map, Value};
use url::Url;

use super::AgentConfig;

/// About 8,000 tokens of English.
const DEFAULT_HISTORY_SIZE: ByteSize = ByteSize::kib(32);
/// The fields of a request that would break the reading of its answer.
const OWN_PARAMETERS: [&str; 6] = ["model", "messages", "stream", "n", "tools", "functions"];

pub(crate) struct ModelSettings {
    pub(crate) url: Url,
    pub(crate) model: String,
    pub(crate) instructions: Option<String>,
    pub(crate) parameters: Map<String, Value>,
    pub(crate) max_history_bytes: usize,
}

impl ModelSettings {
    pub(crate) fn of(agent: &AgentConfig) -> Result<Self, &'static str> {
        let url = agent.url.clone().filter(is_http);
        let url = url.ok_or(r#"needs its server's url, such as "http://127.0.0.1:11434/v1""#)?;
        let model = agent.model.clone().filter(|it| !it.is_empty()).ok_or("needs a model")?;
        if OWN_PARAMETERS.iter().any(|it| agent.parameters.contains_key(*it)) {
            return Err(
                "has parameters that the node sets itself; remove any model, messages, stream, n, tools or functions",
            );
        }
        Ok(Self {
            url,
            model,
            instructions: agent.instructions.clone(),
            parameters: agent.parameters.clone(),
            max_history_bytes: byte_count(agent.max_history_size.unwrap_or(DEFAULT_HISTORY_SIZE)),
        })
    }
}
