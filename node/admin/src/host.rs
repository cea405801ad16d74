//! What is asked of a node's process: to drain, to run `doctor`, and what it has made of its config.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_audit::{Entry, fingerprint};
use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use http::StatusCode;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::auth::Reader;
use super::members::Named;
use super::orders::{Order, PATIENCE, lacking};
use super::refusal::Posted;
use super::{Admin, Refusal, refusal};

/// It waits 10 s for each agent that does not answer, and for several at once.
const DOCTOR_WAIT: Duration = Duration::from_secs(60);

/// The process that the admin listener is a part of.
#[async_trait::async_trait]
pub trait Host: Send + Sync {
    fn loaded(&self) -> Arc<Loaded>;

    /// Reads the config file again, and changes nothing.
    fn pending(&self) -> Result<Pending, String>;

    /// What `doctor --json` prints.
    async fn doctor(&self) -> Result<Value, String>;

    /// So that it outlasts a restart.
    fn note_drained(&self, is_drained: bool) -> Result<(), String>;

    /// The discovered agents that are listed and not called, each with the reason.
    fn refused_agents(&self) -> Vec<(String, String)>;
}

/// Of the config that the node runs with.
pub struct Loaded {
    /// Each caller's token, as its SHA-256.
    pub tokens: Vec<(String, [u8; 32])>,
    /// A digest of each setting that core nodes should agree on, by what it is called.
    pub shared: BTreeMap<String, String>,
    pub certificate_expiry: Option<Timestamp>,
}

/// What the config file has that the running node does not.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    /// The tables.
    pub for_restart: Vec<String>,
    pub for_reload: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SettingsEntry {
    pub node: String,
    pub is_this_node: bool,
    pub shared: BTreeMap<String, String>,
    /// Or why the file cannot be used.
    pub pending: Result<Pending, String>,
    pub is_changing_secret: bool,
    /// Of the one in use.
    pub certificate_expiry: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenEntry {
    /// A caller, `operator <name>` or `metrics`.
    pub holder: String,
    pub fingerprint: String,
    pub last_used: Option<Timestamp>,
    /// Where it was last shown, and from which address.
    pub node: Option<String>,
    pub source: Option<IpAddr>,
    /// Every node that takes it has kept track since then.
    pub known_since: Timestamp,
}

pub(super) async fn drain(
    admin: State<Arc<Admin>>,
    reader: Extension<Reader>,
    node: Posted<Named>,
) -> Result<Json<Value>, Refusal> {
    set_drained(&admin, &reader, &node.0.name, true).await
}

pub(super) async fn resume(
    admin: State<Arc<Admin>>,
    reader: Extension<Reader>,
    node: Posted<Named>,
) -> Result<Json<Value>, Refusal> {
    set_drained(&admin, &reader, &node.0.name, false).await
}

async fn set_drained(
    admin: &Admin,
    reader: &Reader,
    name: &str,
    is_drained: bool,
) -> Result<Json<Value>, Refusal> {
    let source = admin.named(name)?;
    let order = Order::Drain { is_drained, operator: reader.operator() };
    let turns = admin.ask::<usize>(source.node, &order, PATIENCE).await;
    admin
        .audit
        .administered(reader.entry(format!("{} {}", verb(is_drained), source.name)), turns.is_ok());
    let turns = turns.map_err(|why| unreachable(&source.name, &why))?;
    Ok(Json(json!({ "name": source.name, "drained": is_drained, "turns": turns })))
}

fn verb(is_drained: bool) -> &'static str {
    if is_drained { "drain" } else { "resume" }
}

fn unreachable(name: &str, why: &str) -> Refusal {
    refusal(StatusCode::BAD_GATEWAY, format_args!("cannot ask {name}: {why}"))
}

pub(super) async fn doctor(
    State(admin): State<Arc<Admin>>,
    Posted(Named { name }): Posted<Named>,
) -> Result<Json<Value>, Refusal> {
    let source = admin.named(&name)?;
    admin
        .ask(source.node, &Order::Doctor, DOCTOR_WAIT)
        .await
        .map(Json)
        .map_err(|why| unreachable(&source.name, &why))
}

