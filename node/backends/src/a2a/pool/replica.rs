//! One of a pool's replicas: where it is, how it is doing, and how tasks remember it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_actors::backend::{Backend, Report, Status};
use a2a_mesh_actors::breaker::{Breaker, Outcome};
use a2a_mesh_actors::settings::Breaker as BreakerSettings;
use a2a_mesh_actors::{clock, rendezvous};
use a2a_mesh_client::is_same_host;
use a2a_mesh_common::http_client::redacted;
use a2a_mesh_proto::a2a::{AgentCard, TaskState};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_util::task::TaskTracker;
use url::Url;

use crate::a2a::A2a;

/// It is stored in tasks: rename nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Place {
    Url(Url),
    Address(IpAddr),
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Url(url) => f.write_str(&redacted(url)),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// A task's handle. Its own fields stand beside those of the replica's.
#[derive(Serialize, Deserialize)]
pub(super) struct Placed {
    pub(super) replica: Place,
    #[serde(flatten)]
    handle: serde_json::Map<String, serde_json::Value>,
}

const MARK: &str = "replica:";

/// The id of the replica that has a conversation, if any, and that replica's own name for it.
pub(super) fn split_context(stored: &str) -> (Option<&str>, &str) {
    let marked = stored.strip_prefix(MARK).and_then(|it| it.split_once(' '));
    marked.map_or((None, stored), |(id, context)| (Some(id), context))
}

pub(super) struct Replica {
    pub(super) place: Place,
    pub(super) id: String,
    pub(super) backend: A2a,
    pub(super) turns: TaskTracker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    condition: Condition,
    /// When its last check began.
    checked: Option<Instant>,
    is_being_checked: bool,
    breaker: Breaker,
}

#[derive(Clone, Default)]
pub(super) enum Condition {
    #[default]
    Unchecked,
    Well(Arc<AgentCard>),
    Down {
        problem: String,
        since: Instant,
    },
}

impl Replica {
    pub(super) fn new(place: Place, backend: A2a) -> Self {
        let name = match &place {
            Place::Url(url) => url.to_string(),
            Place::Address(address) => address.to_string(),
        };
        let id = hex::encode(&Sha256::digest(name)[..8]);
        Self { place, id, backend, turns: TaskTracker::new(), state: Mutex::default() }
    }

    pub(super) fn condition(&self) -> Condition {
        self.state.lock().condition.clone()
    }

    /// The lowest wins. Without regard to load, the same conversation always gets the same one.
    pub(super) fn score(&self, conversation: &str, heeds_load: bool) -> f64 {
        let health = self.state.lock().breaker.health(&BreakerSettings::default(), clock::now());
        let quality = health.quality(1.0);
        let load = if heeds_load { self.turns.len() as f64 } else { 0.0 };
        rendezvous::score(conversation, self.id.as_bytes(), quality / (1.0 + load).powi(3))
    }

    /// Whether the caller is to [check](Self::check) it now. One that is well is left for `interval`.
    pub(super) fn begin_check(&self, interval: Duration) -> bool {
        let state = &mut *self.state.lock();
        let is_fresh = matches!(state.condition, Condition::Well(_))
            && state.checked.is_some_and(|it| it.elapsed() < interval);
        let is_due = !is_fresh && !state.is_being_checked;
        if is_due {
            (state.checked, state.is_being_checked) = (Some(Instant::now()), true);
        }
        is_due
    }

    /// Returns its problem.
    pub(super) async fn check(&self) -> Option<String> {
        let probed = self.probe().await;
        self.state.lock().is_being_checked = false;
        match &probed {
            Ok(card) => self.state.lock().condition = Condition::Well(card.clone().into()),
            Err(problem) => self.mark_down(problem),
        }
        probed.err()
    }

    /// A card that names a balancer would spread one conversation over all replicas.
    async fn probe(&self) -> Result<AgentCard, String> {
        let card = self.backend.probe().await?;
        let discovery = self.backend.client.discovery().await.map_err(|it| it.to_string())?;
        let address = self.place.to_string();
        let is_own = |url: &Url| {
            is_same_host(url, &discovery.url)
                || url.host_str().is_some_and(|it| it.trim_matches(['[', ']']) == address)
        };
        match discovery.transports.iter().find(|it| !is_own(&it.url)) {
            Some(other) => Err(format!(
                "the card of {address} sends calls to {}; have it name its own address",
                redacted(&other.url)
            )),
            None => Ok(card),
        }
    }

    fn mark_down(&self, problem: &str) {
        let condition = &mut self.state.lock().condition;
        let since = match condition {
            Condition::Down { since, .. } => *since,
            _ => {
                let (agent, replica) = (&*self.backend.name, self.place.to_string());
                tracing::warn!(agent, replica, problem, "a replica is unavailable");
                Instant::now()
            }
        };
        *condition = Condition::Down { problem: problem.into(), since };
    }

    /// Takes note of how a turn goes, and has its task and conversation remember this replica.
    pub(super) fn pass(&self, report: Report) -> Report {
        let outcome = match &report {
            Report::Attached(handle) => {
                let handle = serde_json::from_str(handle).unwrap_or_default();
                let placed = Placed { replica: self.place.clone(), handle };
                return Report::Attached(a2a_mesh_proto::json::encode(&placed));
            }
            Report::Named { task, context } => {
                let context = format!("{MARK}{} {context}", self.id);
                return Report::Named { task: task.clone(), context };
            }
            Report::NotSent(problem) => {
                self.mark_down(problem);
                return report;
            }
            Report::Failed(_) | Report::Lost(_) => Outcome::TaskFailed,
            Report::Status(Status { state: TaskState::Failed, .. }) => Outcome::TaskFailed,
            Report::Status(Status { state: TaskState::Completed, .. }) | Report::Reply(_) => {
                Outcome::Success(Duration::ZERO)
            }
            _ => return report,
        };
        self.state.lock().breaker.record(outcome, &BreakerSettings::default(), clock::now());
        report
    }
}
