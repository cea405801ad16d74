//! What a node does that shares its store: it renews its lease, takes up the tasks that it is
//! given, and lets go of those that it has lost.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::recovery;
use crate::catalog::Catalog;
use crate::lease::{Lease, RENEW_EVERY, Tenure};
use crate::peer::Directory;
use crate::store::{Renewal, StoreError};
use crate::task::TaskActors;

/// The least time between two renewals, however often the mesh changes.
const RENEW_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Holder {
    pub(crate) lease: Arc<Lease>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) tasks: Arc<TaskActors>,
    pub(crate) draining: CancellationToken,
    /// Wakes [`Self::take_up`], which may take long, and so must not hold up a renewal.
    pub(crate) has_work: Arc<Notify>,
}

impl Holder {
    /// Returns whether it has shared out tasks, of which there may be more.
    pub(crate) async fn renew(&self) -> Result<bool, StoreError> {
        let agents = self.catalog.agents();
        let renewal = Renewal {
            backends: agents.iter().map(|it| it.settings.backend()).collect(),
            takes_tasks: !self.draining.is_cancelled() && !self.catalog.is_drained(),
        };
        let tenure = self.lease.tenure();
        let standing = self.lease.renew(renewal).await?;
        if standing.had_lapsed {
            tracing::warn!("this node's lease had lapsed, and other nodes have taken its tasks");
            metrics::counter!("a2a_mesh_leases_lost_total").increment(1);
        }
        if standing.shared_out > 0 {
            tracing::info!(
                tasks = standing.shared_out,
                "the tasks of a node that is gone are shared out"
            );
            metrics::counter!("a2a_mesh_takeovers_total").increment(standing.shared_out);
        }
        if standing.has_given || self.lease.tenure() != tenure {
            self.has_work.notify_one();
        }
        let shared = agents.iter().filter(|it| it.settings.share);
        let names = shared.map(|it| it.settings.name.clone()).collect();
        self.directory.set_sharing(names, standing.moved, standing.live);
        Ok(standing.shared_out > 0)
    }

    pub(crate) async fn keep_renewing(self) {
        let mut changes = self.directory.changes_of_cores();
        loop {
            // The store reports its own failures.
            let may_have_more = self.renew().await.unwrap_or(false);
            sleep(RENEW_PAUSE).await;
            if !may_have_more {
                // A node that leaves has just shared out its tasks.
                let _ = timeout(RENEW_EVERY - RENEW_PAUSE, changes.changed()).await;
            }
        }
    }

    pub(crate) async fn take_up(self) {
        let mut checked = Tenure::default();
        loop {
            let tenure = self.lease.tenure();
            match self.review(tenure != checked).await {
                Ok(true) => {
                    checked = tenure;
                    self.has_work.notified().await;
                }
                _ => sleep(RENEW_EVERY).await,
            }
        }
    }

    /// Returns whether every task has been seen to.
    async fn review(&self, may_have_lost: bool) -> Result<bool, StoreError> {
        let mut ids = if may_have_lost { self.tasks.lost(&self.lease).await? } else { Vec::new() };
        ids.extend(self.lease.store.given().await?);
        if may_have_lost {
            // A standby that lagged may have brought back tasks which had ended here.
            ids.extend(self.tasks.without_actors(self.lease.store.active().await?));
            ids.sort();
            ids.dedup();
        }
        Ok(recovery::recover(&self.tasks, &ids).await.is_empty())
    }
}
