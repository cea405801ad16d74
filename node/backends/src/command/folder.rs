//! The folder in which a command finds the files that it was sent, and leaves its own.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use a2a_mesh_actors::backend::{Job, Report};
use a2a_mesh_actors::memory::MemoryScope;
use a2a_mesh_common::media::media_type;
use a2a_mesh_proto::a2a::{Content, Part};
use futures::Stream;
use rustix::fs::{Mode, OFlags, openat};
use tokio::fs;

use crate::downloads::Downloads;

/// Leaves room under the usual 255 bytes for the number that makes a name unique.
const MAX_NAME_BYTES: usize = 200;

pub(super) struct Files {
    pub(super) root: PathBuf,
    pub(super) downloads: Downloads,
}

/// Deleted when it is dropped.
pub(super) struct Folder(PathBuf);

impl Folder {
    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn input(&self) -> PathBuf {
        self.0.join("in")
    }

    pub(super) fn output(&self) -> PathBuf {
        self.0.join("out")
    }

    pub(super) async fn delete(self) {
        let _ = tokio::task::spawn_blocking(|| drop(self)).await;
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        a2a_mesh_common::data_dir::wipe(&self.0);
    }
}

impl Files {
    pub(super) async fn prepare(&self, job: &Job, parts: &[Part]) -> Result<Folder, Report> {
        let unwritable = |error: io::Error| {
            Report::NotSent(format!("cannot write the command's files: {error}"))
        };
        let folder = Folder(self.root.join(job.task.as_str()));
        fs::create_dir_all(folder.input()).await.map_err(unwritable)?;
        fs::create_dir_all(folder.output()).await.map_err(unwritable)?;
        for (index, part) in parts.iter().enumerate() {
            let content = match &part.content {
                Content::Raw(bytes) => bytes.clone(),
                Content::Url(url) => {
                    self.downloads.fetch(url, &job.memory).await.map_err(Report::Invalid)?
                }
                Content::Text(_) | Content::Data(_) => continue,
            };
            let mut name = name_of(part);
            while fs::try_exists(folder.input().join(&name)).await.map_err(unwritable)? {
                name = format!("{}-{name}", index + 1);
            }
            fs::write(folder.input().join(name), content).await.map_err(unwritable)?;
        }
        Ok(folder)
    }

    /// The regular files that the command left, in order of name. Links are not followed.
    pub(super) fn collect<'a>(
        &'a self,
        folder: &Folder,
        memory: &'a MemoryScope,
    ) -> impl Stream<Item = Result<Part, String>> + 'a {
        let top = folder.0.clone();
        let root = folder.output();
        async_stream::try_stream! {
            let unreadable = |error: &dyn std::fmt::Display| format!("cannot read the command's files: {error}");
            let walk = walkdir::WalkDir::new(&root).follow_root_links(false).sort_by_file_name();
            for entry in walk {
                let entry = entry.map_err(|error| unreadable(&error))?;
                if !entry.file_type().is_file() {
                    continue;
                }
                let filename = entry.path().strip_prefix(&root).unwrap_or(entry.path()).to_string_lossy().into_owned();
                let length = entry.metadata().map_err(|error| unreadable(&error))?.len() as usize;
                if length > self.downloads.max_file_bytes {
                    Err(self.downloads.too_large(&filename))?;
                }
                memory.cover(length).await;
                let top = top.clone();
                let read = tokio::task::spawn_blocking(move || read_inside(&top, entry.path(), length)).await;
                let content = Content::Raw(read.map_err(io::Error::other).flatten().map_err(|error| unreadable(&error))?.into());
                yield Part { media_type: media_type(&filename), filename, ..Part::new(content) };
            }
        }
    }
}

/// A process that the command left behind could swap a link to the node's files in at any time.
pub(crate) fn read_inside(folder: &Path, path: &Path, length: usize) -> io::Result<Vec<u8>> {
    let mut opened = OwnedFd::from(std::fs::File::open(folder)?);
    // Without NONBLOCK, opening a named pipe would wait for ever.
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    for name in path.strip_prefix(folder).map_err(io::Error::other)? {
        opened = openat(opened, name, flags, Mode::empty())?;
    }
    let mut content = Vec::with_capacity(length);
    std::fs::File::from(opened).take(length as u64).read_to_end(&mut content)?;
    Ok(content)
}

/// The safe name of a file part, which a URL gives if the part has none.
pub(crate) fn name_of(part: &Part) -> String {
    match &part.content {
        Content::Url(url) if part.filename.is_empty() => {
            safe_name(url.split(['?', '#']).next().unwrap_or_default())
        }
        _ => safe_name(&part.filename),
    }
}

/// A caller's name for a file, made unable to leave the folder, hide, or pass for an option.
pub fn safe_name(given: &str) -> String {
    let last = given.rsplit(['/', '\\']).next().unwrap_or_default().replace(char::is_control, "_");
    let name = last[last.ceil_char_boundary(last.len().saturating_sub(MAX_NAME_BYTES))..]
        .trim_start_matches(['.', '-']);
    if name.is_empty() { "file".into() } else { name.into() }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn file_names() {
        a2a_mesh_fuzz::target!(["../a/.-b.txt", "C:\\é\n"], |bytes| {
            let name = safe_name(&String::from_utf8_lossy(bytes));
            assert!((1..=MAX_NAME_BYTES).contains(&name.len()));
            assert!(!name.contains(['/', '\\', '\0']) && !name.starts_with(['.', '-']));
        });
    }
}
