//! The chores of a node that is in a mesh.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Chores;
use crate::backoff::Backoff;
use crate::entropy;
use crate::peer::Peers;
use crate::store::MemberStore;

/// The least time between two saves of the members.
const SAVE_PAUSE: Duration = Duration::from_millis(500);
/// Added to the least for each member, since a save writes them all.
const SAVE_PAUSE_EACH: Duration = Duration::from_millis(3);
const SAVE_EVERY: Duration = Duration::from_secs(600);
const SEARCH: Backoff = Backoff::from_millis(500, 8_000);

pub fn start(
    chores: &Chores,
    stop: &CancellationToken,
    peers: &Peers,
    store: Arc<dyn MemberStore>,
) {
    chores.run("membership timers", stop, peers.clone(), async |peers: Peers| {
        peers.run_timers().await
    });
    if peers.shared_version().is_some() {
        chores.run("search for core nodes", stop, (peers.clone(), store.clone()), meet_in_store);
    }
    chores.run("saving of members", stop, (peers.clone(), store), save);
}

/// Nodes that share a store need no `mesh.bootstrap`: each keeps its record there, and reads the others'.
async fn meet_in_store((peers, store): (Peers, Arc<dyn MemberStore>)) {
    let mut saved = None;
    let mut searches = 0;
    loop {
        let version = peers.shared_version();
        if version != saved && peers.save(&*store).await.is_ok() {
            saved = version;
        }
        searches = if peers.seek_missing(&*store).await { searches + 1 } else { 0 };
        sleep(SEARCH.delay(searches, entropy::draw())).await;
    }
}

async fn save((peers, store): (Peers, Arc<dyn MemberStore>)) {
    let mut changes = peers.directory().changes();
    loop {
        let _ = timeout(SAVE_EVERY, changes.changed()).await;
        // The store reports its own failures, and the next change tries again.
        let _ = peers.save(&*store).await;
        let size = peers.directory().membership().size();
        sleep(SAVE_PAUSE + SAVE_PAUSE_EACH * size as u32).await;
    }
}
