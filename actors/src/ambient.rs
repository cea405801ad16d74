//! The only place where this crate reads the clock or draws entropy. State machines never call it.
#![expect(clippy::disallowed_methods)]

use std::cell::RefCell;
use std::time::Duration;

use jiff::Timestamp;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};

thread_local! {
    static SIMULATED: RefCell<Option<Simulated>> = const { RefCell::new(None) };
}

/// A clock that stands still and entropy from a seed, for a simulator.
#[derive(Debug)]
pub struct Simulated {
    now: Timestamp,
    entropy: Xoshiro256PlusPlus,
}

impl Simulated {
    pub fn new(now: Timestamp, seed: u64) -> Self {
        Self { now, entropy: Xoshiro256PlusPlus::seed_from_u64(seed) }
    }

    /// Stands in for the machine's clock and entropy while `work` runs on this thread.
    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = SIMULATED.replace(Some(self));
        let result = work();
        SIMULATED.set(outer);
        result
    }
}

/// To the millisecond, which is what the store keeps.
pub(crate) fn now() -> Timestamp {
    let now = SIMULATED.with_borrow(|it| it.as_ref().map_or_else(Timestamp::now, |it| it.now));
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

pub(crate) fn entropy() -> u64 {
    SIMULATED
        .with_borrow_mut(|it| it.as_mut().map_or_else(rand::random, |it| it.entropy.next_u64()))
}

/// Saturating arithmetic, because durations come from settings and from peers.
pub(crate) trait TimeExt {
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
