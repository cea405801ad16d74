//! The only place where this crate reads a clock. State machines are told the time instead.
//!
//! Every wait runs on the steady clock. The time of day is for display.
#![expect(clippy::disallowed_methods)]

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

/// A smaller difference between the two clocks is the time between reading them.
const SMALLEST_STEP_MS: u64 = 100;

static STARTED: LazyLock<(Instant, Timestamp)> =
    LazyLock::new(|| (Instant::now(), Timestamp::now()));
/// What [`resume`] has added to the steady clock.
static SHIFT_MS: AtomicI64 = AtomicI64::new(0);
static SKEW_MS: AtomicI64 = AtomicI64::new(0);

thread_local! {
    /// A simulator's time and skew.
    static STOPPED: Cell<Option<(Timestamp, SignedDuration)>> = const { Cell::new(None) };
}

/// Runs `work` on this thread with the clock standing at `now`, for a simulator.
pub fn stopped_at<T>(now: Timestamp, skew: SignedDuration, work: impl FnOnce() -> T) -> T {
    let outer = STOPPED.replace(Some((now, skew)));
    let result = work();
    STOPPED.set(outer);
    result
}

/// The steady clock. It begins at the time of day, and takes no part in that clock's steps.
/// To the millisecond, which is what the store keeps.
pub fn now() -> Timestamp {
    let steady = || STARTED.1.plus(STARTED.0.elapsed()).as_millisecond() + SHIFT_MS.load(Relaxed);
    let now = STOPPED.get().map_or_else(steady, |(now, _)| now.as_millisecond());
    Timestamp::from_millisecond(now).unwrap_or_default()
}

/// How far the time of day is ahead of the steady clock: the sum of its steps.
pub fn skew() -> SignedDuration {
    if let Some((_, skew)) = STOPPED.get() {
        return skew;
    }
    let known = SKEW_MS.load(Relaxed);
    let measure = || Timestamp::now().as_millisecond() - now().as_millisecond();
    // Twice, since a thread may be held up between its two readings.
    let has_stepped = (0..2).all(|_| measure().abs_diff(known) >= SMALLEST_STEP_MS);
    if has_stepped {
        SKEW_MS.store(measure(), Relaxed);
    }
    SignedDuration::from_millis(SKEW_MS.load(Relaxed))
}

/// A moment of the steady clock, as people are shown it.
pub fn time_of_day(steady: Timestamp) -> Timestamp {
    steady.checked_add(skew()).unwrap_or(steady)
}

/// Goes on from a run that had this `skew`, and that `reached` this time. The time between two runs
/// is known only by the time of day, and counts as none if that has gone back.
pub fn resume(reached: Timestamp, skew: SignedDuration) {
    let resumed = Timestamp::now().checked_sub(skew).unwrap_or(reached).max(reached);
    SHIFT_MS.fetch_add(resumed.as_millisecond() - now().as_millisecond(), Relaxed);
}

/// Sets the steady clock by a shared store's, so that stored times mean the same to all its nodes.
pub fn set(to: Timestamp) {
    SHIFT_MS.fetch_add(to.as_millisecond() - now().as_millisecond(), Relaxed);
}

/// Saturating arithmetic, because durations come from settings and from peers.
pub trait TimeExt {
    fn plus(self, duration: Duration) -> Timestamp;
    fn minus(self, duration: Duration) -> Timestamp;
    /// Zero if `later` has passed.
    fn time_to(self, later: Timestamp) -> Duration;
}

impl TimeExt for Timestamp {
    fn plus(self, duration: Duration) -> Timestamp {
        self.checked_add(duration).unwrap_or(Timestamp::MAX)
    }

    fn minus(self, duration: Duration) -> Timestamp {
        self.checked_sub(duration).unwrap_or(Timestamp::MIN)
    }

    fn time_to(self, later: Timestamp) -> Duration {
        self.duration_until(later).try_into().unwrap_or_default()
    }
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
