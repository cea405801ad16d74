//! Push configs and their cursors.

use a2a_mesh_actors::store::{Due, Outbox, StoreError, Subscription};
use a2a_mesh_proto::{TaskId, Version, json};
use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{Connection, Row, params};
use url::Url;

use super::events::Log;
use super::{FolderStore, count_at, damaged, heads, int, json_at, time_at};

/// The outbox's part of a task's commit. Counts the configs that it made due.
pub(super) fn on_commit(
    sql: &Connection,
    task: &TaskId,
    log: Log,
    new: Option<&Subscription>,
    now: i64,
) -> rusqlite::Result<usize> {
    if let Some(Subscription { config, version, cursor, .. }) = new {
        sql.prepare_cached(
            "INSERT INTO pushes VALUES (?1, ?2, ?3, ?4, ?5, 0, NULL, (SELECT owner FROM tasks WHERE number = ?6), ?7)
             ON CONFLICT DO UPDATE SET config = ?3, version = ?4, host = ?7, failures = 0, due_at = NULL",
        )?
        .execute(params![
            task.as_str(),
            config.id,
            json::encode(config),
            version.name(),
            int(*cursor),
            log.0,
            Url::parse(&config.url).ok().as_ref().and_then(Url::host_str).unwrap_or_default(),
        ])?;
    }
    sql.prepare_cached(
        "UPDATE pushes SET due_at = ? WHERE task = ? AND due_at IS NULL AND cursor < ?",
    )?
    .execute(params![now, task.as_str(), int(log.latest(sql)?)])
}

#[async_trait]
impl Outbox for FolderStore {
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

    async fn due(
        &self,
        limit: usize,
        except: Vec<(String, Option<String>)>,
    ) -> Result<Vec<Due>, StoreError> {
        let mut owners = Vec::new();
        let mut hosts = Vec::new();
        for (owner, host) in except {
            match host {
                Some(host) => hosts.push(format!("{host} {owner}")),
                None => owners.push(owner),
            }
        }
        let due = |row: &Row| {
            Ok(Due {
                at: time_at(row, 4)?,
                owner: row.get(5)?,
                host: row.get(6)?,
                subscription: subscription(row)?,
            })
        };
        self.read(move |sql| {
            sql.prepare_cached(
                "SELECT config, version, cursor, failures, due_at, owner, host FROM pushes
                 WHERE due_at IS NOT NULL AND owner NOT IN (SELECT value FROM json_each(?))
                 AND host || ' ' || owner NOT IN (SELECT value FROM json_each(?)) ORDER BY due_at LIMIT ?",
            )?
            .query_map(params![json::encode(&owners), json::encode(&hosts), int(limit)], due)?
            .collect()
        })
        .await
    }

    async fn became_due(&self) {
        self.push_due.notified().await;
    }

    async fn advance(
        &self,
        subscription: &Subscription,
        retry: Timestamp,
    ) -> Result<(), StoreError> {
        let Subscription { config, cursor, failures, .. } = subscription.clone();
        let update = move |sql: &Connection| {
            let Some(heads::Located { log, .. }) = heads::locate(sql, &config.task_id)? else {
                return Ok(0);
            };
            sql.prepare_cached(
                "UPDATE pushes SET cursor = max(cursor, ?3), failures = ?4, due_at = iif(?6 > max(cursor, ?3), ?5, NULL)
                 WHERE task = ?1 AND id = ?2",
            )?
            .execute(params![
                config.task_id,
                config.id,
                int(cursor),
                failures,
                retry.as_millisecond(),
 int(log.latest(sql)?)
            ])
        };
        self.writer.write(update).await.map(drop)
    }
}

pub(super) fn subscription(row: &Row) -> rusqlite::Result<Subscription> {
    let version = Version::parse(row.get_ref(1)?.as_str()?).map_err(|error| damaged(1, error))?;
    Ok(Subscription {
        config: json_at(row, 0)?,
        version: version.unwrap_or_default(),
        cursor: count_at(row, 2)?,
        failures: row.get(3)?,
    })
}
