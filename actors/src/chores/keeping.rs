//! What a core node does as a keeper, and for the keepers of its own tasks' entries.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::backoff::Backoff;
use crate::entropy;
use crate::locate::Locator;
use crate::peer::Directory;
use crate::store::StoreError;

/// After a try that left something to do. Any change among core nodes cuts the wait short.
const RETRY: Backoff = Backoff::from_millis(50, 10_000);
/// The least time between two tries.
const COPY_PAUSE: Duration = Duration::from_millis(20);
const RESEND_PAUSE: Duration = Duration::from_secs(1);
const MOST_REST: Duration = Duration::from_secs(30);

pub(crate) async fn copy_share((locator, directory): (Arc<Locator>, Arc<Directory>)) {
    let mut changes = directory.changes_of_cores();
    let mut failures = 0;
    loop {
        let wait = next_wait(locator.copy_share().await, &mut failures);
        sleep(COPY_PAUSE).await;
        let _ = timeout(wait, changes.changed()).await;
    }
}

pub(crate) async fn resend((locator, directory): (Arc<Locator>, Arc<Directory>)) {
    let mut changes = directory.changes_of_cores();
    let mut failures = 0;
    loop {
        let wait = next_wait(locator.resend().await, &mut failures);
        sleep(RESEND_PAUSE).await;
        tokio::select! {
            biased;
            _ = timeout(wait, changes.changed()) => {}
            () = locator.has_spread() => {}
        }
    }
}

pub(crate) async fn make_up_for_misses((locator, directory): (Arc<Locator>, Arc<Directory>)) {
    let mut changes = directory.changes_of_cores();
    let mut failures = 0;
    locator.recall_misses();
    loop {
        let began = Instant::now();
        let wait = next_wait(locator.make_up_for_misses().await, &mut failures);
        // A try may read all entries, and a keeper that is overloaded misses one claim after another.
        sleep((began.elapsed() * 10).min(MOST_REST)).await;
        tokio::select! {
            biased;
            _ = timeout(wait, changes.changed()) => {}
            () = locator.has_missed() => {}
        }
    }
}

fn next_wait(is_done: Result<bool, StoreError>, failures: &mut u32) -> Duration {
    let is_done = is_done.inspect_err(|error| tracing::warn!(%error, "cannot keep entries"));
    if is_done.unwrap_or(false) {
        *failures = 0;
        return Duration::MAX;
    }
    *failures = failures.saturating_add(1);
    RETRY.delay(*failures, entropy::draw())
}
