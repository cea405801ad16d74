//! Records, suspicions, grants and revocations, as the bytes that gossip carries.

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::gossip::Kind;
use a2a_mesh_proto::wire::{self, RecordVersion, Signed};
use bytes::Bytes;
use prost::Message;

use super::signatures::Signatures;
use super::{Gossip, Grant, Verified};

/// A message whose signature, if it needs one, has been checked.
pub(crate) enum Checked {
    Record(Verified),
    Suspicion(NodeId, RecordVersion),
    Revocation(NodeId, Signed),
    Grant(Grant),
}

/// Gossip drops bytes that it has seen before. A suspicion that never reached its suspect may have
/// to be raised again, so it gets a `nonce`.
pub(crate) fn encode(gossip: Gossip, nonce: u64) -> Bytes {
    let (kind, nonce) = match gossip {
        Gossip::Record(record) => (Kind::Record(record), 0),
        Gossip::Revocation(proof) => (Kind::Revocation(proof), 0),
        Gossip::Grant(grant) => (Kind::Grant(grant), 0),
        Gossip::Suspicion { node, version: (incarnation, revision) } => {
            let node = node.0.to_vec().into();
            (Kind::Suspicion(RecordVersion { node, incarnation, revision, down: true }), nonce)
        }
    };
    wire::Gossip { kind: Some(kind), nonce }.encode_to_vec().into()
}

/// Absent if the message is malformed or forged.
pub(crate) fn check(message: &[u8], signatures: &Signatures) -> Option<Checked> {
    Some(match wire::Gossip::decode(message).ok()?.kind? {
        Kind::Record(signed) => Checked::Record(signatures.verify_record(signed).ok()?),
        Kind::Suspicion(doubted) => Checked::Suspicion(NodeId::from_slice(&doubted.node)?, doubted),
        Kind::Revocation(proof) => {
            Checked::Revocation(signatures.verify_revocation(&proof)?, proof)
        }
        Kind::Grant(signed) => Checked::Grant(signatures.verify_grant(signed)?),
    })
}
