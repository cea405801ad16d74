//! What callers and agents say: messages, artifacts and their parts.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use super::proto_enum;
use crate::json::{Base64, Json, Object, or_default, present};

const AGENT_ID: &str = "openclaw/agentId";

proto_enum!(Role {
    Unspecified = 0, "ROLE_UNSPECIFIED";
    User = 1, "ROLE_USER";
    Agent = 2, "ROLE_AGENT";
});

proto_json! {
    pub struct Message {
        #[serde(alias = "message_id")]
        pub message_id: String,
        #[serde(alias = "context_id")]
        pub context_id: String,
        #[serde(alias = "task_id")]
        pub task_id: String,
        pub role: Role,
        pub parts: Vec<Part>,
        pub metadata: Option<Object>,
        pub extensions: Vec<String>,
        #[serde(alias = "reference_task_ids")]
        pub reference_task_ids: Vec<String>,
    }

    pub struct Artifact {
        #[serde(alias = "artifact_id")]
        pub artifact_id: String,
        pub name: String,
        pub description: String,
        pub parts: Vec<Part>,
        pub metadata: Option<Object>,
        pub extensions: Vec<String>,
    }
}

impl Message {
    /// An agent's text. The task that it joins fills in the ids.
    pub fn from_agent(text: impl Into<String>) -> Self {
        Self { role: Role::Agent, parts: vec![Part::text(text)], ..Self::default() }
    }

    /// The agent that a peer of openclaw-a2a-gateway asks for. That plugin has it as a field of a 0.3
    /// message, and the model keeps it in the metadata, which every dialect can carry.
    pub fn agent_id(&self) -> Option<String> {
        let id = self.metadata.as_ref()?.get(AGENT_ID)?;
        serde_json::from_str(id.as_str()).ok().filter(|id: &String| !id.is_empty())
    }

    #[must_use]
    pub fn with_agent_id(mut self, id: Option<Json>) -> Self {
        if let Some(id) = id {
            self.metadata = Some(self.metadata.unwrap_or_default().with(AGENT_ID, id));
        }
        self
    }

    /// The text parts, one to a line.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n")
    }

    /// What limits count: every field, and what each entry of a list takes in memory.
    pub fn size(&self) -> usize {
        let ids = self.message_id.len() + self.context_id.len() + self.task_id.len();
        let lists = size_of_list(&self.extensions) + size_of_list(&self.reference_task_ids);
        size_of::<Self>() + ids + lists + size_of_all(&self.parts, self.metadata.as_ref())
    }
}

impl Artifact {
    /// Whether its last text is one of several items, and not something that more text goes on from.
    pub fn has_separate_texts(&self) -> bool {
        Part::are_separate(&self.parts[self.parts.len().saturating_sub(2)..])
    }

    /// Adds a further chunk. Text that goes on stays one part, because many clients read only the
    /// first part, or put a line break between two.
    pub fn extend(&mut self, chunk: &Self) {
        match &chunk.parts[..] {
            [only] if only.is_filler() => Part::push(&mut self.parts, only),
            parts
                if self.has_separate_texts()
                    || Part::are_separate(parts.get(..2).unwrap_or(parts)) =>
            {
                self.parts.extend_from_slice(parts)
            }
            [first, rest @ ..] => {
                Part::push(&mut self.parts, first);
                self.parts.extend_from_slice(rest);
            }
            [] => {}
        }
        for (old, new) in
            [(&mut self.name, &chunk.name), (&mut self.description, &chunk.description)]
        {
            if !new.is_empty() {
                old.clone_from(new);
            }
        }
        Object::merge(&mut self.metadata, chunk.metadata.as_ref());
        if !chunk.extensions.is_empty() {
            let known = BTreeSet::from_iter(&self.extensions);
            let new: Vec<_> =
                chunk.extensions.iter().filter(|it| !known.contains(it)).cloned().collect();
            self.extensions.extend(new);
        }
    }

    /// See [`Message::size`].
    pub fn size(&self) -> usize {
        let labels = self.artifact_id.len() + self.name.len() + self.description.len();
        labels + size_of_list(&self.extensions) + size_of_all(&self.parts, self.metadata.as_ref())
    }
}

pub(crate) fn size_of_list<'a>(texts: impl IntoIterator<Item = &'a String>) -> usize {
    texts.into_iter().map(|text| size_of::<String>() + text.len()).sum()
}

fn size_of_all(parts: &[Part], metadata: Option<&Object>) -> usize {
    parts.iter().map(Part::size).sum::<usize>() + metadata.map_or(0, Object::size)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// Shared like the other large kinds, so that a copy of a message is no copy of what it says.
    Text(Arc<String>),
    Raw(Bytes),
    Url(String),
    Data(Json),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "PartFields")]
pub struct Part {
    pub content: Content,
    pub filename: String,
    pub media_type: String,
    pub metadata: Option<Object>,
}

