//! Carries out a machine's [`Action`] outside its actor, where waiting holds nothing up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::{Cause, Event, Turn, Update};
use a2a_mesh_proto::wire::{FollowRequest, Handover, OfferReply, StartRequest, Verdict};
use a2a_mesh_proto::{NodeId, json};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use ractor::ActorRef;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use super::Message;
use crate::agent::Agent;
use crate::backend::{
    Job, LONG_SILENCE, Report, Reports, Stop, StoredTask, UserToken, backend_context,
};
use crate::backoff::Backoff;
use crate::clock::{self, TimeExt, millis};
use crate::lease::Tenure;
use crate::memory::{COPIES, LARGE_BYTES, MemoryScope};
use crate::peer::{Changes, PeerError};
use crate::planted::Bug;
use crate::store::{Conversation, Record, StoreError};
use crate::task::machine::{Action, FIRST_NEWS, Input, Opening};
use crate::task::{Environment, batches, naming, onlooker, succession};
use crate::{chain, entropy};

/// A worker answers an offer from memory, so one that takes this long is frozen or cut off.
const OFFER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a start that does not get through holds up the next turn of its conversation.
const CONVERSATION_HOLD: Duration = Duration::from_secs(10);
/// For the retry budget, and for keepers.
const PATIENCE: Backoff = Backoff::from_millis(100, 2_000);

pub(crate) enum Progress {
    Input(Input),
    /// It is time to look for replicas again.
    Route,
    /// The start has not got through, and should hold up its conversation no longer.
    Stalled,
    /// The worker has answered the call to start the turn, or the call has failed.
    Called,
}

pub(super) struct Activity {
    pub(super) env: Arc<Environment>,
    pub(super) actor: ActorRef<Message>,
    pub(super) number: u64,
    pub(super) record: Record,
    pub(super) stored: StoredTask,
    pub(super) stop: Arc<Stop>,
    pub(super) memory: MemoryScope,
    pub(super) is_in_backlog: bool,
    /// No replica has had the task before.
    pub(super) is_first_try: bool,
    /// The turn is to go to another replica if its worker dies.
    pub(super) may_move: bool,
    /// In which the task was loaded, if the store is shared.
    pub(super) tenure: Tenure,
}

