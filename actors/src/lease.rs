//! This node's lease in a [shared store](crate::store::SharedStore).
//!
//! The store fences writes. What it cannot fence is a node that wakes from a freeze and calls an
//! agent, a worker or a webhook, so each of those first makes sure of the lease here.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::peer::Directory;
use crate::planted::Bug;
use crate::store::{Holding, LEASE, Record, Renewal, SharedStore, Standing, StoreError};

pub(crate) const RENEW_EVERY: Duration = Duration::from_secs(1);
/// A node stops trusting its lease this long before the store may end it.
const MARGIN: Duration = Duration::from_secs(1);

pub struct Lease {
    pub(crate) store: Arc<dyn SharedStore>,
    node: NodeId,
    directory: Arc<Directory>,
    state: Mutex<State>,
    renewed: Notify,
}

/// Rises whenever this node may have lost tasks. Within one, what it has read as its own still is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tenure(u64);

#[derive(Debug, Default)]
struct State {
    tenure: Tenure,
    valid_until: Option<Instant>,
    /// A renewal has had no answer, and that answer may have told of a loss.
    has_missed_news: bool,
    standing: Standing,
}

impl State {
    /// `asked` is when the renewal was sent. Its `standing` is absent if it failed.
    fn renewed(&mut self, asked: Instant, standing: Option<Standing>) {
        let Some(standing) = standing else {
            self.has_missed_news = true;
            return;
        };
        let may_have_lost = standing.had_lapsed || standing.has_released;
        self.tenure.0 += u64::from(std::mem::take(&mut self.has_missed_news) || may_have_lost);
        self.valid_until = Some(asked + LEASE - MARGIN);
        self.standing = standing;
    }

    /// Absent while the lease may have lapsed.
    fn valid_tenure(&self, now: Instant) -> Option<Tenure> {
        self.valid_until.filter(|until| now < *until).map(|_| self.tenure)
    }
}

impl Lease {
    pub(crate) fn new(
        node: NodeId,
        store: Arc<dyn SharedStore>,
        directory: Arc<Directory>,
    ) -> Self {
        Self { store, node, directory, state: Mutex::default(), renewed: Notify::new() }
    }

    pub(crate) async fn renew(&self, renewal: Renewal) -> Result<Standing, StoreError> {
        let asked = Instant::now();
        let standing = self.store.renew(renewal).await;
        self.state.lock().renewed(asked, standing.as_ref().ok().cloned());
        self.renewed.notify_waiters();
        standing
    }

    pub fn is_valid(&self) -> bool {
        self.valid_tenure().is_some()
    }

    /// How many nodes had a lease at the last renewal.
    pub fn live(&self) -> usize {
        self.state.lock().standing.live.len()
    }

    /// Read it before the task that it is to vouch for.
    pub(crate) fn tenure(&self) -> Tenure {
        self.state.lock().tenure
    }

    pub(crate) fn valid_tenure(&self) -> Option<Tenure> {
        self.state.lock().valid_tenure(Instant::now())
    }

    /// Returns at a moment when this node surely holds the task, which it loaded `in_tenure`. If it
    /// has lost the task, it never does.
    pub(crate) async fn confirm(&self, record: &Record, mut in_tenure: Tenure) {
        while !Bug::SkipFence.is_planted() {
            let renewed = self.renewed.notified();
            match self.valid_tenure() {
                Some(tenure) if tenure == in_tenure => return,
                Some(tenure) => match self.holds(record).await {
                    Ok(true) => in_tenure = tenure,
                    Ok(false) => std::future::pending().await,
                    Err(_) => sleep(RENEW_EVERY).await,
                },
                None => renewed.await,
            }
        }
    }

    /// Whether the store still takes the writes of whoever has `record`.
    pub(crate) async fn holds(&self, record: &Record) -> Result<bool, StoreError> {
        let holding = self.holding(&record.id).await?;
        let is_held =
            holding.is_some_and(|it| it.holder == Some(self.node) && it.term <= record.term);
        Ok(is_held || Bug::SkipFence.is_planted())
    }

    pub(crate) async fn holding(&self, id: &TaskId) -> Result<Option<Holding>, StoreError> {
        Ok(self.store.holdings(vec![id.clone()]).await?.pop())
    }

    /// The core nodes that may have tasks which this store lacks: those that run on another, and
    /// those whose own has yet to be moved.
    pub(crate) fn outsiders(&self) -> Vec<NodeId> {
        let awaited = self.state.lock().standing.awaited.clone();
        let membership = self.directory.membership();
        let others = membership.cores().filter(|it| it.verified.record.store != self.store.id());
        others.filter(|it| it.is_up() || awaited.contains(&it.node())).map(|it| it.node()).collect()
    }

    /// Refuses a send whose `subject`, such as "conversation", an outsider may know of.
    pub(crate) fn check_no_outsiders(&self, subject: &str) -> Result<(), Error> {
        let names = Vec::from_iter(self.outsiders().into_iter().map(|it| self.directory.name(it)));
        if names.is_empty() {
            return Ok(());
        }
        Err(ErrorKind::Unavailable.because(format_args!(
            "core nodes that do not share this node's store may know of this {subject} ({}); try again once they are moved",
            names.join(", ")
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenure_ends_with_any_news_of_a_loss_and_with_any_news_that_was_missed() {
        let now = Instant::now();
        let mut state = State::default();
        let lapsed = Standing { had_lapsed: true, ..Standing::default() };
        let released = Standing { has_released: true, ..Standing::default() };
        let well = || Some(Standing::default());
        let tenures =
            [well(), well(), Some(lapsed), None, well(), Some(released)].map(|standing| {
                state.renewed(now, standing);
                state.tenure.0
            });
        assert_eq!(tenures, [0, 0, 1, 1, 2, 3]);
    }

    #[test]
    fn a_lease_counts_from_when_it_was_asked_for_and_ends_before_the_store_ends_it() {
        let asked = Instant::now();
        let mut state = State::default();
        assert_eq!(state.valid_tenure(asked), None);
        state.renewed(asked, Some(Standing::default()));
        state.renewed(asked + LEASE / 2, None);
        let valid =
            [LEASE / 2, LEASE - MARGIN].map(|age| state.valid_tenure(asked + age).is_some());
        assert_eq!(valid, [true, false]);
    }
}
