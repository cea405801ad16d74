//! The folder that holds a node's key and store. One node uses it at a time.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use a2a_mesh_actors::store::StoreError;
use anyhow::{Context, anyhow, bail};
use ed25519_dalek::SigningKey;
use sha2::{Digest, Sha256};

use crate::store::Sqlite;

pub(crate) const KEY_FILE: &str = "node.key";
pub(crate) const ADMISSION_FILE: &str = "admission";
pub(crate) const ADMIN_TOKEN_FILE: &str = "admin.token";
pub(crate) const STORE_FILE: &str = "tasks.db";
/// A new store, until it is whole.
const DRAFT_FILE: &str = "tasks.new";

pub(crate) struct DataDir {
    path: PathBuf,
    /// The kernel releases it when the process ends, however it ends.
    _lock: File,
}

impl DataDir {
    pub(crate) fn open(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let unusable = |error| {
            anyhow!(
                "cannot write to the data folder {shown}: {error}; fix its permissions, or change node.data_dir"
            )
        };
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        // A copy or a restore by hand may have widened them.
        for name in
            [KEY_FILE, ADMISSION_FILE, ADMIN_TOKEN_FILE, STORE_FILE, "tasks.db-wal", "tasks.db-shm"]
        {
            let _ = fs::set_permissions(path.join(name), Permissions::from_mode(0o600));
        }
        let lock = private_file().open(path.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: std::path::absolute(path)?, _lock: lock }),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "the data folder {shown} is locked by another node; stop that node, or change node.data_dir"
                )
            }
        }
    }

    /// The node's identity and its store, which are made at the first start. A store that has lost
    /// its content is an error, unless the operator `accepts_loss`.
    pub(crate) fn key_and_store(&self, accepts_loss: bool) -> anyhow::Result<(SigningKey, Sqlite)> {
        let (path, draft) = (self.path.join(STORE_FILE), self.path.join(DRAFT_FILE));
        let key = match Self::stored_key(&self.path)? {
            Some(key) => key,
            // Stored tasks name their home by its key, so under a new one they would never end.
            None if path.exists() => {
                bail!(
                    "{} is missing; restore it, or move the whole data folder away",
                    self.path.join(KEY_FILE).display()
                )
            }
            // The store comes first, so that a key with no store always means a loss.
            None => {
                let key = SigningKey::from_bytes(&rand::random());
                self.draft_store(&key)?;
                self.write(KEY_FILE, hex::encode(key.to_bytes()).as_bytes())
                    .context("cannot write the node's key")?;
                key
            }
        };
        if draft.exists() && !path.exists() {
            fs::rename(&draft, &path)?;
            File::open(&self.path)?.sync_all()?;
        }
        let shown = path.display();
        match Sqlite::check(&path, accepts_loss).and_then(|()| Sqlite::open(&path, &key)) {
            Err(StoreError::Damaged(how)) if accepts_loss => {
                tracing::warn!(
                    how,
                    "starting with an empty store; what is left of the old one is in {shown}.damaged*"
                );
                self.draft_store(&key)?;
                for ending in ["-wal", "-shm", ""] {
                    let named = |middle| self.path.join(format!("{STORE_FILE}{middle}{ending}"));
                    if named("").exists() {
                        fs::rename(named(""), named(".damaged"))?;
                    }
                }
                self.key_and_store(false)
            }
            store => Ok((key, store.map_err(|error| Self::unusable(&self.path, &error))?)),
        }
    }

    /// What is wrong with the store in the data folder at `path`, and the cure.
    pub(crate) fn unusable(path: &Path, error: &StoreError) -> anyhow::Error {
        let store = path.join(STORE_FILE);
        match error {
            StoreError::Damaged(how) => anyhow!(
                "the store {} has lost this node's tasks ({how}); move the data folder away and `restore` a backup, \
                 or run once with --accept-lost-tasks to go on as the same node without them",
                store.display()
            ),
            error => anyhow!("cannot use the store {}: {error}", store.display()),
        }
    }

    fn draft_store(&self, key: &SigningKey) -> anyhow::Result<()> {
        let path = self.path.join(DRAFT_FILE);
        // SQLite gives its side files the same mode.
        let create = || {
            Ok::<_, anyhow::Error>(
                private_file().open(&path)?.set_len(0).map(|()| Sqlite::create(&path, key))??,
            )
        };
        create().with_context(|| format!("cannot write to {}", path.display()))
    }

    /// The key in the data folder at `path`, which may be a running node's.
    pub(crate) fn stored_key(path: &Path) -> anyhow::Result<Option<SigningKey>> {
        let path = path.join(KEY_FILE);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let seed = hex::FromHex::from_hex(text.trim())
            .map_err(|_| anyhow!("{} is damaged; restore it from a backup", path.display()))?;
        Ok(Some(SigningKey::from_bytes(&seed)))
    }

    /// Where running commands have their files, in the data folder at `path`.
    pub(crate) fn work(path: &Path) -> PathBuf {
        path.join("work")
    }

    /// The home folder of commands, where the node's user has the data folder for one.
    pub(crate) fn home(path: &Path) -> PathBuf {
        path.join("home")
    }

    /// No command survives a restart, so whatever they left is litter.
    pub(crate) fn clear_work(&self) {
        wipe(&Self::work(&self.path));
    }

    /// What the admin API asks of whoever changes the mesh. It is made at the first start.
    pub(crate) fn admin_token(&self) -> anyhow::Result<String> {
        let stored = self
            .read(ADMIN_TOKEN_FILE)?
            .map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
        if let Some(token) = stored.filter(|token| !token.is_empty()) {
            return Ok(token);
        }
        let token = hex::encode(rand::random::<[u8; 32]>());
        self.write(ADMIN_TOKEN_FILE, token.as_bytes()).context("cannot store the admin token")?;
        Ok(token)
    }

    pub(crate) fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let path = self.path.join(name);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
        }
    }

    /// Replaces a file whole, so that a crash leaves the old content or the new.
    pub(crate) fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.path)?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(self.path.join(name))?;
        File::open(&self.path)?.sync_all()
    }
}

/// A secret for one `purpose` that lasts as long as the node's key, and tells nothing of it.
pub(crate) fn derive(key: &SigningKey, purpose: &str) -> [u8; 32] {
    Sha256::new().chain_update(purpose).chain_update(key.to_bytes()).finalize().into()
}

pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).append(true).mode(0o600);
    options
}

/// Deletes a folder that a command has had, in which it may have left read-only ones.
pub(crate) fn wipe(folder: &Path) {
    let remove =
        || fs::remove_dir_all(folder).err().filter(|it| it.kind() != io::ErrorKind::NotFound);
    let mut closed = Vec::from_iter(remove().map(|_| folder.to_owned()));
    let has_failed = !closed.is_empty();
    while let Some(path) = closed.pop() {
        let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        closed.extend(
            entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()),
        );
    }
    if has_failed && let Some(error) = remove() {
        tracing::warn!(folder = %folder.display(), %error, "cannot delete a command's files");
    }
}