impl Activity {
    /// `ready` is the wait in whichever queue the turn is in. An offer may have been `made` already.
    ///
    /// A task keeps this future for as long as it runs, so whatever is large and brief is boxed.
    pub(super) async fn carry_out(
        self: Box<Self>,
        action: Action,
        ready: BoxFuture<'static, bool>,
        made: Option<PendingOffer>,
    ) {
        let agent = self.env.catalog.agent(&self.record.agent);
        let gone = || format!("agent {} is no longer configured on its node", self.record.agent);
        match (action, agent) {
            (Action::Route { after }, _) => {
                if !ready.await {
                    let _ = timeout(after, self.changes().changed()).await;
                }
                self.tell(Progress::Route).await;
            }
            (Action::Retry { after }, _) => {
                sleep(after).await;
                for waits in (0..).take_while(|_| !self.env.admission.try_retry()) {
                    sleep(PATIENCE.delay(waits, entropy::draw())).await;
                }
                metrics::counter!("a2a_mesh_failovers_total", "agent" => self.record.agent.clone())
                    .increment(1);
                self.tell(Progress::Route).await;
            }
            (Action::FindWorker, _) => {
                self.feed(Input::Found(Box::pin(self.find_worker()).await)).await
            }
            (Action::Offer { worker, handover }, _) => {
                let answer = made.unwrap_or_else(|| offer(&self.env, worker, handover));
                self.feed(Input::Answered(answer.into_inner().await)).await
            }
            (Action::Start { worker, request, opening, after }, _) => {
                sleep(after).await;
                let handover = request.handover.clone().unwrap_or_default();
                let search =
                    succession::Search { env: &self.env, record: &self.record, worker, handover };
                // A worker that is up may have refused the last call because it has lost the task.
                if !after.is_zero()
                    && let Some(successor) = Box::pin(search.ask()).await
                {
                    return self.feed(Input::Redirected(successor)).await;
                }
                let input = tokio::select! {
                    biased;
                    Err(error) = self.relay(worker, request, opening) => Input::Disconnected(error),
                    successor = async { Box::pin(search.after_loss()).await }, if self.record.worker_store.is_some() => Input::Redirected(successor),
                    () = self.death_of(worker), if self.may_move => Input::Disconnected(PeerError::Lost("the worker is dead".into())),
                };
                self.feed(input).await;
            }
            (Action::Pass { holder, cursor }, _) => {
                let Record { id, owner, .. } = &self.record;
                let request = FollowRequest {
                    task_id: id.to_string(),
                    owner: owner.clone(),
                    cursor,
                    is_passed: true,
                };
                let take = |batch| self.feed(Input::Relayed(batch));
                let end = onlooker::follow(&self.env.directory, holder, request, take).await;
                self.feed(Input::Disconnected(end)).await;
            }
            (Action::Admit, _) => self.admit(ready.map(drop)).await,
            (Action::Pause(pause), _) => self.admit(sleep(pause)).await,
            // The settings may have changed while the turn was queued.
            (Action::Run(_), Some(agent)) if !self.is_allowed(&agent) => {
                let why = format!(
                    "caller {} may no longer use agent {}",
                    self.record.owner, self.record.agent
                );
                self.feed(Input::Reported(vec![Report::Invalid(why)])).await
            }
            (Action::Run(opening), Some(agent)) => self.run(&agent, opening).await,
            (Action::Reattach, Some(agent)) => {
                self.confirm_lease().await;
                self.pass_on(self.noting_silence(agent.backend.reattach(self.job()))).await
            }
            (Action::Run(_), None) => {
                self.feed(Input::Reported(vec![Report::NotSent(gone())])).await
            }
            (Action::Reattach, None) => {
                self.feed(Input::Reported(vec![Report::Lost(gone())])).await
            }
        }
    }

    /// Returns once the actor has synced what follows from `progress`. That is the back-pressure.
    async fn tell(&self, progress: Progress) {
        let (done, handled) = oneshot::channel();
        let _ = self.actor.send_message(Message::Progress(self.number, progress, done));
        let _ = handled.await;
    }

    async fn feed(&self, input: Input) {
        self.tell(Progress::Input(input)).await;
    }

    async fn find_worker(&self) -> Option<NodeId> {
        let Environment { lookup, directory, .. } = &*self.env;
        let id = &self.record.id;
        let Some(locator) = lookup.keepers() else {
            let named = directory.membership().worker_of(id);
            return named.filter(|node| !directory.is_core(*node));
        };
        let mut retry = 0;
        loop {
            // The backup may be older than this node's record of the worker.
            if let (worker, true) = locator.find_worker(id).await
                && (worker.is_some() || id.names_worker(self.env.policy.node))
            {
                return worker;
            }
            sleep(PATIENCE.delay(retry, entropy::draw())).await;
            retry += 1;
        }
    }

    /// It comes just before each call that the store cannot fence.
    async fn confirm_lease(&self) {
        if let Some(lease) = self.env.lookup.lease() {
            Box::pin(lease.confirm(&self.record, self.tenure)).await;
        }
    }

