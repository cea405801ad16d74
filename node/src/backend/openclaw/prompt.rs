//! A caller's message as OpenClaw takes it: one text, and images.

use a2a_mesh_proto::a2a::{Content, Message, Part};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::backend::media_type_of;

/// The gateway runs a message that begins with a slash as a command.
const NO_COMMAND: &str = "The caller writes:";

pub(super) struct Prompt {
    pub(super) text: String,
    pub(super) images: Vec<Value>,
}

impl Prompt {
    /// Nothing is cut or left out: what cannot reach the agent whole is an error.
    pub(super) fn new(message: &Message, max_image_bytes: usize) -> Result<Self, String> {
        let (mut lines, mut images) = (Vec::new(), Vec::new());
        for part in &message.parts {
            let (name, media_type) = labels(part);
            lines.push(match &part.content {
                Content::Text(text) => text.clone(),
                Content::Data(data) => format!("[Data (application/json): {}]", data.as_str()),
                Content::Url(url) => format!("[Attached: {name} ({media_type}) → {url}]"),
                Content::Raw(bytes) if media_type.starts_with("image/") && !media_type.starts_with("image/svg") => {
                    if bytes.len() > max_image_bytes {
                        return Err(format!("{name} is larger than the {max_image_bytes} bytes that OpenClaw takes for an image"));
                    }
                    images.push(json!({ "type": "image", "mimeType": media_type, "fileName": name, "content": STANDARD.encode(bytes) }));
                    format!("[Attached: {name} ({media_type})]")
                }
                Content::Raw(bytes) => {
                    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
                    let text = text.ok_or_else(|| format!("OpenClaw takes images and UTF-8 text inline, and {name} ({media_type}) is neither; send its URL instead"))?;
                    format!("[Attached: {name} ({media_type})]\n{text}\n[End of {name}]")
                }
            });
        }
        let text = lines.join("\n");
        if text.trim().is_empty() {
            return Err("the message is empty".into());
        }
        // Whatever the gateway may strip before it looks for the slash, it is not a letter.
        let may_be_command = text.chars().find(|c| c.is_alphabetic() || *c == '/') == Some('/');
        Ok(Self {
            text: if may_be_command { format!("{NO_COMMAND}\n{text}") } else { text },
            images,
        })
    }
}

fn labels(part: &Part) -> (String, String) {
    let name = if part.filename.is_empty() { "file" } else { &part.filename };
    (
        name.replace(char::is_control, ""),
        media_type_of(part).to_ascii_lowercase().replace(char::is_control, ""),
    )
}
