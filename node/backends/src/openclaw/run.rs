//! Follows one turn to its end: by the answer to its request, or else by [asking](reconcile).
//!
//! The request is never repeated. A gateway that restarts resumes the turn by itself.

mod reconcile;

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::backend::{Job, Report, Reports, Status, Stop, Taken};
use a2a_mesh_actors::memory::MemoryScope;
use a2a_mesh_proto::a2a::{Artifact, Message, Part, Role, TaskState};
use a2a_mesh_proto::event::Chunk;
use a2a_mesh_proto::json;
use futures::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::gateway::{CallError, Link, Speech, Voice};
use super::prompt::Prompt;
use super::reply::Reply;
use super::{Agent, Handle, subagents, upload};

/// The gateway's own timeout comes this much after the deadline, for a node that has died by then.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(5);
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
    memory: MemoryScope,
    is_stopping: bool,
    /// The gateway has confirmed that it stopped some of the turn.
    has_aborted: bool,
    /// A run that a sub-agent woke has been stopped, and OpenClaw has meant to try it again.
    has_stopped_a_try: bool,
    /// The turn goes on in runs that OpenClaw starts by itself.
    has_subagents: bool,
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

    async fn tell(&self, news: &str) {
        let message = Some(Message::from_agent(news));
        self.report(Report::Status(Status {
            state: TaskState::Working,
            message,
            ..Status::default()
        }))
        .await;
    }

    /// Gives no end if the gateway may have the turn, and its end will not come as the request's answer.
    async fn send(
        &mut self,
        agent_id: &str,
        message: Message,
        remaining: Duration,
    ) -> Result<Option<End>, Report> {
        let deadline = Instant::now() + remaining;
        let link = self.agent.gateway.link().await.map_err(Report::NotSent)?;
        let mut prompt = Prompt::new(&message, &link.limits());
        // The prompt is kept for as long as the run lasts.
        let _counted = self.memory.account().map(|it| it.charge(message.size()));
        drop(message);
        loop {
            let stop = self.stop.clone();
            tokio::select! {
                biased;
                stored = self.upload(&link, &mut prompt) => stored?,
                () = stop.notified() => return Ok(Some(canceled())),
            }
            let frame =
                self.request(&link, agent_id, &prompt, deadline).map_err(Report::Invalid)?;
            self.handle.left_out.clone_from(&prompt.left_out);
            match self.exchange(&link, frame).await? {
                // It refuses images that the model cannot see, or that are something else. Nothing has run.
                Some(End::Otherwise(Report::Invalid(_))) if prompt.detach_images() => {}
                end => return Ok(end),
            }
        }
    }

    async fn upload(&self, link: &Link, prompt: &mut Prompt) -> Result<(), Report> {
        for file in std::mem::take(&mut prompt.uploads) {
            let stored = match upload::store(link, &self.handle, &file).await {
                Ok(address) => Ok(address),
                Err(CallError::Refused(why)) => Err(why),
                Err(CallError::Unanswered) => {
                    return Err(Report::NotSent(
                        "the gateway did not answer when it was given a file".into(),
                    ));
                }
            };
            prompt.settle(&file, stored);
        }
        Ok(())
    }

    async fn exchange(
        &mut self,
        link: &Link,
        frame: (String, String),
    ) -> Result<Option<End>, Report> {
        let mut speech = link.listen(Voice::Run(self.handle.run.clone()));
        let mut answers = link
            .send(frame)
            .await
            .ok_or_else(|| Report::NotSent("the gateway closed the connection".into()))?;
        self.handle.boot = link.boot().into();
        self.report(Report::Attached(json::encode(&self.handle))).await;

        let stop = self.stop.clone();
        let mut is_accepted = false;
        loop {
            tokio::select! {
                biased;
                () = stop.notified(), if is_accepted => {
                    self.is_stopping = true;
                    if self.abort(link).await {
                        return Ok(Some(canceled()));
                    }
                }
                Ok(()) = speech.changed(), if is_accepted => self.hear(&mut speech).await,
                answer = answers.recv() => match answer {
                    Some(answer) if answer["payload"]["status"] == "accepted" => {
                        is_accepted = true;
                        match &*self.handle.left_out.join("\n") {
                            "" => self.report(Report::state(TaskState::Working)).await,
                            notes => self.tell(notes).await,
                        }
                    }
                    Some(answer) if answer["payload"]["status"] != "in_flight" => return Ok(self.end_of(&answer, is_accepted).await),
                    _ => return Ok(None),
                },
            }
        }
    }

    fn request(
        &self,
        link: &Link,
        agent_id: &str,
        prompt: &Prompt,
        deadline: Instant,
    ) -> Result<(String, String), String> {
        let text = prompt.text();
        let images = prompt.attachments();
        if text.trim().is_empty() {
            return Err("the message is empty".into());
        }
        let remaining = deadline.saturating_duration_since(Instant::now());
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
        link.frame("agent", params, self.handle.lineage.traceparent.as_deref())
            .map_err(|error| error.to_string())
    }

    /// Absent if the turn may go on after its run.
    async fn end_of(&mut self, answer: &Value, is_accepted: bool) -> Option<End> {
        let payload = &answer["payload"];
        let error = &answer["error"];
        let reply = Reply::of_payloads(&payload["result"]["payloads"]);
        let said = [
            error["message"].as_str(),
            Some(&*reply.text).filter(|it| !it.is_empty()),
            payload["summary"].as_str(),
        ];
        let why = said.into_iter().flatten().next().unwrap_or("it gave no reason");
        Some(End::Otherwise(match error["code"].as_str() {
            None if payload["status"] == "ok" && subagents::are_awaited(&payload["result"]) => {
                self.await_subagents().await;
                return None;
            }
            None if payload["status"] == "ok" => return Some(End::Answered(reply)),
            // Its sub-agents may not have stopped yet.
            _ if self.is_stopping && (self.has_aborted || payload["summary"] == "aborted") => {
                self.has_aborted = true;
                return None;
            }
            Some("INVALID_REQUEST" | "FORBIDDEN") if !is_accepted => {
                Report::Invalid(format!("OpenClaw refused the message: {why}"))
            }
            Some(_) if !is_accepted && payload.is_null() => {
                Report::NotSent(format!("OpenClaw did not take the message: {why}"))
            }
            _ => Report::Failed(format!("OpenClaw's run failed: {why}")),
        }))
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
                let mut files = self.agent.media.files(&reply).await;
                files.extend(
                    self.handle.left_out.iter().map(|note| Part::text(format!("\n{note}"))),
                );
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
    let mut run = Run {
        agent,
        handle,
        stop: job.stop,
        memory: job.memory,
        is_stopping: false,
        has_aborted: false,
        has_stopped_a_try: false,
        has_subagents: false,
        reports,
        shown,
        item: Default::default(),
        earlier: Default::default(),
    };
    let follow = async move {
        let _running = run.agent.sessions.enter(
            &run.handle.session,
            &run.handle.run,
            run.handle.lineage.clone(),
        );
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
