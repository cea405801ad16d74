//! What a node remembers of the mesh, so that after a restart an agent is offline and not unknown.

use a2a_mesh_actors::store::{MemberStore, StoreError};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Signed;
use async_trait::async_trait;
use jiff::Timestamp;
use prost::Message;
use rusqlite::{Connection, Row, params};

use super::{FolderStore, damaged, time_at};

impl FolderStore {
    pub(super) async fn raise_incarnation(&self) -> Result<u64, StoreError> {
        // Copies of one data folder, on machines with no clock of their own, must not pick the same.
        let now = Timestamp::now().as_millisecond();
        let step = rand::random_range(1..=1000);
        let raise = "INSERT INTO counters VALUES ('incarnation', ?1)
                     ON CONFLICT DO UPDATE SET value = max(value + ?2, ?1)";
        let stored = self.writer.write(move |sql| sql.execute(raise, [now, step])).await;
        let select = "SELECT value FROM counters WHERE name = 'incarnation'";
        let value: i64 = self.read(|sql| sql.query_row(select, [], |row| row.get(0))).await?;
        // A node on a full disk must still start, to serve the tasks that it has.
        Ok(if stored.is_ok() { value } else { now.max(value + step) }.unsigned_abs())
    }
}

#[async_trait]
impl MemberStore for FolderStore {
    async fn members(&self) -> Result<Vec<(Signed, Timestamp)>, StoreError> {
        let select = "SELECT record, seen FROM members";
        self.read(|sql| {
            sql.prepare(select)?
                .query_map([], |row| Ok((signed(row)?, time_at(row, 1)?)))?
                .collect()
        })
        .await
    }

    async fn revocations(&self) -> Result<Vec<Signed>, StoreError> {
        self.read(|sql| {
            sql.prepare("SELECT proof FROM revocations")?.query_map([], signed)?.collect()
        })
        .await
    }

    async fn grants(&self) -> Result<Vec<Signed>, StoreError> {
        self.read(|sql| sql.prepare("SELECT proof FROM grants")?.query_map([], signed)?.collect())
            .await
    }

    async fn set_members(
        &self,
        members: Vec<(NodeId, Signed, Timestamp)>,
        revocations: Vec<(NodeId, Signed)>,
        grants: Vec<(NodeId, Signed)>,
    ) -> Result<(), StoreError> {
        let replace = move |sql: &Connection| {
            sql.execute("DELETE FROM members", [])?;
            let mut insert = sql.prepare_cached("INSERT INTO members VALUES (?, ?, ?)")?;
            for (node, record, seen) in &members {
                insert.execute(params![node.0, record.encode_to_vec(), seen.as_millisecond()])?;
            }
            for (table, proofs) in [("revocations", &revocations), ("grants", &grants)] {
                let mut insert =
                    sql.prepare_cached(&format!("INSERT OR REPLACE INTO {table} VALUES (?, ?)"))?;
                for (node, proof) in proofs {
                    insert.execute(params![node.0, proof.encode_to_vec()])?;
                }
            }
            Ok(members.len())
        };
        self.writer.write(replace).await.map(drop)
    }
}

fn signed(row: &Row) -> rusqlite::Result<Signed> {
    Signed::decode(row.get_ref(0)?.as_blob()?).map_err(|error| damaged(0, error))
}
