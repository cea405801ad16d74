//! Prints an answer on stdout as it comes, and each piece of it once.

use std::collections::BTreeMap;

use a2a_mesh_proto::a2a::{Artifact, Content, Part};

use crate::cli::output::{note, put};

#[derive(Default)]
pub(super) struct Printer {
    /// What has been printed of each artifact, or belongs to earlier turns.
    printed: BTreeMap<String, Vec<Part>>,
    /// The artifacts that this printer has printed some of, the latest last.
    own: Vec<String>,
    is_mid_line: bool,
}

impl Printer {
    pub(super) fn after(earlier: &[Artifact]) -> Self {
        let printed = earlier.iter().map(|it| (it.artifact_id.clone(), it.parts.clone())).collect();
        Self { printed, ..Self::default() }
    }

    pub(super) fn has_printed(&self) -> bool {
        !self.own.is_empty()
    }

    /// Prints what `artifact` has beyond what was printed of it.
    pub(super) fn artifact(&mut self, artifact: &Artifact) {
        let id = &artifact.artifact_id;
        let parts = &artifact.parts;
        let rest = match self.printed.get(id) {
            // Some agents stream an answer, and then give it again as an artifact of its own.
            None if self
                .own
                .iter()
                .any(|it| Part::joined(&self.printed[it]) == Part::joined(parts)) =>
            {
                Vec::new()
            }
            None => parts.clone(),
            Some(printed) => match Part::rest_after(printed, parts) {
                Some(rest) => rest,
                // What was streamed may have begun with the agent's thinking aloud.
                None if self.own.contains(id) && ends_with(printed, parts) => Vec::new(),
                None if self.own.contains(id) => {
                    self.end_line();
                    note("the agent has replaced the output above");
                    parts.clone()
                }
                None => parts.clone(),
            },
        };
        self.printed.insert(id.clone(), parts.clone());
        self.more(id, &rest);
    }

    /// Prints a chunk that continues its artifact.
    pub(super) fn chunk(&mut self, chunk: &Artifact) {
        let printed = self.printed.entry(chunk.artifact_id.clone()).or_default();
        chunk.parts.iter().for_each(|part| Part::push(printed, part));
        self.more(&chunk.artifact_id, &chunk.parts);
    }

    fn more(&mut self, id: &str, parts: &[Part]) {
        for part in parts.iter().filter(|it| it.as_text() != Some("")) {
            if self.own.last().is_none_or(|last| last != id) {
                self.end_line();
                self.own.retain(|it| it != id);
                self.own.push(id.into());
            }
            self.part(part);
        }
    }

    /// Prints a message, a part to a line.
    pub(super) fn message(&mut self, parts: &[Part]) {
        for part in parts {
            self.end_line();
            self.part(part);
        }
    }

    fn part(&mut self, part: &Part) {
        match part.as_text() {
            Some(text) => {
                self.is_mid_line = !text.is_empty() && !text.ends_with('\n');
                put(text);
            }
            None => {
                self.end_line();
                put(&format!("{}\n", plain(part)));
            }
        }
    }

    pub(super) fn end_line(&mut self) {
        if std::mem::take(&mut self.is_mid_line) {
            put("\n");
        }
    }
}

pub(super) fn plain(Part { content, filename, media_type, .. }: &Part) -> String {
    match content {
        Content::Text(text) => text.to_string(),
        Content::Data(data) => data.as_str().to_owned(),
        Content::Url(url) => format!("[file {filename}: {url}]"),
        Content::Raw(bytes) => format!("[file {filename}: {media_type}, {} bytes]", bytes.len()),
    }
}

fn ends_with(printed: &[Part], parts: &[Part]) -> bool {
    let whole = |parts: &[Part]| parts.iter().map(plain).collect::<String>();
    let end = whole(parts);
    !end.trim().is_empty() && whole(printed).trim_end().ends_with(end.trim())
}
