//! Follows a turn by asking the gateway, and stops it. This is for a turn whose request's answer is
//! lost, or is not its end because sub-agents carry it on.

use a2a_mesh_actors::backend::Report;
use futures::FutureExt;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{End, Run, canceled};
use crate::openclaw::Handle;
use crate::openclaw::gateway::{CallError, Link, Speech, Voice};
use crate::openclaw::history::{self, Finding, Said};
use crate::openclaw::reply::Reply;
use crate::openclaw::subagents::Subagents;

/// The most that the gateway allows.
const HISTORY_LENGTH: u32 = 1000;
const HISTORY_CHARS: u32 = 500_000;
const MESSAGE_CHARS: u32 = 2_000_000;
/// For how long a run is looked out for after OpenClaw has given up on it.
const LATE_START_POLLS: u32 = 10;

impl Run {
    /// Asks after the turn until it has ended, or nothing has been seen of it for `lost_after`.
    pub(super) async fn reconcile(&mut self) -> End {
        let mut seen = Instant::now();
        let stop = self.stop.clone();
        loop {
            self.is_stopping |= stop.notified().now_or_never().is_some();
            let link = match self.agent.gateway.link().await {
                Ok(link) => link,
                Err(problem) if seen.elapsed() >= self.agent.lost_after => {
                    return End::Otherwise(Report::Lost(problem));
                }
                Err(_) => {
                    sleep(self.agent.poll_interval).await;
                    continue;
                }
            };
            if self.is_stopping && self.abort(&link).await {
                return self.confirm_cancel(&link).await;
            }
            let Handle { run, session, boot, .. } = self.handle.clone();
            let lost = |why: &str| End::Otherwise(Report::Lost(why.into()));
            let has_restarted = link.boot() != boot;
            let is_own_run = !has_restarted && !self.has_subagents;
            let mut speech =
                link.listen(if is_own_run { Voice::Run(run) } else { Voice::Session(session) });
            match self.ask(&link, has_restarted).await {
                Finding::Answered(said) => {
                    if let Some(reply) = self.read(&link, said).await {
                        return End::Answered(reply);
                    } else if seen.elapsed() >= self.agent.lost_after {
                        return lost("the gateway does not hand out the answer");
                    }
                }
                Finding::Stopped(_) if self.is_stopping => return self.confirm_cancel(&link).await,
                Finding::Stopped(why) => {
                    return End::Otherwise(Report::Failed(format!("OpenClaw's run failed: {why}")));
                }
                Finding::Running => seen = Instant::now(),
                Finding::Yielded => {
                    seen = Instant::now();
                    self.await_subagents().await;
                }
                Finding::Unseen if seen.elapsed() < self.agent.lost_after => {}
                Finding::Unseen if has_restarted => {
                    return lost("the gateway restarted, and did not resume the run");
                }
                Finding::Unseen => return lost("the gateway has no trace of the run"),
            }
            self.listen(&mut speech).await;
        }
    }

    pub(super) async fn await_subagents(&mut self) {
        if !std::mem::replace(&mut self.has_subagents, true) {
            self.tell("The agent is waiting for its sub-agents.").await;
        }
    }

    async fn ask(&self, link: &Link, has_restarted: bool) -> Finding {
        let session = &self.handle.session;
        let Some(subagents) = Subagents::of(link, session).await else { return Finding::Unseen };
        if subagents.pending > 0 {
            return Finding::Yielded;
        }
        match self.ask_session(link, has_restarted).await {
            ongoing @ (Finding::Running | Finding::Yielded | Finding::Unseen) => ongoing,
            // The run may have begun a sub-agent between the two questions.
            _ if Subagents::of(link, session).await != Some(subagents) => Finding::Unseen,
            // What the agent said before its sub-agent was stopped is not its answer.
            Finding::Answered(_) if self.is_stopping && subagents.canceled > 0 => {
                Finding::Stopped("its sub-agent was stopped".into())
            }
            end => end,
        }
    }

