//! The replicas that have registered themselves with this node, each under a lease.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_common::data_dir::{DataDir, DataDirError, REGISTRATIONS_FILE};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use url::Url;

const MAX_REPLICAS: usize = 1000;
const SAVE_EVERY: Duration = Duration::from_secs(10);

/// The file's form: by agent and URL, the length of each lease. It is stored: rename nothing.
type Stored = BTreeMap<String, BTreeMap<Url, Duration>>;

#[derive(Default)]
pub struct Registrations {
    leases: Mutex<BTreeMap<String, BTreeMap<Url, Lease>>>,
    /// What the file has.
    saved: Mutex<Stored>,
}

struct Lease {
    /// Zero once it has been ended.
    length: Duration,
    renewed: Instant,
    turns: TaskTracker,
    /// Why it takes no turn, as of its last check.
    problem: Option<String>,
}

impl Lease {
    fn new(length: Duration) -> Self {
        let turns = TaskTracker::new();
        turns.close();
        Self { length, renewed: Instant::now(), turns, problem: None }
    }

    fn left(&self) -> Duration {
        self.length.saturating_sub(self.renewed.elapsed())
    }

    fn is_live(&self) -> bool {
        !self.left().is_zero()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Here,
    Left,
    /// It has stopped renewing, and has not said that it leaves.
    Lapsed,
}

/// What an operator is shown of a replica.
pub struct Registration {
    pub agent: String,
    pub card_url: Url,
    /// Zero for one that has left, and still finishes turns.
    pub lease_left: Duration,
    pub running: usize,
    pub problem: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RegistrationError {
    #[error("the agent has {MAX_REPLICAS} replicas at this node, which is the most")]
    TooMany,
    #[error(transparent)]
    Folder(#[from] DataDirError),
    #[error("{REGISTRATIONS_FILE} is damaged, so replicas must register again: {0}")]
    Damaged(#[from] serde_json::Error),
}

impl Registrations {
    /// Each replica gets a whole lease, since it could not renew while the node was down.
    pub fn restore(&self, folder: &DataDir) -> Result<(), RegistrationError> {
        let Some(bytes) = folder.read(REGISTRATIONS_FILE)? else { return Ok(()) };
        let stored: Stored = serde_json::from_slice(&bytes)?;
        for (agent, replicas) in &stored {
            replicas
                .iter()
                .try_for_each(|(url, lease)| self.renew(agent, url, *lease).map(drop))?;
        }
        *self.saved.lock() = stored;
        Ok(())
    }

    /// Writes the file if it is out of date.
    pub async fn save(self: Arc<Self>, folder: Arc<DataDir>) -> Result<(), RegistrationError> {
        let save = move || {
            let mut saved = self.saved.lock();
            let mut now = Stored::new();
            for (agent, replicas) in &*self.leases.lock() {
                let live = replicas.iter().filter(|(_, it)| it.is_live());
                now.insert(agent.clone(), live.map(|(url, it)| (url.clone(), it.length)).collect());
            }
            if now != *saved {
                folder.write(REGISTRATIONS_FILE, &serde_json::to_vec(&now)?)?;
                *saved = now;
            }
            Ok(())
        };
        let stopped = |error: tokio::task::JoinError| {
            DataDirError::Unwritable(REGISTRATIONS_FILE.into(), error.into())
        };
        tokio::task::spawn_blocking(save).await.map_err(stopped)?
    }

    /// So that a lease which has lapsed does not come back with a restart.
    pub async fn keep_saving((this, folder): (Arc<Self>, Arc<DataDir>)) {
        loop {
            tokio::time::sleep(SAVE_EVERY).await;
            if let Err(error) = this.clone().save(folder.clone()).await {
                tracing::warn!(%error, "cannot save the registered replicas");
            }
        }
    }

    /// Returns whether the replica is new.
    pub fn renew(
        &self,
        agent: &str,
        url: &Url,
        length: Duration,
    ) -> Result<bool, RegistrationError> {
        self.with(agent, |replicas| {
            let is_new = !replicas.get(url).is_some_and(Lease::is_live);
            if is_new && replicas.values().filter(|it| it.is_live()).count() >= MAX_REPLICAS {
                return Err(RegistrationError::TooMany);
            }
            let lease = replicas.entry(url.clone()).or_insert_with(|| Lease::new(length));
            (lease.length, lease.renewed) = (length, Instant::now());
            Ok(is_new)
        })
    }

    /// From now on the replica gets no new task. Returns whether it was registered, and its turns.
    pub fn end(&self, agent: &str, url: &Url) -> (bool, TaskTracker) {
        self.with(agent, |replicas| {
            let lease = replicas.entry(url.clone()).or_insert_with(|| Lease::new(Duration::ZERO));
            let was_live = lease.is_live();
            lease.length = Duration::ZERO;
            (was_live, lease.turns.clone())
        })
    }

    pub fn list(&self) -> Vec<Registration> {
        let leases = self.leases.lock();
        let all = leases.iter().flat_map(|(agent, replicas)| {
            replicas.iter().map(|(url, lease)| Registration {
                agent: agent.clone(),
                card_url: url.clone(),
                lease_left: lease.left(),
                running: lease.turns.len(),
                problem: lease.problem.clone(),
            })
        });
        all.filter(|it| !it.lease_left.is_zero() || it.running > 0).collect()
    }

    pub(crate) fn live(&self, agent: &str) -> Vec<Url> {
        self.with(agent, |replicas| {
            replicas.iter().filter(|(_, it)| it.is_live()).map(|(url, _)| url.clone()).collect()
        })
    }

    /// Counts a turn of the replica's while the token lasts.
    pub(crate) fn hold(&self, agent: &str, url: &Url) -> TaskTrackerToken {
        self.with(agent, |replicas| {
            replicas.entry(url.clone()).or_insert_with(|| Lease::new(Duration::ZERO)).turns.token()
        })
    }

    pub(crate) fn standing(&self, agent: &str, url: &Url) -> Standing {
        match self.leases.lock().get(agent).and_then(|replicas| replicas.get(url)) {
            Some(lease) if lease.is_live() => Standing::Here,
            Some(lease) if !lease.length.is_zero() => Standing::Lapsed,
            _ => Standing::Left,
        }
    }

    pub(crate) fn note_problem(&self, agent: &str, url: &Url, problem: Option<String>) {
        self.with(agent, |replicas| replicas.get_mut(url).map(|it| it.problem = problem));
    }

    fn with<T>(&self, agent: &str, work: impl FnOnce(&mut BTreeMap<Url, Lease>) -> T) -> T {
        let mut leases = self.leases.lock();
        let replicas = leases.entry(agent.into()).or_default();
        replicas.retain(|_, it| it.is_live() || !it.turns.is_empty());
        work(replicas)
    }
}