    async fn relay(
        &self,
        worker: NodeId,
        mut request: Box<StartRequest>,
        opening: Option<Opening>,
    ) -> Result<Infallible, PeerError> {
        let mut start = Box::pin(async {
            let began = Instant::now();
            let session = self.env.directory.session(worker).await?;
            let unreadable = |error: StoreError| PeerError::Unavailable(error.to_string());
            match opening {
                Some(Opening::Proposal) => {
                    self.have_room_made(worker, &request).await?;
                    request.proposal = self.proposal(worker).await.map_err(unreadable)?.into();
                }
                Some(opening) => {
                    let mut events = self.read(opening).await.map_err(unreadable)?;
                    if let Some(first) = events.first_mut()
                        && !self.record.headers.is_empty()
                        && let Update::Turn(turn) = first.update.edit()
                    {
                        self.add_headers(turn, worker);
                    }
                    request.opening = events.iter().map(Into::into).collect();
                }
                None => {}
            }
            self.confirm_lease().await;
            request.proof = self.env.directory.hand_over(&self.record.id, worker);
            request.remaining_ms = request.remaining_ms.saturating_sub(millis(began.elapsed()));
            Ok::<_, PeerError>((session.start(*request).await?, session))
        });
        let started = match timeout(CONVERSATION_HOLD, &mut start).await {
            Ok(started) => started,
            Err(_) => {
                self.tell(Progress::Stalled).await;
                (&mut start).await
            }
        };
        drop(start);
        self.memory.empty();
        if self.is_in_backlog {
            self.tell(Progress::Called).await;
        }
        let (mut batches, _session) = started?;
        while let Some(batch) = batches.next().await.transpose()? {
            let batch = crate::peer::Batch::try_from(batch)?;
            let bytes: usize = batch.events.iter().map(|it| it.update.size()).sum();
            let _counted = self
                .memory
                .account()
                .filter(|_| bytes > LARGE_BYTES)
                .map(|it| it.charge(bytes * COPIES));
            self.feed(Input::Relayed(batch)).await;
        }
        Err(PeerError::Unavailable("the stream ended before the turn did".into()))
    }

    /// A large answer is offered first, so that its worker sets memory aside. A worker that
    /// refuses it is sent it all the same, and writes its reason into the task.
    async fn have_room_made(
        &self,
        worker: NodeId,
        request: &StartRequest,
    ) -> Result<(), PeerError> {
        let is_large = |it: &Handover| it.bytes > LARGE_BYTES as u64 && request.remaining_ms > 0;
        let Some(handover) = request.handover.clone().filter(is_large) else { return Ok(()) };
        match offer(&self.env, worker, handover).into_inner().await.map(|reply| reply.verdict()) {
            Some(Verdict::Accepted | Verdict::Refused) => Ok(()),
            _ => Err(PeerError::Unavailable("the worker has no room for the answer".into())),
        }
    }

    /// As JSON, with the headers that the store keeps apart.
    async fn proposal(&self, worker: NodeId) -> Result<String, StoreError> {
        self.memory.cover(self.record.proposal.as_ref().map_or(0, |it| it.bytes)).await;
        let turn = self.env.store.proposal(&self.record.id).await?;
        let mut turn = turn.ok_or_else(|| StoreError::Damaged("the answer is missing".into()))?;
        self.add_headers(&mut turn, worker);
        Ok(json::encode_sized(&turn, turn.size()))
    }

    /// Those that the log does not keep. No invited node is sent a user's token.
    fn add_headers(&self, turn: &mut Turn, worker: NodeId) {
        turn.headers.extend(self.record.headers.clone());
        if turn.headers.contains_key(UserToken::KEY) && !self.env.directory.is_core(worker) {
            turn.headers.remove(UserToken::KEY);
        }
    }

    async fn read(&self, opening: Opening) -> Result<Vec<Event>, StoreError> {
        Ok(match opening {
            Opening::Held(events) => events,
            Opening::Proposal => Vec::new(),
            Opening::Stored { after, until, bytes } => {
                self.memory.cover(bytes).await;
                let page = self.env.store.events_after(&self.record.id, after, usize::MAX).await?;
                page.events
                    .into_iter()
                    .map(|(_, event)| event)
                    .take_while(|it| it.id.sequence <= until)
                    .collect()
            }
        })
    }

    /// Returns when `worker` is down and another replica could take over. If none can, waiting for
    /// the worker is the quickest way to a result.
    async fn death_of(&self, worker: NodeId) {
        let mut changes = self.changes();
        let mut of_worker = self.env.directory.changes_of(worker);
        let is_up = || self.env.directory.is_up(worker);
        if !is_up() {
            sleep(FIRST_NEWS).await;
        }
        loop {
            match is_up() {
                true => of_worker.changed().await,
                false if self.available_replicas() == 0 => changes.changed().await,
                false => return,
            }
        }
    }

    /// Those that concern the replicas of the task's agent.
    fn changes(&self) -> Changes {
        self.env.directory.changes_of_agent(&self.record.agent)
    }

