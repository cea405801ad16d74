//! Reads the tasks, messages and updates that agents send.
//!
//! Real agents mix the dialects, even inside one event, so the fields decide what a value is. The
//! dialect only settles what they leave open. Content that cannot be read is an error, never absent.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Dialect;
use super::v03::read_state;
use crate::Error;
use crate::a2a::{
    Artifact, ArtifactUpdate, Content, Item, Message, Part, Role, StatusUpdate, Task, TaskStatus,
};
use crate::json::{self, Base64, Json, Object};

/// An empty part takes forty times its bytes in memory, so a limit on bytes is not enough.
const MAX_VALUES: usize = 2_000_000;
/// What a part may have beside its content.
const PART_LABELS: [&str; 6] = ["kind", "type", "metadata", "mediaType", "mimeType", "filename"];

impl Dialect {
    pub(super) fn read_item(self, text: &[u8]) -> Result<Item, Error> {
        let outer = Fields::parse(text)?;
        let is_bare = ["status", "parts", "content"].iter().any(|name| outer.get(name).is_some());
        let wrapped = ["task", "message", "msg", "statusUpdate", "artifactUpdate"]
            .into_iter()
            .find_map(|name| Some((name, Fields::of(outer.get(name)?, name).ok()?)))
            .filter(|_| !is_bare);
        let (kind, it) = wrapped.unwrap_or_else(|| (outer.kind(), outer));
        let task_id = it.either_text("taskId", "id");
        let context_id = it.text("contextId");
        Ok(match kind {
            "task" => Item::Task(self.task(&it)?),
            "message" | "msg" => Item::Message(self.message(&it)?),
            "statusUpdate" => Item::StatusUpdate(StatusUpdate {
                task_id,
                context_id,
                status: self.status(&it)?,
                metadata: it.metadata(),
                goes_on: false,
            }),
            "artifactUpdate" => Item::ArtifactUpdate(ArtifactUpdate {
                task_id,
                context_id,
                artifact: self.artifact(it.required("artifact")?)?,
                append: it.flag("append"),
                last_chunk: it.flag("lastChunk"),
                metadata: it.metadata(),
            }),
            _ => return Err(Error::invalid("result", "is no task, message or update")),
        })
    }

    /// Takes one in the wrapper of a stream too.
    pub(super) fn read_task(self, text: &[u8]) -> Result<Task, Error> {
        let outer = Fields::parse(text)?;
        match outer.get("task").filter(|_| outer.get("status").is_none()) {
            Some(task) => self.task(&Fields::of(task, "task")?),
            None if outer.get("id").or(outer.get("status")).is_some() => self.task(&outer),
            None => Err(Error::invalid("result", "is no task")),
        }
    }

    fn task(self, it: &Fields) -> Result<Task, Error> {
        let message = |raw| self.message(&Fields::of(raw, "history")?);
        Ok(Task {
            id: it.either_text("id", "taskId"),
            context_id: it.text("contextId"),
            status: self.status(it)?,
            artifacts: it
                .list("artifacts")
                .map(|it| self.artifact(it))
                .collect::<Result<_, _>>()?,
            history: it.list("history").map(message).collect::<Result<_, _>>()?,
            metadata: it.metadata(),
        })
    }

    fn status(self, owner: &Fields) -> Result<TaskStatus, Error> {
        let state =
            |raw: &RawValue| read_state(json::decode(raw.get().as_bytes(), "status.state")?);
        let it = match owner.get("status") {
            None => return Ok(TaskStatus::default()),
            Some(raw) if is_object(raw) => Fields::of(raw, "status")?,
            Some(raw) => return Ok(TaskStatus { state: state(raw)?, ..TaskStatus::default() }),
        };
        let message = |raw| match text_of(raw) {
            Some(text) => Ok(Message::from_agent(text)),
            None => self.message(&Fields::of(raw, "status.message")?),
        };
        Ok(TaskStatus {
            state: it.get("state").map(state).transpose()?.unwrap_or_default(),
            message: it.get("message").or(it.get("update")).map(message).transpose()?,
            // Agents write local times with no offset, and nodes stamp every status themselves.
            timestamp: it.text("timestamp").parse().ok(),
        })
    }

    fn message(self, it: &Fields) -> Result<Message, Error> {
        let role = match it.text("role").to_ascii_lowercase().trim_start_matches("role_") {
            "user" | "1" => Role::User,
            "" | "unspecified" | "0" => Role::Unspecified,
            _ => Role::Agent,
        };
        let message = Message {
            message_id: it.text("messageId"),
            context_id: it.text("contextId"),
            task_id: it.text("taskId"),
            role,
            parts: self.parts(it)?,
            metadata: it.metadata(),
            extensions: it.texts("extensions"),
            reference_task_ids: it.texts("referenceTaskIds"),
        };
        Ok(message.with_agent_id(it.json("agentId")))
    }

