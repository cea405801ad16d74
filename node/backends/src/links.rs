//! Finds links to files in an agent's plain text, so that callers get them as file parts.

use a2a_mesh_common::media::media_type;
use a2a_mesh_proto::a2a::{Content, Part};
use linkify::{LinkFinder, LinkKind};
use percent_encoding::percent_decode_str;
use url::Url;

const MAX_LINKS: usize = 64;
/// A link is missed if a longer run of text with no space is cut in the middle of it.
const MAX_WORD_BYTES: usize = 64 * 1024;
/// Documents, archives and media. A link to a page or to source code is just a link.
const EXTENSIONS: &str = "pdf doc docx xls xlsx ppt pptx txt md rtf csv json xml yaml yml zip gz tar rar 7z \
    png jpg jpeg gif bmp webp svg mp3 wav ogg flac aac mp4 webm avi mov";

pub(super) fn file_links(text: &str) -> Vec<Part> {
    let mut links = Links::default();
    links.search(text);
    links.finish()
}

/// For a text that comes in pieces, of which it keeps none.
#[derive(Default)]
pub(super) struct Links {
    found: Vec<Part>,
    /// The last word so far, which the next piece may go on.
    open: String,
}

impl Links {
    pub(super) fn search(&mut self, piece: &str) {
        let (words, last) =
            piece.split_at(piece.trim_end_matches(|it: char| !it.is_whitespace()).len());
        if !words.is_empty() || self.open.len() + last.len() > MAX_WORD_BYTES {
            let text = std::mem::take(&mut self.open) + if words.is_empty() { last } else { words };
            self.add(&text);
            self.open = if words.is_empty() { String::new() } else { last.into() };
        } else {
            self.open.push_str(last);
        }
    }

    pub(super) fn finish(mut self) -> Vec<Part> {
        let last = std::mem::take(&mut self.open);
        self.add(&last);
        self.found
    }

    fn add(&mut self, text: &str) {
        if self.found.len() == MAX_LINKS || !text.contains("://") {
            return;
        }
        for link in LinkFinder::new().kinds(&[LinkKind::Url]).links(text) {
            let is_new = |it: &Part| self.found.len() < MAX_LINKS && !self.found.contains(it);
            self.found.extend(file_link(link.as_str()).filter(is_new));
        }
    }
}

fn file_link(link: &str) -> Option<Part> {
    let url = Url::parse(link).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let filename = percent_decode_str(url.path_segments()?.next_back()?).decode_utf8_lossy();
    let (_, extension) = filename.rsplit_once('.')?;
    EXTENSIONS.split_whitespace().find(|known| known.eq_ignore_ascii_case(extension))?;
    Some(Part {
        media_type: media_type(&filename),
        filename: filename.into(),
        ..Part::new(Content::Url(link.into()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_may_come_in_pieces() {
        let mut links = Links::default();
        for piece in ["see ht", "tps://x.exam", "ple/a.pdf and https://x.example/b", ".pdf"] {
            links.search(piece);
        }
        assert_eq!(links.finish(), file_links("https://x.example/a.pdf https://x.example/b.pdf"));
    }

    #[test]
    fn links_to_files_are_found_once_and_pages_are_not() {
        let text = "See [it](https://x.example/Q3%20report.PDF?v=2), https://x.example/a.png. \
                    Also <https://x.example/a.png>, https://x.example/page.html and https://example.zip";
        let found: Vec<_> = file_links(text)
            .into_iter()
            .map(|it| (it.filename, it.media_type, it.content))
            .collect();
        let link = |name: &str, media_type: &str, url: &str| {
            (name.into(), media_type.into(), Content::Url(url.into()))
        };
        let report =
            link("Q3 report.PDF", "application/pdf", "https://x.example/Q3%20report.PDF?v=2");
        assert_eq!(found, [report, link("a.png", "image/png", "https://x.example/a.png")]);
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn links() {
        a2a_mesh_fuzz::target!(
            ["See https://x.example/a%20b.pdf?v=2, <http://x.example/é.png>"],
            |bytes| {
                let text = String::from_utf8_lossy(bytes);
                let mut links = Links::default();
                text.split_inclusive('/').for_each(|piece| links.search(piece));
                assert_eq!(links.finish(), file_links(&text));
            }
        );
    }
}
