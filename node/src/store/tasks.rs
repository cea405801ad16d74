//! Tasks and their events.

use a2a_mesh_actors::store::{Head, Holder, Lookup, Query, Stage, Store, StoreError, Write};
use a2a_mesh_actors::task::Record;
use a2a_mesh_proto::event::{Event, EventId};
use a2a_mesh_proto::wire::HoldsReply;
use a2a_mesh_proto::{NodeId, TaskId, json};
use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Params, params, params_from_iter};

use super::{Sqlite, count_at, int, json_at, outbox, time_at, witness};

/// Where a batch of events ends, so that a reader who is far behind holds little at once.
const BATCH_BYTES: usize = 256 * 1024;

const ACTIVE: u8 = 0;
const INTERRUPTED: u8 = 1;
const ENDED: u8 = 2;

#[async_trait]
impl Store for Sqlite {
    async fn commit(
        &self,
        Write { id, head, events, replaces, push }: Write,
    ) -> Result<(), StoreError> {
        // Encoded here, so that the one writer spends its time on the disk.
        let head = head.map(|head| (json::encode(&head.record), head));
        let events: Vec<_> = events.iter().map(|it| (it.id, json::encode(&it.update))).collect();
        let now = Timestamp::now().as_millisecond();
        let pushes_due = self.writer.write(move |sql| {
            if let Some((record, head)) = &head {
                put_head(sql, head, record)?;
            }
            if replaces {
                sql.execute("DELETE FROM events WHERE task = ?", [id.as_str()])?;
            }
            let mut insert =
                sql.prepare_cached("INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?, ?)")?;
            for (EventId { epoch, sequence }, body) in &events {
                insert.execute(params![id.as_str(), int(*sequence), epoch, now, body])?;
            }
            outbox::on_commit(sql, &id, push.as_ref(), now)
        });
        if pushes_due.await? > 0 {
            self.push_due.notify_one();
        }
        Ok(())
    }

    async fn load(&self, id: &TaskId) -> Result<Option<(Record, Vec<Event>)>, StoreError> {
        let id = id.clone();
        self.read(move |sql| {
            let Some(record) = record(sql, id.as_str())? else { return Ok(None) };
            let events = events(sql, id.as_str(), 0, usize::MAX)?;
            Ok(Some((record, events.into_iter().map(|(_, event)| event).collect())))
        })
        .await
    }

    async fn events_after(&self, id: &TaskId, sequence: u64) -> Result<Vec<Event>, StoreError> {
        let id = id.clone();
        let events = self.read(move |sql| batch(sql, id.as_str(), sequence)).await?;
        Ok(events.into_iter().map(|(_, event)| event).collect())
    }

    async fn find(&self, owner: String, lookup: Lookup) -> Result<Option<Record>, StoreError> {
        let (select, values) = match lookup {
            Lookup::Key(key) => (
                "SELECT record FROM tasks INDEXED BY tasks_by_key WHERE key = ? AND owner = ? ORDER BY id",
                vec![key, owner],
            ),
            Lookup::Conversation { context_id, agents } => (
                "SELECT record FROM tasks INDEXED BY tasks_by_context
                 WHERE owner = ? AND context_id = ? AND agent IN (SELECT value FROM json_each(?))
                 AND coalesce(record ->> 'worker', record ->> 'preferred') IS NOT NULL
                 ORDER BY updated DESC, id DESC",
                vec![owner, context_id, json::encode(&agents)],
            ),
        };
        self.read(move |sql| {
            sql.prepare_cached(select)?
                .query_row(params_from_iter(values), |row| json_at(row, 0))
                .optional()
        })
        .await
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
        self.read(move |sql| list(sql, query)).await
    }

    async fn active(&self) -> Result<Vec<TaskId>, StoreError> {
        self.read(|sql| {
            ids(sql, "SELECT id FROM tasks WHERE stage = ? ORDER BY stage_at, id", [ACTIVE])
        })
        .await
    }

    async fn overdue(&self, now: Timestamp, limit: usize) -> Result<Vec<TaskId>, StoreError> {
        self.read(move |sql| in_stage(sql, INTERRUPTED, now, limit)).await
    }

    async fn interrupted_at(&self, workers: Vec<NodeId>) -> Result<Vec<TaskId>, StoreError> {
        let select =
            "SELECT id FROM tasks WHERE stage = ? AND holder IN (SELECT value FROM json_each(?))";
        self.read(move |sql| ids(sql, select, params![INTERRUPTED, short_ids(&workers)])).await
    }

    async fn purge(&self, cutoff: Timestamp, limit: usize) -> Result<usize, StoreError> {
        let deletions = [
            "DELETE FROM tasks WHERE id = ?",
            "DELETE FROM events WHERE task = ?",
            "DELETE FROM pushes WHERE task = ?",
        ];
        let purge = move |sql: &Connection| {
            witness::purge(sql, cutoff.as_millisecond())?;
            let old = in_stage(sql, ENDED, cutoff, limit)?;
            for (id, deletion) in old.iter().flat_map(|id| deletions.map(|it| (id, it))) {
                sql.prepare_cached(deletion)?.execute([id.as_str()])?;
            }
            Ok(old.len())
        };
        self.writer.write(purge).await
    }
}

