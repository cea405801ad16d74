//! Gives every unfinished task its actor back after a start.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::TaskService;
use crate::ambient;
use crate::backoff::Backoff;
use crate::store::StoreError;
use crate::task::actor::Request;

/// Long enough for an agent that is up to be available from the first request on.
const FIRST_PROBE_WAIT: Duration = Duration::from_secs(1);
/// The tasks whose first commit may be under way at once.
const AT_ONCE: usize = 1024;
const RETRY: Backoff = Backoff::from_millis(100, 60_000);

impl TaskService {
    /// Tasks join the queues oldest first, and store what has become of them side by side.
    /// Returns their number.
    pub async fn recover(&self) -> Result<usize, StoreError> {
        let probes = join_all(self.agents().map(async |agent| agent.probe().await));
        let _ = timeout(FIRST_PROBE_WAIT, probes).await;
        let (active, mut storing) = (self.core.store.active().await?, FuturesUnordered::new());
        for id in &active {
            let has_its_place = CancellationToken::new();
            let (request, ended) =
                (Request::Recover(has_its_place.clone()), has_its_place.clone().drop_guard());
            storing.push(async move {
                let _ended = ended;
                if let Err(error) = self.ask(id, request).await {
                    tracing::error!(task = %id, %error, "cannot resume a task yet");
                    self.unrecovered.lock().push(id.clone());
                }
            });
            while !has_its_place.is_cancelled() || storing.len() >= AT_ONCE {
                tokio::select! {
                    biased;
                    _ = storing.next() => {}
                    () = has_its_place.cancelled(), if storing.len() < AT_ONCE => {}
                }
            }
        }
        storing.count().await;
        Ok(active.len())
    }

    /// Returns once no task is left that [`Self::recover`] failed at.
    pub(super) async fn recover_the_rest(&self) {
        let (mut left, mut retry) = (std::mem::take(&mut *self.unrecovered.lock()), 0);
        while !left.is_empty() {
            sleep(RETRY.delay(retry, ambient::entropy())).await;
            retry = retry.saturating_add(1);
            for id in std::mem::take(&mut left) {
                if !self.wake(&id).await {
                    left.push(id);
                }
            }
        }
    }
}
