//! While a home is out of reach, a worker may take answers and cancels for the tasks that wait for
//! input. So before the home speaks of such a task, it asks whether the worker is ahead.

use std::collections::BTreeSet;
use std::time::Duration;

use a2a_mesh_proto::{NodeId, TaskId};
use tokio::time::timeout;

use super::TaskService;
use crate::membership::{Member, State};
use crate::store::StoreError;
use crate::task::actor::Request;
use crate::task::{Record, View};

/// After this the home goes by its own copy.
const CATCH_UP_WAIT: Duration = Duration::from_secs(2);

impl TaskService {
    /// Returns whether the stored task has changed.
    pub(super) async fn catch_up(&self, record: &Record, view: &View) -> bool {
        let (directory, cursor) = (&self.core.directory, view.cursor.sequence);
        let is_waiting_here = record.home == self.node() && view.state().is_interrupted();
        let worker = record.worker.filter(|it| {
            is_waiting_here && directory.membership().get(*it).is_some_and(Member::is_up)
        });
        let catch_up = async {
            let is_ahead =
                directory.session(worker?).await.ok()?.is_ahead(record.id.as_str(), cursor).await;
            is_ahead.ok().filter(|is_ahead| *is_ahead)?;
            let mut follower = self.follow(&record.id, &record.owner);
            let (_, view) = self.ask(&record.id, Request::CatchUp { cursor }).await.ok()?;
            follower.resume(cursor, view.cursor.sequence);
            follower.next().await.ok()
        };
        matches!(timeout(CATCH_UP_WAIT, catch_up).await, Ok(Some(_)))
    }

    /// Catches up with each worker that comes back, for the sake of subscribers and webhooks.
    pub(super) async fn greet_returning_workers(&self) {
        let (mut changes, mut up) = (self.core.directory.changes(), BTreeSet::new());
        loop {
            let is_up =
                |it: &&Member| it.state == State::Alive || (it.is_up() && up.contains(&it.node()));
            let now_up: BTreeSet<_> = self
                .core
                .directory
                .membership()
                .members()
                .filter(is_up)
                .map(Member::node)
                .collect();
            let returned: Vec<_> = now_up.difference(&up).copied().collect();
            if !returned.is_empty() {
                // Their silence has counted against their agents, which may be well.
                self.core.breakers.retain(|replica| !returned.contains(&replica.1));
            }
            if !returned.is_empty()
                && let Err(error) = self.catch_up_with(returned).await
            {
                tracing::warn!(%error, "cannot catch up with a worker");
            }
            up = now_up;
            changes.changed().await;
        }
    }

    async fn catch_up_with(&self, workers: Vec<NodeId>) -> Result<(), StoreError> {
        for id in self.core.store.interrupted_at(workers).await? {
            if let Some((record, view)) = self.core.store.load(&id).await? {
                self.catch_up(&record, &view).await;
            }
        }
        Ok(())
    }

    /// The worker's side: whether its copy of a task of `home` has events after `cursor`.
    pub async fn is_ahead(
        &self,
        home: NodeId,
        id: &TaskId,
        cursor: u64,
    ) -> Result<bool, StoreError> {
        Ok(id.was_minted_by(home)
            && self.core.store.events_after(id, cursor, 0).await?.next_bytes > 0)
    }
}
