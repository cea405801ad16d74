//! One update in the hands of the machine, the store, the wire and every follower at once.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::Update;
use crate::{Error, json};

/// An [`Update`] that is cheap to clone, and is encoded at most once.
#[derive(Clone)]
pub struct SharedUpdate(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    update: Update,
    json: OnceLock<String>,
}

impl SharedUpdate {
    /// Keeps `text` as the update's JSON, if it is laid out as [`Self::json`] promises.
    pub(crate) fn decode(text: &[u8]) -> Result<Self, Error> {
        let update: Update = json::decode(text, "update")?;
        let start = match update {
            Update::Turn(_) => r#"{"turn""#,
            Update::Status(_) => r#"{"status""#,
            Update::Artifact(_) => r#"{"artifact""#,
            Update::Metadata(_) => r#"{"metadata""#,
        };
        // Limits go by `size`, which counts neither spacing nor unknown fields.
        let is_plain = text.starts_with(start.as_bytes()) && text.len() <= 2 * update.size();
        let text = str::from_utf8(text).ok().filter(|_| is_plain);
        let json = text.map_or_else(OnceLock::new, |it| it.to_owned().into());
        Ok(Self(Arc::new(Inner { update, json })))
    }

    /// It begins with the name of the update's kind, by which a store tells the kinds apart.
    pub fn json(&self) -> &str {
        self.0.json.get_or_init(|| json::encode_sized(&**self, self.size()))
    }

    pub(crate) fn json_bytes(&self) -> Bytes {
        struct Owner(SharedUpdate);
        impl AsRef<[u8]> for Owner {
            fn as_ref(&self) -> &[u8] {
                self.0.json().as_bytes()
            }
        }
        Bytes::from_owner(Owner(self.clone()))
    }

    /// Roughly what it takes in memory now.
    pub fn held_bytes(&self) -> usize {
        self.size() + self.0.json.get().map_or(0, String::capacity)
    }

    /// Changes this clone alone.
    pub fn edit(&mut self) -> &mut Update {
        if Arc::get_mut(&mut self.0).is_none() {
            *self = Update::clone(self).into();
        }
        let inner = Arc::make_mut(&mut self.0);
        inner.json.take();
        &mut inner.update
    }
}

impl From<Update> for SharedUpdate {
    fn from(update: Update) -> Self {
        Self(Arc::new(Inner { update, json: OnceLock::new() }))
    }
}

impl Deref for SharedUpdate {
    type Target = Update;

    fn deref(&self) -> &Update {
        &self.0.update
    }
}

impl PartialEq for SharedUpdate {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl fmt::Debug for SharedUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Update::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHUNK: &str = r#"{"artifact":{"append":true}}"#;

    fn kept(text: &str) -> String {
        SharedUpdate::decode(text.as_bytes()).unwrap().json().to_owned()
    }

    #[test]
    fn a_peers_text_is_kept_unless_it_hides_its_kind_or_its_size() {
        let of_a_later_release = r#"{"artifact":{"append":true,"new":1}}"#;
        assert_eq!(kept(of_a_later_release), of_a_later_release);
        let padded = format!(r#"{{"artifact":{{"append":true,"new":"{:999}"}}}}"#, "");
        for odd in [&format!(" {CHUNK}"), &CHUNK.replace("art", r"\u0061rt"), &padded] {
            assert_eq!(kept(odd), CHUNK);
        }
    }

    #[test]
    fn an_edit_is_encoded_again_and_leaves_other_clones_alone() {
        let first = SharedUpdate::decode(CHUNK.as_bytes()).unwrap();
        let mut second = first.clone();
        for (append, json) in [(false, r#"{"artifact":{}}"#), (true, CHUNK)] {
            let Update::Artifact(chunk) = second.edit() else { panic!("not a chunk") };
            chunk.append = append;
            assert_eq!((first.json(), second.json()), (CHUNK, json));
        }
    }
}
