//! What a database needs after it has been restored from a backup.

use std::sync::Arc;

use a2a_mesh_actors::store::Record;
use a2a_mesh_proto::json;

use super::connection::{Connector, describe};
use super::leases::{RIVAL_WAIT, lease_ms};
use super::pool::Pool;
use super::rows::{at, json_at};
use super::{Address, ConnectError, Database, schema};
use crate::stage::{ACTIVE, ENDED};

const BATCH: i64 = 512;

impl Database {
    /// Voids the open invites, which may have been used or withdrawn since. Returns how many
    /// unfinished tasks are marked as such, also by an earlier call.
    pub async fn mark_restored(
        address: Address,
        keeps_unfinished: bool,
    ) -> Result<usize, ConnectError> {
        let connector = Arc::new(Connector::new(address));
        let found = schema::read(&connector.connect().await?.client).await;
        found
            .map_err(|error| ConnectError::Schema(describe(&error)))?
            .ok_or(ConnectError::NotRestored)?;
        connector.expect_store(schema::migrate(&connector).await?);
        let pool = Pool::new(connector, Arc::default(), 1)?;
        check_no_node_runs(&pool).await?;
        pool.all("DELETE FROM a2a_mesh.invites WHERE node IS NULL", &[]).await?;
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
            let rows = pool.all(&select, &[&after]).await?;
            let Some(last) = rows.last() else { return Ok(count) };
            after = at(last, 0)?;
            let mut ids = Vec::<String>::new();
            let mut records = Vec::new();
            for row in &rows {
                let record: Record = json_at(row, 1)?;
                if record.is_restored || !keeps_unfinished {
                    ids.push(at(row, 0)?);
                    records
                        .push(json::encode(&Record { is_restored: true, ..record }).into_bytes());
                }
            }
            pool.all(&update, &[&ids, &records]).await?;
            count += ids.len();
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
