//! Deletes ended tasks. They end roughly as they began, so each statement takes a run of rows.

use std::collections::BTreeMap;

use rusqlite::{Connection, params};

use crate::stage::ENDED;

/// Each takes the first and the last number of a run.
const DELETES: [&str; 4] = [
    "DELETE FROM events WHERE place >= ? << 24 AND place < (? + 1) << 24",
    "DELETE FROM proposals WHERE number BETWEEN ? AND ?",
    "DELETE FROM pushes WHERE task IN (SELECT id FROM tasks WHERE number BETWEEN ? AND ?)",
    "DELETE FROM tasks WHERE number BETWEEN ? AND ?",
];

/// Deletes up to `limit` tasks that ended before `cutoff`, with all that is theirs.
pub(super) fn tasks(sql: &Connection, cutoff: i64, limit: i64) -> rusqlite::Result<usize> {
    let mut numbers = Vec::<i64>::new();
    let mut totals = BTreeMap::<(String, String, u8, String), u32>::new();
    let mut select = sql.prepare_cached(
        "SELECT number, owner, agent, state, holder FROM tasks WHERE stage = ? AND stage_at <= ? LIMIT ?",
    )?;
    let mut rows = select.query(params![ENDED, cutoff, limit])?;
    while let Some(row) = rows.next()? {
        numbers.push(row.get(0)?);
        *totals.entry((row.get(1)?, row.get(2)?, row.get(3)?, row.get(4)?)).or_default() += 1;
    }
    numbers.sort_unstable();
    for delete in DELETES {
        let mut delete = sql.prepare_cached(delete)?;
        for run in numbers.chunk_by(|number, next| number + 1 == *next) {
            delete.execute([run.first(), run.last()])?;
        }
    }
    for ((owner, agent, state, holder), count) in totals {
        sql.prepare_cached(
            "UPDATE totals SET tasks = tasks - ? WHERE (owner, agent, state, holder) = (?, ?, ?, ?)",
        )?
        .execute(params![count, owner, agent, state, holder])?;
    }
    sql.prepare_cached("DELETE FROM totals WHERE tasks = 0")?.execute([])?;
    Ok(numbers.len())
}
