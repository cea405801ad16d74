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
            insert(sql, digest, &invite)
        };
        self.writer.write(add).await.map(drop)
    }

    async fn withdraw_invites(&self, name: &str) -> Result<usize, StoreError> {
        let name = name.to_owned();
        self.writer.write(move |sql| sql.execute(WITHDRAW, [&name])).await
    }

    async fn invite(&self, digest: [u8; 32]) -> Result<Option<StoredInvite>, StoreError> {
        let select = "SELECT mesh, name, agents, expires, node, uses FROM invites WHERE digest = ?";
        self.read(move |sql| sql.query_row(select, [digest], read).optional()).await
    }

    async fn redeem_invite(&self, digest: [u8; 32], node: NodeId) -> Result<bool, StoreError> {
        let take = "UPDATE invites SET node = ?1 WHERE digest = ?2 AND coalesce(node, ?1) = ?1";
        Ok(self.writer.write(move |sql| sql.execute(take, [node.0, digest])).await? > 0)
    }

    async fn enrol(
        &self,
        digest: [u8; 32],
        own_digest: [u8; 32],
        redeemed: StoredInvite,
    ) -> Result<bool, StoreError> {
        let spend = "UPDATE invites SET uses = uses - 1
                     WHERE digest = ?1 AND uses > 0 AND NOT EXISTS (SELECT 1 FROM invites WHERE digest = ?2)";
        let enrol = move |sql: &Connection| match sql.execute(spend, [digest, own_digest])? {
            0 => Ok(0),
            _ => insert(sql, own_digest, &redeemed),
        };
        Ok(self.writer.write(enrol).await? > 0)
    }

    async fn invites(&self, mesh: [u8; 32]) -> Result<Vec<StoredInvite>, StoreError> {
        let select = "SELECT mesh, name, agents, expires, node, uses FROM invites WHERE mesh = ?";
        self.read(move |sql| sql.prepare(select)?.query_map([mesh], read)?.collect()).await
    }
}

fn insert(sql: &Connection, digest: [u8; 32], invite: &StoredInvite) -> rusqlite::Result<usize> {
    let StoredInvite { mesh, name, agents, expires, node, uses } = invite;
    let row = params![
        digest,
        mesh,
        name,
        json::encode(agents),
        expires.as_millisecond(),
        node.map(|it| it.0),
        uses
    ];
    sql.execute("INSERT INTO invites VALUES (?, ?, ?, ?, ?, ?, ?)", row)
}

pub(super) fn read(row: &Row) -> rusqlite::Result<StoredInvite> {
    Ok(StoredInvite {
        mesh: row.get(0)?,
        name: row.get(1)?,
        agents: json_at(row, 2)?,
        expires: time_at(row, 3)?,
        node: row.get::<_, Option<_>>(4)?.map(NodeId),
        uses: row.get(5)?,
    })
}
