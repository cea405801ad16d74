//! Follows one run to its end: by the answer to its request, or if that is lost, by asking.
//!
//! The request is never repeated. A gateway that restarts resumes the turn by itself.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::backend::{Job, Report, Reports, Status, Stop, Taken};
use a2a_mesh_proto::a2a::{Artifact, Message, Part, Role, TaskState};
use a2a_mesh_proto::event::Chunk;
use a2a_mesh_proto::json;
use futures::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};

use super::gateway::{CallError, Link, Speech, Voice};
use super::history::{self, Finding};
use super::prompt::Prompt;
use super::reply::Reply;
use super::{Agent, Handle};

/// The gateway's own timeout comes this much after the deadline, for a node that has died by then.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);
/// The most that the gateway allows.
const HISTORY_LENGTH: u32 = 1000;
const HISTORY_CHARS: u32 = 500_000;
const MESSAGE_CHARS: u32 = 2_000_000;
/// Reports that wait for the store. Text that comes meanwhile is merged.
const QUEUE: usize = 8;

enum End {
    Answered(Reply),
    Otherwise(Report),
}

struct Run {
    agent: Arc<Agent>,
    handle: Handle,
    stop: Arc<Stop>,
    is_stopping: bool,
    reports: mpsc::Sender<Report>,
    /// The text that callers have. Absent after a restart of this node.
    shown: Option<String>,
    /// The model's current message, and all that it said before that one.
    item: String,
    earlier: String,
}

impl Run {
    async fn report(&self, report: Report) {
        let _ = self.reports.send(report).await;
    }

    /// Gives no end if the gateway may have the run, and its answer will not come.
    async fn send(
        &mut self,
        agent_id: &str,
        message: Message,
        remaining: Duration,
    ) -> Result<Option<End>, Report> {
        let link = self.agent.gateway.link().await.map_err(Report::NotSent)?;
        let frame = self.request(&link, agent_id, message, remaining).map_err(Report::Invalid)?;
        let mut speech = link.listen(Voice::Run(self.handle.run.clone()));
        let mut answers = link
            .send(frame)
            .await
            .ok_or_else(|| Report::NotSent("the gateway closed the connection".into()))?;
        self.handle.boot = link.boot().into();
        self.report(Report::Attached(json::encode(&self.handle))).await;

        let (stop, mut is_accepted) = (self.stop.clone(), false);
        loop {
            tokio::select! {
                biased;
                () = stop.notified(), if is_accepted => {
                    self.is_stopping = true;
                    if self.abort(&link).await {
                        return Ok(Some(canceled()));
                    }
                }
                Ok(()) = speech.changed(), if is_accepted => self.hear(&mut speech).await,
                answer = answers.recv() => match answer {
                    Some(answer) if answer["payload"]["status"] == "accepted" => {
                        is_accepted = true;
                        self.report(Report::state(TaskState::Working)).await;
                    }
                    Some(answer) if answer["payload"]["status"] != "in_flight" => return Ok(Some(self.end_of(&answer, is_accepted))),
                    _ => return Ok(None),
                },
            }
        }
    }

    fn request(
        &self,
        link: &Link,
        agent_id: &str,
        message: Message,
        remaining: Duration,
    ) -> Result<(String, String), String> {
        let limit = |pointer| {
            link.hello.pointer(pointer).and_then(Value::as_u64).map_or(usize::MAX, |it| it as usize)
        };
        let Prompt { text, images } =
            Prompt::new(&message, limit("/policy/attachments/maxImageBytes"))?;
        let mut params = json!({
            "agentId": agent_id,
            "sessionKey": self.handle.session,
            "idempotencyKey": self.handle.run,
            "message": text,
            "deliver": false,
            "timeout": (remaining + TIMEOUT_MARGIN).as_secs(),
            // Each session has MCP connections of its own, and the gateway has room for few.
            "cleanupBundleMcpOnRunEnd": true,
        });
        if !images.is_empty() {
            params["attachments"] = images.into();
        }
        let (frame, limit) = (
            Link::frame("agent", params, self.handle.lineage.traceparent.as_deref()),
            limit("/policy/maxPayload"),
        );
        // The gateway would close the connection, on every other turn too.
        if frame.1.len() > limit {
            return Err(format!(
                "the message is larger than the {limit} bytes that OpenClaw takes"
            ));
        }
        Ok(frame)
    }

