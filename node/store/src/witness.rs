//! What other nodes have asked this one to remember of their keys and conversations.

use a2a_mesh_proto::wire::HoldsReply;
use rusqlite::{Connection, OptionalExtension, params};

pub(super) fn put(
    sql: &Connection,
    owner: &str,
    subject: &str,
    held: &HoldsReply,
    now: i64,
) -> rusqlite::Result<usize> {
    sql.prepare_cached("INSERT OR REPLACE INTO witnessed VALUES (?, ?, ?, ?, ?, ?)")?
        .execute(params![owner, subject, held.task_id, held.agent, &held.worker[..], now])
}

pub(super) fn get(
    sql: &Connection,
    owner: &str,
    subject: &str,
) -> rusqlite::Result<Option<HoldsReply>> {
    sql.prepare_cached("SELECT task, agent, worker FROM witnessed WHERE owner = ? AND subject = ?")?
        .query_row([owner, subject], |row| {
            Ok(HoldsReply {
                task_id: row.get(0)?,
                agent: row.get(1)?,
                worker: row.get::<_, Vec<u8>>(2)?.into(),
            })
        })
        .optional()
}

pub(super) fn purge(sql: &Connection, cutoff: i64) -> rusqlite::Result<usize> {
    sql.prepare_cached("DELETE FROM witnessed WHERE stored_at <= ?")?.execute([cutoff])
}
