//! The store as files in a data folder: making, checking and copying them.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use a2a_mesh_actors::store::{Share, StoreError};
use a2a_mesh_common::data_dir::{DataDir, DataDirError, KEY_FILE, private_file};
use ed25519_dalek::SigningKey;
use jiff::Timestamp;

use super::{FolderStore, damage, entries, failure, schema};
use crate::stage::{ACTIVE, ENDED};

/// Also the store's name in a backup.
pub const STORE_FILE: &str = "tasks.db";
/// What the name of each of a store's files ends in, the main one last.
const ENDINGS: [&str; 3] = ["-wal", "-shm", ""];
/// A new store, until it is whole.
const DRAFT_FILE: &str = "tasks.new";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("{0} is missing; restore it, or move the whole data folder away")]
    NoKey(PathBuf),
    #[error(
        "the store {0} has lost this node's tasks ({1}); move the data folder away and `restore` a backup, \
         or run once with --accept-lost-tasks to go on as the same node without them"
    )]
    Damaged(PathBuf, String),
    #[error("cannot use the store {0}: {1}")]
    Failed(PathBuf, StoreError),
    #[error("cannot write to {0}: {1}")]
    Unwritable(PathBuf, StoreError),
}

impl OpenError {
    /// What `error` means for the store in the data folder at `folder`.
    pub fn of(folder: &Path, error: StoreError) -> Self {
        match error {
            StoreError::Damaged(how) => Self::Damaged(folder.join(STORE_FILE), how),
            error => Self::Failed(folder.join(STORE_FILE), error),
        }
    }
}

impl FolderStore {
    /// The node's key and its store, which are made at the first start. A store that has lost its
    /// content is an error, unless the operator `accepts_loss`.
    pub fn open(data_dir: &DataDir, accepts_loss: bool) -> Result<(SigningKey, Self), OpenError> {
        let folder = data_dir.path();
        let path = folder.join(STORE_FILE);
        let unwritable = |error| OpenError::Unwritable(folder.into(), io_failure(error));
        ENDINGS.iter().for_each(|ending| data_dir.make_private(&format!("{STORE_FILE}{ending}")));
        let key = match DataDir::stored_key(folder)? {
            Some(key) => key,
            // Stored tasks name their home by its key, so under a new one they would never end.
            None if path.exists() => return Err(OpenError::NoKey(folder.join(KEY_FILE))),
            // The store comes first, so that a key with no store always means a loss.
            None => {
                let key = SigningKey::from_bytes(&rand::random());
                draft(folder, &key)?;
                data_dir.store_key(&key)?;
                key
            }
        };
        if folder.join(DRAFT_FILE).exists() && !path.exists() {
            fs::rename(folder.join(DRAFT_FILE), &path).map_err(unwritable)?;
            File::open(folder).and_then(|folder| folder.sync_all()).map_err(unwritable)?;
        }
        match damage::check(&path, accepts_loss).and_then(|()| Self::connect(&path, &key)) {
            Err(StoreError::Damaged(how)) if accepts_loss => {
                let shown = path.display();
                tracing::warn!(
                    how,
                    "starting with an empty store; what is left of the old one is in {shown}.damaged*"
                );
                draft(folder, &key)?;
                note_loss(&folder.join(DRAFT_FILE))
                    .map_err(|error| OpenError::of(folder, error))?;
                set_aside(folder).map_err(unwritable)?;
                Self::open(data_dir, false)
            }
            store => Ok((key, store.map_err(|error| OpenError::of(folder, error))?)),
        }
    }

    /// Whether the data folder at `folder` has any of a store's content.
    pub fn exists_in(folder: &Path) -> bool {
        ["", "-wal"].iter().any(|ending| folder.join(format!("{STORE_FILE}{ending}")).exists())
    }

    /// Whether the store in the data folder of a node that has run before still has its content.
    pub fn check(folder: &Path) -> Result<(), OpenError> {
        damage::check(&folder.join(STORE_FILE), false).map_err(|error| OpenError::of(folder, error))
    }

    /// Copies one moment of the store in `folder`, which a node may be using, to the empty file `copy`.
    pub fn copy(folder: &Path, copy: &Path) -> Result<(), StoreError> {
        let connection = schema::connect(&folder.join(STORE_FILE)).map_err(failure)?;
        connection.execute("VACUUM INTO ?", [copy.to_string_lossy()]).map(drop).map_err(failure)
    }

    /// For a store that is being restored into `folder`. Its open invites may have been used since,
    /// and it lacks what came after the backup. Returns how many unfinished tasks it has marked as such.
    pub fn mark_restored(
        folder: &Path,
        key: &SigningKey,
        keeps_unfinished: bool,
    ) -> Result<usize, StoreError> {
        let path = folder.join(STORE_FILE);
        let mut connection = schema::connect(&path).map_err(failure)?;
        schema::migrate(&mut connection, key)?;
        connection.execute("DELETE FROM invites WHERE node IS NULL", []).map_err(failure)?;
        note_loss(&path)?;
        let mark = "UPDATE tasks SET record = json_set(record, '$.is_restored', json('true')), stage = ?, stage_at = 0
            WHERE stage != ? AND NOT ?";
        connection.execute(mark, (ACTIVE, ENDED, keeps_unfinished)).map_err(failure)
    }
}

/// The node can vouch neither for its older tasks nor for the entries that it keeps.
fn note_loss(path: &Path) -> Result<(), StoreError> {
    let note = || {
        let connection = schema::connect(path)?;
        let has_served = entries::share(&connection)?.has_served;
        let lost_before = Some(Timestamp::now());
        entries::set_share(&connection, &Share { has_served, lost_before, ..Share::default() })
    };
    note().map(drop).map_err(failure)
}

/// Makes a store with no tasks, under the draft's name.
fn draft(folder: &Path, key: &SigningKey) -> Result<(), OpenError> {
    let path = folder.join(DRAFT_FILE);
    let create = || {
        // SQLite gives its side files the same mode.
        private_file().open(&path).and_then(|file| file.set_len(0)).map_err(io_failure)?;
        let mut connection = schema::connect(&path).map_err(failure)?;
        schema::migrate(&mut connection, key)?;
        connection.close().map_err(|(_, error)| failure(error))
    };
    create().map_err(|error| OpenError::Unwritable(path.clone(), error))
}

fn set_aside(folder: &Path) -> io::Result<()> {
    for ending in ENDINGS {
        let named = |middle| folder.join(format!("{STORE_FILE}{middle}{ending}"));
        if named("").exists() {
            fs::rename(named(""), named(".damaged"))?;
        }
    }
    Ok(())
}

fn io_failure(error: io::Error) -> StoreError {
    StoreError::Failed(error.to_string())
}
