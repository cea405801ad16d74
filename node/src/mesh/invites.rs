//! A core node's side of invites: issuing, redeeming, granting and revoking.

use std::collections::BTreeSet;
use std::time::Duration;

use a2a_mesh_actors::clock;
use a2a_mesh_actors::membership::ANY_AGENT;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Grant, Invite, Signed};
use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Mesh;
use super::gate::Gate;
use super::identity::{Authority, Invited};
use super::join::token_of;
use crate::config::{addresses, check_agent_name, check_label};
use crate::store::StoredInvite;

/// Their certificate has to fit in a greeting.
const MAX_INVITED_AGENTS: usize = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct InviteRequest {
    pub(crate) name: String,
    /// The agent names that the node may offer. `*` is any.
    #[serde(default)]
    pub(crate) agents: Vec<String>,
    #[serde(with = "humantime_serde")]
    pub(crate) expires: Duration,
    /// Where the new node finds this one. Empty means this node's own addresses.
    #[serde(default, deserialize_with = "addresses::list")]
    pub(crate) addresses: Vec<libp2p::Multiaddr>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GrantRequest {
    /// An invited node's name or id.
    pub(crate) name: String,
    pub(crate) agents: Vec<String>,
}

fn check_agents(agents: &[String]) -> anyhow::Result<()> {
    ensure!(
        agents.len() <= MAX_INVITED_AGENTS,
        "a node may be granted at most {MAX_INVITED_AGENTS} agent names, or '*'"
    );
    let mut names = agents.iter().filter(|it| *it != ANY_AGENT);
    names.try_for_each(|it| check_agent_name("the agent name", it)).map_err(anyhow::Error::msg)
}

impl Mesh {
    fn authority(&self) -> anyhow::Result<&Authority> {
        self.local
            .identity
            .authority
            .as_ref()
            .context("only a core node can invite, grant and revoke")
    }

    /// Returns the token.
    pub(crate) async fn invite(
        &self,
        InviteRequest { name, agents, expires, addresses }: InviteRequest,
    ) -> anyhow::Result<String> {
        self.authority()?;
        check_label("the name", &name).map_err(anyhow::Error::msg)?;
        check_agents(&agents)?;
        let mut addresses: Vec<_> = addresses.iter().map(ToString::to_string).collect();
        let own = self.local.current();
        // Its callers' names, and with them their tasks, would be the other node's.
        let is_taken = name == own.name || !self.named(&name).await?.is_empty();
        ensure!(
            !is_taken,
            "the mesh already has a node named {name}; revoke that one, or pick another name"
        );
        if addresses.is_empty() {
            addresses = own.addresses;
        }
        ensure!(
            !addresses.is_empty(),
            "this node has no address to be reached at; set mesh.listen, or give --address"
        );

        let (secret, identity) = (rand::random::<[u8; 16]>(), &self.local.identity);
        let expires = clock::now().checked_add(expires).unwrap_or(Timestamp::MAX);
        self.store
            .add_invite(
                Sha256::digest(secret).into(),
                StoredInvite {
                    mesh: identity.mesh_key.to_bytes(),
                    name,
                    agents,
                    expires,
                    node: None,
                },
            )
            .await?;
        let (mesh_key, issuer) =
            (identity.mesh_key.to_bytes().to_vec().into(), identity.node().0.to_vec().into());
        Ok(token_of(&Invite { mesh_key, issuer, addresses, secret: secret.to_vec().into() }))
    }

    /// Sets the agent names that the invited nodes which `name` names may offer.
    pub(crate) async fn grant(
        &self,
        name: &str,
        agents: Vec<String>,
    ) -> anyhow::Result<Vec<NodeId>> {
        check_agents(&agents)?;
        let (authority, nodes) = (self.authority()?, self.named(name).await?);
        ensure!(!self.is_core(name, &nodes), "{name} is a core node, which may offer any agent");
        ensure!(
            !nodes.is_empty(),
            "no invited node named {name} is known here; if it has yet to join, invite it again with --agents"
        );
        for node in &nodes {
            let grant = {
                let membership = self.directory.membership();
                let name = membership.get(*node).map_or(name, |it| &it.verified.record.name).into();
                let known =
                    membership.grants().find(|it| it.node == *node).map_or(0, |it| it.version);
                // The time orders it after a grant that another core node has made unheard.
                let version = (known + 1).max(Timestamp::now().as_millisecond().unsigned_abs());
                Grant { node: node.0.to_vec().into(), name, agents: agents.clone(), version }
            };
            let grant = self.local.identity.verify_grant(authority.grant(&grant));
            self.peers.proclaim_granted(grant.context("the grant does not verify")?);
        }
        self.remember().await?;
        Ok(nodes.into_iter().collect())
    }

    fn is_core(&self, name: &str, nodes: &BTreeSet<NodeId>) -> bool {
        let is_core = |node: &NodeId| {
            self.directory.membership().get(*node).is_some_and(|it| it.verified.is_core)
        };
        name == self.local.current().name || nodes.iter().any(is_core)
    }

    /// Shuts out the invited nodes that `name` names, and withdraws this node's open invite for it.
    pub(crate) async fn revoke(&self, name: &str) -> anyhow::Result<Vec<NodeId>> {
        let (authority, nodes) = (self.authority()?, self.named(name).await?);
        if self.is_core(name, &nodes) {
            bail!("{name} is a core node, which holds the mesh secret; change the secret instead");
        }
        let withdrawn = self.store.withdraw_invites(name).await?;
        ensure!(
            withdrawn > 0 || !nodes.is_empty(),
            "no invited node or open invite named {name} is known here"
        );
        for node in &nodes {
            self.peers.proclaim_revoked(*node, authority.revoke(*node));
        }
        self.remember().await?;
        Ok(nodes.into_iter().collect())
    }

    /// The members with this name or id, and those that this node has admitted under it.
    async fn named(&self, name: &str) -> anyhow::Result<BTreeSet<NodeId>> {
        let admitted =
            self.store.invited_nodes(self.local.identity.mesh_key.to_bytes(), name).await?;
        let membership = self.directory.membership();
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
}

/// Gives `node` its certificate, or the reason why not. The same node may ask again, in case the
/// answer was lost.
pub(super) async fn redeem(gate: &Gate, node: NodeId, secret: &[u8]) -> Result<Signed, String> {
    let Gate { identity, store, directory, .. } = gate;
    let is_taken = |name: &str| {
        directory
            .membership()
            .members()
            .any(|it| it.node() != node && it.verified.record.name == name)
    };
    let authority = identity.authority.as_ref().ok_or("it is no core node")?;
    let (digest, failed) =
        (Sha256::digest(secret).into(), |error| format!("its store failed: {error}"));
    let invite = store
        .invite(digest)
        .await
        .map_err(failed)?
        .ok_or("the invite was withdrawn or replaced")?;
    let StoredInvite { mesh, name, agents, expires, node: holder } = invite;
    if mesh != identity.mesh_key.to_bytes() {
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
