//! The one kind of permit. It is given back when it is dropped, also in a panic.

use std::sync::Arc;

use a2a_mesh_proto::{NodeId, TaskId};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::queue::Queue;
use super::shares::Shares;

/// Bounds how many permits there are, and how many of the queued ones may run at once.
/// A clone is the same limiter.
#[derive(Clone)]
pub(crate) struct Limiter(Arc<Mutex<State>>);

struct State {
    shares: Shares,
    /// Each entry's token is cancelled when it may run. An agent's queue also knows the task.
    queue: Queue<(CancellationToken, Option<TaskId>)>,
}

pub(crate) struct Permit {
    limiter: Limiter,
    caller: String,
    /// Its number in the queue, and the token that says when it may run.
    queued: Option<(u64, CancellationToken)>,
}

/// Any number may run at once, as long as they are of different conversations.
impl Default for Limiter {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

impl Limiter {
    pub(crate) fn new(concurrency: usize) -> Self {
        let state = State { shares: Shares::default(), queue: Queue::new(concurrency) };
        Self(Arc::new(state.into()))
    }

    /// Absent if `caller` has its share of `limit` permits.
    pub(crate) fn try_acquire(&self, caller: &str, limit: usize) -> Option<Permit> {
        let is_admitted = self.0.lock().shares.try_add(caller, limit);
        is_admitted.then(|| self.permit(caller, None))
    }

    /// For work that has been admitted before: a lowered limit must not strand it.
    pub(crate) fn acquire(&self, caller: &str) -> Permit {
        self.0.lock().shares.add(caller);
        self.permit(caller, None)
    }

    /// A permit that waits behind the earlier ones of its conversation. It is never refused.
    pub(crate) fn enqueue(&self, caller: &str, conversation: &str) -> Permit {
        self.enqueue_task(caller, conversation, None)
    }

    /// The same, so that it shows in [`Self::waiting`].
    pub(crate) fn enqueue_task(
        &self,
        caller: &str,
        conversation: &str,
        task: Option<TaskId>,
    ) -> Permit {
        let may_run = CancellationToken::new();
        let number = self.change(|state| {
            state.shares.add(caller);
            state.queue.join(caller, conversation, (may_run.clone(), task))
        });
        self.permit(caller, Some((number, may_run)))
    }

    pub(crate) fn set_concurrency(&self, concurrency: usize) {
        self.change(|state| state.queue.set_concurrency(concurrency));
    }

    /// Of the queued permits, how many are running and how many wait.
    pub(crate) fn counts(&self) -> (usize, usize) {
        self.0.lock().queue.counts()
    }

    /// Each task that waits, and how many turns run or have waited longer.
    pub(crate) fn waiting(&self) -> Vec<(TaskId, usize)> {
        let state = self.0.lock();
        state
            .queue
            .waiting()
            .filter_map(|((_, task), ahead)| Some((task.clone()?, ahead)))
            .collect()
    }

    /// Whether there is a permit or a clone of it.
    pub(super) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    fn permit(&self, caller: &str, queued: Option<(u64, CancellationToken)>) -> Permit {
        Permit { limiter: self.clone(), caller: caller.to_owned(), queued }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.0.lock();
        let result = change(&mut state);
        while let Some((may_run, _)) = state.queue.poll_next() {
            may_run.cancel();
        }
        result
    }
}

impl Permit {
    pub(crate) fn is_queued(&self) -> bool {
        self.queued.is_some()
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.queued.as_ref().is_some_and(|(_, may_run)| !may_run.is_cancelled())
    }

    /// Returns once it is no longer waiting.
    pub(crate) fn ready(&self) -> impl Future<Output = ()> + Send + use<> {
        let may_run = self.queued.as_ref().map(|(_, may_run)| may_run.clone());
        async move {
            if let Some(may_run) = may_run {
                may_run.cancelled().await;
            }
        }
    }

    /// Tells the conversation's next turn, if one waits, which worker this one has gone to.
    pub(crate) fn tell_next(&self, worker: NodeId) {
        if let Some((number, _)) = self.queued {
            self.limiter.0.lock().queue.tell_next(number, worker);
        }
    }

    /// What the previous turn has said with [`Self::tell_next`]. It is given once.
    pub(crate) fn take_previous_worker(&self) -> Option<NodeId> {
        let (number, _) = self.queued.as_ref()?;
        self.limiter.0.lock().queue.take_previous_worker(*number)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.change(|state| {
            state.shares.remove(&self.caller);
            if let Some((number, _)) = self.queued {
                state.queue.leave(number);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_permit_frees_its_share_and_lets_the_next_one_run() {
        let limiter = Limiter::new(1);
        let first = limiter.enqueue("ci", "a");
        let second = limiter.enqueue("ci", "b");
        assert!(!first.is_waiting() && second.is_waiting());
        assert!(limiter.try_acquire("ci", 2).is_none());
        drop(first);
        assert!(!second.is_waiting() && limiter.try_acquire("ci", 2).is_some());
        drop(second);
        assert!(!limiter.is_in_use());
    }
}