    /// The history comes first, because `agent.wait` cuts a long answer short and forgets a run.
    async fn ask_session(&self, link: &Link, has_restarted: bool) -> Finding {
        let Handle { run, session, .. } = &self.handle;
        let history = link.call("chat.history", json!({ "sessionKey": session, "limit": HISTORY_LENGTH, "maxChars": HISTORY_CHARS })).await;
        let finding = history::find(&history.unwrap_or_default(), run);
        if has_restarted || self.has_subagents || matches!(finding, Finding::Answered(_)) {
            return finding;
        }
        // It has the cause of a failure, and knows of a run that is queued.
        let waited = link
            .call("agent.wait", json!({ "runId": run, "timeoutMs": 1 }))
            .await
            .unwrap_or_default();
        match (waited["status"].as_str(), finding) {
            (Some("error"), _) => {
                Finding::Stopped(waited["error"].as_str().unwrap_or("it was aborted").into())
            }
            (Some("pending"), _) => Finding::Running,
            (_, finding) => finding,
        }
    }

    /// Absent if a part of the answer cannot be had now.
    async fn read(&self, link: &Link, said: Vec<Said>) -> Option<Reply> {
        let mut texts = Vec::new();
        for piece in said {
            texts.push(match piece {
                Said::Text(text) => text,
                Said::Omitted(id) => {
                    let whole = link.call("chat.message.get", json!({ "sessionKey": self.handle.session, "messageId": id, "maxChars": MESSAGE_CHARS })).await;
                    history::text_of(&whole.ok().filter(|it| it["message"].is_object())?["message"])
                }
            });
        }
        Some(Reply::of_text(&texts.join("\n\n")))
    }

    /// Passes on text until the next poll is due.
    async fn listen(&mut self, speech: &mut watch::Receiver<Speech>) {
        let mut pause = std::pin::pin!(sleep(self.agent.poll_interval));
        let stop = self.stop.clone();
        loop {
            tokio::select! {
                () = &mut pause => return,
                () = stop.notified() => return self.is_stopping = true,
                Ok(()) = speech.changed() => self.hear(speech).await,
            }
        }
    }

    /// Returns whether the turn was stopped for good. If it has just ended, its answer is on the way.
    ///
    /// The gateway tries up to three times to wake a session with a sub-agent's result, and takes
    /// an abort for a failed try. So the turn has not stopped while such a result is pending.
    pub(super) async fn abort(&mut self, link: &Link) -> bool {
        let session = self.handle.session.clone();
        let mut params = json!({ "sessionKey": session });
        if link.boot() == self.handle.boot {
            params["runId"] = self.handle.run.clone().into();
        }
        let Some(answer) = self.ask_to_stop(link, "chat.abort", params).await else { return false };
        self.has_aborted |= answer["aborted"] == true;
        let Some(subagents) = Subagents::of(link, &session).await else { return false };
        if subagents.pending == 0 && !self.has_subagents {
            return self.has_aborted;
        }
        // Only this reaches the sub-agents of a run that has ended, and the run that they woke.
        let params = json!({ "key": session, "clearQueued": true });
        let Some(answer) = self.ask_to_stop(link, "sessions.abort", params.clone()).await else {
            return false;
        };
        self.has_aborted |= answer["status"] == "aborted";
        let is_settled = Subagents::of(link, &session).await.is_some_and(|it| it.pending == 0);
        if !is_settled && answer["abortedRunId"].is_string() {
            self.has_stopped_a_try = true;
            self.tell("The run was stopped, but OpenClaw may start it again. It is stopped each time, until OpenClaw gives up.").await;
        }
        // OpenClaw may have begun its last try since it was asked to stop.
        if is_settled
            && subagents.pending > 0
            && self.ask_to_stop(link, "sessions.abort", params).await.is_none()
        {
            return false;
        }
        self.has_aborted && is_settled
    }

    /// OpenClaw gives up on a try that is stopped as it begins, and may still start its run a moment later.
    async fn confirm_cancel(&self, link: &Link) -> End {
        for _ in 0..if self.has_stopped_a_try { LATE_START_POLLS } else { 0 } {
            sleep(self.agent.poll_interval).await;
            let params = json!({ "key": self.handle.session, "clearQueued": true });
            let _ = link.call("sessions.abort", params).await;
        }
        canceled()
    }

    async fn ask_to_stop(&mut self, link: &Link, method: &str, params: Value) -> Option<Value> {
        match link.call(method, params).await {
            Ok(answer) => Some(answer),
            Err(CallError::Unanswered) => None,
            Err(CallError::Refused(why)) => {
                self.has_aborted = false;
                if std::mem::take(&mut self.is_stopping) {
                    self.report(Report::CancelRefused(why)).await;
                }
                None
            }
        }
    }
}
