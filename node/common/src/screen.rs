//! What a message may bring to an agent. The home checks it for its caller, and the worker again,
//! because the home may be another operator's machine.

use std::collections::BTreeMap;

pub use a2a_mesh_actors::trace::TRACEPARENT;
use a2a_mesh_proto::a2a::{Content, Message, Part};
use a2a_mesh_proto::{Error, Setting};

use crate::guard::Guard;
use crate::media::{MediaTypes, media_type_of};
use crate::settings::{Limits, byte_count};

const MAX_HEADER_BYTES: usize = 8192;

pub struct Screen {
    pub files: Guard,
    media_types: MediaTypes,
    max_file_bytes: usize,
    max_parts: usize,
    /// In lower case.
    headers: Vec<String>,
}

impl Screen {
    pub fn new(
        limits: &Limits,
        media_types: MediaTypes,
        forward_headers: &[String],
        files: Guard,
    ) -> Self {
        let listed = forward_headers.iter().map(|name| name.to_ascii_lowercase());
        Self {
            files,
            media_types,
            max_file_bytes: byte_count(limits.max_file_size),
            max_parts: limits.max_parts,
            headers: listed.chain([TRACEPARENT.into()]).collect(),
        }
    }

    pub fn check_count(&self, parts: usize) -> Result<(), Error> {
        if parts > self.max_parts {
            return Err(Setting::MaxParts.refuses(format_args!(
                "the message has more parts than limits.max_parts ({})",
                self.max_parts
            )));
        }
        Ok(())
    }

    pub async fn check(&self, message: &Message) -> Result<(), Error> {
        self.check_count(message.parts.len())?;
        let checks =
            message.parts.iter().enumerate().map(|(index, part)| self.check_part(index, part));
        futures::future::try_join_all(checks).await.map(drop)
    }

    /// A URL is checked even if only the agent will fetch it, since the agent may have no guard.
    async fn check_part(&self, index: usize, part: &Part) -> Result<(), Error> {
        let field = || format!("message.parts[{index}]");
        match &part.content {
            Content::Text(_) | Content::Data(_) => return Ok(()),
            Content::Raw(bytes) if bytes.len() > self.max_file_bytes => {
                return Err(Setting::MaxFileSize.refuses(format_args!(
                    "{} is larger than limits.max_file_size ({} bytes)",
                    field(),
                    self.max_file_bytes
                )));
            }
            Content::Raw(_) => {}
            Content::Url(url) => {
                self.files.check(url).await.map_err(|why| why.in_field(&field()))?;
            }
        }
        let media_type = media_type_of(part);
        if !self.media_types.admit(&media_type) {
            let stated =
                if part.media_type.is_empty() { "has no media type, and counts as" } else { "is" };
            return Err(Setting::MediaTypes.refuses(format_args!(
                "{} {stated} {media_type:.100}, which server.media_types does not list",
                field()
            )));
        }
        Ok(())
    }

    /// Whether callers may bring credentials of their own for an agent.
    pub fn forwards_headers(&self) -> bool {
        self.headers.iter().any(|name| name != TRACEPARENT)
    }

    /// Those of a request's headers that go on to the agent.
    pub fn headers<'a>(&self, get: impl Fn(&str) -> Option<&'a str>) -> BTreeMap<String, String> {
        let kept = |name: &String| {
            let value = get(name).filter(|value| value.len() <= MAX_HEADER_BYTES)?;
            (name != TRACEPARENT || is_traceparent(value)).then(|| (name.clone(), value.into()))
        };
        self.headers.iter().filter_map(kept).collect()
    }
}

/// W3C Trace Context has a receiver drop one that it cannot parse.
fn is_traceparent(value: &str) -> bool {
    let is_hex = |field: &str| field.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let has_ids = value.split('-').skip(1).take(2).all(|id| id.bytes().any(|byte| byte != b'0'));
    value.split('-').map(str::len).eq([2, 32, 16, 2]) && value.split('-').all(is_hex) && has_ids
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn trace_parents() {
        a2a_mesh_fuzz::target!(
            ["00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"],
            |bytes| {
                assert!(!is_traceparent(&String::from_utf8_lossy(bytes)) || bytes.len() == 55);
            }
        );
    }
}
