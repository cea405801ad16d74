//! The audit log: who had which agent do something, and who was refused. It holds no content.

mod files;
mod sums;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::peer::Directory;
use a2a_mesh_actors::task::{Record, View};
use a2a_mesh_proto::ErrorKind::{
    self, ContentTypeNotSupported, DelegationLoop, InvalidParams, InvalidRequest, Overloaded,
    TooLarge,
};
use a2a_mesh_proto::event::Cause;
use a2a_mesh_proto::{Error, NodeId, json};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::files::Writer;
pub(crate) use self::files::{all_files, newest_first};
use self::sums::Sums;
use crate::config::Config;
use crate::stats::Stats;

/// How long refusals are summed up for.
const PERIOD: Duration = Duration::from_secs(60);

/// The settings that a refusal can name. An error's message may quote the request, so it is never
/// logged itself.
pub(crate) const SETTINGS: [(&str, ErrorKind); 18] = [
    ("limits.max_body_size", TooLarge),
    ("limits.max_file_size", TooLarge),
    ("limits.max_task_size", TooLarge),
    ("limits.max_parts", TooLarge),
    ("limits.max_history", TooLarge),
    ("limits.max_json_depth", InvalidRequest),
    ("limits.body_timeout", InvalidRequest),
    ("limits.max_hops", DelegationLoop),
    ("limits.max_streams_per_caller", Overloaded),
    ("limits.max_requests_per_minute", Overloaded),
    ("limits.max_strangers_per_minute", Overloaded),
    ("limits.max_bytes_in_flight", Overloaded),
    ("limits.max_active_tasks", Overloaded),
    ("max_queued", Overloaded),
    ("delegation.max_per_minute", Overloaded),
    ("server.media_types", ContentTypeNotSupported),
    ("outbound.files", InvalidParams),
    ("outbound.webhooks", InvalidParams),
];

pub(crate) fn setting_in(error: &Error) -> Option<&'static str> {
    SETTINGS
        .into_iter()
        .find(|(setting, kind)| error.kind == *kind && error.message.contains(setting))
        .map(|(setting, _)| setting)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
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
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Entry {
    pub(crate) ts: Timestamp,
    #[serde(rename = "type")]
    pub(crate) kind: Kind,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) caller: String,
    /// The caller's address, or the name of the peer that spoke for it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) source: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) operation: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) agent: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) home: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) worker: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) task_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) context_id: String,
    pub(crate) status: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) cause: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) setting: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) duration_ms: Option<u64>,
    /// The number of refusals that the line sums up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) count: Option<u64>,
}

pub(crate) struct Audit {
    node: (NodeId, String),
    directory: Arc<Directory>,
    writer: Option<Writer>,
    sums: Mutex<Sums>,
    /// They count what the log lists, whether or not it is kept.
    pub(crate) stats: Stats,
}

impl Audit {
    pub(crate) fn start(
        config: &Config,
        node: NodeId,
        directory: Arc<Directory>,
    ) -> anyhow::Result<Arc<Self>> {
        let writer = config.audit.enabled.then(|| Writer::start(config)).transpose()?;
        Ok(Arc::new(Self {
            node: (node, config.node.name.clone()),
            directory,
            writer,
            sums: Mutex::default(),
            stats: Stats::default(),
        }))
    }

    /// `entry` says who asked for what, and `cause` is the error's reason.
    pub(crate) fn refused(&self, entry: Entry, cause: &str) {
        self.stats.refused(cause, &entry.setting);
        let single = self.sums.lock().add(Entry { cause: cause.into(), ..entry });
        self.write_refusals(single);
    }

    pub(crate) async fn keep_summing(&self) {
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

    pub(crate) fn called(&self, entry: Entry) {
        self.write(Entry { kind: Kind::Call, status: "completed".into(), ..entry });
    }

    pub(crate) fn administered(&self, operation: String, source: String, is_done: bool) {
        let status = if is_done { "completed" } else { "failed" }.into();
        self.write(Entry { kind: Kind::Admin, operation, source, status, ..Entry::default() });
    }

    /// Returns when every line so far has been written.
    pub(crate) async fn flush(&self) {
        let sums = self.sums.lock().take();
        self.write_refusals(sums);
        if let Some(writer) = &self.writer {
            writer.flush().await;
        }
    }

    pub(crate) fn name_of(&self, node: NodeId) -> String {
        if node == self.node.0 { self.node.1.clone() } else { self.directory.name(node) }
    }

    fn write(&self, entry: Entry) {
        if let Some(writer) = &self.writer {
            writer.write(entry.kind, json::encode(&Entry { ts: now(), ..entry }));
        }
    }
}

impl a2a_mesh_actors::audit::Audit for Audit {
    fn turn_ended(&self, record: &Record, view: &View, took: Duration) {
        if record.home == self.node.0 {
            self.stats.turn_ended(view.state(), view.cause, took);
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
