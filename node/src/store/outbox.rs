//! Push configs and their cursors.

use a2a_mesh_actors::push::{Backlog, Outbox, Subscription};
use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::{TaskId, Version, json};
use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};

use super::{Sqlite, count_at, damaged, int, json_at, tasks, time_at};

/// The outbox's part of a task's commit. Counts the configs that it made due.
pub(super) fn on_commit(
    sql: &Connection,
    task: &TaskId,
    new: Option<&Subscription>,
    now: i64,
) -> rusqlite::Result<usize> {
    if let Some(Subscription { config, version, cursor, .. }) = new {
        sql.prepare_cached(
            "INSERT INTO pushes VALUES (?1, ?2, ?3, ?4, ?5, 0, NULL)
             ON CONFLICT DO UPDATE SET config = ?3, version = ?4, failures = 0, due_at = NULL",
        )?
        .execute(params![
            task.as_str(),
            config.id,
            json::encode(config),
            version.name(),
            int(*cursor)
        ])?;
    }
    sql.prepare_cached(
        "UPDATE pushes SET due_at = ?2 WHERE task = ?1 AND due_at IS NULL
         AND EXISTS (SELECT 1 FROM events WHERE task = ?1 AND sequence > cursor)",
    )?
    .execute(params![task.as_str(), now])
}

#[async_trait]
impl Outbox for Sqlite {
    async fn subscriptions(&self, task: &TaskId) -> Result<Vec<Subscription>, StoreError> {
        let task = task.clone();
        let select =
            "SELECT config, version, cursor, failures FROM pushes WHERE task = ? ORDER BY id";
        self.read(move |sql| {
            sql.prepare_cached(select)?.query_map([task.as_str()], subscription)?.collect()
        })
        .await
    }

    async fn unsubscribe(&self, task: &TaskId, id: &str) -> Result<(), StoreError> {
        let key = [task.to_string(), id.to_owned()];
        let delete = "DELETE FROM pushes WHERE task = ? AND id = ?";
        self.writer.write(move |sql| sql.execute(delete, key.clone())).await.map(drop)
    }

    async fn due(&self, limit: usize) -> Result<Vec<(Timestamp, Subscription)>, StoreError> {
        self.read(move |sql| {
            sql.prepare_cached(
                "SELECT config, version, cursor, failures, due_at FROM pushes
                 WHERE due_at IS NOT NULL ORDER BY due_at LIMIT ?",
            )?
            .query_map([int(limit)], |row| Ok((time_at(row, 4)?, subscription(row)?)))?
            .collect()
        })
        .await
    }

    async fn became_due(&self) {
        self.push_due.notified().await;
    }

    async fn backlog(&self, of: &Subscription) -> Result<Option<Backlog>, StoreError> {
        let (task, cursor) = (of.config.task_id.clone(), of.cursor);
        self.read(move |sql| {
            let Some(record) = tasks::record(sql, &task)? else { return Ok(None) };
            let mut latest =
                sql.prepare_cached("SELECT max(sequence) FROM events WHERE task = ?")?;
            let latest = latest.query_row([&task], |row| count_at(row, 0))?;
            Ok(Some(Backlog { record, events: tasks::batch(sql, &task, cursor)?, latest }))
        })
        .await
    }

    async fn advance(
        &self,
        subscription: &Subscription,
        retry: Timestamp,
    ) -> Result<(), StoreError> {
        let Subscription { config, cursor, failures, .. } = subscription.clone();
        let update = move |sql: &Connection| {
            sql.prepare_cached(
                "UPDATE pushes SET cursor = max(cursor, ?3), failures = ?4, due_at =
                 (SELECT ?5 FROM events WHERE task = ?1 AND sequence > max(cursor, ?3) LIMIT 1)
                 WHERE task = ?1 AND id = ?2",
            )?
            .execute(params![
                config.task_id,
                config.id,
                int(cursor),
                failures,
                retry.as_millisecond()
            ])
        };
        self.writer.write(update).await.map(drop)
    }
}

fn subscription(row: &Row) -> rusqlite::Result<Subscription> {
    let version = Version::parse(row.get_ref(1)?.as_str()?).map_err(|error| damaged(1, error))?;
    Ok(Subscription {
        config: json_at(row, 0)?,
        version: version.unwrap_or_default(),
        cursor: count_at(row, 2)?,
        failures: row.get(3)?,
    })
}