    async fn admit(&self, ready: impl Future<Output = ()>) {
        let input = tokio::select! {
            biased;
            () = ready => self.env.admitted(&self.record),
            () = self.must_return() => Input::Returned("its node is shutting down".into()),
            () = self.has_better_place() => Input::Returned("its node is drained".into()),
        };
        self.feed(input).await;
    }

    fn has_other_replicas(&self) -> bool {
        let index = self.env.catalog.index();
        let (agent, who) = (&self.record.agent, self.record.who());
        let own = index
            .on(agent, self.env.policy.node)
            .filter(|it| it.is_available() && it.allows(Some(who)));
        index.count(agent, who).available > usize::from(own.is_some())
    }

    fn available_replicas(&self) -> usize {
        self.env.catalog.index().count(&self.record.agent, self.record.who()).available
    }

    /// Returns when the node drains, if the turn has anywhere else to go. If not, it stays stored.
    async fn must_return(&self) {
        self.env.admission.draining.cancelled().await;
        let Record { home, turn, .. } = &self.record;
        if *turn > 1 || (*home == self.env.policy.node && !self.has_other_replicas()) {
            std::future::pending().await
        }
    }

    /// Returns when the node is drained, and another replica could take the turn.
    async fn has_better_place(&self) {
        let mut own_changes = self.env.directory.changes_of(self.env.policy.node);
        while !self.env.catalog.is_drained() || self.record.turn > 1 {
            own_changes.changed().await;
        }
        let mut changes = self.changes();
        while !(self.env.catalog.is_drained() && self.has_other_replicas()) {
            changes.changed().await;
        }
    }

    fn is_allowed(&self, agent: &Agent) -> bool {
        agent.allows(self.record.who())
            && (agent.settings.share || self.record.home == self.env.policy.node)
    }

    fn job(&self) -> Job {
        let Record { id, owner, context_id, handle, home, turn, deadline, .. } = &self.record;
        Job {
            task: id.clone(),
            owner: owner.clone(),
            groups: self.record.groups.clone(),
            token: self.record.headers.get(UserToken::KEY).map(|it| UserToken(it.as_str().into())),
            context: backend_context(owner, context_id),
            agents_context: String::new(),
            conversation: None,
            handle: handle.clone(),
            turn: *turn,
            is_handed: *home != self.env.policy.node,
            chain: Vec::new(),
            stored: self.stored.clone(),
            remaining: clock::now().time_to(*deadline),
            stop: self.stop.clone(),
            memory: self.memory.clone(),
        }
    }

    async fn run(&self, agent: &Agent, opening: Opening) {
        let begin = Box::pin(async {
            let (job, turn) = self.prepare(agent, opening).await?;
            self.confirm_lease().await;
            Ok::<_, StoreError>(agent.backend.run(job, turn))
        });
        let mut reports = match begin.await {
            Ok(reports) => self.noting_silence(reports),
            Err(error) => {
                let reason = format!("the node's store failed: {error}");
                return self
                    .feed(Input::Reported(vec![Report::Busy { reason, pause: PATIENCE.max }]))
                    .await;
            }
        };
        let first = reports.next().await;
        match &first {
            Some(Report::NotSent(problem)) => self.env.catalog.mark_down(agent, problem),
            // Only once, or a turn would go round replicas that are all busy.
            Some(Report::Busy { reason, .. }) if self.is_first_try && self.has_other_replicas() => {
                return self.feed(Input::Returned(reason.clone())).await;
            }
            _ => {}
        }
        // A turn that waits for its agent counts when the agent takes it.
        let waits = matches!(first, Some(Report::Busy { .. }))
            || (self.record.turn > 1 && matches!(first, Some(Report::NotSent(_))));
        if !waits {
            metrics::counter!("a2a_mesh_turns_total", "agent" => self.record.agent.clone())
                .increment(1);
        }
        self.pass_on(futures::stream::iter(first).chain(reports).boxed()).await;
    }

