//! How a limit is shared between callers.

use std::collections::BTreeMap;

/// The number of permits that each caller holds.
#[derive(Default)]
pub(super) struct Shares {
    by_caller: BTreeMap<String, usize>,
    total: usize,
}

impl Shares {
    /// At the limit, a caller who has less than an equal share still gets in, or a busy caller
    /// could shut out a quiet one. So the total can reach twice the `limit`.
    pub(super) fn try_add(&mut self, caller: &str, limit: usize) -> bool {
        let own = self.by_caller.get(caller).copied().unwrap_or_default();
        let callers = self.by_caller.len() + usize::from(own == 0);
        let lacks_its_share = own < limit / callers && self.total < limit.saturating_mul(2);
        let is_admitted = self.total < limit || lacks_its_share;
        if is_admitted {
            self.add(caller);
        }
        is_admitted
    }

    pub(super) fn add(&mut self, caller: &str) {
        self.total += 1;
        match self.by_caller.get_mut(caller) {
            Some(count) => *count += 1,
            None => _ = self.by_caller.insert(caller.to_owned(), 1),
        }
    }

    pub(super) fn remove(&mut self, caller: &str) {
        self.total -= 1;
        match self.by_caller.get_mut(caller) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.by_caller.remove(caller),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quiet_callers_get_their_share_of_a_full_limit_up_to_twice_that_limit() {
        let mut shares = Shares::default();
        let take_all = |caller| (0..).take_while(|_| shares.try_add(caller, 12)).count();
        assert_eq!(["a", "b", "c", "d", "e"].map(take_all), [12, 6, 4, 2, 0]);
    }
}
