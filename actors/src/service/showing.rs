//! Makes the task that a caller is shown, once there is memory for it.

use a2a_mesh_proto::Error;
use a2a_mesh_proto::a2a::{Item, Task};
use a2a_mesh_proto::event::EventId;

use super::{Call, ItemStream, TaskService, shutting_down};
use crate::memory::{COPIES, LARGE_BYTES, Lease};
use crate::task::Record;
use crate::task::reading::Reading;

/// What to do when the caller's share of the memory is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    RefuseSoon,
    /// The call has changed the task, and a refusal would say that it has not.
    Wait,
}

impl TaskService {
    pub(super) async fn make_room(
        &self,
        call: &Call,
        bytes: usize,
        patience: Patience,
    ) -> Result<Option<Lease>, Error> {
        if bytes <= LARGE_BYTES {
            return Ok(None);
        }
        let account = self.core.memory.of(&call.caller);
        Ok(Some(match patience {
            Patience::RefuseSoon => account.reserve_soon(bytes * COPIES).await?,
            Patience::Wait => {
                let reserved = self.closed.run_until_cancelled(account.reserve(bytes * COPIES));
                reserved.await.ok_or_else(shutting_down)?
            }
        }))
    }

    /// The lease covers the task until it has been encoded.
    pub(super) async fn show(
        &self,
        call: &Call,
        record: &Record,
        reading: Reading,
        patience: Patience,
    ) -> Result<(Task, Option<Lease>), Error> {
        let lease = self.make_room(call, reading.bytes(), patience).await?;
        let task =
            reading.task(&*self.core.store, record, &self.core.memory.of(&call.caller)).await?;
        Ok((task, lease))
    }

    /// For an answer that is no stream.
    pub(super) async fn show_once(
        &self,
        call: &Call,
        record: &Record,
        reading: Reading,
        patience: Patience,
    ) -> Result<Task, Error> {
        let (task, lease) = self.show(call, record, reading, patience).await?;
        lease.into_iter().for_each(|it| call.memory.keep(it));
        Ok(task)
    }
}

/// `first`, whose `lease` ends when the next item is asked for, and then `rest`.
pub(super) fn starting_with(
    first: (EventId, Item),
    lease: Option<Lease>,
    rest: ItemStream,
) -> ItemStream {
    Box::pin(async_stream::stream! {
        yield Ok(first);
        drop(lease);
        for await item in rest {
            yield item;
        }
    })
}
