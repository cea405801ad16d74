//! Certificates and signed records: who is a member, and who said what.
//!
//! The cryptography is behind [`Sign`] and [`Verify`], so that a simulator can leave it out.

use a2a_mesh_proto::wire::{self, Certificate, Exclusion, NodeRecord, Revocation, Role, Signed};
use a2a_mesh_proto::{NodeId, TaskId};
use prost::Message;

use super::{Grant, Verified};

/// Fits in one gossip message, and bounds what the table of members can hold.
pub const MAX_RECORD_BYTES: usize = 256 * 1024;

// What is signed begins with its purpose, so that no signature can serve another.
const CERTIFICATE: &[u8] = b"a2a-mesh certificate\0";
const GRANT: &[u8] = b"a2a-mesh grant\0";
const HAND_OVER: &[u8] = b"a2a-mesh hand-over\0";
const RECORD: &[u8] = b"a2a-mesh record\0";
const REVOCATION: &[u8] = b"a2a-mesh revocation\0";

/// A private key.
pub trait Sign: Send + Sync {
    /// Signs `purpose` followed by `body`.
    fn sign(&self, purpose: &[u8], body: &[u8]) -> [u8; 64];
}

pub trait Verify: Send + Sync {
    fn is_signed_by(&self, signer: Signer, purpose: &[u8], signed: &Signed) -> bool;

    /// Whether the mesh secret is being changed, and the new key has not signed this.
    fn is_outdated(&self, _purpose: &[u8], _signed: &Signed) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub enum Signer {
    /// The key that follows from the mesh secret.
    Mesh,
    Node(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Untrusted {
    #[error("it has another mesh secret")]
    OtherMesh,
    #[error("its certificate is another node's")]
    OtherNode,
    #[error("its certificate has a role from a later release")]
    UnknownRole,
    #[error("another node runs with its key")]
    Twin,
    #[error(
        "the two run releases with different mesh wires; upgrade a2a-mesh on the one that is older"
    )]
    OtherVersion,
    #[error("it has been revoked")]
    Revoked,
    #[error("its signature does not match")]
    Forged,
    #[error("its message is malformed or too large")]
    Malformed,
}

/// What a certificate says.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub node: NodeId,
    /// Absent for a core node.
    pub invited: Option<Invited>,
}

#[derive(Clone, Debug)]
pub struct Invited {
    pub name: String,
    /// The agent names that it may offer, until a grant says otherwise.
    pub agents: Vec<String>,
}

impl Untrusted {
    /// How a peer is told.
    pub fn exclusion(self) -> Exclusion {
        match self {
            Self::OtherMesh => Exclusion::OtherMesh,
            Self::Revoked => Exclusion::Revoked,
            Self::OtherVersion => Exclusion::OtherVersion,
            _ => Exclusion::Unspecified,
        }
    }
}

/// The mesh's key, which only core nodes have. While the secret is being changed there are two, and
/// both sign, so that nodes which know only one of them are not shut out.
pub struct Authority(pub Vec<Box<dyn Sign>>);

impl Authority {
    fn sign(&self, purpose: &[u8], message: &impl Message) -> Signed {
        let body = message.encode_to_vec();
        let signature = self.0.iter().flat_map(|key| key.sign(purpose, &body)).collect();
        Signed { signature, body: body.into() }
    }

    pub fn certify(&self, node: NodeId, invited: Option<Invited>) -> Signed {
        let role = if invited.is_some() { Role::Invited } else { Role::Core }.into();
        let (name, agents) = invited.map(|it| (it.name, it.agents)).unwrap_or_default();
        let certificate = Certificate { node: node.0.to_vec().into(), role, name, agents };
        self.sign(CERTIFICATE, &certificate)
    }

    pub fn grant(&self, grant: &wire::Grant) -> Signed {
        self.sign(GRANT, grant)
    }

    pub fn revoke(&self, node: NodeId) -> Signed {
        self.sign(REVOCATION, &Revocation { node: node.0.to_vec().into() })
    }
}

/// What every member has: its own key, and the means to check others' signatures.
pub struct Signatures {
    pub key: Box<dyn Sign>,
    pub verifier: Box<dyn Verify>,
}

