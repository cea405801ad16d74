//! A core node's side of invites: issuing, granting and revoking. And forgetting a node.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::time::Duration;

use a2a_mesh_actors::clock;
use a2a_mesh_actors::membership::ANY_AGENT;
use a2a_mesh_actors::membership::signatures::Authority;
use a2a_mesh_actors::store::StoreError;
use a2a_mesh_common::settings::names::{check_agent_name, check_label};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::caller::fits;
use a2a_mesh_proto::wire::{Grant, Invite};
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
/// Leaves room in a name for the host's.
const MAX_PREFIX_BYTES: usize = 32;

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
    /// The token admits so many nodes, each named after `name` and its host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uses: Option<NonZeroU32>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OpenInvite {
    pub name: String,
    pub agents: Vec<String>,
    pub expires: Timestamp,
    pub uses_left: u32,
    /// The core node that has it. Any that shares its store will do.
    pub issuer: String,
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
    #[error("with --uses, the name may have at most {MAX_PREFIX_BYTES} characters")]
    LongPrefix,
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
    #[error("{0} is running, so it cannot be forgotten; stop it first")]
    ForgetRunning(String),
    #[error("no node named {0} is known here")]
    ForgetUnknown(String),
    #[error("the node's store failed: {0}")]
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
        InviteRequest { name, agents, expires, addresses, uses }: InviteRequest,
    ) -> Result<String, InviteError> {
        self.authority()?;
        check_label("the name", &name).map_err(InviteError::BadName)?;
        check_agents(&agents)?;
        let mut addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
        let own = self.identity.record();
        // Its callers' names, and with them their tasks, would be the other node's.
        let is_taken = name == own.name || !self.named(&name).await?.is_empty();
        if is_taken && uses.is_none() {
            return Err(InviteError::NameTaken(name));
        } else if uses.is_some() && name.len() > MAX_PREFIX_BYTES {
            return Err(InviteError::LongPrefix);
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
                StoredInvite {
                    mesh: keys.mesh_key(),
                    name,
                    agents,
                    expires,
                    node: None,
                    uses: uses.map(Into::into),
                },
            )
            .await?;
        let mesh_key = keys.mesh_key().to_vec().into();
        let issuer =
            if own.store == 0 { keys.node().0.to_vec().into() } else { Default::default() };
        Ok(token_of(&Invite { mesh_key, issuer, addresses, secret: secret.to_vec().into() }))
    }

    /// Those that this node can redeem, and that would admit a node now.
    pub async fn open_invites(&self) -> Result<Vec<OpenInvite>, StoreError> {
        let invites = self.store.invites(self.keys.mesh_key()).await?.into_iter();
        let open = invites
            .filter(|it| it.node.is_none() && it.uses != Some(0) && it.expires > clock::now());
        let shown = |StoredInvite { name, agents, expires, uses, .. }| OpenInvite {
            name,
            agents,
            expires: clock::time_of_day(expires),
            uses_left: uses.unwrap_or(1),
            issuer: self.settings.name.clone(),
        };
        Ok(open.map(shown).collect())
    }

    /// Sets the agent names that the invited nodes which `name` names may offer. It may be a pattern.
    pub async fn grant(&self, name: &str, agents: Vec<String>) -> Result<Vec<NodeId>, InviteError> {
        check_agents(&agents)?;
        self.authority()?;
        let mut nodes = self.named(name).await?;
        nodes.extend({
            let membership = self.service.directory.membership();
            let invited = membership.members().filter(|it| !it.verified.is_core);
            Vec::from_iter(
                invited.filter(|it| fits(name, &it.verified.record.name)).map(|it| it.node()),
            )
        });
        if self.is_core(name, &nodes) {
            return Err(InviteError::GrantToCore(name.into()));
        }
        if nodes.is_empty() {
            return Err(InviteError::GrantToUnknown(name.into()));
        }
        for node in &nodes {
            let known = self
                .service
                .directory
                .membership()
                .get(*node)
                .map(|it| it.verified.record.name.clone());
            self.spread_grant(*node, known.unwrap_or(name.into()), agents.clone())?;
        }
        self.peers.save(&*self.store).await?;
        Ok(nodes.into_iter().collect())
    }

    /// Absent if no grant to `node` is known.
    pub(super) fn grant_version(&self, node: NodeId) -> Option<u64> {
        self.service.directory.membership().grants().find(|it| it.node == node).map(|it| it.version)
    }

    pub(super) fn spread_grant(
        &self,
        node: NodeId,
        name: String,
        agents: Vec<String>,
    ) -> Result<(), InviteError> {
        // The time orders it after a grant that another core node has made unheard.
        let now = Timestamp::now().as_millisecond().unsigned_abs();
        let version = now.max(self.grant_version(node).unwrap_or(0) + 1);
        let grant = Grant { node: node.0.to_vec().into(), name, agents, version };
        let grant = self.identity.signatures.verify_grant(self.authority()?.grant(&grant));
        self.peers.spread_grant(grant.ok_or(InviteError::BadGrant)?);
        Ok(())
    }

    fn is_core(&self, name: &str, nodes: &BTreeSet<NodeId>) -> bool {
        let is_core = |node: &NodeId| {
            self.service.directory.membership().get(*node).is_some_and(|it| it.verified.is_core)
        };
        name == self.identity.record().name || nodes.iter().any(is_core)
    }

    /// Counts the open invites for `name` that this node could have redeemed.
    pub async fn withdraw_invites(&self, name: &str) -> Result<usize, StoreError> {
        self.store.withdraw_invites(name).await
    }

    /// Shuts out the invited nodes that `name` names, which may be none.
    pub async fn revoke(&self, name: &str) -> Result<Vec<NodeId>, InviteError> {
        let authority = self.authority()?;
        let mut nodes = self.named(name).await?;
        nodes.extend(self.left_out(name));
        if self.is_core(name, &nodes) {
            return Err(InviteError::RevokeCore(name.into()));
        }
        // After a restore, a node may have a certificate that no core node remembers.
        let is_new = |key: &NodeId| {
            *key != self.keys.node() && !self.service.directory.membership().is_revoked(*key)
        };
        nodes.extend(hex::FromHex::from_hex(name).ok().map(NodeId).filter(is_new));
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
        let mut named = self.named(name).await?;
        named.extend(self.left_out(name));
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
        let invites = self.store.invites(self.keys.mesh_key()).await?;
        let admitted = invites.iter().filter(|it| it.name == name).filter_map(|it| it.node);
        let membership = self.service.directory.membership();
        let members =
            membership.members().filter(|it| is_called(it.node(), &it.verified.record.name, name));
        Ok(members
            .map(|it| it.node())
            .chain(admitted)
            .filter(|node| !membership.is_revoked(*node))
            .collect())
    }

    fn left_out(&self, name: &str) -> Vec<NodeId> {
        let membership = self.service.directory.membership();
        let named = membership.left_out().filter(|(node, it)| is_called(*node, &it.name, name));
        named.map(|(node, _)| node).collect()
    }
}

/// Whether `word` is the node's name, id or key.
pub fn is_called(node: NodeId, name: &str, word: &str) -> bool {
    name == word || node.short() == word || hex::encode(node.0) == word
}
