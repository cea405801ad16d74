//! Keeps retries to a share of new tasks, so that an outage is not amplified.

use jiff::Timestamp;

use crate::clock::TimeExt;
use crate::settings::Retry;

/// The most retries that can be saved up.
const MAX_TOKENS: f64 = 100.0;

/// A token bucket.
pub(super) struct RetryBudget {
    per_task: f64,
    per_second: f64,
    tokens: f64,
    updated: Timestamp,
}

impl RetryBudget {
    pub(super) fn new(settings: &Retry) -> Self {
        Self {
            per_task: settings.budget_ratio,
            per_second: settings.budget_per_second,
            tokens: 0.0,
            updated: Timestamp::UNIX_EPOCH,
        }
    }

    pub(super) fn earn(&mut self) {
        self.tokens = (self.tokens + self.per_task).min(MAX_TOKENS);
    }

    pub(super) fn try_spend(&mut self, now: Timestamp) -> bool {
        let earned = self.updated.time_to(now).as_secs_f64() * self.per_second;
        self.tokens = (self.tokens + earned).min(MAX_TOKENS);
        self.updated = now;
        let can_spend = self.tokens >= 1.0;
        if can_spend {
            self.tokens -= 1.0;
        }
        can_spend
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_are_earned_by_new_tasks_and_by_time() {
        let settings = Retry { budget_ratio: 0.5, budget_per_second: 2.0, ..Retry::default() };
        let mut budget = RetryBudget::new(&settings);
        let spend_all = |budget: &mut RetryBudget, second| {
            (0..).take_while(|_| budget.try_spend(Timestamp::constant(second, 0))).count()
        };
        assert_eq!(spend_all(&mut budget, 1000), 100);
        (0..6).for_each(|_| budget.earn());
        assert_eq!(spend_all(&mut budget, 1000), 3);
        assert_eq!(spend_all(&mut budget, 1002), 4);
    }
}
