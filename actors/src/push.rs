//! Push notifications. The outbox is each config's cursor into its task's event log, so it is as
//! durable as the log and holds no second copy of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::a2a::{PushConfig, TaskState};
use a2a_mesh_proto::event::{Event, Update};
use a2a_mesh_proto::{Error, TaskId, Version, push_body};
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::ambient::{self, TimeExt};
use crate::backoff::Backoff;
use crate::store::{Store, StoreError};
use crate::task::{Record, View};

/// Webhooks that are being called at once. Each gets its events one at a time, in order.
const MAX_DELIVERIES: usize = 256;
/// After a failure of the store, so that a full disk does not turn into a flood of repeats.
const STORE_PAUSE: Duration = Duration::from_secs(2);

#[async_trait]
pub trait Webhooks: Send + Sync + 'static {
    /// Whether a caller may register `url`.
    async fn check(&self, url: &str) -> Result<(), Error>;
    async fn post(&self, subscription: &Subscription, body: String) -> Result<(), String>;
}

/// The part of the store that holds push configs. [`Store::commit`] adds them, and makes a
/// task's configs due whenever it adds events.
#[async_trait]
pub trait Outbox: Send + Sync {
    /// Ordered by id.
    async fn subscriptions(&self, task: &TaskId) -> Result<Vec<Subscription>, StoreError>;

    async fn unsubscribe(&self, task: &TaskId, id: &str) -> Result<(), StoreError>;

    /// Up to `limit` subscriptions that have events to deliver, the soonest due first.
    async fn due(&self, limit: usize) -> Result<Vec<(Timestamp, Subscription)>, StoreError>;

    /// Returns when a commit has made something due since this last returned.
    async fn became_due(&self);

    /// Some of the events after the cursor, each with the time when it was stored.
    async fn backlog(&self, of: &Subscription) -> Result<Option<Backlog>, StoreError>;

    /// Saves the cursor and the failures. If events remain, they are due at `retry`.
    async fn advance(
        &self,
        subscription: &Subscription,
        retry: Timestamp,
    ) -> Result<(), StoreError>;
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub config: PushConfig,
    /// The registrant's, which the payloads are written in.
    pub version: Version,
    /// The last event that was delivered or dropped.
    pub cursor: u64,
    pub failures: u32,
}

#[derive(Debug)]
pub struct Backlog {
    pub record: Record,
    pub events: Vec<(Timestamp, Event)>,
    /// The sequence number of the task's last event.
    pub latest: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct PushSettings {
    pub retry: Backoff,
    /// An event's importance is e^(−`decay_rate` × its age in seconds).
    pub decay_rate: f64,
    pub min_importance: f64,
}

impl PushSettings {
    /// A task's end never loses its importance, nor does a question that is still open.
    fn is_stale(&self, update: &Update, age: Duration, is_latest: bool) -> bool {
        let lasts = |state: TaskState| state.is_terminal() || (state.is_interrupted() && is_latest);
        !update.state().is_some_and(lasts)
            && (-self.decay_rate * age.as_secs_f64()).exp() < self.min_importance
    }
}

#[derive(Clone)]
pub(crate) struct Courier {
    pub(crate) settings: PushSettings,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) webhooks: Arc<dyn Webhooks>,
}

impl Courier {
    /// Delivers what is due, for ever. All its state is in the store, so a delivery that panics
    /// is simply due again.
    pub(crate) async fn run(&self) {
        let mut deliveries = JoinSet::new();
        let mut busy = BTreeMap::new();
        loop {
            let mut pause = Duration::MAX;
            let due = self.store.due(MAX_DELIVERIES + 1).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot read the push outbox");
                pause = STORE_PAUSE;
                Vec::new()
            });
            let taken: BTreeSet<_> = busy.values().cloned().collect();
            for (at, subscription) in due {
                let key = (subscription.config.task_id.clone(), subscription.config.id.clone());
                let wait = ambient::now().time_to(at);
                if !wait.is_zero() {
                    pause = pause.min(wait);
                } else if !taken.contains(&key) && busy.len() < MAX_DELIVERIES {
                    busy.insert(deliveries.spawn(self.clone().serve(subscription)).id(), key);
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
                busy.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
            }
        }
    }

    async fn serve(self, mut subscription: Subscription) {
        let saved = match self.deliver(&mut subscription).await {
            Ok(wait) => self.store.advance(&subscription, ambient::now().plus(wait)).await,
            Err(error) => Err(error),
        };
        if let Err(error) = saved {
            tracing::warn!(%error, "cannot use the push outbox");
            sleep(STORE_PAUSE).await;
        }
    }

    /// Moves the cursor as far as the webhook lets it. Returns the wait before the next call.
    async fn deliver(&self, subscription: &mut Subscription) -> Result<Duration, StoreError> {
        let Some(Backlog { record, events, latest }) = self.store.backlog(subscription).await?
        else {
            return Ok(Duration::ZERO);
        };
        let count =
            |outcome| metrics::counter!("a2a_mesh_pushes_total", "outcome" => outcome).increment(1);
        for (at, Event { id, update }) in events {
            if self.settings.is_stale(&update, at.time_to(ambient::now()), id.sequence == latest) {
                count("stale");
            } else if let Some(body) =
                self.body(subscription.version, &record, id.sequence, &update).await?
            {
                if let Err(problem) = self.webhooks.post(subscription, body).await {
                    count("failed");
                    let wait = self.settings.retry.delay(subscription.failures, ambient::entropy());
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

    async fn body(
        &self,
        version: Version,
        record: &Record,
        sequence: u64,
        update: &Update,
    ) -> Result<Option<String>, StoreError> {
        let mut log = Vec::new();
        if version == Version::V03 {
            // 0.3 posts the whole task, so a post for each chunk would cost the square of the output.
            if update.state().is_none() {
                return Ok(None);
            }
            log = self.store.load(&record.id).await?.map(|(_, log)| log).unwrap_or_default();
            log.retain(|event| event.id.sequence <= sequence);
        }
        let task = || View::new(record, &log).task;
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
        let retry = Backoff::from_millis(1, 1);
        let settings = PushSettings { retry, decay_rate: 0.001, min_importance: 0.1 };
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
