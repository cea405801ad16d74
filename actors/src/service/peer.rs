//! The side of the service that other nodes call. What a peer may ask depends on its certificate.
//!
//! A home hands over a turn in two steps: an [offer](PeerSide::offer), which runs nothing, and then
//! a [start](PeerSide::start).

mod calls;
mod offers;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::caller::invited_node;
use a2a_mesh_proto::event::{Cause, Event};
use a2a_mesh_proto::wire::{
    CallReply, CallRequest, Events, FollowRequest, Handover, HolderReply, KeepReply, KeepRequest,
    OfferReply, ShareReply, ShareRequest, Signed, Spans, SpendingReply, SpendingRequest,
    StartRequest, StoresReply, StoresRequest, Verdict,
};
use a2a_mesh_proto::{TaskId, json};
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::offers::{Needs, Offers};
use super::local::LocalTasks;
use crate::admission::Admission;
use crate::audit::Audit;
use crate::budgets::Budgets;
use crate::catalog::Catalog;
use crate::clock::{self, TimeExt};
use crate::locate::Locator;
use crate::lookup::Lookup;
use crate::membership::signatures::Credentials;
use crate::peer::{Batch, PeerError, PeerResult};
use crate::store::feed::Follower;
use crate::store::{Handed, Record, StoreError, View};
use crate::task::machine::Start;
use crate::task::request::{Refusal, Request};

pub struct PeerSide {
    local: Arc<LocalTasks>,
    catalog: Arc<Catalog>,
    admission: Arc<Admission>,
    lookup: Lookup,
    audit: Arc<dyn Audit>,
    budgets: Arc<Budgets>,
    offers: Mutex<Offers>,
}

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error("only a core node may ask this")]
    NotCore,
    #[error(transparent)]
    Failed(#[from] PeerError),
}

impl From<StoreError> for ServeError {
    fn from(error: StoreError) -> Self {
        Self::Failed(PeerError::Unavailable(error.to_string()))
    }
}

impl PeerSide {
    pub(super) fn new(
        local: Arc<LocalTasks>,
        catalog: Arc<Catalog>,
        admission: Arc<Admission>,
        lookup: Lookup,
        audit: Arc<dyn Audit>,
        budgets: Arc<Budgets>,
    ) -> Self {
        Self { local, catalog, admission, lookup, audit, budgets, offers: Mutex::default() }
    }

    /// Whether this node would take the turn. It answers from memory.
    pub fn offer(&self, home: &Credentials, handover: &Handover) -> Result<OfferReply, ServeError> {
        self.check_owner(home, "Offer", &handover.owner)?;
        let refusal = self.accept(home, handover).err();
        let (verdict, reason) = refusal.unwrap_or((Verdict::Accepted, String::new()));
        if verdict == Verdict::Refused {
            self.audit.peer_refused(home.node, "Offer", &handover.owner, &handover.agent);
        }
        let idempotent =
            self.catalog.agent(&handover.agent).is_some_and(|it| it.settings.idempotent);
        let store = self.lookup.lease().map_or(0, |it| it.store.id());
        Ok(OfferReply { verdict: verdict.into(), reason, idempotent, store })
    }

    fn accept(&self, home: &Credentials, handover: &Handover) -> Result<(), (Verdict, String)> {
        let reader = &self.local.reader;
        let id = task_id(home, handover).map_err(|why| (Verdict::Refused, why.to_string()))?;
        let agent = self.catalog.shared_agent(handover).map_err(|why| (Verdict::Refused, why))?;
        self.admission.check_not_draining().map_err(|why| (Verdict::Unavailable, why.message))?;
        if !agent.is_available() {
            return Err((Verdict::Unavailable, format!("agent {} is down", handover.agent)));
        } else if self.lookup.lease().is_some_and(|it| !it.is_valid()) {
            return Err((Verdict::Unavailable, "the worker cannot reach its store".into()));
        } else if reader.tasks.is_full() {
            return Err((Verdict::Full, reader.tasks.too_many().message));
        }
        let needs = Needs {
            agent: &agent,
            owner: &handover.owner,
            account: reader.memory.of(&handover.owner),
            bytes: usize::try_from(handover.bytes).unwrap_or(usize::MAX),
        };
        self.offers.lock().accept(id, needs, clock::now())
    }

