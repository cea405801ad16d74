//! The store's format, and the steps that bring an older one up to date.

use std::path::Path;
use std::time::Duration;

use a2a_mesh_actors::store::StoreError;
use a2a_mesh_common::data_dir::node_of;
use ed25519_dalek::SigningKey;
use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::{failure, format_1};
use crate::headers::Seal;

/// Step `n` takes the store from version `n` to `n + 1`. Released steps never change.
const MIGRATIONS: &[&str] = &[include_str!("schema/1.sql"), include_str!("schema/2.sql")];

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(5))?;
    connection.set_prepared_statement_cache_capacity(64);
    // Otherwise a statement is compiled again whenever a value is bound to its LIMIT.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // FULL syncs the log at every commit, which is what an acknowledgement promises.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864",
    )?;
    Ok(connection)
}

pub(super) fn migrate(connection: &mut Connection, key: &SigningKey) -> Result<(), StoreError> {
    let found = version(connection)?;
    let Some(steps) = MIGRATIONS.get(found as usize..) else {
        let known = MIGRATIONS.len();
        let problem =
            format!("its format is {found} and this release reads up to {known}; upgrade a2a-mesh");
        return Err(StoreError::Failed(problem));
    };
    let mut apply = |(version, step): (u32, &&str)| {
        let transaction = connection.transaction()?;
        transaction.execute_batch(step)?;
        if version == 2 {
            format_1::seal_headers(&Seal::new(key), &transaction)?;
            format_1::convert_tasks(&transaction, node_of(key))?;
        }
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()
    };
    (found + 1..).zip(steps).try_for_each(&mut apply).map_err(failure)?;
    // The file can shrink only once it has been rewritten with this, which also wipes its free pages.
    let shrinks: bool =
        connection.pragma_query_value(None, "auto_vacuum", |row| row.get(0)).map_err(failure)?;
    let rewrite = "PRAGMA auto_vacuum = INCREMENTAL; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)";
    if !shrinks && let Err(error) = connection.execute_batch(rewrite) {
        tracing::warn!(%error, "cannot rewrite the store, which needs room for two more copies; its file will not shrink until a later start can");
    }
    Ok(())
}

pub(super) fn version(connection: &Connection) -> Result<u32, StoreError> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failure)
}
