//! What a change of the mesh secret does to the membership, and the invited nodes that have missed one.

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Signed;
use jiff::Timestamp;

use super::signatures::invited_author;
use super::{Member, Membership};

/// An invited node whose certificate is of a secret that is no longer in use. It is no member. It is
/// remembered until it is invited again or forgotten, since somebody has to visit it.
#[derive(Clone, Debug)]
pub struct LeftOut {
    pub name: String,
    pub zone: String,
    pub seen: Timestamp,
    pub(crate) record: Signed,
}

impl Membership {
    /// `record` is from this node's own store, and so was verified under an earlier secret.
    pub(crate) fn leave_out(&mut self, record: Signed, seen: Timestamp) {
        let Some((node, name, zone)) = invited_author(&record) else { return };
        let is_back = |it: &Member| it.node() == node || it.verified.record.name == name;
        if !self.is_revoked(node) && !self.members().any(is_back) {
            self.left_out.insert(node, LeftOut { name, zone, seen, record });
        }
    }

    pub fn left_out(&self) -> impl Iterator<Item = (NodeId, &LeftOut)> {
        self.left_out.iter().map(|(node, it)| (*node, it))
    }

    /// Puts a revocation that the new secret has signed in the place of the old one.
    pub(crate) fn replace_revocation(&mut self, node: NodeId, proof: Signed) {
        self.revoked.insert(node, proof);
    }

    /// Forgets the members whose records are not valid any more.
    pub(crate) fn keep_valid(&mut self, is_valid: impl Fn(&Signed) -> bool) {
        self.members.retain(|it| is_valid(&it.verified.signed));
    }
}