    /// Takes the turn if it is new, and streams the events after the home's cursor to its end.
    pub async fn start(
        &self,
        home: &Credentials,
        request: StartRequest,
    ) -> Result<BoxStream<'static, PeerResult<Events>>, ServeError> {
        let Handover { owner, agent, .. } = request.handover.clone().unwrap_or_default();
        self.check_owner(home, "Start", &owner)?;
        let started = self.start_turn(home, request).await;
        if let Err(PeerError::Refused(_)) = started {
            self.audit.peer_refused(home.node, "Start", &owner, &agent);
        }
        Ok(started?)
    }

    async fn start_turn(
        &self,
        home: &Credentials,
        request: StartRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<Events>>> {
        let handover = request.handover.unwrap_or_default();
        let id = task_id(home, &handover)?;
        let opening =
            request.opening.into_iter().map(|it| Event::try_from(&it)).collect::<Result<_, _>>();
        let proposal = (!request.proposal.is_empty()).then(|| json::decode(&request.proposal, ""));
        let has_proposal = proposal.is_some();
        let max_task_bytes = usize::try_from(request.max_task_bytes).unwrap_or(usize::MAX);
        let follower = self.local.reader.tasks.follow(&id, &handover.owner);
        let start = Arc::new(Start {
            home: home.node,
            is_from_core: home.invited.is_none(),
            handover,
            context_id: request.context_id,
            opening: opening.map_err(|error| PeerError::Refused(error.message))?,
            cursor: request.cursor,
            remaining: Duration::from_millis(request.remaining_ms),
            overdue: Duration::from_millis(request.overdue_ms),
            input_wait: Duration::from_millis(request.input_wait_ms),
            cancel: request.cancel,
            cancel_metadata: json::decode(&request.cancel_metadata, "").ok(),
            proposal: proposal.transpose().map_err(|error| PeerError::Refused(error.message))?,
            handed: Handed::new(request.term, max_task_bytes, request.proof.unwrap_or_default()),
            is_provisional: request.provisional,
            refusal: None,
        });
        let accepted = self.offers.lock().take(&id);
        let (permit, _memory) = accepted.map(|it| (it.permit, it.memory)).unzip();
        let (record, view) = self
            .local
            .reader
            .tasks
            .ask(&id, Request::Start { start, permit: permit.into() })
            .await
            .map_err(peer_error)?;
        if has_proposal && view.cause == Some(Cause::Refused) {
            self.audit.peer_refused(home.node, "Start", &record.owner, &record.agent);
        }
        Ok(self.events(follower, request.cursor, &(record, view)))
    }

    /// Streams the events of a task that this node holds, to the end of its turn.
    pub async fn follow(
        &self,
        peer: &Credentials,
        FollowRequest { task_id, owner, cursor, is_passed }: FollowRequest,
    ) -> Result<BoxStream<'static, PeerResult<Events>>, ServeError> {
        self.check_core(peer, "Follow", &owner)?;
        let reader = &self.local.reader;
        let id = TaskId::from(task_id.as_str());
        let follower = reader.tasks.follow(&id, &owner);
        let stored = if is_passed {
            // Until the turn has its own place in the agent's queue.
            let _accepted = self.offers.lock().take(&id);
            let recover = Request::Recover(CancellationToken::new());
            Some(reader.tasks.ask(&id, recover).await.map_err(peer_error)?)
        } else {
            reader.store.load(&id).await?
        };
        let stored = stored.filter(|(record, _)| record.holder == Some(reader.node));
        let not_here = || PeerError::Unavailable("this node does not hold the task".into());
        Ok(self.events(follower, cursor, &stored.ok_or_else(not_here)?))
    }

    /// Where in this node's shared store the worker's copy of a task of `home` is.
    pub async fn holder(
        &self,
        home: &Credentials,
        handover: &Handover,
    ) -> Result<HolderReply, ServeError> {
        self.check_owner(home, "Holder", &handover.owner)?;
        let not_shared = || PeerError::Unavailable("this node's store is its own".into());
        let lease = self.lookup.lease().ok_or_else(not_shared)?;
        let holding = lease.holding(&task_id(home, handover)?).await?;
        let could_serve = holding.is_some() || self.catalog.shared_agent(handover).is_ok();
        let holder = holding.and_then(|it| it.holder);
        let node = holder.or(could_serve.then_some(self.local.reader.node));
        Ok(HolderReply {
            node: node.map(|it| it.0.to_vec().into()).unwrap_or_default(),
            is_holder: holder.is_some(),
        })
    }

    /// Those after `cursor`, up to the end of the last turn of the task as it was just read.
    fn events(
        &self,
        mut follower: Follower,
        cursor: u64,
        (record, view): &(Record, View),
    ) -> BoxStream<'static, PeerResult<Events>> {
        follower.resume(cursor, view.cursor.sequence);
        let latest = view.cursor.sequence;
        let remaining = clock::now().time_to(record.deadline);
        let closed = self.local.reader.closed.clone();
        Box::pin(async_stream::try_stream! {
            while let Some(events) = closed.run_until_cancelled(follower.next()).await {
                let events = events.map_err(|error| PeerError::Unavailable(error.to_string()))?;
                let is_last = events.iter().any(|it| it.update.ends_turn() && it.id.sequence >= latest);
                yield Batch { events, latest, remaining }.into();
                if is_last {
                    break;
                }
            }
        })
    }

    /// The length of this node's copy of a task of `home`.
    pub async fn latest(&self, home: &Credentials, id: &TaskId) -> Result<u64, ServeError> {
        let reader = &self.local.reader;
        let mut stored = reader.store.load(id).await?;
        // The home may ask before the start of this node has got round to the task.
        if stored
            .as_ref()
            .is_some_and(|(record, view)| record.is_restored && view.state().is_interrupted())
        {
            reader.tasks.wake(id).await;
            stored = reader.store.load(id).await?;
        }
        Ok(stored
            .filter(|(record, _)| record.home == home.node || home.invited.is_none())
            .map_or(0, |(_, it)| it.cursor.sequence))
    }

    /// The home's hand-over of a task to this node. Empty if there is none.
    pub async fn vouch(&self, peer: &Credentials, id: &TaskId) -> Result<Signed, ServeError> {
        self.check_core(peer, "Vouch", "")?;
        let stored = self.local.reader.store.load(id).await?;
        Ok(stored.and_then(|(record, _)| Some(record.handed?.proof())).unwrap_or_default())
    }

    pub async fn keep(
        &self,
        peer: &Credentials,
        request: KeepRequest,
    ) -> Result<KeepReply, ServeError> {
        self.check_core(peer, "Keep", "")?;
        Ok(self.locator()?.keep(request).await?)
    }

    pub async fn share(
        &self,
        peer: &Credentials,
        request: ShareRequest,
    ) -> Result<ShareReply, ServeError> {
        self.check_core(peer, "Share", "")?;
        Ok(self.locator()?.give_share(request).await?)
    }

    pub async fn stores(
        &self,
        peer: &Credentials,
        request: StoresRequest,
    ) -> Result<StoresReply, ServeError> {
        self.check_core(peer, "Stores", "")?;
        Ok(self.locator()?.stores(request).await?)
    }

    pub async fn spending(
        &self,
        peer: &Credentials,
        request: SpendingRequest,
    ) -> Result<SpendingReply, ServeError> {
        self.check_core(peer, "Spending", "")?;
        Ok(SpendingReply { spent: self.budgets.spending(&request).await? })
    }

    /// Takes spans for this node's collector.
    pub fn export(&self, peer: &Credentials, spans: Spans) -> Result<(), ServeError> {
        let name = peer.invited.as_ref().map(|it| it.name.clone());
        let name = name.unwrap_or_else(|| self.local.reader.directory.name(peer.node));
        Ok(self.local.turns.tracer.receive(&name, spans.spans)?)
    }

    /// A caller's call that a core node has passed on.
    pub async fn call(
        &self,
        peer: &Credentials,
        request: CallRequest,
    ) -> Result<BoxStream<'static, CallReply>, ServeError> {
        self.check_core(peer, "Call", &request.caller)?;
        Ok(calls::serve(&self.local, request).await)
    }

    /// The card of a shared agent here, for a peer that has its digest.
    pub fn card(&self, digest: &[u8]) -> Option<String> {
        let shared = self.catalog.agents().into_iter().filter(|agent| agent.settings.share);
        let mut profiles = shared.map(|agent| agent.profile());
        profiles.find(|it| it.record.card_digest == digest).map(|it| json::encode(&it.card))
    }

    /// `operation` and `caller` are for the audit log.
    pub fn check_core(
        &self,
        peer: &Credentials,
        operation: &str,
        caller: &str,
    ) -> Result<(), ServeError> {
        if peer.invited.is_some() {
            self.audit.peer_refused(peer.node, operation, caller, "");
            return Err(ServeError::NotCore);
        }
        Ok(())
    }

    fn check_owner(&self, peer: &Credentials, operation: &str, owner: &str) -> PeerResult<()> {
        if !speaks_for(peer, owner) {
            self.audit.peer_refused(peer.node, operation, owner, "");
            return Err(PeerError::Refused("the caller is not one of that node's".into()));
        }
        Ok(())
    }

    fn locator(&self) -> PeerResult<&Locator> {
        let is_shared =
            || PeerError::Unavailable("this node shares its store, and keeps no entries".into());
        self.lookup.keepers().map(|it| &**it).ok_or_else(is_shared)
    }

    /// Drops the offers that their homes have not followed up.
    pub(super) fn release_stale(&self) {
        self.offers.lock().release_stale(clock::now());
    }
}

