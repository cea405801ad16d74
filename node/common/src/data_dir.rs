//! The folder that holds a node's key and store. One node uses it at a time.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use a2a_mesh_proto::NodeId;
use ed25519_dalek::SigningKey;
use sha2::{Digest, Sha256};

pub const KEY_FILE: &str = "node.key";
pub const LOCK_FILE: &str = "lock";
pub const ADMISSION_FILE: &str = "admission";
/// The folder's store has been moved, and its tasks have gone on in the database.
pub const MOVED_FILE: &str = "moved";
/// The node is drained.
pub const DRAINED_FILE: &str = "drained";
/// Why the last try to join with an invite failed.
pub const JOIN_ERROR_FILE: &str = "join.error";
pub const TOKEN_USES_FILE: &str = "tokens.json";
/// The public keys that issuers last gave.
pub const ISSUER_KEYS_FILE: &str = "issuers.json";
pub const REGISTRATIONS_FILE: &str = "registrations.json";
pub const ADMIN_TOKEN_FILE: &str = "admin.token";

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error(
        "cannot write to the data folder {0}: {1}; fix its permissions, or change node.data_dir"
    )]
    Unusable(PathBuf, io::Error),
    #[error(
        "the data folder {0} is locked by another node; stop that node, or change node.data_dir"
    )]
    Locked(PathBuf),
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("cannot write {0}: {1}")]
    Unwritable(PathBuf, io::Error),
    #[error("{0} is damaged; restore it from a backup")]
    DamagedKey(PathBuf),
}

pub struct DataDir {
    path: PathBuf,
    /// The kernel releases it when the process ends, however it ends.
    _lock: File,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<Self, DataDirError> {
        let unusable = |error| DataDirError::Unusable(path.into(), error);
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        let lock = private_file().open(path.join(LOCK_FILE)).map_err(unusable)?;
        let folder = match lock.try_lock() {
            Ok(()) => Self { path: std::path::absolute(path).map_err(unusable)?, _lock: lock },
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
            Err(TryLockError::WouldBlock) => return Err(DataDirError::Locked(path.into())),
        };
        [KEY_FILE, ADMISSION_FILE, ADMIN_TOKEN_FILE]
            .iter()
            .for_each(|name| folder.make_private(name));
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A copy or a restore by hand may have widened a file's permissions.
    pub fn make_private(&self, name: &str) {
        let _ = fs::set_permissions(self.path.join(name), Permissions::from_mode(0o600));
    }

    /// The key in the data folder at `path`, which may be a running node's.
    pub fn stored_key(path: &Path) -> Result<Option<SigningKey>, DataDirError> {
        let path = path.join(KEY_FILE);
        let Some(text) = read_if_present(&path)? else { return Ok(None) };
        let seed = hex::FromHex::from_hex(text.trim_ascii())
            .map_err(|_| DataDirError::DamagedKey(path))?;
        Ok(Some(SigningKey::from_bytes(&seed)))
    }

    pub fn store_key(&self, key: &SigningKey) -> Result<(), DataDirError> {
        self.write(KEY_FILE, hex::encode(key.to_bytes()).as_bytes())
    }

    /// Where running commands have their files, in the data folder at `path`.
    pub fn work(path: &Path) -> PathBuf {
        path.join("work")
    }

    /// Where coding agents have a folder for each conversation.
    pub fn sessions(path: &Path) -> PathBuf {
        path.join("sessions")
    }

    /// The home folder of commands, where the node's user has the data folder for one.
    pub fn home(path: &Path) -> PathBuf {
        path.join("home")
    }

    /// No command survives a restart, so whatever they left is litter.
    pub fn clear_work(&self) {
        wipe(&Self::work(&self.path));
    }

    /// What the admin API asks of whoever changes the mesh. It is made at the first start.
    pub fn admin_token(&self) -> Result<String, DataDirError> {
        let stored = self
            .read(ADMIN_TOKEN_FILE)?
            .map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
        if let Some(token) = stored.filter(|token| !token.is_empty()) {
            return Ok(token);
        }
        let token = hex::encode(rand::random::<[u8; 32]>());
        self.write(ADMIN_TOKEN_FILE, token.as_bytes())?;
        Ok(token)
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>, DataDirError> {
        read_if_present(&self.path.join(name))
    }

    pub fn remove(&self, name: &str) -> Result<(), DataDirError> {
        let path = self.path.join(name);
        match fs::remove_file(&path).and_then(|()| File::open(&self.path)?.sync_all()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(DataDirError::Unwritable(path, error))
            }
            _ => Ok(()),
        }
    }

    pub fn write(&self, name: &str, content: &[u8]) -> Result<(), DataDirError> {
        let path = self.path.join(name);
        replace(&path, content).map_err(|error| DataDirError::Unwritable(path, error))
    }
}

/// Replaces a file whole, so that a crash leaves the old content or the new.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>, DataDirError> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| DataDirError::Unreadable(path.into(), error)),
    }
}

/// A node's id is its public key.
pub fn node_of(key: &SigningKey) -> NodeId {
    NodeId(key.verifying_key().to_bytes())
}

/// A secret for one `purpose` that lasts as long as the node's key, and tells nothing of it.
pub fn derive(key: &SigningKey, purpose: &str) -> [u8; 32] {
    Sha256::new().chain_update(purpose).chain_update(key.to_bytes()).finalize().into()
}

pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).append(true).mode(0o600);
    options
}

/// Deletes a folder that a command has had, in which it may have left read-only ones.
pub fn wipe(folder: &Path) {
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
