//! What a model is told: the caller's message, and the conversation before it.

use std::borrow::Cow;

use a2a_mesh_actors::memory::MemoryScope;
use a2a_mesh_actors::store::{Conversation, Earlier};
use a2a_mesh_common::media::media_type;
use a2a_mesh_proto::Error;
use a2a_mesh_proto::a2a::{Content, Message, Part, Role, Task};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::command::name_of;
use crate::downloads::Downloads;

const BETWEEN_PARTS: &str = "\n\n";

/// The caller's `message`, as a message of a request.
pub(super) async fn question(
    message: Message,
    downloads: &Downloads,
    memory: &MemoryScope,
) -> Result<Value, String> {
    let mut content = Vec::new();
    for mut part in message.parts {
        if let Content::Url(url) = &part.content {
            let bytes = downloads.fetch(url, memory).await?;
            part = Part { filename: name_of(&part), content: Content::Raw(bytes), ..part };
        }
        content.push(match (&part.content, image_type(&part), text_of(&part)) {
            (Content::Raw(bytes), Some(kind), _) => {
                let url = format!("data:{kind};base64,{}", BASE64_STANDARD.encode(bytes));
                json!({ "type": "image_url", "image_url": { "url": url } })
            }
            (_, _, Some(text)) => json!({ "type": "text", "text": text }),
            _ => {
                return Err(format!(
                    "a model takes images and text in UTF-8, and the file {} is neither",
                    name_of(&part)
                ));
            }
        });
    }
    // A server for a model that sees no images may take only a string.
    let texts: Option<Vec<_>> = content.iter().map(|it| it["text"].as_str()).collect();
    let text = texts.map(|it| Value::from(it.join(BETWEEN_PARTS)));
    Ok(json!({ "role": "user", "content": text.unwrap_or_else(|| content.into()) }))
}

/// Absent unless `part` is a picture. A drawing in SVG is text.
fn image_type(part: &Part) -> Option<String> {
    let stated = part.media_type.split(';').next().unwrap_or_default().trim().to_lowercase();
    let is_vague = ["", "application/octet-stream"].contains(&&*stated);
    let kind = if is_vague { media_type(&part.filename) } else { stated };
    kind.strip_prefix("image/")
        .is_some_and(|it| it.chars().all(|c| c.is_ascii_alphanumeric()))
        .then_some(kind)
}

fn text_of(part: &Part) -> Option<Cow<'_, str>> {
    match &part.content {
        Content::Text(text) => Some(text.as_str().into()),
        Content::Data(data) => Some(data.as_str().into()),
        Content::Raw(bytes) if image_type(part).is_none() => {
            let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
            let is_text = !has_errors && !text.contains('\0') && !text.starts_with("%PDF-");
            is_text.then(|| format!("The file {}:\n{text}", name_of(part)).into())
        }
        Content::Raw(_) | Content::Url(_) => None,
    }
}

/// The latest exchanges that fit the budget.
#[derive(Default)]
pub(super) struct History {
    /// Each question with its answer, the last first.
    exchanges: Vec<Exchange>,
    earlier: Earlier,
}

struct Exchange {
    /// The question and the answer.
    texts: [String; 2],
    is_shortened: bool,
}

impl Exchange {
    /// One image would fill the budget, and a URL's file may have changed.
    fn of(task: &Task) -> Self {
        let asked = task.history.iter().filter(|it| it.role == Role::User).flat_map(|it| &it.parts);
        let not_again = |part| {
            format!("[the file {} was sent here, and is not shown again]", name_of(part)).into()
        };
        let asked =
            Vec::from_iter(asked.map(|part| text_of(part).unwrap_or_else(|| not_again(part))));
        let answer = task.artifacts.iter().flat_map(|it| &it.parts).filter_map(Part::as_text);
        // Some servers refuse an empty message.
        let or_blank = |text: String| if text.is_empty() { "…".into() } else { text };
        Self {
            texts: [asked.join(BETWEEN_PARTS), answer.collect()].map(or_blank),
            is_shortened: false,
        }
    }

    fn bytes(&self) -> usize {
        self.texts.iter().map(String::len).sum()
    }

    fn shorten_each_to(&mut self, bytes: usize) {
        for text in self.texts.iter_mut().filter(|it| it.len() > bytes) {
            text.truncate(text.floor_char_boundary(bytes));
            text.push_str("\n[the rest is left out]");
            self.is_shortened = true;
        }
    }
}

impl History {
    pub(super) async fn read(
        conversation: Option<&Conversation>,
        budget: usize,
    ) -> Result<Self, Error> {
        let Some(conversation) = conversation else { return Ok(Self::default()) };
        let mut history = Self { earlier: conversation.earlier().await?, ..Self::default() };
        let mut room = budget;
        for id in &history.earlier.tasks {
            let Some(task) = conversation.read(id).await? else { break };
            let mut exchange = Exchange::of(&task);
            // Otherwise one long document would hide all that was said before it.
            if exchange.bytes() > room.max(budget / 2) {
                exchange.shorten_each_to(budget / 4);
            }
            let Some(rest) = room.checked_sub(exchange.bytes()) else { break };
            room = rest;
            history.exchanges.push(exchange);
        }
        Ok(history)
    }

    /// Drops the older half. Returns whether there was anything to drop.
    pub(super) fn halve(&mut self) -> bool {
        let length = self.exchanges.len();
        self.exchanges.truncate(length / 2);
        length > 0
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = Value> {
        let said = self
            .exchanges
            .iter()
            .rev()
            .flat_map(|it| ["user", "assistant"].into_iter().zip(&it.texts));
        said.map(|(role, text)| json!({ "role": role, "content": text }))
    }

    /// For the task's metadata. Absent if there is no history to speak of.
    pub(super) fn account(&self) -> Option<Value> {
        let (Earlier { total, lacks_start, .. }, sent) = (&self.earlier, self.exchanges.len());
        let shortened = self.exchanges.iter().filter(|it| it.is_shortened).count();
        (*total > 0 || *lacks_start).then(|| json!({ "sent": sent, "shortened": shortened, "leftOut": total.saturating_sub(sent), "lacksStart": lacks_start }))
    }
}
