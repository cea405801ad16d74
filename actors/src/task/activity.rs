//! Carries out a machine's [`Action`] outside its actor, where waiting holds nothing up.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::event::Turn;
use a2a_mesh_proto::wire::{Handover, StartRequest, Verdict};
use futures::StreamExt;
use futures::future::BoxFuture;
use ractor::ActorRef;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::actor::Message;
use super::machine::{Action, Input};
use super::{Record, batches};
use crate::agent::Agent;
use crate::ambient::{self, TimeExt, millis};
use crate::backend::{Job, Report, Reports, backend_context};
use crate::backoff::Backoff;
use crate::chain;
use crate::membership::Member;
use crate::peer::PeerError;
use crate::service::Core;

/// A worker answers an offer from memory, so one that takes this long is frozen or cut off.
const OFFER_TIMEOUT: Duration = Duration::from_secs(2);
/// A node that has just started holds its peers to be dead until it hears of them.
const FIRST_NEWS: Duration = Duration::from_secs(5);
/// How long a start that does not get through holds up the next turn of its conversation.
const LANE_HOLD: Duration = Duration::from_secs(10);
/// For the retry budget, and for an agent that a later turn could not be sent to.
const PATIENCE: Backoff = Backoff::from_millis(100, 2_000);

pub(crate) enum Progress {
    Input(Input),
    /// It is time to look for replicas again.
    Route,
    /// The start has not got through, and should hold up its conversation no longer.
    Stalled,
}

pub(super) struct Activity {
    pub(super) core: Arc<Core>,
    pub(super) actor: ActorRef<Message>,
    pub(super) number: u64,
    pub(super) record: Record,
    pub(super) stop: Arc<Notify>,
    /// The turn is to go to another replica if its worker dies.
    pub(super) may_move: bool,
}

