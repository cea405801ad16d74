//! Puts the sends that are under way at all core nodes in one order, by Lamport's clock.
//!
//! Each send counts those ahead of it. A send that begins after its node has been asked gets a
//! later ticket than the asker's, so of any two sends at least one counts the other.

use std::collections::BTreeMap;

use a2a_mesh_proto::TaskId;
use parking_lot::Mutex;

use super::Account;

#[derive(Default)]
pub(super) struct Tickets(Mutex<State>);

#[derive(Default)]
struct State {
    latest: u64,
    /// By number, each send's task and the names of its accounts.
    open: BTreeMap<u64, (TaskId, Vec<String>)>,
}

/// Held until the send is charged or refused.
pub(super) struct Ticket<'a> {
    tickets: &'a Tickets,
    pub(super) number: u64,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.tickets.0.lock().open.remove(&self.number);
    }
}

impl Tickets {
    pub(super) fn take(&self, task: &TaskId, accounts: &[Account]) -> Ticket<'_> {
        let mut state = self.0.lock();
        state.latest += 1;
        let number = state.latest;
        let names = accounts.iter().map(|it| it.name.clone()).collect();
        state.open.insert(number, (task.clone(), names));
        Ticket { tickets: self, number }
    }

    /// The sends to `account` that go before the one for `task`, whose ticket has this `number`.
    pub(super) fn ahead_of(&self, number: u64, task: &str, account: &str) -> Vec<TaskId> {
        let mut state = self.0.lock();
        state.latest = state.latest.max(number);
        let ahead = state.open.range(..=number).filter(|(other, (id, accounts))| {
            (**other, id.as_str()) < (number, task) && accounts.iter().any(|it| it == account)
        });
        ahead.map(|(_, (id, _))| id.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_two_sends_at_two_nodes_exactly_one_counts_the_other() {
        let accounts = [Account { name: "team".into(), until: 0, most: Default::default() }];
        for has_asked_before in [false, true] {
            let (here, there) = (Tickets::default(), Tickets::default());
            let b = here.take(&"b".into(), &accounts);
            let early = has_asked_before.then(|| there.ahead_of(b.number, "b", "team"));
            let a = there.take(&"a".into(), &accounts);
            let seen_by_b = early.unwrap_or_else(|| there.ahead_of(b.number, "b", "team"));
            let seen_by_a = here.ahead_of(a.number, "a", "team");
            assert_eq!(seen_by_a.len() + seen_by_b.len(), 1);
            assert!(here.ahead_of(9, "z", "other").is_empty());
        }
    }
}
