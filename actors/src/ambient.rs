//! The only place where this crate reads the clock or draws entropy. State machines never call it.
#![expect(clippy::disallowed_methods)]

use std::time::Duration;

use jiff::Timestamp;

/// To the millisecond, which is what the store keeps.
pub(crate) fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

pub(crate) fn entropy() -> u64 {
    rand::random()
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
