//! One turn: from a prompt or an answer, to the agent's next question or the end of its run.

use std::path::Path;
use std::sync::Arc;

use a2a_mesh_actors::backend::{Job, Report, Status};
use a2a_mesh_proto::ErrorKind;
use a2a_mesh_proto::a2a::{Message, TaskState};
use a2a_mesh_proto::event::Turn;
use agent_client_protocol::v1::schema::StopReason;
use futures::Stream;

use super::connection::Heard;
use super::folder::Folder;
use super::processes::Process;
use super::session::Run;
use super::{Coder, files, permission};
use crate::command::chunk;
use crate::program::Group;
use crate::status::{message, status};

const NOT_ASKING: &str = "the agent's process has ended while it waited for permission, so nothing was approved; send the request again";

/// A process whose agent is at work.
struct Working {
    process: Process,
    run: Run,
    /// Why the agent does not know the conversation's earlier tasks.
    afresh: Option<String>,
}

impl Coder {
    /// An error is the report that ends the turn early. A process is parked before the turn's last
    /// report, since whatever the stream still holds when it is dropped is killed.
    pub(super) fn turn(
        self: Arc<Self>,
        job: Job,
        turn: Turn,
    ) -> impl Stream<Item = Result<Report, Report>> {
        async_stream::try_stream! {
            let conversation = self.conversation(&job);
            let folder = Folder(self.root.join(&conversation));
            let lock = self.processes.lock(&conversation);
            let begin = async {
                let guard = lock.lock().await;
                self.begin(&job, &folder, turn.message).await.map(|working| (working, guard))
            };
            let begun = tokio::select! {
                biased;
                begun = Box::pin(begin) => begun,
                () = job.stop.notified() => Err(Report::state(TaskState::Canceled)),
            };
            let (Working { mut process, mut run, afresh }, guard) = begun?;
            yield Report::Attached(process.session.connection.group.clone());
            if let Some(why) = afresh {
                let text = format!("the agent has the conversation's files but not its history, since {why}");
                run.progress.note_gap(text.clone());
                yield status(TaskState::Working, Some(text), None);
            }
            yield Report::state(TaskState::Working);
            let work = folder.real_work().await;
            let reason = loop {
                let next = tokio::select! {
                    biased;
                    () = job.stop.notified() => None,
                    next = process.session.connection.next(&mut run.response) => Some(next),
                };
                let heard = match next {
                    None => break Ok(self.cancel(&conversation, process, &mut run).await),
                    Some(Err(Err(error))) => break Err(process.session.fail(error).await),
                    Some(Err(Ok(response))) => {
                        self.park(&conversation, process);
                        break Ok(response.stop_reason);
                    }
                    Some(Ok(heard)) => heard,
                };
                let report = self.hear(heard, &process, &mut run, &work);
                if run.progress.size > self.max_task_bytes {
                    drop(process);
                    break Err(format!("the agent's tool calls outgrew limits.max_task_size ({} bytes)", self.max_task_bytes));
                }
                let Some(report) = report else { continue };
                if run.question.is_some() {
                    self.park(&conversation, Process { run: Some(run), ..process });
                    drop(guard);
                    yield report;
                    // The task may end instead of asking, as when the question is too large for it.
                    job.stop.notified().await;
                    for await report in self.clone().withdraw(job) {
                        yield report;
                    }
                    return;
                }
                yield report;
            };
            for await report in self.end(&job, run, reason) {
                yield report;
            }
        }
    }

    /// However a run ends, its caller gets the files that it has edited.
    fn end(
        &self,
        job: &Job,
        mut run: Run,
        reason: Result<StopReason, String>,
    ) -> impl Stream<Item = Report> {
        async_stream::stream! {
            let folder = Folder(self.root.join(self.conversation(job)));
            for path in &run.progress.edited(&folder.work()) | &run.progress.edited(&folder.real_work().await) {
                match files::edited(&folder, &path, &self.downloads, &job.memory).await {
                    Ok(Some(file)) => yield Report::Chunk(chunk(&format!("file:{}", file.filename), vec![file])),
                    Ok(None) => {}
                    Err(why) => run.progress.note_gap(why),
                }
            }
            for report in run.progress.end(reason) {
                yield report;
            }
        }
    }

