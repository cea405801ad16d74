//! Settles races between nodes that get one idempotency key at the same moment.

use std::collections::BTreeMap;
use std::time::Duration;

use a2a_mesh_proto::TaskId;
use jiff::Timestamp;

use crate::clock::TimeExt;

/// Far longer than a claimant needs to store its task, after which the store answers for the key.
const CLAIM_FOR: Duration = Duration::from_secs(15);
const MAX_CLAIMS: usize = 100_000;

/// The keys that this node has been asked to arbitrate lately, each with its first claimant.
#[derive(Default)]
pub(super) struct Claims(BTreeMap<String, (TaskId, Timestamp)>);

impl Claims {
    /// Returns the task that has the key.
    pub(super) fn claim(&mut self, key: &str, task: TaskId, now: Timestamp) -> TaskId {
        if let Some((first, at)) = self.0.get(key)
            && at.time_to(now) < CLAIM_FOR
        {
            return first.clone();
        }
        if self.0.len() < MAX_CLAIMS {
            self.0.insert(key.to_owned(), (task.clone(), now));
        }
        task
    }

    pub(super) fn release_stale(&mut self, now: Timestamp) {
        self.0.retain(|_, (_, at)| at.time_to(now) < CLAIM_FOR);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_claimant_has_the_key_until_its_claim_is_stale() {
        let mut claims = Claims::default();
        let winners = [("a", 0), ("b", 14), ("c", 15)].map(|(task, second)| {
            claims.claim("key", task.into(), Timestamp::constant(second, 0)).to_string()
        });
        assert_eq!(winners, ["a", "a", "c"]);
    }
}
