//! `server.media_types`: the kinds of file that callers may send.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(crate) struct MediaTypes(Vec<String>);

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