impl Signatures {
    pub fn credentials(&self, certificate: &Signed) -> Result<Credentials, Untrusted> {
        if !self.verifier.is_signed_by(Signer::Mesh, CERTIFICATE, certificate) {
            return Err(Untrusted::OtherMesh);
        }
        let certificate =
            Certificate::decode(&*certificate.body).map_err(|_| Untrusted::Malformed)?;
        let node = NodeId::from_slice(&certificate.node).ok_or(Untrusted::Malformed)?;
        let invited = match certificate.role() {
            Role::Core => None,
            Role::Invited => Some(Invited { name: certificate.name, agents: certificate.agents }),
            Role::Unspecified => return Err(Untrusted::UnknownRole),
        };
        Ok(Credentials { node, invited })
    }

    /// The node that `revocation` shuts out.
    pub fn verify_revocation(&self, revocation: &Signed) -> Option<NodeId> {
        self.verifier.is_signed_by(Signer::Mesh, REVOCATION, revocation).then_some(())?;
        NodeId::from_slice(&Revocation::decode(&*revocation.body).ok()?.node)
    }

    pub fn is_outdated_revocation(&self, revocation: &Signed) -> bool {
        self.verifier.is_outdated(REVOCATION, revocation)
    }

    pub fn is_outdated_grant(&self, grant: &Signed) -> bool {
        self.verifier.is_outdated(GRANT, grant)
    }

    pub fn verify_grant(&self, signed: Signed) -> Option<Grant> {
        self.verifier.is_signed_by(Signer::Mesh, GRANT, &signed).then_some(())?;
        let wire::Grant { node, name, agents, version } =
            wire::Grant::decode(&*signed.body).ok()?;
        Some(Grant { node: NodeId::from_slice(&node)?, name, agents, version, signed })
    }

    /// A home's word that it has handed `task` to `worker`.
    pub fn sign_hand_over(&self, task: &TaskId, worker: NodeId) -> Signed {
        sign(&*self.key, HAND_OVER, &handed(task, worker))
    }

    pub fn is_hand_over(
        &self,
        proof: &Signed,
        home: NodeId,
        task: &TaskId,
        worker: NodeId,
    ) -> bool {
        proof.body == handed(task, worker).encode_to_vec()
            && self.verifier.is_signed_by(Signer::Node(home), HAND_OVER, proof)
    }

    pub fn sign_record(&self, record: &NodeRecord) -> Signed {
        sign(&*self.key, RECORD, record)
    }

    pub fn verify_record(&self, signed: Signed) -> Result<Verified, Untrusted> {
        if signed.body.len() > MAX_RECORD_BYTES {
            return Err(Untrusted::Malformed);
        }
        let mut record = NodeRecord::decode(&*signed.body).map_err(|_| Untrusted::Malformed)?;
        let certificate = record.certificate.as_ref().ok_or(Untrusted::Malformed)?;
        let Credentials { node, invited } = self.credentials(certificate)?;
        let is_outdated = self.verifier.is_outdated(CERTIFICATE, certificate);
        if !self.verifier.is_signed_by(Signer::Node(node), RECORD, &signed) {
            return Err(Untrusted::Forged);
        }
        if let Some(invited) = &invited {
            record.name = invited.name.clone();
            record.relay = false;
            record.store = 0;
            // Prometheus would take its token to that address.
            record.admin_address.clear();
        }
        let is_core = invited.is_none();
        let certified = invited.map(|it| it.agents).unwrap_or_default();
        Ok(Verified { node, is_core, is_outdated, certified, record: record.into(), signed })
    }
}

/// The key, name and zone of the invited node whose record this is. It checks no signature.
pub(crate) fn invited_author(record: &Signed) -> Option<(NodeId, String, String)> {
    let record = NodeRecord::decode(&*record.body).ok()?;
    let certificate = Certificate::decode(&*record.certificate?.body).ok()?;
    let node = NodeId::from_slice(&certificate.node)?;
    (certificate.role() == Role::Invited).then_some((node, certificate.name, record.zone))
}

fn handed(task: &TaskId, worker: NodeId) -> wire::Handed {
    wire::Handed { task_id: task.to_string(), worker: worker.0.to_vec().into() }
}

fn sign(key: &dyn Sign, purpose: &[u8], message: &impl Message) -> Signed {
    let body = message.encode_to_vec();
    Signed { signature: key.sign(purpose, &body).to_vec().into(), body: body.into() }
}
