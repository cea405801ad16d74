//! What this node answers as a keeper, and as the home of tasks that have claimed a key.

use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::wire::{
    KeepReply, KeepRequest, ShareReply, ShareRequest, StoresReply, StoresRequest,
};

use super::ring::{RingArc, distance};
use super::share::is_newly_one_of_two;
use super::{Locator, on_the_wire};
use crate::peer::{PeerError, PeerResult};
use crate::store::{Entry, StoreError, Subject};

/// About 400 KB.
const PAGE: usize = 2048;

impl Locator {
    pub(crate) async fn keep(&self, request: KeepRequest) -> PeerResult<KeepReply> {
        let KeepRequest { subject, keepers, claim, void, entries } = request;
        let subject = read_subject(&subject)?;
        let claim = claim.and_then(Entry::from_wire);
        let _claiming = if claim.is_some() { Some(self.claiming.read().await) } else { None };
        let ring = self.ring();
        let agrees = on_the_wire(&ring.keepers(subject)) == keepers;
        // Before the entries are read, since a copy may end meanwhile.
        let is_sure = match ring.is_alone() {
            true => !self.may_lack_core_nodes(),
            false => {
                let share = *self.share.lock();
                !is_newly_one_of_two(share, &ring) && distance(self.node, subject) <= share.sure
            }
        };
        let found = match claim.filter(|_| agrees) {
            Some(claim) => self.store.claim(claim, task_ids(void)).await,
            None if entries.is_empty() => self.entries_without(subject, &task_ids(void)).await,
            None if agrees => {
                let entries = entries.into_iter().filter_map(Entry::from_wire).collect();
                self.store.add_entries(entries).await.map(|()| Vec::new())
            }
            None => Ok(Vec::new()),
        };
        let entries = found.map_err(failed)?.into_iter().map(Into::into).collect();
        Ok(KeepReply { entries, agrees, sure: agrees && is_sure })
    }

    async fn entries_without(
        &self,
        subject: Subject,
        void: &[TaskId],
    ) -> Result<Vec<Entry>, StoreError> {
        let entries = self.store.entries(subject).await?.into_iter();
        let (delete, rest): (Vec<_>, _) = entries.partition(|it| void.contains(&it.task));
        if !delete.is_empty() {
            self.store.review_claims(delete, Vec::new()).await?;
        }
        Ok(rest)
    }

    pub(crate) async fn give_share(&self, request: ShareRequest) -> PeerResult<ShareReply> {
        let until = read_subject(&request.until)?;
        let arc = RingArc { after: read_subject(&request.arc_after)?, until };
        if on_the_wire(&self.ring().keepers(until)) != request.keepers {
            return Err(PeerError::Unavailable("the two know of different core nodes".into()));
        }
        // From here on this node takes no claim that leaves the asker out.
        drop(self.claiming.write().await);
        let stored = *self.share.lock();
        let share = self.fitted(stored, &self.ring());
        let entries = self.store.entries_between(read_subject(&request.after)?, until, PAGE);
        Ok(ShareReply {
            entries: entries.await.map_err(failed)?.into_iter().map(Into::into).collect(),
            has_held: arc.distance_from(self.node) <= share.held,
            has_served: share.has_served,
            is_newcomer: share.is_newcomer(),
        })
    }

    pub(crate) async fn stores(&self, request: StoresRequest) -> PeerResult<StoresReply> {
        // First, since a task is stored before it stops being pending.
        let mut pending = request.task_ids.clone();
        if !self.closed.is_cancelled() {
            let known = self.pending.lock();
            pending.retain(|id| known.contains(&id.as_str().into()));
        }
        let mut lost = task_ids(request.task_ids);
        let stored = self.store.stored(lost.clone()).await.map_err(failed)?;
        let lost_before = self.lost_before();
        lost.retain(|id| id.minted_at() < lost_before && !stored.contains(id));
        let [stored, lost] = [stored, lost].map(|ids| ids.iter().map(TaskId::to_string).collect());
        Ok(StoresReply { stored, pending, lost })
    }
}

fn task_ids(ids: Vec<String>) -> Vec<TaskId> {
    ids.iter().map(|id| id.as_str().into()).collect()
}

fn read_subject(bytes: &[u8]) -> PeerResult<Subject> {
    Subject::from_slice(bytes).ok_or_else(|| PeerError::Refused("a subject is malformed".into()))
}

fn failed(error: StoreError) -> PeerError {
    PeerError::Unavailable(error.to_string())
}
