//! The order in which queued turns run. Callers are served round-robin, and the turns of one
//! conversation run one at a time, in order.

use std::collections::{BTreeMap, BTreeSet};

use a2a_mesh_proto::NodeId;

type Conversation = (String, String);

pub(super) struct Queue<T> {
    concurrency: usize,
    running: usize,
    joined: u64,
    /// The payload is taken when the turn begins to run.
    turns: BTreeMap<u64, (Conversation, Option<T>)>,
    /// Each conversation's turns, running or not.
    conversations: BTreeMap<Conversation, BTreeSet<u64>>,
    /// By caller, the turns that are first in their conversation and not yet running.
    ready: BTreeMap<String, BTreeSet<u64>>,
    last_caller: String,
    /// For some turns, the worker of the turn before them.
    previous_workers: BTreeMap<u64, NodeId>,
}

impl<T> Queue<T> {
    pub(super) fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            running: 0,
            joined: 0,
            turns: BTreeMap::new(),
            conversations: BTreeMap::new(),
            ready: BTreeMap::new(),
            last_caller: String::new(),
            previous_workers: BTreeMap::new(),
        }
    }

    pub(super) fn join(&mut self, caller: &str, conversation: &str, payload: T) -> u64 {
        self.joined += 1;
        let conversation = (caller.to_owned(), conversation.to_owned());
        let turns = self.conversations.entry(conversation.clone()).or_default();
        if turns.is_empty() {
            self.ready.entry(caller.to_owned()).or_default().insert(self.joined);
        }
        turns.insert(self.joined);
        self.turns.insert(self.joined, (conversation, Some(payload)));
        self.joined
    }

    pub(super) fn leave(&mut self, number: u64) {
        let Some((conversation, waiting)) = self.turns.remove(&number) else { return };
        self.previous_workers.remove(&number);
        self.running -= usize::from(waiting.is_none());
        self.unready(&conversation.0, number);
        let Some(turns) = self.conversations.get_mut(&conversation) else { return };
        turns.remove(&number);
        match turns.first() {
            Some(next) if *next > number => {
                _ = self.ready.entry(conversation.0).or_default().insert(*next)
            }
            Some(_) => {}
            None => _ = self.conversations.remove(&conversation),
        }
    }

    /// The next turn that may run.
    pub(super) fn poll_next(&mut self) -> Option<T> {
        let later = self
            .ready
            .range::<String, _>(&self.last_caller..)
            .find(|(caller, _)| **caller != self.last_caller);
        let (caller, turns) =
            later.or(self.ready.first_key_value()).filter(|_| self.running < self.concurrency)?;
        let caller = caller.clone();
        let number = *turns.first()?;
        self.unready(&caller, number);
        self.last_caller = caller;
        self.running += 1;
        self.turns.get_mut(&number)?.1.take()
    }

    fn unready(&mut self, caller: &str, number: u64) {
        if self.ready.get_mut(caller).is_some_and(|turns| turns.remove(&number) && turns.is_empty())
        {
            self.ready.remove(caller);
        }
    }

    pub(super) fn tell_next(&mut self, number: u64, worker: NodeId) {
        let turns = self
            .turns
            .get(&number)
            .and_then(|(conversation, _)| self.conversations.get(conversation));
        self.previous_workers.extend(
            turns.and_then(|turns| turns.range(number + 1..).next()).map(|next| (*next, worker)),
        );
    }

    pub(super) fn take_previous_worker(&mut self, number: u64) -> Option<NodeId> {
        self.previous_workers.remove(&number)
    }

    pub(super) fn set_concurrency(&mut self, concurrency: usize) {
        self.concurrency = concurrency;
    }

    /// Each turn that waits, and how many run or have waited longer.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (&T, usize)> {
        self.turns.values().filter_map(|(_, payload)| payload.as_ref()).zip(self.running..)
    }

    pub(super) fn counts(&self) -> (usize, usize) {
        (self.running, self.turns.len() - self.running)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_take_turns_and_a_conversation_keeps_its_order() {
        let mut queue = Queue::new(2);
        for (number, (caller, conversation)) in
            (1..).zip([("a", "x"), ("a", "x"), ("a", "x"), ("a", "y"), ("a", "z"), ("b", "x")])
        {
            queue.join(caller, conversation, number);
        }
        let mut called_after = |leaving| {
            queue.leave(leaving);
            std::iter::from_fn(|| queue.poll_next()).collect::<Vec<u64>>()
        };
        assert_eq!(
            [0, 2, 6, 1, 4].map(&mut called_after),
            [vec![1, 6], vec![], vec![4], vec![3], vec![5]]
        );
        [3, 5].into_iter().for_each(|number| queue.leave(number));
        assert!(
            queue.counts() == (0, 0) && queue.conversations.is_empty() && queue.ready.is_empty()
        );
    }
}
