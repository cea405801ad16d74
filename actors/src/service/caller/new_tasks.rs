//! A send that names no task: is it a repeat, which agent gets it, and is it within the limits?

use std::sync::Arc;

use a2a_mesh_proto::a2a::SendRequest;
use a2a_mesh_proto::{Error, ErrorKind, NodeId, Setting, TaskId};
use jiff::Timestamp;

use crate::admission::{self, Admission, Permit};
use crate::budgets::{Budgets, Charge};
use crate::catalog::{Catalog, Index};
use crate::locate::Key;
use crate::lookup::Lookup;
use crate::peer::Directory;
use crate::placement::Placement;
use crate::service::call::{Call, content_digest, retry_key};
use crate::service::local::Admitted;
use crate::store::{Content, Entry, Record, Store, Subject};
use crate::task::machine::{Claimed, NewTask};
use crate::{chain, clock, entropy, settings};

pub(crate) struct NewTasks {
    pub(crate) node: NodeId,
    pub(crate) max_hops: usize,
    pub(crate) settings: settings::Tasks,
    /// When this node started.
    pub(crate) started: Timestamp,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) placement: Arc<Placement>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) lookup: Lookup,
    pub(crate) budgets: Arc<Budgets>,
}

pub(super) enum Verdict {
    /// With what it has been charged to budgets.
    New(Box<Admitted>, Option<Charge>),
    /// An earlier send has made this task.
    Repeat(TaskId),
    /// An earlier send with the key may have made a task, and its home cannot be asked.
    Claimed(Box<Entry>),
}

/// A key that only a shared store's refusal of its task can show to be taken.
pub(super) struct UncheckedKey {
    key: String,
    digest: String,
}

impl NewTasks {
    /// Stores no task, so a send that it refuses can be made again with its key.
    pub(super) async fn admit(&self, call: &Call, send: &SendRequest) -> Result<Verdict, Error> {
        self.admission.check_not_draining()?;
        let began = clock::now();
        let owner = &call.caller;
        let key = retry_key(call, send);
        let context_id = &send.message.context_id;
        let mut locks = Vec::new();
        if let Some(key) = &key {
            locks.push(self.admission.lock_new_task(owner, key).await);
            // A shared store is asked only after a refusal, which saves most sends a round trip.
            if self.lookup.keepers().is_some()
                && let Some(first) = self.stored_claim(owner, key).await?
            {
                return self.repeat(call, send, first);
            }
        }
        if !context_id.is_empty() {
            locks.push(self.admission.lock_new_task(owner, &format!("context {context_id}")).await);
        }
        // A key from the header holds across the mesh, and one from the message at this node only.
        let shared_key = key.as_ref().filter(|_| call.idempotency_key.is_some());
        let prepared = match self.lookup.lease().filter(|_| shared_key.is_some()) {
            Some(lease) if let Err(refusal) = lease.check_no_outsiders("Idempotency-Key") => {
                Err(refusal)
            }
            _ => self.prepare(call, send).await,
        };
        // A repeat gets its task, even where a new one would be refused.
        let (mut task, hint, permit) = match (prepared, &self.lookup) {
            (Ok(prepared), _) => prepared,
            (Err(refusal), Lookup::Keepers(locator)) if let Some(key) = shared_key => {
                return match locator.find_key(Subject::key(owner, key)).await? {
                    Key::Free(()) => Err(refusal),
                    Key::Taken(first) => self.repeat(call, send, first),
                    Key::Claimed(first) => Ok(Verdict::Claimed(first.into())),
                };
            }
            (Err(refusal), Lookup::Shared(_)) if let Some(key) = &key => {
                return self.repeat(
                    call,
                    send,
                    self.stored_claim(owner, key).await?.ok_or(refusal)?,
                );
            }
            (Err(refusal), _) => return Err(refusal),
        };
        let record = &mut task.record;
        record.content = shared_key
            .map(|_| Content { target: call.target.tenant(), digest: content_digest(send) });
        record.key = key;
        let mut claim = None;
        if let Some(locator) = self.lookup.keepers().filter(|_| record.content.is_some())
            && let Some(entry) = Entry::claim(record)
        {
            match Box::pin(locator.claim(entry, || self.mint(hint, &record.agent))).await? {
                Key::Free(won) => {
                    record.id = won.task.clone();
                    task.claimed =
                        Some(if won.is_alone() { Claimed::Alone } else { Claimed::AtKeepers });
                    claim = Some(won);
                }
                Key::Taken(first) => return self.repeat(call, send, first),
                Key::Claimed(first) => return Ok(Verdict::Claimed(first.into())),
            }
        }
        if context_id.is_empty() {
            record.context_id = Record::minted_context(&record.id);
        }
        let charge = match self.budgets.charge(call.who(), &record.id).await {
            Ok(charge) => charge,
            Err(refusal) => {
                let Some(key) = self.unchecked_key(record) else { return Err(refusal) };
                return Box::pin(self.first_with(call, key, refusal)).await.map(Verdict::Repeat);
            }
        };
        self.admission.earn_retry();
        Ok(Verdict::New(Admitted { task, permit, locks, claim, began }.into(), charge))
    }

