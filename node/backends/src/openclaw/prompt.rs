//! A caller's message as OpenClaw takes it: one text, images, and files that are stored beforehand.

use a2a_mesh_common::media::media_type_of;
use a2a_mesh_proto::a2a::{Content, Message, Part};
use a2a_mesh_proto::json::encode;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::{Value, json};

use super::gateway::Limits;

/// The gateway runs a message that begins with a slash as a command.
const NO_COMMAND: &str = "The caller writes:";
/// A longer text would crowd the model's context, so the agent gets it as a file.
const MAX_INLINE_TEXT: usize = 256 * 1024;
/// More than a request needs beside its message, and than a part needs beside its content and name.
const REQUEST_OVERHEAD: usize = 2048;
const PART_OVERHEAD: usize = 256;

#[derive(Default)]
pub(super) struct Prompt {
    /// One for each part.
    lines: Vec<String>,
    /// They go with the request.
    images: Vec<File>,
    /// Each waits to be [stored](super::upload) and then [settled](Self::settle).
    pub(super) uploads: Vec<File>,
    /// A note for each file that does not reach the agent.
    pub(super) left_out: Vec<String>,
}

pub(super) struct File {
    /// Its place among the message's parts.
    pub(super) index: usize,
    name: String,
    media_type: String,
    pub(super) content: Bytes,
}

impl Prompt {
    pub(super) fn new(message: &Message, limits: &Limits) -> Self {
        let mut prompt =
            Self { lines: message.parts.iter().map(line).collect(), ..Self::default() };
        let fixed = encode(&prompt.lines).len() + PART_OVERHEAD * prompt.lines.len();
        let mut bytes_left = limits.frame.saturating_sub(fixed + REQUEST_OVERHEAD);
        let mut fits =
            |size: usize| bytes_left.checked_sub(size).inspect(|rest| bytes_left = *rest).is_some();
        for (index, part) in message.parts.iter().enumerate() {
            let Content::Raw(content) = &part.content else { continue };
            let (name, media_type) = labels(part);
            let file = File { index, name, media_type, content: content.clone() };
            if file.is_image() && content.len() > limits.image {
                let why = format!(
                    "it is larger than the {} bytes that OpenClaw takes for an image",
                    limits.image
                );
                prompt.settle(&file, Err(why));
            } else if file.is_image() && fits(content.len().div_ceil(3) * 4 + file.name.len()) {
                prompt.images.push(file);
            } else if let Some(text) =
                file.text().filter(|text| fits(encode(text).len() + file.name.len()))
            {
                prompt.lines[index] += &format!("\n{text}\n[End of {}]", file.name);
            } else {
                prompt.uploads.push(file);
            }
        }
        prompt
    }

    /// Tells the agent where the gateway has stored `file`, or why it is not there.
    pub(super) fn settle(&mut self, file: &File, stored: Result<String, String>) {
        match stored {
            // OpenClaw's own words for an attachment, whose address its tools can open.
            Ok(address) => self.lines[file.index] += &format!("\n[media attached: {address}]"),
            Err(why) => {
                let note = format!(
                    "[The file {} ({}) did not reach the agent: {why}.]",
                    file.name, file.media_type
                );
                self.lines[file.index].clone_from(&note);
                self.left_out.push(note);
            }
        }
    }

    /// Makes uploads of the images, and returns whether there were any.
    pub(super) fn detach_images(&mut self) -> bool {
        self.uploads.append(&mut self.images);
        !self.uploads.is_empty()
    }

    pub(super) fn attachments(&self) -> Vec<Value> {
        self.images.iter().map(File::attachment).collect()
    }

    pub(super) fn text(&self) -> String {
        let text = self.lines.join("\n");
        // Whatever the gateway may strip before it looks for the slash, it is not a letter.
        let may_be_command = text.chars().find(|c| c.is_alphabetic() || *c == '/') == Some('/');
        if may_be_command { format!("{NO_COMMAND}\n{text}") } else { text }
    }
}

impl File {
    pub(super) fn attachment(&self) -> Value {
        let kind = if self.is_image() { "image" } else { "file" };
        json!({ "type": kind, "mimeType": self.media_type, "fileName": self.name, "content": STANDARD.encode(&self.content) })
    }

    fn is_image(&self) -> bool {
        self.media_type.starts_with("image/") && !self.media_type.starts_with("image/svg")
    }

    /// A PDF can be all ASCII, and is still not for reading as it is.
    fn text(&self) -> Option<&str> {
        let text = str::from_utf8(&self.content).ok()?;
        let is_plain = !text.contains('\0') && !text.starts_with("%PDF-");
        (is_plain && text.len() <= MAX_INLINE_TEXT).then_some(text)
    }
}

/// An inline file's content is added later.
fn line(part: &Part) -> String {
    let (name, media_type) = labels(part);
    match &part.content {
        Content::Text(text) => text.to_string(),
        Content::Data(data) => format!("[Data (application/json): {}]", data.as_str()),
        Content::Url(url) => format!("[Attached: {name} ({media_type}) → {url}]"),
        Content::Raw(_) => format!("[Attached: {name} ({media_type})]"),
    }
}

fn labels(part: &Part) -> (String, String) {
    let name = if part.filename.is_empty() { "file" } else { &part.filename };
    (
        name.replace(char::is_control, ""),
        media_type_of(part).to_ascii_lowercase().replace(char::is_control, ""),
    )
}
