//! What an operator is shown of tasks.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::StoreError;
use async_trait::async_trait;
use rusqlite::{OptionalExtension, Row, params};

use super::events::{OF_TASK, SMALL_BODY};
use super::{FolderStore, count_at, damaged, int, json_at, time_at};
use crate::{Gauges, Overview, Stored, Summary, stage};

#[async_trait]
impl Overview for FolderStore {
    async fn recent(&self, limit: usize) -> Result<Vec<Summary>, StoreError> {
        let select = select("length(id) IN (40, 48) ORDER BY id DESC LIMIT ?");
        self.read(move |sql| {
            sql.prepare_cached(&select)?.query_map([int(limit)], summary)?.collect()
        })
        .await
    }

    async fn summary(&self, id: &str) -> Result<Option<Summary>, StoreError> {
        let id = id.to_owned();
        self.read(move |sql| {
            sql.prepare_cached(&select("id = ?"))?.query_row([id], summary).optional()
        })
        .await
    }

    async fn steps(
        &self,
        id: &str,
        sequence: u64,
        limit: usize,
    ) -> Result<Vec<Stored>, StoreError> {
        let id = id.to_owned();
        let select = format!(
            "SELECT stored_at, {SMALL_BODY} FROM tasks CROSS JOIN events
             ON place > (number << 24) + ? AND place < (number + 1) << 24 WHERE id = ? ORDER BY place LIMIT ?"
        );
        self.read(move |sql| {
            sql.prepare_cached(&select)?
                .query_map(params![int(sequence), id, int(limit)], |row| stored(row, 0))?
                .collect()
        })
        .await
    }

    async fn gauges(&self) -> Gauges {
        let count = "SELECT count(*) FROM pushes WHERE due_at IS NOT NULL";
        let outbox = self.read(|sql| sql.query_row(count, [], |row| count_at(row, 0))).await.ok();
        Gauges { outbox, ..Gauges::default() }
    }
}

fn select(condition: &str) -> String {
    // The column `updated` is by the worker's clock.
    let updated =
        format!("(SELECT stored_at FROM events WHERE {OF_TASK} ORDER BY place DESC LIMIT 1)");
    format!(
        "SELECT record, state, {updated}, stored_at, {SMALL_BODY} FROM tasks CROSS JOIN events ON place = (number << 24) + 1 WHERE owner != '' AND {condition}"
    )
}

fn summary(row: &Row) -> rusqlite::Result<Summary> {
    let state = stage::state(row.get(1)?).map_err(|error| damaged(1, error))?;
    Ok(Summary {
        record: json_at(row, 0)?,
        state,
        updated: clock::time_of_day(time_at(row, 2)?),
        first: stored(row, 3)?,
    })
}

fn stored(row: &Row, column: usize) -> rusqlite::Result<Stored> {
    let is_small = row.get_ref(column + 1)?.as_str_or_null()?.is_some();
    Ok((
        clock::time_of_day(time_at(row, column)?),
        is_small.then(|| json_at(row, column + 1)).transpose()?,
    ))
}
