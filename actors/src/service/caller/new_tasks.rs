//! A send that names no task: is it a repeat, which agent gets it, and is it within the limits?

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::SendRequest;
use a2a_mesh_proto::{Error, ErrorKind, NodeId, Setting, TaskId};
use jiff::Timestamp;

use crate::admission::{self, Admission, Permit};
use crate::catalog::{Catalog, Index};
use crate::clock::{self, TimeExt};
use crate::locate::Locator;
use crate::peer::Directory;
use crate::placement::{Choice, Placement};
use crate::service::call::{Call, retry_key};
use crate::service::local::Admitted;
use crate::store::{Lookup, Store, conversation};
use crate::task::machine::NewTask;
use crate::webhooks::Webhooks;
use crate::{chain, entropy};

pub(crate) struct NewTasks {
    pub(crate) node: NodeId,
    pub(crate) max_hops: usize,
    pub(crate) input_wait: Duration,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) webhooks: Arc<dyn Webhooks>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) placement: Arc<Placement>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) locator: Arc<Locator>,
}

pub(super) enum Verdict {
    New(Box<Admitted>),
    /// An earlier send has made this task.
    Repeat(TaskId),
    /// Another node got the same `Idempotency-Key` at the same moment, and is making this task.
    LostRace(TaskId),
}

impl NewTasks {
    /// Writes nothing, so a send that it refuses leaves no trace.
    pub(super) async fn admit(&self, call: &Call, send: &SendRequest) -> Result<Verdict, Error> {
        self.admission.check_not_draining()?;
        let owner = &call.caller;
        let key = retry_key(call, send);
        let context_id = &send.message.context_id;
        let mut locks = Vec::new();
        if let Some(key) = &key {
            locks.push(self.admission.lock_new_task(owner, key).await);
        }
        if !context_id.is_empty() {
            locks.push(self.admission.lock_new_task(owner, &format!("context {context_id}")).await);
        }
        // A key from the header holds across the mesh, and one from the message at this node only.
        let shared_key = key.as_ref().filter(|_| call.idempotency_key.is_some());
        let first = match (&key, shared_key) {
            (_, Some(key)) => {
                let agents = self.placement.reachable(owner, &call.target);
                self.locator.find_key(owner, key, &agents).await?
            }
            (Some(key), _) => {
                self.store.find(owner.clone(), Lookup::Key(key.clone())).await?.map(|it| it.id)
            }
            _ => None,
        };
        if let Some(first) = first {
            return Ok(Verdict::Repeat(first));
        }

        let task = NewTask { key: key.clone(), ..self.place(call, send).await? };
        let index = self.catalog.index();
        let chain = chain::of([&send.metadata, &send.message.metadata]);
        check_chain(&index, &task.agent, &chain, self.max_hops)?;
        index.extensions(&task.agent, &call.extensions)?;
        if let (Some(_), Some(push)) = (shared_key, &send.configuration.push) {
            // Before the claim, which a refused send would leave standing for a while.
            self.webhooks.check(&push.url).await?;
        }
        let permit = self.acquire_permit(&task)?;
        if let Some(key) = shared_key {
            let winner = self.locator.claim(owner, key, &task.id).await;
            if winner != task.id {
                return Ok(Verdict::LostRace(winner));
            }
        }
        self.admission.earn_retry();
        Ok(Verdict::New(Admitted { task, permit, locks }.into()))
    }

