//! The entries that say where keys, conversations and tasks are.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{Content, Entries, Entry, Share, Store, StoreError, Subject};
use a2a_mesh_proto::{NodeId, TaskId, json};
use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::{FolderStore, count_at, int, json_at};

const COLUMNS: &str = "subject, agent, task, worker, version, target, digest";
const IS_IT: &str = "subject = ? AND agent = ? AND task = ? AND version = ?";

pub(super) fn add(
    sql: &Connection,
    entry: &Entry,
    is_unsent: bool,
    now: i64,
) -> rusqlite::Result<()> {
    let Entry { subject, task, agent, worker, version, content } = entry;
    let subject = subject.to_bytes();
    let version = int(*version);
    if version > 0 {
        let stored: Option<i64> = sql
            .prepare_cached("SELECT version FROM entries WHERE subject = ? AND agent = ?")?
            .query_row(params![subject, agent], |row| row.get(0))
            .optional()?;
        if stored > Some(version) {
            return Ok(());
        } else if stored.is_some_and(|it| it < version) {
            sql.prepare_cached("DELETE FROM entries WHERE subject = ? AND agent = ?")?
                .execute(params![subject, agent])?;
        }
    }
    sql.prepare_cached("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
            subject,
            agent,
            task.as_str(),
            worker.map(|it| it.0),
            version,
            content.target,
            content.digest,
            now,
            is_unsent
        ])
        .map(drop)
}

pub(super) fn share(sql: &Connection) -> rusqlite::Result<Share> {
    let stored = sql.query_row("SELECT state FROM share", [], |row| json_at(row, 0)).optional()?;
    Ok(stored.unwrap_or_default())
}

pub(super) fn set_share(sql: &Connection, share: &Share) -> rusqlite::Result<usize> {
    sql.execute("INSERT OR REPLACE INTO share (rowid, state) VALUES (1, ?)", [json::encode(share)])
}

#[async_trait]
impl Entries for FolderStore {
    async fn claim(&self, claim: Entry, void: Vec<TaskId>) -> Result<Vec<Entry>, StoreError> {
        loop {
            let (own, deleted) = (claim.clone(), void.clone());
            if self.writer.write(move |sql| try_claim(sql, &own, &deleted).map(usize::from)).await?
                > 0
            {
                return Ok(vec![claim]);
            }
            // The rival may have gone since, and a reply without one would say that the claim is stored.
            let found = self.entries(claim.subject).await?;
            if found.iter().any(|it| !void.contains(&it.task)) {
                return Ok(found);
            }
        }
    }

    async fn add_entries(&self, entries: Vec<Entry>) -> Result<(), StoreError> {
        let now = clock::now().as_millisecond();
        let add_all =
            move |sql: &Connection| entries.iter().try_for_each(|it| add(sql, it, false, now));
        self.writer.write(move |sql| add_all(sql).map(|()| 0)).await.map(drop)
    }

