//! Finds a store that has lost its content. SQLite would take it for a new one, or read on until it
//! meets the hole.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use a2a_mesh_actors::store::StoreError;

use super::{failure, schema};

pub(super) fn check(path: &Path, is_thorough: bool) -> Result<(), StoreError> {
    let damaged = |how: &str| Err(StoreError::Damaged(how.into()));
    let unreadable = |error: std::io::Error| StoreError::Failed(error.to_string());
    if !path.try_exists().map_err(unreadable)? {
        return damaged("the file is missing");
    }
    // Before SQLite opens it, which would delete the log beside an empty file.
    let file = File::open(path).map_err(unreadable)?;
    let mut header = [0; 32];
    let length = file.metadata().map_err(unreadable)?.len();
    if file.read_exact_at(&mut header, 0).is_err() {
        return damaged("the file is empty");
    }
    drop(file);
    let connection = schema::connect(path).map_err(failure)?;
    if schema::version(&connection)? == 0 {
        return damaged("the file has no tables");
    }
    let [.., a, b, c, d] = header;
    let page_size: u32 =
        connection.pragma_query_value(None, "page_size", |row| row.get(0)).map_err(failure)?;
    // After a crash in a checkpoint the log has the missing pages, so only a full check can tell.
    if is_thorough || length < u64::from(u32::from_be_bytes([a, b, c, d])) * u64::from(page_size) {
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0)).map_err(failure)?;
        if verdict != "ok" {
            return damaged("the file is cut short or has broken pages");
        }
    }
    Ok(())
}