/// Of this node, and of the other core nodes.
pub(super) async fn settings(State(admin): State<Arc<Admin>>) -> Response {
    let here = admin.service.node;
    let sources = admin.sources().into_iter().filter(|it| it.is_core || it.node == here).collect();
    let answers = admin.ask_all::<SettingsEntry>(sources, &Order::Settings).await;
    let entries = answers
        .given
        .into_iter()
        .map(|(source, it)| SettingsEntry { is_this_node: source.node == here, ..it });
    lacking(Vec::from_iter(entries.sorted_by(|a, b| a.node.cmp(&b.node))), &answers.silent)
}

pub(super) async fn tokens(State(admin): State<Arc<Admin>>) -> Response {
    let answers = admin.ask_all::<Vec<TokenEntry>>(admin.sources(), &Order::Tokens).await;
    let mut tokens = BTreeMap::<_, TokenEntry>::new();
    for (source, entries) in answers.given {
        for mut entry in entries {
            entry.node = entry.last_used.map(|_| source.name.clone());
            let prefix = format!("{}/", source.name);
            if !source.is_core && !entry.holder.starts_with(&prefix) {
                entry.holder.insert_str(0, &prefix);
            }
            let key = (entry.holder.clone(), entry.fingerprint.clone());
            if let Some(other) = tokens.remove(&key) {
                let known_since = entry.known_since.max(other.known_since);
                entry = TokenEntry {
                    known_since,
                    ..std::cmp::max_by_key(entry, other, |it| it.last_used)
                };
            }
            tokens.insert(key, entry);
        }
    }
    lacking(Vec::from_iter(tokens.into_values()), &answers.silent)
}

impl Admin {
    /// Returns how many turns its agents still have.
    pub(super) fn drain_here(
        &self,
        is_drained: bool,
        by: (a2a_mesh_proto::NodeId, &str),
    ) -> Result<usize, String> {
        let mesh = self.started()?;
        let noted = self.host.note_drained(is_drained);
        self.note_order(
            Entry { operation: verb(is_drained).into(), ..Entry::default() },
            by,
            noted.is_ok(),
        );
        noted?;
        tracing::info!(
            operator = by.1,
            "the node is {}",
            if is_drained { "drained" } else { "resumed" }
        );
        let catalog = &self.service.catalog;
        catalog.set_drained(is_drained);
        mesh.iter().for_each(|mesh| mesh.set_drained(is_drained));
        Ok(catalog.agents().iter().map(|agent| agent.running() + agent.queued()).sum())
    }

    pub(super) fn settings_here(&self) -> SettingsEntry {
        SettingsEntry {
            node: self.settings.node_name.clone(),
            is_this_node: true,
            shared: self.host.loaded().shared.clone(),
            pending: self.host.pending(),
            certificate_expiry: self.host.loaded().certificate_expiry,
            is_changing_secret: self.mesh().is_some_and(|mesh| mesh.is_changing_secret()),
        }
    }

    /// The token in the data folder is left out until it has been used, since every node has one.
    pub(super) fn tokens_here(&self) -> Vec<TokenEntry> {
        let uses = &self.audit.tokens;
        let stored = super::auth::digest(&self.stored_token);
        let stored = uses
            .last(&stored)
            .map(|_| (format!("data folder of {}", self.settings.node_name), stored));
        let entry = |(holder, digest)| {
            let last = uses.last(&digest);
            TokenEntry {
                holder,
                fingerprint: fingerprint(&digest),
                last_used: last.map(|it| it.time),
                node: None,
                source: last.and_then(|it| it.source),
                known_since: uses.since(),
            }
        };
        let callers = self.host.loaded().tokens.clone();
        callers.into_iter().chain(self.tokens.load().all()).chain(stored).map(entry).collect()
    }
}
