//! A core node's side of invites: issuing, redeeming, granting and revoking. And forgetting a node.

use std::collections::BTreeSet;
use std::time::Duration;

use a2a_mesh_actors::clock;
use a2a_mesh_actors::membership::ANY_AGENT;
use a2a_mesh_actors::membership::signatures::{Authority, Invited};
use a2a_mesh_actors::store::StoreError;
use a2a_mesh_common::settings::names::{check_agent_name, check_label};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Grant, Invite, Signed};
use a2a_mesh_store::StoredInvite;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Mesh;
use super::join::token_of;
use crate::addresses;

/// Their certificate has to fit in a greeting.
const MAX_INVITED_AGENTS: usize = 64;
/// Any node that shares the store can redeem an invite. The token names this many more.
const MAX_OTHER_ISSUERS: usize = 2;

#[derive(Serialize, Deserialize)]
pub struct InviteRequest {
    pub name: String,
    /// The agent names that the node may offer. `*` is any.
    #[serde(default)]
    pub agents: Vec<String>,
    #[serde(with = "humantime_serde")]
    pub expires: Duration,
    /// Where the new node finds this one. Empty means this node's own addresses.
    #[serde(default, deserialize_with = "addresses::list")]
    pub addresses: Vec<libp2p::Multiaddr>,
}

