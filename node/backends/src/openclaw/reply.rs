//! What OpenClaw answers, as A2A parts.

use std::path::{Path, PathBuf};

use a2a_mesh_common::media::{media_type, media_type_of};
use a2a_mesh_proto::a2a::{Content, Part};
use serde_json::Value;
use tokio::fs;

use crate::links::file_links;

/// The flags of payloads that are about the run, such as a change of model, and no part of its answer.
const ASIDES: [&str; 4] =
    ["isReasoning", "isStatusNotice", "isFallbackNotice", "isCompactionNotice"];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Reply {
    pub(super) text: String,
    /// URLs, or paths on the gateway's disk. The model chooses them.
    pub(super) media: Vec<String>,
}

pub(super) struct Media {
    pub(super) folder: Option<PathBuf>,
    pub(super) max_bytes: usize,
}

impl Reply {
    pub(super) fn of_payloads(payloads: &Value) -> Self {
        let payloads = payloads
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| ASIDES.iter().all(|flag| it[flag] != true));
        let mut texts = Vec::new();
        let mut media = Vec::new();
        for payload in payloads {
            texts.extend(payload["text"].as_str().filter(|text| !text.is_empty()));
            let listed = payload["mediaUrls"].as_array().into_iter().flatten();
            for place in
                listed.chain([&payload["mediaUrl"]]).filter_map(Value::as_str).map(String::from)
            {
                if !media.contains(&place) {
                    media.push(place);
                }
            }
        }
        Self { text: texts.join("\n\n"), media }
    }

    /// For the model's own words, in which the gateway has not picked out the media.
    pub(super) fn of_text(text: &str) -> Self {
        let place =
            |line: &str| line.trim().strip_prefix("MEDIA:").map(|place| place.trim().to_owned());
        let said: Vec<_> = text.lines().filter(|line| place(line).is_none()).collect();
        Self { text: said.join("\n"), media: text.lines().filter_map(place).collect() }
    }
}

impl Media {
    /// The parts that follow the reply's text.
    pub(super) async fn files(&self, reply: &Reply) -> Vec<Part> {
        let mut parts = Vec::new();
        for place in &reply.media {
            let name = place
                .split(['?', '#'])
                .next()
                .unwrap_or_default()
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .to_owned();
            parts.push(if place.starts_with("https://") || place.starts_with("http://") {
                let part = Part { filename: name, ..Part::new(Content::Url(place.clone())) };
                Part { media_type: media_type_of(&part), ..part }
            } else {
                match self.read(place.trim_start_matches("file://").as_ref()).await {
                    Ok(content) => Part {
                        media_type: media_type(&name),
                        filename: name,
                        ..Part::new(Content::Raw(content.into()))
                    },
                    Err(why) => Part::text(format!("\n[A file was left out: {why}.]")),
                }
            });
        }
        let links: Vec<_> = file_links(&reply.text)
            .into_iter()
            .filter(|link| parts.iter().all(|it| it.content != link.content))
            .collect();
        [parts, links].concat()
    }

    /// The errors tell a caller nothing of what is on the disk.
    async fn read(&self, path: &Path) -> Result<Vec<u8>, &'static str> {
        const OUTSIDE: &str = "it is not in the agent's media_dir";
        let folder =
            fs::canonicalize(self.folder.as_ref().ok_or(OUTSIDE)?).await.map_err(|_| OUTSIDE)?;
        let path = fs::canonicalize(folder.join(path))
            .await
            .ok()
            .filter(|path| path.starts_with(&folder))
            .ok_or(OUTSIDE)?;
        let metadata = fs::metadata(&path).await.ok().filter(|it| it.is_file()).ok_or(OUTSIDE)?;
        if metadata.len() > self.max_bytes as u64 {
            return Err("it is larger than limits.max_file_size");
        }
        fs::read(path).await.map_err(|_| "the node cannot read it")
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn replies() {
        a2a_mesh_fuzz::target!(
            [r#"[{"text":"hi","mediaUrls":["/a.png"],"mediaUrl":"/b"}]"#, "hi\nMEDIA: /a.png"],
            |bytes| {
                Reply::of_text(&String::from_utf8_lossy(bytes));
                _ = serde_json::from_slice(bytes).map(|payloads| Reply::of_payloads(&payloads));
            }
        );
    }
}
