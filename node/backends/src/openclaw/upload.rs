//! Puts a file into the gateway's media store, where the agent's tools can open it.
//!
//! The method `agent` takes only images. `chat.send` takes any file, but obeys slash commands
//! anywhere in its text, so a caller's words must not go that way. The file therefore goes with a
//! fixed command that calls no model, in a session beside the conversation's.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::Handle;
use super::gateway::{CallError, Link};
use super::prompt::File;

const HARMLESS_COMMAND: &str = "/whoami";
const COMMAND_WAIT_MS: u32 = 30_000;
/// The gateway lists no history for a moment after it has rebuilt a session's.
const HISTORY_TRIES: u32 = 8;
const HISTORY_PAUSE: Duration = Duration::from_millis(250);
/// Reaches back to the uploads of an earlier try at the same turn, which the gateway does not repeat.
const HISTORY_LENGTH: u32 = 200;

/// Gives the file's `media://` address. A refusal is about this file, and the turn can go on without it.
pub(super) async fn store(link: &Link, turn: &Handle, file: &File) -> Result<String, CallError> {
    let session = turn.session.replacen(":a2a:", ":a2a-files:", 1);
    let run = format!("{}-file-{}", turn.run, file.index);
    let limit = link.limits().file;
    if file.content.len() > limit {
        return Err(CallError::Refused(format!(
            "it is larger than the {limit} bytes that OpenClaw takes for a file"
        )));
    }
    let message = json!({
        "sessionKey": session,
        "idempotencyKey": run,
        "message": HARMLESS_COMMAND,
        "deliver": false,
        "attachments": [file.attachment()],
    });
    link.call("chat.send", message).await?;
    let ended =
        link.call("agent.wait", json!({ "runId": run, "timeoutMs": COMMAND_WAIT_MS })).await?;

    for _ in 0..HISTORY_TRIES {
        match link
            .call("chat.history", json!({ "sessionKey": session, "limit": HISTORY_LENGTH }))
            .await
        {
            Err(CallError::Unanswered) => sleep(HISTORY_PAUSE).await,
            history => {
                let history = history?;
                let key = format!("{run}:user");
                let mut messages = history["messages"].as_array().into_iter().flatten();
                let own = messages.rfind(|it| it["idempotencyKey"] == key);
                let address = own.and_then(|it| it["__openclaw"]["media"][0]["url"].as_str());
                let why =
                    ended["error"].as_str().unwrap_or("OpenClaw did not say where it keeps it");
                return address.map(String::from).ok_or_else(|| CallError::Refused(why.into()));
            }
        }
    }
    Err(CallError::Unanswered)
}
