//! The time of a run, which counts from the moment at which its mesh has formed.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::kernel;

pub(crate) struct Clock {
    /// Absent in virtual time.
    real: Option<Instant>,
    origin: OnceLock<Duration>,
}

impl Clock {
    pub(crate) fn simulated() -> Self {
        Self { real: None, origin: OnceLock::new() }
    }

    pub(crate) fn real() -> Self {
        Self { real: Some(Instant::now()), origin: OnceLock::new() }
    }

    pub(crate) fn start(&self) {
        self.origin.get_or_init(|| self.uptime());
    }

    /// Zero until the clock is started.
    pub(crate) fn now(&self) -> Duration {
        self.origin.get().map_or(Duration::ZERO, |origin| self.uptime() - *origin)
    }

    fn uptime(&self) -> Duration {
        self.real.map_or_else(kernel::now, |began| began.elapsed())
    }

    pub(crate) async fn sleep(&self, time: Duration) {
        match self.real {
            Some(_) => tokio::time::sleep(time).await,
            None => kernel::sleep(time).await,
        }
    }

    pub(crate) async fn sleep_until(&self, at: Duration) {
        self.sleep(at.saturating_sub(self.now())).await;
    }
}
