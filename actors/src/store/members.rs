//! The part of the store that remembers the mesh, so that after a restart an agent is offline and
//! not unknown.

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Signed;
use async_trait::async_trait;
use jiff::Timestamp;

use super::StoreError;

#[async_trait]
pub trait MemberStore: Send + Sync + 'static {
    /// Each member's record, and when it was last known to be alive.
    async fn members(&self) -> Result<Vec<(Signed, Timestamp)>, StoreError>;

    async fn revocations(&self) -> Result<Vec<Signed>, StoreError>;

    async fn grants(&self) -> Result<Vec<Signed>, StoreError>;

    /// Replaces the members that this node has stored or read, and adds to the revocations and the grants.
    async fn set_members(
        &self,
        members: Vec<(NodeId, Signed, Timestamp)>,
        revocations: Vec<(NodeId, Signed)>,
        grants: Vec<(NodeId, Signed)>,
    ) -> Result<(), StoreError>;
}
