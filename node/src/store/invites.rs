//! The invites that this node has issued. Only a digest of each secret is kept.

use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::{NodeId, json};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::{Sqlite, json_at, time_at};

const WITHDRAW: &str = "DELETE FROM invites WHERE name = ? AND node IS NULL";

pub(crate) struct StoredInvite {
    pub(crate) mesh: [u8; 32],
    pub(crate) name: String,
    pub(crate) agents: Vec<String>,
    pub(crate) expires: Timestamp,
    /// Who redeemed it.
    pub(crate) node: Option<NodeId>,
}

impl Sqlite {
    /// It replaces an open invite of the same name.
    pub(crate) async fn add_invite(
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

    pub(crate) async fn withdraw_invites(&self, name: &str) -> Result<usize, StoreError> {
        let name = name.to_owned();
        self.writer.write(move |sql| sql.execute(WITHDRAW, [&name])).await
    }

    /// Gives the invite to `node` if it is open, and returns it as it then stands.
    pub(crate) async fn redeem_invite(
        &self,
        digest: [u8; 32],
        node: NodeId,
        now: Timestamp,
    ) -> Result<Option<StoredInvite>, StoreError> {
        let select = move |sql: &Connection| {
            let invite = sql.query_row(
                "SELECT name, agents, expires, node, mesh FROM invites WHERE digest = ?",
                [digest],
                |row| {
                    let node = row.get::<_, Option<_>>(3)?.map(NodeId);
                    Ok(StoredInvite {
                        mesh: row.get(4)?,
                        name: row.get(0)?,
                        agents: json_at(row, 1)?,
                        expires: time_at(row, 2)?,
                        node,
                    })
                },
            );
            invite.optional()
        };
        // A stranger's guess must not cost a write.
        if self.read(select).await?.is_none() {
            return Ok(None);
        }
        let take = "UPDATE invites SET node = ? WHERE digest = ? AND node IS NULL AND expires > ?";
        self.writer
            .write(move |sql| sql.execute(take, params![node.0, digest, now.as_millisecond()]))
            .await?;
        self.read(select).await
    }

    pub(crate) async fn invited_nodes(
        &self,
        mesh: [u8; 32],
        name: &str,
    ) -> Result<Vec<NodeId>, StoreError> {
        let (select, name) = (
            "SELECT node FROM invites WHERE mesh = ? AND name = ? AND node IS NOT NULL",
            name.to_owned(),
        );
        self.read(move |sql| {
            sql.prepare(select)?
                .query_map(params![mesh, name], |row| row.get(0).map(NodeId))?
                .collect()
        })
        .await
    }
}
