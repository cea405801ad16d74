//! How much work is let in, and in which order it runs. [`queue`] decides without I/O, and the
//! guards here give back what they hold when they are dropped, also in a panic.

mod queue;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::queue::Queue;
use crate::ambient::TimeExt;

/// Counts what each key holds. A clone shares the counts.
#[derive(Clone)]
pub(crate) struct Tally<K>(Arc<Mutex<BTreeMap<K, usize>>>);

pub(crate) struct Counted<K: Ord>(Tally<K>, K);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Ord + Clone> Tally<K> {
    pub(crate) fn add(&self, key: K) -> Counted<K> {
        *self.0.lock().entry(key.clone()).or_default() += 1;
        Counted(Self(self.0.clone()), key)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(crate) fn count(&self, key: &K) -> usize {
        self.0.lock().get(key).copied().unwrap_or_default()
    }
}

impl<K: Ord> Drop for Counted<K> {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock();
        match counts.get_mut(&self.1) {
            Some(1) => _ = counts.remove(&self.1),
            Some(count) => *count -= 1,
            None => {}
        }
    }
}

/// Room for turns, by agent and caller.
pub(crate) type Places = Tally<(String, String)>;
/// Room for one turn, queued or running.
pub(crate) type Place = Counted<(String, String)>;

impl Places {
    /// A full queue still takes a caller who has less than an equal share of it, or a busy caller
    /// could shut out a quiet one. So it can reach twice its `limit`.
    pub(crate) fn try_add(&self, agent: &str, caller: &str, limit: usize) -> Option<Place> {
        let (key, mut counts) = ((agent.to_owned(), caller.to_owned()), self.0.lock());
        let of_agent = counts
            .range((key.0.clone(), String::new())..)
            .take_while(|((name, _), _)| name == agent);
        let (others, total) = of_agent.fold((0, 0), |(others, total), (it, count)| {
            (others + usize::from(*it != key), total + count)
        });
        let own = counts.get(&key).copied().unwrap_or_default();
        (total < limit || (own < limit / (others + 1) && total < limit.saturating_mul(2))).then(
            || {
                counts.insert(key.clone(), own + 1);
                Counted(Self(self.0.clone()), key)
            },
        )
    }
}

/// A [`Queue`] that can be waited in.
#[derive(Clone)]
pub(crate) struct Line(Arc<Mutex<Queue<CancellationToken>>>);

/// A turn's place in a [`Line`], and once it is called, its slot.
pub(crate) struct Ticket {
    line: Line,
    number: u64,
    called: CancellationToken,
}

impl Line {
    pub(crate) fn new(slots: usize) -> Self {
        Self(Arc::new(Queue::new(slots).into()))
    }

    pub(crate) fn join(&self, caller: &str, conversation: &str) -> Ticket {
        let called = CancellationToken::new();
        let number = self.change(|queue| queue.join(caller, conversation, called.clone()));
        Ticket { line: self.clone(), number, called }
    }

    pub(crate) fn set_slots(&self, slots: usize) {
        self.change(|queue| queue.set_slots(slots));
    }

    /// How many are running, and how many wait.
    pub(crate) fn counts(&self) -> (usize, usize) {
        self.0.lock().counts()
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queue<CancellationToken>) -> T) -> T {
        let mut queue = self.0.lock();
        let result = change(&mut queue);
        while let Some(called) = queue.poll_next() {
            called.cancel();
        }
        result
    }
}

impl Ticket {
    /// Tells the conversation's next turn, if one waits, where this one has gone.
    pub(crate) fn pass_on(&self, worker: NodeId) {
        self.line.0.lock().note(self.number, worker);
    }

    /// What the previous turn has passed on. It is given once.
    pub(crate) fn take_note(&self) -> Option<NodeId> {
        self.line.0.lock().take_note(self.number)
    }

    pub(crate) fn is_called(&self) -> bool {
        self.called.is_cancelled()
    }

    pub(crate) fn called(&self) -> impl Future<Output = ()> + Send + use<> {
        self.called.clone().cancelled_owned()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.line.change(|queue| queue.leave(self.number));
    }
}

/// A Michaelis-Menten delay, which slows callers down gently as an agent fills up.
#[derive(Clone, Copy, Debug)]
pub struct Saturation {
    pub base_delay: Duration,
    /// The load at which the delay is half of the base.
    pub km: f64,
}

impl Saturation {
    pub(crate) fn delay(&self, load: f64) -> Duration {
        self.base_delay.mul_f64(load / (self.km + load))
    }
}

/// Keeps retries to a share of new tasks, so that an outage is not amplified.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    per_task: f64,
    per_second: f64,
    tokens: f64,
    updated: Timestamp,
}

impl Budget {
    /// The most retries that can be saved up.
    const MAX_TOKENS: f64 = 100.0;

    pub(crate) fn new(per_task: f64, per_second: f64) -> Self {
        Self { per_task, per_second, tokens: 0.0, updated: Timestamp::UNIX_EPOCH }
    }

    pub(crate) fn earn(&mut self) {
        self.tokens = (self.tokens + self.per_task).min(Self::MAX_TOKENS);
    }

    pub(crate) fn try_spend(&mut self, now: Timestamp) -> bool {
        let earned = self.updated.time_to(now).as_secs_f64() * self.per_second;
        (self.tokens, self.updated) = ((self.tokens + earned).min(Self::MAX_TOKENS), now);
        let can = self.tokens >= 1.0;
        self.tokens -= f64::from(can);
        can
    }
}
