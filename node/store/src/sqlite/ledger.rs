//! What has been spent of budgets at this node.

use a2a_mesh_actors::budgets::{Account, Ledger, UNSTORED};
use a2a_mesh_actors::clock::{self, TimeExt};
use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::wire::Spent;
use a2a_mesh_proto::{TaskId, json};
use async_trait::async_trait;
use rusqlite::{Connection, params};

use super::{FolderStore, count_at};
use crate::stage::ENDED;

/// Whether a row of `charges` still counts. `?1` is [`unstored_since`].
fn counts() -> String {
    format!("coalesce((SELECT stage < {ENDED} FROM tasks WHERE id = task), charged_at > ?1)")
}

fn unstored_since() -> i64 {
    clock::now().minus(UNSTORED).as_millisecond()
}

fn spent(sql: &Connection, account: &str, until: i64, ahead: &[TaskId]) -> rusqlite::Result<Spent> {
    let select = format!(
        "SELECT (SELECT count(*) FROM charges WHERE account = ?2 AND {}) + more,
                coalesce((SELECT tasks FROM periods WHERE until = ?3 AND account = ?2), 0) + more
         FROM (SELECT count(*) AS more FROM json_each(?4)
               WHERE NOT EXISTS (SELECT 1 FROM charges WHERE account = ?2 AND task = value))",
        counts()
    );
    let values = params![unstored_since(), account, until, json::encode(&ahead)];
    sql.prepare_cached(&select)?.query_row(values, |row| {
        Ok(Spent { at_once: count_at(row, 0)?, in_period: count_at(row, 1)? })
    })
}

fn charge(sql: &Connection, task: &TaskId, accounts: &[Account]) -> rusqlite::Result<usize> {
    let prune = format!("DELETE FROM charges WHERE account = ?2 AND NOT {}", counts());
    for Account { name, until, most } in accounts {
        sql.prepare_cached(&prune)?.execute(params![unstored_since(), name])?;
        let Spent { at_once, in_period } = spent(sql, name, *until, &[])?;
        if at_once >= most.at_once || in_period >= most.in_period {
            return Ok(0);
        }
    }
    for Account { name, until, .. } in accounts {
        sql.prepare_cached("INSERT INTO charges VALUES (?, ?, ?)")?.execute(params![
            name,
            task.as_str(),
            clock::now().as_millisecond()
        ])?;
        sql.prepare_cached(
            "INSERT INTO periods VALUES (?, ?, 1) ON CONFLICT DO UPDATE SET tasks = tasks + 1",
        )?
        .execute(params![until, name])?;
    }
    Ok(1)
}

fn refund(sql: &Connection, task: &TaskId, accounts: &[Account]) -> rusqlite::Result<usize> {
    let delete = "DELETE FROM charges WHERE account = ?1 AND task = ?2 AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = ?2)";
    let give_back = "UPDATE periods SET tasks = tasks - 1 WHERE until = ? AND account = ?";
    for Account { name, until, .. } in accounts {
        if sql.execute(delete, params![name, task.as_str()])? > 0 {
            sql.execute(give_back, params![until, name])?;
        }
    }
    Ok(0)
}

#[async_trait]
impl Ledger for FolderStore {
    async fn spent(
        &self,
        account: &str,
        until: i64,
        ahead: Vec<TaskId>,
    ) -> Result<Spent, StoreError> {
        let account = account.to_owned();
        self.read(move |sql| spent(sql, &account, until, &ahead)).await
    }

    async fn charge(&self, task: &TaskId, accounts: &[Account]) -> Result<bool, StoreError> {
        let (task, accounts) = (task.clone(), accounts.to_vec());
        Ok(self.writer.write(move |sql| charge(sql, &task, &accounts)).await? > 0)
    }

    async fn refund(&self, task: &TaskId, accounts: &[Account]) -> Result<(), StoreError> {
        let (task, accounts) = (task.clone(), accounts.to_vec());
        self.writer.write(move |sql| refund(sql, &task, &accounts)).await.map(drop)
    }

    async fn sweep(&self, before: i64) -> Result<(), StoreError> {
        // A node with no budgets is spared the commit.
        let any = "SELECT EXISTS (SELECT 1 FROM charges) OR EXISTS (SELECT 1 FROM periods WHERE until < ?)";
        if !self.read(move |sql| sql.query_row(any, [before], |row| row.get::<_, bool>(0))).await? {
            return Ok(());
        }
        let sweep = move |sql: &Connection| {
            sql.execute(
                &format!("DELETE FROM charges WHERE NOT {}", counts()),
                [unstored_since()],
            )?;
            sql.execute("DELETE FROM periods WHERE until < ?", [before])
        };
        self.writer.write(sweep).await.map(drop)
    }
}