/// An invited node speaks only for its own callers, whose names begin with its name and a slash.
fn speaks_for(peer: &Credentials, owner: &str) -> bool {
    peer.invited.as_ref().is_none_or(|invited| invited_node(owner) == Some(&invited.name))
}

fn peer_error(refusal: Refusal) -> PeerError {
    match refusal {
        Refusal::Peer(error) => error,
        Refusal::Caller(error) => PeerError::Unavailable(error.message),
    }
}

/// An invited node may hand over only ids of its own making, so it cannot take another node's.
fn task_id(home: &Credentials, handover: &Handover) -> PeerResult<TaskId> {
    let id = TaskId::from(handover.task_id.as_str());
    let foreign = || PeerError::Refused("the task id was not made by the calling node".into());
    (id.was_minted_by(home.node) || (home.invited.is_none() && id.is_minted()))
        .then_some(id)
        .ok_or_else(foreign)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::examples::node;
    use crate::membership::signatures::Invited;

    #[test]
    fn an_invited_node_speaks_for_its_own_callers_and_a_core_node_for_any() {
        let owners = ["box/ci", "ci", "box", "box-2/ci"];
        let core = Credentials { node: node(1), invited: None };
        let invited = Some(Invited { name: "box".into(), agents: Vec::new() });
        let edge = Credentials { node: node(2), invited };
        assert_eq!(owners.map(|owner| speaks_for(&core, owner)), [true; 4]);
        assert_eq!(owners.map(|owner| speaks_for(&edge, owner)), [true, false, false, false]);
    }

    #[test]
    fn an_invited_node_cannot_hand_over_another_nodes_task() {
        let id = TaskId::mint(node(1), node(2), "coder", jiff::Timestamp::UNIX_EPOCH, 0);
        let handover = Handover { task_id: id.to_string(), ..Handover::default() };
        let invited = Some(Invited { name: "box".into(), agents: Vec::new() });
        let edge = |number| Credentials { node: node(number), invited: invited.clone() };
        assert_eq!(task_id(&edge(1), &handover), Ok(id));
        assert!(matches!(task_id(&edge(2), &handover), Err(PeerError::Refused(_))));
    }
}
