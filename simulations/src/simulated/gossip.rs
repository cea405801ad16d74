//! A model of gossipsub as nodes set it up: every message floods over every connection
//! between core nodes, once.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use a2a_mesh_actors::peer::Intake;
use a2a_mesh_proto::NodeId;
use bytes::Bytes;

use super::node::Node;
use super::wire::End;
use crate::kernel;

/// How long gossipsub refuses the same bytes.
const REMEMBER: Duration = Duration::from_secs(60);

/// The messages that have passed lately.
#[derive(Default)]
pub(super) struct Seen {
    ids: BTreeSet<u64>,
    by_age: VecDeque<(Duration, u64)>,
}

impl Seen {
    fn is_new(&mut self, message: &[u8]) -> bool {
        while let Some((_, id)) = self.by_age.pop_front_if(|(at, _)| *at + REMEMBER < kernel::now())
        {
            self.ids.remove(&id);
        }
        let mut hasher = DefaultHasher::new();
        message.hash(&mut hasher);
        let is_new = self.ids.insert(hasher.finish());
        self.by_age.extend(is_new.then(|| (kernel::now(), hasher.finish())));
        is_new
    }
}

impl Node {
    pub(super) fn publish(&self, message: Bytes) {
        if self.is_core() && !self.to_cores().is_empty() && self.seen.lock().is_new(&message) {
            self.flood(&message, self.id);
        }
    }

    fn to_cores(&self) -> Vec<Arc<End>> {
        self.swarm().to_cores(&self.directory().membership())
    }

    fn flood(&self, message: &Bytes, source: NodeId) {
        for end in self.to_cores().into_iter().filter(|it| it.peer != source) {
            let message = message.clone();
            end.count_upkeep(message.len());
            end.send(move |node, far| node.receive(&message, far.peer));
        }
    }

    fn receive(&self, message: &Bytes, source: NodeId) {
        if !self.seen.lock().is_new(message) {
            return;
        }
        self.gossip_received.fetch_add(message.len() as u64, Relaxed);
        match self.peers.hear(message) {
            Intake::PassOn => self.flood(message, source),
            Intake::Answer(refutation) => self.publish(refutation),
            Intake::Ignore | Intake::Reject => {}
        }
    }
}
