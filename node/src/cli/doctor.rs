//! `doctor`: each leg of a node in turn. It changes nothing, and runs no turn.

mod agents;
mod machine;
mod mesh;
mod settings;

use std::path::Path;
use std::process::ExitCode;

use a2a_mesh_admin::NodeEntry;
use a2a_mesh_backends::Kind;
use a2a_mesh_common::data_dir::{DataDir, node_of};
use a2a_mesh_store::Report;
use ed25519_dalek::SigningKey;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::admin_api;
use super::output::{note, say, say_json};
use crate::config::Config;
use crate::node::{Parts, store_keys};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// It could not be checked, or is worth a look.
    Warn,
    Fail,
}

#[derive(Serialize, Deserialize)]
struct Finding {
    leg: String,
    status: Verdict,
    /// What was found, and after a failure the cure.
    detail: String,
}

impl Finding {
    fn of(leg: impl Into<String>, outcome: Result<String, String>) -> Self {
        let status = if outcome.is_ok() { Verdict::Ok } else { Verdict::Fail };
        Self { leg: leg.into(), status, detail: outcome.unwrap_or_else(|problem| problem) }
    }

    fn warning(leg: &str, detail: impl Into<String>) -> Self {
        Self { leg: leg.into(), status: Verdict::Warn, detail: detail.into() }
    }
}

#[derive(clap::Args)]
pub(super) struct Args {
    /// Run it on this member, through the mesh [default: this machine]
    node: Option<String>,
    #[command(flatten)]
    admin: admin_api::Args,
}

#[derive(Deserialize)]
struct Remote {
    checks: Vec<Finding>,
}

pub(super) async fn run(
    path: Option<&Path>,
    json: bool,
    Args { node, admin }: Args,
) -> anyhow::Result<ExitCode> {
    if node.is_none() && admin.admin.is_some() {
        anyhow::ensure!(
            path.is_some(),
            "name the node to check, or give the --config of this machine's"
        );
        note("this checks the node of this machine's config; to check another, name it");
    }
    let findings = match (Config::load(path), node) {
        (config, Some(name)) => {
            admin.post::<Remote>(&config?, "api/doctor", &json!({ "name": name })).await?.checks
        }
        (Ok(config), None) => {
            if config.agents.iter().any(|it| matches!(it.kind, Some(Kind::Command | Kind::Acp))) {
                let name = &config.node.name;
                note(format_args!(
                    "programs are tried from here, outside any service's sandbox; `doctor {name}` has the running node try them"
                ));
            }
            examine(&config).await
        }
        (Err(error), None) => vec![Finding::of("config", Err(error.to_string()))],
    };
    let failed: Vec<_> =
        findings.iter().filter(|it| it.status == Verdict::Fail).map(|it| &*it.leg).collect();
    if json {
        say_json(&json!({ "healthy": failed.is_empty(), "checks": findings }));
    } else {
        let width = findings.iter().map(|it| it.leg.len()).max().unwrap_or_default();
        for Finding { leg, status, detail } in &findings {
            let mark = match status {
                Verdict::Ok => "ok  ",
                Verdict::Warn => "warn",
                Verdict::Fail => "FAIL",
            };
            say(format_args!("{mark}  {leg:width$}  {detail}"));
        }
        say(match findings.iter().filter(|it| it.status == Verdict::Warn).count() {
            _ if !failed.is_empty() => format!("\nFailed: {}.", failed.join("; ")),
            0 => "\nNothing has failed.".into(),
            1 => "\nNo check has failed, but one has a warning.".into(),
            count => format!("\nNo check has failed, but {count} have warnings."),
        });
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn examine(config: &Config) -> Vec<Finding> {
    let parts = Parts::new(config).map_err(|error| format!("{error:#}"));
    let nodes = admin_api::Args::default().get::<Vec<NodeEntry>>(config, "api/nodes").await;
    let mut findings = vec![
        Finding::of(
            "config",
            parts.as_ref().map_err(Clone::clone).map(|_| match config.file {
                Some(_) => "valid, and this user can read its secrets".into(),
                None => "none is named by --config or A2A_MESH_CONFIG, so the defaults are checked"
                    .into(),
            }),
        ),
        machine::disk(config),
        machine::ports(config, &nodes).await,
        machine::clock(nodes.as_deref().unwrap_or_default()),
    ];
    findings
        .extend([machine::certificate(config).await, machine::audit(config)].into_iter().flatten());
    findings.extend(database(config).await);
    findings.extend(config.exposure().map(|warning| Finding::warning("callers", warning)));
    findings.extend(agents::unknown_names(config, nodes.as_deref().unwrap_or_default()));
    findings.extend(mesh::examine(config, nodes.as_deref().ok()).await);
    if let Ok(nodes) = &nodes {
        findings.extend(settings::examine(config, nodes).await);
    }
    if let Ok(parts) = parts {
        findings.extend(services(&parts).await);
        findings.extend(
            agents::examine(
                config,
                &parts.backends,
                nodes.iter().flatten().find(|it| it.state == "self"),
            )
            .await,
        );
    }
    findings
}

/// The issuers and the collector.
async fn services(parts: &Parts) -> Vec<Finding> {
    let issuer = |(name, keys)| {
        let keys = match keys {
            Ok(0) => Err("it has no key that a token could be checked with".into()),
            keys => keys.map(|count| format!("keys that it signs with: {count}")),
        };
        Finding::of(format!("issuer {name}"), keys)
    };
    let mut findings =
        Vec::from_iter(parts.reloadable.callers.fetch_keys().await.into_iter().map(issuer));
    if let Some(collector) = &parts.collector {
        let checked = async { collector.as_ref()?.check().await };
        findings.push(match checked.await {
            Ok(()) => Finding::of("collector", Ok("it takes spans".into())),
            Err(problem) => {
                Finding::warning("collector", format!("spans cannot be exported: {problem}"))
            }
        });
    }
    findings
}

/// A URL that cannot be read is a fault of the config.
async fn database(config: &Config) -> Vec<Finding> {
    let Ok(Some(address)) = config.database() else { return Vec::new() };
    let report = async {
        let folder = config.data_dir();
        let key = DataDir::stored_key(&folder)?;
        let key = key.unwrap_or_else(|| SigningKey::from_bytes(&rand::random()));
        let keys = store_keys(config.mesh_secret()?.as_ref(), &key);
        anyhow::Ok(Report::of(address, node_of(&key), &keys, &folder).await?)
    };
    match report.await {
        Ok(Report { summary, warnings }) => {
            let warnings = warnings.into_iter().map(|it| Finding::warning("database", it));
            [Finding::of("database", Ok(summary))].into_iter().chain(warnings).collect()
        }
        Err(error) => vec![Finding::of("database", Err(error.to_string()))],
    }
}
