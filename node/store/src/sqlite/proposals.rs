//! The answers that a home has stored beside their tasks' logs.

use a2a_mesh_proto::event::Turn;
use rusqlite::{Connection, OptionalExtension, params};

use super::events::Log;
use super::json_at;

pub(super) fn put(sql: &Connection, log: Log, turn: &str) -> rusqlite::Result<usize> {
    sql.prepare_cached("INSERT OR REPLACE INTO proposals VALUES (?, ?)")?
        .execute(params![log.0, turn])
}

pub(super) fn delete(sql: &Connection, log: Log) -> rusqlite::Result<usize> {
    sql.prepare_cached("DELETE FROM proposals WHERE number = ?")?.execute([log.0])
}

pub(super) fn get(sql: &Connection, id: &str) -> rusqlite::Result<Option<Turn>> {
    sql.prepare_cached("SELECT turn FROM tasks JOIN proposals USING (number) WHERE id = ?")?
        .query_row([id], |row| json_at(row, 0))
        .optional()
}
