//! Copies the entries that this node has become a keeper of.

use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::ShareRequest;
use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::ring::{Ring, RingArc};
use super::walk::{Source, Step, Walk};
use super::{ASK_WAIT, Locator, on_the_wire};
use crate::membership::seeds::Unreached;
use crate::store::{Entry, Share, StoreError};

const SHARE_POLL: Duration = Duration::from_millis(5);

/// Such a node must copy from the other. Nobody takes over from a third that is gone, and an entry
/// may have been there and at one more.
pub(super) fn is_newly_one_of_two(share: Share, ring: &Ring) -> bool {
    ring.nodes().len() == 2 && !share.is_one_of_two
}

impl Locator {
    pub(crate) async fn load_share(&self) -> Result<(), StoreError> {
        *self.share.lock() = self.store.share().await?;
        Ok(())
    }

    /// When this node's store was last restored or emptied, as a time of day.
    pub(crate) fn lost_before(&self) -> Option<Timestamp> {
        self.share.lock().lost_before
    }

    /// Returns whether this node now has all of its share.
    pub(crate) async fn copy_share(&self) -> Result<bool, StoreError> {
        let ring = self.ring();
        let mut arcs = self.arcs(&ring);
        let wanted = arcs.last().map_or(0, |arc| arc.distance_from(self.node));
        self.change_share(|it| self.fitted(it, &ring)).await?;
        arcs.retain(|arc| !self.is_sure_of(*arc));
        // Side by side, so that a frozen node is waited for once.
        let copied = join_all(arcs.iter().map(|arc| self.copy_arc(&ring, *arc))).await;
        for (arc, is_copied) in arcs.into_iter().zip(copied) {
            if !is_copied? || *self.ring() != *ring {
                return Ok(false);
            }
            let sure = arc.distance_from(self.node);
            self.change_share(|it| Share {
                sure,
                held: it.held.max(sure),
                has_served: true,
                was_complete: it.was_complete || sure == wanted,
                ..it
            })
            .await?;
        }
        Ok(true)
    }

    /// What is left of `share` now that the core nodes are those of `ring`.
    pub(super) fn fitted(&self, share: Share, ring: &Ring) -> Share {
        let wanted = self.arcs(ring).last().map_or(0, |arc| arc.distance_from(self.node));
        let share = if is_newly_one_of_two(share, ring) {
            Share { sure: 0, ..share }
        } else if share.sure < wanted && share.was_complete {
            // What it held before a node took its place lacks all that has come since.
            Share { held: share.sure, ..share }
        } else {
            Share { sure: share.sure.min(wanted), ..share }
        };
        Share { is_one_of_two: ring.nodes().len() == 2, ..share }
    }

    /// Returns once this node has its share, has nobody to copy it from, or has tried for a while.
    pub(crate) async fn wait_for_share(&self) {
        let lacks_share = || self.arcs(&self.ring()).into_iter().any(|arc| !self.is_sure_of(arc));
        let copied = async {
            while !self.directory.is_isolated() && lacks_share() {
                sleep(SHARE_POLL).await;
            }
        };
        let _ = timeout(ASK_WAIT, copied).await;
    }

    /// A node that is alone has none: it knows nothing of what the nodes that it will meet have kept.
    fn arcs(&self, ring: &Ring) -> Vec<RingArc> {
        if ring.is_alone() { Vec::new() } else { ring.arcs_of(self.node) }
    }

    fn is_sure_of(&self, arc: RingArc) -> bool {
        arc.distance_from(self.node) <= self.share.lock().sure
    }

    pub(super) async fn change_share(
        &self,
        change: impl FnOnce(Share) -> Share,
    ) -> Result<(), StoreError> {
        let _changing = self.changing_share.lock().await;
        let old = *self.share.lock();
        let new = change(old);
        if new != old {
            self.store.set_share(new).await?;
            *self.share.lock() = new;
        }
        Ok(())
    }

    async fn copy_arc(&self, ring: &Ring, arc: RingArc) -> Result<bool, StoreError> {
        let others = ring.from(arc.until).filter(|node| *node != self.node);
        let mut walk =
            Walk::new(others, *self.share.lock(), self.directory.unreached() != Unreached::None);
        loop {
            match walk.next() {
                Step::CopyFrom(node) => walk.copied(self.copy_from(node, ring, arc).await?),
                step => return Ok(step == Step::Done),
            }
        }
    }

    async fn copy_from(
        &self,
        node: NodeId,
        ring: &Ring,
        arc: RingArc,
    ) -> Result<Option<Source>, StoreError> {
        let mut source = None;
        for RingArc { mut after, until } in arc.stretches() {
            loop {
                let request = ShareRequest {
                    after: after.to_bytes().to_vec().into(),
                    until: until.to_bytes().to_vec().into(),
                    arc_after: arc.after.to_bytes().to_vec().into(),
                    keepers: on_the_wire(&ring.keepers(arc.until)),
                };
                let ask = async { self.directory.brief_session(node).await?.share(request).await };
                let Some(reply) = self.in_time(node, ask).await else { return Ok(None) };
                // What it came to hold after the first page may be missing from that page.
                source.get_or_insert(Source {
                    has_held: reply.has_held,
                    has_served: reply.has_served,
                    is_newcomer: reply.is_newcomer,
                });
                let entries =
                    Vec::from_iter(reply.entries.into_iter().filter_map(Entry::from_wire));
                let Some(last) = entries.last() else { break };
                after = last.subject;
                self.store.add_entries(entries).await?;
            }
        }
        Ok(source)
    }
}
