//! `limits.max_bytes_in_flight`: the memory that large requests may take between them.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::{Error, ErrorKind};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::config::{self, Limits};

/// Smaller bodies take nothing from the budget, so that files cannot hold up ordinary calls.
const LARGE_BYTES: usize = 64 * 1024;
/// What a request costs at its peak, as a multiple of its body: it is decoded, encoded for the
/// store, copied by SQLite, and encoded again for the agent and for the answer.
const COPIES: usize = 8;
const PERMIT_BYTES: usize = 1024;

#[derive(Clone)]
pub(crate) struct Memory {
    free: Arc<Semaphore>,
    permits: u32,
    wait: Duration,
}

impl Memory {
    pub(crate) fn new(limits: &Limits) -> Self {
        let permits = config::bytes(limits.max_bytes_in_flight)
            .div_ceil(PERMIT_BYTES)
            .try_into()
            .unwrap_or(u32::MAX);
        Self {
            free: Arc::new(Semaphore::new(permits as usize)),
            permits,
            wait: limits.in_flight_wait,
        }
    }

    pub(super) fn is_large(body: usize) -> bool {
        body > LARGE_BYTES
    }

    pub(crate) fn in_flight(&self) -> usize {
        (self.permits as usize - self.free.available_permits()) * PERMIT_BYTES
    }

    pub(super) async fn reserve(&self, body: usize) -> Result<OwnedSemaphorePermit, Error> {
        let reserved =
            tokio::time::timeout(self.wait, self.free.clone().acquire_many_owned(self.cost(body)))
                .await;
        let full = || {
            ErrorKind::Overloaded
                .because("large requests have taken all of limits.max_bytes_in_flight")
        };
        reserved.ok().and_then(Result::ok).ok_or_else(full)
    }

    /// Gives back what a body of unknown length turned out not to need.
    pub(super) fn shrink(
        &self,
        mut reserved: OwnedSemaphorePermit,
        body: usize,
    ) -> OwnedSemaphorePermit {
        reserved.split(self.cost(body) as usize).unwrap_or(reserved)
    }

    /// A request that costs more than the whole budget runs alone.
    fn cost(&self, body: usize) -> u32 {
        body.saturating_mul(COPIES).div_ceil(PERMIT_BYTES).min(self.permits as usize) as u32
    }
}