    async fn entries_between(
        &self,
        after: Subject,
        until: Subject,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let page = "WHERE subject > ?1 AND subject <= ifnull(
            (SELECT subject FROM entries WHERE subject > ?1 AND subject <= ?2 ORDER BY subject LIMIT 1 OFFSET ?3 - 1),
            ?2) ORDER BY subject";
        self.read(move |sql| {
            select(sql, page, params![after.to_bytes(), until.to_bytes(), int(limit)])
        })
        .await
    }

    async fn unsent(&self, after: Subject, limit: usize) -> Result<Vec<Entry>, StoreError> {
        let page =
            "INDEXED BY entries_unsent WHERE unsent AND subject > ? ORDER BY subject LIMIT ?";
        self.read(move |sql| select(sql, page, params![after.to_bytes(), int(limit)])).await
    }

    async fn mark_sent(&self, entries: Vec<Entry>) -> Result<(), StoreError> {
        self.writer
            .write(move |sql| change(sql, "UPDATE entries SET unsent = 0", &entries))
            .await
            .map(drop)
    }

    async fn old_claims(&self, cutoff: Timestamp, limit: usize) -> Result<Vec<Entry>, StoreError> {
        self.read(move |sql| old(sql, true, cutoff, limit)).await
    }

    async fn review_claims(&self, delete: Vec<Entry>, renew: Vec<Entry>) -> Result<(), StoreError> {
        let now = clock::now().as_millisecond();
        let review = move |sql: &Connection| {
            change(sql, "DELETE FROM entries", &delete)?;
            let mut update = sql.prepare_cached(
                "UPDATE entries SET stored_at = ? WHERE subject = ? AND task = ?",
            )?;
            renew
                .iter()
                .map(|it| update.execute(params![now, it.subject.to_bytes(), it.task.as_str()]))
                .sum()
        };
        self.writer.write(review).await.map(drop)
    }

    async fn share(&self) -> Result<Share, StoreError> {
        self.read(share).await
    }

    async fn set_share(&self, share: Share) -> Result<(), StoreError> {
        self.writer.write(move |sql| set_share(sql, &share)).await.map(drop)
    }
}

/// Returns whether `claim` is now the subject's only entry.
fn try_claim(sql: &Connection, claim: &Entry, void: &[TaskId]) -> rusqlite::Result<bool> {
    let subject = claim.subject.to_bytes();
    for task in void {
        sql.prepare_cached("DELETE FROM entries WHERE subject = ? AND task = ?")?
            .execute(params![subject, task.as_str()])?;
    }
    let has_rival = sql
        .prepare_cached("SELECT 1 FROM entries WHERE subject = ? AND task != ?")?
        .exists(params![subject, claim.task.as_str()])?;
    if !has_rival {
        add(sql, claim, false, clock::now().as_millisecond())?;
    }
    Ok(!has_rival)
}

pub(super) fn of(sql: &Connection, subject: Subject) -> rusqlite::Result<Vec<Entry>> {
    select(sql, "WHERE subject = ?", [subject.to_bytes()])
}

pub(super) fn forget_places(
    sql: &Connection,
    cutoff: Timestamp,
    limit: usize,
) -> rusqlite::Result<usize> {
    change(sql, "DELETE FROM entries", &old(sql, false, cutoff, limit)?)
}

fn old(
    sql: &Connection,
    are_claims: bool,
    cutoff: Timestamp,
    limit: usize,
) -> rusqlite::Result<Vec<Entry>> {
    let old = "INDEXED BY entries_by_age WHERE (version = 0) = ? AND stored_at < ? LIMIT ?";
    select(sql, old, params![are_claims, cutoff.as_millisecond(), int(limit)])
}

/// Runs `statement` on each of `entries` that is still stored.
fn change(sql: &Connection, statement: &str, entries: &[Entry]) -> rusqlite::Result<usize> {
    let mut change = sql.prepare_cached(&format!("{statement} WHERE {IS_IT}"))?;
    let run = |it: &Entry| {
        change.execute(params![it.subject.to_bytes(), it.agent, it.task.as_str(), int(it.version)])
    };
    entries.iter().map(run).sum()
}

pub(super) fn select(
    sql: &Connection,
    which: &str,
    params: impl Params,
) -> rusqlite::Result<Vec<Entry>> {
    let entry = |row: &Row| {
        Ok(Entry {
            subject: Subject(u128::from_be_bytes(row.get(0)?)),
            agent: row.get(1)?,
            task: row.get_ref(2)?.as_str()?.into(),
            worker: row.get::<_, Option<_>>(3)?.map(NodeId),
            version: count_at(row, 4)?,
            content: Content { target: row.get(5)?, digest: row.get(6)? },
        })
    };
    sql.prepare_cached(&format!("SELECT {COLUMNS} FROM entries {which}"))?
        .query_map(params, entry)?
        .collect()
}
