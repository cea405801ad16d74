//! Gives a keeper the claims that it has missed, so that they do not rest on the other two for good.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use a2a_mesh_proto::wire::KeepRequest;
use a2a_mesh_proto::{NodeId, TaskId};
use jiff::Timestamp;
use tokio::time::sleep;

use super::ring::RingArc;
use super::{Locator, request};
use crate::store::{Entry, Share, StoreError};

const PAGE: usize = 2048;
const PENDING_POLL: Duration = Duration::from_millis(20);

impl Locator {
    /// `keeper` has not taken the claim of this node's `task`.
    pub(super) fn note_miss(&self, keeper: NodeId, task: &TaskId) {
        let Some(since) = task.minted_at() else { return };
        let mut missed = self.missed.lock();
        if missed.get(&keeper).is_none_or(|earlier| since < *earlier) {
            missed.insert(keeper, since);
            self.has_missed.notify_one();
        }
    }

    /// Returns once [`Self::make_up_for_misses`] has new work.
    pub(crate) async fn has_missed(&self) {
        self.has_missed.notified().await;
    }

    /// The store has only the time of the first miss, so after a start any keeper may be the one.
    pub(crate) fn recall_misses(&self) {
        let Some(since) = self.share.lock().missed_since else { return };
        let ring = self.ring();
        let others = ring.nodes().iter().filter(|node| **node != self.node);
        self.missed.lock().extend(others.map(|node| (*node, since)));
    }

    /// Returns whether every keeper that is up now has all of this node's claims.
    pub(crate) async fn make_up_for_misses(&self) -> Result<bool, StoreError> {
        let ring = self.ring();
        self.missed.lock().retain(|node, _| ring.nodes().contains(node));
        self.store_first_miss().await?;
        let is_up = |node: &NodeId, _: &mut _| self.directory.is_up(*node);
        let back = BTreeMap::from_iter(self.missed.lock().extract_if(.., is_up));
        let mut is_done = Ok(true);
        for (keeper, since) in back {
            let is_sent = self.send_claims(keeper, since).await;
            if !matches!(is_sent, Ok(true)) {
                let mut missed = self.missed.lock();
                missed.entry(keeper).and_modify(|it| *it = since.min(*it)).or_insert(since);
                is_done = is_done.and(is_sent);
            }
        }
        let missed_since = self.first_miss();
        self.change_share(|share| Share { missed_since, ..share }).await?;
        is_done
    }

    fn first_miss(&self) -> Option<Timestamp> {
        self.missed.lock().values().min().copied()
    }

    /// An earlier one that is stored stays, since it may be in the course of being made up for.
    pub(super) async fn store_first_miss(&self) -> Result<(), StoreError> {
        let earliest = |share: Share| share.missed_since.into_iter().chain(self.first_miss()).min();
        self.change_share(|share| Share { missed_since: earliest(share), ..share }).await
    }

    /// Returns whether `keeper` has taken all that it keeps of the claims from `since` on.
    async fn send_claims(&self, keeper: NodeId, since: Timestamp) -> Result<bool, StoreError> {
        // A claim is stored here with its task, which may be later than the miss.
        let under_way = self.pending.lock().clone();
        while !self.pending.lock().is_disjoint(&under_way) {
            sleep(PENDING_POLL).await;
        }
        let is_wanted = |it: &Entry| {
            it.version == 0
                && it.task.was_minted_by(self.node)
                && it.task.minted_at() >= Some(since)
        };
        let ring = self.ring();
        if !ring.nodes().contains(&keeper) {
            return Ok(true);
        }
        let mut count = 0;
        for arc in ring.arcs_of(keeper).into_iter().flat_map(RingArc::stretches) {
            let mut after = arc.after;
            loop {
                let mut claims = self.store.entries_between(after, arc.until, PAGE).await?;
                let Some(last) = claims.last() else { break };
                after = last.subject;
                claims.retain(is_wanted);
                if claims.is_empty() {
                    continue;
                }
                // The others have been withdrawn, or soon will be.
                let tasks = claims.iter().map(|it| it.task.clone()).collect();
                let stored = BTreeSet::from_iter(self.store.stored(tasks).await?);
                claims.retain(|it| stored.contains(&it.task));
                count += claims.len();
                let request = KeepRequest {
                    entries: claims.into_iter().map(Into::into).collect(),
                    ..request(after, &ring.keepers(after))
                };
                let ask = async { self.directory.brief_session(keeper).await?.keep(request).await };
                if !self.in_time(keeper, ask).await.is_some_and(|reply| reply.agrees) {
                    return Ok(false);
                }
            }
        }
        if count > 0 {
            let keeper = self.directory.name(keeper);
            tracing::info!(
                keeper,
                keys = count,
                "a keeper has been given the keys that it may have missed"
            );
        }
        Ok(true)
    }
}
