//! Any program as an agent: the message on its stdin, and its stdout as the answer.

mod folder;

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::backend::{Backend, Job, Report, Reports};
use a2a_mesh_common::data_dir::DataDir;
use a2a_mesh_common::screen::TRACEPARENT;
use a2a_mesh_common::settings::ConfigError;
use a2a_mesh_proto::a2a::{AgentCard, Artifact, Content, Message, Part, TaskState};
use a2a_mesh_proto::event::{Chunk, Turn};
use a2a_mesh_proto::json;
use async_trait::async_trait;
use futures::future::{Either, select};
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdout};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use self::folder::safe_name;
use self::folder::{Files, Folder};
pub(crate) use self::folder::{name_of, read_inside};
use super::links::Links;
use crate::AgentConfig;
use crate::confine::Plan;
use crate::downloads::Downloads;
use crate::program::{Group, Program, STDERR_TAIL_BYTES};
use crate::settings::Settings;

/// The client commands read these, so a command that delegates through them passes both on.
pub const CHAIN_VARIABLE: &str = "A2A_MESH_CHAIN";
pub const TRACE_VARIABLE: &str = "TRACEPARENT";

const CHUNK_BYTES: usize = 64 * 1024;
/// How long output may go on after the program's exit, from children that share its pipes.
const LINGER: Duration = Duration::from_secs(1);
/// How long a chunk waits to see whether it is the last.
const LOOKAHEAD: Duration = Duration::from_millis(5);

pub(super) struct Command(Arc<Runner>);

/// The report that ends a turn early.
struct Failure(Report);

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self(Report::Failed(why))
    }
}

struct Runner {
    program: Program,
    files: Files,
}

impl Command {
    pub(super) fn new(
        agent: &AgentConfig,
        settings: &Settings,
        downloads: Downloads,
    ) -> Result<Self, ConfigError> {
        let working_dir = agent.working_dir(&settings.folder);
        let mut program = Program::new(agent, settings, Some(&working_dir))?;
        let Program { confinement, environment, .. } = &mut program;
        if let Some(hindrance) = confinement.as_ref().and_then(Plan::hindrance) {
            tracing::warn!(agent = agent.name, "{hindrance}");
        }
        if let Some((plan, home)) =
            confinement.as_mut().zip(environment.get_mut(OsStr::new("HOME")))
        {
            *home = plan.home(home.as_ref()).into();
        }
        Ok(Self(Arc::new(Runner {
            program,
            files: Files { root: DataDir::work(&settings.data_dir), downloads },
        })))
    }
}

#[async_trait]
impl Backend for Command {
    fn run(&self, job: Job, turn: Turn) -> Reports {
        self.0
            .clone()
            .run(job, turn)
            .map(|report| report.unwrap_or_else(|Failure(report)| report))
            .boxed()
    }

    /// Its pipes ended with the node, so all that is left to do is to make sure that it has too.
    fn reattach(&self, job: Job) -> Reports {
        let end = async move {
            drop(job.handle.as_deref().and_then(Group::find));
            Report::Lost("the node stopped while the command was running".into())
        };
        stream::once(end).boxed()
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        self.0.program.find()?;
        let description = "Runs a program on the text and files that it is sent.".into();
        let modes = vec!["text/plain".to_owned(), "*/*".to_owned()];
        Ok(AgentCard {
            description,
            default_input_modes: modes.clone(),
            default_output_modes: modes,
            ..AgentCard::default()
        })
    }
}

impl Runner {
    fn spawn(
        &self,
        job: &Job,
        folder: &Folder,
        trace: Option<&String>,
    ) -> Result<tokio::process::Child, String> {
        self.program
            .command(folder.path())?
            .env("A2A_MESH_TASK_ID", job.task.as_str())
            .env("A2A_MESH_CONTEXT_ID", &job.context)
            .env("A2A_MESH_CALLER", &job.owner)
            .env(CHAIN_VARIABLE, json::encode(&job.chain))
            .envs(trace.map(|trace| (TRACE_VARIABLE, trace)))
            .env("A2A_MESH_INPUT_DIR", folder.input())
            .env("A2A_MESH_OUTPUT_DIR", folder.output())
            .spawn()
            .map_err(|error| format!("cannot run {}: {error}", self.program.name()))
    }