    fn artifact(self, raw: &RawValue) -> Result<Artifact, Error> {
        let it = Fields::of(raw, "artifact")?;
        Ok(Artifact {
            artifact_id: it.either_text("artifactId", "id"),
            name: it.text("name"),
            description: it.text("description"),
            parts: self.parts(&it)?,
            metadata: it.metadata(),
            extensions: it.texts("extensions"),
        })
    }

    fn parts(self, owner: &Fields) -> Result<Vec<Part>, Error> {
        let read = |raw| match text_of(raw) {
            Some(text) => Ok(Part::text(text)),
            None => self.part(&Fields::of(raw, "parts")?),
        };
        let listed = ["parts", "content", "text"].into_iter().flat_map(|name| owner.list(name));
        listed.map(read).collect()
    }

    fn part(self, it: &Fields) -> Result<Part, Error> {
        let nested = it.get("file").map(|raw| Fields::of(raw, "parts.file")).transpose()?;
        let file = nested.as_ref().unwrap_or(it);
        let invalid = |problem| Error::invalid("parts", problem);
        let bytes = |raw: &RawValue| json::decode::<Base64>(raw.get().as_bytes(), "parts");
        let mut metadata = it.metadata();

        let mut found = Vec::new();
        if let Some(raw) = it.get("text") {
            found.push(Content::Text(
                text_of(raw).ok_or_else(|| invalid("a text is no string"))?.into(),
            ));
        }
        if let Some(raw) = it.get("raw").or(file.get("bytes")) {
            found.push(Content::Raw(bytes(raw)?.0));
        }
        if let Some(raw) = file.get("fileWithBytes") {
            found.push(Content::Raw(self.unpack_file(bytes(raw)?.0).map_err(invalid)?));
        }
        let url = it.get("url").or(file.get("uri")).or(file.get("fileWithUri"));
        found.extend(url.and_then(text_of).map(Content::Url));
        if let Some(data) = it.json("data") {
            let is_tagged = it.get("kind").is_some();
            found.push(Content::Data(self.unpack_data(data, is_tagged, &mut metadata)));
        }
        // Some encoders write every field of a part, the unset ones as empty.
        if found.len() > 1 {
            let first = found[0].clone();
            found.retain(|content| !is_empty(content));
            found.extend(found.is_empty().then_some(first));
        }
        let content = match (found.pop(), found.is_empty()) {
            (Some(content), true) => content,
            (Some(_), false) => return Err(invalid("a part has more than one kind of content")),
            (None, _) if it.names().any(|name| name == "data") => Content::Data(Json::null()),
            (None, _) if it.has_only(&PART_LABELS) => Content::Text(Default::default()),
            (None, _) => return Err(invalid("a part has no text, file or data")),
        };
        let or_nested = |name, nested| {
            Some(it.text(name)).filter(|it| !it.is_empty()).unwrap_or_else(|| file.text(nested))
        };
        Ok(Part {
            content,
            filename: or_nested("filename", "name"),
            media_type: or_nested("mediaType", "mimeType"),
            metadata,
        })
    }
}

/// Roughly those that would be decoded. Data and metadata stay text, whatever is in them.
fn count_values(text: &[u8]) -> usize {
    let mut count = 0;
    let mut depth = 0usize;
    let mut opaque_below = usize::MAX;
    let mut bytes = text.iter().enumerate();
    let mut in_string = false;
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => {
                in_string = !in_string;
                if !in_string && text[..at].ends_with(b"data") {
                    opaque_below = opaque_below.min(depth);
                }
            }
            b'\\' if in_string => _ = bytes.next(),
            _ if in_string => {}
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' if depth <= opaque_below => {
                count += 1;
                opaque_below = usize::MAX;
            }
            _ => {}
        }
    }
    count
}

fn is_empty(content: &Content) -> bool {
    match content {
        Content::Text(text) => text.is_empty(),
        Content::Url(url) => url.is_empty(),
        Content::Raw(bytes) => bytes.is_empty(),
        Content::Data(data) => data.as_str() == "{}",
    }
}

fn is_object(raw: &RawValue) -> bool {
    raw.get().starts_with('{')
}

/// A number counts as its digits, since ids are often numbers.
fn text_of(raw: &RawValue) -> Option<String> {
    match raw.get().as_bytes().first()? {
        b'"' => serde_json::from_str(raw.get()).ok(),
        b'0'..=b'9' | b'-' => Some(raw.get().into()),
        _ => None,
    }
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

impl Name<'_> {
    /// In camel or snake case.
    fn is(&self, name: &str) -> bool {
        let letters = self.0.bytes().filter(|byte| *byte != b'_');
        letters.map(|it| it.to_ascii_lowercase()).eq(name.bytes().map(|it| it.to_ascii_lowercase()))
    }
}

