//! The invites that this node has issued. Only a digest of each secret is kept.

use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::{NodeId, json};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{NodeStore, json_at, time_at};

const WITHDRAW: &str = "DELETE FROM invites WHERE name = ? AND node IS NULL";

pub struct StoredInvite {
    pub mesh: [u8; 32],
    pub name: String,
    pub agents: Vec<String>,
    pub expires: Timestamp,
    /// Who redeemed it.
    pub node: Option<NodeId>,
}

impl NodeStore {
    /// It replaces an open invite of the same name.
    pub async fn add_invite(
        &self,
        digest: [u8; 32],
        invite: StoredInvite,
    ) -> Result<(), StoreError> {
        let add = move |sql: &Connection| {
            sql.execute(WITHDRAW, [&invite.name])?;
            let row = params![
                digest,
                invite.mesh,
                invite.name,
                json::encode(&invite.agents),
                invite.expires.as_millisecond()
            ];
            sql.execute("INSERT INTO invites VALUES (?, ?, ?, ?, ?, NULL)", row)
        };
        self.writer.write(add).await.map(drop)
    }

    pub async fn withdraw_invites(&self, name: &str) -> Result<usize, StoreError> {
        let name = name.to_owned();
        self.writer.write(move |sql| sql.execute(WITHDRAW, [&name])).await
    }

    pub async fn invite(&self, digest: [u8; 32]) -> Result<Option<StoredInvite>, StoreError> {
        let select = "SELECT mesh, name, agents, expires, node FROM invites WHERE digest = ?";
        let invite = |row: &Row| {
            let node = row.get::<_, Option<_>>(4)?.map(NodeId);
            Ok(StoredInvite {
                mesh: row.get(0)?,
                name: row.get(1)?,
                agents: json_at(row, 2)?,
                expires: time_at(row, 3)?,
                node,
            })
        };
        self.read(move |sql| sql.query_row(select, [digest], invite).optional()).await
    }

    /// Gives the invite to `node`, unless another has it. Returns whether it is `node`'s.
    pub async fn redeem_invite(&self, digest: [u8; 32], node: NodeId) -> Result<bool, StoreError> {
        let take = "UPDATE invites SET node = ?1 WHERE digest = ?2 AND coalesce(node, ?1) = ?1";
        Ok(self.writer.write(move |sql| sql.execute(take, [node.0, digest])).await? > 0)
    }

    pub async fn invited_nodes(
        &self,
        mesh: [u8; 32],
        name: &str,
    ) -> Result<Vec<NodeId>, StoreError> {
        let select = "SELECT node FROM invites WHERE mesh = ? AND name = ? AND node IS NOT NULL";
        let name = name.to_owned();
        self.read(move |sql| {
            sql.prepare(select)?
                .query_map(params![mesh, name], |row| row.get(0).map(NodeId))?
                .collect()
        })
        .await
    }
}
