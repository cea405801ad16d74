//! Push configs and their cursors.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{Due, Outbox, StoreError, Subscription};
use a2a_mesh_proto::{TaskId, Version};
use async_trait::async_trait;
use jiff::Timestamp;
use tokio_postgres::Row;

use super::Database;
use super::changes::{Columns, PushRow, as_params};
use super::params::{Param, call, text};
use super::rows::{at, count_at, damaged, digest, json_at, small_at, time_at};
use crate::int;

const COLUMNS: &str = "config, version, cursor, failures";

impl Database {
    /// Any node may add a config, whichever holds the task.
    pub(super) async fn subscribe(&self, subscription: &Subscription) -> Result<(), StoreError> {
        let push = PushRow::new(subscription);
        let mut values: Columns =
            vec![Box::new(self.me()), Box::new(clock::now().as_millisecond())];
        values.extend(push.values());
        if at(&self.readers.one(&call("subscribe", values.len()), &as_params(&values)).await?, 0)? {
            self.push_due.notify_one();
        }
        Ok(())
    }
}

#[async_trait]
impl Outbox for Database {
    async fn subscriptions(&self, task: &TaskId) -> Result<Vec<Subscription>, StoreError> {
        let select = format!("SELECT {COLUMNS} FROM a2a_mesh.pushes WHERE task = $1");
        let rows = self.readers.all(&select, &[&text(task.as_str())]).await?;
        let mut all = rows.iter().map(subscription).collect::<Result<Vec<_>, _>>()?;
        all.sort_by(|a, b| a.config.id.cmp(&b.config.id));
        Ok(all)
    }

    async fn unsubscribe(&self, task: &TaskId, id: &str) -> Result<(), StoreError> {
        let delete = "DELETE FROM a2a_mesh.pushes WHERE task = $1 AND id = $2 RETURNING a2a_mesh.be_durable()";
        self.readers
            .all(delete, &[&text(task.as_str()), &&digest(task.as_str(), id)[..]])
            .await
            .map(drop)
    }

    async fn due(
        &self,
        limit: usize,
        except: Vec<(String, Option<String>)>,
    ) -> Result<Vec<Due>, StoreError> {
        let select = format!(
            "SELECT {COLUMNS}, due_at, owner, host FROM a2a_mesh.pushes p WHERE node = $1 AND due_at IS NOT NULL
             AND NOT EXISTS (SELECT FROM unnest($2, $3) AS busy(owner, host) WHERE owner = p.owner AND coalesce(host = p.host, true))
             ORDER BY due_at LIMIT $4"
        );
        let (owners, hosts): (Vec<_>, Vec<_>) = except.into_iter().unzip();
        let due = |row: &Row| {
            Ok(Due {
                at: time_at(row, 4)?,
                owner: at(row, 5)?,
                host: at(row, 6)?,
                subscription: subscription(row)?,
            })
        };
        self.readers
            .all(&select, &[&self.me(), &owners, &hosts, &int(limit)])
            .await?
            .iter()
            .map(due)
            .collect()
    }

    async fn became_due(&self) {
        self.push_due.notified().await;
    }

    /// After a failure the next node tries, since this one's rules or routes may be the cause.
    async fn advance(
        &self,
        subscription: &Subscription,
        retry: Timestamp,
    ) -> Result<(), StoreError> {
        let Subscription { config, cursor, failures, .. } = subscription;
        let update = "UPDATE a2a_mesh.pushes SET
            cursor = greatest(cursor, $4), failures = $5, due_at = CASE WHEN greatest(cursor, $4) < latest THEN $6 END,
            node = coalesce((SELECT l.node FROM a2a_mesh.leases l WHERE $5 > 0 AND takes_tasks ORDER BY l.node <= $3, l.node LIMIT 1), $3)
            WHERE task = $1 AND id = $2 AND node = $3";
        let params: [&dyn Param; 6] = [
            &text(&config.task_id),
            &digest(&config.task_id, &config.id).to_vec(),
            &self.me(),
            &int(*cursor),
            &int(*failures),
            &retry.as_millisecond(),
        ];
        self.readers.all(update, &params).await.map(drop)
    }
}

fn subscription(row: &Row) -> Result<Subscription, StoreError> {
    Ok(Subscription {
        config: json_at(row, 0)?,
        version: Version::parse(at(row, 1)?).map_err(damaged)?.unwrap_or_default(),
        cursor: count_at(row, 2)?,
        failures: small_at(row, 3)?,
    })
}
