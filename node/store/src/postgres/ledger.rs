//! What has been spent of budgets at all the nodes that share the database.

use a2a_mesh_actors::budgets::{Account, Ledger, UNSTORED};
use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::wire::Spent;
use async_trait::async_trait;

use super::Database;
use super::params::{Param, call};
use super::rows::{at, count_at};
use crate::int;

fn names_and_ends(accounts: &[Account]) -> (Vec<&str>, Vec<i64>) {
    accounts.iter().map(|it| (&*it.name, it.until)).unzip()
}

#[async_trait]
impl Ledger for Database {
    async fn spent(
        &self,
        account: &str,
        until: i64,
        ahead: Vec<TaskId>,
    ) -> Result<Spent, StoreError> {
        let ahead = Vec::from_iter(ahead.iter().map(TaskId::as_str));
        let row = self.readers.one(&call("spent", 3), &[&account, &until, &ahead]).await?;
        Ok(Spent { at_once: count_at(&row, 0)?, in_period: count_at(&row, 1)? })
    }

    async fn charge(&self, task: &TaskId, accounts: &[Account]) -> Result<bool, StoreError> {
        let (names, ends) = names_and_ends(accounts);
        let params: [&dyn Param; 6] = [
            &task.as_str(),
            &names,
            &ends,
            &Vec::from_iter(accounts.iter().map(|it| int(it.most.at_once))),
            &Vec::from_iter(accounts.iter().map(|it| int(it.most.in_period))),
            &int(UNSTORED.as_millis()),
        ];
        at(&self.readers.one(&call("charge", params.len()), &params).await?, 0)
    }

    async fn refund(&self, task: &TaskId, accounts: &[Account]) -> Result<(), StoreError> {
        let (names, ends) = names_and_ends(accounts);
        self.readers.all(&call("refund", 3), &[&task.as_str(), &names, &ends]).await.map(drop)
    }

    /// It passes over the rows that a charge is deleting, or the two could wait for each other.
    async fn sweep(&self, before: i64) -> Result<(), StoreError> {
        let sweep = "WITH over AS (DELETE FROM a2a_mesh.periods WHERE until < $1)
            DELETE FROM a2a_mesh.charges WHERE (account, task) IN (
                SELECT account, task FROM a2a_mesh.charges c WHERE NOT a2a_mesh.counts(c) FOR UPDATE SKIP LOCKED)";
        self.readers.all(sweep, &[&before]).await.map(drop)
    }
}
