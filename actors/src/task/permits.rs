//! The permits that a task holds while it is active. Each goes when the task's phase no longer needs it.

use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::TaskState;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};

use super::Environment;
use super::machine::Machine;
use crate::admission::Permit;
use crate::breaker::ReplicaId;
use crate::placement::HandedTurn;
use crate::store::{Phase, Record};

#[derive(Default)]
pub(super) struct Permits {
    /// At the home: counts among the turns of all of the agent's replicas.
    pub(super) home: Option<Permit>,
    /// At the home: keeps a conversation's turns in order until an agent has them.
    pub(super) conversation: Option<Permit>,
    /// At the home: keeps the turns that found no replica in order, until a worker has them.
    pub(super) backlog: Option<Permit>,
    /// At the worker: counts among the local agent's turns, and later waits in its queue.
    pub(super) agent: Option<Permit>,
    /// Added to the wait in that queue.
    saturation_delay: Duration,
    handed: Option<HandedTurn>,
    /// Among the tasks that are watched through `auth-required`.
    watch: Option<Permit>,
}

impl Permits {
    /// For a turn that has just been opened, or is found in the store.
    pub(super) fn acquire(&mut self, env: &Environment, record: &Record) {
        let Record { agent, owner, context_id, .. } = record;
        if record.home == env.policy.node && !matches!(record.phase, Phase::Idle | Phase::Watching)
        {
            self.home.get_or_insert_with(|| env.admission.readmit(agent, owner));
            if record.phase == Phase::Queued {
                self.conversation.get_or_insert_with(|| {
                    env.admission.join_conversation(owner, agent, context_id)
                });
            }
        }
        if let Phase::Running { .. } = record.phase {
            self.join_agent_queue(env, record);
        }
    }

    pub(super) fn may_watch(&mut self, env: &Environment, record: &Record) -> bool {
        if self.watch.is_none() {
            self.watch = env.admission.try_watch(&record.owner);
        }
        self.watch.is_some()
    }

    pub(super) fn is_first_in_conversation(&self) -> bool {
        !self.conversation.as_ref().is_some_and(Permit::is_waiting)
    }

    pub(super) fn join_backlog(&mut self, env: &Environment, record: &Record) {
        let bound = record.worker.or(record.preferred.filter(|_| record.bound_until.is_some()));
        self.backlog
            .get_or_insert_with(|| env.admission.join_backlog(&record.owner, &record.agent, bound));
    }

    /// The local replica needs no offer, so it stays among `replicas` only if it admits the turn now.
    pub(super) fn try_local_replica(
        &mut self,
        env: &Environment,
        record: &Record,
        replicas: &mut Vec<NodeId>,
    ) {
        let here = env.policy.node;
        let local = env.catalog.agent(&record.agent).filter(|_| replicas.contains(&here));
        let held = self.agent.take();
        self.agent = local.and_then(|agent| held.or_else(|| agent.try_admit(&record.owner)));
        replicas.retain(|node| *node != here || self.agent.is_some());
    }

    /// Returns whether the turn may run at once. An agent that is no longer configured has no
    /// queue; running the turn reports its absence.
    pub(super) fn join_agent_queue(&mut self, env: &Environment, record: &Record) -> bool {
        if self.in_agent_queue().is_none()
            && let Some(agent) = env.catalog.agent(&record.agent)
        {
            self.saturation_delay = agent.saturation_delay();
            self.agent = Some(agent.turns.enqueue_task(
                &record.owner,
                &record.context_id,
                Some(record.id.clone()),
            ));
        }
        self.backlog = None;
        self.in_agent_queue().is_none_or(|it| !it.is_waiting() && self.saturation_delay.is_zero())
    }

    fn in_agent_queue(&self) -> Option<&Permit> {
        self.agent.as_ref().filter(|permit| permit.is_queued())
    }

    /// Returns when the turn may go on, and whether it had to wait in a queue for that.
    pub(super) fn ready(&self) -> BoxFuture<'static, bool> {
        let permit = self.in_agent_queue().or(self.backlog.as_ref()).or(self.conversation.as_ref());
        let must_wait = permit.is_some_and(Permit::is_waiting);
        let ready = OptionFuture::from(permit.map(Permit::ready));
        let delay = self.saturation_delay;
        async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
            ready.await;
            must_wait
        }
        .boxed()
    }

    /// Lets the conversation's next turn go on, to the same worker.
    pub(super) fn release_conversation(&mut self, record: &Record) {
        if let Some((permit, worker)) = self.conversation.take().zip(record.worker) {
            permit.tell_next(worker);
        }
    }

    /// Lets go of what the task's phase does not need.
    pub(super) fn adjust(&mut self, env: &Environment, machine: &Machine, is_retry: bool) {
        let record = machine.record();
        if machine.view().state() != TaskState::Submitted {
            self.release_conversation(record);
        }
        match (record.phase, record.worker) {
            (Phase::Idle, _) => *self = Self::default(),
            (Phase::Watching, _) => *self = Self { watch: self.watch.take(), ..Self::default() },
            (Phase::Handed { .. }, Some(worker)) => {
                self.agent = None;
                self.handed.get_or_insert_with(|| {
                    env.placement.load.add(ReplicaId::new(&record.agent, worker))
                });
            }
            _ if is_retry => {
                *self = Self {
                    home: self.home.take(),
                    conversation: self.conversation.take(),
                    ..Self::default()
                }
            }
            _ => {}
        }
    }
}
