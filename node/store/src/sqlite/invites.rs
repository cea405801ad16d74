//! The invites that this node has issued.

use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::{NodeId, json};
use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{FolderStore, json_at, time_at};
use crate::{Invites, StoredInvite};

const WITHDRAW: &str = "DELETE FROM invites WHERE name = ? AND node IS NULL";

#[async_trait]
impl Invites for FolderStore {
    async fn add_invite(&self, digest: [u8; 32], invite: StoredInvite) -> Result<(), StoreError> {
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

    async fn withdraw_invites(&self, name: &str) -> Result<usize, StoreError> {
        let name = name.to_owned();
        self.writer.write(move |sql| sql.execute(WITHDRAW, [&name])).await
    }

    async fn invite(&self, digest: [u8; 32]) -> Result<Option<StoredInvite>, StoreError> {
        let select = "SELECT mesh, name, agents, expires, node FROM invites WHERE digest = ?";
        self.read(move |sql| sql.query_row(select, [digest], read).optional()).await
    }

    async fn redeem_invite(&self, digest: [u8; 32], node: NodeId) -> Result<bool, StoreError> {
        let take = "UPDATE invites SET node = ?1 WHERE digest = ?2 AND coalesce(node, ?1) = ?1";
        Ok(self.writer.write(move |sql| sql.execute(take, [node.0, digest])).await? > 0)
    }

    async fn invited_nodes(&self, mesh: [u8; 32], name: &str) -> Result<Vec<NodeId>, StoreError> {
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

pub(super) fn read(row: &Row) -> rusqlite::Result<StoredInvite> {
    Ok(StoredInvite {
        mesh: row.get(0)?,
        name: row.get(1)?,
        agents: json_at(row, 2)?,
        expires: time_at(row, 3)?,
        node: row.get::<_, Option<_>>(4)?.map(NodeId),
    })
}
