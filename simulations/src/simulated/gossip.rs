//! A node's own record, and a model of gossipsub as nodes set it up: every message floods over
//! every open connection, once. Signatures have their real size, and are neither made nor checked.

use std::collections::{BTreeSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use a2a_mesh_actors::membership::{Gossip, Heard, Verified};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::gossip::Kind;
use a2a_mesh_proto::wire::{self, Certificate, NodeRecord, RecordVersion, Role, Signed};
use bytes::Bytes;
use prost::Message;
use rand::Rng;

use super::Bug;
use super::kernel;
use super::node::Node;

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

pub(super) fn sign(message: &impl Message) -> Signed {
    Signed { body: message.encode_to_vec().into(), signature: Bytes::from_static(&[0; 64]) }
}

pub(super) fn verify(signed: Signed) -> Option<Verified> {
    let record = NodeRecord::decode(signed.body.clone()).ok()?;
    let certificate = Certificate::decode(record.certificate.as_ref()?.body.clone()).ok()?;
    let (node, is_core) =
        (NodeId::from_slice(&certificate.node)?, certificate.role() == Role::Core);
    Some(Verified { node, is_core, certified: certificate.agents, record, signed })
}

impl Node {
    pub(super) fn signed_record(&self) -> Signed {
        sign(&*self.record.lock())
    }

    /// Gossips the next revision of this node's record, if `change` makes one.
    pub(super) fn revise(&self, change: impl FnOnce(&mut NodeRecord) -> bool) {
        let mut record = self.record.lock();
        if change(&mut record) {
            record.revision += 1;
            drop(record);
            self.publish(Gossip::Record(self.signed_record()));
        }
    }

    pub(super) fn announce(&self) {
        let agents: Vec<_> = self.service.agents().map(|it| it.profile().record.clone()).collect();
        let relays: Vec<_> =
            self.swarm.lock().relays.iter().map(|it| it.0.to_vec().into()).collect();
        self.revise(|record| {
            let is_changed = (&agents, &relays) != (&record.agents, &record.relays);
            (record.agents, record.relays) = (agents, relays);
            is_changed
        });
    }

    /// Answers a peer's belief that this node is down.
    pub(super) fn refute(&self, doubted: &RecordVersion) {
        if doubted.down && doubted.node == self.id.0[..] && !self.world.has(Bug::NeverRefute) {
            self.revise(|record| record.version() == (doubted.incarnation, doubted.revision));
        }
    }

    pub(super) fn publish(&self, gossip: Gossip) {
        let (kind, nonce) = match gossip {
            Gossip::Record(record) => (Kind::Record(record), 0),
            Gossip::Revocation(proof) => (Kind::Revocation(proof), 0),
            Gossip::Grant(grant) => (Kind::Grant(grant), 0),
            Gossip::Suspicion { node, version: (incarnation, revision) } => {
                let doubted = RecordVersion {
                    node: node.0.to_vec().into(),
                    incarnation,
                    revision,
                    down: true,
                };
                (Kind::Suspicion(doubted), kernel::draw(Rng::next_u64))
            }
        };
        let message = Bytes::from(wire::Gossip { kind: Some(kind), nonce }.encode_to_vec());
        if !self.swarm.lock().peers().is_empty() && self.seen.lock().is_new(&message) {
            self.flood(&message, self.id);
        }
    }

    fn flood(&self, message: &Bytes, source: NodeId) {
        let swarm = self.swarm.lock();
        for end in
            swarm.peers().into_iter().filter(|it| *it != source).filter_map(|it| swarm.best(it))
        {
            let message = message.clone();
            end.count_upkeep(message.len());
            end.send(move |node, far| {
                if node.seen.lock().is_new(&message) && node.hear(message.clone()) == Some(true) {
                    node.flood(&message, far.peer);
                }
            });
        }
    }

    /// Returns whether the message is worth passing on.
    fn hear(&self, message: Bytes) -> Option<bool> {
        self.gossip_received.fetch_add(message.len() as u64, Relaxed);
        let (node, version) = match wire::Gossip::decode(message).ok()?.kind? {
            Kind::Revocation(_) | Kind::Grant(_) => return None,
            Kind::Record(signed) => {
                let verified = verify(signed)?;
                let subject = (verified.node, verified.record.version());
                self.peers.learn(Heard { verified, down_for: None });
                subject
            }
            Kind::Suspicion(doubted) => {
                self.refute(&doubted);
                let node = NodeId::from_slice(&doubted.node)?;
                self.peers.suspected(node, (doubted.incarnation, doubted.revision));
                (node, (doubted.incarnation, doubted.revision))
            }
        };
        Some(self.directory().membership().get(node)?.verified.record.version() <= version)
    }
}
