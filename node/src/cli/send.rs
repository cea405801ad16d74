//! `send`, `stream`, `chat`, `status` and `cancel`.

mod chat;
mod message;
mod outcome;
mod printer;
mod turn;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_client::{Client, Extras, Following, News};
use a2a_mesh_proto::a2a::{Item, Request, Response, TaskRequest, TaskState};
use anyhow::bail;

pub(super) use self::chat::{ChatArgs, chat};
pub(super) use self::message::{MessageArgs, request};
pub(super) use self::outcome::Outcome;
pub(super) use self::turn::converse;
use super::Context;
use super::connect::Connection;
use super::output::{note, say, say_json};
use super::plugin_flags::{PluginFlags, parse_timeout};

#[derive(clap::Args)]
pub(super) struct SendArgs {
    /// Print the task's id and return, without waiting for the answer
    #[arg(long, alias = "nonBlocking")]
    non_blocking: bool,
    /// With --non-blocking: print the id on stderr, and then poll for the answer
    #[arg(long)]
    wait: bool,
    #[arg(long, hide = true, conflicts_with_all = ["non_blocking", "wait"])]
    stream: bool,
    #[command(flatten)]
    rest: StreamArgs,
}

#[derive(clap::Args)]
pub(super) struct StreamArgs {
    /// Save the files of the answer in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    #[command(flatten)]
    message: MessageArgs,
}

#[derive(clap::Args)]
pub(super) struct StatusArgs {
    /// Wait for the task to end or to ask for input
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, such as 90s or 5m
    #[arg(long, value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// Save the files of the answer in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    #[command(flatten)]
    task: TaskArgs,
}

#[derive(clap::Args)]
pub(super) struct TaskArgs {
    /// The task's id. For a task outside the mesh, put its agent's alias or URL first
    #[arg(value_name = "[TARGET] TASK", num_args = 1..=2, required_unless_present = "task_id")]
    words: Vec<String>,
    #[arg(long, alias = "taskId", hide = true)]
    task_id: Option<String>,
    #[command(flatten)]
    plugin: PluginFlags,
    #[command(flatten)]
    connection: Connection,
}

impl TaskArgs {
    fn resolve(&self, context: &Context) -> anyhow::Result<(Arc<Client>, TaskRequest)> {
        let (id, before) = match (&self.task_id, self.words.split_last()) {
            (Some(id), _) => (id, &self.words[..]),
            (None, Some(last_and_rest)) => last_and_rest,
            (None, None) => bail!("give the task's id"),
        };
        let (target, _) = self.plugin.resolve(before, Some(id), self.task_id.is_some())?;
        Ok((self.connection.client(&context.config, target.as_deref())?, TaskRequest::new(id)))
    }
}

fn take_up(client: &Arc<Client>, outcome: &Outcome) -> News {
    client.take_up(&outcome.task.id, (outcome.state(), false), Following::default())
}

pub(super) async fn send(context: &Context, args: SendArgs) -> anyhow::Result<ExitCode> {
    if args.stream {
        return stream(context, args.rest).await;
    }
    let StreamArgs { message, save } = args.rest;
    let client = message.client(&context.config)?;
    let mut send = message.request()?;
    if !args.non_blocking {
        let (mut outcome, items) = converse(&client, send, message.extras()).await?;
        outcome.follow(items, message.timeout(), |_, _| {}).await?;
        return report(context, outcome, save);
    }
    send.configuration.return_immediately = true;
    let Response::Item(item) = client.call(&Request::Send(send), &message.extras()).await? else {
        bail!("the agent answered with neither a task nor a message");
    };
    let mut outcome = Outcome::of(item);
    if !outcome.state().ends_turn() && args.wait {
        note(format_args!("task {}", outcome.task.id));
        outcome.follow(take_up(&client, &outcome), message.timeout(), |_, _| {}).await?;
    } else if !args.wait && !context.json && !outcome.task.id.is_empty() {
        say(&outcome.task.id);
        return Ok(outcome.exit_code());
    }
    report(context, outcome, save)
}

pub(super) async fn stream(
    context: &Context,
    StreamArgs { message, save }: StreamArgs,
) -> anyhow::Result<ExitCode> {
    let client = message.client(&context.config)?;
    let (mut outcome, items) = converse(&client, message.request()?, message.extras()).await?;
    let show = |outcome: &mut Outcome, item: &Item| match context.json {
        true => say_json(item),
        false => outcome.print_progress(item),
    };
    outcome.follow(items, message.timeout(), show).await?;
    if !context.json {
        outcome.print_rest();
    }
    save.map_or(Ok(()), |folder| outcome.save_files(&folder)).map(|()| outcome.exit_code())
}

pub(super) async fn status(context: &Context, args: StatusArgs) -> anyhow::Result<ExitCode> {
    let (client, task) = args.task.resolve(context)?;
    let mut outcome =
        Outcome::of(Item::Task(client.task(Request::Get(task.clone()), &Extras::default()).await?));
    if args.wait && !outcome.state().ends_turn() {
        outcome
            .follow(
                take_up(&client, &outcome),
                args.task.plugin.timeout_ms.or(args.timeout),
                |_, _| {},
            )
            .await?;
    }
    if !context.json && outcome.state() == TaskState::Completed {
        note(format_args!("task {} is completed", task.id));
    }
    report(context, outcome, args.save)
}

pub(super) async fn cancel(context: &Context, args: TaskArgs) -> anyhow::Result<ExitCode> {
    let (client, task) = args.resolve(context)?;
    let task = client.task(Request::Cancel(task), &Extras::default()).await?;
    if context.json {
        say_json(&task);
    } else {
        say(format_args!("task {} is {}", task.id, task.status.state));
    }
    Ok(ExitCode::SUCCESS)
}

fn report(
    context: &Context,
    mut outcome: Outcome,
    save: Option<PathBuf>,
) -> anyhow::Result<ExitCode> {
    if context.json {
        outcome.print_json()
    } else {
        outcome.print_rest()
    }
    save.map_or(Ok(()), |folder| outcome.save_files(&folder)).map(|()| outcome.exit_code())
}
