//! `nodes`, `agents` and `check`.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use reqwest::{Client, RequestBuilder, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Context;
use super::connect::{local_url, parse_url};
use super::output::{say, say_json, table};
use crate::admin::{AgentEntry, NodeEntry};
use crate::config::{Config, read_text};
use crate::data_dir::ADMIN_TOKEN_FILE;
use crate::http_client::{self, redacted, root_cause};
use crate::node::Parts;

const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// The URL of the node's admin listener [default: admin.listen of the config]
    #[arg(long, env = "A2A_MESH_ADMIN", value_name = "URL")]
    pub(super) admin: Option<String>,
}

impl Args {
    pub(super) async fn get<T: DeserializeOwned>(
        &self,
        config: &Config,
        path: &str,
    ) -> anyhow::Result<T> {
        self.call(config, path, |http, url| http.get(url)).await
    }

    /// A token from the config or the data folder goes only to the config's own listener.
    fn token(&self, config: &Config) -> anyhow::Result<Option<String>> {
        Ok(match (std::env::var("A2A_MESH_ADMIN_TOKEN"), &config.admin.token) {
            (Ok(token), _) => Some(token),
            _ if self.admin.is_some() => None,
            (_, Some(secret)) => Some(secret.token(&config.folder, "admin.token")?),
            (_, None) => read_text(&config.data_dir().join(ADMIN_TOKEN_FILE)).ok(),
        })
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        config: &Config,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.call(config, path, |http, url| http.post(url).json(body)).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        config: &Config,
        path: &str,
        request: impl FnOnce(Client, Url) -> RequestBuilder,
    ) -> anyhow::Result<T> {
        let url = self
            .admin
            .as_deref()
            .map_or_else(|| local_url(config.admin.listen), parse_url)?
            .join(path)?;
        let shown = redacted(&url);
        let request = request(http_client::builder().build()?, url).timeout(ADMIN_TIMEOUT);
        let response = self
            .token(config)?
            .iter()
            .fold(request, |request, token| request.bearer_auth(token.trim()))
            .send()
            .await;
        let response = response.map_err(|error| {
            anyhow!(
                "cannot reach {shown}: {}; start the node, or give its --config or --admin",
                root_cause(&error)
            )
        })?;
        let (status, body) =
            (response.status(), response.json::<serde_json::Value>().await.unwrap_or_default());
        if let Some(error) = body["error"].as_str() {
            let cure = if status == 401 {
                "; give the node's --config, or set A2A_MESH_ADMIN_TOKEN"
            } else {
                ""
            };
            bail!("{error}{cure}");
        }
        T::deserialize(body)
            .ok()
            .with_context(|| format!("{shown} is no node's admin listener: it answered {status}"))
    }
}

pub(super) async fn nodes(context: &Context, args: &Args) -> anyhow::Result<ExitCode> {
    let nodes: Vec<NodeEntry> = args.get(&context.config, "api/nodes").await?;
    if context.json {
        say_json(&nodes);
    } else {
        let row = |it: NodeEntry| {
            let round_trip = it.round_trip_ms.map_or("-".into(), |ms| format!("{ms:.1} ms"));
            [
                it.name,
                it.id.short(),
                it.role,
                it.zone,
                it.state,
                it.via.map(|relay| format!("relayed by {relay}")).or(it.path).unwrap_or("-".into()),
                round_trip,
                it.version,
                it.agents.join(", "),
            ]
        };
        table(
            ["NODE", "ID", "ROLE", "ZONE", "STATE", "PATH", "ROUND TRIP", "VERSION", "AGENTS"],
            nodes.into_iter().map(row),
        );
    }
    Ok(ExitCode::SUCCESS)
}

pub(super) async fn agents(context: &Context, args: &Args) -> anyhow::Result<ExitCode> {
    let agents: Vec<AgentEntry> = args.get(&context.config, "api/agents").await?;
    if context.json {
        say_json(&agents);
    } else {
        let state = |problem: Option<String>| {
            problem.map_or("available".into(), |why| format!("unavailable: {why}"))
        };
        let row = |it: AgentEntry| [it.name, it.node, it.skills.join(", "), state(it.problem)];
        table(["AGENT", "NODE", "SKILLS", "STATE"], agents.into_iter().map(row));
    }
    Ok(ExitCode::SUCCESS)
}

/// Does all that `run` does with a config before it touches the disk or the network.
pub(super) fn check(path: Option<&Path>, json: bool) -> anyhow::Result<ExitCode> {
    let path = path.context("name the file to check with --config")?;
    let checked = Config::load(Some(path))
        .map_err(Into::into)
        .and_then(|config| Parts::new(&config).map(|_| config));
    let config = checked.inspect_err(|error| {
        if json {
            say_json(&json!({ "valid": false, "error": format!("{error:#}") }));
        }
    })?;
    let agents: Vec<_> = config.agents.iter().map(|agent| &*agent.name).collect();
    let callers: Vec<_> = config.callers.iter().map(|caller| &*caller.name).collect();
    let (name, is_member) = (&config.node.name, config.mesh.secret.is_some());
    if json {
        say_json(
            &json!({ "valid": true, "node": name, "mesh": is_member, "agents": agents, "callers": callers }),
        );
    } else {
        let list =
            |names: Vec<&str>| if names.is_empty() { "none".into() } else { names.join(", ") };
        let mesh = if is_member { "with a mesh secret" } else { "with no mesh secret" };
        say(format_args!(
            "valid: node {name}, {mesh}; agents: {}; callers: {}",
            list(agents),
            list(callers)
        ));
    }
    Ok(ExitCode::SUCCESS)
}
