//! The steps of a change of the mesh secret that concern what a node knows of its peers.

use a2a_mesh_proto::{NodeId, wire};

use super::Peers;
use crate::membership::Grant;
use crate::membership::signatures::Authority;

impl Peers {
    /// Signs the grants and revocations that only the old secret has, or they would end with it.
    pub fn sign_anew(&self, authority: &Authority) {
        let signatures = &self.0.identity.signatures;
        let (revoked, grants): (Vec<NodeId>, Vec<Grant>) = {
            let membership = self.0.directory.membership();
            let revocations = membership.revocations();
            let revoked = revocations.filter(|(_, proof)| signatures.is_outdated_revocation(proof));
            let grants = membership.grants().filter(|it| signatures.is_outdated_grant(&it.signed));
            (revoked.map(|(node, _)| node).collect(), grants.cloned().collect())
        };
        for node in revoked {
            self.0.directory.update(|it, _| it.replace_revocation(node, authority.revoke(node)));
            self.0.directory.announce_change();
        }
        for Grant { node, name, agents, version, .. } in grants {
            let grant =
                wire::Grant { node: node.0.to_vec().into(), name, agents, version: version + 1 };
            signatures
                .verify_grant(authority.grant(&grant))
                .into_iter()
                .for_each(|it| self.spread_grant(it));
        }
    }

    /// For a node that has just stopped trusting the old secret.
    pub fn drop_outdated(&self) {
        let is_valid = |record: &wire::Signed| {
            self.0.identity.signatures.verify_record(record.clone()).is_ok()
        };
        self.0.directory.update(|membership, _| membership.keep_valid(is_valid));
    }
}
