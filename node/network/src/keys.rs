//! This node's keys and certificate, and the cryptography behind [`Signatures`].

use std::path::Path;
use std::sync::Arc;

use a2a_mesh_actors::membership::signatures::{
    Authority, Credentials, Invited, Sign, Signatures, Signer, Untrusted, Verify,
};
use a2a_mesh_common::data_dir::node_of;
use a2a_mesh_common::settings::{ConfigError, Secret};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Admission, Signed};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use libp2p::PeerId;
use libp2p::identity::{DecodingError, Keypair, PublicKey, ed25519};
use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};

use crate::settings::MeshConfig;

/// The mesh secret, and while that is being changed, the previous one.
#[derive(Clone, PartialEq)]
pub struct MeshSecret {
    current: [u8; 32],
    previous: Option<[u8; 32]>,
}

impl MeshSecret {
    /// `folder` is the config's.
    pub fn of(mesh: &MeshConfig, folder: &Path) -> Result<Option<Self>, ConfigError> {
        let read = |secret: &Option<Secret>, setting| {
            let Some(secret) = secret else { return Ok(None) };
            let malformed = |_| {
                ConfigError(format!(
                    "{setting} must be 64 hex digits; make one with `a2a-mesh secret`"
                ))
            };
            hex::FromHex::from_hex(secret.value(folder, setting)?.trim())
                .map(Some)
                .map_err(malformed)
        };
        let current = read(&mesh.secret, "mesh.secret")?;
        let previous = read(&mesh.previous_secret, "mesh.previous_secret")?;
        match current {
            None if previous.is_some() => Err(ConfigError("mesh.previous_secret needs mesh.secret".into())),
            Some(_) if previous == current => Err(ConfigError(
                "mesh.secret is the same as mesh.previous_secret; make a new one with `a2a-mesh secret`".into(),
            )),
            _ => Ok(current.map(|current| Self { current, previous })),
        }
    }

    /// The same on every core node, so that a card verifies whichever node serves the key.
    pub fn card_key(&self) -> SigningKey {
        derive(self.current, "a2a-mesh card key\0")
    }

    /// For what the nodes that share a store must all be able to read or derive.
    pub fn store_keys(&self) -> Vec<SigningKey> {
        self.keys("a2a-mesh store key\0")
    }

    fn keys(&self, purpose: &str) -> Vec<SigningKey> {
        [self.current].into_iter().chain(self.previous).map(|it| derive(it, purpose)).collect()
    }
}

fn derive(secret: [u8; 32], purpose: &str) -> SigningKey {
    SigningKey::from_bytes(
        &Sha256::new().chain_update(purpose).chain_update(secret).finalize().into(),
    )
}

/// The mesh's keys that a node believes: one, or during a change the new one and then the old.
pub(super) type Trust = Arc<RwLock<Vec<VerifyingKey>>>;

pub struct Keys {
    pub(super) key: SigningKey,
    pub(super) trust: Trust,
    /// What only a core node has.
    pub(super) authority: Option<Authority>,
    /// As it was at the start.
    pub(super) certificate: Signed,
    /// What an invited node's certificate says.
    pub invited: Option<Invited>,
    /// What an invited node has in its data folder.
    pub(super) admission: Mutex<Admission>,
}

impl Keys {
    /// A core node holds the secret, and so admits itself.
    pub fn core(key: &SigningKey, secret: &MeshSecret) -> Self {
        let mesh_keys = secret.keys("a2a-mesh mesh key\0");
        let trust = Vec::from_iter(mesh_keys.iter().map(SigningKey::verifying_key));
        let authority =
            Authority(mesh_keys.into_iter().map(|it| Box::new(PrivateKey(it)) as _).collect());
        Self {
            key: key.clone(),
            trust: Arc::new(trust.into()),
            certificate: authority.certify(node_of(key), None),
            authority: Some(authority),
            invited: None,
            admission: Mutex::default(),
        }
    }

