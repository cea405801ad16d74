//! Gives disk space back, and keeps a little aside for when there is none: deleting needs room too.

use std::fs;
use std::path::{Path, PathBuf};

use a2a_mesh_common::data_dir::private_file;
use rusqlite::Connection;
use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::count_at;

/// More than the log holds between two checkpoints.
const RESERVE_BYTES: u64 = 6 << 20;
/// The pages that one step gives back. It may have to move as many, and they must fit in the reserve.
const STEP_PAGES: u64 = 128;

/// A file that only takes up room.
#[derive(Clone)]
pub(super) struct Reserve(PathBuf);

impl Reserve {
    pub(super) fn beside(store: &Path) -> Self {
        Self(store.with_file_name("reserve"))
    }

    /// If there is room.
    pub(super) fn fill(&self) {
        if let Ok(file) = private_file().open(&self.0) {
            let _ = fallocate(file, FallocateFlags::empty(), 0, RESERVE_BYTES);
        }
    }

    /// Lends `work` the reserve. No other write may come in between, or it would take the room.
    pub(super) fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        let _ = fs::remove_file(&self.0);
        let result = work();
        self.fill();
        result
    }
}

/// The size that the file will have once the log has been moved into it.
pub(super) fn size(sql: &Connection) -> rusqlite::Result<u64> {
    let number = |pragma| sql.prepare_cached(pragma)?.query_row([], |row| count_at(row, 0));
    Ok(number("PRAGMA page_count")? * number("PRAGMA page_size")?)
}

/// Whether the disk has room for a commit that takes the store from `before` bytes to `after`: in the
/// log, and then in the file. A log that cannot be moved never empties, and then nothing can be deleted.
pub(super) fn can_grow(sql: &Connection, before: u64, after: u64) -> bool {
    let has_room = |path| {
        let length = fs::metadata(path).ok()?.len();
        let disk = statvfs(path).ok()?;
        Some(after - before + after.saturating_sub(length) <= disk.f_bavail * disk.f_frsize)
    };
    after <= before || sql.path().and_then(has_room).unwrap_or(true)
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
