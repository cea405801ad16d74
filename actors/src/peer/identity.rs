//! This node as its peers know it: its signed record, and its side of each handshake.

use std::sync::Arc;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{
    self, AgentRecord, Hello, Later, NodeRecord, RecordVersion, Signed, Welcome,
};
use bytes::Bytes;
use parking_lot::Mutex;

use super::signals::{Changes, Signal};
use crate::membership::own_record::OwnRecord;
use crate::membership::signatures::{Credentials, Signatures, Untrusted};
use crate::membership::{Gossip, Membership, gossip};

/// The methods that change the record return the gossip that tells of it.
pub struct Identity {
    pub node: NodeId,
    pub signatures: Signatures,
    /// The record, and its present revision as signed.
    own: Mutex<(OwnRecord, Signed)>,
    revised: Arc<Signal>,
}

impl Identity {
    /// `record` has the certificate, the incarnation and what the settings say.
    pub fn new(node: NodeId, signatures: Signatures, record: NodeRecord) -> Self {
        let own = OwnRecord::new(node, record);
        let signed = signatures.sign_record(own.get());
        Self { node, signatures, own: Mutex::new((own, signed)), revised: Arc::default() }
    }

    pub fn record(&self) -> NodeRecord {
        self.own.lock().0.get().clone()
    }

    pub fn signed(&self) -> Signed {
        self.own.lock().1.clone()
    }

    /// Signals each later revision of the record.
    pub(super) fn changes(&self) -> Changes {
        self.revised.changes()
    }

    /// Absent if nothing has changed.
    pub fn update(
        &self,
        addresses: Vec<String>,
        relays: &[NodeId],
        agents: Vec<AgentRecord>,
    ) -> Option<Bytes> {
        self.revise(|own| own.update(addresses, relays, agents))
    }

    pub(super) fn refute(&self, doubted: &RecordVersion) -> Option<Bytes> {
        self.revise(|own| own.refute(doubted))
    }

    pub fn set_drained(&self, is_drained: bool) -> Option<Bytes> {
        self.revise(|own| own.set_drained(is_drained))
    }

    pub fn set_certificate(&self, certificate: Signed) -> Option<Bytes> {
        self.revise(|own| own.set_certificate(certificate))
    }

    pub fn leave(&self) -> Option<Bytes> {
        self.revise(OwnRecord::leave)
    }

    /// What is wrong, if another node has been seen to run with this one's key.
    pub fn twin(&self) -> Option<&'static str> {
        self.own.lock().0.twin()
    }

    /// Whether a twin keeps this node out of the mesh.
    pub fn is_displaced(&self) -> bool {
        self.own.lock().0.is_displaced()
    }

    /// What this node says first on a new connection.
    pub fn hello(&self) -> Hello {
        let own = self.own.lock();
        let NodeRecord { certificate, incarnation, .. } = own.0.get();
        Hello {
            certificate: certificate.clone(),
            incarnation: *incarnation,
            wire: wire::VERSION,
            ..Hello::default()
        }
    }

    /// Judges the `hello` of the peer with the key `node`. The error is the refusal to send it.
    pub fn admit(
        &self,
        membership: &Membership,
        node: NodeId,
        hello: Hello,
    ) -> Result<Credentials, Box<Welcome>> {
        let refusal = |why: Untrusted| Welcome {
            refusal: why.to_string(),
            exclusion: why.exclusion().into(),
            ..Welcome::default()
        };
        let credentials = match self.signatures.credentials(&hello.certificate.unwrap_or_default())
        {
            _ if membership.is_revoked(node) => Err(Untrusted::Revoked),
            _ if hello.wire != wire::VERSION => Err(Untrusted::OtherVersion),
            Ok(credentials) if credentials.node != node => Err(Untrusted::OtherNode),
            checked => checked,
        };
        let credentials = credentials.map_err(|why| {
            metrics::counter!("a2a_mesh_handshakes_refused_total").increment(1);
            refusal(why)
        })?;
        // No peer would believe the records of a process whose incarnation is behind its key's.
        if let Some(member) = membership.get(node)
            && let NodeRecord { incarnation, first_incarnation, .. } = *member.verified.record
            && (1..incarnation).contains(&hello.incarnation)
        {
            let later = Some(Later { incarnation, first_incarnation, up: member.is_up() });
            return Err(Welcome { later, ..refusal(Untrusted::Twin) }.into());
        }
        Ok(credentials)
    }

    /// Takes in a peer's answer to [`Self::hello`]. Returns this node's incarnation if it has risen,
    /// to be stored.
    pub fn take_welcome(&self, welcome: &Welcome, from: &Credentials) -> Option<u64> {
        if welcome.admitted {
            self.own.lock().0.admitted();
            return None;
        }
        // An invited node could keep this one out of the mesh with a made-up answer.
        let later = welcome.later.as_ref().filter(|_| from.invited.is_none())?;
        let known = self.twin();
        let has_risen = self.revise(|own| own.outdone(later)).is_some();
        if let Some(problem) = self.twin().filter(|it| known != Some(it)) {
            metrics::counter!("a2a_mesh_key_clashes_total").increment(1);
            tracing::error!("{problem}");
        }
        has_risen.then(|| self.hello().incarnation)
    }

    fn revise(&self, change: impl FnOnce(&mut OwnRecord) -> bool) -> Option<Bytes> {
        let (own, signed) = &mut *self.own.lock();
        change(own).then(|| {
            *signed = self.signatures.sign_record(own.get());
            self.revised.raise();
            gossip::encode(Gossip::Record(signed.clone()), 0)
        })
    }
}
