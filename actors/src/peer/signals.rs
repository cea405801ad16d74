//! Wakes those whom a change concerns, and nobody else.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// Not tokio's `watch`, which wakes its receivers in an order that no seed can repeat.
#[derive(Default)]
pub(super) struct Signal {
    count: AtomicU64,
    raised: Notify,
    /// The least time between two wakes of one reader, in milliseconds.
    pace: AtomicU64,
}

impl Signal {
    pub(super) fn raise(&self) {
        self.count.fetch_add(1, Ordering::SeqCst);
        self.raised.notify_waiters();
    }

    pub(super) fn set_pace(&self, pace: Duration) {
        self.pace.store(crate::clock::millis(pace), Ordering::Relaxed);
    }

    pub(super) fn pace(&self) -> Duration {
        Duration::from_millis(self.pace.load(Ordering::Relaxed))
    }

    pub(super) fn changes(self: &Arc<Self>) -> Changes {
        Changes { signal: self.clone(), seen: self.count.load(Ordering::SeqCst), rests_until: None }
    }
}

/// Remembers which changes one reader has seen.
pub struct Changes {
    signal: Arc<Signal>,
    seen: u64,
    rests_until: Option<Instant>,
}

impl Changes {
    /// Waits until there have been changes since the last call. Safe to cancel.
    pub async fn changed(&mut self) {
        if let Some(until) = self.rests_until {
            Box::pin(sleep_until(until)).await;
        }
        loop {
            let raised = self.signal.raised.notified();
            let count = self.signal.count.load(Ordering::SeqCst);
            if std::mem::replace(&mut self.seen, count) != count {
                let pace = self.signal.pace();
                self.rests_until = (!pace.is_zero()).then(|| Instant::now() + pace);
                return;
            }
            raised.await;
        }
    }
}

/// A signal for each key that has a reader.
pub(super) struct Topics<K>(Mutex<(BTreeMap<K, Weak<Signal>>, usize)>);

impl<K> Default for Topics<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord> Topics<K> {
    pub(super) fn changes(&self, key: K) -> Changes {
        let (signals, sweep_at) = &mut *self.0.lock();
        if signals.len() >= *sweep_at {
            signals.retain(|_, it| it.strong_count() > 0);
            *sweep_at = 2 * signals.len() + 64;
        }
        let entry = signals.entry(key).or_default();
        let signal = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&signal);
        signal.changes()
    }

    pub(super) fn raise(&self, key: &K) {
        self.0.lock().0.get(key).and_then(Weak::upgrade).inspect(|it| it.raise());
    }

    pub(super) fn raise_all(&self) {
        self.0.lock().0.values().filter_map(Weak::upgrade).for_each(|it| it.raise());
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reader_is_woken_for_its_own_key_and_no_sooner_than_the_pace_allows() {
        let topics = Topics::default();
        let [mut first, mut second] = [1, 2].map(|key| topics.changes(key));
        (3..1000).for_each(|key| drop(topics.changes(key)));
        assert!(topics.0.lock().0.len() < 100);
        first.signal.set_pace(Duration::from_secs(1));
        topics.raise(&1);
        assert_eq!(
            [&mut first, &mut second].map(|it| it.changed().now_or_never()),
            [Some(()), None]
        );

        let began = Instant::now();
        topics.raise_all();
        second.changed().await;
        assert_eq!(began.elapsed(), Duration::ZERO);
        first.changed().await;
        assert_eq!(began.elapsed(), Duration::from_secs(1));
    }
}
