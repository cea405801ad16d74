//! Ends the tasks that wait for an answer whose home or worker has been forgotten or revoked.
//!
//! A turn in flight needs no help: its home notices the loss, and its worker finishes it.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::caller::invited_node;
use a2a_mesh_store::{Search, Summary};
use tokio::time::sleep;

use super::entry::READ_AT_ONCE;
use super::search::UNFINISHED;
use crate::Admin;

/// Between two looks, while such a task is still running and may yet ask a question.
const PAUSE: Duration = Duration::from_secs(2);

impl Admin {
    /// A chore.
    pub async fn end_orphans(self: Arc<Self>) {
        let mut changes = self.service.directory.changes();
        let mut seen = 0;
        loop {
            let revoked = self.service.directory.membership().revocations().count();
            if revoked == seen {
                changes.changed().await;
            } else if let Ok(true) = self.end_those_that_wait().await {
                seen = revoked;
            } else {
                sleep(PAUSE).await;
            }
        }
    }

    /// Returns whether no orphan is left.
    async fn end_those_that_wait(&self) -> Result<bool, StoreError> {
        let mut is_done = true;
        for ids in self.store.search(Search::held(&UNFINISHED)).await?.chunks(READ_AT_ONCE) {
            for task in self.store.summaries(ids.into()).await? {
                if let Some(reason) = self.why_orphaned(&task) {
                    is_done &= task.state.is_interrupted()
                        && self.service.give_up(&task.record.id, reason).await.is_ok();
                }
            }
        }
        Ok(is_done)
    }

    /// Other nodes take the place of one that shared a store.
    fn why_orphaned(&self, Summary { record, is_copy, .. }: &Summary) -> Option<&'static str> {
        let membership = self.service.directory.membership();
        if *is_copy {
            let is_shared = invited_node(&record.owner).is_none()
                && membership.members().any(|it| it.verified.record.store != 0);
            (membership.is_revoked(record.home) && !is_shared)
                .then_some("its home has been forgotten or revoked")
        } else {
            let is_gone = record.worker.is_some_and(|it| membership.is_revoked(it))
                && record.worker_store.is_none();
            is_gone.then_some("its worker has been forgotten or revoked")
        }
    }
}
