//! What an operator is shown of tasks, whoever their callers are. It never reads a large event.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{Record, StoreError};
use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::Update;
use jiff::Timestamp;
use rusqlite::{OptionalExtension, Row};
use serde::Deserialize;

use super::events::{OF_TASK, SMALL_BODY};
use super::{NodeStore, count_at, damaged, int, json_at, time_at};

pub struct Summary {
    pub record: Record,
    pub state: TaskState,
    pub updated: Timestamp,
    pub first: Stored,
}

/// When an event was stored, and the event unless it is large.
pub type Stored = (Timestamp, Option<Update>);

impl NodeStore {
    /// The newest first. Only minted ids begin with their time.
    pub async fn recent(&self, limit: usize) -> Result<Vec<Summary>, StoreError> {
        let select = select("length(id) IN (40, 48) ORDER BY id DESC LIMIT ?");
        self.read(move |sql| {
            sql.prepare_cached(&select)?.query_map([int(limit)], summary)?.collect()
        })
        .await
    }

    pub async fn summary(&self, id: &str) -> Result<Option<Summary>, StoreError> {
        let id = id.to_owned();
        self.read(move |sql| {
            sql.prepare_cached(&select("id = ?"))?.query_row([id], summary).optional()
        })
        .await
    }

    /// Folds the task's events, in order.
    pub async fn fold<T: Default + Send + 'static>(
        &self,
        id: &str,
        apply: fn(&mut T, Stored),
    ) -> Result<T, StoreError> {
        let (id, select) = (
            id.to_owned(),
            format!(
                "SELECT stored_at, {SMALL_BODY} FROM tasks CROSS JOIN events ON {OF_TASK} WHERE id = ? ORDER BY place"
            ),
        );
        self.read(move |sql| {
            let mut folded = T::default();
            for event in sql.prepare_cached(&select)?.query_map([id], |row| stored(row, 0))? {
                apply(&mut folded, event?);
            }
            Ok(folded)
        })
        .await
    }

    /// The webhooks that have something to be delivered.
    pub async fn outbox_length(&self) -> Result<u64, StoreError> {
        self.read(|sql| {
            sql.query_row("SELECT count(*) FROM pushes WHERE due_at IS NOT NULL", [], |row| {
                count_at(row, 0)
            })
        })
        .await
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
    let state = TaskState::deserialize(serde_json::Value::from(row.get::<_, u8>(1)?))
        .map_err(|error| damaged(1, error))?;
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
