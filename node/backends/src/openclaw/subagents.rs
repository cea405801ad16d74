//! The sub-agents of a session. Each wakes the session with its result, in a run of OpenClaw's own,
//! so a turn's answer may come long after its run has ended.

use serde_json::{Value, json};

use super::gateway::{CallError, Link};

/// The most that the gateway allows.
const LIST_LENGTH: u32 = 500;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Subagents {
    /// Those that are at work, or whose result the session has not finished with.
    pub(super) pending: usize,
    pub(super) canceled: usize,
    all: usize,
}

impl Subagents {
    /// Absent if the gateway cannot say now. If it refuses, the session's status is all there is to go by.
    pub(super) async fn of(link: &Link, session: &str) -> Option<Self> {
        match link.call("tasks.list", json!({ "sessionKey": session, "limit": LIST_LENGTH })).await
        {
            Ok(listed) => Some(Self::count(&listed)),
            Err(CallError::Refused(_)) => Some(Self::default()),
            Err(CallError::Unanswered) => None,
        }
    }

    fn count(listed: &Value) -> Self {
        let tasks = listed["tasks"].as_array().into_iter().flatten();
        let agents = tasks.filter(|it| it["runtime"] == "subagent" || it["runtime"] == "acp");
        let is_pending = |it: &&Value| {
            it["deliveryStatus"] == "pending" || it["deliveryStatus"] == "session_queued"
        };
        Self {
            pending: agents.clone().filter(is_pending).count(),
            canceled: agents.clone().filter(|it| it["status"] == "cancelled").count(),
            all: agents.count(),
        }
    }
}

/// Whether a run that ended with `result` has left the rest of its turn to a later run.
pub(super) fn are_awaited(result: &Value) -> bool {
    let mut spawned = result["acceptedSessionSpawns"].as_array().into_iter().flatten();
    result["meta"]["yielded"] == true || spawned.any(|it| it["expectsCompletionMessage"] == true)
}
