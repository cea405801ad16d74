//! Carries out a machine's [`Action`] outside its actor, where waiting holds nothing up.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Handover, StartRequest, Verdict};
use futures::StreamExt;
use ractor::ActorRef;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::Record;
use super::actor::Message;
use super::machine::{Action, Input};
use crate::agent::Slot;
use crate::ambient::millis;
use crate::backend::{Job, Report, Reports, backend_context};
use crate::peer::PeerError;
use crate::service::Core;

/// A worker answers an offer from memory, so one that takes this long is frozen or cut off.
const OFFER_TIMEOUT: Duration = Duration::from_secs(2);
/// The most reports that share one commit.
const REPORT_BATCH: usize = 256;

pub(crate) enum Progress {
    Input(Input),
    Slot(Slot),
    /// It is time to look for replicas again.
    Route,
}

pub(super) struct Activity {
    pub(super) core: Arc<Core>,
    pub(super) actor: ActorRef<Message>,
    pub(super) number: u64,
    pub(super) record: Record,
    pub(super) stop: Arc<Notify>,
}

impl Activity {
    pub(super) async fn carry_out(self, action: Action) {
        let agent = self.core.agent(&self.record.agent);
        let gone = || format!("agent {} is no longer configured on its node", self.record.agent);
        match (action, agent) {
            (Action::Route { after }, _) => {
                let _ = timeout(after, self.core.directory.changes().changed()).await;
                self.tell(Progress::Route).await;
            }
            (Action::Offer { worker, handover }, _) => {
                let (verdict, reason) = self.offer(worker, handover).await.unwrap_or_default();
                self.feed(Input::Answered(verdict, reason)).await;
            }
            (Action::Start { worker, request, after }, _) => {
                sleep(after).await;
                let Err(error) = self.relay(worker, *request).await;
                self.feed(Input::Disconnected(error)).await;
            }
            (Action::Admit, Some(agent)) => self.tell(Progress::Slot(agent.slot().await)).await,
            (Action::Admit, None) => self.feed(Input::Admitted).await,
            (Action::Run(turn), Some(agent)) => {
                metrics::counter!("a2a_mesh_turns_total", "agent" => self.record.agent.clone())
                    .increment(1);
                self.pass_on(agent.backend.run(self.job(), *turn)).await;
            }
            (Action::Reattach, Some(agent)) => {
                self.pass_on(agent.backend.reattach(self.job())).await
            }
            (Action::Run(_), None) => {
                self.feed(Input::Reported(vec![Report::Failed(gone())])).await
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
    ) -> Result<std::convert::Infallible, PeerError> {
        let began = Instant::now();
        let session = self.core.directory.session(worker).await?;
        request.remaining_ms = request.remaining_ms.saturating_sub(millis(began.elapsed()));
        let mut batches = session.start(request).await?;
        while let Some(batch) = batches.next().await {
            self.feed(Input::Relayed(batch?)).await;
        }
        Err(PeerError::Unavailable("the stream ended before the turn did".into()))
    }

    fn job(&self) -> Job {
        let Record { id, owner, context_id, handle, .. } = &self.record;
        Job {
            task: id.clone(),
            owner: owner.clone(),
            context: backend_context(owner, context_id),
            handle: handle.clone(),
            stop: self.stop.clone(),
        }
    }

    async fn pass_on(&self, reports: Reports) {
        let cut_short = || Report::Lost("the backend stopped reporting".into());
        let reports = reports.chain(futures::stream::once(async { cut_short() }));
        let mut batches = std::pin::pin!(reports.ready_chunks(REPORT_BATCH));
        while let Some(reports) = batches.next().await {
            self.feed(Input::Reported(reports)).await;
        }
    }
}