    pub(super) fn admitted(key: &SigningKey, admission: Admission) -> Result<Self, Untrusted> {
        let (invite, certificate) = admission
            .invite
            .as_ref()
            .zip(admission.certificate.clone())
            .ok_or(Untrusted::Malformed)?;
        let first = std::slice::from_ref(&invite.mesh_key);
        let mesh_keys = if admission.mesh_keys.is_empty() { first } else { &admission.mesh_keys };
        let trust = mesh_keys.iter().map(|it| VerifyingKey::try_from(&**it));
        let trust = trust.collect::<Result<Vec<_>, _>>().map_err(|_| Untrusted::Malformed)?;
        let keys = Self {
            key: key.clone(),
            trust: Arc::new(trust.into()),
            authority: None,
            certificate,
            invited: None,
            admission: admission.into(),
        };
        match keys.signatures().credentials(&keys.certificate)? {
            Credentials { node, invited } if node == keys.node() => Ok(Self { invited, ..keys }),
            _ => Err(Untrusted::OtherNode),
        }
    }

    /// What `certificate` says, if the mesh with this key has signed it.
    pub(super) fn credentials_under(
        key: &SigningKey,
        mesh_key: &[u8],
        certificate: &Signed,
    ) -> Option<Credentials> {
        let trust = Arc::new(vec![VerifyingKey::try_from(mesh_key).ok()?].into());
        let signatures = Signatures {
            key: Box::new(PrivateKey(key.clone())),
            verifier: Box::new(Verifier(trust)),
        };
        signatures.credentials(certificate).ok()
    }

    /// The newest.
    pub(super) fn mesh_key(&self) -> [u8; 32] {
        self.trust.read()[0].to_bytes()
    }

    pub(super) fn is_changing(&self) -> bool {
        self.trust.read().len() > 1
    }

    /// Where an invited node's issuer was.
    pub(super) fn seeds(&self) -> Vec<String> {
        self.admission.lock().invite.as_ref().map(|it| it.addresses.clone()).unwrap_or_default()
    }

    pub(super) fn node(&self) -> NodeId {
        node_of(&self.key)
    }

    pub(super) fn signatures(&self) -> Signatures {
        Signatures {
            key: Box::new(PrivateKey(self.key.clone())),
            verifier: Box::new(Verifier(self.trust.clone())),
        }
    }
}

struct PrivateKey(SigningKey);

impl Sign for PrivateKey {
    fn sign(&self, purpose: &[u8], body: &[u8]) -> [u8; 64] {
        self.0.sign(&[purpose, body].concat()).to_bytes()
    }
}

struct Verifier(Trust);

/// There are at most two signatures, so a forger cannot make a node check more.
fn has_signed(key: &VerifyingKey, purpose: &[u8], signed: &Signed) -> bool {
    let message = [purpose, &signed.body].concat();
    let (signatures @ ([_] | [_, _]), []) = signed.signature.as_chunks() else { return false };
    signatures.iter().any(|it| key.verify_strict(&message, &Signature::from_bytes(it)).is_ok())
}

impl Verify for Verifier {
    fn is_signed_by(&self, signer: Signer, purpose: &[u8], signed: &Signed) -> bool {
        match signer {
            Signer::Mesh => self.0.read().iter().any(|key| has_signed(key, purpose, signed)),
            Signer::Node(node) => {
                VerifyingKey::from_bytes(&node.0).is_ok_and(|key| has_signed(&key, purpose, signed))
            }
        }
    }

    fn is_outdated(&self, purpose: &[u8], signed: &Signed) -> bool {
        matches!(&self.0.read()[..], [new, _] if !has_signed(new, purpose, signed))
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
        Keys::core(
            &SigningKey::from_bytes(&[key; 32]),
            &MeshSecret { current: [secret; 32], previous: None },
        )
    }

    #[test]
    fn a_node_with_two_secrets_is_believed_under_either_and_believes_both() {
        let secret = MeshSecret { current: [2; 32], previous: Some([1; 32]) };
        let both = Keys::core(&SigningKey::from_bytes(&[7; 32]), &secret);
        let believes =
            |judge: &Keys, other: &Keys| judge.signatures().credentials(&other.certificate).is_ok();
        let [old, new, other] = [1, 2, 3].map(|secret| keys(secret, secret));
        assert_eq!([&old, &new, &other].map(|it| believes(it, &both)), [true, true, false]);
        assert_eq!([&old, &new, &other].map(|it| believes(&both, it)), [true, true, false]);
        let revocation = |by: &Keys| by.authority.as_ref().unwrap().revoke(other.node());
        let is_outdated = |by| both.signatures().is_outdated_revocation(&revocation(by));
        assert_eq!([&old, &new, &both].map(is_outdated), [true, false, false]);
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
