//! What `doctor` says of the database. It changes nothing.

use std::path::Path;

use a2a_mesh_common::tls::Check;
use a2a_mesh_proto::NodeId;
use ed25519_dalek::SigningKey;

use super::address::Address;
use super::connection::{ConnectError, Connector, describe};
use super::leases::{OF_OTHER_MESHES, lease_ms};
use super::params::{Params, typed};
use super::rows::at;
use super::{MOVES, expected_stamp, keys, schema};
use crate::FolderStore;

pub struct Report {
    pub summary: String,
    /// Each with its cure.
    pub warnings: Vec<&'static str>,
}

/// Each condition, and what it puts at risk.
const RISKS: [(&str, &str); 8] = [
    (
        "NOT current_setting('fsync')::boolean",
        "fsync is off, so a power cut can lose or damage any task; turn it on",
    ),
    (
        "NOT current_setting('full_page_writes')::boolean",
        "full_page_writes is off, so a power cut can damage tasks unless the file system writes pages whole; turn it on",
    ),
    (
        "current_setting('synchronous_standby_names') = ''",
        "there is no synchronous standby, so losing the server can lose acknowledged tasks unless its storage is replicated; set synchronous_standby_names",
    ),
    (
        "current_setting('synchronous_commit') = 'remote_write'",
        "synchronous_commit is remote_write, so a power cut at both servers can lose acknowledged tasks; set it to on",
    ),
    (
        "current_setting('synchronous_standby_names') <> '' AND NOT EXISTS (SELECT FROM pg_stat_replication)",
        "no standby is connected, so every commit waits; start one, or empty synchronous_standby_names",
    ),
    (
        "current_setting('statement_timeout')::interval BETWEEN '1ms' AND '9s'",
        "statement_timeout is under 10 s, which may be too short to store a large result; raise it for this user",
    ),
    (
        "EXISTS (SELECT FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) AS needed
                 WHERE relnamespace = to_regnamespace('a2a_mesh') AND relkind = 'r' AND NOT has_table_privilege(oid, needed))",
        "the user lacks rights on tables of the schema a2a_mesh, so writes fail; grant it all of them",
    ),
    (
        "NOT current_setting('autovacuum')::boolean",
        "autovacuum is off, so the tables grow without end; turn it on",
    ),
];
const UNVERIFIED: &str = "nothing checks who the server is, so others on the network could read tasks; add sslmode=verify-full to store.url";

impl Report {
    /// It fails where [`Database::join`](super::Database::join) would, and takes the same.
    pub async fn of(
        address: Address,
        node: NodeId,
        keys: &[SigningKey],
        folder: &Path,
    ) -> Result<Self, ConnectError> {
        let connector = Connector::new(address);
        let connection = connector.connect().await?;
        let failed = |error| ConnectError::Schema(describe(&error));
        let version =
            schema::read(&connection.client).await.map_err(failed)?.map(|(_, version)| version);
        schema::check(version.unwrap_or_default())?;
        let select = format!(
            "SELECT current_setting('server_version'), ARRAY[{}], coalesce(
                (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = 'a2a_mesh'),
                has_database_privilege(current_database(), 'CREATE')), current_database()::text",
            RISKS.map(|(condition, _)| condition).join(", ")
        );
        let row = connection.client.query_typed_one(&select, &[]).await.map_err(failed)?;
        if version.is_none() && !at::<bool>(&row, 2)? {
            let name: &str = at(&row, 3)?;
            return Err(ConnectError::Schema(format!("permission denied for database {name}")));
        }
        let has_rows = async |select, params: &Params<'_>| match version {
            Some(_) => Ok(!connection.client.query_typed(select, &typed(params)).await?.is_empty()),
            None => Ok(false),
        };
        let secrets = Vec::from_iter(keys.iter().map(keys::name));
        if FolderStore::exists_in(folder)
            && !has_rows(MOVES, &[&&node.0[..], &expected_stamp(folder)]).await.map_err(failed)?
        {
            return Err(ConnectError::NotMoved(folder.into()));
        } else if has_rows(OF_OTHER_MESHES, &[&secrets, &lease_ms()]).await.map_err(failed)? {
            return Err(ConnectError::OtherMesh);
        }
        let risks = RISKS.into_iter().zip(at::<Vec<bool>>(&row, 1)?);
        let mut warnings =
            Vec::from_iter(risks.filter_map(|((_, risk), applies)| applies.then_some(risk)));
        let is_unverified =
            connector.address.check == Check::Nothing && !connection.server.is_local();
        warnings.extend(is_unverified.then_some(UNVERIFIED));
        let schema = version.map_or("no schema yet".into(), |it| format!("schema {it}"));
        Ok(Self {
            summary: format!(
                "PostgreSQL {} at {} takes writes, and has {schema}",
                at::<&str>(&row, 0)?,
                connection.server
            ),
            warnings,
        })
    }
}
