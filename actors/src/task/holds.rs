//! What a task holds of the node's bounded resources while it is active.

use std::time::Duration;

use a2a_mesh_proto::a2a::TaskState;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::machine::Machine;
use super::{Phase, Record};
use crate::admission::{Counted, Place, Ticket};
use crate::breaker::ReplicaId;
use crate::service::Core;

#[derive(Default)]
pub(super) struct Holds {
    /// At the home, among all of the agent's replicas.
    pub(super) room: Option<Place>,
    /// At the home: keeps a conversation's turns in order until an agent has them.
    pub(super) lane: Option<Ticket>,
    /// At the local agent.
    pub(super) place: Option<Place>,
    slot: Option<Ticket>,
    /// The saturation delay of the slot.
    delay: Duration,
    /// At the home: keeps the turns that found no replica in order, until a worker has them.
    pub(super) backlog: Option<Ticket>,
    /// Adds to the load of a remote replica.
    handed: Option<Counted<ReplicaId>>,
    /// Among the tasks that are watched through `auth-required`.
    watch: Option<Place>,
}

impl Holds {
    /// For a turn that has just been opened, or is found in the store.
    pub(super) fn take(&mut self, core: &Core, record: &Record) {
        let Record { agent, owner, context_id, .. } = record;
        if record.home == core.policy.node && !matches!(record.phase, Phase::Idle | Phase::Watching)
        {
            self.room.get_or_insert_with(|| core.rooms.add((agent.clone(), owner.clone())));
            if record.phase == Phase::Queued {
                self.lane.get_or_insert_with(|| {
                    core.lanes.join(owner, &format!("{agent} {context_id}"))
                });
            }
        }
        if let Phase::Running { .. } = record.phase {
            self.queue_up(core, record);
        }
    }

    /// A watch lasts for hours, and must not use up the actors that turns need.
    pub(super) fn may_watch(&mut self, core: &Core, record: &Record) -> bool {
        if self.watch.is_none() {
            self.watch = core.watches.try_add("", &record.owner, core.max_watches);
        }
        self.watch.is_some()
    }

    pub(super) fn has_lane(&self) -> bool {
        self.lane.as_ref().is_none_or(Ticket::is_called)
    }

    /// Turns wait together only if the same replicas would do for them.
    pub(super) fn join_backlog(&mut self, core: &Core, record: &Record) {
        let bound = record.worker.or(record.preferred.filter(|_| record.bound_until.is_some()));
        self.backlog.get_or_insert_with(|| {
            core.backlog.join(&record.owner, &format!("{} {bound:?}", record.agent))
        });
    }

    /// Joins the local agent's queue. Returns whether the turn may run at once. An agent that is
    /// no longer configured has no queue; running the turn reports its absence.
    pub(super) fn queue_up(&mut self, core: &Core, record: &Record) -> bool {
        if let (None, Some(agent)) = (&self.slot, core.agent(&record.agent)) {
            self.place.get_or_insert_with(|| agent.place(&record.owner));
            self.delay = agent.saturation_delay();
            self.slot = Some(agent.line.join(&record.owner, &record.context_id));
        }
        self.backlog = None;
        self.slot.as_ref().is_none_or(|slot| slot.is_called() && self.delay.is_zero())
    }

    /// Returns when it is the turn's turn, and whether it had to wait for that.
    pub(super) fn ready(&self) -> BoxFuture<'static, bool> {
        let ticket = self.slot.as_ref().or(self.backlog.as_ref()).or(self.lane.as_ref());
        let (called, delay) = (ticket.map(Ticket::called), self.delay);
        let must_wait = ticket.is_some_and(|it| !it.is_called());
        async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            futures::future::OptionFuture::from(called).await;
            must_wait
        }
        .boxed()
    }

    pub(super) fn pass_lane(&mut self, record: &Record) {
        if let Some((lane, worker)) = self.lane.take().zip(record.worker) {
            lane.pass_on(worker);
        }
    }

    /// Lets go of what the task's phase does not need.
    pub(super) fn adjust(&mut self, core: &Core, machine: &Machine, is_retry: bool) {
        let record = machine.record();
        if machine.view().state() != TaskState::Submitted {
            self.pass_lane(record);
        }
        match (record.phase, record.worker) {
            (Phase::Idle, _) => *self = Self::default(),
            (Phase::Watching, _) => *self = Self { watch: self.watch.take(), ..Self::default() },
            (Phase::Handed { .. }, Some(worker)) => {
                self.place = None;
                self.handed.get_or_insert_with(|| {
                    core.handed.add(ReplicaId(record.agent.clone(), worker))
                });
            }
            _ if is_retry => {
                *self = Self { room: self.room.take(), lane: self.lane.take(), ..Self::default() }
            }
            _ => {}
        }
    }
}
