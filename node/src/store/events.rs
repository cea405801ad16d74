//! Tasks' logs. A task's events lie side by side in the table, in order.

use a2a_mesh_proto::event::{Event, EventId};
use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::{count_at, json_at, time_at};

/// Where a batch of events ends, so that a reader who is far behind holds little at once.
pub(super) const BATCH_BYTES: usize = 256 * 1024;
/// Five times what fits in a task of the largest size.
const MAX_SEQUENCE: u64 = (1 << 24) - 1;

/// For a query of `tasks`: the condition that an event is the task's.
pub(super) const OF_TASK: &str = "place BETWEEN number << 24 AND ((number + 1) << 24) - 1";

/// A task's row, which is how its log is found.
#[derive(Clone, Copy)]
pub(super) struct Log(pub(super) i64);

impl Log {
    fn place(self, sequence: u64) -> i64 {
        self.0 << 24 | sequence.min(MAX_SEQUENCE) as i64
    }

    pub(super) fn append(
        self,
        sql: &Connection,
        events: &[(EventId, String)],
        now: i64,
    ) -> rusqlite::Result<()> {
        let mut insert = sql.prepare_cached("INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?)")?;
        for (EventId { epoch, sequence }, body) in events {
            if *sequence > MAX_SEQUENCE {
                return Err(rusqlite::Error::ToSqlConversionFailure("too many events".into()));
            }
            insert.execute(params![self.place(*sequence), epoch, now, body])?;
        }
        Ok(())
    }

    pub(super) fn clear(self, sql: &Connection) -> rusqlite::Result<usize> {
        sql.prepare_cached("DELETE FROM events WHERE place BETWEEN ? AND ?")?
            .execute([self.place(0), self.place(MAX_SEQUENCE)])
    }

    /// The sequence of the last event.
    pub(super) fn latest(self, sql: &Connection) -> rusqlite::Result<u64> {
        sql.prepare_cached(
            "SELECT ifnull(max(place) - ?1, 0) FROM events WHERE place BETWEEN ?1 AND ?2",
        )?
        .query_row([self.place(0), self.place(MAX_SEQUENCE)], |row| count_at(row, 0))
    }

    /// The events after `sequence`, until they pass `max_bytes`, each with when it was stored.
    pub(super) fn after(
        self,
        sql: &Connection,
        sequence: u64,
        max_bytes: usize,
    ) -> rusqlite::Result<Vec<(Timestamp, Event)>> {
        let mut select = sql.prepare_cached(
            "SELECT epoch, place, body, stored_at FROM events WHERE place > ? AND place <= ? ORDER BY place",
        )?;
        let mut rows = select.query([self.place(sequence), self.place(MAX_SEQUENCE)])?;
        let (mut events, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next()?.filter(|_| bytes < max_bytes) {
            let id = EventId { epoch: row.get(0)?, sequence: count_at(row, 1)? & MAX_SEQUENCE };
            let event = Event { id, update: json_at(row, 2)? };
            bytes += event.update.size();
            events.push((time_at(row, 3)?, event));
        }
        Ok(events)
    }
}
