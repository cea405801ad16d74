//! Push delivery: posts to webhooks what the [outbox](crate::store::Outbox) has due.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::{Event, Update};
use a2a_mesh_proto::{TaskId, Version, push_body};
use tokio::task::{Id, JoinSet};
use tokio::time::sleep;

use crate::clock::{self, TimeExt};
use crate::entropy;
use crate::lease::{Lease, Tenure};
use crate::memory::{Memory, MemoryScope};
use crate::planted::Bug;
use crate::settings::Push;
use crate::store::{Due, Record, Span, Store, StoreError, Subscription, View, reading};
use crate::trace::{ERROR_TYPE, Step, Tracer};
use crate::webhooks::Webhooks;

/// Webhooks that are being called at once. Each gets its events one at a time, in order.
const MAX_DELIVERIES: usize = 256;
const MAX_FOR_ONE_HOST: usize = 64;
/// After a failure of the store, so that a full disk does not turn into a flood of repeats.
const STORE_PAUSE: Duration = Duration::from_secs(2);

/// The webhooks that are being called.
#[derive(Default)]
struct InFlight(BTreeMap<Id, Delivery>);

struct Delivery {
    owner: String,
    host: String,
    /// The task, and its config's id.
    config: (String, String),
}

impl InFlight {
    /// Those who may take no more: an owner who has as many as are free, and an owner's host that has
    /// its most. One owner's hanging receiver must not hold up others at the same host.
    fn full(&self) -> Vec<(String, Option<String>)> {
        let mut counts = BTreeMap::<_, usize>::new();
        for Delivery { owner, host, .. } in self.0.values() {
            [(owner, None), (owner, Some(host))]
                .into_iter()
                .for_each(|it| *counts.entry(it).or_default() += 1);
        }
        let free = MAX_DELIVERIES - self.0.len();
        counts.retain(|(_, host), count| {
            *count >= if host.is_some() { MAX_FOR_ONE_HOST } else { free }
        });
        counts.into_keys().map(|(owner, host)| (owner.clone(), host.cloned())).collect()
    }
}

impl Push {
    /// A task's end never loses its importance, nor does a question that is still open.
    fn is_stale(&self, update: &Update, age: Duration, is_latest: bool) -> bool {
        let lasts = |state: TaskState| state.is_terminal() || (state.is_interrupted() && is_latest);
        !update.state().is_some_and(lasts)
            && (-self.decay_rate * age.as_secs_f64()).exp() < self.min_importance
    }
}

#[derive(Clone)]
pub(crate) struct PushDelivery {
    pub(crate) settings: Push,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) memory: Memory,
    pub(crate) webhooks: Arc<dyn Webhooks>,
    pub(crate) tracer: Arc<Tracer>,
    pub(crate) lease: Option<Arc<Lease>>,
}

impl PushDelivery {
    /// Delivers what is due, for ever. All its state is in the store, so a delivery that panics
    /// is simply due again.
    pub(crate) async fn run(self) {
        let mut deliveries = JoinSet::new();
        let mut in_flight = InFlight::default();
        loop {
            let mut pause = Duration::MAX;
            let full = in_flight.full();
            let tenure = self.lease.as_ref().map(|it| it.tenure());
            let due =
                self.store.due(MAX_DELIVERIES + 1, full.clone()).await.unwrap_or_else(|error| {
                    tracing::warn!(%error, "cannot read the push outbox");
                    pause = STORE_PAUSE;
                    Vec::new()
                });
            let taken: BTreeSet<_> = in_flight.0.values().map(|it| it.config.clone()).collect();
            for Due { at, owner, host, subscription } in due {
                let config = (subscription.config.task_id.clone(), subscription.config.id.clone());
                let wait = clock::now().time_to(at);
                if !wait.is_zero() {
                    pause = pause.min(wait);
                } else if !taken.contains(&config) && in_flight.0.len() < MAX_DELIVERIES {
                    let id = deliveries.spawn(self.clone().serve(subscription, tenure)).id();
                    in_flight.0.insert(id, Delivery { owner, host, config });
                    if in_flight.full() != full {
                        // Others may be waiting behind those that must now be left out.
                        pause = Duration::ZERO;
                        break;
                    }
                }
            }
            let mut ended = tokio::select! {
                biased;
                Some(ended) = deliveries.join_next_with_id() => Some(ended),
                () = self.store.became_due() => None,
                () = sleep(pause) => None,
            };
            while let Some(ended) = ended.take().or_else(|| deliveries.try_join_next_with_id()) {
                if ended.is_err() {
                    sleep(STORE_PAUSE).await;
                }
                in_flight.0.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
            }
        }
    }

