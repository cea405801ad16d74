//! What callers and agents say: messages, artifacts and their parts.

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

    pub fn take_agent_id(&mut self) -> Option<String> {
        let id = self.agent_id()?;
        self.metadata = self.metadata.take().and_then(|it| it.without(AGENT_ID));
        Some(id)
    }

    /// The text parts, one to a line.
    pub fn text(&self) -> String {
        self.parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Text(String),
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
        Self::new(Content::Text(text.into()))
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The bytes of content and metadata, as limits count them.
    pub fn size(&self) -> usize {
        let content = match &self.content {
            Content::Text(text) | Content::Url(text) => text.len(),
            Content::Raw(bytes) => bytes.len(),
            Content::Data(json) => json.as_str().len(),
        };
        content + self.metadata.as_ref().map_or(0, |metadata| metadata.as_json().as_str().len())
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
            (Some(text), None, None, _) if data_is_unset => Content::Text(text),
            (None, Some(raw), None, _) if data_is_unset => Content::Raw(raw.0),
            (None, None, Some(url), _) if data_is_unset => Content::Url(url),
            (None, None, None, Some(data)) => Content::Data(data),
            _ => return Err("a part needs exactly one of text, raw, url and data"),
        };
        Ok(Self { content, filename, media_type, metadata })
    }
}
