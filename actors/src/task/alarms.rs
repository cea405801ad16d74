//! One queue for the deadlines of all tasks, so that none needs a timer task of its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

/// Further off than any process lives, and near enough to add to the clock.
const NEVER: Duration = Duration::from_secs(100 * 365 * 86_400);

type Key = (Instant, u64);

/// `T` is whom an alarm is for.
pub(crate) struct Alarms<T> {
    queue: Arc<Queue<T>>,
    _ringer: AbortOnDropHandle<()>,
}

struct Queue<T> {
    state: Mutex<State<T>>,
    is_earlier: Notify,
}

struct State<T> {
    alarms: BTreeMap<Key, T>,
    count: u64,
    /// When the ringer looks next. The alarm that it waits for may be gone.
    wakes_at: Instant,
}

/// It does not ring once it is dropped.
pub(crate) struct Alarm<T>(Arc<Queue<T>>, Key);

impl<T: Send + 'static> Alarms<T> {
    pub(crate) fn start(ring: fn(T)) -> Self {
        let state = State { alarms: BTreeMap::new(), count: 0, wakes_at: Instant::now() + NEVER };
        let queue = Arc::new(Queue { state: state.into(), is_earlier: Notify::new() });
        let shared = queue.clone();
        let ringer = tokio::spawn(async move {
            loop {
                let (due, wakes_at) = shared.state.lock().take_due(Instant::now());
                due.into_values().for_each(ring);
                let _ = timeout_at(wakes_at, shared.is_earlier.notified()).await;
            }
        });
        Self { queue, _ringer: AbortOnDropHandle::new(ringer) }
    }

    pub(crate) fn set(&self, after: Duration, target: T) -> Alarm<T> {
        let mut state = self.queue.state.lock();
        state.count += 1;
        let key = (Instant::now() + after.min(NEVER), state.count);
        state.alarms.insert(key, target);
        if key.0 < state.wakes_at {
            state.wakes_at = key.0;
            self.queue.is_earlier.notify_one();
        }
        Alarm(self.queue.clone(), key)
    }
}

impl<T> State<T> {
    /// With the time to look again.
    fn take_due(&mut self, now: Instant) -> (BTreeMap<Key, T>, Instant) {
        let later = self.alarms.split_off(&(now, u64::MAX));
        self.wakes_at = later.first_key_value().map_or(now + NEVER, |(key, _)| key.0);
        (std::mem::replace(&mut self.alarms, later), self.wakes_at)
    }
}

impl<T> Drop for Alarm<T> {
    fn drop(&mut self) {
        self.0.state.lock().alarms.remove(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn alarms_ring_at_their_times_unless_they_are_dropped() {
        let (bell, mut rung) = mpsc::unbounded_channel();
        let alarms = Alarms::start(|bell: mpsc::UnboundedSender<()>| bell.send(()).unwrap());
        let began = Instant::now();
        let mut set = Vec::new();
        for seconds in [u64::MAX, 9, 2, 5, 1] {
            set.push(alarms.set(Duration::from_secs(seconds), bell.clone()));
            tokio::task::yield_now().await;
        }
        set.pop();
        for seconds in [2, 5, 9] {
            rung.recv().await;
            assert_eq!(began.elapsed(), Duration::from_secs(seconds));
        }
    }
}
