//! `chat`: a conversation in the terminal.

use std::io::IsTerminal;
use std::process::ExitCode;
use std::sync::Arc;

use a2a_mesh_client::{Client, Extras};
use a2a_mesh_proto::a2a::{Item, Message, Part, Request, TaskRequest, TaskState};
use anyhow::Context as _;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

use super::message::request;
use super::outcome::Outcome;
use super::turn::converse;
use crate::cli::Context;
use crate::cli::connect::Connection;
use crate::cli::output::note;

#[derive(clap::Args)]
pub(in crate::cli) struct ChatArgs {
    /// An agent's name, skill.<id>, / for the node's rules, an alias, or the URL of any A2A agent
    target: String,
    /// Continue this conversation
    #[arg(long, value_name = "ID")]
    context: Option<String>,
    /// Begin by answering this task, which waits for input
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

struct Chat {
    client: Arc<Client>,
    context_id: String,
    /// The task that waits for the next line, if any.
    asking: String,
}

/// Lines from a pipe are a script, which ends at the first turn that fails.
pub(in crate::cli) async fn chat(context: &Context, args: ChatArgs) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(!context.json, "chat prints no JSON; use stream --json with --context");
    let client = args.connection.client(&context.config, Some(&args.target))?;
    let mut chat = Chat {
        client,
        context_id: args.context.unwrap_or_default(),
        asking: args.task.unwrap_or_default(),
    };
    let is_typed = std::io::stdin().is_terminal();
    if is_typed {
        note("Ctrl-C cancels a turn, and Ctrl-D leaves.");
    }
    let mut editor = DefaultEditor::new()?;
    let mut code = ExitCode::SUCCESS;
    loop {
        let prompt = match (is_typed, chat.asking.is_empty()) {
            (false, _) => "",
            (true, true) => "> ",
            (true, false) => "? ",
        };
        let (line, lent) = {
            let read = move || (editor.readline(prompt), editor);
            tokio::task::spawn_blocking(read).await?
        };
        editor = lent;
        let outcome = match line {
            Ok(line) if line.trim().is_empty() => continue,
            Ok(line) => {
                editor.add_history_entry(&line)?;
                chat.turn(line).await
            }
            Err(ReadlineError::Interrupted) => chat.withdraw().await.map(|()| ExitCode::SUCCESS),
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error).context("cannot read a line"),
        };
        let ended = outcome.unwrap_or_else(|error| {
            note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        });
        if !is_typed {
            code = ended;
        }
        if code == ExitCode::FAILURE {
            break;
        }
    }
    if !chat.asking.is_empty() {
        note(format_args!("the agent waits for an answer; go on with --task {}", chat.asking));
    } else if !chat.context_id.is_empty() {
        note(format_args!("go on with --context {}", chat.context_id));
    }
    Ok(code)
}

impl Chat {
    async fn turn(&mut self, line: String) -> anyhow::Result<ExitCode> {
        let interrupts = signal(SignalKind::interrupt())?;
        let send = request(Message {
            task_id: self.asking.clone(),
            context_id: self.context_id.clone(),
            parts: vec![Part::text(line)],
            ..Message::default()
        });
        let (mut outcome, news) = converse(&self.client, send, Extras::default()).await?;
        let (name, named) = watch::channel(self.asking.clone());
        let show = |outcome: &mut Outcome, item: &Item| {
            name.send_replace(outcome.task.id.clone());
            outcome.print_progress(item);
        };
        let followed = tokio::select! {
            followed = outcome.follow(news, None, show) => followed,
            () = self.cancel_on(interrupts, named) => Err(anyhow::anyhow!("stopped waiting; the turn may go on")),
        };
        outcome.printer.end_line();
        if !outcome.context_id().is_empty() {
            self.context_id = outcome.context_id().into();
        }
        let state = outcome.state();
        self.asking = if state.is_interrupted() { outcome.task.id.clone() } else { String::new() };
        followed?;
        outcome.print_answer();
        if state != TaskState::Completed {
            note(format_args!("{state}{}", outcome.reason()));
        }
        Ok(outcome.exit_code())
    }

    /// Cancels the task, once it is `named`, at the first interrupt. Returns at the second.
    async fn cancel_on(&self, mut interrupts: Signal, mut named: watch::Receiver<String>) {
        interrupts.recv().await;
        let cancel = async {
            let id = named.wait_for(|id| !id.is_empty()).await.map(|id| id.clone());
            if let Ok(id) = id
                && let Err(error) = self.cancel(&id).await
            {
                note(format_args!(
                    "\ncannot cancel task {id}: {error}; Ctrl-C again stops waiting"
                ));
            }
            std::future::pending().await
        };
        tokio::select! {
            () = cancel => {}
            _ = interrupts.recv() => {}
        }
    }

    /// Cancels the task that waits for an answer, if there is one.
    async fn withdraw(&mut self) -> anyhow::Result<()> {
        if self.asking.is_empty() {
            return Ok(());
        }
        let mut interrupts = signal(SignalKind::interrupt())?;
        let canceled = tokio::select! {
            canceled = self.cancel(&self.asking) => canceled,
            _ = interrupts.recv() => Err(anyhow::anyhow!("stopped waiting")),
        };
        let id = std::mem::take(&mut self.asking);
        note(canceled.with_context(|| format!("task {id} may still wait for an answer"))?);
        Ok(())
    }

    async fn cancel(&self, id: &str) -> anyhow::Result<TaskState> {
        let task =
            self.client.task(Request::Cancel(TaskRequest::new(id)), &Extras::default()).await?;
        Ok(task.status.state)
    }
}
