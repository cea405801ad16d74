//! Tasks' rows, and the totals that must change with them.

use std::sync::LazyLock;

use a2a_mesh_actors::store::{Fence, Head, Record, View};
use a2a_mesh_proto::json;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::events::{Log, OF_TASK};
use super::{count_at, damaged, json_at, proposals};
use crate::headers::Seal;
use crate::stage::{self, ENDED};

/// The column `holder` of another node's task. For this node's own, it is the worker's short id.
pub(super) const COPY: &str = "copy";

/// A task's row, as far as a write needs it.
#[derive(Clone, Copy)]
pub(super) struct Located {
    pub(super) log: Log,
    pub(super) has_pushes: bool,
    has_proposal: bool,
    /// The columns `stage` and `stage_at`.
    stage: (u8, i64),
    term: u32,
    /// The sequence of its last event.
    latest: u64,
}

static LOCATE: LazyLock<String> = LazyLock::new(|| {
    format!(
        "SELECT number, EXISTS (SELECT 1 FROM pushes WHERE task = ?1),
         EXISTS (SELECT 1 FROM proposals WHERE number = tasks.number), stage, stage_at, term,
         ifnull((SELECT max(place) FROM events WHERE {OF_TASK}) - (number << 24), 0)
         FROM tasks WHERE id = ?1"
    )
});

pub(super) fn locate(sql: &Connection, id: &str) -> rusqlite::Result<Option<Located>> {
    let located = |row: &Row| {
        Ok(Located {
            log: Log(row.get(0)?),
            has_pushes: row.get(1)?,
            has_proposal: row.get(2)?,
            stage: (row.get(3)?, row.get(4)?),
            term: row.get(5)?,
            latest: count_at(row, 6)?,
        })
    };
    sql.prepare_cached(&LOCATE)?.query_row([id], located).optional()
}

/// Whether a write with `fence` may go on. If so, its term is the task's from now on.
pub(super) fn pass(
    sql: &Connection,
    stored: Option<Located>,
    fence: Fence,
) -> rusqlite::Result<bool> {
    let Some(Located { log, term, latest, .. }) = stored else { return Ok(fence.sequence == 0) };
    if fence.term < term || fence.sequence != latest {
        return Ok(false);
    } else if fence.term > term {
        sql.prepare_cached("UPDATE tasks SET term = ? WHERE number = ?")?
            .execute(params![fence.term, log.0])?;
    }
    Ok(true)
}

/// The task's log, its record, and its view as far as that is stored.
pub(super) fn get(
    sql: &Connection,
    id: &str,
    seal: &Seal,
) -> rusqlite::Result<Option<(Log, Record, View)>> {
    let read = |row: &Row| {
        let mut record: Record = json_at(row, 1)?;
        if let Some(sealed) = row.get_ref(3)?.as_blob_or_null()? {
            record.headers = seal.open(sealed).map_err(|error| damaged(3, error))?;
        }
        record.term = row.get(4)?;
        let has_outline = row.get_ref(2)?.as_str_or_null()?.is_some();
        let view = if has_outline { json_at(row, 2)? } else { View::new(&record) };
        Ok((Log(row.get(0)?), record, view))
    };
    sql.prepare_cached("SELECT number, record, outline, headers, term FROM tasks WHERE id = ?")?
        .query_row([id], read)
        .optional()
}

/// A head, with what takes time to make of it.
pub(super) struct Encoded {
    head: Head,
    record: String,
    outline: Option<String>,
    headers: Option<Vec<u8>>,
}

impl Encoded {
    pub(super) fn new(head: Head, seal: &Seal) -> Self {
        let record = json::encode(&head.record);
        let outline = head.outline.as_ref().map(json::encode);
        Self { record, outline, headers: seal.close(&head.record.headers), head }
    }
}

/// `stored` is what [`locate`] gave.
pub(super) fn put(
    sql: &Connection,
    stored: Option<Located>,
    term: u32,
    Encoded { head, record, outline, headers }: &Encoded,
) -> rusqlite::Result<Log> {
    let (stage, at) = stage::columns(head.stage);
    let Record { id, owner, agent, context_id, key, .. } = &head.record;
    let owner = if head.is_void { "" } else { owner };
    let worker = head.record.worker.map(|node| node.short()).unwrap_or_default();
    let holder = if head.is_copy { COPY } else { &worker };
    let state = head.state as u8;
    let updated = head.updated.as_millisecond();
    let log = if let Some(Located { log, has_proposal, stage: before, .. }) = stored {
        if before.0 == ENDED {
            uncount(sql, log)?;
        }
        if has_proposal && !head.is_copy && head.record.proposal.is_none() {
            proposals::delete(sql, log)?;
        }
        // SQLite writes an index again whenever one of its columns is set, even to the same value.
        let update = if before == (stage, at) {
            "UPDATE tasks SET owner = ?1, holder = ?2, state = ?3, updated = ?4, record = ?7, outline = ?8,
             headers = ?9 WHERE number = ?10"
        } else {
            "UPDATE tasks SET owner = ?1, holder = ?2, state = ?3, updated = ?4, record = ?7, outline = ?8,
             headers = ?9, stage = ?5, stage_at = ?6 WHERE number = ?10"
        };
        sql.prepare_cached(update)?.execute(params![
            owner, holder, state, updated, stage, at, record, outline, headers, log.0
        ])?;
        log
    } else {
        let context_id = (!head.record.has_minted_context()).then_some(context_id);
        let id = id.as_str();
        let key = key.as_deref().map(key_number);
        let row = params![
            id, owner, agent, context_id, key, holder, state, updated, stage, at, record, outline,
            headers, term
        ];
        Log(sql
            .prepare_cached(
                "INSERT INTO tasks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            )?
            .insert(row)?)
    };
    if stage == ENDED {
        sql.prepare_cached(
            "INSERT INTO totals VALUES (?, ?, ?, ?, 1) ON CONFLICT DO UPDATE SET tasks = tasks + 1",
        )?
        .execute(params![owner, agent, state, holder])?;
    }
    Ok(log)
}

fn uncount(sql: &Connection, log: Log) -> rusqlite::Result<usize> {
    sql.prepare_cached(
        "UPDATE totals SET tasks = tasks - 1 WHERE (owner, agent, state, holder) =
         (SELECT owner, agent, state, holder FROM tasks WHERE number = ?)",
    )?
    .execute([log.0])
}

/// The index of keys is written at random, so it is kept small. The record has the whole key.
pub(super) fn key_number(key: &str) -> i64 {
    key.get(..11).and_then(|start| i64::from_str_radix(start, 16).ok()).unwrap_or_default()
}
