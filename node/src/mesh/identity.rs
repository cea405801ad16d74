//! Keys, certificates and signed records: who is a member, and who said what.

use a2a_mesh_actors::membership::Verified;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Certificate, NodeRecord, Role, Signed};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use libp2p::PeerId;
use libp2p::identity::{PublicKey, ed25519};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::config::{Config, ConfigError};

/// Fits in one gossip message, and bounds what the table of members can hold.
pub(super) const MAX_RECORD_BYTES: usize = 256 * 1024;

// What is signed begins with its purpose, so that no signature can serve another.
const CERTIFICATE: &[u8] = b"a2a-mesh certificate\0";
const RECORD: &[u8] = b"a2a-mesh record\0";

pub(crate) struct MeshSecret([u8; 32]);

impl MeshSecret {
    pub(crate) fn of(config: &Config) -> Result<Option<Self>, ConfigError> {
        let Some(secret) = &config.mesh.secret else { return Ok(None) };
        let text = secret.value(&config.folder, "mesh.secret")?;
        let malformed = |_| {
            ConfigError("mesh.secret must be 64 hex digits; make one with `a2a-mesh secret`".into())
        };
        hex::FromHex::from_hex(text.trim()).map(|bytes| Some(Self(bytes))).map_err(malformed)
    }

    /// The same on every core node, so that a card verifies whichever node serves the key.
    pub(crate) fn card_key(&self) -> SigningKey {
        self.derive("a2a-mesh card key\0")
    }

    fn derive(&self, purpose: &str) -> SigningKey {
        SigningKey::from_bytes(
            &Sha256::new().chain_update(purpose).chain_update(self.0).finalize().into(),
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Untrusted {
    #[error("it has another mesh secret")]
    OtherMesh,
    #[error("its certificate is another node's")]
    OtherNode,
    #[error("its certificate has a role from a later release")]
    UnknownRole,
    #[error("its signature does not match")]
    Forged,
    #[error("its message is malformed or too large")]
    Malformed,
}

pub(super) struct Identity {
    key: SigningKey,
    mesh_key: VerifyingKey,
    pub(super) certificate: Signed,
}

impl Identity {
    /// A core node holds the secret, and so admits itself.
    pub(super) fn core(key: &SigningKey, secret: &MeshSecret) -> Self {
        let mesh_key = secret.derive("a2a-mesh mesh key\0");
        let certificate = Certificate {
            node: key.verifying_key().to_bytes().to_vec().into(),
            role: Role::Core.into(),
        };
        Self {
            key: key.clone(),
            mesh_key: mesh_key.verifying_key(),
            certificate: sign(&mesh_key, CERTIFICATE, &certificate),
        }
    }

    pub(super) fn keypair(
        &self,
    ) -> Result<libp2p::identity::Keypair, libp2p::identity::DecodingError> {
        libp2p::identity::Keypair::ed25519_from_bytes(self.key.to_bytes())
    }

    /// The member that `certificate` names.
    pub(super) fn member(&self, certificate: &Signed) -> Result<NodeId, Untrusted> {
        verify(&self.mesh_key, CERTIFICATE, certificate).map_err(|_| Untrusted::OtherMesh)?;
        let certificate =
            Certificate::decode(&*certificate.body).map_err(|_| Untrusted::Malformed)?;
        if certificate.role() != Role::Core {
            return Err(Untrusted::UnknownRole);
        }
        certificate.node[..].try_into().map(NodeId).map_err(|_| Untrusted::Malformed)
    }

    pub(super) fn sign_record(&self, record: &NodeRecord) -> Signed {
        sign(&self.key, RECORD, record)
    }

    pub(super) fn verify_record(&self, signed: Signed) -> Result<Verified, Untrusted> {
        let record = NodeRecord::decode(&*signed.body)
            .ok()
            .filter(|_| signed.body.len() <= MAX_RECORD_BYTES);
        let record = record.ok_or(Untrusted::Malformed)?;
        let node = self.member(record.certificate.as_ref().ok_or(Untrusted::Malformed)?)?;
        verify(
            &VerifyingKey::from_bytes(&node.0).map_err(|_| Untrusted::Malformed)?,
            RECORD,
            &signed,
        )?;
        Ok(Verified { node, record, signed })
    }
}

fn sign(key: &SigningKey, purpose: &[u8], message: &impl Message) -> Signed {
    let body = message.encode_to_vec();
    Signed {
        signature: key.sign(&[purpose, &body].concat()).to_bytes().to_vec().into(),
        body: body.into(),
    }
}

fn verify(key: &VerifyingKey, purpose: &[u8], signed: &Signed) -> Result<(), Untrusted> {
    let signature = Signature::from_slice(&signed.signature).map_err(|_| Untrusted::Forged)?;
    key.verify_strict(&[purpose, &signed.body].concat(), &signature).map_err(|_| Untrusted::Forged)
}

pub(super) fn peer_id(node: NodeId) -> Option<PeerId> {
    Some(PublicKey::from(ed25519::PublicKey::try_from_bytes(&node.0).ok()?).to_peer_id())
}

/// An Ed25519 key is short enough for a peer id to hold it whole.
pub(super) fn node_id(peer: &PeerId) -> Option<NodeId> {
    let key = PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?;
    Some(NodeId(key.try_into_ed25519().ok()?.to_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(key: u8, secret: u8) -> Identity {
        Identity::core(&SigningKey::from_bytes(&[key; 32]), &MeshSecret([secret; 32]))
    }

    #[test]
    fn a_record_stands_only_under_its_own_nodes_key_and_certificate() {
        let (judge, member, stranger) = (identity(1, 9), identity(2, 9), identity(3, 8));
        let verdict = |signer: &Identity, named: &Identity| {
            let record = NodeRecord {
                certificate: Some(named.certificate.clone()),
                ..NodeRecord::default()
            };
            judge.verify_record(signer.sign_record(&record)).map(|verified| verified.node)
        };
        assert_eq!(verdict(&member, &member), Ok(NodeId(member.key.verifying_key().to_bytes())));
        assert_eq!(verdict(&stranger, &stranger), Err(Untrusted::OtherMesh));
        assert_eq!(verdict(&stranger, &member), Err(Untrusted::Forged));
        assert_eq!(verdict(&member, &judge), Err(Untrusted::Forged));
    }
}