    async fn begin(&self, job: &Job, folder: &Folder, said: Message) -> Result<Working, Report> {
        let conversation = self.conversation(job);
        let mut parked = self.processes.take(&conversation);
        parked
            .iter_mut()
            .filter(|it| !it.session.connection.is_open())
            .for_each(|it| it.run = None);
        let waiting = parked.as_mut().and_then(|it| it.run.take());
        let (process, run, refusal) = match (parked, waiting) {
            (Some(process), Some(mut run)) if run.task == job.task => {
                let choice = run.question.as_ref().and_then(|it| {
                    permission::choice(
                        &said,
                        &it.request.tool_call.tool_call_id.0,
                        &it.request.options,
                    )
                });
                if let Some(choice) = choice {
                    run.question.take().into_iter().for_each(|it| it.answer(choice.clone()));
                    return Ok(Working { process, run, afresh: None });
                }
                let error = ErrorKind::InvalidParams
                    .because("that is no answer to this question, so nothing was approved");
                (Some(process), Some(run), Report::AnswerRefused { error, is_waiting: true })
            }
            (process, run) if job.turn > 1 => (process, run, Report::Failed(NOT_ASKING.into())),
            (process, Some(run)) => {
                let why = format!(
                    "task {} of this conversation waits for permission; answer or cancel it first",
                    run.task
                );
                (process, Some(run), Report::Invalid(why))
            }
            (parked, None) => {
                let (mut process, afresh) = self.process(job, folder, parked).await?;
                match self.prompt(job, folder, &mut process.session, said).await {
                    Ok(run) => return Ok(Working { process, run, afresh }),
                    Err(report) => (Some(process), None, report),
                }
            }
        };
        if let Some(process) = process {
            self.park(&conversation, Process { run, ..process });
        }
        Err(refusal)
    }

    /// Leaves a question that the caller must answer in `run`.
    fn hear(&self, heard: Heard, process: &Process, run: &mut Run, work: &Path) -> Option<Report> {
        match heard {
            Heard::Update(session, update) if session == process.session.id => {
                run.progress.hear(*update)
            }
            // A helper of the agent's, whose results come back through the agent.
            Heard::Update(..) => None,
            Heard::Unreadable(why) => {
                run.progress
                    .note_gap(format!("an update from the agent could not be read: {why:.200}"));
                None
            }
            Heard::Question(question) => {
                let options = &question.request.options;
                let call = run.progress.call(question.request.tool_call.clone());
                if let Some(approval) =
                    permission::approval(call, options, &self.settings.approve, work)
                {
                    question.answer(approval);
                    return None;
                }
                let message = Some(message(permission::question(call, options)));
                run.question = Some(question);
                Some(Report::Status(Status {
                    state: TaskState::InputRequired,
                    message,
                    ..Status::default()
                }))
            }
        }
    }

    async fn cancel(&self, conversation: &str, process: Process, run: &mut Run) -> StopReason {
        let Process { session, seat, .. } = process;
        if let Some(session) = session.cancel(run).await {
            self.park(conversation, Process { session, seat, run: None });
        }
        StopReason::Cancelled
    }

    /// Ends whatever is left of the task's run.
    pub(super) fn withdraw(self: Arc<Self>, job: Job) -> impl Stream<Item = Report> {
        async_stream::stream! {
            let conversation = self.conversation(&job);
            let lock = self.processes.lock(&conversation);
            if self.processes.waits_for(&conversation, &job.task) {
                let _guard = lock.lock().await;
                if let Some(mut process) = self.processes.take(&conversation) {
                    if let Some(mut run) = process.run.take_if(|it| it.task == job.task) {
                        let reason = self.cancel(&conversation, process, &mut run).await;
                        for await report in self.end(&job, run, Ok(reason)) {
                            yield report;
                        }
                        return;
                    }
                    self.park(&conversation, process);
                }
            } else if let Some(_guard) = self.processes.lock_unused(&conversation) {
                drop(job.handle.as_deref().and_then(Group::find));
            }
            yield match job.stored.status.state {
                TaskState::InputRequired => Report::state(TaskState::Canceled),
                _ => Report::Lost("the node stopped while the agent was working".into()),
            };
        }
    }

    /// One that waits for permission is normally ended by its task, at `tasks.input_wait`.
    fn park(&self, conversation: &str, process: Process) {
        let idle = self.settings.idle_timeout;
        let stay = if process.run.is_some() { self.conversation_ttl.max(idle) } else { idle };
        self.processes.park(conversation, process, stay);
    }
}
