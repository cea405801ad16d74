//! `server.media_types`: the kinds of file that callers may send.

use serde::Deserialize;

const DOCUMENTS: &str = "text/* image/* audio/* video/* application/pdf application/json application/xml \
    application/yaml application/x-yaml application/rtf application/epub+zip application/msword \
    application/vnd.ms-excel application/vnd.ms-powerpoint application/vnd.openxmlformats-officedocument.* \
    application/vnd.oasis.opendocument.* application/zip application/gzip application/x-tar";

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct MediaTypes(Vec<String>);

impl Default for MediaTypes {
    fn default() -> Self {
        Self(DOCUMENTS.split_whitespace().map(Into::into).collect())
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
    pub(crate) fn admit(&self, media_type: &str) -> bool {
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
