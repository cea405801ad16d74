//! Permits that a worker keeps for the offers that it has accepted.

use std::collections::BTreeMap;
use std::time::Duration;

use a2a_mesh_proto::wire::Verdict;
use a2a_mesh_proto::{Setting, TaskId};
use jiff::Timestamp;

use crate::admission::{self, Permit};
use crate::agent::Agent;
use crate::clock::TimeExt;
use crate::memory::{Account, COPIES, Charge, LARGE_BYTES};

/// How long an accepted offer keeps its permit. The home needs one sync and one trip to start it.
const OFFER_HOLD: Duration = Duration::from_secs(5);

/// The agents' queues bound this table. It is not stored: a start that finds no permit here
/// competes for a new one.
#[derive(Default)]
pub(super) struct Offers(BTreeMap<TaskId, Accepted>);

pub(super) struct Accepted {
    at: Timestamp,
    pub(super) permit: Permit,
    /// For a large turn, until it is stored.
    pub(super) memory: Option<Charge>,
}

/// What a turn needs of its worker.
pub(super) struct Needs<'a> {
    pub(super) agent: &'a Agent,
    pub(super) owner: &'a str,
    pub(super) account: Account,
    pub(super) bytes: usize,
}

impl Offers {
    /// An offer that is made again keeps its permit.
    pub(super) fn accept(
        &mut self,
        id: TaskId,
        needs: Needs,
        now: Timestamp,
    ) -> Result<(), (Verdict, String)> {
        let Needs { agent, owner, account, bytes } = needs;
        let permit = self.take(&id).map(|it| it.permit).or_else(|| agent.try_admit(owner));
        let is_large = bytes > LARGE_BYTES;
        if permit.is_none() || is_large {
            self.release_stale(now);
        }
        let full = || {
            (Verdict::Full, admission::refuse(Setting::MaxQueued, agent.queue_is_full()).message)
        };
        let permit = permit.or_else(|| agent.try_admit(owner)).ok_or_else(full)?;
        let mut memory = None;
        if is_large {
            let none_free =
                (Verdict::Unavailable, "the worker has no memory free for the turn".into());
            memory = Some(account.try_reserve(bytes.saturating_mul(2 * COPIES)).ok_or(none_free)?);
        }
        self.0.insert(id, Accepted { at: now, permit, memory });
        Ok(())
    }

    pub(super) fn take(&mut self, id: &TaskId) -> Option<Accepted> {
        self.0.remove(id)
    }

    pub(super) fn release_stale(&mut self, now: Timestamp) {
        self.0.retain(|_, it| it.at.time_to(now) < OFFER_HOLD);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::examples::agent;
    use crate::memory::Memory;

    #[test]
    fn an_accepted_offer_holds_its_permit_until_it_is_stale() {
        let agent = agent("coder", true);
        let memory = Memory::new(1, Duration::ZERO);
        let mut offers = Offers::default();
        let verdicts = [("a", 0), ("a", 1), ("b", 5), ("b", 6)].map(|(task, second)| {
            let needs = Needs { agent: &agent, owner: "ci", account: memory.of("ci"), bytes: 1 };
            offers.accept(task.into(), needs, Timestamp::constant(second, 0)).map_err(|it| it.0)
        });
        assert_eq!(verdicts, [Ok(()), Ok(()), Err(Verdict::Full), Ok(())]);
        assert!(offers.take(&"a".into()).is_none() && offers.take(&"b".into()).is_some());
    }
}
