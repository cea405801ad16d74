//! Files on their way into and out of a conversation's folder, which its program controls.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use a2a_mesh_actors::backend::Report;
use a2a_mesh_actors::memory::MemoryScope;
use a2a_mesh_common::media::media_type;
use a2a_mesh_proto::a2a::{Content, Message, Part};
use agent_client_protocol::v1::schema::{ContentBlock, ImageContent, ResourceLink};
use base64::prelude::*;
use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;
use url::Url;

use super::blocking;
use super::folder::Folder;
use crate::command::{name_of, read_inside};
use crate::downloads::Downloads;

/// Saves the message's files in the folder, and links to them. An agent that `sees` gets images too.
pub(super) async fn prompt(
    message: Message,
    (folder, sees): (&Folder, bool),
    downloads: &Downloads,
    memory: &MemoryScope,
) -> Result<Vec<ContentBlock>, Report> {
    let mut blocks = Vec::new();
    for part in message.parts {
        let name = name_of(&part);
        let Part { content, media_type: stated, .. } = part;
        let bytes = match content {
            Content::Text(text) => {
                blocks.push(Arc::unwrap_or_clone(text).into());
                continue;
            }
            Content::Data(data) => {
                blocks.push(data.as_str().to_owned().into());
                continue;
            }
            Content::Raw(bytes) => bytes,
            Content::Url(url) => downloads.fetch(&url, memory).await.map_err(Report::Invalid)?,
        };
        let kind = if stated.is_empty() { media_type(&name) } else { stated };
        if sees && kind.starts_with("image/") && !kind.contains("svg") {
            blocks.push(ContentBlock::Image(ImageContent::new(
                BASE64_STANDARD.encode(&bytes),
                &kind,
            )));
        }
        let target = folder.clone();
        let name = blocking(move || save(&target, &name, &bytes)).await.map_err(|error| {
            Report::Failed(format!("cannot save a file for the agent: {error}"))
        })?;
        let uri = Url::from_file_path(folder.work().join(&name)).map(String::from);
        let link = ResourceLink::new(name, uri.unwrap_or_default()).mime_type(kind);
        blocks.push(ContentBlock::ResourceLink(link));
    }
    Ok(blocks)
}

/// Replaces nothing, and follows no link that the program has made. Returns the name that it used.
fn save(folder: &Folder, name: &str, bytes: &[u8]) -> io::Result<String> {
    let flags = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let work = openat(File::open(&folder.0)?, "work", flags | OFlags::DIRECTORY, Mode::empty())?;
    let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let numbered = (2..1000).map(|number| format!("{number}-{name}"));
    for name in [name.to_owned()].into_iter().chain(numbered) {
        match openat(&work, &name, flags, Mode::from_raw_mode(0o644)) {
            Err(Errno::EXIST) => {}
            file => return File::from(file?).write_all(bytes).map(|()| name),
        }
    }
    Err(Errno::EXIST.into())
}

/// The file at `path`, which is relative to where the program works. Absent if no regular file is there.
pub(super) async fn edited(
    folder: &Folder,
    path: &Path,
    downloads: &Downloads,
    memory: &MemoryScope,
) -> Result<Option<Part>, String> {
    let filename = path.to_string_lossy().into_owned();
    let (top, path) = (folder.0.clone(), folder.work().join(path));
    let Some(file) = tokio::fs::symlink_metadata(&path).await.ok().filter(|it| it.is_file()) else {
        return Ok(None);
    };
    let length = file.len() as usize;
    if length > downloads.max_file_bytes {
        return Err(downloads.too_large(&filename));
    }
    memory.cover(length).await;
    let read = blocking(move || read_inside(&top, &path, length)).await;
    let content =
        Content::Raw(read.map_err(|error| format!("cannot read {filename}: {error}"))?.into());
    Ok(Some(Part { media_type: media_type(&filename), filename, ..Part::new(content) }))
}
