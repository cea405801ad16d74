//! Which replicas a pool has now, and how they are.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_client::{Client, ClientSettings};
use a2a_mesh_proto::a2a::AgentCard;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::replica::{Condition, Place, Replica};
use crate::Registrations;
use crate::a2a::A2a;
use crate::registrations::Standing;
use crate::settings::PoolSettings;

const LOOKUP_WAIT: Duration = Duration::from_secs(5);
/// While lookups fail. The system does not tell a name that has gone from DNS that is down, and an
/// address that has gone may soon be another program's.
const ADDRESSES_STAND: Duration = Duration::from_secs(5);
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
    /// The last that the name had, and when.
    pub(super) addresses: Mutex<Option<(Vec<IpAddr>, Instant)>>,
    pub(super) replicas: Mutex<BTreeMap<Place, Arc<Replica>>>,
}

/// Counts a turn as one of a replica's while it lasts.
pub(super) type Hold = (TaskTrackerToken, Option<TaskTrackerToken>);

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
            _ => self.addresses().into_iter().map(Place::Address).collect(),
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

    /// Ask for the replica's standing after this, so that it cannot leave unseen in between.
    pub(super) fn hold(&self, replica: &Replica) -> Hold {
        let lease = match &replica.place {
            Place::Url(url) => Some(self.registrations.hold(&self.backend.name, url)),
            Place::Address(_) => None,
        };
        (replica.turns.token(), lease)
    }

    pub(super) fn standing(&self, replica: &Replica) -> Standing {
        match &replica.place {
            Place::Url(url) => self.registrations.standing(&self.backend.name, url),
            Place::Address(address) if self.addresses().contains(address) => Standing::Here,
            Place::Address(_) => Standing::Left,
        }
    }

    fn addresses(&self) -> Vec<IpAddr> {
        self.addresses.lock().as_ref().map(|(all, _)| all.clone()).unwrap_or_default()
    }

    /// For a turn that comes before the first probe.
    pub(super) async fn find(&self) -> Result<(), String> {
        let is_known = self.addresses.lock().is_some();
        if is_known { Ok(()) } else { self.resolve().await }
    }

    async fn resolve(&self) -> Result<(), String> {
        let PoolSettings::EachAddress(url) = &self.source else { return Ok(()) };
        let name = url.domain().unwrap_or_default();
        let found = timeout(LOOKUP_WAIT, tokio::net::lookup_host((name, 0))).await;
        let addresses = &mut *self.addresses.lock();
        let found = found.map_err(std::io::Error::from).flatten().map_err(|error| {
            addresses.take_if(|(_, seen)| seen.elapsed() > ADDRESSES_STAND);
            format!("cannot look up {name}: {error}")
        })?;
        // A pod with an address of each family is one replica.
        let (v4, v6): (Vec<_>, _) = found.map(|it| it.ip()).partition(IpAddr::is_ipv4);
        *addresses = Some((if v4.is_empty() { v6 } else { v4 }, Instant::now()));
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