impl Part {
    pub fn new(content: Content) -> Self {
        Self { content, filename: String::new(), media_type: String::new(), metadata: None }
    }

    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Content::Text(Arc::new(text.into())))
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Adds `next` to `parts`, as more of the last one if both are text with the same labels.
    pub fn push(parts: &mut Vec<Self>, next: &Self) {
        match (parts.last_mut(), next.as_text()) {
            (Some(_), _) if next.is_filler() => {}
            (Some(last), Some(more)) if last.is_text_like(next) => {
                if let Content::Text(text) = &mut last.content {
                    Arc::make_mut(text).push_str(more);
                }
            }
            _ => parts.push(next.clone()),
        }
    }

    /// Agents close an artifact with an empty text.
    fn is_filler(&self) -> bool {
        self.as_text() == Some("") && self.metadata.is_none()
    }

    /// Of one or two neighbours: their agent has kept them apart, or joining would spoil their format.
    fn are_separate(parts: &[Self]) -> bool {
        let is_prose = |it: &Self| it.media_type.is_empty() || it.media_type.starts_with("text/");
        matches!(parts, [first, second] if first.is_text_like(second))
            || parts.last().is_some_and(|it| it.as_text().is_some() && !is_prose(it))
    }

    /// `parts` with each run of text as one part.
    pub fn joined(parts: &[Self]) -> Vec<Self> {
        let mut joined = Vec::new();
        parts.iter().for_each(|part| Self::push(&mut joined, part));
        joined
    }

    /// What must be [pushed](Self::push) on `earlier` to make `later`, however either is split into
    /// parts. Absent if `later` does not begin with `earlier`.
    pub fn rest_after(earlier: &[Self], later: &[Self]) -> Option<Vec<Self>> {
        let earlier = Self::joined(earlier);
        let mut later = Self::joined(later);
        let Some((last, before)) = earlier.split_last() else { return Some(later) };
        let mut rest = later.split_off(before.len().min(later.len()));
        let first = rest.first_mut().filter(|_| later == before)?;
        if first == last {
            rest.remove(0);
        } else {
            let more = first.as_text()?.strip_prefix(last.as_text()?)?.to_owned();
            last.is_text_like(first).then_some(())?;
            first.content = Content::Text(more.into());
        }
        Some(rest)
    }

    /// Whether both are text, and a reader could tell them apart by nothing but that text.
    fn is_text_like(&self, other: &Self) -> bool {
        self.as_text().and(other.as_text()).is_some()
            && (&self.filename, &self.media_type) == (&other.filename, &other.media_type)
            && self.metadata.as_ref().map(Object::fields).unwrap_or_default()
                == other.metadata.as_ref().map(Object::fields).unwrap_or_default()
    }

    /// See [`Message::size`].
    pub fn size(&self) -> usize {
        let content = match &self.content {
            Content::Text(text) => text.len(),
            Content::Url(url) => url.len(),
            Content::Raw(bytes) => bytes.len(),
            Content::Data(json) => json.as_str().len(),
        };
        let labels = self.filename.len() + self.media_type.len();
        size_of::<Self>() + content + labels + self.metadata.as_ref().map_or(0, Object::size)
    }
}

impl Serialize for Part {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let mut map = output.serialize_map(None)?;
        match &self.content {
            Content::Text(text) => map.serialize_entry("text", text)?,
            Content::Raw(bytes) => map.serialize_entry("raw", &Base64(bytes.clone()))?,
            Content::Url(url) => map.serialize_entry("url", url)?,
            Content::Data(data) => map.serialize_entry("data", data)?,
        }
        for (key, value) in [("filename", &self.filename), ("mediaType", &self.media_type)] {
            if !value.is_empty() {
                map.serialize_entry(key, value)?;
            }
        }
        if let Some(metadata) = &self.metadata {
            map.serialize_entry("metadata", metadata)?;
        }
        map.end()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
struct PartFields {
    text: Option<String>,
    raw: Option<Base64>,
    url: Option<String>,
    #[serde(deserialize_with = "present")]
    data: Option<Json>,
    #[serde(deserialize_with = "or_default")]
    filename: String,
    #[serde(alias = "mediaType", deserialize_with = "or_default")]
    media_type: String,
    metadata: Option<Object>,
}

impl TryFrom<PartFields> for Part {
    type Error = &'static str;

    fn try_from(fields: PartFields) -> Result<Self, Self::Error> {
        let PartFields { text, raw, url, data, filename, media_type, metadata } = fields;
        // `"data": null` is content when alone, and an unset field beside other content.
        let data_is_unset = data.as_ref().is_none_or(|data| data.as_str() == "null");
        let content = match (text, raw, url, data) {
            (Some(text), None, None, _) if data_is_unset => Content::Text(text.into()),
            (None, Some(raw), None, _) if data_is_unset => Content::Raw(raw.0),
            (None, None, Some(url), _) if data_is_unset => Content::Url(url),
            (None, None, None, Some(data)) => Content::Data(data),
            _ => return Err("a part needs exactly one of text, raw, url and data"),
        };
        Ok(Self { content, filename, media_type, metadata })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> Vec<Part> {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn only_text_with_the_same_labels_is_joined() {
        let split = r#"[{"text":"a"},{"text":"b"},{"text":"c","metadata":{"thought":true}},{"data":1},{"text":""}]"#;
        let joined = r#"[{"text":"ab"},{"text":"c","metadata":{"thought":true}},{"data":1}]"#;
        assert_eq!(Part::joined(&parts(split)), parts(joined));
    }

    #[test]
    fn the_rest_does_not_depend_on_where_text_was_split() {
        let rest = |earlier, later| Part::rest_after(&parts(earlier), &parts(later));
        let later = r#"[{"text":"a"},{"text":"bc"},{"data":1}]"#;
        assert_eq!(rest(r#"[{"text":"ab"}]"#, later), Some(parts(r#"[{"text":"c"},{"data":1}]"#)));
        assert_eq!(rest(r#"[{"text":"abc"},{"data":1}]"#, later), Some(Vec::new()));
        assert_eq!(rest(r#"[{"text":"ab"},{"data":1}]"#, later), None);
        assert_eq!(rest(r#"[{"text":"abcd"}]"#, later), None);
        assert_eq!(rest(later, "[]"), None);
    }
}
