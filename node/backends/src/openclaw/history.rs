//! What became of a run, by its session's history. That outlasts a restart of the gateway.

use serde_json::Value;

use super::RUN_PREFIX;

const OMITTED: &str = "[chat.history omitted: message too large]";
/// What a model says when it has nothing to add.
const SILENCE: &str = "NO_REPLY";
/// Begins the id of a run that a sub-agent's result has woken.
const WOKEN_PREFIX: &str = "announce:";

pub(super) enum Finding {
    /// The last words of each of the turn's runs that had any.
    Answered(Vec<Said>),
    Running,
    /// It waits for sub-agents, or is at work on their results.
    Yielded,
    /// It has ended with no answer, in this way.
    Stopped(String),
    Unseen,
}

pub(super) enum Said {
    Text(String),
    /// The message with this id, which is too large to be listed.
    Omitted(Value),
}

/// Only what lies between the run's own message and the next turn's can be its answer.
pub(super) fn find(history: &Value, run: &str) -> Finding {
    let messages = history["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let key = |message: &'_ Value| {
        message["idempotencyKey"].as_str().filter(|_| message["role"] == "user").map(String::from)
    };
    let session = &history["sessionInfo"];
    let start = messages.iter().rposition(|it| key(it) == Some(format!("{run}:user")));
    let rest = start.map_or(&[][..], |start| &messages[start + 1..]);
    let is_next_turn = |it: &Value| key(it).is_some_and(|key| key.starts_with(RUN_PREFIX));
    let later = rest.split(is_next_turn).next().unwrap_or_default();
    let has_yielded =
        later.iter().any(|it| it["toolName"] == "sessions_yield" && it["isError"] != true);

    // A run's message is stored only when it starts. After a restart, sessions wait their turn to be resumed.
    if session["hasActiveRun"] == true || session["status"] == "running" {
        return if has_yielded { Finding::Yielded } else { Finding::Running };
    } else if start.is_none() {
        return Finding::Unseen;
    }
    let failure =
        session["status"].as_str().filter(|it| ["killed", "failed", "timeout"].contains(it));
    // A woken run that fails may leave no message, and what came before it was only an interim word.
    let last_run = &session["lastRunId"];
    let is_cut_short = failure.is_some()
        && last_run.as_str().is_some_and(|id| id.starts_with(WOKEN_PREFIX))
        && later.last().is_some_and(|it| run_of(it) != last_run);
    let ends = later.chunk_by(|a, b| run_of(a) == run_of(b)).filter_map(<[_]>::last);
    let said: Vec<_> = ends.filter(|it| is_answer(it)).filter_map(said).collect();
    match failure {
        _ if later.last().is_some_and(is_answer) && !is_cut_short && !said.is_empty() => {
            Finding::Answered(said)
        }
        Some(status) => Finding::Stopped(match session["lastRunError"].as_str() {
            Some(why) => why.into(),
            None => format!("its session's status is {status}"),
        }),
        None if has_yielded || later.last().is_some_and(is_answer) => {
            Finding::Stopped("it ended with no answer".into())
        }
        None => Finding::Unseen,
    }
}

fn run_of(message: &Value) -> &Value {
    &message["__openclaw"]["runId"]
}

/// What an aborted run had said so far is stored with the same reason to stop as an answer.
fn is_answer(message: &Value) -> bool {
    message["role"] == "assistant"
        && message.get("openclawAbort").is_none()
        && (message["stopReason"] == "stop"
            || message["stopReason"] == "length"
            || text_of(message) == OMITTED)
}

fn said(answer: &Value) -> Option<Said> {
    let text = text_of(answer);
    match text.trim() {
        "" | SILENCE => None,
        OMITTED => Some(Said::Omitted(answer["__openclaw"]["id"].clone())),
        _ => Some(Said::Text(text)),
    }
}

pub(super) fn text_of(message: &Value) -> String {
    let content = &message["content"];
    let blocks = content.as_array().into_iter().flatten().filter(|block| block["type"] == "text");
    content.as_str().into_iter().chain(blocks.filter_map(|block| block["text"].as_str())).collect()
}

#[cfg(test)]
mod fuzz {
    use super::*;

    #[test]
    fn histories() {
        let sample = r#"{"messages":[{"role":"user","idempotencyKey":"r:user"},
    {"role":"assistant","stopReason":"stop","content":[{"type":"text","text":"hi"}]}]}"#;
        a2a_mesh_fuzz::target!([sample], |bytes| {
            _ = serde_json::from_slice(bytes).map(|history| find(&history, "r"));
        });
    }
}
