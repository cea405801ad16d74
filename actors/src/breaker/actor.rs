//! The actor that keeps one replica's [`Breaker`].
//!
//! Owner: the supervisor in [`Breakers`], which spawns it at the replica's first outcome. It leaves
//! when the replica is no longer known, or its node has come back from the dead.
//! State: none of its own. It is the only writer of its entry, which requests read directly.
//! Bounds: a message for each turn that ends, handled without waiting.
//! After a crash: the entry stands, less the outcomes that came meanwhile.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use a2a_mesh_proto::NodeId;
use parking_lot::RwLock;
use ractor::{Actor, ActorProcessingErr, ActorRef};

use super::{Breaker, BreakerSettings, Gate, Outcome};
use crate::ambient;
use crate::supervisor::{Child, Seat, Supervisor};

/// Past this, further replicas count as healthy.
const MAX_BREAKERS: usize = 16_384;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ReplicaId(pub(crate) String, pub(crate) NodeId);

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.0, self.1)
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

    pub(crate) fn gate(&self, replica: &ReplicaId) -> Gate {
        let breaker = self.shared.table.read().get(replica).copied().unwrap_or_default();
        breaker.gate(&self.shared.settings, ambient::now())
    }

    pub(crate) fn gates(&self) -> Vec<Gate> {
        let (settings, now) = (&self.shared.settings, ambient::now());
        self.shared.table.read().values().map(|breaker| breaker.gate(settings, now)).collect()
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
    Poison,
}

impl Child for BreakerActor {
    type Key = ReplicaId;
    const KIND: &'static str = "breaker";

    fn restarted(_: u32) -> Message {
        Message::Restarted
    }

    fn poison() -> Message {
        Message::Poison
    }
}

impl Actor for BreakerActor {
    type Msg = Message;
    type State = Seat<Self>;
    type Arguments = Seat<Self>;

    async fn pre_start(
        &self,
        _: ActorRef<Message>,
        seat: Seat<Self>,
    ) -> Result<Seat<Self>, ActorProcessingErr> {
        Ok(seat)
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        seat: &mut Seat<Self>,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Outcome(outcome) => {
                let (mut breaker, now) =
                    (self.table.read().get(&seat.key).copied().unwrap_or_default(), ambient::now());
                let before = breaker.gate(&self.settings, now).phase;
                breaker.record(outcome, &self.settings, now);
                self.table.write().insert(seat.key.clone(), breaker);
                let after = breaker.gate(&self.settings, now).phase;
                if after != before {
                    tracing::info!(replica = %seat.key, "breaker is {}", after.name());
                }
            }
            Message::Leave => {
                self.table.write().remove(&seat.key);
                seat.leave(&myself);
            }
            Message::Restarted => {}
            Message::Poison => return Err("the breaker's helper panicked".into()),
        }
        Ok(())
    }
}