fn put_head(sql: &Connection, head: &Head, record: &str) -> rusqlite::Result<usize> {
    let (stage, at) = match head.stage {
        Stage::Active => (ACTIVE, 0),
        Stage::Interrupted { deadline } => (INTERRUPTED, deadline.as_millisecond()),
        Stage::Ended { at } => (ENDED, at.as_millisecond()),
    };
    let Record { id, owner, agent, context_id, key, .. } = &head.record;
    let owner = if head.is_void { "" } else { owner };
    let holder = head.holder.map(|node| node.short()).unwrap_or_default();
    let (state, updated) = (head.state as u8, head.updated.as_millisecond());
    sql.prepare_cached("INSERT OR REPLACE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![
            id.as_str(),
            owner,
            agent,
            context_id,
            key,
            holder,
            state,
            updated,
            stage,
            at,
            record
        ])
}

pub(super) fn record(sql: &Connection, id: &str) -> rusqlite::Result<Option<Record>> {
    let mut select = sql.prepare_cached("SELECT record FROM tasks WHERE id = ?")?;
    select.query_row([id], |row| json_at(row, 0)).optional()
}

/// The next few events, each with the time when it was stored.
pub(super) fn batch(
    sql: &Connection,
    id: &str,
    after: u64,
) -> rusqlite::Result<Vec<(Timestamp, Event)>> {
    events(sql, id, after, BATCH_BYTES)
}

fn events(
    sql: &Connection,
    id: &str,
    after: u64,
    max_bytes: usize,
) -> rusqlite::Result<Vec<(Timestamp, Event)>> {
    let mut select = sql.prepare_cached(
        "SELECT epoch, sequence, body, stored_at FROM events WHERE task = ? AND sequence > ? ORDER BY sequence",
    )?;
    let mut rows = select.query(params![id, int(after)])?;
    let (mut events, mut bytes) = (Vec::new(), 0);
    while let Some(row) = rows.next()?.filter(|_| bytes < max_bytes) {
        let id = EventId { epoch: row.get(0)?, sequence: count_at(row, 1)? };
        let event = Event { id, update: json_at(row, 2)? };
        bytes += event.update.size();
        events.push((time_at(row, 3)?, event));
    }
    Ok(events)
}

fn in_stage(
    sql: &Connection,
    stage: u8,
    until: Timestamp,
    limit: usize,
) -> rusqlite::Result<Vec<TaskId>> {
    let select = "SELECT id FROM tasks WHERE stage = ? AND stage_at <= ? LIMIT ?";
    ids(sql, select, params![stage, until.as_millisecond(), int(limit)])
}

fn ids(sql: &Connection, select: &str, params: impl Params) -> rusqlite::Result<Vec<TaskId>> {
    sql.prepare_cached(select)?
        .query_map(params, |row| Ok(row.get_ref(0)?.as_str()?.into()))?
        .collect()
}

fn short_ids(nodes: &[NodeId]) -> String {
    json::encode(&nodes.iter().map(NodeId::short).collect::<Vec<_>>())
}

fn list(sql: &Connection, query: Query) -> rusqlite::Result<(Vec<(Timestamp, TaskId)>, u32)> {
    // Without statistics the planner could walk all of a caller's tasks to find one context's.
    let index = if query.context_id.is_some() { "tasks_by_context" } else { "tasks_by_owner" };
    // Rounded up, because stored times are whole milliseconds.
    let since = query.since.map(|it| int((it.as_nanosecond() + 999_999).div_euclid(1_000_000)));
    let filters: [(&str, Option<Value>); 6] = [
        match query.holder {
            Holder::Only(node) => ("holder = ?", Some(node.short().into())),
            Holder::Except(nodes) => (
                "holder NOT IN (SELECT value FROM json_each(?))",
                (!nodes.is_empty()).then(|| short_ids(&nodes).into()),
            ),
        },
        ("owner = ?", Some(query.owner.into())),
        ("context_id = ?", query.context_id.map(Into::into)),
        (
            "agent IN (SELECT value FROM json_each(?))",
            query.agents.map(|it| json::encode(&it).into()),
        ),
        ("state = ?", query.state.map(|state| (state as u8).into())),
        ("updated >= ?", since.map(Into::into)),
    ];
    let (clauses, mut values): (Vec<_>, Vec<_>) =
        filters.into_iter().filter_map(|(clause, value)| Some((clause, value?))).unzip();
    let from = format!("FROM tasks INDEXED BY {index} WHERE {}", clauses.join(" AND "));
    let mut count = sql.prepare_cached(&format!("SELECT count(*) {from}"))?;
    let total = count.query_row(params_from_iter(&values), |row| row.get(0))?;

    let (updated, id) = query.before.unwrap_or((Timestamp::MAX, "".into()));
    values.extend([
        updated.as_millisecond().into(),
        id.to_string().into(),
        int(query.limit).into(),
    ]);
    let mut select = sql.prepare_cached(&format!(
        "SELECT updated, id {from} AND (updated, id) < (?, ?) ORDER BY updated DESC, id DESC LIMIT ?"
    ))?;
    let page = select.query_map(params_from_iter(values), |row| {
        Ok((time_at(row, 0)?, row.get_ref(1)?.as_str()?.into()))
    })?;
    Ok((page.collect::<Result<_, _>>()?, total))
}
