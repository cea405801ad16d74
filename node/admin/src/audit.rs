//! The audit logs of all nodes, as one.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::clock::TimeExt;
use a2a_mesh_audit::{Entry, Filter};
use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::auth::Reader;
use super::orders::{Order, Source, lacking};
use super::refusal::Asked;
use super::{Admin, Refusal};

pub const MAX_AUDIT_ENTRIES: usize = 10_000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    pub count: Option<i64>,
    pub node: Option<String>,
    pub caller: Option<String>,
    pub operator: Option<String>,
    pub agent: Option<String>,
    pub task: Option<String>,
    #[serde(with = "humantime_serde")]
    pub since: Option<Duration>,
    pub refusals: bool,
}

impl AuditQuery {
    pub fn filter(&self) -> Filter {
        Filter {
            caller: self.caller.clone(),
            operator: self.operator.clone(),
            agent: self.agent.clone(),
            task: self.task.clone(),
            since: self.since.map(|since| Timestamp::now().minus(since)),
            only_refusals: self.refusals,
        }
    }
}

pub(super) async fn list(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Asked(query): Asked<AuditQuery>,
) -> Result<Response, Refusal> {
    let count = query.count.unwrap_or(50).clamp(1, MAX_AUDIT_ENTRIES as i64) as usize;
    let sources = match &query.node {
        Some(node) => vec![admin.named(node)?],
        None => admin.sources(),
    };
    let answers =
        admin.ask_all::<Vec<Entry>>(sources, &Order::Audit { filter: query.filter(), count }).await;
    let mut entries = Vec::new();
    for (source, found) in &answers.given {
        entries.extend(found.iter().take(count).map(|entry| (source, entry)));
    }
    entries.sort_by_key(|(_, entry)| Reverse(entry.ts));
    let show = |(source, entry): (&Source, &Entry)| {
        reader.may_read(&admin, source, &entry.caller)?;
        Ok(Entry { node: source.name.clone(), ..entry.clone() })
    };
    let shown = entries.into_iter().take(count).map(show).collect::<Result<Vec<_>, Refusal>>()?;
    Ok(lacking(shown, &answers.silent))
}

impl Admin {
    /// The newest first. A node that keeps no log has none.
    pub(super) async fn audit_here(
        &self,
        filter: &Filter,
        count: usize,
    ) -> Result<Vec<Entry>, String> {
        self.audit.flush().await;
        let path = self.settings.audit_path.clone();
        let filter = filter.clone();
        let read = tokio::task::spawn_blocking(move || {
            let entries = a2a_mesh_audit::newest_first(&path)?.flatten();
            Ok(entries.filter(|it| filter.fits(it)).take(count).collect())
        });
        match read.await.map_err(std::io::Error::other).flatten() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
            read => read.map_err(|error| format!("cannot read the audit log: {error}")),
        }
    }
}
