//! What a node remembers of the mesh, so that after a restart an agent is offline and not unknown.

use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Signed;
use jiff::Timestamp;
use prost::Message;
use rusqlite::{Connection, Row, params};

use super::{Sqlite, damaged, time_at};

impl Sqlite {
    /// Greater than that of any earlier start, even one whose store was restored from a backup.
    pub(crate) async fn next_incarnation(&self) -> Result<u64, StoreError> {
        let now = Timestamp::now().as_millisecond();
        let raise = "INSERT INTO counters VALUES ('incarnation', ?1)
                     ON CONFLICT DO UPDATE SET value = max(value + 1, ?1)";
        let stored = self.writer.write(move |sql| sql.execute(raise, [now])).await;
        let select = "SELECT value FROM counters WHERE name = 'incarnation'";
        let value: i64 = self.read(|sql| sql.query_row(select, [], |row| row.get(0))).await?;
        // A node on a full disk must still start, to serve the tasks that it has.
        Ok(if stored.is_ok() { value } else { now.max(value + 1) }.unsigned_abs())
    }

    /// Each member's record, and when it was last known to be alive.
    pub(crate) async fn members(&self) -> Result<Vec<(Signed, Timestamp)>, StoreError> {
        let select = "SELECT record, seen FROM members";
        self.read(|sql| {
            sql.prepare(select)?
                .query_map([], |row| Ok((signed(row)?, time_at(row, 1)?)))?
                .collect()
        })
        .await
    }

    pub(crate) async fn revocations(&self) -> Result<Vec<Signed>, StoreError> {
        self.read(|sql| {
            sql.prepare("SELECT proof FROM revocations")?.query_map([], signed)?.collect()
        })
        .await
    }

    /// Replaces the members, and adds to the revocations.
    pub(crate) async fn set_members(
        &self,
        members: Vec<(NodeId, Signed, Timestamp)>,
        revocations: Vec<(NodeId, Signed)>,
    ) -> Result<(), StoreError> {
        let replace = move |sql: &Connection| {
            sql.execute("DELETE FROM members", [])?;
            let mut insert = sql.prepare_cached("INSERT INTO members VALUES (?, ?, ?)")?;
            for (node, record, seen) in &members {
                insert.execute(params![node.0, record.encode_to_vec(), seen.as_millisecond()])?;
            }
            let mut insert =
                sql.prepare_cached("INSERT OR REPLACE INTO revocations VALUES (?, ?)")?;
            for (node, proof) in &revocations {
                insert.execute(params![node.0, proof.encode_to_vec()])?;
            }
            Ok(members.len())
        };
        self.writer.write(replace).await.map(drop)
    }
}

fn signed(row: &Row) -> rusqlite::Result<Signed> {
    Signed::decode(row.get_ref(0)?.as_blob()?).map_err(|error| damaged(0, error))
}