    /// Picks the agent, and for a context that its caller chose, the replica.
    async fn place(&self, call: &Call, send: &SendRequest) -> Result<NewTask, Error> {
        let owner = &call.caller;
        let context_id = &send.message.context_id;
        let mut earlier = None;
        if !context_id.is_empty() {
            let agents = self.placement.reachable(owner, &call.target);
            earlier = self.locator.find_conversation(owner, context_id, agents).await?;
        }
        let id = TaskId::mint(self.node, clock::time_of_day(clock::now()), entropy::draw());
        let conversation =
            conversation(owner, if context_id.is_empty() { id.as_str() } else { context_id });
        let (agent, holder) = match earlier {
            Some(earlier) => earlier,
            None => (self.placement.choose_agent(owner, &call.target, send, &conversation)?, None),
        };
        let choice = Choice {
            conversation: &conversation,
            is_shared: true,
            preferred: None,
            entropy: entropy::draw(),
        };
        let preferred = match holder {
            None if !context_id.is_empty() => {
                self.placement.order_replicas(&agent, owner, choice).first().copied()
            }
            holder => holder,
        };
        let sticky_wait = self.placement.routing().sticky_wait;
        Ok(NewTask {
            id,
            owner: owner.clone(),
            context_id: context_id.clone(),
            input_wait: self.input_wait,
            key: None,
            is_idempotent: self.catalog.index().named(&agent).all(|it| it.record().idempotent),
            preferred,
            bound_until: holder.map(|node| self.last_seen(node).plus(sticky_wait)),
            agent,
        })
    }

    fn last_seen(&self, node: NodeId) -> Timestamp {
        let now = clock::now();
        let unknown = if node == self.node { now } else { Timestamp::UNIX_EPOCH };
        self.directory.membership().get(node).map_or(unknown, |member| member.last_seen(now))
    }

    /// Refuses a task for which this node knows every queue to be full.
    fn acquire_permit(&self, task: &NewTask) -> Result<Permit, Error> {
        let NewTask { agent: name, owner, .. } = task;
        let replicas = self.placement.capacities(name, owner);
        // Other homes fill the local agent's queue too, which counts if the turn can go nowhere else.
        let is_bound_here = task.bound_until.is_some() && task.preferred == Some(self.node);
        let has_no_choice =
            is_bound_here || replicas.iter().filter(|it| it.is_available).count() == 1;
        let local = self
            .catalog
            .agent(name)
            .filter(|it| has_no_choice && it.is_available() && it.allows(owner));
        let permit = self.admission.try_admit(name, owner, &replicas);
        let permit = permit.filter(|_| local.is_none_or(|agent| agent.try_admit(owner).is_some()));
        permit.ok_or_else(|| {
            admission::refuse(
                Setting::MaxQueued,
                format_args!("the queue of agent {name} is full (max_queued)"),
            )
        })
    }
}

/// Refuses a request that has been delegated too often, or would come back to an agent in its `chain`.
fn check_chain(index: &Index, agent: &str, chain: &[String], max_hops: usize) -> Result<(), Error> {
    let hops = chain.len();
    if hops == 0 {
        Ok(())
    } else if hops >= max_hops {
        Err(Setting::MaxHops.refuses(format_args!(
            "the request has been through {hops} agents, and limits.max_hops is {max_hops}"
        )))
    } else if index.named(agent).any(|it| chain.contains(&chain::link(agent, it.node))) {
        Err(ErrorKind::DelegationLoop.because(format_args!(
            "the request comes from agent {agent}, and may not be delegated back to it"
        )))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::examples::{index, node, offer};

    #[test]
    fn a_chain_is_refused_when_it_is_too_long_or_has_a_replica_of_the_agent() {
        let index = index(&[], [(1, vec![offer("coder")])]);
        let refusal = |links: &[(&str, u8)]| {
            let chain: Vec<_> =
                links.iter().map(|(agent, at)| chain::link(agent, node(*at))).collect();
            check_chain(&index, "coder", &chain, 2).err().map(|error| (error.kind, error.setting))
        };
        assert_eq!(refusal(&[("coder", 9)]), None, "an agent of another mesh");
        assert_eq!(refusal(&[("coder", 1)]), Some((ErrorKind::DelegationLoop, None)));
        assert_eq!(
            refusal(&[("a", 1), ("b", 1)]),
            Some((ErrorKind::DelegationLoop, Some(Setting::MaxHops)))
        );
    }
}
