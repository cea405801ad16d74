//! Ends the tasks whose caller has not answered in time. They have no actor to notice.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;

use super::sweep::BATCH;
use crate::clock;
use crate::store::{Store, StoreError};
use crate::task::TaskActors;

pub(crate) async fn run((store, tasks, interval): (Arc<dyn Store>, Arc<TaskActors>, Duration)) {
    loop {
        if let Err(error) = wake_overdue(&*store, &tasks).await {
            tracing::warn!(%error, "cannot look for tasks that have waited too long");
        }
        sleep(interval).await;
    }
}

async fn wake_overdue(store: &dyn Store, tasks: &TaskActors) -> Result<(), StoreError> {
    let now = clock::now();
    loop {
        let overdue = store.overdue(now, BATCH).await?;
        let woken = join_all(overdue.iter().map(|id| tasks.wake(id))).await;
        if woken.len() < BATCH || woken.contains(&false) || tasks.is_full() {
            return Ok(());
        }
    }
}