    async fn serve(self, mut subscription: Subscription, tenure: Option<Tenure>) {
        let saved = match self.deliver(&mut subscription, tenure).await {
            Ok(wait) => self.store.advance(&subscription, clock::now().plus(wait)).await,
            Err(error) => Err(error),
        };
        if let Err(error) = saved {
            tracing::warn!(%error, "cannot use the push outbox");
            sleep(STORE_PAUSE).await;
        }
    }

    /// Moves the cursor as far as the webhook lets it. Returns the wait before the next call.
    async fn deliver(
        &self,
        subscription: &mut Subscription,
        tenure: Option<Tenure>,
    ) -> Result<Duration, StoreError> {
        let id = TaskId::from(&*subscription.config.task_id);
        let Some((record, view)) = self.store.load(&id).await? else { return Ok(Duration::ZERO) };
        let account = self.memory.of(&record.owner);
        let latest = view.cursor.sequence;
        let (events, charge) =
            reading::page(&*self.store, &id, subscription.cursor, &account).await?;
        let memory = MemoryScope::new(account);
        charge.into_iter().for_each(|it| memory.keep(it));
        let count =
            |outcome| metrics::counter!("a2a_mesh_pushes_total", "outcome" => outcome).increment(1);
        for (at, Event { id, update }) in events {
            if self.settings.is_stale(&update, at.time_to(clock::now()), id.sequence >= latest) {
                count("stale");
            } else if let Some(body) = self
                .body(subscription.version, (&record, &view), id.sequence, &update, &memory)
                .await?
            {
                // Another node may have taken the webhook over, and be further on.
                if self.lease.as_ref().is_some_and(|it| it.valid_tenure() != tenure) {
                    return Ok(STORE_PAUSE);
                }
                if let Err(problem) = self.post(subscription, (&record, &view), body).await
                    && !Bug::DropPush.is_planted()
                {
                    count("failed");
                    let wait = self.settings.retry().delay(subscription.failures, entropy::draw());
                    subscription.failures = subscription.failures.saturating_add(1);
                    if subscription.failures == 1 {
                        tracing::warn!(task = %record.id, problem, "a push failed and will be retried");
                    }
                    return Ok(wait);
                }
                count("delivered");
                subscription.failures = 0;
            }
            subscription.cursor = id.sequence;
        }
        Ok(Duration::ZERO)
    }

    async fn post(
        &self,
        subscription: &Subscription,
        (record, view): (&Record, &View),
        body: String,
    ) -> Result<(), String> {
        let span = self.tracer.parent(&view.headers).map(|it| it.new_child());
        let began = clock::now();
        let posted = self.webhooks.post(subscription, body, span.map(|it| it.header())).await;
        if let Some(span) = span {
            let failure = posted.is_err().then_some((ERROR_TYPE, "undelivered"));
            self.tracer.end(span, Step::Push, began, record, failure.as_slice());
        }
        posted
    }

    async fn body(
        &self,
        version: Version,
        (record, view): (&Record, &View),
        sequence: u64,
        update: &Update,
        memory: &MemoryScope,
    ) -> Result<Option<String>, StoreError> {
        let mut then = None;
        if version == Version::V03 {
            // 0.3 posts the whole task, so a post for each chunk would cost the square of the output.
            if update.state().is_none() {
                return Ok(None);
            }
            memory.cover(view.bytes()).await;
            let span = Span { after: 0, until: sequence, said: true, output: true };
            then = self.store.replay(&record.id, span, View::whole(record)).await?;
        }
        let task = || then.unwrap_or_default().task;
        Ok(View::item(record, update).map(|item| push_body(version, item, task)))
    }
}

#[cfg(test)]
mod tests {
    use a2a_mesh_proto::a2a::TaskStatus;
    use a2a_mesh_proto::event::StatusChange;

    use super::*;

    #[test]
    fn progress_goes_stale_and_outcomes_do_not() {
        let settings = Push::default();
        let is_stale = |state, seconds, is_latest| {
            let status = TaskStatus { state, ..TaskStatus::default() };
            let update = Update::Status(StatusChange { status, ..StatusChange::default() });
            settings.is_stale(&update, Duration::from_secs(seconds), is_latest)
        };
        assert!(!is_stale(TaskState::Working, 2302, true));
        assert!(is_stale(TaskState::Working, 2303, true));
        assert!(!is_stale(TaskState::Failed, 1_000_000, true));
        assert!(!is_stale(TaskState::InputRequired, 1_000_000, true));
        assert!(is_stale(TaskState::InputRequired, 1_000_000, false));
    }
}
