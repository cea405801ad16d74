//! The schema's version, and the steps that bring an older one up to date.

use tokio_postgres::GenericClient;
use tokio_postgres::types::Type;

use super::connection::{ConnectError, Connector, describe};

/// Step `n` takes the schema from version `n` to `n + 1`. Released steps never change.
pub(super) const MIGRATIONS: &[&str] =
    &[concat!(include_str!("schema/1.sql"), include_str!("schema/1-functions.sql"))];
/// The advisory locks of migrating, and of sharing out tasks. They begin with "a2amesh".
const MIGRATION_LOCK: i64 = 0x6132_616d_6573_6801;
pub(super) const SHARING_LOCK: i64 = MIGRATION_LOCK + 1;

/// Returns the store's id.
pub(super) async fn migrate(connector: &Connector) -> Result<u64, ConnectError> {
    let mut connection = connector.connect().await?;
    let failed = |error| ConnectError::Schema(describe(&error));
    let mut found = read(&connection.client).await.map_err(failed)?;
    if found.is_none_or(|(_, version)| version < MIGRATIONS.len()) {
        let transaction = connection.client.transaction().await.map_err(failed)?;
        found = Some(apply(&transaction).await.map_err(failed)?);
        transaction.commit().await.map_err(failed)?;
    }
    let (id, version) = found.unwrap_or_default();
    check(version).map(|()| id)
}

pub(super) fn check(found: usize) -> Result<(), ConnectError> {
    let known = MIGRATIONS.len();
    if found > known { Err(ConnectError::Newer { found, known }) } else { Ok(()) }
}

/// The store's id and its version. Absent before the first start.
pub(super) async fn read(
    client: &impl GenericClient,
) -> Result<Option<(u64, usize)>, tokio_postgres::Error> {
    let exists = "SELECT FROM pg_tables WHERE schemaname = 'a2a_mesh' AND tablename = 'store'";
    if client.query_typed(exists, &[]).await?.is_empty() {
        return Ok(None);
    }
    let rows = client.query_typed("SELECT id, version FROM a2a_mesh.store", &[]).await?;
    let read = |row: &tokio_postgres::Row| {
        Ok((
            row.try_get::<_, i64>(0)?.cast_unsigned(),
            row.try_get::<_, i32>(1)?.unsigned_abs() as usize,
        ))
    };
    rows.first().map(read).transpose()
}

async fn apply(
    transaction: &tokio_postgres::Transaction<'_>,
) -> Result<(u64, usize), tokio_postgres::Error> {
    // Others wait for the lock, so a node that freezes here must lose it.
    let lock = format!(
        "SET LOCAL idle_in_transaction_session_timeout = '30s'; SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"
    );
    transaction.batch_execute(&lock).await?;
    let (id, version) = read(transaction).await?.unwrap_or((rand::random_range(1..1 << 63), 0));
    if version >= MIGRATIONS.len() {
        return Ok((id, version));
    }
    // Even with IF NOT EXISTS, making it takes a right that the owner of the schema may lack.
    if transaction
        .query_typed("SELECT FROM pg_namespace WHERE nspname = 'a2a_mesh'", &[])
        .await?
        .is_empty()
    {
        transaction.batch_execute("CREATE SCHEMA a2a_mesh").await?;
    }
    transaction.batch_execute(&MIGRATIONS[version..].concat()).await?;
    let note =
        "WITH old AS (DELETE FROM a2a_mesh.store) INSERT INTO a2a_mesh.store VALUES ($1, $2)";
    transaction
        .query_typed(
            note,
            &[(&id.cast_signed(), Type::INT8), (&crate::int(MIGRATIONS.len()), Type::INT8)],
        )
        .await?;
    Ok((id, MIGRATIONS.len()))
}