    fn repeat(&self, call: &Call, send: &SendRequest, first: Entry) -> Result<Verdict, Error> {
        check_same(&self.placement, call, || content_digest(send), &first)
            .map(|()| Verdict::Repeat(first.task))
    }

    async fn stored_claim(&self, owner: &str, key: &str) -> Result<Option<Entry>, Error> {
        Ok(self.store.find(owner.into(), key.into()).await?.as_ref().and_then(Entry::claim))
    }

    pub(super) fn unchecked_key(&self, record: &Record) -> Option<UncheckedKey> {
        let key = self.lookup.lease().and(record.key.as_ref())?.clone();
        Some(UncheckedKey { key, digest: record.content.clone().unwrap_or_default().digest })
    }

    /// The task that a send is a repeat of, or else the `refusal` that the send has had.
    pub(super) async fn first_with(
        &self,
        call: &Call,
        UncheckedKey { key, digest }: UncheckedKey,
        refusal: Error,
    ) -> Result<TaskId, Error> {
        let first = self.stored_claim(&call.caller, &key).await.ok().flatten().ok_or(refusal)?;
        check_same(&self.placement, call, || digest, &first).map(|()| first.task)
    }

    /// A task that is within the limits, and the replica that its id names.
    async fn prepare(
        &self,
        call: &Call,
        send: &SendRequest,
    ) -> Result<(NewTask, NodeId, Permit), Error> {
        let (task, hint) = self.place(call, send).await?;
        let index = self.catalog.index();
        let chain = chain::of([&send.metadata, &send.message.metadata]);
        check_chain(&index, &task.record.agent, &chain, self.max_hops)?;
        index.extensions(&task.record.agent, &call.extensions)?;
        let permit = self.acquire_permit(&task.record)?;
        Ok((task, hint, permit))
    }

    pub(super) fn mint(&self, worker: NodeId, agent: &str) -> TaskId {
        TaskId::mint(self.node, worker, agent, clock::time_of_day(clock::now()), entropy::draw())
    }

    /// Refuses a task for which this node knows every queue to be full.
    fn acquire_permit(&self, task: &Record) -> Result<Permit, Error> {
        let Record { agent: name, owner, .. } = task;
        // Other homes fill the local agent's queue too, which counts if the turn can go nowhere else.
        let is_bound_here = task.bound_until.is_some() && task.preferred == Some(self.node);
        let has_no_choice =
            is_bound_here || self.catalog.index().count(name, task.who()).available == 1;
        let local = self
            .catalog
            .agent(name)
            .filter(|it| has_no_choice && it.is_available() && it.allows(task.who()));
        let permit =
            self.admission.try_admit(name, owner, self.placement.turn_limit(name, task.who()));
        let permit = permit.filter(|_| local.is_none_or(|agent| agent.try_admit(owner).is_some()));
        permit.ok_or_else(|| {
            admission::refuse(
                Setting::MaxQueued,
                format_args!("the queue of agent {name} is full (max_queued)"),
            )
        })
    }
}

/// Refuses a send that has the key of `first`, and is no repeat of it.
pub(super) fn check_same(
    placement: &Placement,
    call: &Call,
    own_digest: impl FnOnce() -> String,
    first: &Entry,
) -> Result<(), Error> {
    let Content { target, digest } = &first.content;
    // A key from the message is a digest of both. Format 1 has kept neither.
    let difference = if digest.is_empty() {
        return Ok(());
    } else if *target != call.target.tenant()
        && !placement.reachable(call.who(), &call.target).contains(&first.agent)
    {
        "agent"
    } else if *digest != own_digest() {
        "message"
    } else {
        return Ok(());
    };
    Err(ErrorKind::Conflict.because(format_args!(
        "this Idempotency-Key was used for another {difference}, in task {}; use a new key",
        first.task
    )))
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
    } else if chain.iter().any(|link| link.starts_with(agent))
        && index.named(agent).any(|it| chain.contains(&chain::link(agent, it.node)))
    {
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
