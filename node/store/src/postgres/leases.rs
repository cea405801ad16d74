//! This node's lease, and who holds which task.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use a2a_mesh_actors::store::{Holding, LEASE, Renewal, SharedStore, Standing, StoreError};
use a2a_mesh_proto::TaskId;
use async_trait::async_trait;
use tokio::time::{Instant, sleep};
use tokio_postgres::Row;

use super::params::{Param, call, text};
use super::pool::Failure;
use super::rows::{at, count_at, digest, first_task, ids, node_at, nodes_at, small_at};
use super::schema::SHARING_LOCK;
use super::{ConnectError, Database};
use crate::int;

/// A database that takes longer over a renewal counts as failing.
const RENEW_WAIT: Duration = Duration::from_secs(3);
/// The tasks that one call shares out, which it does well within [`RENEW_WAIT`].
const SHARED_AT_ONCE: i64 = 5000;
/// A node that runs renews its lease twice in this time.
pub(super) const RIVAL_WAIT: Duration = Duration::from_millis(2500);
const RIVAL_POLL: Duration = Duration::from_millis(100);

pub(super) fn lease_ms() -> i64 {
    int(LEASE.as_millis())
}

/// Takes the names of a node's secrets, and [`lease_ms`].
pub(super) const OF_OTHER_MESHES: &str =
    "SELECT FROM a2a_mesh.leases WHERE NOT secrets && $1 AND abs(a2a_mesh.now() - renewed) <= $2";

impl Database {
    /// A lease under this node's key, or under another mesh's, may be that of a node which was just
    /// killed. Only a renewal shows that it was not.
    pub(super) async fn wait_for_rivals(&self) -> Result<(), ConnectError> {
        let select = "SELECT node = $1, renewed FROM a2a_mesh.leases WHERE (node = $1 OR NOT secrets && $2) AND abs(a2a_mesh.now() - renewed) <= $3";
        let rivals = async || {
            let rows = self.readers.all(select, &[&self.me(), &self.secrets, &lease_ms()]).await?;
            rows.iter()
                .map(|row| Ok((at(row, 0)?, at(row, 1)?)))
                .collect::<Result<Vec<(bool, i64)>, StoreError>>()
        };
        let began = Instant::now();
        let first = rivals().await?;
        while !first.is_empty() && began.elapsed() < RIVAL_WAIT {
            sleep(RIVAL_POLL).await;
            if let Some((is_twin, _)) = rivals().await?.into_iter().find(|it| !first.contains(it)) {
                return Err(if is_twin { ConnectError::Twin } else { ConnectError::OtherMesh });
            }
        }
        let take = "UPDATE a2a_mesh.leases SET process = $2, secrets = $3 WHERE node = $1";
        Ok(self.readers.all(take, &[&self.me(), &self.process, &self.secrets]).await.map(drop)?)
    }

    /// For a move, which takes no lease.
    pub(super) async fn check_mesh(&self) -> Result<(), ConnectError> {
        let others = self.readers.all(OF_OTHER_MESHES, &[&self.secrets, &lease_ms()]).await?;
        if others.is_empty() { Ok(()) } else { Err(ConnectError::OtherMesh) }
    }

    fn standing(&self, row: &Row) -> Result<Standing, StoreError> {
        if at(row, 4)? {
            self.push_due.notify_one();
        }
        let has_had_lease = self.has_had_lease.swap(true, Relaxed);
        Ok(Standing {
            had_lapsed: at::<bool>(row, 1)? && has_had_lease,
            has_released: at(row, 2)?,
            has_given: at(row, 3)?,
            shared_out: count_at(row, 5)?,
            live: nodes_at(row, 6)?,
            moved: nodes_at(row, 7)?,
            awaited: nodes_at(row, 8)?,
        })
    }
}

#[async_trait]
impl SharedStore for Database {
    fn id(&self) -> u64 {
        self.id
    }

    /// It is made once only, since a second would not tell what the first has found.
    async fn renew(
        &self,
        Renewal { backends, takes_tasks }: Renewal,
    ) -> Result<Standing, StoreError> {
        let params: [&dyn Param; 8] = [
            &self.me(),
            &self.process,
            &self.secrets,
            &backends,
            &takes_tasks,
            &lease_ms(),
            &SHARING_LOCK,
            &SHARED_AT_ONCE,
        ];
        let failure = match self
            .lease
            .attempt(&call("renew", params.len()), &params, RENEW_WAIT)
            .await
            .as_deref()
        {
            Ok([row]) if !at::<bool>(row, 0)? => {
                self.health.recover();
                return self.standing(row);
            }
            Ok(_) => ConnectError::Twin.to_string(),
            // A server or a pooler may close one connection and be well.
            Err(Failure::Broken(why)) => return Err(StoreError::Failed(why.clone())),
            Err(failure) => failure.why().into(),
        };
        self.health.fail(&failure);
        Err(StoreError::Failed(failure))
    }

    async fn leave(&self) -> Result<(), StoreError> {
        let params: [&dyn Param; 5] =
            [&self.me(), &self.process, &lease_ms(), &SHARING_LOCK, &SHARED_AT_ONCE];
        // After any renewal that is still under way, which would take the lease again.
        let shared_out =
            count_at(&self.lease.one(&call("leave", params.len()), &params).await?, 0)?;
        tracing::info!(tasks = shared_out, "this node's tasks are shared out");
        Ok(())
    }

    async fn given(&self) -> Result<Vec<TaskId>, StoreError> {
        let select = "SELECT id FROM a2a_mesh.tasks WHERE holder = $1 AND is_given ORDER BY id";
        ids(self.readers.all(select, &[&self.me()]).await?)
    }

    async fn holdings(&self, ids: Vec<TaskId>) -> Result<Vec<Holding>, StoreError> {
        let select =
            "SELECT id, owner, holder, term, sequence FROM a2a_mesh.tasks WHERE id = ANY ($1)";
        let ids = Vec::from_iter(ids.iter().map(|id| text(id.as_str())));
        let holding = |row: &Row| {
            Ok(Holding {
                task: at::<&str>(row, 0)?.into(),
                owner: at(row, 1)?,
                holder: node_at(row, 2)?,
                term: small_at(row, 3)?,
                sequence: count_at(row, 4)?,
            })
        };
        self.readers.all(select, &[&ids]).await?.iter().map(holding).collect()
    }

    async fn last_backend(
        &self,
        owner: &str,
        context_id: &str,
        agent: &str,
    ) -> Result<Option<String>, StoreError> {
        let latest = |table, id| {
            format!(
                "(SELECT backend FROM a2a_mesh.{table} WHERE (conversation = $1 OR {id} = $2 AND conversation IS NULL)
                  AND owner = $3 AND agent = $4 AND backend IS NOT NULL ORDER BY {id} || '' DESC LIMIT 1)"
            )
        };
        let select =
            format!("SELECT coalesce({}, {})", latest("tasks", "id"), latest("names", "task"));
        let params: [&dyn Param; 4] =
            [&digest(owner, context_id).to_vec(), &first_task(context_id), &text(owner), &agent];
        at(&self.readers.one(&select, &params).await?, 0)
    }
}
