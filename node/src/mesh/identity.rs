//! Keys, certificates and signed records: who is a member, and who said what.

use a2a_mesh_actors::membership::{Grant, Verified};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{self, Admission, Certificate, NodeRecord, Revocation, Role, Signed};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use libp2p::PeerId;
use libp2p::identity::{DecodingError, Keypair, PublicKey, ed25519};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::config::{Config, ConfigError};

/// Fits in one gossip message, and bounds what the table of members can hold.
pub(super) const MAX_RECORD_BYTES: usize = 256 * 1024;

// What is signed begins with its purpose, so that no signature can serve another.
const CERTIFICATE: &[u8] = b"a2a-mesh certificate\0";
const GRANT: &[u8] = b"a2a-mesh grant\0";
const RECORD: &[u8] = b"a2a-mesh record\0";
const REVOCATION: &[u8] = b"a2a-mesh revocation\0";

#[derive(PartialEq)]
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
    #[error("another node runs with its key")]
    Twin,
    #[error("it has been revoked")]
    Revoked,
    #[error("its signature does not match")]
    Forged,
    #[error("its message is malformed or too large")]
    Malformed,
}

/// What a certificate says.
#[derive(Clone, Debug)]
pub(super) struct Credentials {
    pub(super) node: NodeId,
    /// Absent for a core node.
    pub(super) invited: Option<Invited>,
}

#[derive(Clone, Debug)]
pub(crate) struct Invited {
    pub(crate) name: String,
    /// The agent names that it may offer, until a grant says otherwise.
    pub(crate) agents: Vec<String>,
}

pub(crate) struct Identity {
    key: SigningKey,
    pub(super) mesh_key: VerifyingKey,
    /// What only a core node has.
    pub(super) authority: Option<Authority>,
    pub(super) certificate: Signed,
    pub(crate) invited: Option<Invited>,
    /// Where an invited node's issuer was.
    pub(super) seeds: Vec<String>,
}

/// The mesh's signing key.
pub(super) struct Authority(SigningKey);

impl Authority {
    pub(super) fn certify(&self, node: NodeId, invited: Option<Invited>) -> Signed {
        let role = if invited.is_some() { Role::Invited } else { Role::Core }.into();
        let (name, agents) = invited.map(|it| (it.name, it.agents)).unwrap_or_default();
        sign(
            &self.0,
            CERTIFICATE,
            &Certificate { node: node.0.to_vec().into(), role, name, agents },
        )
    }

    pub(super) fn grant(&self, grant: &wire::Grant) -> Signed {
        sign(&self.0, GRANT, grant)
    }

    pub(super) fn revoke(&self, node: NodeId) -> Signed {
        sign(&self.0, REVOCATION, &Revocation { node: node.0.to_vec().into() })
    }
}

impl Identity {
    /// A core node holds the secret, and so admits itself.
    pub(crate) fn core(key: &SigningKey, secret: &MeshSecret) -> Self {
        let authority = Authority(secret.derive("a2a-mesh mesh key\0"));
        Self {
            key: key.clone(),
            mesh_key: authority.0.verifying_key(),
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
        let identity = Self {
            key: key.clone(),
            mesh_key,
            authority: None,
            certificate,
            invited: None,
            seeds: invite.addresses,
        };
        match identity.credentials(&identity.certificate)? {
            Credentials { node, invited } if node == identity.node() => {
                Ok(Self { invited, ..identity })
            }
            _ => Err(Untrusted::OtherNode),
        }
    }

    pub(super) fn node(&self) -> NodeId {
        node_of(&self.key)
    }

    pub(super) fn keypair(&self) -> Result<Keypair, DecodingError> {
        keypair(&self.key)
    }

    pub(super) fn credentials(&self, certificate: &Signed) -> Result<Credentials, Untrusted> {
        verify(&self.mesh_key, CERTIFICATE, certificate).map_err(|_| Untrusted::OtherMesh)?;
        let certificate =
            Certificate::decode(&*certificate.body).map_err(|_| Untrusted::Malformed)?;
        let node = NodeId::from_slice(&certificate.node).ok_or(Untrusted::Malformed)?;
        match certificate.role() {
            Role::Core => Ok(Credentials { node, invited: None }),
            Role::Invited => Ok(Credentials {
                node,
                invited: Some(Invited { name: certificate.name, agents: certificate.agents }),
            }),
            Role::Unspecified => Err(Untrusted::UnknownRole),
        }
    }

    /// The node that `revocation` shuts out.
    pub(super) fn verify_revocation(&self, revocation: &Signed) -> Option<NodeId> {
        verify(&self.mesh_key, REVOCATION, revocation).ok()?;
        NodeId::from_slice(&Revocation::decode(&*revocation.body).ok()?.node)
    }

    pub(super) fn verify_grant(&self, signed: Signed) -> Option<Grant> {
        verify(&self.mesh_key, GRANT, &signed).ok()?;
        let wire::Grant { node, name, agents, version } =
            wire::Grant::decode(&*signed.body).ok()?;
        Some(Grant { node: NodeId::from_slice(&node)?, name, agents, version, signed })
    }

    pub(super) fn sign_record(&self, record: &NodeRecord) -> Signed {
        sign(&self.key, RECORD, record)
    }

    pub(super) fn verify_record(&self, signed: Signed) -> Result<Verified, Untrusted> {
        let record = NodeRecord::decode(&*signed.body)
            .ok()
            .filter(|_| signed.body.len() <= MAX_RECORD_BYTES);
        let mut record = record.ok_or(Untrusted::Malformed)?;
        let Credentials { node, invited } =
            self.credentials(record.certificate.as_ref().ok_or(Untrusted::Malformed)?)?;
        verify(
            &VerifyingKey::from_bytes(&node.0).map_err(|_| Untrusted::Malformed)?,
            RECORD,
            &signed,
        )?;
        if let Some(invited) = &invited {
            (record.name, record.relay) = (invited.name.clone(), false);
            // Prometheus would take its token to that address.
            record.admin_address.clear();
        }
        let (is_core, certified) =
            (invited.is_none(), invited.map(|it| it.agents).unwrap_or_default());
        Ok(Verified { node, is_core, certified, record, signed })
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

pub(crate) fn node_of(key: &SigningKey) -> NodeId {
    NodeId(key.verifying_key().to_bytes())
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
    use a2a_mesh_proto::wire::AgentRecord;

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
        assert_eq!(verdict(&member, &member), Ok(member.node()));
        assert_eq!(verdict(&stranger, &stranger), Err(Untrusted::OtherMesh));
        assert_eq!(verdict(&stranger, &member), Err(Untrusted::Forged));
        assert_eq!(verdict(&member, &judge), Err(Untrusted::Forged));
        assert_eq!(judge.verify_revocation(&member.certificate), None);
        assert_eq!(
            judge.verify_revocation(&stranger.authority.unwrap().revoke(member.node())),
            None
        );
    }

    #[test]
    fn an_invited_node_is_believed_only_as_far_as_its_certificate_goes() {
        let (core, edge) = (identity(1, 9), identity(2, 8));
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
            core.verify_record(edge.sign_record(&claim)).unwrap();
        assert_eq!(
            (is_core, record.relay, &*record.name, certified),
            (false, false, "edge", vec!["till".into()])
        );
    }
}
