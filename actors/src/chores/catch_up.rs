//! Catches up with each worker that comes back, for the sake of subscribers and webhooks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use a2a_mesh_proto::NodeId;

use crate::membership::{Member, State};
use crate::peer::Directory;
use crate::placement::Placement;
use crate::store::{Store, StoreError};
use crate::task::TaskActors;

#[derive(Clone)]
pub(crate) struct CatchUp {
    pub(crate) directory: Arc<Directory>,
    pub(crate) placement: Arc<Placement>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) tasks: Arc<TaskActors>,
}

impl CatchUp {
    pub(crate) async fn run(self) {
        let mut changes = self.directory.changes();
        let mut were_up = BTreeMap::new();
        loop {
            // A suspect has not come back, and has not gone either.
            let is_up = |it: &&Member| {
                it.state == State::Alive || (it.is_up() && were_up.contains_key(&it.node()))
            };
            let incarnation = |it: &Member| (it.node(), it.verified.record.incarnation);
            let are_up: BTreeMap<_, _> =
                self.directory.membership().members().filter(is_up).map(incarnation).collect();
            let returned = are_up.keys().copied().filter(|node| !were_up.contains_key(node));
            let returned = BTreeSet::from_iter(returned);
            if !returned.is_empty() {
                // Their silence has counted against their agents, which may be well.
                self.placement.breakers.retain(|replica| !returned.contains(&replica.node));
            }
            // A worker may restart before it is missed.
            let is_new = |node: &NodeId| were_up.get(node) != are_up.get(node);
            let workers = Vec::from_iter(are_up.keys().copied().filter(is_new));
            if !workers.is_empty()
                && let Err(error) = self.catch_up_with(workers).await
            {
                tracing::warn!(%error, "cannot catch up with a worker");
            }
            were_up = are_up;
            changes.changed().await;
        }
    }

    async fn catch_up_with(&self, workers: Vec<NodeId>) -> Result<(), StoreError> {
        for id in self.store.interrupted_at(workers).await? {
            if let Some((record, view)) = self.store.load(&id).await? {
                self.tasks.catch_up(&record, &view).await;
            }
        }
        Ok(())
    }
}
