//! Opens whichever store the config names.

use std::sync::Arc;

use a2a_mesh_actors::chores::Chores;
use a2a_mesh_common::data_dir::{ADMISSION_FILE, DataDir, MOVED_FILE, node_of};
use a2a_mesh_network::MeshSecret;
use a2a_mesh_store::{Database, FolderStore, NodeStore};
use anyhow::ensure;
use ed25519_dalek::SigningKey;
use tokio_util::sync::CancellationToken;

use crate::config::Config;

pub(super) struct Opened {
    /// The node's, which is made at the first start.
    pub(super) key: SigningKey,
    /// For what must last as long as the store: the node's, or that of all that share the store.
    pub(super) lasting_key: SigningKey,
    pub(super) store: Arc<dyn NodeStore>,
    own: Option<Arc<FolderStore>>,
}

impl Opened {
    pub(super) async fn new(
        config: &Config,
        secret: Option<&MeshSecret>,
        data_dir: &DataDir,
        is_joining: bool,
        accepts_loss: bool,
    ) -> anyhow::Result<Self> {
        let Some(address) = config.database()? else {
            let marker = data_dir.path().join(MOVED_FILE);
            ensure!(
                !marker.exists(),
                "this node's tasks have gone on in a database, so its old store would run turns again; \
                 set store.url, or delete {} to go back to the day of the move",
                marker.display()
            );
            let (key, store) = FolderStore::open(data_dir, accepts_loss)?;
            let store = Arc::new(store);
            return Ok(Self { lasting_key: key.clone(), key, own: Some(store.clone()), store });
        };
        let is_invited =
            secret.is_none() && (is_joining || data_dir.path().join(ADMISSION_FILE).exists());
        ensure!(!is_invited, "an invited node keeps a store of its own; remove store.url");
        let stored = DataDir::stored_key(data_dir.path())?;
        let key = stored.clone().unwrap_or_else(|| SigningKey::from_bytes(&rand::random()));
        let store =
            Database::join(address, node_of(&key), &store_keys(secret, &key), data_dir.path())
                .await?;
        if FolderStore::exists_in(data_dir.path()) {
            data_dir.write(MOVED_FILE, b"")?;
        }
        // Only now, since a folder with a key and no store of its own cannot go back to one.
        if stored.is_none() {
            data_dir.store_key(&key)?;
        }
        Ok(Self { key, lasting_key: store.key.clone(), store: Arc::new(store), own: None })
    }

    /// A shared store has no chores of its own, since its lease does the same.
    pub(super) fn start_chores(&self, chores: &Chores, stop: &CancellationToken) {
        if let Some(store) = &self.own {
            chores.run("clock", stop, store.clone(), FolderStore::watch_clock);
            chores.run("store check", stop, store.clone(), FolderStore::retry_while_failing);
        }
    }
}

/// A node that is in no mesh has its database to itself.
pub(crate) fn store_keys(secret: Option<&MeshSecret>, own: &SigningKey) -> Vec<SigningKey> {
    secret.map_or_else(|| vec![own.clone()], MeshSecret::store_keys)
}