    /// A turn and its job, which are given the agent's own ids.
    async fn prepare(&self, agent: &Agent, opening: Opening) -> Result<(Job, Turn), StoreError> {
        let opening = self.read(opening).await?;
        let is_move = |it: &Event| matches!(&*it.update, Update::Status(it) if it.cause == Some(Cause::Moved));
        let has_moved = opening.iter().any(is_move);
        let first = opening.into_iter().next().map(|it| Update::clone(&it.update));
        let Some(Update::Turn(mut turn)) = first else {
            return Err(StoreError::Damaged("the turn has no message".into()));
        };
        let store = &*self.env.store;
        let mut job = self.job();
        turn.headers.clone_from(&job.stored.headers);
        job.chain = chain::of([&turn.metadata, &turn.message.metadata]);
        job.chain.push(chain::link(&self.record.agent, self.env.policy.node));
        if agent.backend.is_forgetful()
            && let Some(account) = self.memory.account()
        {
            job.conversation =
                Conversation::of(&self.record, self.env.store.clone(), account.clone());
        }
        if !agent.backend.has_own_ids() {
            return Ok((job, turn));
        }
        for id in &mut turn.message.reference_task_ids {
            *id = naming::reference(store, &self.record, id).await?;
        }
        let remembered = naming::agents_context(&self.env, &self.record).await?;
        match (remembered, self.record.first_of_agents_context()) {
            (Some(context), _) => job.agents_context = context,
            (None, None) => job.agents_context.clone_from(&job.context),
            (None, Some(first)) if !has_moved => {
                if let Some(text) = naming::why_afresh(&self.env, &self.record, first).await? {
                    self.feed(Input::Reported(vec![Report::Notice(Cause::Moved, text.into())]))
                        .await;
                }
            }
            (None, Some(_)) => {}
        }
        Ok((job, turn))
    }

    /// Adds a notice wherever `reports` pause for longer than `tasks.silent_after`.
    fn noting_silence(&self, mut reports: Reports) -> Reports {
        let limit = self.env.settings.silent_after;
        Box::pin(async_stream::stream! {
            loop {
                let next = match timeout(limit, reports.next()).await {
                    Ok(next) => next,
                    Err(_) => {
                        let since = clock::time_of_day(clock::now()).minus(limit);
                        yield Report::Notice(Cause::Silent, format!("{LONG_SILENCE} {since:.0}"));
                        reports.next().await
                    }
                };
                let Some(report) = next else { return };
                yield report;
            }
        })
    }

    async fn pass_on(&self, reports: Reports) {
        let cut_short = || Report::Lost("the backend stopped reporting".into());
        let reports = reports.chain(futures::stream::once(async { cut_short() }));
        let commit = |mut batch: Vec<Report>| async move {
            batch.iter_mut().for_each(plant_bugs);
            naming::restore_references(&*self.env.store, &self.record, &mut batch).await;
            self.feed(Input::Reported(batch)).await;
            self.memory.empty();
        };
        batches::commit_all(reports, commit).await;
    }
}

/// The lock only lets an actor's state hold it.
pub(super) type PendingOffer = Mutex<BoxFuture<'static, Option<OfferReply>>>;

pub(super) fn offer(env: &Environment, worker: NodeId, handover: Handover) -> PendingOffer {
    let directory = env.directory.clone();
    let offer = async move { directory.session(worker).await?.offer(handover).await };
    Mutex::new(timeout(OFFER_TIMEOUT, offer).map(|it| it.ok()?.ok()).boxed())
}

/// It outlasts the task's actor. If it is lost, the worker merely goes on hiding its copy.
pub(super) async fn tell_settled(env: Arc<Environment>, worker: NodeId, mut request: StartRequest) {
    let id = request.handover.as_ref().map_or("", |it| &it.task_id).into();
    request.proof = env.directory.hand_over(&id, worker);
    let tell = async { env.directory.session(worker).await?.start(request).await };
    let _ = timeout(CONVERSATION_HOLD, tell).await;
}

fn plant_bugs(report: &mut Report) {
    if let Report::Status(status) = report
        && status.state == TaskState::Failed
    {
        assert!(!Bug::Panic.is_planted(), "planted");
        if Bug::HideFailure.is_planted() {
            status.state = TaskState::Completed;
        }
    }
}
