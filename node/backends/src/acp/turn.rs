//! One turn: from a prompt or an answer, to the agent's next question or the end of its run.

use std::sync::Arc;

use a2a_mesh_actors::backend::{Job, Report, Status};
use a2a_mesh_proto::ErrorKind;
use a2a_mesh_proto::a2a::{Message, TaskState};
use a2a_mesh_proto::event::{Cause, Turn};
use futures::Stream;

use super::connection::Heard;
use super::folder::Folder;
use super::processes::Process;
use super::session::Run;
use super::{Coder, files, permission};
use crate::command::chunk;
use crate::program::Group;
use crate::status::message;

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
            let (Working { mut process, mut run, afresh }, _guard) = begun?;
            yield Report::Attached(process.session.connection.group.clone());
            if let Some(why) = afresh {
                let text = format!("the agent has the conversation's files but not its history, since {why}");
                run.progress.note_gap(text.clone());
                yield Report::Notice(Cause::Moved, text);
            }
            yield Report::state(TaskState::Working);
            let response = loop {
                let next = tokio::select! {
                    biased;
                    () = job.stop.notified() => None,
                    next = process.session.connection.next(&mut run.response) => Some(next),
                };
                match next {
                    None => {
                        yield self.cancel(&conversation, process, run).await;
                        return;
                    }
                    Some(Err(response)) => break response,
                    Some(Ok(heard)) => {
                        let Some(report) = self.hear(heard, &process, &mut run) else { continue };
                        if run.question.is_some() {
                            self.park(&conversation, Process { run: Some(run), ..process });
                            yield report;
                            return;
                        }
                        yield report;
                    }
                }
            };
            let reason = match response {
                Ok(response) => response.stop_reason,
                Err(error) => {
                    yield Report::Failed(process.session.fail(error).await);
                    return;
                }
            };
            self.park(&conversation, process);
            let work = tokio::fs::canonicalize(&folder.0).await.map_or(folder.clone(), Folder).work();
            for path in &run.progress.edited(&folder.work()) | &run.progress.edited(&work) {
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
                let options = run.question.iter().flat_map(|it| it.request.options.clone());
                if let Some(choice) = permission::choice(&said, &Vec::from_iter(options)) {
                    run.question.take().into_iter().for_each(|it| it.answer(choice.clone()));
                    return Ok(Working { process, run, afresh: None });
                }
                let error = ErrorKind::InvalidParams
                    .because("that is none of the answers, so nothing was approved");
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
    fn hear(&self, heard: Heard, process: &Process, run: &mut Run) -> Option<Report> {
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
                let is_approved = self.settings.approve.contains(&call.kind);
                if let Some(approval) = permission::approval(options).filter(|_| is_approved) {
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

    async fn cancel(&self, conversation: &str, process: Process, run: Run) -> Report {
        let Process { session, seat, .. } = process;
        if let Some(session) = session.cancel(run).await {
            self.park(conversation, Process { session, seat, run: None });
        }
        Report::state(TaskState::Canceled)
    }

    /// Ends whatever is left of the task's run.
    pub(super) async fn withdraw(&self, job: Job) -> Report {
        let conversation = self.conversation(&job);
        let lock = self.processes.lock(&conversation);
        if self.processes.waits_for(&conversation, &job.task) {
            let _guard = lock.lock().await;
            if let Some(mut process) = self.processes.take(&conversation) {
                match process.run.take_if(|it| it.task == job.task) {
                    Some(run) => return self.cancel(&conversation, process, run).await,
                    None => self.park(&conversation, process),
                }
            }
        } else if let Some(_guard) = self.processes.lock_unused(&conversation) {
            drop(job.handle.as_deref().and_then(Group::find));
        }
        match job.stored.status.state {
            TaskState::InputRequired => Report::state(TaskState::Canceled),
            _ => Report::Lost("the node stopped while the agent was working".into()),
        }
    }

    fn park(&self, conversation: &str, process: Process) {
        self.processes.park(conversation, process, self.settings.idle_timeout);
    }
}
