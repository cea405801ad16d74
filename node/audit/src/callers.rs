//! What each caller has asked of this node, for metrics that are labelled by caller.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Bounds the values of the label.
const MAX_CALLERS: usize = 100;
/// A caller that has been quiet for this long gives its place to a new one.
const QUIET: Duration = Duration::from_secs(600);
/// No caller's name has brackets.
const OTHERS: &str = "(others)";
const STRANGERS: &str = "(no token)";

#[derive(Default)]
pub struct Callers(Mutex<HashMap<String, (CallerCounts, Instant)>>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CallerCounts {
    pub served: u64,
    /// Refused by a limit on load.
    pub limited: u64,
    /// Refused for any other reason.
    pub refused: u64,
    /// Of those served, the sends.
    pub turns: u64,
}

impl Callers {
    /// `caller` is empty for a request with no valid token.
    pub fn count(&self, caller: &str, add: impl FnOnce(&mut CallerCounts)) {
        self.count_at(if caller.is_empty() { STRANGERS } else { caller }, Instant::now(), add);
    }

    fn count_at(&self, caller: &str, now: Instant, add: impl FnOnce(&mut CallerCounts)) {
        let mut table = self.0.lock();
        if let Some((counts, seen)) = table.get_mut(caller) {
            *seen = now;
            return add(counts);
        } else if table.len() >= MAX_CALLERS {
            table.retain(|_, (_, seen)| now.duration_since(*seen) < QUIET);
        }
        let name = if table.len() < MAX_CALLERS { caller } else { OTHERS };
        let (counts, seen) = table.entry(name.into()).or_insert((CallerCounts::default(), now));
        *seen = now;
        add(counts);
    }

    pub fn all(&self) -> Vec<(String, CallerCounts)> {
        self.0.lock().iter().map(|(name, (counts, _))| (name.clone(), *counts)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_past_the_bound_are_counted_together_until_others_fall_quiet() {
        let (callers, now) = (Callers::default(), Instant::now());
        (0..1000)
            .for_each(|number| callers.count_at(&number.to_string(), now, |it| it.served += 1));
        let served = |name| callers.all().into_iter().find(|it| it.0 == name).map(|it| it.1.served);
        assert_eq!((callers.all().len(), served(OTHERS), served("500")), (101, Some(900), None));
        callers.count_at("500", now + QUIET, |it| it.served += 1);
        assert_eq!((callers.all().len(), served("500")), (1, Some(1)));
    }
}
