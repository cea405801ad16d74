//! Which worker has a conversation or a task.
//!
//! A home stores such an entry with its task, and then sends it to the keepers. No task fails for
//! want of them: what they did not get is sent again later.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::wire::KeepRequest;
use a2a_mesh_proto::{Error, NodeId, TaskId};
use futures::StreamExt;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::ring::KEEPERS;
use super::tally::{Tally, majority};
use super::{Locator, PATIENCE, RETRY, request};
use crate::entropy;
use crate::store::{Entry, StoreError, Subject};

/// How long a task waits for its keepers before it goes on.
const SPREAD_WAIT: Duration = Duration::from_secs(1);
const RESEND_PAGE: usize = 1024;

impl Locator {
    /// The entries of a conversation.
    ///
    /// With no `choice` of agent or replica, a send needs no keeper. Where there are only two, a
    /// conversation that `is_known` from some entry needs one, since each has all that counts.
    pub(crate) async fn find_conversation(
        self: &Arc<Self>,
        subject: Subject,
        has_choice: bool,
        is_known: impl Fn(&[Entry]) -> bool,
    ) -> Result<Vec<Entry>, Error> {
        let began = Instant::now();
        let mut retry = 0;
        loop {
            let tally = self.look_up(subject).await;
            let keepers = tally.keepers().len();
            let will_do =
                keepers > 1 && (!has_choice || (keepers < KEEPERS && is_known(&tally.entries)));
            if tally.is_complete() || will_do {
                return Ok(tally.entries);
            } else if tally.unsure.is_empty() || keepers == 1 || began.elapsed() >= PATIENCE {
                return Err(self.too_few("conversation", &tally));
            }
            sleep(RETRY.delay(retry, entropy::draw())).await;
            retry += 1;
        }
    }

    /// The worker that a task's entry names, or else its id, and whether enough keepers have
    /// answered to be sure.
    pub(crate) async fn find_worker(self: &Arc<Self>, task: &TaskId) -> (Option<NodeId>, bool) {
        let tally = self.look_up(Subject::task(task)).await;
        let placed = tally.entries.iter().max_by_key(|it| it.version).and_then(|it| it.worker);
        (placed.or_else(|| self.directory.membership().worker_of(task)), tally.is_complete())
    }

    pub(super) async fn look_up(self: &Arc<Self>, subject: Subject) -> Tally {
        let keepers = self.ring().keepers(subject);
        let mut replies =
            self.poll(keepers.clone(), &request(subject, &keepers), &TaskTracker::new());
        let mut tally = Tally::new(keepers, Vec::new());
        while !tally.is_complete()
            && let Some((node, reply)) = replies.next().await
        {
            tally.add(node, reply);
        }
        tally
    }

    /// Gives the keepers entries that this node has just stored.
    pub(crate) async fn spread(self: &Arc<Self>, entries: &[Entry]) {
        if !self.ring().is_alone() {
            let sent = timeout(SPREAD_WAIT, self.send(entries.to_vec())).await;
            self.sent.lock().extend(sent.unwrap_or_default());
            self.has_spread.notify_one();
        }
    }

    /// Returns those that a majority of their keepers now has.
    pub(super) async fn send(self: &Arc<Self>, entries: Vec<Entry>) -> Vec<Entry> {
        let ring = self.ring();
        let mut groups = BTreeMap::<_, Vec<Entry>>::new();
        entries
            .into_iter()
            .for_each(|it| groups.entry(ring.keepers(it.subject)).or_default().push(it));
        let send = async |(keepers, entries): (Vec<NodeId>, Vec<Entry>)| {
            let request = KeepRequest {
                entries: entries.iter().cloned().map(Into::into).collect(),
                ..request(entries[0].subject, &keepers)
            };
            let mut holders = usize::from(keepers.contains(&self.node));
            let mut replies = self.poll(
                keepers.iter().copied().filter(|it| *it != self.node),
                &request,
                &TaskTracker::new(),
            );
            while holders < majority(&keepers) {
                holders += usize::from(replies.next().await?.1.is_some_and(|reply| reply.agrees));
            }
            Some(entries)
        };
        join_all(groups.into_iter().map(send)).await.into_iter().flatten().flatten().collect()
    }

    /// Sends what the keepers still lack. Returns whether nothing is left that another try could send.
    pub(crate) async fn resend(self: &Arc<Self>) -> Result<bool, StoreError> {
        let sent = std::mem::take(&mut *self.sent.lock());
        if !sent.is_empty() {
            self.store.mark_sent(sent).await?;
        }
        let mut is_done = true;
        let mut after = Subject(0);
        while self.ring().nodes().iter().any(|node| self.directory.is_up(*node)) {
            let unsent = self.store.unsent(after, RESEND_PAGE).await?;
            let Some(last) = unsent.last().map(|it| it.subject) else { break };
            let count = unsent.len();
            let sent = self.send(unsent).await;
            // A full page may have cut its last subject's entries in two.
            is_done &= sent.len() == count && count < RESEND_PAGE;
            self.store.mark_sent(sent).await?;
            after = last;
        }
        Ok(is_done)
    }

    /// Returns once [`Self::resend`] has new work from [`Self::spread`].
    pub(crate) async fn has_spread(&self) {
        self.has_spread.notified().await;
    }
}
