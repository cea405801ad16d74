//! What the director of a run shares with its callers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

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
}

impl Stage {
    pub(crate) fn has_lost_disk(&self, node: usize, since: Duration) -> bool {
        self.history.lock().has_lost_disk(node, since)
    }

    pub(crate) fn time_left(&self) -> Duration {
        (self.plan.scenario.duration + self.plan.scenario.settle).saturating_sub(self.clock.now())
    }
}
