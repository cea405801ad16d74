//! Exponential backoff with jitter.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub max: Duration,
}

impl Backoff {
    pub const fn from_millis(first: u64, max: u64) -> Self {
        Self { first: Duration::from_millis(first), max: Duration::from_millis(max) }
    }

    /// The wait before retry number `retry`, counted from 0. `entropy` places it in the upper half
    /// of its range, so that those who failed together do not return together.
    pub fn delay(self, retry: u32, entropy: u64) -> Duration {
        let ceiling = self.first.saturating_mul(2u32.saturating_pow(retry)).min(self.max);
        ceiling.mul_f64(1.0 - (entropy % 1024) as f64 / 2048.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_limit() {
        let backoff = Backoff::from_millis(100, 500);
        let delays = [0, 1, 2, 3, u32::MAX].map(|retry| backoff.delay(retry, 0).as_millis());
        assert_eq!(delays, [100, 200, 400, 500, 500]);
        assert_eq!(backoff.delay(1, 512).as_millis(), 150);
    }
}
