//! What became of a run, by its session's history. That outlasts a restart of the gateway.

use serde_json::Value;

use super::RUN_PREFIX;
use super::reply::Reply;

const OMITTED: &str = "[chat.history omitted: message too large]";

pub(super) enum Finding {
    Answered(Reply),
    /// The answer is the message with this id, which is too large to be listed.
    Omitted(Value),
    Running,
    /// It has ended with no answer, in this way.
    Stopped(String),

    Unseen,
}

/// Only what lies between the run's own message and the next turn's can be its answer.
pub(super) fn find(history: &Value, run: &str) -> Finding {
    let messages = history["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let key = |message: &'_ Value| {
        message["idempotencyKey"].as_str().filter(|_| message["role"] == "user").map(String::from)
    };
    let session = &history["sessionInfo"];
    // A run's message is stored only when it starts. After a restart, sessions wait their turn to be resumed.
    if session["hasActiveRun"] == true || session["status"] == "running" {
        return Finding::Running;
    }
    let Some(start) = messages.iter().rposition(|it| key(it) == Some(format!("{run}:user"))) else {
        return Finding::Unseen;
    };
    let later = messages[start + 1..]
        .iter()
        .take_while(|it| !key(it).is_some_and(|key| key.starts_with(RUN_PREFIX)));
    // What an aborted run had said so far is stored with the same reason to stop as an answer.
    let is_answer = |it: &&Value| {
        it["role"] == "assistant"
            && it.get("openclawAbort").is_none()
            && (it["stopReason"] == "stop"
                || it["stopReason"] == "length"
                || text_of(it) == OMITTED)
    };
    match (later.last().filter(is_answer), session["status"].as_str()) {
        (Some(answer), _) if text_of(answer) == OMITTED => {
            Finding::Omitted(answer["__openclaw"]["id"].clone())
        }
        (Some(answer), _) => Finding::Answered(Reply::of_text(&text_of(answer))),
        (None, Some(status @ ("killed" | "failed" | "timeout"))) => {
            Finding::Stopped(format!("its session's status is {status}"))
        }
        (None, _) => Finding::Unseen,
    }
}

pub(super) fn text_of(message: &Value) -> String {
    let content = &message["content"];
    let blocks = content.as_array().into_iter().flatten().filter(|block| block["type"] == "text");
    content.as_str().into_iter().chain(blocks.filter_map(|block| block["text"].as_str())).collect()
}
