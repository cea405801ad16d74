//! Which agent and replica a new task is meant for: those of its conversation, if it has one.

use std::time::Duration;

use a2a_mesh_proto::a2a::SendRequest;
use a2a_mesh_proto::{Error, NodeId};
use jiff::Timestamp;

use super::NewTasks;
use crate::catalog::{Replica, Target};
use crate::clock::{self, TimeExt};
use crate::entropy;
use crate::lease::Lease;
use crate::lookup::Lookup;
use crate::placement::Choice;
use crate::service::call::Call;
use crate::store::{Entry, Placed, Record, Subject, conversation};
use crate::task::machine::NewTask;

/// Where a conversation has been.
struct Earlier {
    agent: String,
    placed: Placed,
    /// Its entry is to be written again, since it is old or another agent's is later.
    is_stale: bool,
}

impl NewTasks {
    /// Returns the task, and the replica that its id names. A minted context is left to the caller.
    pub(super) async fn place(
        &self,
        call: &Call,
        send: &SendRequest,
    ) -> Result<(NewTask, NodeId), Error> {
        let owner = &call.caller;
        let context_id = &send.message.context_id;
        let is_shared = !context_id.is_empty();
        let (earlier, changes_agent) =
            if is_shared { Box::pin(self.earlier(call, context_id)).await? } else { (None, false) };
        let conversation = match is_shared {
            true => conversation(owner, context_id),
            false => entropy::draw().to_string(),
        };
        let agent = match &earlier {
            Some(earlier) => earlier.agent.clone(),
            None => self.placement.choose_agent(call.who(), &call.target, send, &conversation)?,
        };
        let mut bound_to = earlier.as_ref().map(|it| it.placed.worker);
        if let Some((lease, worker)) = self.lookup.lease().zip(bound_to) {
            bound_to = Box::pin(self.successor(lease, call, context_id, &agent, worker))
                .await?
                .or(bound_to);
        }
        let private = self
            .lookup
            .lease()
            .and_then(|_| self.catalog.agent(&agent))
            .filter(|it| !it.settings.share);
        let choice = Choice {
            conversation: &conversation,
            is_shared,
            preferred: None,
            round: 0,
            entropy: entropy::draw(),
        };
        let preferred = bound_to
            .or_else(|| self.placement.order_replicas(&agent, call.who(), choice).first().copied());
        // While no replica is available, one that is away is the best guess.
        let hint = preferred.or_else(|| self.catalog.index().nodes_of(&agent, call.who()).next());
        let hint = hint.unwrap_or(self.node);
        let by_id = Placed { worker: hint, version: 0, has_pointer: false };
        let sticky_wait = self.placement.routing().sticky_wait;
        let record = Record {
            groups: call.groups.clone(),
            input_wait: self.settings.input_wait,
            is_private: private.is_some(),
            backend: private.map(|it| it.settings.backend()).unwrap_or_default(),
            preferred,
            bound_until: bound_to.map(|node| self.last_seen(node).plus(sticky_wait)),
            placed: earlier.as_ref().map(|it| it.placed).or((!is_shared).then_some(by_id)),
            ..Record::new(
                self.mint(hint, &agent),
                self.node,
                owner.clone(),
                agent,
                context_id.clone(),
            )
        };
        let places_conversation = is_shared && earlier.is_none_or(|it| it.is_stale);
        Ok((NewTask { record, places_conversation, changes_agent, claimed: None }, hint))
    }

    /// Where the conversation is to go on, and whether that is without what another agent knows of it.
    async fn earlier(
        &self,
        call: &Call,
        context_id: &str,
    ) -> Result<(Option<Earlier>, bool), Error> {
        let owner = &call.caller;
        let agents = self.placement.reachable(call.who(), &call.target);
        let index = self.catalog.index();
        let has_choice =
            agents.iter().map(|name| index.count(name, call.who()).all).sum::<usize>() > 1;
        let minted = self.named_by(context_id, &agents);
        let is_known = |entries: &[Entry]| {
            minted.is_some() || entries.iter().any(|it| agents.contains(&it.agent))
        };
        let subject = Subject::conversation(owner, context_id);
        let mut entries = match &self.lookup {
            Lookup::Keepers(locator) => {
                locator.find_conversation(subject, has_choice, is_known).await?
            }
            Lookup::Shared(lease)
                if has_choice && let Err(refusal) = lease.check_no_outsiders("conversation") =>
            {
                return Err(refusal);
            }
            Lookup::Shared(_) => self.store.entries(subject).await?,
        };
        entries.sort_by(|a, b| (b.version, &b.task).cmp(&(a.version, &a.task)));
        let latest = entries.first().map_or(0, |it| it.version);
        let has_begun = !entries.is_empty()
            || Record::task_of_minted_context(context_id)
                .is_some_and(|it| it.minted_at().is_some());
        let has_lost_last =
            entries.first().is_some_and(|it| index.count(&it.agent, call.who()).all == 0);
        let found = entries.into_iter().find(|it| agents.contains(&it.agent));
        // A caller who names an agent has chosen it, and so has one who goes back to an earlier skill.
        let changes_agent = !matches!(call.target, Target::Agent(_))
            && (has_lost_last || (has_begun && found.is_none() && minted.is_none()));
        let Some((entry, worker)) = found.and_then(|it| it.worker.map(|worker| (it, worker)))
        else {
            return Ok((minted.map(|it| Earlier { is_stale: has_lost_last, ..it }), changes_agent));
        };
        let now = clock::time_of_day(clock::now()).as_millisecond().unsigned_abs();
        let age = Duration::from_millis(now.saturating_sub(entry.version));
        let earlier = Earlier {
            is_stale: entry.version < latest || age > self.settings.names_ttl() / 2,
            placed: Placed { worker, version: latest, has_pointer: false },
            agent: entry.agent,
        };
        Ok((Some(earlier), changes_agent))
    }

    /// Another replica with the outside agent that has the conversation, if the one on `worker` is gone.
    async fn successor(
        &self,
        lease: &Lease,
        call: &Call,
        context_id: &str,
        agent: &str,
        worker: NodeId,
    ) -> Result<Option<NodeId>, Error> {
        if self.catalog.index().on(agent, worker).is_some_and(Replica::is_available) {
            return Ok(None);
        }
        let backend = lease.store.last_backend(&call.caller, context_id, agent).await?;
        Ok(backend.and_then(|it| self.placement.with_backend(agent, call.who(), &it)))
    }

    /// Where a context that a node has minted began, which holds until an entry says otherwise.
    fn named_by(&self, context_id: &str, agents: &[String]) -> Option<Earlier> {
        let first = Record::task_of_minted_context(context_id)?;
        let agent = agents.iter().find(|name| first.names_agent(name))?.clone();
        let peer = self.directory.membership().worker_of(&first);
        // No node has this key, so the conversation is seen to move from a replica that is forgotten.
        let worker =
            peer.or(first.names_worker(self.node).then_some(self.node)).unwrap_or(NodeId([0; 32]));
        let placed = Placed { worker, version: 0, has_pointer: false };
        Some(Earlier { agent, placed, is_stale: false })
    }

    /// A node cannot say who was away while it was down itself.
    fn last_seen(&self, node: NodeId) -> Timestamp {
        let now = clock::now();
        let unknown = if node == self.node { now } else { self.started };
        let seen = self.directory.membership().get(node).map(|member| member.last_seen(now));
        seen.unwrap_or(unknown).max(self.started)
    }
}