    fn end_of(&self, answer: &Value, is_accepted: bool) -> End {
        let (payload, error) = (&answer["payload"], &answer["error"]);
        let reply = Reply::of_payloads(&payload["result"]["payloads"]);
        let said = [
            error["message"].as_str(),
            Some(&*reply.text).filter(|it| !it.is_empty()),
            payload["summary"].as_str(),
        ];
        let why = said.into_iter().flatten().next().unwrap_or("it gave no reason");
        End::Otherwise(match error["code"].as_str() {
            None if payload["status"] == "ok" => return End::Answered(reply),
            None if self.is_stopping && payload["summary"] == "aborted" => return canceled(),
            Some("INVALID_REQUEST" | "FORBIDDEN") if !is_accepted => {
                Report::Invalid(format!("OpenClaw refused the message: {why}"))
            }
            Some(_) if !is_accepted && payload.is_null() => {
                Report::NotSent(format!("OpenClaw did not take the message: {why}"))
            }
            _ => Report::Failed(format!("OpenClaw's run failed: {why}")),
        })
    }

    /// Asks after the run until it has ended, or nothing has been seen of it for `lost_after`.
    async fn reconcile(&mut self) -> End {
        let (mut seen, stop) = (Instant::now(), self.stop.clone());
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
                return canceled();
            }
            let (Handle { run, session, boot, .. }, lost) =
                (self.handle.clone(), |why: &str| End::Otherwise(Report::Lost(why.into())));
            let has_restarted = link.boot() != boot;
            let mut speech =
                link.listen(if has_restarted { Voice::Session(session) } else { Voice::Run(run) });
            match self.ask(&link, has_restarted).await {
                Finding::Answered(reply) => return End::Answered(reply),
                Finding::Stopped(_) if self.is_stopping => return canceled(),
                Finding::Stopped(why) => {
                    return End::Otherwise(Report::Failed(format!("OpenClaw's run failed: {why}")));
                }
                Finding::Running => seen = Instant::now(),
                _ if seen.elapsed() < self.agent.lost_after => {}
                _ if has_restarted => {
                    return lost("the gateway restarted, and did not resume the run");
                }
                _ => return lost("the gateway has no trace of the run"),
            }
            self.listen(&mut speech).await;
        }
    }

    /// The history comes first, because `agent.wait` cuts a long answer short and forgets a run.
    async fn ask(&self, link: &Link, has_restarted: bool) -> Finding {
        let Handle { run, session, .. } = &self.handle;
        let history = link.call("chat.history", json!({ "sessionKey": session, "limit": HISTORY_LENGTH, "maxChars": HISTORY_CHARS })).await;
        let finding = match history::find(&history.unwrap_or_default(), run) {
            Finding::Omitted(id) => {
                let whole = link.call("chat.message.get", json!({ "sessionKey": session, "messageId": id, "maxChars": MESSAGE_CHARS })).await;
                let whole = whole.ok().filter(|it| it["message"].is_object());
                whole.map_or(Finding::Unseen, |it| {
                    Finding::Answered(Reply::of_text(&history::text_of(&it["message"])))
                })
            }
            finding => finding,
        };
        if has_restarted || matches!(finding, Finding::Answered(_)) {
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

    /// Passes on text until the next poll is due.
    async fn listen(&mut self, speech: &mut watch::Receiver<Speech>) {
        let (mut pause, stop) =
            (std::pin::pin!(sleep(self.agent.poll_interval)), self.stop.clone());
        loop {
            tokio::select! {
                () = &mut pause => return,
                () = stop.notified() => return self.is_stopping = true,
                Ok(()) = speech.changed() => self.hear(speech).await,
            }
        }
    }

    /// Returns whether the run was stopped. If it has just ended, its answer is on the way.
    async fn abort(&mut self, link: &Link) -> bool {
        let mut params = json!({ "sessionKey": self.handle.session });
        if link.boot() == self.handle.boot {
            params["runId"] = self.handle.run.clone().into();
        }
        match link.call("chat.abort", params).await {
            Ok(answer) => answer["aborted"] == true,
            Err(CallError::Unanswered) => false,
            Err(CallError::Refused(why)) => {
                if std::mem::take(&mut self.is_stopping) {
                    self.report(Report::CancelRefused(why)).await;
                }
                false
            }
        }
    }

    async fn hear(&mut self, speech: &mut watch::Receiver<Speech>) {
        let Speech { item, text } = speech.borrow_and_update().clone();
        if std::mem::replace(&mut self.item, item) != self.item {
            self.earlier = self
                .shown
                .iter()
                .filter(|shown| !shown.is_empty())
                .map(|shown| format!("{shown}\n\n"))
                .collect();
        }
        self.show(format!("{}{text}", self.earlier), Vec::new(), false).await;
    }

    /// Makes the artifact `text` and then `files`, by adding to it if it can.
    async fn show(&mut self, text: String, files: Vec<Part>, last_chunk: bool) {
        let artifact = |text: &str, files| Artifact {
            artifact_id: "answer".into(),
            parts: parts(text, files),
            ..Artifact::default()
        };
        let report = match self
            .shown
            .as_ref()
            .and_then(|shown| Some((text.strip_prefix(shown)?, !shown.is_empty())))
        {
            Some(("", _)) if !last_chunk => return,
            Some((rest, append)) => Report::Chunk(Chunk {
                artifact: artifact(rest, files),
                append,
                last_chunk,
                metadata: None,
            }),
            None => Report::Snapshot {
                artifacts: vec![artifact(&text, files)],
                metadata: None,
                taken: if last_chunk { Taken::AtTheEnd } else { Taken::MidTurn },
            },
        };
        self.shown = Some(text);
        self.report(report).await;
    }

    /// What the model said on its way, before a tool call, is no part of the answer and is replaced.
    async fn finish(mut self, end: End) {
        let report = match end {
            End::Otherwise(report) => report,
            End::Answered(reply) => {
                let files = self.agent.media.files(&reply).await;
                let message = Message {
                    role: Role::Agent,
                    parts: parts(&reply.text, files.clone()),
                    ..Message::default()
                };
                self.show(reply.text, files, true).await;
                Report::Status(Status {
                    state: TaskState::Completed,
                    message: Some(message),
                    ..Status::default()
                })
            }
        };
        self.report(report).await;
    }
}

/// Sends `request`, an agent's id and its message, if there is one. Whoever reads the reports drives the run.
pub(super) fn follow(
    agent: Arc<Agent>,
    job: Job,
    handle: Handle,
    request: Option<(String, Message)>,
) -> Reports {
    let (reports, mut written) = mpsc::channel(QUEUE);
    let shown = request.is_some().then(String::new);
    let (item, earlier) = Default::default();
    let mut run =
        Run { agent, handle, stop: job.stop, is_stopping: false, reports, shown, item, earlier };
    let follow = async move {
        let _running = run.agent.sessions.enter(&run.handle);
        let sent = match request {
            Some((agent_id, message)) => run.send(&agent_id, message, job.remaining).await,
            None => Ok(None),
        };
        let end = match sent {
            Ok(Some(end)) => end,
            Ok(None) => run.reconcile().await,
            Err(report) => End::Otherwise(report),
        };
        run.finish(end).await;
    };
    let driver = follow.into_stream().flat_map(|()| stream::empty());
    stream::select(driver, stream::poll_fn(move |context| written.poll_recv(context))).boxed()
}

fn canceled() -> End {
    End::Otherwise(Report::state(TaskState::Canceled))
}

/// A2A wants at least one.
fn parts(text: &str, files: Vec<Part>) -> Vec<Part> {
    (!text.is_empty() || files.is_empty())
        .then(|| Part::text(text))
        .into_iter()
        .chain(files)
        .collect()
}
