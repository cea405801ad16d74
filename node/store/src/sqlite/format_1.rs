//! The part of the step from format 1 that SQL cannot do.

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{Content, Entry, Phase, Proposal, Record, Share, Subject};
use a2a_mesh_common::screen::TRACEPARENT;
use a2a_mesh_proto::event::Update;
use a2a_mesh_proto::{NodeId, TaskId, json};
use rusqlite::{Connection, OptionalExtension, params};

use super::events::{Log, OF_TASK};
use super::heads::COPY;
use super::{entries, json_at, proposals};
use crate::headers::{Headers, Seal};
use crate::stage::ENDED;

/// `node` is the one whose store this is.
pub(super) fn convert_tasks(sql: &Connection, node: NodeId) -> rusqlite::Result<()> {
    let now = clock::now().as_millisecond();
    let mut select = sql.prepare("SELECT number, record, owner FROM tasks NOT INDEXED")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        // Damage to one task must not keep the others from opening. It shows when the task is read.
        let Ok(record) = json_at::<Record>(row, 1) else { continue };
        let log = Log(row.get(0)?);
        if !row.get_ref(2)?.as_str()?.is_empty() {
            entries_of(&record).try_for_each(|it| entries::add(sql, &it, true, now))?;
        }
        if record.home != node {
            sql.prepare_cached("UPDATE tasks SET holder = ? WHERE number = ?")?
                .execute(params![COPY, log.0])?;
        } else if record.turn > 1
            && record.worker != Some(node)
            && matches!(record.phase, Phase::Queued | Phase::Handed { confirmed: false })
        {
            propose_last_turn(sql, log, record)?;
        }
    }
    convert_witnessed(sql, now)?;
    if sql.prepare("SELECT 1 FROM members")?.exists([])? {
        entries::set_share(sql, &Share { has_served: true, ..Share::default() })?;
    }
    sql.execute_batch(&format!(
        "DELETE FROM totals;
         INSERT INTO totals SELECT owner, agent, state, holder, count(*) FROM tasks WHERE stage = {ENDED}
         GROUP BY owner, agent, state, holder"
    ))
}

/// An id of format 1 names no worker, so its task and its conversation need an entry each.
fn entries_of(record: &Record) -> impl Iterator<Item = Entry> {
    let place = |subject, worker| Entry::place(subject, record, worker, version_of(&record.id));
    let conversation = Subject::conversation(&record.owner, &record.context_id);
    let conversation = record.worker.or(record.preferred).map(|worker| place(conversation, worker));
    let worker = record.worker.filter(|worker| *worker != record.home);
    let pointer = worker.map(|worker| place(Subject::task(&record.id), worker));
    [Entry::claim(record), conversation, pointer].into_iter().flatten()
}

fn version_of(task: &TaskId) -> u64 {
    task.minted_at().map_or(1, |it| it.as_millisecond().unsigned_abs().max(1))
}

/// In format 1 a home wrote an answer into its own log, before the worker had it.
fn propose_last_turn(sql: &Connection, log: Log, mut record: Record) -> rusqlite::Result<()> {
    let select = format!(
        r#"SELECT place, body FROM tasks CROSS JOIN events ON {OF_TASK}
           WHERE number = ? AND substr(body, 1, 7) = '{{"turn"' ORDER BY place DESC"#
    );
    let last =
        sql.query_row(&select, [log.0], |row| Ok((row.get::<_, i64>(0)?, json_at(row, 1).ok())));
    let Some((place, Some(Update::Turn(turn)))) = last.optional()? else { return Ok(()) };
    record.turn -= 1;
    record.phase = Phase::Handed { confirmed: true };
    record.proposal = Some(Proposal::of(&turn));
    proposals::put(sql, log, &json::encode(&turn))?;
    sql.execute(
        "UPDATE tasks SET record = ? WHERE number = ?",
        params![json::encode(&record), log.0],
    )?;
    sql.execute("DELETE FROM events WHERE place >= ? AND place < (? + 1) << 24", [place, log.0])?;
    sql.execute(
        "UPDATE pushes SET cursor = min(cursor, ?1), due_at = iif(cursor < ?1, due_at, NULL) WHERE task = ?2",
        params![super::int(log.latest(sql)?), record.id.as_str()],
    )
    .map(drop)
}

/// Format 1 had a second core node remember each key, and some conversations.
fn convert_witnessed(sql: &Connection, now: i64) -> rusqlite::Result<()> {
    let mut select = sql.prepare("SELECT owner, subject, task, agent, worker FROM witnessed")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let owner = row.get_ref(0)?.as_str()?;
        let task = TaskId::from(row.get_ref(2)?.as_str()?);
        let worker = NodeId::from_slice(row.get_ref(4)?.as_blob()?);
        let (subject, worker, version) = match row.get_ref(1)?.as_str()?.split_once(' ') {
            Some(("key", key)) => (Subject::key(owner, key), None, 0),
            Some((_, id)) => (Subject::conversation(owner, id), worker, version_of(&task)),
            None => continue,
        };
        let entry = Entry {
            subject,
            task,
            agent: row.get(3)?,
            worker,
            version,
            content: Content::default(),
        };
        entries::add(sql, &entry, true, now)?;
    }
    drop(rows);
    drop(select);
    sql.execute_batch("DROP TABLE witnessed")
}

/// Format 1 has forwarded headers in each turn's event. A task that has not ended keeps those of its last.
pub(super) fn seal_headers(seal: &Seal, sql: &Connection) -> rusqlite::Result<()> {
    let mut select = sql.prepare(
        r#"SELECT place, body -> '$.turn.headers' FROM events WHERE substr(body, 1, 7) = '{"turn"'
           AND json_valid(body) AND body -> '$.turn.headers' IS NOT NULL ORDER BY place"#,
    )?;
    for turn in
        select.query_map([], |row| Ok((row.get::<_, i64>(0)?, json_at::<Headers>(row, 1)?)))?
    {
        let (place, headers) = turn?;
        let (kept, secret): (Headers, Headers) =
            headers.into_iter().partition(|(name, _)| name == TRACEPARENT);
        if secret.is_empty() {
            continue;
        }
        sql.prepare_cached(
            "UPDATE events SET body = json_set(body, '$.turn.headers', json(?)) WHERE place = ?",
        )?
        .execute(params![json::encode(&kept), place])?;
        sql.prepare_cached("UPDATE tasks SET headers = ? WHERE number = ? >> 24 AND stage != ?")?
            .execute(params![seal.close(&secret), place, ENDED])?;
    }
    Ok(())
}
