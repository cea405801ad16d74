//! Deletes the tasks, names and entries that are past their time to live.

use std::sync::Arc;

use tokio::time::sleep;

use crate::clock::{self, TimeExt};
use crate::lookup::Lookup;
use crate::planted::Bug;
use crate::settings::Tasks;
use crate::store::{Store, StoreError};

/// Tasks per step: few enough that callers' commits hardly wait behind one.
pub(super) const BATCH: usize = 256;

pub(crate) async fn run((store, lookup, settings): (Arc<dyn Store>, Lookup, Tasks)) {
    while !Bug::NeverPurge.is_planted() {
        if let Err(error) = sweep(&*store, &lookup, &settings).await {
            tracing::warn!(%error, "the sweep of old tasks failed");
        }
        sleep(settings.sweep_interval).await;
    }
}

async fn sweep(store: &dyn Store, lookup: &Lookup, settings: &Tasks) -> Result<(), StoreError> {
    let now = clock::now();
    let ended_before = if Bug::PurgeEarly.is_planted() { now } else { now.minus(settings.ttl) };
    while store.purge(ended_before, BATCH).await? == BATCH {}
    while store.forget_names(now.minus(settings.names_ttl()), BATCH).await? == BATCH {}
    // A place is written again by a task that finds it half a `names_ttl` old.
    let placed_before = now.minus(settings.names_ttl().saturating_mul(2));
    while store.forget_places(placed_before, BATCH).await? == BATCH {}
    // Most tasks end soon, so by then their homes have deleted them.
    let claimed_before = ended_before.minus(settings.ttl / 8).minus(settings.sweep_interval);
    while let Some(locator) = lookup.keepers()
        && locator.review_claims(claimed_before, BATCH).await? == BATCH
    {}
    if let Err(error) = store.shrink().await {
        tracing::warn!(%error, "cannot shrink the store");
    }
    Ok(())
}