impl Activity {
    /// `ready` is the wait for the conversation's lane, or for a slot.
    pub(super) async fn carry_out(self, action: Action, ready: BoxFuture<'static, ()>) {
        let agent = self.core.agent(&self.record.agent);
        let gone = || format!("agent {} is no longer configured on its node", self.record.agent);
        match (action, agent) {
            (Action::Route { after }, _) => {
                ready.await;
                let _ = timeout(after, self.core.directory.changes().changed()).await;
                self.tell(Progress::Route).await;
            }
            (Action::Retry { after }, _) => {
                sleep(after).await;
                for waits in
                    (0..).take_while(|_| !self.core.budget.lock().try_spend(ambient::now()))
                {
                    sleep(PATIENCE.delay(waits, ambient::entropy())).await;
                }
                metrics::counter!("a2a_mesh_failovers_total", "agent" => self.record.agent.clone())
                    .increment(1);
                self.tell(Progress::Route).await;
            }
            (Action::Offer { worker, handover }, _) => {
                self.feed(Input::Answered(self.offer(worker, handover).await)).await
            }
            (Action::Start { worker, request, after }, _) => {
                sleep(after).await;
                let error = tokio::select! {
                    biased;
                    Err(error) = self.relay(worker, *request) => error,
                    () = self.death_of(worker), if self.may_move => PeerError::Lost("the worker is dead".into()),
                };
                self.feed(Input::Disconnected(error)).await;
            }
            (Action::Admit, _) => {
                let input = tokio::select! {
                    biased;
                    () = ready => Input::Admitted,
                    () = self.must_return() => Input::Returned,
                };
                self.feed(input).await;
            }
            // The settings may have changed while the turn was queued.
            (Action::Run(_), Some(agent)) if !self.is_allowed(&agent) => {
                let why = format!(
                    "caller {} may no longer use agent {}",
                    self.record.owner, self.record.agent
                );
                self.feed(Input::Reported(vec![Report::Invalid(why)])).await
            }
            (Action::Run(turn), Some(agent)) => self.run(&agent, *turn).await,
            (Action::Reattach, Some(agent)) => {
                self.pass_on(agent.backend.reattach(self.job(Vec::new()))).await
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

    async fn offer(&self, worker: NodeId, handover: Handover) -> Option<(Verdict, String)> {
        let offer = async { self.core.directory.session(worker).await?.offer(handover).await };
        let reply = timeout(OFFER_TIMEOUT, offer).await.ok()?.ok()?;
        Some((reply.verdict(), reply.reason))
    }

    async fn relay(
        &self,
        worker: NodeId,
        mut request: StartRequest,
    ) -> Result<Infallible, PeerError> {
        let mut start = std::pin::pin!(async {
            let began = Instant::now();
            let session = self.core.directory.session(worker).await?;
            request.remaining_ms = request.remaining_ms.saturating_sub(millis(began.elapsed()));
            Ok((session.start(request).await?, session))
        });
        let (mut batches, _session) = match timeout(LANE_HOLD, &mut start).await {
            Ok(started) => started?,
            Err(_) => {
                self.tell(Progress::Stalled).await;
                start.await?
            }
        };
        while let Some(batch) = batches.next().await {
            self.feed(Input::Relayed(batch?)).await;
        }
        Err(PeerError::Unavailable("the stream ended before the turn did".into()))
    }

    /// Returns when `worker` is down and another replica could take over. If none can, waiting for
    /// the worker is the quickest way to a result.
    async fn death_of(&self, worker: NodeId) {
        let (Record { agent, owner, .. }, mut changes) =
            (&self.record, self.core.directory.changes());
        let is_up = || self.core.directory.membership().get(worker).is_some_and(Member::is_up);
        if !is_up() {
            sleep(FIRST_NEWS).await;
        }
        while is_up() || !self.core.candidates(agent, Some(owner)).iter().any(|it| it.is_available)
        {
            changes.changed().await;
        }
    }

    /// Returns when the node drains, if the turn has anywhere else to go. If not, it stays stored.
    async fn must_return(&self) {
        self.core.draining.cancelled().await;
        let Record { agent, owner, home, turn, .. } = &self.record;
        let has_others = self.core.candidates(agent, Some(owner)).iter().any(|it| it.is_available);
        if *turn > 1 || (*home == self.core.policy.node && !has_others) {
            std::future::pending().await
        }
    }

    fn is_allowed(&self, agent: &Agent) -> bool {
        agent.allows(&self.record.owner)
            && (agent.settings.share || self.record.home == self.core.policy.node)
    }

    fn job(&self, chain: Vec<String>) -> Job {
        let Record { id, owner, context_id, handle, home, turn, deadline, .. } = &self.record;
        Job {
            task: id.clone(),
            owner: owner.clone(),
            context: backend_context(owner, context_id),
            handle: handle.clone(),
            turn: *turn,
            is_handed: *home != self.core.policy.node,
            chain,
            remaining: ambient::now().time_to(*deadline),
            stop: self.stop.clone(),
        }
    }

    /// A later turn that was not sent has nowhere else to go, so it waits for its agent.
    async fn run(&self, agent: &Agent, turn: Turn) {
        metrics::counter!("a2a_mesh_turns_total", "agent" => self.record.agent.clone())
            .increment(1);
        let mut chain = chain::of([&turn.metadata, &turn.message.metadata]);
        chain.push(chain::link(&self.record.agent, self.core.policy.node));
        for retry in 0.. {
            let mut reports = agent.backend.run(self.job(chain.clone()), turn.clone());
            let first = reports.next().await;
            if let Some(Report::NotSent(problem)) = &first {
                agent.mark_down(problem);
                self.core.directory.touch();
                if self.record.turn > 1 {
                    match timeout(PATIENCE.delay(retry, ambient::entropy()), self.stop.notified())
                        .await
                    {
                        Ok(()) => {
                            return self
                                .feed(Input::Reported(vec![Report::state(
                                    a2a_mesh_proto::a2a::TaskState::Canceled,
                                )]))
                                .await;
                        }
                        Err(_) => continue,
                    }
                }
            }
            return self.pass_on(futures::stream::iter(first).chain(reports).boxed()).await;
        }
    }

    async fn pass_on(&self, reports: Reports) {
        let cut_short = || Report::Lost("the backend stopped reporting".into());
        let reports = reports.chain(futures::stream::once(async { cut_short() }));
        batches::commit_all(reports, |batch| self.feed(Input::Reported(batch))).await;
    }
}
