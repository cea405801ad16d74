//! Tasks and their events.

use a2a_mesh_actors::store::{Lookup, NameLookup, Names, Query, Store, StoreError, Write};
use a2a_mesh_actors::task::Record;
use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::wire::HoldsReply;
use a2a_mesh_proto::{NodeId, TaskId, json};
use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, params};

use super::events::BATCH_BYTES;
use super::heads::{self, ACTIVE, INTERRUPTED};
use super::listing::{self, short_ids};
use super::{Sqlite, int, json_at, names, outbox, witness};

#[async_trait]
impl Store for Sqlite {
    async fn commit(
        &self,
        Write { id, head, events, replaces, push, names }: Write,
    ) -> Result<(), StoreError> {
        // Encoded here, so that the one writer spends its time on the disk.
        let head = head.map(|head| (json::encode(&head.record), head));
        let events: Vec<_> = events.iter().map(|it| (it.id, json::encode(&it.update))).collect();
        let now = Timestamp::now().as_millisecond();
        let pushes_due = self.writer.write(move |sql| {
            let stored = heads::locate(sql, id.as_str())?;
            let log = match (&head, stored) {
                (Some((record, head)), _) => heads::put(sql, stored, head, record)?,
                (None, Some((log, _))) => log,
                // The sweep has been quicker than a new push config.
                (None, None) => return Ok(0),
            };
            if replaces {
                log.clear(sql)?;
            }
            log.append(sql, &events, now)?;
            if let Some(names) = &names {
                names::put(sql, names, now)?;
            }
            if stored.is_none() && push.is_none() {
                return Ok(0);
            }
            outbox::on_commit(sql, &id, log, push.as_ref(), now)
        });
        if pushes_due.await? > 0 {
            self.push_due.notify_one();
        }
        Ok(())
    }

    async fn load(&self, id: &TaskId) -> Result<Option<(Record, Vec<Event>)>, StoreError> {
        let id = id.clone();
        self.read(move |sql| {
            let Some((log, record)) = heads::get(sql, id.as_str())? else { return Ok(None) };
            let events = log.after(sql, 0, usize::MAX)?;
            Ok(Some((record, events.into_iter().map(|(_, event)| event).collect())))
        })
        .await
    }

    async fn events_after(&self, id: &TaskId, sequence: u64) -> Result<Vec<Event>, StoreError> {
        let id = id.clone();
        let events = self.read(move |sql| match heads::locate(sql, id.as_str())? {
            Some((log, _)) => log.after(sql, sequence, BATCH_BYTES),
            None => Ok(Vec::new()),
        });
        Ok(events.await?.into_iter().map(|(_, event)| event).collect())
    }

    async fn find(&self, owner: String, lookup: Lookup) -> Result<Option<Record>, StoreError> {
        match lookup {
            // Every send with a token asks, and only the writer has the index's pages at hand.
            Lookup::Key(key) => self.writer.read(move |sql| by_key(sql, &owner, &key)).await,
            Lookup::Conversation { context_id, agents } => {
                self.read(move |sql| by_context(sql, &owner, &context_id, &agents)).await
            }
        }
    }

    async fn names(&self, lookup: NameLookup) -> Result<Option<Names>, StoreError> {
        self.read(move |sql| names::get(sql, lookup)).await
    }

    async fn forget_names(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        self.writer.write(move |sql| names::purge(sql, cutoff.as_millisecond(), int(limit))).await
    }

    async fn witness(
        &self,
        owner: String,
        subject: String,
        held: HoldsReply,
    ) -> Result<(), StoreError> {
        let now = Timestamp::now().as_millisecond();
        self.writer
            .write(move |sql| witness::put(sql, &owner, &subject, &held, now))
            .await
            .map(drop)
    }

    async fn witnessed(
        &self,
        owner: String,
        subject: String,
    ) -> Result<Option<HoldsReply>, StoreError> {
        self.read(move |sql| witness::get(sql, &owner, &subject)).await
    }

    async fn list(&self, query: Query) -> Result<(Vec<(Timestamp, TaskId)>, u32), StoreError> {
        self.read(move |sql| listing::page(sql, query)).await
    }

    async fn active(&self) -> Result<Vec<TaskId>, StoreError> {
        self.read(|sql| {
            ids(sql, "SELECT id FROM tasks WHERE stage = ? ORDER BY stage_at, id", [ACTIVE])
        })
        .await
    }

    async fn overdue(&self, now: Timestamp, limit: usize) -> Result<Vec<TaskId>, StoreError> {
        let select = "SELECT id FROM tasks WHERE stage = ? AND stage_at <= ? LIMIT ?";
        self.read(move |sql| {
            ids(sql, select, params![INTERRUPTED, now.as_millisecond(), int(limit)])
        })
        .await
    }

    async fn interrupted_at(&self, workers: Vec<NodeId>) -> Result<Vec<TaskId>, StoreError> {
        let select =
            "SELECT id FROM tasks WHERE stage = ? AND holder IN (SELECT value FROM json_each(?))";
        self.read(move |sql| ids(sql, select, params![INTERRUPTED, short_ids(&workers)])).await
    }

    async fn purge(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        let purge = move |sql: &Connection| {
            witness::purge(sql, cutoff.as_millisecond())?;
            heads::purge(sql, cutoff.as_millisecond(), int(limit))
        };
        self.writer.write(purge).await
    }
}

fn by_key(sql: &Connection, owner: &str, key: &str) -> rusqlite::Result<Option<Record>> {
    sql.prepare_cached(
        "SELECT record FROM tasks INDEXED BY tasks_by_key WHERE key = ? AND owner = ? AND record ->> 'key' = ?",
    )?
    .query_row(params![heads::key_number(key), owner, key], |row| json_at(row, 0))
    .optional()
}

/// Looks at the task that the context was minted for only if no later one fits.
fn by_context(
    sql: &Connection,
    owner: &str,
    context_id: &str,
    agents: &[String],
) -> rusqlite::Result<Option<Record>> {
    let find = |from: &str, subject: &str| {
        sql.prepare_cached(&format!(
            "SELECT record FROM {from} AND owner = ? AND agent IN (SELECT value FROM json_each(?))
             AND coalesce(record ->> 'worker', record ->> 'preferred') IS NOT NULL
             ORDER BY updated DESC, id DESC"
        ))?
        .query_row([subject, owner, &json::encode(&agents)], |row| json_at(row, 0))
        .optional()
    };
    let later = find("tasks INDEXED BY tasks_by_context WHERE context_id = ?", context_id)?;
    match (later, Record::task_of_minted_context(context_id)) {
        (None, Some(first)) => find("tasks WHERE id = ? AND context_id IS NULL", first.as_str()),
        (later, _) => Ok(later),
    }
}

fn ids(sql: &Connection, select: &str, params: impl Params) -> rusqlite::Result<Vec<TaskId>> {
    sql.prepare_cached(select)?
        .query_map(params, |row| Ok(row.get_ref(0)?.as_str()?.into()))?
        .collect()
}
