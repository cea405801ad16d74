//! Turns the events of a model's stream into reports.

use a2a_mesh_actors::backend::Report;
use a2a_mesh_proto::a2a::{Artifact, Part, TaskState};
use a2a_mesh_proto::event::Chunk;
use a2a_mesh_proto::json::{Json, Object};
use serde_json::{Value, json};

use super::server::{FILTERED, words_of};
use crate::a2a::INCOMPLETE;
use crate::status::status;

/// Keys of a task's metadata.
const USAGE: &str = "a2a-mesh/usage";
pub const HISTORY: &str = "a2a-mesh/history";
/// The values of `finish_reason` by which servers say that the model has said all that it had to.
const WHOLE: [&str; 6] = ["stop", "stop_sequence", "end_turn", "eos", "eos_token", "complete"];
const MAX_REFUSAL_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Answer {
    has_text: bool,
    refusal: String,
    /// The `finish_reason`.
    finish: Option<String>,
    tokens: Option<[u64; 2]>,
}

/// What one event has brought.
pub(super) struct Piece {
    pub(super) chunk: Option<Chunk>,
    pub(super) is_thought: bool,
}

pub(super) fn rejected(why: String) -> Report {
    status(TaskState::Rejected, Some(why), None)
}

pub(super) fn thinking() -> Report {
    status(TaskState::Working, Some("the model is thinking".into()), None)
}

impl Answer {
    pub(super) fn hear(&mut self, event: &[u8]) -> Result<Piece, String> {
        let event = serde_json::from_slice(event).ok().filter(Value::is_object);
        let event: Value =
            event.ok_or("the model's server has sent an event that is no JSON object")?;
        if !event["error"].is_null() || event["object"] == "error" {
            let words = words_of(&event).unwrap_or("it gives no reason");
            return Err(format!("the model's server has failed: {words}"));
        }
        let tokens = |kind| event["usage"][kind].as_u64();
        self.tokens = tokens("prompt_tokens")
            .zip(tokens("completion_tokens"))
            .map(Into::into)
            .or(self.tokens);
        let choice = &event["choices"][0];
        if let Some(finish) = choice["finish_reason"].as_str().filter(|it| !it.is_empty()) {
            self.finish = Some(format!("{finish:.64}"));
        }
        // A server that cannot stream gives the whole message.
        let said = choice.get("delta").unwrap_or(&choice["message"]);
        if self.refusal.len() < MAX_REFUSAL_BYTES {
            self.refusal += said["refusal"].as_str().unwrap_or_default();
        }
        let (text, has_thinking_part) = match &said["content"] {
            Value::Null => (String::new(), false),
            Value::String(text) => (text.clone(), false),
            Value::Array(parts) => (
                parts.iter().filter_map(|it| it["text"].as_str()).collect(),
                parts.iter().any(|it| it["type"] == "thinking"),
            ),
            _ => return Err("the model's server has sent content that is no text".into()),
        };
        let is_thought = has_thinking_part
            || ["reasoning_content", "reasoning"]
                .iter()
                .any(|it| said[it].as_str().is_some_and(|it| !it.is_empty()));
        Ok(Piece { chunk: (!text.is_empty()).then(|| self.chunk(text, false)), is_thought })
    }

    fn chunk(&mut self, text: String, last_chunk: bool) -> Chunk {
        let artifact = Artifact {
            artifact_id: "answer".into(),
            parts: vec![Part::text(text)],
            ..Artifact::default()
        };
        let append = std::mem::replace(&mut self.has_text, true);
        Chunk { artifact, append, last_chunk, ..Chunk::default() }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.finish.is_some()
    }

    /// Those of the input, and of the output.
    pub(super) fn tokens(&self) -> Option<[u64; 2]> {
        self.tokens
    }

    /// `history` says what the model was told of the conversation.
    pub(super) fn end(mut self, history: Option<Value>) -> Vec<Report> {
        let Some(finish) = self.finish.take() else {
            return vec![Report::Lost(
                "the model's server ended its stream before the answer had ended".into(),
            )];
        };
        let mut metadata = Vec::from_iter(history.map(|it| (HISTORY, it)));
        metadata.extend(self.tokens.map(|[input, output]| {
            (USAGE, json!({ "inputTokens": input, "outputTokens": output }))
        }));
        let stopped = match &*finish {
            "length" | "model_length" => "the model reached its limit of tokens".into(),
            _ => format!("the model was stopped ({finish})"),
        };
        let (state, why) = if !self.refusal.is_empty() {
            (TaskState::Rejected, Some(self.refusal.clone()))
        } else if finish.starts_with(FILTERED) {
            (
                TaskState::Rejected,
                Some("the content filter of the model's server has stopped the answer".into()),
            )
        } else if WHOLE.iter().any(|it| finish.eq_ignore_ascii_case(it)) {
            (TaskState::Completed, None)
        } else if finish == "error" {
            (TaskState::Failed, Some(stopped))
        } else if self.has_text {
            metadata.push((INCOMPLETE, stopped.into()));
            (TaskState::Completed, None)
        } else {
            (TaskState::Failed, Some(format!("{stopped} before it had said anything")))
        };
        let metadata = metadata.into_iter().fold(None, |all: Option<Object>, (key, value)| {
            Some(all.unwrap_or_default().with(key, Json::of(&value)))
        });
        let last = self.has_text.then(|| Report::Chunk(self.chunk(String::new(), true)));
        last.into_iter().chain([status(state, why, metadata)]).collect()
    }
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn model_events() {
        let samples = [
            r#"{"choices":[{"delta":{"content":"a"},"finish_reason":"length"}],"usage":{"prompt_tokens":1,"completion_tokens":2}}"#,
            r#"{"choices":[{"message":{"content":[{"text":"a"}],"refusal":"no"}}],"error":null}"#,
        ];
        a2a_mesh_fuzz::target!(samples, |bytes| {
            let mut answer = Answer::default();
            if answer.hear(bytes).is_ok() {
                let is_whole = answer.is_whole();
                assert_eq!(matches!(answer.end(None).last(), Some(Report::Status(_))), is_whole);
            }
        });
    }
}
