//! A conversation's folder, and the note beside it, which its program cannot reach.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use a2a_mesh_common::data_dir::{replace, wipe};
use serde::{Deserialize, Serialize};

use crate::program::Group;

const NOTE: &str = "json";

#[derive(Clone)]
pub(super) struct Folder(pub(super) PathBuf);

/// It is stored: add optional fields, and rename none.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Note {
    /// The agent's id for the session. Empty until it has had a prompt.
    pub(super) session: String,
    /// Of the last program that ran.
    pub(super) group: String,
    /// The starts in a row that have not got as far as a prompt.
    pub(super) starts: u32,
}

impl Folder {
    /// The names of the folders in `root`.
    pub(super) fn all(root: &Path) -> Vec<String> {
        let folders = fs::read_dir(root).into_iter().flatten().flatten();
        let folders = folders.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
        folders.filter_map(|it| it.file_name().into_string().ok()).collect()
    }

    pub(super) fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    /// As the program sees it, if the data folder's path has a link.
    pub(super) async fn real_work(&self) -> PathBuf {
        tokio::fs::canonicalize(&self.0).await.map_or_else(|_| self.clone(), Self).work()
    }

    /// Agents keep transcripts in their home, so callers must not share one.
    pub(super) fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    /// Also kills a program that has outlived its node, since two must not work in one folder.
    pub(super) fn prepare(&self) -> io::Result<Option<Note>> {
        [self.work(), self.home()].iter().try_for_each(fs::create_dir_all)?;
        self.end_leftover()
    }

    fn end_leftover(&self) -> io::Result<Option<Note>> {
        let note: Note = match fs::read(self.0.with_extension(NOTE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => serde_json::from_slice(&read?)?,
        };
        drop(Group::find(&note.group));
        Ok(Some(note))
    }

    /// The note's age is the conversation's.
    pub(super) fn write(&self, note: &Note) -> io::Result<()> {
        replace(&self.0.with_extension(NOTE), &serde_json::to_vec(note)?)
    }

    /// For a conversation that has no process. Deletes it if it has had no task for `ttl`.
    pub(super) fn sweep(&self, ttl: Duration) {
        let _ = self.end_leftover();
        let note = self.0.with_extension(NOTE);
        let changed = fs::metadata(&note).or_else(|_| fs::metadata(&self.0));
        if changed
            .and_then(|it| it.modified())
            .is_ok_and(|it| it.elapsed().is_ok_and(|it| it > ttl))
        {
            let _ = fs::remove_file(note);
            wipe(&self.0);
        }
    }
}
