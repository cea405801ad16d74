//! A node's own store, in SQLite: one group-committing `writer` and a few readers.

mod clock;
mod damage;
mod entries;
mod events;
mod export;
mod files;
mod format_1;
mod heads;
mod invites;
mod ledger;
mod listing;
mod members;
mod names;
mod outbox;
mod overview;
mod proposals;
mod purge;
mod schema;
mod space;
mod tasks;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::store::{AnyStore, StoreError};
use async_trait::async_trait;
use ed25519_dalek::SigningKey;
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::types::Type;
use rusqlite::{Connection, ErrorCode, Row};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, Semaphore};

pub(crate) use self::export::Export;
pub use self::files::{OpenError, STORE_FILE};
use self::space::Reserve;
use self::writer::Writer;
use crate::headers::Seal;
use crate::{NodeStore, int};

const MAX_READERS: usize = 4;
const PROBE_EVERY: Duration = Duration::from_millis(500);

/// The store in a data folder.
pub struct FolderStore {
    path: PathBuf,
    writer: Writer,
    seal: Seal,
    reserve: Reserve,
    idle_readers: Arc<Mutex<Vec<Connection>>>,
    reading: Arc<Semaphore>,
    push_due: Notify,
}

impl FolderStore {
    /// Also sets the steady clock to where the last run left it.
    fn connect(path: &Path, key: &SigningKey) -> Result<Self, StoreError> {
        let mut connection = schema::connect(path).map_err(failure)?;
        let seal = Seal::new(key);
        schema::migrate(&mut connection, key)?;
        clock::resume(&connection).map_err(failure)?;
        let reserve = Reserve::beside(path);
        reserve.fill();
        Ok(Self {
            seal,
            reserve,
            path: path.into(),
            writer: Writer::start(connection)?,
            idle_readers: Arc::default(),
            reading: Arc::new(Semaphore::new(MAX_READERS)),
            push_due: Notify::new(),
        })
    }

    /// Tries to write for as long as the store is failing, since a node that is not ready gets no sends.
    pub async fn retry_while_failing(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PROBE_EVERY).await;
            if self.is_failing() {
                self.writer.probe().await;
            }
        }
    }

    /// Runs `query` on one snapshot of the store, off the async threads.
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let permit = self.reading.clone().acquire_owned().await;
        let idle = self.idle_readers.clone();
        let path = self.path.clone();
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

#[async_trait]
impl NodeStore for FolderStore {
    fn for_service(self: Arc<Self>) -> AnyStore {
        AnyStore::Own(self)
    }

    fn is_dead(&self) -> bool {
        self.writer.is_dead()
    }

    fn is_failing(&self) -> bool {
        self.writer.is_failing()
    }

    async fn next_incarnation(&self) -> Result<u64, StoreError> {
        self.raise_incarnation().await
    }

    async fn note_incarnation(&self, incarnation: u64) -> Result<(), StoreError> {
        let raise = "UPDATE counters SET value = max(value, ?) WHERE name = 'incarnation'";
        self.writer
            .write(move |sql| sql.execute(raise, [incarnation.cast_signed()]))
            .await
            .map(drop)
    }

    /// Leaves all that is stored in one file, [`STORE_FILE`].
    async fn close(&self) {
        // The writer reports its own failures.
        let _ = self.save_clock().await;
        let path = self.path.clone();
        let checkpoint = move || space::checkpoint(&schema::connect(&path)?);
        if let Ok(Err(error)) = tokio::task::spawn_blocking(checkpoint).await {
            tracing::warn!(%error, "cannot checkpoint the store; keep its -wal file with it");
        }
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

fn count_at(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get::<_, i64>(column).map(i64::unsigned_abs)
}

#[cfg(test)]
mod tests {
    use a2a_mesh_common::data_dir::DataDir;

    use super::*;

    #[tokio::test]
    async fn it_keeps_the_contract_of_a_store() {
        let folder = tempfile::tempdir().unwrap();
        let (_, store) = FolderStore::open(&DataDir::open(folder.path()).unwrap(), false).unwrap();
        a2a_mesh_contract::check_own(&store).await.unwrap();
    }
}
