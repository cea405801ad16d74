//! The store that core nodes share, in PostgreSQL.
//!
//! A node has one connection for its [`writer`], one for its [lease](leases), and a small [`pool`]
//! for the rest. No statement is prepared under a name and no transaction spans two round trips, so
//! all of it works behind a pooler in transaction mode.

mod address;
mod changes;
mod connection;
mod keys;
mod leases;
mod ledger;
mod listing;
mod members;
mod mover;
mod outbox;
mod overview;
mod params;
mod pool;
mod report;
mod restore;
mod rows;
mod schema;
mod tasks;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::{AnyStore, StoreError};
use a2a_mesh_common::data_dir;
use a2a_mesh_proto::NodeId;
use async_trait::async_trait;
use ed25519_dalek::SigningKey;
use tokio::sync::Notify;

pub use self::address::Address;
pub use self::connection::ConnectError;
use self::connection::Connector;
use self::members::Saved;
pub use self::mover::{AgentOfNode, MoveError, Moved, Mover};
use self::pool::{Health, Pool};
pub use self::report::Report;
use self::writer::Writer;
use crate::headers::Seal;
use crate::sqlite::Export;
use crate::{FolderStore, NodeStore};

const MAX_READERS: usize = 8;
/// Takes a node, and the [`expected_stamp`] of its folder.
const MOVES: &str = "SELECT FROM a2a_mesh.moves WHERE node = $1 AND stamp = coalesce($2, stamp)";

pub struct Database {
    id: u64,
    node: NodeId,
    /// Tells this run from another with the same key.
    process: i64,
    /// A name for each mesh secret that this node has. The nodes of one mesh have one in common.
    secrets: Vec<Vec<u8>>,
    /// The same on all of them, and after a change of the secret.
    pub key: SigningKey,
    seal: Seal,
    health: Arc<Health>,
    readers: Pool,
    lease: Pool,
    has_had_lease: AtomicBool,
    writer: Writer,
    push_due: Arc<Notify>,
    saved: Saved,
}

impl Database {
    /// Makes or migrates the schema, and sets the steady clock by the server's. `keys` follow from the
    /// mesh secret, and then from the previous one if there is one. `folder` is the node's data folder.
    pub async fn join(
        address: Address,
        node: NodeId,
        keys: &[SigningKey],
        folder: &Path,
    ) -> Result<Self, ConnectError> {
        let database = Self::connect(address, node, keys).await?;
        if FolderStore::exists_in(folder) && !database.has_moved(expected_stamp(folder)).await? {
            return Err(ConnectError::NotMoved(folder.into()));
        }
        database.wait_for_rivals().await?;
        keys::pass_on(&database.readers, keys, &database.key).await?;
        clock::set(database.now().await?);
        Ok(database)
    }

    async fn connect(
        address: Address,
        node: NodeId,
        keys: &[SigningKey],
    ) -> Result<Self, ConnectError> {
        let connector = Arc::new(Connector::new(address));
        let id = schema::migrate(&connector).await?;
        connector.expect_store(id);
        let health = Arc::<Health>::default();
        let pool = |size| Pool::new(connector.clone(), health.clone(), size);
        let push_due = Arc::<Notify>::default();
        let readers = pool(MAX_READERS)?;
        let key = keys::unseal(&readers, keys).await?;
        Ok(Self {
            id,
            node,
            process: rand::random(),
            secrets: keys.iter().map(keys::name).collect(),
            seal: Seal::new(&key),
            key,
            readers,
            lease: pool(1)?,
            has_had_lease: AtomicBool::default(),
            writer: Writer::start(node, pool(1)?, push_due.clone()),
            push_due,
            saved: Saved::default(),
            health,
        })
    }

    async fn now(&self) -> Result<jiff::Timestamp, StoreError> {
        rows::time_at(&self.readers.one("SELECT a2a_mesh.now()", &[]).await?, 0)
    }

    async fn has_moved(&self, stamp: Option<String>) -> Result<bool, StoreError> {
        Ok(!self.readers.all(MOVES, &[&self.me(), &stamp]).await?.is_empty())
    }

    fn me(&self) -> &[u8] {
        &self.node.0
    }
}

/// Once a node has run on the database, its old store is out of date whatever its files say.
fn expected_stamp(folder: &Path) -> Option<String> {
    (!folder.join(data_dir::MOVED_FILE).exists()).then(|| Export::stamp(folder))
}

#[async_trait]
impl NodeStore for Database {
    fn for_service(self: Arc<Self>) -> AnyStore {
        AnyStore::Shared(self)
    }

    fn is_dead(&self) -> bool {
        self.writer.is_dead()
    }

    fn is_failing(&self) -> bool {
        self.health.problem().is_some() || self.health.refuses_writes()
    }

    /// The node's own record is stored whenever it changes, and has the last one.
    async fn next_incarnation(&self) -> Result<u64, StoreError> {
        let select = "SELECT greatest(a2a_mesh.now(), (SELECT incarnation + 1 FROM a2a_mesh.members WHERE node = $1))";
        rows::count_at(&self.readers.one(select, &[&self.me()]).await?, 0)
    }

    async fn note_incarnation(&self, _: u64) -> Result<(), StoreError> {
        Ok(())
    }

    /// Every write has been synced already.
    async fn close(&self) {}
}
