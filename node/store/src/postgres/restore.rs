//! What a database needs after it has been restored from a backup.

use std::sync::Arc;

use a2a_mesh_actors::store::Record;
use a2a_mesh_proto::json;

use super::connection::Connector;
use super::leases::{RIVAL_WAIT, lease_ms};
use super::pool::Pool;
use super::rows::{at, json_at};
use super::{Address, ConnectError, Database, schema};
use crate::stage::{ACTIVE, ENDED};

const BATCH: i64 = 512;

impl Database {
    /// Voids the open invites, which may have been used or withdrawn since. Returns how many
    /// unfinished tasks it has marked as such.
    pub async fn mark_restored(
        address: Address,
        keeps_unfinished: bool,
    ) -> Result<usize, ConnectError> {
        let connector = Arc::new(Connector::new(address));
        connector.expect_store(schema::migrate(&connector).await?);
        let pool = Pool::new(connector, Arc::default(), 1)?;
        check_no_node_runs(&pool).await?;
        pool.all("DELETE FROM a2a_mesh.invites WHERE node IS NULL", &[]).await?;
        if keeps_unfinished {
            return Ok(0);
        }
        let select = format!(
            "SELECT id, record FROM a2a_mesh.tasks WHERE stage <> {ENDED} AND id > $1 ORDER BY id LIMIT {BATCH}"
        );
        let update = format!(
            "UPDATE a2a_mesh.tasks t SET record = marked.record, stage = {ACTIVE}, stage_at = 0, is_given = true
             FROM unnest($1, $2) AS marked(id, record) WHERE t.id = marked.id"
        );
        let mut after = String::new();
        let mut count = 0;
        loop {
            let mut ids = Vec::<String>::new();
            let mut records = Vec::new();
            for row in pool.all(&select, &[&after]).await? {
                ids.push(at(&row, 0)?);
                let record = Record { is_restored: true, ..json_at(&row, 1)? };
                records.push(json::encode(&record).into_bytes());
            }
            let Some(last) = ids.last() else { return Ok(count) };
            pool.all(&update, &[&ids, &records]).await?;
            count += ids.len();
            after.clone_from(last);
        }
    }
}

/// A lease may be the backup's. Only a renewal shows that it is not.
async fn check_no_node_runs(pool: &Pool) -> Result<(), ConnectError> {
    let select =
        "SELECT max(renewed) FROM a2a_mesh.leases WHERE abs(a2a_mesh.now() - renewed) <= $1";
    let latest = async || at::<Option<i64>>(&pool.one(select, &[&lease_ms()]).await?, 0);
    let Some(first) = latest().await? else { return Ok(()) };
    tokio::time::sleep(RIVAL_WAIT).await;
    if latest().await? > Some(first) { Err(ConnectError::InUse) } else { Ok(()) }
}
