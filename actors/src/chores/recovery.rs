//! Gives every unfinished task its actor back after a start.

use std::sync::Arc;

use a2a_mesh_proto::TaskId;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::backoff::Backoff;
use crate::entropy;
use crate::task::TaskActors;
use crate::task::request::Request;

/// The tasks whose first commit may be under way at once.
const AT_ONCE: usize = 1024;
const RETRY: Backoff = Backoff::from_millis(100, 60_000);

/// The tasks join the queues in the order of `active`, and store what has become of them side by
/// side. Returns those that could not be read.
pub(crate) async fn recover(tasks: &TaskActors, active: &[TaskId]) -> Vec<TaskId> {
    let failed = &Mutex::new(Vec::new());
    let mut storing = FuturesUnordered::new();
    for id in active {
        let has_joined = CancellationToken::new();
        let request = Request::Recover(has_joined.clone());
        let ended = has_joined.clone().drop_guard();
        storing.push(async move {
            let _ended = ended;
            if let Err(error) = tasks.ask(id, request).await {
                tracing::error!(task = %id, %error, "cannot resume a task yet");
                failed.lock().push(id.clone());
            }
        });
        while !has_joined.is_cancelled() || storing.len() >= AT_ONCE {
            tokio::select! {
                biased;
                _ = storing.next() => {}
                () = has_joined.cancelled(), if storing.len() < AT_ONCE => {}
            }
        }
    }
    storing.count().await;
    std::mem::take(&mut *failed.lock())
}

/// Returns once none of the tasks that [`recover`] failed at is left.
pub(crate) async fn retry((tasks, mut left): (Arc<TaskActors>, Vec<TaskId>)) {
    let mut retry = 0;
    while !left.is_empty() {
        sleep(RETRY.delay(retry, entropy::draw())).await;
        retry = retry.saturating_add(1);
        for id in std::mem::take(&mut left) {
            if !tasks.wake(&id).await {
                left.push(id);
            }
        }
    }
}
