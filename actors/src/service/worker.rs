//! The worker's side of a hand-over: offer, accept, start.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::wire::{Handover, OfferReply, StartRequest, Verdict};
use a2a_mesh_proto::{NodeId, TaskId, json};
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{TaskService, overloaded, shutting_down};
use crate::admission::Place;
use crate::ambient::{self, TimeExt};
use crate::memory::{COPIES, LARGE_BYTES, Lease};
use crate::peer::{Batch, PeerError, PeerResult};
use crate::task::actor::{Refusal, Request};
use crate::task::machine::Start;

/// How long an accepted offer keeps its place. The home needs one sync and one trip to start it.
const OFFER_HOLD: Duration = Duration::from_secs(5);

/// Places kept for accepted offers, so the agents' queues bound this table. It is not stored: a
/// start that finds no place here competes for a new one.
#[derive(Default)]
pub(super) struct Offers(Mutex<BTreeMap<TaskId, Accepted>>);

struct Accepted {
    at: Instant,
    place: Place,
    /// For a large turn, until it is stored.
    lease: Option<Lease>,
}

impl Offers {
    fn take(&self, id: &TaskId) -> (Option<Place>, Option<Lease>) {
        self.0.lock().remove(id).map_or((None, None), |it| (Some(it.place), it.lease))
    }

    pub(super) fn release_stale(&self) {
        self.0.lock().retain(|_, it| it.at.elapsed() < OFFER_HOLD);
    }
}

impl TaskService {
    /// Answers from memory, and runs nothing.
    pub fn offer(&self, home: NodeId, handover: &Handover) -> OfferReply {
        let (verdict, reason) = match self.reserve(home, handover) {
            Ok(()) => (Verdict::Accepted, String::new()),
            Err(refusal) => refusal,
        };
        OfferReply { verdict: verdict.into(), reason }
    }

    fn reserve(&self, home: NodeId, handover: &Handover) -> Result<(), (Verdict, String)> {
        let id = task_id(home, handover).map_err(|why| (Verdict::Refused, why.to_string()))?;
        let agent = self.core.offered(handover).map_err(|why| (Verdict::Refused, why))?;
        if self.core.draining.is_cancelled() {
            return Err((Verdict::Unavailable, shutting_down().message));
        } else if !agent.is_available() {
            return Err((Verdict::Unavailable, format!("agent {} is down", handover.agent)));
        } else if self.active_tasks() >= self.settings.max_active_tasks {
            return Err((Verdict::Full, self.too_many_tasks().message));
        }
        let place =
            self.offers.take(&id).0.or_else(|| agent.try_place(&handover.owner)).or_else(|| {
                self.offers.release_stale();
                agent.try_place(&handover.owner)
            });
        let place = place
            .ok_or_else(|| (Verdict::Full, overloaded("max_queued", &agent.full()).message))?;
        let bytes = usize::try_from(handover.bytes).unwrap_or(usize::MAX);
        let reserve = || {
            self.offers.release_stale();
            let reserved =
                self.core.memory.of(&handover.owner).try_reserve(bytes.saturating_mul(2 * COPIES));
            reserved
                .ok_or((Verdict::Unavailable, "the worker has no memory free for the turn".into()))
        };
        let lease = (bytes > LARGE_BYTES).then(reserve).transpose()?;
        self.offers.0.lock().insert(id, Accepted { at: Instant::now(), place, lease });
        Ok(())
    }

    /// Takes the turn if it is new, and streams the events after the home's cursor to its end.
    pub async fn start_turn(
        &self,
        home: NodeId,
        request: StartRequest,
    ) -> PeerResult<BoxStream<'static, PeerResult<Batch>>> {
        let handover = request.handover.unwrap_or_default();
        let id = task_id(home, &handover)?;
        let opening =
            request.opening.into_iter().map(|it| Event::try_from(&it)).collect::<Result<_, _>>();
        let mut follower = self.follow(&id, &handover.owner);
        let start = Arc::new(Start {
            home,
            handover,
            context_id: request.context_id,
            opening: opening.map_err(|error| PeerError::Refused(error.message))?,
            cursor: request.cursor,
            remaining: Duration::from_millis(request.remaining_ms),
            input_wait: Duration::from_millis(request.input_wait_ms),
            cancel: request.cancel,
            cancel_metadata: json::decode(&request.cancel_metadata, "").ok(),
            key: Some(request.key).filter(|key| !key.is_empty()),
        });
        let (place, _lease) = self.offers.take(&id);
        let (record, view) = self
            .ask(&id, Request::Start { start, place: place.into() })
            .await
            .map_err(|refusal| match refusal {
                Refusal::Peer(error) => error,
                Refusal::Caller(error) => PeerError::Unavailable(error.message),
            })?;
        follower.resume(request.cursor, view.cursor.sequence);
        let (latest, remaining) = (view.cursor.sequence, ambient::now().time_to(record.deadline));
        let closed = self.closed.clone();
        Ok(Box::pin(async_stream::try_stream! {
            while let Some(events) = closed.run_until_cancelled(follower.next()).await {
                let events = events.map_err(|error| PeerError::Unavailable(error.to_string()))?;
                let is_last = events.iter().any(|it| it.update.ends_turn() && it.id.sequence >= latest);
                yield Batch { events, latest, remaining };
                if is_last {
                    break;
                }
            }
        }))
    }
}

/// A node may hand over only ids of its own making, so it cannot take another node's.
fn task_id(home: NodeId, handover: &Handover) -> PeerResult<TaskId> {
    let id = TaskId::from(handover.task_id.as_str());
    let foreign = || PeerError::Refused("the task id was not made by the calling node".into());
    id.was_minted_by(home).then_some(id).ok_or_else(foreign)
}
