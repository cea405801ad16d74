//! Deletes the tasks and names that are past their time to live.

use std::sync::Arc;

use tokio::time::sleep;

use crate::clock::{self, TimeExt};
use crate::planted::Bug;
use crate::settings::Tasks;
use crate::store::{Store, StoreError};

/// Tasks per step: few enough that callers' commits hardly wait behind one.
pub(super) const BATCH: usize = 256;

pub(crate) async fn run((store, settings): (Arc<dyn Store>, Tasks)) {
    while !Bug::NeverPurge.is_planted() {
        if let Err(error) = sweep(&*store, &settings).await {
            tracing::warn!(%error, "the sweep of old tasks failed");
        }
        sleep(settings.sweep_interval).await;
    }
}

async fn sweep(store: &dyn Store, settings: &Tasks) -> Result<(), StoreError> {
    let now = clock::now();
    let ended_before = if Bug::PurgeEarly.is_planted() { now } else { now.minus(settings.ttl) };
    while store.purge(ended_before, BATCH).await? == BATCH {}
    while store.forget_names(now.minus(settings.names_ttl()), BATCH).await? == BATCH {}
    if let Err(error) = store.shrink().await {
        tracing::warn!(%error, "cannot shrink the store");
    }
    Ok(())
}
