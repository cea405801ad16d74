//! Feeds this node's followers of a task that another node holds.
//!
//! The holder's stream only saves time. Without it the followers read the shared store, so they
//! see no gap however the task changes hands.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::wire::FollowRequest;
use a2a_mesh_proto::{NodeId, TaskId};
use futures::StreamExt;
use tokio::time::{sleep, timeout};

use super::Environment;
use crate::backoff::Backoff;
use crate::entropy;
use crate::peer::{Batch, Directory, PeerError};

/// Between two looks into the store while the holder is out of reach.
const RETRY: Backoff = Backoff::from_millis(20, 500);
const CALL_WAIT: Duration = Duration::from_secs(1);

/// It ends with the task, with its last follower, or when the task comes to this node.
pub(super) fn start(env: &Arc<Environment>, id: &TaskId) {
    env.feeds.set_source(id, look_on(env.clone(), id.clone()));
}

async fn look_on(env: Arc<Environment>, id: TaskId) {
    let Some(lease) = env.lookup.lease() else { return };
    let mut misses = 0;
    loop {
        if let Ok(holding) = lease.holding(&id).await {
            env.feeds.nudge(&id);
            let elsewhere = holding.and_then(|it| Some((it.holder?, it)));
            let Some((holder, holding)) = elsewhere.filter(|it| it.0 != env.policy.node) else {
                return;
            };
            let request = FollowRequest {
                task_id: id.to_string(),
                owner: holding.owner.clone(),
                cursor: holding.sequence,
                is_passed: false,
            };
            let publish = |batch: Batch| {
                misses = 0;
                env.feeds.publish(&id, batch.events, &env.memory, &holding.owner);
                std::future::ready(())
            };
            follow(&env.directory, holder, request, publish).await;
        }
        sleep(RETRY.delay(misses, entropy::draw())).await;
        misses = misses.saturating_add(1);
    }
}

/// Gives `take` the events that `holder` streams. Returns why there are no more.
pub(super) async fn follow<F: Future<Output = ()>>(
    directory: &Directory,
    holder: NodeId,
    request: FollowRequest,
    mut take: impl FnMut(Batch) -> F,
) -> PeerError {
    let unavailable = |why: &str| PeerError::Unavailable(why.into());
    let stream = async {
        let session = timeout(CALL_WAIT, directory.session(holder)).await;
        let session = session.map_err(|_| unavailable("the holder is out of reach"))??;
        let mut batches = session.follow(request).await?;
        while let Some(batch) = batches.next().await.transpose()? {
            take(batch.try_into()?).await;
        }
        Err::<Infallible, _>(unavailable("the stream has ended"))
    };
    tokio::select! {
        biased;
        () = directory.until_lost(holder, true) => unavailable("the holder is down"),
        Err(error) = stream => error,
    }
}
