//! What the director of a run shares with its callers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::clock::Clock;
use crate::history::History;
use crate::plan::Plan;
use crate::testbed::Testbed;

pub(crate) struct Stage {
    pub(crate) plan: Arc<Plan>,
    pub(crate) clock: Arc<Clock>,
    pub(crate) testbed: Arc<dyn Testbed>,
    /// By workload and target, the tasks that have not ended.
    pub(crate) load: Mutex<BTreeMap<(String, String), usize>>,
    pub(crate) history: Mutex<History>,
    /// Each is told which node starts next.
    pub(crate) lookouts: Mutex<Vec<oneshot::Sender<usize>>>,
}

impl Stage {
    /// Returns as soon as a node has started and is ready.
    pub(crate) async fn next_start(&self) -> usize {
        let (lookout, node) = oneshot::channel();
        self.lookouts.lock().push(lookout);
        node.await.unwrap_or_default()
    }

    pub(crate) fn has_lost_disk(&self, node: usize, since: Duration) -> bool {
        self.history.lock().has_lost_disk(node, since)
    }

    pub(crate) fn time_left(&self) -> Duration {
        (self.plan.scenario.duration + self.plan.scenario.settle).saturating_sub(self.clock.now())
    }
}
