//! The audit log: who had which agent do something, and who was refused. It holds no content.

mod callers;
mod files;
mod filter;
mod stats;
mod sums;
mod tokens;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::peer::Directory;
use a2a_mesh_actors::store::{Record, View};
use a2a_mesh_actors::tables;
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_proto::event::Cause;
use a2a_mesh_proto::{ErrorKind, NodeId, Setting, json};
use bytesize::ByteSize;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::callers::{CallerCounts, Callers};
use self::files::Writer;
pub use self::files::{all_files, newest_first};
pub use self::filter::Filter;
pub use self::stats::{STEP_SECONDS, Stats};
use self::sums::Sums;
pub use self::tokens::{TokenUse, TokenUses, fingerprint};

/// How long refusals are summed up for.
const PERIOD: Duration = Duration::from_secs(60);

tables! {
    pub AuditConfig {
        enabled: bool = true,
        path: Option<PathBuf> = None,
        max_size: ByteSize = ByteSize::mib(64),
        keep: u16 = 5,
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// The end of a turn.
    #[default]
    Task,
    /// A cancel, or a change to a task's webhooks.
    Call,
    Refusal,
    /// A change to the node or its mesh.
    Admin,
}

/// One line. Its serde form is a released format: add fields, and rename none.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub ts: Timestamp,
    #[serde(rename = "type")]
    pub kind: Kind,
    /// Whose log it is from. The admin API adds this.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// Whose admin token was shown.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operator: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub caller: String,
    /// The caller's address, or the name of the peer that spoke for it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub source: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub operation: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub agent: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub home: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub worker: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub task_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub context_id: String,
    pub status: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cause: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub setting: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ms: Option<u64>,
    /// The number of refusals that the line sums up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

pub struct Audit {
    node: (NodeId, String),
    directory: Arc<Directory>,
    writer: Option<Writer>,
    sums: Mutex<Sums>,
    /// They count what the log lists, whether or not it is kept.
    pub stats: Stats,
    pub callers: Callers,
    pub tokens: TokenUses,
}

impl Audit {
    /// `node` is this node's id and name.
    pub fn start(
        config: &AuditConfig,
        path: PathBuf,
        node: (NodeId, String),
        directory: Arc<Directory>,
    ) -> Result<Arc<Self>, ConfigError> {
        let writer = config.enabled.then(|| Writer::start(config, path)).transpose()?;
        Ok(Arc::new(Self {
            node,
            directory,
            writer,
            sums: Mutex::default(),
            stats: Stats::default(),
            callers: Callers::default(),
            tokens: TokenUses::default(),
        }))
    }

    /// `entry` says who asked for what. An error's message may quote the request, so only its
    /// kind and its setting are logged.
    pub fn refused(&self, entry: Entry, kind: ErrorKind, setting: Option<Setting>) {
        self.stats.refused(Some(kind), setting);
        let setting = setting.map(|it| it.name().into()).unwrap_or_default();
        self.log_refusal(Entry { cause: kind.reason().into(), setting, ..entry });
    }

    fn log_refusal(&self, entry: Entry) {
        let single = self.sums.lock().add(entry);
        self.write_refusals(single);
    }

    /// Writes the sums of the refusals after each period, for ever.
    pub async fn write_sums(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let sums = std::mem::take(&mut *self.sums.lock()).take();
            self.write_refusals(sums);
        }
    }

    fn write_refusals(&self, entries: impl IntoIterator<Item = Entry>) {
        for entry in entries {
            self.write(Entry { kind: Kind::Refusal, status: "rejected".into(), ..entry });
        }
    }

    pub fn called(&self, entry: Entry) {
        self.write(Entry { kind: Kind::Call, status: "completed".into(), ..entry });
    }

    pub fn administered(&self, entry: Entry, is_done: bool) {
        let status = if is_done { "completed" } else { "failed" }.into();
        self.write(Entry { kind: Kind::Admin, status, ..entry });
    }

    /// Returns when every line so far has been written.
    pub async fn flush(&self) {
        let sums = self.sums.lock().take();
        self.write_refusals(sums);
        if let Some(writer) = &self.writer {
            writer.flush().await;
        }
    }

    pub fn name_of(&self, node: NodeId) -> String {
        if node == self.node.0 { self.node.1.clone() } else { self.directory.name(node) }
    }

    fn write(&self, entry: Entry) {
        if let Some(writer) = &self.writer {
            writer.write(entry.kind, json::encode(&Entry { ts: now(), ..entry }));
        }
    }
}

impl a2a_mesh_actors::audit::Audit for Audit {
    fn peer_refused(&self, peer: NodeId, operation: &str, caller: &str, agent: &str) {
        self.stats.refused(None, None);
        if matches!(operation, "Offer" | "Start") {
            self.stats.turn_refused();
        }
        self.log_refusal(Entry {
            caller: format!("{caller:.130}"),
            source: format!("node {}", self.directory.name(peer)),
            operation: operation.into(),
            agent: format!("{agent:.80}"),
            cause: "PERMISSION_DENIED".into(),
            ..Entry::default()
        });
    }

    fn turn_ended(&self, record: &Record, view: &View, took: Duration) {
        if record.home == self.node.0 {
            self.stats.count_own_turn(view.state(), view.cause, took);
        }
        // Such a turn goes on at another replica.
        if !view.is_void_copy(record, self.node.0) {
            self.stats.chart_turn(view.state(), took);
        }
        let cause = view.cause.filter(|cause| *cause != Cause::LoneMessage).map(cause_name);
        self.write(Entry {
            caller: record.owner.clone(),
            source: view.source.clone(),
            agent: record.agent.clone(),
            home: self.name_of(record.home),
            worker: record.worker.map(|node| self.name_of(node)).unwrap_or_default(),
            task_id: record.id.to_string(),
            context_id: record.context_id.clone(),
            status: view.state().name().into(),
            cause: cause.unwrap_or_default(),
            duration_ms: Some(took.as_millis() as u64),
            ..Entry::default()
        });
    }
}

fn cause_name(cause: Cause) -> String {
    json::encode(&cause).trim_matches('"').into()
}

fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}
