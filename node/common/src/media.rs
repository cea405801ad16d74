//! The media types of files, and `server.media_types`: those that callers may send.

use a2a_mesh_proto::a2a::{Content, Part};
use serde::Deserialize;
use url::Url;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct MediaTypes(Vec<String>);

impl Default for MediaTypes {
    fn default() -> Self {
        Self(vec!["*/*".into()])
    }
}

impl TryFrom<Vec<String>> for MediaTypes {
    type Error = String;

    fn try_from(entries: Vec<String>) -> Result<Self, String> {
        match entries.iter().find(|entry| !entry.contains('/')) {
            Some(entry) => {
                Err(format!(r#"{entry:?} is not like "application/pdf", "image/*" or "*/*""#))
            }
            None => Ok(Self(entries.iter().map(|entry| essence(entry)).collect())),
        }
    }
}

impl MediaTypes {
    pub fn admit(&self, media_type: &str) -> bool {
        let given = essence(media_type);
        let matches = |entry: &String| {
            entry.split_once('*').map_or(*entry == given, |(start, _)| given.starts_with(start))
        };
        self.0.iter().any(matches)
    }
}

/// Without parameters, and in lower case.
fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn media_type(filename: &str) -> String {
    mime_guess::from_path(filename).first_or_octet_stream().to_string()
}

/// The type that a file states, or else the one that its name or URL suggests.
pub fn media_type_of(part: &Part) -> String {
    match &part.content {
        _ if !part.media_type.is_empty() => part.media_type.clone(),
        Content::Url(url) if !part.filename.contains('.') => {
            media_type(Url::parse(url).as_ref().map_or("", Url::path))
        }
        _ => media_type(&part.filename),
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn media_types() {
        a2a_mesh_fuzz::target!(["image/*", "Text/Plain; charset=utf-8"], |bytes| {
            let text = String::from_utf8_lossy(bytes);
            if let Ok(listed) = MediaTypes::try_from(vec![text.to_string()]) {
                assert!(listed.admit(&text));
            }
        });
    }
}