/// One object. Its values stay text, so that numbers keep their digits.
struct Fields<'a>(BTreeMap<Name<'a>, &'a RawValue>);

impl<'a> Fields<'a> {
    fn parse(text: &'a [u8]) -> Result<Self, Error> {
        if text.len() > MAX_VALUES && count_values(text) > MAX_VALUES {
            return Err(Error::invalid(
                "result",
                format_args!("has more than {MAX_VALUES} values"),
            ));
        }
        serde_json::from_slice(text).map(Self).map_err(|_| Error::invalid("result", "is no object"))
    }

    fn of(raw: &'a RawValue, field: &str) -> Result<Self, Error> {
        serde_json::from_str(raw.get()).map(Self).map_err(|_| Error::invalid(field, "is no object"))
    }

    /// What an item with no wrapper is, by the name that its wrapper would have.
    fn kind(&self) -> &'static str {
        let has = |name| self.get(name).is_some();
        match &*self.text("kind") {
            _ if has("artifact") => "artifactUpdate",
            "task" => "task",
            "message" => "message",
            "status-update" => "statusUpdate",
            _ if has("messageId") || has("role") || has("parts") => "message",
            _ if has("status") && has("id") && !has("final") || has("artifacts") => "task",
            _ if has("status") => "statusUpdate",
            _ => "",
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|name| &*name.0)
    }

    fn has_only(&self, names: &[&str]) -> bool {
        let is_listed = |name: &Name| names.iter().any(|listed| name.is(listed));
        self.0.iter().all(|(name, raw)| raw.get() == "null" || is_listed(name))
    }

    /// `null` counts as absent.
    fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(key, raw)| key.is(name) && raw.get() != "null").map(|(_, raw)| *raw)
    }

    fn required(&self, name: &str) -> Result<&'a RawValue, Error> {
        self.get(name).ok_or_else(|| Error::invalid(name, "is missing"))
    }

    fn text(&self, name: &str) -> String {
        self.get(name).and_then(text_of).unwrap_or_default()
    }

    fn either_text(&self, name: &str, other: &str) -> String {
        self.get(name).or(self.get(other)).and_then(text_of).unwrap_or_default()
    }

    fn flag(&self, name: &str) -> bool {
        self.get(name).is_some_and(|it| it.get().trim_matches('"').eq_ignore_ascii_case("true"))
    }

    /// One value counts as a list of one.
    fn list(&self, name: &str) -> impl Iterator<Item = &'a RawValue> + use<'a> {
        let items = self.get(name).map(|raw| serde_json::from_str(raw.get()).unwrap_or(vec![raw]));
        items.into_iter().flatten().filter(|raw| raw.get() != "null")
    }

    fn texts(&self, name: &str) -> Vec<String> {
        self.list(name).filter_map(text_of).collect()
    }

    fn json(&self, name: &str) -> Option<Json> {
        serde_json::from_str(self.get(name)?.get()).ok()
    }

    /// Metadata that is no object is kept as the `value` of one.
    fn metadata(&self) -> Option<Object> {
        let json = self.json("metadata")?;
        Some(json.clone().try_into().unwrap_or_else(|_| Object::default().with("value", json)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, Error> {
        Dialect::V1.read_item(text.as_bytes()).map(|item| json::encode(&item))
    }

    #[test]
    fn every_spelling_of_an_event_reads_the_same() {
        let wanted = r#"{"statusUpdate":{"taskId":"7","status":{"state":"TASK_STATE_CANCELED","message":{"role":"ROLE_AGENT","parts":[{"text":"no"}]}}}}"#;
        for spelling in [
            wanted,
            r#"{"kind":"status-update","taskId":"7","status":{"state":"canceled","message":{"role":"agent","parts":[{"kind":"text","text":"no"}]}},"final":true}"#,
            r#"{"status_update":{"task_id":7,"status":{"state":"TASK_STATE_CANCELLED","update":{"role":"assistant","content":{"text":"no"}}}}}"#,
            r#"{"id":"7","final":true,"status":{"state":"canceled","timestamp":"noon","message":{"role":"agent","parts":[{"text":"no","url":"","data":null}]}}}"#,
        ] {
            assert_eq!(read(spelling).unwrap(), wanted, "{spelling}");
        }
    }

    #[test]
    fn only_values_that_are_decoded_count() {
        assert_eq!(count_values(br#"{"parts":[{},{},{"data":[1,2,3],"text":"a,b"}]}"#), 3);
    }

    #[test]
    fn content_that_cannot_be_read_is_an_error() {
        for part in
            [r#"{"video":"x"}"#, r#"{"text":["x"]}"#, r#"{"raw":"!"}"#, r#"{"text":"x","url":"y"}"#]
        {
            let event = format!(r#"{{"taskId":"t","artifact":{{"parts":[{part}]}}}}"#);
            assert!(read(&event).is_err(), "{part}");
        }
    }
}
