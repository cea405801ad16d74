//! In which order an agent's transports are tried.

use std::collections::VecDeque;
use std::time::Duration;

/// The calls that count towards a score.
const WINDOW: usize = 20;

/// One transport's recent calls: the latency of each success, and nothing for each failure.
#[derive(Clone, Debug, Default)]
pub(super) struct History(VecDeque<Option<Duration>>);

impl History {
    pub(super) fn record(&mut self, latency: Option<Duration>) {
        self.0.truncate(WINDOW - 1);
        self.0.push_front(latency);
    }

    pub(super) fn works(&self) -> bool {
        self.class() == 0
    }

    /// Working transports come before untried ones, and those before failing ones.
    fn class(&self) -> u8 {
        match self.0.front() {
            Some(Some(_)) => 0,
            None => 1,
            Some(None) => 2,
        }
    }

    /// The success rate ÷ (1 + the mean latency of successes in seconds).
    fn score(&self) -> f64 {
        let successes = self.0.iter().flatten().count() as f64;
        let seconds: f64 = self.0.iter().flatten().map(Duration::as_secs_f64).sum();
        successes / self.0.len().max(1) as f64 / (1.0 + seconds / successes.max(1.0))
    }
}

/// The indexes of `histories`, best first. Equals keep their order.
pub(super) fn rank(histories: &[History]) -> Vec<usize> {
    let mut order: Vec<_> = (0..histories.len()).collect();
    order.sort_by(|a, b| {
        let a = &histories[*a];
        let b = &histories[*b];
        a.class().cmp(&b.class()).then(b.score().total_cmp(&a.score()))
    });
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    fn history(calls: &[Option<u64>]) -> History {
        let mut history = History::default();
        calls.iter().for_each(|call| history.record(call.map(Duration::from_millis)));
        history
    }

    #[test]
    fn a_slow_working_transport_is_not_dropped_for_an_untried_one() {
        assert_eq!(
            rank(&[history(&[Some(1), None]), history(&[]), history(&[Some(60_000)])]),
            [2, 1, 0]
        );
    }

    #[test]
    fn working_transports_go_by_success_and_latency() {
        let flaky = history(&[None, Some(1)]);
        let slow = history(&[Some(500)]);
        let fast = history(&[Some(5)]);
        assert_eq!(rank(&[flaky, slow, fast]), [2, 1, 0]);
    }

    #[test]
    fn old_failures_are_forgotten() {
        let healed = history(&[[None; WINDOW], [Some(1); WINDOW]].concat());
        assert_eq!(rank(&[history(&[Some(100)]), healed]), [1, 0]);
    }
}
