//! Keeps the steady clock's time, so that stored deadlines and ages mean the same after a restart.

use std::time::Duration;

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::StoreError;
use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, OptionalExtension};

use super::{FolderStore, int};

const WATCH_EVERY: Duration = Duration::from_secs(1);
/// If the time of day goes back while the node is down, this much time may be counted twice.
const SAVE_EVERY: SignedDuration = SignedDuration::from_secs(60);

pub(super) fn resume(sql: &Connection) -> rusqlite::Result<()> {
    let counter = |name: &str| {
        sql.query_row("SELECT value FROM counters WHERE name = ?", [name], |row| {
            row.get::<_, i64>(0)
        })
        .optional()
    };
    if let Some((reached, skew)) = counter("clock")?.zip(counter("skew")?) {
        clock::resume(
            Timestamp::from_millisecond(reached).unwrap_or_default(),
            SignedDuration::from_millis(skew),
        );
    }
    Ok(())
}

impl FolderStore {
    /// Saves the clock now and then, and after each step of the time of day, for ever.
    pub async fn watch_clock(self: std::sync::Arc<Self>) {
        let mut known = clock::skew();
        let mut saved = None;
        loop {
            let now = clock::now();
            let skew = clock::skew();
            if skew != known {
                let step = skew - std::mem::replace(&mut known, skew);
                tracing::warn!(
                    "the time of day has stepped by {step:#}; deadlines and ages go on as before"
                );
                saved = None;
            }
            if saved.is_none_or(|at| now.duration_since(at) >= SAVE_EVERY) {
                saved = self.save_clock().await.ok().map(|()| now);
            }
            tokio::time::sleep(WATCH_EVERY).await;
        }
    }

    pub(super) async fn save_clock(&self) -> Result<(), StoreError> {
        let values = [clock::now().as_millisecond(), int(clock::skew().as_millis())];
        let save = "INSERT OR REPLACE INTO counters VALUES ('clock', ?), ('skew', ?)";
        self.writer.write(move |sql| sql.execute(save, values)).await.map(drop)
    }
}
