//! `limits.max_bytes_in_flight`: the memory that large requests may take between them.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::service::Body;
use a2a_mesh_proto::a2a::{self, Part};
use a2a_mesh_proto::{Error, ErrorKind};
use axum::body::HttpBody;
use axum::response::Response;
use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http_body_util::BodyExt;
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

    pub(super) fn try_reserve(&self, body: usize) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_many_owned(self.cost(body)).ok()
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

/// The bytes of the messages and artifacts in the answer to a read.
pub(super) fn size_of(answer: &Body) -> usize {
    let tasks = match answer {
        Body::One(response) => match &**response {
            a2a::Response::Task(task) => std::slice::from_ref(task),
            a2a::Response::Tasks(page) => &page.tasks,
            _ => &[],
        },
        Body::Stream(_) => &[],
    };
    let said = tasks
        .iter()
        .flat_map(|task| task.history.iter().chain(&task.status.message))
        .flat_map(|it| &it.parts);
    let made = tasks.iter().flat_map(|task| &task.artifacts).flat_map(|it| &it.parts);
    said.chain(made).map(Part::size).sum()
}

/// Keeps `reserved` until the last byte of `response` has been written, not merely handed to the connection.
pub(super) fn hold(mut response: Response, reserved: Arc<OwnedSemaphorePermit>) -> Response {
    if let Some(length) = response.body().size_hint().exact() {
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
    }
    let held = move |bytes| Bytes::from_owner(Held { bytes, _reserved: reserved.clone() });
    response.map(|body| axum::body::Body::new(body.map_frame(move |frame| frame.map_data(&held))))
}

struct Held {
    bytes: Bytes,
    _reserved: Arc<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
