//! The store, on SQLite: one group-committing [`writer`] and a few readers.

mod events;
mod heads;
mod invites;
mod listing;
mod members;
mod names;
mod outbox;
mod recent;
mod schema;
mod tasks;
mod witness;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use a2a_mesh_actors::store::StoreError;
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, Row};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, Semaphore};

pub(crate) use self::invites::StoredInvite;
pub(crate) use self::recent::{Stored, Summary};
use self::writer::Writer;

const MAX_READERS: usize = 4;

pub(crate) struct Sqlite {
    path: PathBuf,
    writer: Writer,
    idle_readers: Arc<Mutex<Vec<Connection>>>,
    reading: Arc<Semaphore>,
    push_due: Notify,
}

impl Sqlite {
    pub(crate) fn open(path: &Path) -> Result<Self, StoreError> {
        let mut connection = schema::connect(path).map_err(failure)?;
        schema::migrate(&mut connection)?;
        Ok(Self {
            path: path.into(),
            writer: Writer::start(connection)?,
            idle_readers: Arc::default(),
            reading: Arc::new(Semaphore::new(MAX_READERS)),
            push_due: Notify::new(),
        })
    }

    /// Copies one moment of the store at `path`, which a node may be using, to the empty file `copy`.
    pub(crate) fn copy(path: &Path, copy: &Path) -> Result<(), StoreError> {
        let connection = schema::connect(path).map_err(failure)?;
        connection.execute("VACUUM INTO ?", [copy.to_string_lossy()]).map(drop).map_err(failure)
    }

    /// Moves the log into the main file, so that a stopped node's store is that one file.
    pub(crate) async fn checkpoint(&self) {
        let path = self.path.clone();
        let checkpoint =
            move || schema::connect(&path)?.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        if let Ok(Err(error)) = tokio::task::spawn_blocking(checkpoint).await {
            tracing::warn!(%error, "cannot checkpoint the store; keep its -wal file with it");
        }
    }

    /// Runs `query` on one snapshot of the store, off the async threads.
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let permit = self.reading.clone().acquire_owned().await;
        let (idle, path) = (self.idle_readers.clone(), self.path.clone());
        let read = tokio::task::spawn_blocking(move || {
            let reused = idle.lock().pop();
            let mut connection = reused.map_or_else(|| schema::connect(&path), Ok)?;
            let result = connection.transaction().and_then(|snapshot| query(&snapshot));
            idle.lock().push(connection);
            drop(permit);
            result
        });
        read.await.map_err(|error| StoreError::Failed(error.to_string()))?.map_err(failure)
    }
}

fn failure(error: rusqlite::Error) -> StoreError {
    match (error.sqlite_error_code(), &error) {
        (Some(ErrorCode::DiskFull), _) => StoreError::Full,
        (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _)
        | (_, rusqlite::Error::FromSqlConversionFailure(..)) => {
            StoreError::Damaged(error.to_string())
        }
        _ => StoreError::Failed(error.to_string()),
    }
}

fn damaged(
    column: usize,
    error: impl std::error::Error + Send + Sync + 'static,
) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
}

fn json_at<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| damaged(column, error))
}

fn time_at(row: &Row, column: usize) -> rusqlite::Result<Timestamp> {
    Timestamp::from_millisecond(row.get(column)?).map_err(|error| damaged(column, error))
}

/// SQLite's integers are signed. No count or sequence number comes near the difference.
fn int(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn count_at(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get::<_, i64>(column).map(i64::unsigned_abs)
}
