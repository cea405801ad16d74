//! Which replicas a pool has now, and how they are.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_client::{Client, ClientSettings};
use a2a_mesh_proto::a2a::AgentCard;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::PoolSettings;
use super::replica::{Condition, Place, Replica};
use crate::Registrations;
use crate::a2a::A2a;

const LOOKUP_WAIT: Duration = Duration::from_secs(5);
/// A slower check goes on by itself, so that one dead replica does not hide the others.
const CHECK_WAIT: Duration = Duration::from_millis(500);
pub(super) const VACANT: &str = "no replica is registered";

pub(super) struct Members {
    pub(super) source: PoolSettings,
    /// Each replica's client is a copy of these, and its backend one of the next.
    pub(super) client: ClientSettings,
    pub(super) backend: A2a,
    pub(super) probe_interval: Duration,
    pub(super) registrations: Arc<Registrations>,
    /// The last that the name had.
    pub(super) addresses: Mutex<Vec<IpAddr>>,
    pub(super) replicas: Mutex<BTreeMap<Place, Arc<Replica>>>,
}

/// Counts a turn as one of a replica's while it lasts.
pub(super) struct Hold {
    _tokens: (TaskTrackerToken, Option<TaskTrackerToken>),
    pub(super) has_left: bool,
}

impl Members {
    pub(super) fn current(&self) -> Vec<Arc<Replica>> {
        let mut replicas = self.replicas.lock();
        let mut known = std::mem::take(&mut *replicas);
        for place in self.places() {
            let replica = known.remove(&place).or_else(|| self.connect(place.clone()).ok());
            replicas.extend(replica.map(|it| (place, it)));
        }
        replicas.values().cloned().collect()
    }

    fn places(&self) -> Vec<Place> {
        match self.source {
            PoolSettings::Registered => {
                self.registrations.live(&self.backend.name).into_iter().map(Place::Url).collect()
            }
            _ => self.addresses.lock().iter().copied().map(Place::Address).collect(),
        }
    }

    pub(super) fn is_vacant(&self) -> bool {
        matches!(self.source, PoolSettings::Registered) && self.places().is_empty()
    }

    /// The one at `place`, even if it has left.
    pub(super) fn at(&self, place: Place) -> Result<Arc<Replica>, String> {
        let known = self.replicas.lock().get(&place).cloned();
        known.map_or_else(|| self.connect(place), Ok)
    }

    fn connect(&self, place: Place) -> Result<Arc<Replica>, String> {
        let settings = match (&place, &self.source) {
            (Place::Url(url), PoolSettings::Registered) => {
                ClientSettings { url: url.clone(), ..self.client.clone() }
            }
            (Place::Address(address), PoolSettings::EachAddress(_)) => {
                ClientSettings { address: Some(*address), ..self.client.clone() }
            }
            _ => return Err("the agent's replicas are now found in another way".into()),
        };
        let client = Client::new(settings).map_err(|error| error.to_string())?;
        Ok(Replica::new(place, A2a { client, ..self.backend.clone() }).into())
    }

    pub(super) fn hold(&self, replica: &Replica) -> Hold {
        let (lease, is_here) = match &replica.place {
            Place::Url(url) => {
                let (token, is_live) = self.registrations.hold(&self.backend.name, url);
                (Some(token), is_live)
            }
            Place::Address(address) => (None, self.addresses.lock().contains(address)),
        };
        Hold { _tokens: (replica.turns.token(), lease), has_left: !is_here }
    }

    /// For a turn that comes before the first probe.
    pub(super) async fn find(&self) -> Result<(), String> {
        let is_known = !self.addresses.lock().is_empty();
        if is_known { Ok(()) } else { self.resolve().await }
    }

    /// A lookup that fails leaves the addresses as they were: DNS may be down while they are well.
    async fn resolve(&self) -> Result<(), String> {
        let PoolSettings::EachAddress(url) = &self.source else { return Ok(()) };
        let name = url.domain().unwrap_or_default();
        let found = timeout(LOOKUP_WAIT, tokio::net::lookup_host((name, 0))).await;
        let found = found.map_err(std::io::Error::from).flatten();
        let found = found.map_err(|error| format!("cannot look up {name}: {error}"))?;
        *self.addresses.lock() = found.map(|it| it.ip()).collect();
        Ok(())
    }

    /// The card of the first that is well.
    pub(super) async fn probe(&self) -> Result<AgentCard, String> {
        let mut problem = self.resolve().await.err();
        let replicas = self.current();
        let due = replicas.iter().filter(|it| it.begin_check(self.probe_interval)).cloned();
        let checks = due.map(|replica| {
            let registrations = self.registrations.clone();
            tokio::spawn(async move {
                let problem = replica.check().await;
                if let Place::Url(url) = &replica.place {
                    registrations.note_problem(&replica.backend.name, url, problem);
                }
            })
        });
        let _ = timeout(CHECK_WAIT, futures::future::join_all(checks)).await;
        for replica in &replicas {
            match replica.condition() {
                Condition::Well(card) => return Ok((*card).clone()),
                Condition::Down { problem: why, .. } => _ = problem.get_or_insert(why),
                Condition::Unchecked => {}
            }
        }
        let waiting = if replicas.is_empty() { VACANT } else { "no replica has answered yet" };
        Err(problem.unwrap_or_else(|| waiting.into()))
    }
}
