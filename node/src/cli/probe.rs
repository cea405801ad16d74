//! `card` and `health`.

use std::process::ExitCode;
use std::time::Instant;

use a2a_mesh_proto::ErrorKind;
use a2a_mesh_proto::a2a::{Interface, Request, Skill, TaskRequest};
use serde::Serialize;
use serde_json::json;

use super::Context;
use super::connect::Connection;
use super::output::{millis, say, say_json, table};
use crate::client::{CallError, Extras};
use crate::http_client::redacted;

#[derive(clap::Args)]
pub(super) struct Args {
    /// An agent's name, skill.<id>, an alias, or the URL of any A2A agent [default: the node]
    target: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

pub(super) async fn card(context: &Context, args: &Args) -> anyhow::Result<ExitCode> {
    let discovery =
        args.connection.client(&context.config, args.target.as_deref())?.discovery().await?;
    if context.json {
        say(String::from_utf8_lossy(&discovery.text).trim_start_matches('\u{feff}').trim());
        return Ok(ExitCode::SUCCESS);
    }
    let card = discovery.card.clone();
    let yes = |flag| if flag { "yes" } else { "no" };
    let (streams, pushes) =
        (yes(card.capabilities.streaming), yes(card.capabilities.push_notifications));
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
struct Check {
    name: String,
    url: String,
    ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
}

/// Asks each transport for a task that does not exist, which tests the address, the dialect and
/// the token, and runs nothing.
pub(super) async fn health(context: &Context, args: &Args) -> anyhow::Result<ExitCode> {
    let client = args.connection.client(&context.config, args.target.as_deref())?;
    let began = Instant::now();
    let discovery = client.discovery().await;
    let (url, problem) = (discovery.as_ref().map(|it| redacted(&it.url)), discovery.as_ref().err());
    let (ms, problem) = (millis(began.elapsed()), problem.map(ToString::to_string));
    let mut checks = vec![Check { name: "card".into(), url: url.unwrap_or_default(), ms, problem }];
    let request = Request::Get(TaskRequest::new(uuid::Uuid::new_v4().to_string()));
    for transport in discovery.iter().flat_map(|it| &it.transports) {
        let began = Instant::now();
        let problem = match client.open_on(transport, &request, &Extras::default()).await {
            Err(CallError::Refused(error)) if error.kind == ErrorKind::TaskNotFound => None,
            answer => answer.err().map(|error| error.to_string()),
        };
        checks.push(Check {
            name: transport.to_string(),
            url: redacted(&transport.url),
            ms: millis(began.elapsed()),
            problem,
        });
    }
    let is_healthy = checks.iter().skip(1).any(|check| check.problem.is_none());
    if context.json {
        say_json(&json!({ "healthy": is_healthy, "checks": checks }));
    } else {
        let row = |it: Check| {
            [it.name, it.url, format!("{:.1} ms", it.ms), it.problem.unwrap_or("ok".into())]
        };
        table(["CHECK", "URL", "TIME", "RESULT"], checks.into_iter().map(row));
    }
    Ok(if is_healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
