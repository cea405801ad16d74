//! Gives disk space back, and keeps a little aside for when there is none: deleting needs room too.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use rusqlite::Connection;

use super::count_at;
use crate::data_dir::private_file;

const RESERVE_BYTES: usize = 2 << 20;
/// The pages that one step gives back. It may have to move as many, and they must fit in the reserve.
const STEP_PAGES: u64 = 128;

/// A file that only takes up room.
#[derive(Clone)]
pub(super) struct Reserve(PathBuf);

impl Reserve {
    pub(super) fn beside(store: &Path) -> Self {
        Self(store.with_file_name("reserve"))
    }

    /// As far as there is room.
    pub(super) fn fill(&self) {
        let Ok(mut file) = private_file().open(&self.0) else { return };
        let missing =
            RESERVE_BYTES.saturating_sub(file.metadata().map_or(0, |it| it.len() as usize));
        // Noise, since a file system may compress zeros away.
        let mut noise = vec![0u8; missing];
        rand::fill(&mut noise[..]);
        let _ = file.write_all(&noise);
    }

    /// Lends `work` the reserve. No other write may come in between, or it would take the room.
    pub(super) fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        let _ = fs::remove_file(&self.0);
        let result = work();
        self.fill();
        result
    }
}

/// The pages that hold nothing, and all pages.
pub(super) fn pages(sql: &Connection) -> rusqlite::Result<(u64, u64)> {
    let select = "SELECT * FROM pragma_freelist_count, pragma_page_count";
    sql.query_row(select, [], |row| Ok((count_at(row, 0)?, count_at(row, 1)?)))
}

/// Returns whether another step would give back more.
pub(super) fn shrink_step(sql: &Connection) -> rusqlite::Result<bool> {
    let (before, _) = pages(sql)?;
    let mut vacuum = sql.prepare(&format!("PRAGMA incremental_vacuum({STEP_PAGES})"))?;
    // It frees one page for each row that is asked for.
    vacuum.query_map([], |_| Ok(()))?.try_for_each(|row| row)?;
    let (after, _) = pages(sql)?;
    Ok(0 < after && after < before)
}

/// The file shrinks only when the log is moved into it.
pub(super) fn checkpoint(sql: &Connection) -> rusqlite::Result<()> {
    sql.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
}
