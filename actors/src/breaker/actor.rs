//! The actor that keeps one replica's [`Breaker`].
//!
//! Owner: the supervisor in [`Breakers`], which spawns it at the replica's first outcome. It leaves
//! when the replica is no longer known, or its node has come back from the dead.
//! State: its entry in a table. It is the only writer of that entry, and requests read it directly.
//! Bounds: a message for each turn that ends, handled without waiting.
//! After a crash: the entry stands, less the outcomes that came meanwhile.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use a2a_mesh_proto::NodeId;
use parking_lot::RwLock;
use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::{Breaker, BreakerSettings, Health, Outcome};
use crate::clock;
use crate::supervisor::{Child, Registration, Supervisor};

/// Past this, further replicas count as healthy.
const MAX_BREAKERS: usize = 16_384;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReplicaId {
    pub(crate) agent: String,
    pub(crate) node: NodeId,
}

impl ReplicaId {
    pub(crate) fn new(agent: &str, node: NodeId) -> Self {
        Self { agent: agent.to_owned(), node }
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.agent, self.node)
    }
}

pub(crate) struct Breakers {
    shared: BreakerActor,
    actors: Supervisor<BreakerActor>,
}

impl Breakers {
    pub(crate) async fn start(settings: BreakerSettings) -> Result<Self, ractor::SpawnErr> {
        let shared = BreakerActor { settings, table: Arc::default() };
        Ok(Self { actors: Supervisor::start(shared.clone(), MAX_BREAKERS).await?, shared })
    }

    pub(crate) fn health(&self, replica: &ReplicaId) -> Health {
        let breaker = self.shared.table.read().get(replica).copied().unwrap_or_default();
        breaker.health(&self.shared.settings, clock::now())
    }

    pub(crate) fn all(&self) -> Vec<Health> {
        let settings = &self.shared.settings;
        let now = clock::now();
        self.shared.table.read().values().map(|breaker| breaker.health(settings, now)).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.actors.len()
    }

    pub(crate) fn record(&self, replica: &ReplicaId, outcome: Outcome) {
        let _ = self.actors.tell(replica, Message::Outcome(outcome));
    }

    pub(crate) fn retain(&self, is_known: impl Fn(&ReplicaId) -> bool) {
        self.actors
            .keys()
            .iter()
            .filter(|it| !is_known(it))
            .for_each(|it| _ = self.actors.tell(it, Message::Leave));
    }
}

#[derive(Clone)]
struct BreakerActor {
    settings: BreakerSettings,
    table: Arc<RwLock<BTreeMap<ReplicaId, Breaker>>>,
}

enum Message {
    Outcome(Outcome),
    Leave,
    Restarted,
}

impl Child for BreakerActor {
    type Key = ReplicaId;

    fn kind(_: &Self::Key) -> &'static str {
        "breaker"
    }

    fn restarted(_: u32) -> Message {
        Message::Restarted
    }
}

impl Actor for BreakerActor {
    type Msg = Message;
    type State = Registration<Self>;
    type Arguments = Registration<Self>;

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        registration: Registration<Self>,
    ) -> Result<Registration<Self>, ActorProcessingErr> {
        Ok(registration)
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        registration: &mut Registration<Self>,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Outcome(outcome) => {
                let mut breaker =
                    self.table.read().get(&registration.key).copied().unwrap_or_default();
                let now = clock::now();
                let before = breaker.health(&self.settings, now).state;
                breaker.record(outcome, &self.settings, now);
                self.table.write().insert(registration.key.clone(), breaker);
                let after = breaker.health(&self.settings, now).state;
                if after != before {
                    tracing::info!(replica = %registration.key, "breaker is {}", after.name());
                }
            }
            Message::Leave => {
                self.table.write().remove(&registration.key);
                registration.leave(&myself);
            }
            Message::Restarted => {}
        }
        Ok(())
    }
}
