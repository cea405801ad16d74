//! How much work a node lets in, and in which order it goes on.
//!
//! Whatever is bounded is held as a [`Permit`] of some [`Limiter`]. Each local agent has a limiter
//! of its own, and [`Admission`] has those of the node.

mod limiter;
mod queue;
mod retries;
mod shares;

use std::collections::BTreeMap;
use std::time::Duration;

use a2a_mesh_proto::{Error, ErrorKind, NodeId, Setting};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(crate) use self::limiter::{Limiter, Permit};
use self::retries::RetryBudget;
use crate::clock;
use crate::settings::Retry;

pub(crate) struct Admission {
    /// By agent, the turns that this node is the home of.
    turns: Mutex<BTreeMap<String, Limiter>>,
    new_tasks: Limiter,
    conversations: Limiter,
    backlog: Limiter,
    watches: Limiter,
    max_watches: usize,
    retries: Mutex<RetryBudget>,
    /// Cancelled when the node begins to shut down. No new turn is taken after that.
    pub(crate) draining: CancellationToken,
}

/// What one replica adds to the limit on its agent's turns.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    /// Its `max_concurrent` and `max_queued` together.
    pub(crate) turns: usize,
    pub(crate) is_available: bool,
    /// The turns that this node has handed to it, and not seen end.
    pub(crate) handed: usize,
}

impl Admission {
    pub(crate) fn new(max_active_tasks: usize, retry: &Retry) -> Self {
        Self {
            turns: Mutex::default(),
            new_tasks: Limiter::default(),
            conversations: Limiter::default(),
            backlog: Limiter::default(),
            watches: Limiter::default(),
            // Quiet callers' shares can double it, which leaves half of the actors for turns.
            max_watches: max_active_tasks.div_ceil(4),
            retries: RetryBudget::new(retry).into(),
            draining: CancellationToken::new(),
        }
    }

    pub(crate) fn check_not_draining(&self) -> Result<(), Error> {
        if self.draining.is_cancelled() { Err(shutting_down()) } else { Ok(()) }
    }

    /// Admits a new task's turn at its home, if the agent's `replicas` can take another.
    pub(crate) fn try_admit(
        &self,
        agent: &str,
        caller: &str,
        replicas: &[Capacity],
    ) -> Option<Permit> {
        self.turns_of(agent).try_acquire(caller, turn_limit(replicas))
    }

    /// Admits a turn of a task that was accepted earlier, whatever the limit.
    pub(crate) fn readmit(&self, agent: &str, caller: &str) -> Permit {
        self.turns_of(agent).acquire(caller)
    }

    fn turns_of(&self, agent: &str) -> Limiter {
        let mut turns = self.turns.lock();
        if let Some(limiter) = turns.get(agent) {
            return limiter.clone();
        }
        turns.retain(|_, limiter| limiter.is_in_use());
        turns.entry(agent.to_owned()).or_default().clone()
    }

    /// Waits until no other new task with this key or context is on its way to the store.
    pub(crate) async fn lock_new_task(&self, caller: &str, name: &str) -> Permit {
        let permit = self.new_tasks.enqueue(caller, name);
        permit.ready().await;
        permit
    }

    /// Keeps the turns of a conversation in order until an agent has them.
    pub(crate) fn join_conversation(&self, caller: &str, agent: &str, context_id: &str) -> Permit {
        self.conversations.enqueue(caller, &format!("{agent} {context_id}"))
    }

    /// Keeps the turns that found no replica in order. They wait together only if the same
    /// replicas would do for them, so one that is `bound` to a worker holds up no other.
    pub(crate) fn join_backlog(&self, caller: &str, agent: &str, bound: Option<NodeId>) -> Permit {
        self.backlog.enqueue(caller, &format!("{agent} {bound:?}"))
    }

    /// A task is watched through `auth-required` for hours, and must not use up the actors that
    /// turns need.
    pub(crate) fn try_watch(&self, caller: &str) -> Option<Permit> {
        self.watches.try_acquire(caller, self.max_watches)
    }

    pub(crate) fn earn_retry(&self) {
        self.retries.lock().earn();
    }

    pub(crate) fn try_retry(&self) -> bool {
        self.retries.lock().try_spend(clock::now())
    }
}

/// How many turns of one agent a home may have.
fn turn_limit(replicas: &[Capacity]) -> usize {
    if replicas.iter().all(|replica| !replica.is_available) {
        // While every replica is away, as many turns may wait as they could queue.
        return replicas.iter().map(|replica| replica.turns).sum();
    }
    // Turns that wait for a replica which has gone take nothing from the others.
    replicas.iter().map(|it| if it.is_available { it.turns } else { it.handed }).sum()
}

/// Counts the refusal here and not in the frontend, since peers meet these limits too.
pub(crate) fn refuse(setting: Setting, message: impl std::fmt::Display) -> Error {
    count_refusal(setting.label());
    setting.refuses(message)
}

pub fn count_refusal(limit: &'static str) {
    metrics::counter!("a2a_mesh_refusals_total", "limit" => limit).increment(1);
}

pub(crate) fn shutting_down() -> Error {
    ErrorKind::Unavailable.because("the node is shutting down")
}

/// A Michaelis-Menten delay, which slows callers down gently as an agent fills up.
#[derive(Clone, Copy, Debug)]
pub struct Saturation {
    pub base_delay: Duration,
    /// The load at which the delay is half of the base.
    pub km: f64,
}

impl Saturation {
    pub(crate) fn delay(&self, load: f64) -> Duration {
        self.base_delay.mul_f64(load / (self.km + load))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UP: Capacity = Capacity { turns: 10, is_available: true, handed: 4 };
    const DOWN: Capacity = Capacity { is_available: false, ..UP };

    #[test]
    fn a_replica_that_is_away_counts_in_full_only_when_all_are() {
        let limits = [&[UP, UP][..], &[UP, DOWN], &[DOWN, DOWN], &[]].map(turn_limit);
        assert_eq!(limits, [20, 14, 20, 0]);
    }

    #[test]
    fn each_agent_has_its_own_limit_and_an_accepted_task_is_past_it() {
        let admission = Admission::new(100, &Retry::default());
        let take_all =
            |agent| Vec::from_iter(std::iter::from_fn(|| admission.try_admit(agent, "ci", &[UP])));
        let mut coder = take_all("coder");
        let search = take_all("search");
        assert_eq!((coder.len(), search.len()), (10, 10));
        let _accepted = admission.readmit("coder", "ci");
        coder.pop();
        assert!(take_all("coder").is_empty());
    }
}
