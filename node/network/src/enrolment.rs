//! A core node redeems an invite: it names the newcomer, and gives it its certificate.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::membership::signatures::Invited;
use a2a_mesh_actors::store::StoreError;
use a2a_mesh_common::settings::names::check_label;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Signed;
use a2a_mesh_store::StoredInvite;
use sha2::{Digest, Sha256};

use super::{InviteError, Mesh};

/// Of a name, less room for a dash and six digits of the node's id.
const MAX_STEM_CHARS: usize = 57;
/// Another node may take a name between the look and the write, but not the one with this node's id.
const TRIES: usize = 3;

/// What the newcomer is told, after "because".
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("it is no core node")]
    NotCore,
    #[error("the invite was withdrawn or replaced")]
    Unknown,
    #[error("the mesh secret has changed")]
    OtherSecret,
    #[error("the invite has expired")]
    Expired,
    #[error("a node named {0} has joined meanwhile")]
    NameTaken(String),
    #[error("the invite has been used")]
    Used,
    #[error("{0}")]
    BadName(String),
    #[error("its store failed: {0}")]
    Store(#[from] StoreError),
    #[error(transparent)]
    Grant(#[from] InviteError),
}

impl Mesh {
    /// Gives `node` its certificate, or the reason why not. The same node may ask again, in case the
    /// answer was lost.
    pub(super) async fn redeem(
        &self,
        node: NodeId,
        secret: &[u8],
        host: &str,
    ) -> Result<Signed, String> {
        let certify = async {
            let authority = self.keys.authority.as_ref().ok_or(Refusal::NotCore)?;
            let digest = Sha256::digest(secret).into();
            let invite = self.store.invite(digest).await?.ok_or(Refusal::Unknown)?;
            let name = match invite.uses {
                _ if invite.mesh != self.keys.mesh_key() => return Err(Refusal::OtherSecret),
                None => self.admit_one(node, digest, &invite).await?,
                Some(_) => self.enrol(node, digest, &invite, host).await?,
            };
            // A node that returns with its old key has a grant, which would outrank its new invite.
            if invite.node.is_none() && invite.uses.is_none() && self.grant_version(node).is_some()
            {
                self.spread_grant(node, name.clone(), invite.agents.clone())?;
                self.peers.save(&*self.store).await?;
            }
            tracing::info!(name, id = %node, "an invite is redeemed");
            Ok(authority.certify(node, Some(Invited { name, agents: invite.agents })))
        };
        certify.await.map_err(|refusal| refusal.to_string())
    }

    async fn admit_one(
        &self,
        node: NodeId,
        digest: [u8; 32],
        invite: &StoredInvite,
    ) -> Result<String, Refusal> {
        if invite.node.is_none() && invite.expires <= clock::now() {
            Err(Refusal::Expired)
        } else if invite.node.is_none() && self.is_anothers(&invite.name, node) {
            // Another core node has given out the same name.
            Err(Refusal::NameTaken(invite.name.clone()))
        } else if self.store.redeem_invite(digest, node).await? {
            Ok(invite.name.clone())
        } else {
            Err(Refusal::Used)
        }
    }

    /// Boxes from one image may all have one host name. The later ones get a part of their ids too.
    async fn enrol(
        &self,
        node: NodeId,
        digest: [u8; 32],
        invite: &StoredInvite,
        host: &str,
    ) -> Result<String, Refusal> {
        check_label("its node.name", host).map_err(Refusal::BadName)?;
        let prefix = format!("{}-", invite.name);
        let stem = format!(
            "{:.MAX_STEM_CHARS$}",
            format!("{prefix}{}", host.split('.').next().unwrap_or(host))
        );
        for _ in 0..TRIES {
            let all = self.store.invites(invite.mesh).await?;
            if let Some(own) =
                all.iter().find(|it| it.node == Some(node) && it.name.starts_with(&prefix))
            {
                return Ok(own.name.clone());
            } else if invite.expires <= clock::now() {
                return Err(Refusal::Expired);
            }
            let holders = |name: &str| {
                Vec::from_iter(all.iter().filter(|it| it.name == name).filter_map(|it| it.node))
            };
            let is_free = |name: &String| {
                !self.is_anothers(name, node)
                    && holders(name)
                        .into_iter()
                        .all(|it| self.service.directory.membership().is_revoked(it))
            };
            let name =
                [stem.clone(), format!("{stem}-{:.6}", node.short())].into_iter().find(is_free);
            let name = name.ok_or_else(|| Refusal::NameTaken(stem.clone()))?;
            // Equal for all who ask for this name at once, so the store lets one of them have it.
            let own_digest = Sha256::new()
                .chain_update(invite.mesh)
                .chain_update(format!("{name} {}", holders(&name).len()));
            let redeemed =
                StoredInvite { name: name.clone(), node: Some(node), uses: None, ..invite.clone() };
            if self.store.enrol(digest, own_digest.finalize().into(), redeemed).await? {
                return Ok(name);
            }
        }
        Err(Refusal::Used)
    }

    fn is_anothers(&self, name: &str, node: NodeId) -> bool {
        let membership = self.service.directory.membership();
        name == self.settings.name
            || membership.members().any(|it| it.node() != node && it.verified.record.name == name)
    }
}