    fn run(
        self: Arc<Self>,
        job: Job,
        Turn { message, headers, .. }: Turn,
    ) -> impl Stream<Item = Result<Report, Failure>> {
        async_stream::try_stream! {
            let mut stop = Box::pin(job.stop.notified());
            let folder = match select(&mut stop, Box::pin(self.files.prepare(&job, &message.parts))).await {
                Either::Left(_) => {
                    yield Report::state(TaskState::Canceled);
                    return;
                }
                Either::Right((folder, _)) => folder.map_err(Failure)?,
            };
            drop(stop);
            let mut child = self.spawn(&job, &folder, headers.get(TRACEPARENT)).map_err(|why| Failure(Report::NotSent(why)))?;
            let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
            let (group, ((mut stdin, stdout), stderr)) = Group::of(&child).zip(pipes).ok_or_else(|| "the command has no pipes".to_owned())?;
            let input = stdin_of(message);
            let unread = job.memory.account().map(|it| it.charge(input.len()));
            yield Report::Attached(group.name());
            yield Report::state(TaskState::Working);

            // In tasks of their own, so that a full pipe or a slow store never blocks the others.
            let _feeding = AbortOnDropHandle::new(tokio::spawn(async move { (stdin.write_all(input.as_bytes()).await, drop(unread)) }));
            let over = CancellationToken::new();
            let stop = job.stop.clone();
            let errors = AbortOnDropHandle::new(tokio::spawn(tail(stderr, over.clone())));
            let output = text_of(stdout, over.clone());
            let ending = AbortOnDropHandle::new(tokio::spawn(async move {
                let _over = over.drop_guard();
                let status = tokio::select! {
                    status = child.wait() => status,
                    () = stop.notified() => {
                        group.end(&mut child).await;
                        return None;
                    }
                };
                if group.has_members() {
                    sleep(LINGER).await;
                }
                Some(status)
            }));

            let mut links = Links::default();
            let mut append = false;
            for await (text, last_chunk) in output {
                links.search(&text);
                if append || !text.is_empty() {
                    yield Report::Chunk(Chunk { append, last_chunk, ..chunk("output", vec![Part::text(text)]) });
                    append = true;
                }
            }
            let Some(status) = ending.await.map_err(|error| error.to_string())? else {
                yield Report::state(TaskState::Canceled);
                return;
            };
            let status = status.map_err(|error| format!("cannot wait for the command: {error}"))?;
            if !status.success() {
                let errors = errors.await.unwrap_or_default();
                if let Some(why) = self.program.failure_in(&errors) {
                    Err(Failure(Report::NotSent(why.into())))?;
                }
                let separator = if errors.is_empty() { "" } else { ": " };
                Err(format!("the command failed ({status}){separator}{errors}"))?;
            }
            for await file in self.files.collect(&folder, &job.memory) {
                let file = file?;
                yield Report::Chunk(chunk(&format!("file:{}", file.filename), vec![file]));
            }
            let links = links.finish();
            if !links.is_empty() {
                yield Report::Chunk(chunk("links", links));
            }
            folder.delete().await;
            yield Report::state(TaskState::Completed);
        }
    }
}

pub(crate) fn chunk(id: &str, parts: Vec<Part>) -> Chunk {
    let artifact = Artifact { artifact_id: id.into(), parts, ..Artifact::default() };
    Chunk { artifact, last_chunk: true, ..Chunk::default() }
}

/// Text parts, and data parts as JSON, one to a line.
fn stdin_of(message: Message) -> String {
    let lines = message.parts.iter().filter_map(|part| match &part.content {
        Content::Text(text) => Some(text.as_str()),
        Content::Data(data) => Some(data.as_str()),
        Content::Raw(_) | Content::Url(_) => None,
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Reads what is there, and once the command is `over`, waits for no more.
async fn read(
    pipe: &mut (impl AsyncReadExt + Unpin),
    buffer: &mut Vec<u8>,
    over: &CancellationToken,
) -> bool {
    buffer.reserve(CHUNK_BYTES);
    // The kernel's last bytes may not have been announced to the runtime yet.
    let given_up = over.cancelled().then(|()| sleep(LOOKAHEAD * 10));
    tokio::select! {
        biased;
        read = pipe.read_buf(buffer) => read.is_ok_and(|length| length > 0),
        () = given_up => false,
    }
}

/// Yields output as it comes, and whether that was all of it.
fn text_of(mut stdout: ChildStdout, over: CancellationToken) -> impl Stream<Item = (String, bool)> {
    async_stream::stream! {
        let mut decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        let mut bytes = Vec::new();
        let mut is_open = true;
        while is_open {
            is_open = read(&mut stdout, &mut bytes, &over).await
                && timeout(LOOKAHEAD, read(&mut stdout, &mut bytes, &over)).await.unwrap_or(true);
            let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or(0));
            let _ = decoder.decode_to_string(&bytes, &mut text, !is_open);
            bytes.clear();
            text.shrink_to_fit();
            if !text.is_empty() || !is_open {
                yield (text, !is_open);
            }
        }
    }
}

async fn tail(mut stderr: ChildStderr, over: CancellationToken) -> String {
    let mut bytes = Vec::new();
    while read(&mut stderr, &mut bytes, &over).await {
        bytes.drain(..bytes.len().saturating_sub(STDERR_TAIL_BYTES));
    }
    String::from_utf8_lossy(&bytes).trim().to_owned()
}
