//! `card` and `health`.

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_client::{CallError, Client, Extras, Origin};
use a2a_mesh_common::http_client::redacted;
use a2a_mesh_proto::ErrorKind;
use a2a_mesh_proto::a2a::{Interface, Request, Skill, TaskRequest};
use anyhow::{anyhow, ensure};
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;

use super::Context;
use super::connect::Connection;
use super::output::{millis, say, say_json, table};
use super::plugin_flags::{PluginFlags, parse_timeout};

#[derive(clap::Args)]
pub(super) struct Args {
    /// An agent's name, skill.<id>, an alias, or the URL of any A2A agent [default: the node]
    target: Option<String>,
    /// Give up after this long
    #[arg(long, default_value = "30s", value_parser = parse_timeout)]
    timeout: Duration,
    #[command(flatten)]
    plugin: PluginFlags,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    /// Puts what the plugin's flags say into today's.
    fn resolved(mut self) -> anyhow::Result<Self> {
        let (target, extra) = self.plugin.resolve(&self.target, None, false)?;
        ensure!(extra.is_none(), "the target is given twice");
        self.target = target;
        self.timeout = self.plugin.timeout_ms.unwrap_or(self.timeout);
        Ok(self)
    }
}

#[derive(clap::Args)]
pub(super) struct HealthArgs {
    /// Check every alias of the config
    #[arg(long, conflicts_with_all = ["target", "peer", "peer_url"])]
    all: bool,
    #[command(flatten)]
    one: Args,
}

pub(super) async fn card(context: &Context, args: Args) -> anyhow::Result<ExitCode> {
    let args = args.resolved()?;
    let client = args.connection.client(&context.config, args.target.as_deref())?;
    let discovery = timeout(args.timeout, client.discovery())
        .await
        .map_err(|_| anyhow!("no card came in {:?}", args.timeout))??;
    if context.json {
        say(String::from_utf8_lossy(&discovery.text).trim_start_matches('\u{feff}').trim());
        return Ok(ExitCode::SUCCESS);
    }
    let card = discovery.card.clone();
    let yes = |flag| if flag { "yes" } else { "no" };
    let streams = yes(card.capabilities.streaming);
    let pushes = yes(card.capabilities.push_notifications);
    say(format_args!(
        "{} {}\n{}\nStreaming: {streams}. Push notifications: {pushes}.\n",
        card.name, card.version, card.description
    ));
    let interface = |it: Interface| [it.protocol_binding, it.protocol_version, it.url, it.tenant];
    table(
        ["BINDING", "VERSION", "URL", "TENANT"],
        card.supported_interfaces.into_iter().map(interface),
    );
    say("");
    table(
        ["SKILL", "DESCRIPTION"],
        card.skills.into_iter().map(|it: Skill| [it.id, it.description]),
    );
    Ok(ExitCode::SUCCESS)
}

#[derive(Serialize)]
pub(super) struct Check {
    pub(super) name: String,
    url: String,
    ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) problem: Option<String>,
    #[serde(skip)]
    pub(super) is_unauthenticated: bool,
}

/// Fetches the card, and then asks each transport for a task that does not exist. That tests the
/// address, the dialect and the token, and runs nothing.
pub(super) async fn examine(client: &Arc<Client>, patience: Duration) -> Vec<Check> {
    let silent = || CallError::Unknown(format!("no answer in {patience:?}"));
    let check = |name: String, url, began: Instant, error: Option<&CallError>| Check {
        name,
        url,
        ms: millis(began.elapsed()),
        problem: error.map(ToString::to_string),
        is_unauthenticated: matches!(error, Some(CallError::Refused(it)) if it.kind == ErrorKind::Unauthenticated),
    };
    let began = Instant::now();
    let discovery =
        timeout(patience, client.discover()).await.map_err(|_| silent()).and_then(|found| {
            found.map_err(|it| match it.is_unauthenticated {
                true => CallError::Refused(ErrorKind::Unauthenticated.because(it)),
                false => CallError::NotSent(it.to_string()),
            })
        });
    let url = discovery.as_ref().map(|it| redacted(&it.url)).unwrap_or_default();
    let mut checks = vec![check("card".into(), url, began, discovery.as_ref().err())];
    let request = Request::Get(TaskRequest::new(uuid::Uuid::new_v4().to_string()));
    let extras = Extras::default();
    for transport in discovery.iter().flat_map(|it| &it.transports) {
        if transport.is_guess && is_healthy(&checks) {
            break;
        }
        let began = Instant::now();
        let answer = timeout(patience, client.open_on(transport, &request, &extras)).await;
        let error = answer.map_or_else(|_| Some(silent()), Result::err);
        let error = error.filter(
            |it| !matches!(it, CallError::Refused(it) if it.kind == ErrorKind::TaskNotFound),
        );
        if !transport.is_guess || error.is_none() {
            checks.push(check(
                transport.to_string(),
                redacted(&transport.url),
                began,
                error.as_ref(),
            ));
        }
    }
    checks
}

pub(super) fn is_healthy(checks: &[Check]) -> bool {
    checks.iter().skip(1).any(|check| check.problem.is_none())
}

pub(super) async fn health(
    Context { config, json }: &Context,
    HealthArgs { all, one }: HealthArgs,
) -> anyhow::Result<ExitCode> {
    let one = one.resolved()?;
    ensure!(!all || !config.aliases.is_empty(), "--all: the config has no [[aliases]]");
    let targets = if all {
        config.aliases.iter().map(|it| Some(&*it.name)).collect()
    } else {
        vec![one.target.as_deref()]
    };
    let mut reports = Vec::new();
    let mut are_healthy = true;
    for target in targets {
        let mut settings = one.connection.settings(config, target)?;
        // Only this card of a node's lists all its transports.
        if settings.origin == Origin::Node
            && let Ok(mut path) = settings.url.path_segments_mut()
        {
            path.pop_if_empty().extend(["a2a", "grpc"]);
        }
        let checks = examine(&Client::new(settings)?, one.timeout).await;
        are_healthy &= is_healthy(&checks);
        reports.push(json!({ "target": target, "healthy": is_healthy(&checks), "checks": checks }));
        if !json {
            target.filter(|_| all).into_iter().for_each(say);
            let row = |it: Check| {
                [it.name, it.url, format!("{:.1} ms", it.ms), it.problem.unwrap_or("ok".into())]
            };
            table(["CHECK", "URL", "TIME", "RESULT"], checks.into_iter().map(row));
        }
    }
    match (json, all) {
        (true, true) => say_json(&reports),
        (true, false) => say_json(&reports[0]),
        (false, _) => {}
    }
    Ok(if are_healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
