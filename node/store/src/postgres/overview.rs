//! What an operator is shown of tasks. Every node that shares the store shows them all.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{Record, StoreError};
use async_trait::async_trait;
use tokio_postgres::Row;

use super::Database;
use super::params::text;
use super::rows::{count_at, json_at, json_or_none_at, node_at, state_at, time_at};
use crate::{Gauges, Overview, SHOWN_BYTES, Stored, Summary, int};

fn step_columns() -> String {
    format!("e.stored_at, CASE WHEN octet_length(e.body) <= {SHOWN_BYTES} THEN e.body END")
}

fn select(condition: &str) -> String {
    format!(
        "SELECT record, state, (SELECT stored_at FROM a2a_mesh.events WHERE task = t.id AND sequence = t.sequence),
                CASE WHEN NOT is_copy THEN holder END, {}
         FROM (SELECT * FROM a2a_mesh.tasks WHERE owner <> '' AND {condition}) t
         CROSS JOIN LATERAL (SELECT * FROM a2a_mesh.events WHERE task = t.id AND sequence = 1 LIMIT 1) e ORDER BY t.id DESC",
        step_columns()
    )
}

fn summary(row: &Row) -> Result<Summary, StoreError> {
    let mut record: Record = json_at(row, 0)?;
    // A task that waits is not written when it is taken over.
    if let Some(holder) = node_at(row, 3)? {
        record.worker =
            record.worker.map(|worker| if worker == record.home { holder } else { worker });
        record.home = holder;
    }
    Ok(Summary {
        record,
        state: state_at(row, 1)?,
        updated: clock::time_of_day(time_at(row, 2)?),
        first: step(row, 4)?,
    })
}

fn step(row: &Row, column: usize) -> Result<Stored, StoreError> {
    Ok((clock::time_of_day(time_at(row, column)?), json_or_none_at(row, column + 1)?))
}

#[async_trait]
impl Overview for Database {
    async fn recent(&self, limit: usize) -> Result<Vec<Summary>, StoreError> {
        // The planner takes a test of equality to be rare, and would then read the whole table.
        let select = select("length(id) >= 40 ORDER BY id DESC LIMIT $1");
        self.readers.all(&select, &[&int(limit)]).await?.iter().map(summary).collect()
    }

    async fn summary(&self, id: &str) -> Result<Option<Summary>, StoreError> {
        self.readers.all(&select("id = $1"), &[&text(id)]).await?.first().map(summary).transpose()
    }

    async fn steps(
        &self,
        id: &str,
        sequence: u64,
        limit: usize,
    ) -> Result<Vec<Stored>, StoreError> {
        let select = format!(
            "SELECT {} FROM a2a_mesh.events e WHERE task = $1 AND sequence > $2 ORDER BY sequence LIMIT $3",
            step_columns()
        );
        let rows = self.readers.all(&select, &[&text(id), &int(sequence), &int(limit)]).await?;
        rows.iter().map(|row| step(row, 0)).collect()
    }

    async fn gauges(&self) -> Gauges {
        let pool = Some(self.readers.gauges());
        let select = "SELECT (SELECT count(*) FROM a2a_mesh.pushes WHERE node = $1 AND due_at IS NOT NULL),
                             (SELECT count(*) FROM a2a_mesh.tasks WHERE holder = $1 AND is_stranded)";
        let row = self.readers.one(select, &[&self.me()]).await.ok();
        let count = |column| count_at(row.as_ref()?, column).ok();
        Gauges { outbox: count(0), stranded: count(1), pool }
    }
}
