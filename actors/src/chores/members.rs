//! The chores of a node that is in a mesh.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Chores;
use crate::peer::Peers;
use crate::store::MemberStore;

/// The least time between two saves of the members, and the most.
const SAVE_PAUSE: Duration = Duration::from_millis(500);
const SAVE_EVERY: Duration = Duration::from_secs(600);

pub fn start(
    chores: &Chores,
    stop: &CancellationToken,
    peers: &Peers,
    store: Arc<dyn MemberStore>,
) {
    chores.run("membership timers", stop, peers.clone(), async |peers: Peers| {
        peers.run_timers().await
    });
    chores.run("saving of members", stop, (peers.clone(), store), save);
}

async fn save((peers, store): (Peers, Arc<dyn MemberStore>)) {
    let mut changes = peers.directory().changes();
    loop {
        let _ = timeout(SAVE_EVERY, changes.changed()).await;
        // The store reports its own failures, and the next change tries again.
        let _ = peers.save(&*store).await;
        sleep(SAVE_PAUSE).await;
    }
}