#[derive(Serialize, Deserialize)]
pub struct GrantRequest {
    /// An invited node's name or id.
    pub name: String,
    pub agents: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum InviteError {
    #[error("only a core node can invite, grant, revoke and forget")]
    NotCore,
    #[error("{0}")]
    BadName(String),
    #[error("a node may be granted at most {MAX_INVITED_AGENTS} agent names, or '*'")]
    TooManyAgents,
    #[error("the mesh already has a node named {0}; revoke that one, or pick another name")]
    NameTaken(String),
    #[error("this node has no address to be reached at; set mesh.listen, or give --address")]
    NoAddress,
    #[error("{0} is a core node, which may offer any agent")]
    GrantToCore(String),
    #[error(
        "no invited node named {0} is known here; if it has yet to join, invite it again with --agents"
    )]
    GrantToUnknown(String),
    #[error("the grant does not verify")]
    BadGrant,
    #[error(
        "{0} is a core node, which holds the mesh secret; change the secret instead, or `forget` it if it is gone"
    )]
    RevokeCore(String),
    #[error("no invited node or open invite named {0} is known here")]
    RevokeUnknown(String),
    #[error("{0} is running, so it cannot be forgotten; stop it first")]
    ForgetRunning(String),
    #[error("no node named {0} is known here")]
    ForgetUnknown(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

fn check_agents(agents: &[String]) -> Result<(), InviteError> {
    if agents.len() > MAX_INVITED_AGENTS {
        return Err(InviteError::TooManyAgents);
    }
    let mut names = agents.iter().filter(|it| *it != ANY_AGENT);
    names.try_for_each(|it| check_agent_name("the agent name", it)).map_err(InviteError::BadName)
}

impl Mesh {
    fn authority(&self) -> Result<&Authority, InviteError> {
        self.keys.authority.as_ref().ok_or(InviteError::NotCore)
    }

    /// Returns the token.
    pub async fn invite(
        &self,
        InviteRequest { name, agents, expires, addresses }: InviteRequest,
    ) -> Result<String, InviteError> {
        self.authority()?;
        check_label("the name", &name).map_err(InviteError::BadName)?;
        check_agents(&agents)?;
        let mut addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
        let own = self.identity.record();
        // Its callers' names, and with them their tasks, would be the other node's.
        let is_taken = name == own.name || !self.named(&name).await?.is_empty();
        if is_taken {
            return Err(InviteError::NameTaken(name));
        }
        if addresses.is_empty() {
            addresses = own.addresses;
            let membership = self.service.directory.membership();
            let records =
                membership.members().filter(|it| it.is_up()).map(|it| &it.verified.record);
            let others = records
                .filter(|it| own.store != 0 && it.store == own.store)
                .take(MAX_OTHER_ISSUERS);
            addresses.extend(others.flat_map(|it| it.addresses.clone()));
        }
        if addresses.is_empty() {
            return Err(InviteError::NoAddress);
        }

        let secret = rand::random::<[u8; 16]>();
        let keys = &self.keys;
        let expires = clock::now().checked_add(expires).unwrap_or(Timestamp::MAX);
        self.store
            .add_invite(
                Sha256::digest(secret).into(),
                StoredInvite { mesh: keys.mesh_key.to_bytes(), name, agents, expires, node: None },
            )
            .await?;
        let mesh_key = keys.mesh_key.to_bytes().to_vec().into();
        let issuer =
            if own.store == 0 { keys.node().0.to_vec().into() } else { Default::default() };
        Ok(token_of(&Invite { mesh_key, issuer, addresses, secret: secret.to_vec().into() }))
    }

    /// Sets the agent names that the invited nodes which `name` names may offer.
    pub async fn grant(&self, name: &str, agents: Vec<String>) -> Result<Vec<NodeId>, InviteError> {
        check_agents(&agents)?;
        let authority = self.authority()?;
        let nodes = self.named(name).await?;
        if self.is_core(name, &nodes) {
            return Err(InviteError::GrantToCore(name.into()));
        }
        if nodes.is_empty() {
            return Err(InviteError::GrantToUnknown(name.into()));
        }
        for node in &nodes {
            let grant = {
                let membership = self.service.directory.membership();
                let name = membership.get(*node).map_or(name, |it| &it.verified.record.name).into();
                let known =
                    membership.grants().find(|it| it.node == *node).map_or(0, |it| it.version);
                // The time orders it after a grant that another core node has made unheard.
                let version = (known + 1).max(Timestamp::now().as_millisecond().unsigned_abs());
                Grant { node: node.0.to_vec().into(), name, agents: agents.clone(), version }
            };
            let grant = self.identity.signatures.verify_grant(authority.grant(&grant));
            self.peers.spread_grant(grant.ok_or(InviteError::BadGrant)?);
        }
        self.peers.save(&*self.store).await?;
        Ok(nodes.into_iter().collect())
    }

    fn is_core(&self, name: &str, nodes: &BTreeSet<NodeId>) -> bool {
        let is_core = |node: &NodeId| {
            self.service.directory.membership().get(*node).is_some_and(|it| it.verified.is_core)
        };
        name == self.identity.record().name || nodes.iter().any(is_core)
    }

    /// Shuts out the invited nodes that `name` names, and withdraws this node's open invite for it.
    pub async fn revoke(&self, name: &str) -> Result<Vec<NodeId>, InviteError> {
        let authority = self.authority()?;
        let nodes = self.named(name).await?;
        if self.is_core(name, &nodes) {
            return Err(InviteError::RevokeCore(name.into()));
        }
        let withdrawn = self.store.withdraw_invites(name).await?;
        if withdrawn == 0 && nodes.is_empty() {
            return Err(InviteError::RevokeUnknown(name.into()));
        }
        for node in &nodes {
            self.peers.spread_revocation(*node, authority.revoke(*node));
        }
        self.peers.save(&*self.store).await?;
        Ok(nodes.into_iter().collect())
    }

    /// Retires the nodes that `name` names and that are down, as a revocation does. A node that has
    /// taken the name over stays.
    pub async fn forget(&self, name: &str) -> Result<Vec<NodeId>, InviteError> {
        let authority = self.authority()?;
        let named = self.named(name).await?;
        let gone =
            Vec::from_iter(named.iter().copied().filter(|it| !self.service.directory.is_up(*it)));
        if gone.is_empty() && named.is_empty() && name != self.identity.record().name {
            return Err(InviteError::ForgetUnknown(name.into()));
        } else if gone.is_empty() {
            return Err(InviteError::ForgetRunning(name.into()));
        }
        gone.iter().for_each(|node| self.peers.spread_revocation(*node, authority.revoke(*node)));
        self.peers.save(&*self.store).await?;
        Ok(gone)
    }

    /// The members with this name or id, and those that this node has admitted under it.
    async fn named(&self, name: &str) -> Result<BTreeSet<NodeId>, InviteError> {
        let admitted = self.store.invited_nodes(self.keys.mesh_key.to_bytes(), name).await?;
        let membership = self.service.directory.membership();
        let members = membership.members().filter(|it| {
            it.verified.record.name == name
                || it.node().short() == name
                || hex::encode(it.node().0) == name
        });
        Ok(members
            .map(|it| it.node())
            .chain(admitted)
            .filter(|node| !membership.is_revoked(*node))
            .collect())
    }

    /// Gives `node` its certificate, or the reason why not. The same node may ask again, in case the
    /// answer was lost.
    pub(super) async fn redeem(&self, node: NodeId, secret: &[u8]) -> Result<Signed, String> {
        let Self { keys, store, .. } = self;
        let is_taken = |name: &str| {
            self.service
                .directory
                .membership()
                .members()
                .any(|it| it.node() != node && it.verified.record.name == name)
        };
        let authority = keys.authority.as_ref().ok_or("it is no core node")?;
        let digest = Sha256::digest(secret).into();
        let failed = |error| format!("its store failed: {error}");
        let invite = store
            .invite(digest)
            .await
            .map_err(failed)?
            .ok_or("the invite was withdrawn or replaced")?;
        let StoredInvite { mesh, name, agents, expires, node: holder } = invite;
        if mesh != keys.mesh_key.to_bytes() {
            return Err("the mesh secret has changed".into());
        } else if holder.is_none() && expires <= clock::now() {
            return Err("the invite has expired".into());
        } else if holder.is_none() && is_taken(&name) {
            // Another core node has given out the same name.
            return Err(format!("a node named {name} has joined meanwhile"));
        } else if !store.redeem_invite(digest, node).await.map_err(failed)? {
            return Err("the invite has been used".into());
        }
        tracing::info!(name, id = %node, "an invite is redeemed");
        Ok(authority.certify(node, Some(Invited { name, agents })))
    }
}
