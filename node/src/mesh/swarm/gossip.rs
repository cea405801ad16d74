//! Records, suspicions, grants and revocations on the gossip topic.

use a2a_mesh_actors::membership::{Gossip, Heard};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::gossip::Kind;
use a2a_mesh_proto::wire::{self, RecordVersion};
use libp2p::gossipsub::MessageAcceptance;
use prost::Message;

use super::Driver;
use crate::mesh::behaviour::topic;

impl Driver {
    pub(super) fn publish(&mut self, gossip: Gossip) {
        let (kind, nonce) = match gossip {
            Gossip::Record(record) => (Kind::Record(record), 0),
            Gossip::Revocation(proof) => (Kind::Revocation(proof), 0),
            Gossip::Grant(grant) => (Kind::Grant(grant), 0),
            // One that never reached its suspect may have to be raised again.
            Gossip::Suspicion { node, version: (incarnation, revision) } => {
                let node = node.0.to_vec().into();
                (
                    Kind::Suspicion(RecordVersion { node, incarnation, revision, down: true }),
                    rand::random(),
                )
            }
        };
        let message = wire::Gossip { kind: Some(kind), nonce }.encode_to_vec();
        metrics::counter!("a2a_mesh_gossip_bytes_total", "direction" => "published")
            .increment(message.len() as u64);
        // With no peer to tell there is nothing to do: a new session starts with a reconciliation.
        let _ = self.swarm.behaviour_mut().gossip.publish(topic(), message);
    }

    pub(super) fn hear(&mut self, message: &[u8]) -> MessageAcceptance {
        metrics::counter!("a2a_mesh_gossip_bytes_total", "direction" => "received")
            .increment(message.len() as u64);
        match wire::Gossip::decode(message).ok().and_then(|gossip| self.take_in(gossip.kind?)) {
            Some(true) => MessageAcceptance::Accept,
            Some(false) => MessageAcceptance::Ignore,
            None => MessageAcceptance::Reject,
        }
    }

    /// Absent if it is not valid, and else whether it is worth passing on.
    fn take_in(&mut self, kind: Kind) -> Option<bool> {
        let mesh = self.mesh.clone();
        let (node, version) = match kind {
            Kind::Revocation(proof) => {
                mesh.peers.revoked(mesh.local.identity.verify_revocation(&proof)?, proof);
                return Some(true);
            }
            Kind::Grant(signed) => {
                mesh.peers.granted(mesh.local.identity.verify_grant(signed)?);
                return Some(true);
            }
            Kind::Record(signed) => {
                let verified = mesh.local.identity.verify_record(signed).ok()?;
                let subject = (verified.node, verified.record.version());
                mesh.peers.learn(Heard { verified, down_for: None });
                subject
            }
            Kind::Suspicion(doubted) => {
                if let Some(answer) = mesh.local.refute(&doubted) {
                    self.publish(Gossip::Record(answer));
                }
                let (node, version) =
                    (NodeId::from_slice(&doubted.node)?, (doubted.incarnation, doubted.revision));
                mesh.peers.suspected(node, version);
                (node, version)
            }
        };
        Some(
            mesh.directory
                .membership()
                .get(node)
                .is_some_and(|member| member.verified.record.version() <= version),
        )
    }
}
