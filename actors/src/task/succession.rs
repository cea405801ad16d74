//! Finds the node that has taken a worker's place, among those that share the worker's store.

use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Handover;
use tokio::time::{sleep, timeout};

use super::Environment;
use crate::entropy;
use crate::membership::Member;
use crate::store::Record;

const ASK_WAIT: Duration = Duration::from_secs(2);
const ASK_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Search<'a> {
    pub(super) env: &'a Environment,
    pub(super) record: &'a Record,
    pub(super) worker: NodeId,
    pub(super) handover: Handover,
}

impl Search<'_> {
    /// Asks one of them. Absent if the worker is still the node to call, for all that this one knows.
    pub(super) async fn ask(&self) -> Option<NodeId> {
        let store = self.record.worker_store?;
        let directory = &self.env.directory;
        let shares = |it: &&Member| it.is_up() && it.verified.record.store == store;
        let nodes = Vec::from_iter(directory.membership().cores().filter(shares).map(Member::node));
        let asked = nodes[(entropy::draw() as usize).checked_rem(nodes.len())?];
        let ask = async { directory.session(asked).await?.holder(self.handover.clone()).await };
        let reply = timeout(ASK_WAIT, ask).await.ok()?.ok()?;
        let is_needed = reply.is_holder || !directory.is_up(self.worker);
        NodeId::from_slice(&reply.node).filter(|node| is_needed && *node != self.worker)
    }

    /// Asks again and again whenever the worker is down.
    pub(super) async fn after_loss(&self) -> NodeId {
        loop {
            self.env.directory.until_lost(self.worker, true).await;
            if let Some(successor) = self.ask().await {
                return successor;
            }
            sleep(ASK_EVERY).await;
        }
    }
}
