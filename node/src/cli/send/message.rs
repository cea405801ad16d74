//! The message that a command line describes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::chain;
use a2a_mesh_backends::{CHAIN_VARIABLE, TRACE_VARIABLE};
use a2a_mesh_client::{Client, Extras};
use a2a_mesh_common::media::media_type;
use a2a_mesh_common::screen::TRACEPARENT;
use a2a_mesh_proto::a2a::{Content, Message, Part, Role, SendRequest};
use a2a_mesh_proto::json::{self, Json, Object};
use anyhow::{Context as _, bail};

use crate::cli::connect::Connection;
use crate::cli::plugin_flags::{PluginFlags, needs_target, parse_timeout};
use crate::config::Config;

#[derive(clap::Args)]
pub(in crate::cli) struct MessageArgs {
    /// An agent's name, skill.<id>, / for the node's rules, an alias, or the URL of any A2A agent
    #[arg(required_unless_present_any = ["peer", "peer_url", "message", "file_path"])]
    target: Option<String>,
    /// The message's text; - reads it from stdin
    text: Option<String>,
    /// Attach a file, or refer to one by its http(s) URL. May be repeated
    #[arg(long, value_name = "PATH")]
    file: Vec<String>,
    /// Attach a JSON value, or with @PATH a file that holds one. May be repeated
    #[arg(long, value_name = "JSON")]
    data: Vec<String>,
    /// Answer this task, which waits for input
    #[arg(long, aliases = ["task-id", "taskId"], value_name = "ID")]
    task: Option<String>,
    /// Select one of the agents of an OpenClaw
    #[arg(long, alias = "agentId", value_name = "ID")]
    agent_id: Option<String>,
    /// Continue this conversation
    #[arg(long, aliases = ["context-id", "contextId"], value_name = "ID")]
    context: Option<String>,
    /// A tag for the node's routing rules. May be repeated
    #[arg(long)]
    tag: Vec<String>,
    /// Sending again with this key gives the first task, and runs nothing
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<http::HeaderValue>,
    /// Stop waiting after this long, such as 90s or 5m. The task goes on
    #[arg(long, value_parser = parse_timeout)]
    timeout: Option<Duration>,
    #[arg(long, short, hide = true, allow_hyphen_values = true)]
    message: Option<String>,
    #[arg(long, aliases = ["filePath", "file-uri", "fileUri"], hide = true)]
    file_path: Vec<String>,
    #[command(flatten)]
    plugin: PluginFlags,
    #[command(flatten)]
    connection: Connection,
}

impl MessageArgs {
    fn target_and_text(&self) -> anyhow::Result<(Option<String>, Option<&String>)> {
        let is_script = self.message.is_some() || !self.file_path.is_empty();
        self.plugin.resolve(self.target.iter().chain(&self.text), self.message.as_ref(), is_script)
    }

    pub(in crate::cli) fn client(&self, config: &Config) -> anyhow::Result<Arc<Client>> {
        let (target, _) = self.target_and_text()?;
        self.connection.client(config, Some(&needs_target(target)?))
    }

    pub(in crate::cli) fn timeout(&self) -> Option<Duration> {
        self.plugin.timeout_ms.or(self.timeout)
    }

    pub(in crate::cli) fn extras(&self) -> Extras {
        let headers = std::env::var(TRACE_VARIABLE)
            .into_iter()
            .map(|trace| (TRACEPARENT.into(), trace))
            .collect();
        Extras { idempotency_key: self.idempotency_key.clone(), headers, ..Extras::default() }
    }

    pub(in crate::cli) fn request(&self) -> anyhow::Result<SendRequest> {
        let text = match self.target_and_text()?.1.map(String::as_str) {
            Some("-") => Some(
                std::io::read_to_string(std::io::stdin())
                    .context("cannot read stdin as UTF-8 text")?,
            ),
            text => text.map(Into::into),
        };
        let attached = self
            .file
            .iter()
            .chain(&self.file_path)
            .map(|file| file_part(file))
            .chain(self.data.iter().map(|data| data_part(data)));
        let parts = text
            .map(|text| Ok(Part::text(text)))
            .into_iter()
            .chain(attached)
            .collect::<Result<Vec<_>, _>>()?;
        if parts.is_empty() {
            bail!("there is nothing to send; give a text, --file or --data");
        }
        let task_id = self.task.clone().unwrap_or_default();
        let context_id = self.context.clone().unwrap_or_default();
        let metadata =
            (!self.tag.is_empty()).then(|| Object::default().with("tags", Json::of(&self.tag)));
        let message = Message { task_id, context_id, parts, metadata, ..Message::default() };
        let chain = std::env::var(CHAIN_VARIABLE)
            .ok()
            .map(|chain| json::decode(chain.as_bytes(), ""))
            .transpose()
            .context(CHAIN_VARIABLE)?;
        Ok(SendRequest {
            metadata: chain.map(|it| Object::default().with(chain::KEY, it)),
            ..request(message.with_agent_id(self.agent_id.as_ref().map(Json::of)))
        })
    }
}

/// Makes `message` a user's, with an id of its own.
pub(in crate::cli) fn request(message: Message) -> SendRequest {
    let message =
        Message { message_id: uuid::Uuid::new_v4().to_string(), role: Role::User, ..message };
    SendRequest { message, ..SendRequest::default() }
}

fn file_part(file: &str) -> anyhow::Result<Part> {
    let (content, path) = match url::Url::parse(file) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => {
            (Content::Url(file.into()), url.path().to_owned())
        }
        _ => (
            Content::Raw(
                std::fs::read(file).with_context(|| format!("cannot read {file}"))?.into(),
            ),
            file.into(),
        ),
    };
    let filename = Path::new(&path).file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(Part { media_type: media_type(&filename), filename, ..Part::new(content) })
}

fn data_part(data: &str) -> anyhow::Result<Part> {
    let text = data.strip_prefix('@').map_or_else(
        || Ok(data.into()),
        |path| a2a_mesh_common::settings::read_text(path.as_ref()),
    );
    let value = json::decode(text.map_err(anyhow::Error::msg)?.as_bytes(), "").context("--data")?;
    Ok(Part::new(Content::Data(value)))
}
