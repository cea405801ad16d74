//! Tasks' logs. A task's events lie side by side in the table, in order.

use a2a_mesh_actors::store::{Page, Span, View};
use a2a_mesh_proto::event::{Event, EventId, Update};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, MAIN_DB, Row, params};

use super::{count_at, damaged, json_at, time_at};

/// Five times what fits in a task of the largest size.
const MAX_SEQUENCE: u64 = (1 << 24) - 1;

/// For a query of `tasks`: the condition that an event is the task's.
pub(super) const OF_TASK: &str = "place BETWEEN number << 24 AND ((number + 1) << 24) - 1";

/// The places after `?1` and up to `?2` of the events that are no chunks. The index `events_said`
/// leaves out the small ones among a task's first eight, so most tasks never write to it.
const SAID: &str = r#"
    SELECT place FROM events INDEXED BY events_said WHERE place > ?1 AND place <= ?2
    AND (place & 0xffffff > 8 OR length(CAST(body AS BLOB)) > 4096) AND substr(body, 1, 11) != '{"artifact"'
    UNION ALL
    SELECT place FROM events NOT INDEXED WHERE place > ?1 AND place <= min(?2, (?1 >> 24 << 24) + 8)
    AND iif(octet_length(body) > 4096, FALSE, substr(body, 1, 11) != '{"artifact"')"#;

/// An event's body, or NULL if it is over 256 KiB.
pub(super) const SMALL_BODY: &str = "iif(octet_length(body) > 262144, NULL, body)";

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
        events: &[Event],
        now: i64,
    ) -> rusqlite::Result<()> {
        let mut insert = sql.prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?)")?;
        for Event { id: EventId { epoch, sequence }, update } in events {
            if *sequence > MAX_SEQUENCE {
                return Err(rusqlite::Error::ToSqlConversionFailure("too many events".into()));
            }
            insert.execute(params![self.place(*sequence), epoch, now, update.json()])?;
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

    /// As many of the events after `sequence` as are stored in `max_bytes`.
    pub(super) fn after(
        self,
        sql: &Connection,
        sequence: u64,
        max_bytes: usize,
    ) -> rusqlite::Result<Page> {
        let mut select = sql.prepare_cached(&format!(
            "SELECT epoch, place, {SMALL_BODY}, stored_at, octet_length(body)
             FROM events WHERE place > ? AND place <= ? ORDER BY place"
        ))?;
        let mut rows = select.query([self.place(sequence), self.place(MAX_SEQUENCE)])?;
        let mut page = Page::default();
        let mut bytes_left = max_bytes;
        while let Some(row) = rows.next()? {
            let bytes = count_at(row, 4)? as usize;
            let Some(rest) = bytes_left.checked_sub(bytes) else {
                return Ok(Page { next_bytes: bytes, ..page });
            };
            bytes_left = rest;
            page.events.push((time_at(row, 3)?, event(sql, row)?));
        }
        Ok(page)
    }

    pub(super) fn replay(
        self,
        sql: &Connection,
        span: Span,
        view: &mut View,
    ) -> rusqlite::Result<()> {
        let fits = match (span.said, span.output) {
            (true, true) => "place > ?1 AND place <= ?2".into(),
            (true, false) => format!("place IN ({SAID})"),
            (false, _) => format!("place > ?1 AND place <= ?2 AND +place NOT IN ({SAID})"),
        };
        let mut select = sql.prepare_cached(&format!(
            "SELECT epoch, place, {SMALL_BODY} FROM events WHERE {fits} ORDER BY place"
        ))?;
        let mut rows = select.query([self.place(span.after), self.place(span.until)])?;
        while let Some(row) = rows.next()? {
            view.apply(&event(sql, row)?);
        }
        Ok(())
    }
}

fn event(sql: &Connection, row: &Row) -> rusqlite::Result<Event> {
    let id = EventId { epoch: row.get(0)?, sequence: count_at(row, 1)? & MAX_SEQUENCE };
    if row.get_ref(2)? != ValueRef::Null {
        return Ok(Event { id, update: json_at::<Update>(row, 2)?.into() });
    }
    // SQLite's own copy would come from the system's allocator, where each thread keeps what it frees.
    let stored = sql.blob_open(MAIN_DB, c"events", c"body", row.get(1)?, true)?;
    let mut body = vec![0; stored.len()];
    stored.read_at_exact(&mut body, 0)?;
    let update: Update = serde_json::from_slice(&body).map_err(|error| damaged(2, error))?;
    Ok(Event { id, update: update.into() })
}
