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

    /// Admits a new task's turn at its home, if the agent has fewer than `limit` there.
    pub(crate) fn try_admit(&self, agent: &str, caller: &str, limit: usize) -> Option<Permit> {
        self.turns_of(agent).try_acquire(caller, limit)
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

    #[test]
    fn each_agent_has_its_own_limit_and_an_accepted_task_is_past_it() {
        let admission = Admission::new(100, &Retry::default());
        let take_all =
            |agent| Vec::from_iter(std::iter::from_fn(|| admission.try_admit(agent, "ci", 10)));
        let mut coder = take_all("coder");
        let search = take_all("search");
        assert_eq!((coder.len(), search.len()), (10, 10));
        let _accepted = admission.readmit("coder", "ci");
        coder.pop();
        assert!(take_all("coder").is_empty());
    }
}
