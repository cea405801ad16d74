//! A change of the mesh secret, which no invited node needs a visit for.
//!
//! A core node that has both secrets greets each invited node with the new key, and a certificate
//! under it. The invited node believes both keys until it meets a core node that has only the new one.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::membership::signatures::Credentials;
use a2a_mesh_common::data_dir::ADMISSION_FILE;
use a2a_mesh_proto::wire::{Admission, Signed, Welcome};
use bytes::Bytes;
use prost::Message;

use super::swarm::Command;
use super::{Keys, Mesh};

/// Each round checks every signature.
const SIGNING_PAUSE: Duration = Duration::from_secs(1);

impl Mesh {
    pub fn is_changing_secret(&self) -> bool {
        self.keys.is_changing()
    }

    /// For a peer that has been admitted.
    pub(super) fn welcome(&self, peer: &Credentials) -> Welcome {
        let mut welcome = Welcome { admitted: true, ..Welcome::default() };
        if let Some(authority) = &self.keys.authority
            && self.keys.is_changing()
            && peer.invited.is_some()
        {
            welcome.certificate = Some(authority.certify(peer.node, peer.invited.clone()));
            welcome.mesh_key = self.keys.mesh_key().to_vec().into();
        }
        welcome
    }

    /// An invited node goes by the `welcome` of a core node, which has shown `theirs`.
    pub(super) fn follow_secret(&self, theirs: &Signed, welcome: Welcome) {
        let mut admission = self.keys.admission.lock();
        let Some(next) = self.next_admission(&admission, theirs, welcome) else { return };
        let Ok(keys) = Keys::admitted(&self.keys.key, next.clone()) else { return };
        if let Err(error) = self.data_dir.write(ADMISSION_FILE, &next.encode_to_vec()) {
            return tracing::error!(%error, "cannot follow the change of the mesh secret");
        }
        *self.keys.trust.write() = keys.trust.read().clone();
        *admission = next;
        if keys.is_changing() {
            tracing::info!(
                "the mesh secret is being changed, and this node has its new certificate"
            );
            self.gossip(self.identity.set_certificate(keys.certificate));
        } else {
            tracing::info!(
                "the mesh secret has been changed, and the old one is no longer believed"
            );
            self.peers.drop_outdated();
            let _ = self.commands.try_send(Command::DropStrangers);
        }
    }

    fn next_admission(
        &self,
        admission: &Admission,
        theirs: &Signed,
        welcome: Welcome,
    ) -> Option<Admission> {
        let own = self.keys.invited.as_ref()?;
        let known = Vec::from_iter(
            self.keys.trust.read().iter().map(|it| Bytes::from(it.to_bytes().to_vec())),
        );
        let under =
            |key: &[u8], certificate| Keys::credentials_under(&self.keys.key, key, certificate);
        let Welcome { certificate, mesh_key, .. } = welcome;
        let Some(certificate) = certificate else {
            let is_over = known.len() > 1 && under(&known[0], theirs).is_some();
            return is_over
                .then(|| Admission { mesh_keys: known[..1].into(), ..admission.clone() });
        };
        let renewed = under(&mesh_key, &certificate).filter(|_| mesh_key != known[0])?.invited?;
        let old = known.into_iter().find(|key| *key != mesh_key && under(key, theirs).is_some())?;
        (renewed.name == own.name).then(|| Admission {
            certificate: Some(certificate),
            mesh_keys: vec![mesh_key, old],
            ..admission.clone()
        })
    }

    /// A core node's chore while it has two secrets.
    pub(super) async fn sign_anew(self: Arc<Self>) {
        let mut changes = self.service.directory.changes();
        loop {
            self.keys.authority.iter().for_each(|authority| self.peers.sign_anew(authority));
            tokio::time::sleep(SIGNING_PAUSE).await;
            changes.changed().await;
        }
    }
}
