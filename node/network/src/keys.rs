//! This node's keys and certificate, and the cryptography behind [`Signatures`].

use std::path::Path;

use a2a_mesh_actors::membership::signatures::{
    Authority, Credentials, Invited, Sign, Signatures, Signer, Untrusted, Verify,
};
use a2a_mesh_common::data_dir::node_of;
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Admission, Signed};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use libp2p::PeerId;
use libp2p::identity::{DecodingError, Keypair, PublicKey, ed25519};
use sha2::{Digest, Sha256};

use crate::settings::MeshConfig;

#[derive(PartialEq)]
pub struct MeshSecret([u8; 32]);

impl MeshSecret {
    /// `folder` is the config's.
    pub fn of(mesh: &MeshConfig, folder: &Path) -> Result<Option<Self>, ConfigError> {
        let Some(secret) = &mesh.secret else { return Ok(None) };
        let text = secret.value(folder, "mesh.secret")?;
        let malformed = |_| {
            ConfigError("mesh.secret must be 64 hex digits; make one with `a2a-mesh secret`".into())
        };
        hex::FromHex::from_hex(text.trim()).map(|bytes| Some(Self(bytes))).map_err(malformed)
    }

    /// The same on every core node, so that a card verifies whichever node serves the key.
    pub fn card_key(&self) -> SigningKey {
        self.derive("a2a-mesh card key\0")
    }

    /// For what the nodes that share a store must all be able to read or derive.
    pub fn store_key(&self) -> SigningKey {
        self.derive("a2a-mesh store key\0")
    }

    fn derive(&self, purpose: &str) -> SigningKey {
        SigningKey::from_bytes(
            &Sha256::new().chain_update(purpose).chain_update(self.0).finalize().into(),
        )
    }
}

pub struct Keys {
    pub(super) key: SigningKey,
    pub(super) mesh_key: VerifyingKey,
    /// What only a core node has.
    pub(super) authority: Option<Authority>,
    pub(super) certificate: Signed,
    /// What an invited node's certificate says.
    pub invited: Option<Invited>,
    /// Where an invited node's issuer was.
    pub(super) seeds: Vec<String>,
}

impl Keys {
    /// A core node holds the secret, and so admits itself.
    pub fn core(key: &SigningKey, secret: &MeshSecret) -> Self {
        let mesh_key = secret.derive("a2a-mesh mesh key\0");
        let authority = Authority(Box::new(PrivateKey(mesh_key.clone())));
        Self {
            key: key.clone(),
            mesh_key: mesh_key.verifying_key(),
            certificate: authority.certify(node_of(key), None),
            authority: Some(authority),
            invited: None,
            seeds: Vec::new(),
        }
    }

    pub(super) fn admitted(key: &SigningKey, admission: Admission) -> Result<Self, Untrusted> {
        let (invite, certificate) =
            admission.invite.zip(admission.certificate).ok_or(Untrusted::Malformed)?;
        let mesh_key =
            VerifyingKey::try_from(&*invite.mesh_key).map_err(|_| Untrusted::Malformed)?;
        let keys = Self {
            key: key.clone(),
            mesh_key,
            authority: None,
            certificate,
            invited: None,
            seeds: invite.addresses,
        };
        match keys.signatures().credentials(&keys.certificate)? {
            Credentials { node, invited } if node == keys.node() => Ok(Self { invited, ..keys }),
            _ => Err(Untrusted::OtherNode),
        }
    }

    /// Whether `certificate` makes `node` a core node of the mesh with this key.
    pub(super) fn is_core(
        key: &SigningKey,
        mesh_key: &[u8],
        certificate: &Signed,
        node: NodeId,
    ) -> bool {
        let Ok(mesh_key) = VerifyingKey::try_from(mesh_key) else { return false };
        let signatures = Signatures {
            key: Box::new(PrivateKey(key.clone())),
            verifier: Box::new(Verifier { mesh_key }),
        };
        signatures.credentials(certificate).is_ok_and(|it| it.node == node && it.invited.is_none())
    }

    pub(super) fn node(&self) -> NodeId {
        node_of(&self.key)
    }

    pub(super) fn signatures(&self) -> Signatures {
        Signatures {
            key: Box::new(PrivateKey(self.key.clone())),
            verifier: Box::new(Verifier { mesh_key: self.mesh_key }),
        }
    }
}

struct PrivateKey(SigningKey);

impl Sign for PrivateKey {
    fn sign(&self, purpose: &[u8], body: &[u8]) -> [u8; 64] {
        self.0.sign(&[purpose, body].concat()).to_bytes()
    }
}

struct Verifier {
    mesh_key: VerifyingKey,
}

impl Verify for Verifier {
    fn is_signed_by(&self, signer: Signer, purpose: &[u8], signed: &Signed) -> bool {
        let verify = || {
            let key = match signer {
                Signer::Mesh => self.mesh_key,
                Signer::Node(node) => VerifyingKey::from_bytes(&node.0)?,
            };
            key.verify_strict(
                &[purpose, &signed.body].concat(),
                &Signature::from_slice(&signed.signature)?,
            )
        };
        verify().is_ok()
    }
}

pub(super) fn keypair(key: &SigningKey) -> Result<Keypair, DecodingError> {
    Keypair::ed25519_from_bytes(key.to_bytes())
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
    use a2a_mesh_actors::membership::Verified;
    use a2a_mesh_proto::wire::{AgentRecord, NodeRecord};

    use super::*;

    fn keys(key: u8, secret: u8) -> Keys {
        Keys::core(&SigningKey::from_bytes(&[key; 32]), &MeshSecret([secret; 32]))
    }

    #[test]
    fn a_record_stands_only_under_its_own_nodes_key_and_certificate() {
        let judge = keys(1, 9);
        let member = keys(2, 9);
        let stranger = keys(3, 8);
        let verdict = |signer: &Keys, named: &Keys| {
            let record = NodeRecord {
                certificate: Some(named.certificate.clone()),
                ..NodeRecord::default()
            };
            judge
                .signatures()
                .verify_record(signer.signatures().sign_record(&record))
                .map(|verified| verified.node)
        };
        assert_eq!(verdict(&member, &member), Ok(member.node()));
        assert_eq!(verdict(&stranger, &stranger), Err(Untrusted::OtherMesh));
        assert_eq!(verdict(&stranger, &member), Err(Untrusted::Forged));
        assert_eq!(verdict(&member, &judge), Err(Untrusted::Forged));
        assert_eq!(judge.signatures().verify_revocation(&member.certificate), None);
        assert_eq!(
            judge
                .signatures()
                .verify_revocation(&stranger.authority.unwrap().revoke(member.node())),
            None
        );
    }

    #[test]
    fn an_invited_node_is_believed_only_as_far_as_its_certificate_goes() {
        let core = keys(1, 9);
        let edge = keys(2, 8);
        let invited = Invited { name: "edge".into(), agents: vec!["till".into()] };
        let agents = ["till", "coder"]
            .map(|name| AgentRecord { name: name.into(), ..AgentRecord::default() })
            .into();
        let certificate =
            Some(core.authority.as_ref().unwrap().certify(edge.node(), Some(invited)));
        let claim = NodeRecord {
            certificate,
            name: "dc-1".into(),
            relay: true,
            agents,
            ..NodeRecord::default()
        };
        let Verified { is_core, certified, record, .. } =
            core.signatures().verify_record(edge.signatures().sign_record(&claim)).unwrap();
        assert_eq!(
            (is_core, record.relay, &*record.name, certified),
            (false, false, "edge", vec!["till".into()])
        );
    }
}
