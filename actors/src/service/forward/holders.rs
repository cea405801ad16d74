//! Answers and cancels for a task in a shared store, which only its holder can write.

use std::time::Duration;

use a2a_mesh_proto::a2a::{Operation, Request};
use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use tokio::time::{Instant, sleep};

use super::{Forwarder, Miss, cut_off, out_of_reach};
use crate::backoff::Backoff;
use crate::entropy;
use crate::lease::Lease;
use crate::service::call::{Answer, Call};
use crate::store::Holding;

/// Long enough for the tasks of a node that has just died to be taken over.
const TAKEOVER_WAIT: Duration = Duration::from_secs(10);
const RETRY: Backoff = Backoff::from_millis(20, 500);

impl Forwarder {
    pub(super) async fn is_served_here(
        &self,
        lease: &Lease,
        request: &Request,
    ) -> Result<bool, Error> {
        let id = TaskId::from(request.task_id());
        Ok(match request.operation() {
            _ if self.is_outside(lease, &id).await? => false,
            // The task may be passed on at any moment, and the cancel must then follow it.
            Operation::Cancel => false,
            operation if operation.hands_a_turn() => {
                self.holder(lease, &id).await? == self.local.reader.node
            }
            _ => true,
        })
    }

    /// Whether the task's home is a core node that has yet to be moved into the store.
    pub(super) async fn is_outside(&self, lease: &Lease, id: &TaskId) -> Result<bool, Error> {
        let is_outsiders = lease.outsiders().into_iter().any(|node| id.was_minted_by(node));
        let is_own = async || {
            let stored = self.local.reader.store.load(id).await?;
            Ok::<_, Error>(
                stored.is_some_and(|(record, _)| !record.is_copy(self.local.reader.node)),
            )
        };
        Ok(is_outsiders && !Box::pin(is_own()).await?)
    }

    /// This node, for a task that has ended or does not exist.
    async fn holder(&self, lease: &Lease, id: &TaskId) -> Result<NodeId, Error> {
        Ok(lease.holding(id).await?.and_then(|it| it.holder).unwrap_or(self.local.reader.node))
    }

    /// Whether the holder of `before` has surely taken no answer since, and now never can.
    async fn is_unanswered(&self, before: Option<Holding>) -> bool {
        let Some(Holding { task, holder, sequence, .. }) = before else { return false };
        let stored = self.local.reader.store.load(&task).await.ok().flatten();
        stored.is_some_and(|(record, view)| {
            record.holder != holder && record.proposal.is_none() && view.cursor.sequence == sequence
        })
    }

    pub(super) async fn find_holder(
        &self,
        lease: &Lease,
        call: &Call,
        request: Request,
    ) -> Result<Answer, Error> {
        let id = TaskId::from(request.task_id());
        let is_cancel = request.operation() == Operation::Cancel;
        if !is_cancel && !request.operation().hands_a_turn() {
            return self.local.call(call, request).await;
        }
        let began = Instant::now();
        let mut retry = 0;
        while began.elapsed() < TAKEOVER_WAIT {
            let before = lease.holding(&id).await?;
            let holder = before.as_ref().and_then(|it| it.holder).unwrap_or(self.local.reader.node);
            let answer = if holder == self.local.reader.node {
                self.local.call(call, request.clone()).await.map_err(Miss::Refused)
            } else if self.directory.is_up(holder) {
                self.ask_peer(holder, call, &request, &[]).await
            } else {
                Err(Miss::NotSent)
            };
            match answer {
                Ok(answer) => return Ok(answer),
                Err(Miss::Refused(error)) => {
                    let has_moved = error.kind == ErrorKind::Unavailable
                        && self.holder(lease, &id).await.is_ok_and(|it| it != holder);
                    if !has_moved || !(is_cancel || self.is_unanswered(before).await) {
                        return Err(error);
                    }
                }
                Err(Miss::Broken) if !is_cancel => {
                    while began.elapsed() < TAKEOVER_WAIT
                        && lease.holding(&id).await.is_ok_and(|it| it == before)
                    {
                        sleep(RETRY.delay(retry, entropy::draw())).await;
                        retry += 1;
                    }
                    if !self.is_unanswered(before).await {
                        return Err(cut_off(&id));
                    }
                }
                Err(_) => sleep(RETRY.delay(retry, entropy::draw())).await,
            }
            retry += 1;
        }
        Err(out_of_reach(&id))
    }
}
