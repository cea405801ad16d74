//! What a client has heard of its task so far, and how that is shown.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use a2a_mesh_actors::store::MOVED;
use a2a_mesh_actors::task::notice;
use a2a_mesh_backends::{HISTORY, INCOMPLETE, safe_name};
use a2a_mesh_client::{Doubt, Ending, Heard, News};
use a2a_mesh_proto::a2a::{Artifact, Content, Item, Message, Part, Role, Task, TaskState};
use a2a_mesh_proto::event::Cause;
use a2a_mesh_proto::json::{Json, Object};
use anyhow::{Context as _, bail};
use futures::StreamExt;

use super::printer::{Printer, plain};
use crate::cli::output::{note, say_json};

const WAITING_FOR_INPUT: u8 = 2;
const TIMED_OUT: u8 = 3;

#[derive(Default)]
pub(in crate::cli) struct Outcome {
    pub(in crate::cli) task: Task,
    /// The agent's whole answer, if it made no task.
    reply: Option<Message>,
    timed_out: bool,
    has_moved: bool,
    /// The last words on the state that have been shown.
    last_note: String,
    pub(super) printer: Printer,
}

impl Outcome {
    pub(super) fn of(item: Item) -> Self {
        match item {
            Item::Message(message) => Self { reply: Some(message), ..Self::default() },
            item => {
                let mut outcome = Self::default();
                outcome.absorb(item);
                outcome
            }
        }
    }

    /// For a turn that answers `earlier`, whose output is not shown again.
    pub(super) fn after(earlier: Task) -> Self {
        Self { printer: Printer::after(&earlier.artifacts), task: earlier, ..Self::default() }
    }

    /// Takes in `news` until it ends or `patience` does, and shows each item to `on_item`.
    pub(in crate::cli) async fn follow(
        &mut self,
        mut news: News,
        patience: Option<Duration>,
        mut on_item: impl FnMut(&mut Self, &Item),
    ) -> anyhow::Result<()> {
        let follow = async {
            while let Some(heard) = news.next().await {
                if let Some(item) = self.hear(heard)? {
                    on_item(self, &item);
                }
            }
            anyhow::Ok(())
        };
        let followed = tokio::time::timeout(patience.unwrap_or(Duration::MAX), follow).await;
        self.timed_out = followed.is_err();
        match followed {
            Ok(Err(error)) if self.task.id.is_empty() => Err(error),
            Ok(Err(error)) => Err(error).context(format!("task {}", self.task.id)),
            _ => Ok(()),
        }
    }

    fn hear(&mut self, heard: Heard) -> anyhow::Result<Option<Item>> {
        let item = match heard {
            Heard::Item(item) => item,
            Heard::Reply(message) => {
                return Ok(Some(Item::Message(self.reply.insert(message).clone())));
            }
            Heard::End(ending) => return self.end(*ending).map(Some),
            Heard::AnswerRefused { error, is_waiting: true } => {
                bail!("the agent did not take the answer, and still waits for one: {error}")
            }
            Heard::AnswerRefused { error, .. } => {
                bail!("the agent did not take the answer: {error}")
            }
            Heard::Failed(error) => return Err(error.into()),
            Heard::Unreadable(_) | Heard::Silent(_) | Heard::Back | Heard::CancelRefused(_) => {
                return Ok(None);
            }
        };
        self.absorb(item.clone());
        Ok(Some(item))
    }

    fn end(&mut self, Ending { item, stored, doubt, .. }: Ending) -> anyhow::Result<Item> {
        self.absorb(item.clone());
        if let Some(Task { artifacts, history, metadata, .. }) = stored {
            let streamed = &self.task.artifacts;
            let is_new = |it: &_| !streamed.iter().any(|known| is_same(known, it));
            let more: Vec<_> = artifacts.into_iter().filter(is_new).collect();
            self.task.artifacts.extend(more);
            Object::merge(&mut self.task.metadata, metadata.as_ref());
            if !history.is_empty() {
                self.task.history = history;
            }
        }
        match doubt {
            Some(Doubt::Certain(why)) => bail!("the agent has completed, but {why}"),
            Some(Doubt::Possible(why)) => {
                let metadata = self.task.metadata.take().unwrap_or_default();
                self.task.metadata = Some(metadata.with(INCOMPLETE, Json::of(&why)));
            }
            None => {}
        }
        Ok(item)
    }

    fn absorb(&mut self, item: Item) {
        if let Some((task, context)) = item.task_and_context() {
            self.task.id = task.into();
            if !context.is_empty() {
                self.task.context_id = context.into();
            }
        }
        match item {
            Item::Task(task) => self.task = task,
            Item::Message(message) => self.task.history.push(message),
            Item::StatusUpdate(update) => {
                let before = std::mem::replace(&mut self.task.status, update.status);
                let is_notice = notice::cause(&before).is_some();
                self.task.history.extend(before.message.filter(|_| !is_notice));
                Object::merge(&mut self.task.metadata, update.metadata.as_ref());
            }
            Item::ArtifactUpdate(update) => self.task.add_artifact(&update.artifact, update.append),
        }
        match notice::cause(&self.task.status) {
            Some(Cause::Moved) => self.has_moved = true,
            Some(Cause::Retried) => self.task.artifacts.clear(),
            _ => {}
        }
    }

    pub(in crate::cli) fn state(&self) -> TaskState {
        if self.reply.is_some() { TaskState::Completed } else { self.task.status.state }
    }

    /// The agent's words on the task's state.
    pub(in crate::cli) fn reason(&self) -> String {
        let lines = |it: &Message| it.parts.iter().map(plain).collect::<Vec<_>>().join("\n");
        self.task.status.message.as_ref().map(|it| format!(": {}", lines(it))).unwrap_or_default()
    }

    /// Prints the output that `item` has brought, and any new words on a turn that goes on.
    pub(super) fn print_progress(&mut self, item: &Item) {
        match item {
            Item::ArtifactUpdate(it) if it.append => self.printer.chunk(&it.artifact),
            Item::ArtifactUpdate(it) => self.printer.artifact(&it.artifact),
            Item::Task(task) => task.artifacts.iter().for_each(|it| self.printer.artifact(it)),
            Item::Message(_) | Item::StatusUpdate(_) => {}
        }
        let (state, reason) = (self.state(), self.reason());
        if !state.ends_turn()
            && reason != std::mem::replace(&mut self.last_note, reason.clone())
            && !reason.is_empty()
        {
            self.printer.end_line();
            note(format_args!("{state}{reason}"));
        }
    }

    /// The conversation that the turn is in.
    pub(super) fn context_id(&self) -> &str {
        self.reply.as_ref().map_or(&self.task.context_id, |it| &it.context_id)
    }

    /// Prints what is left of the answer on stdout, and any doubts about it on stderr.
    pub(super) fn print_answer(&mut self) {
        self.task.artifacts.iter().for_each(|it| self.printer.artifact(it));
        // Many agents answer in the status or in their last progress, and some in an artifact too.
        let last = self.task.history.last().filter(|it| it.role == Role::Agent);
        let is_unanswered = self.state() == TaskState::Completed && !self.printer.has_printed();
        let said = self.task.status.message.as_ref().or(last).filter(|_| is_unanswered);
        self.reply.as_ref().or(said).into_iter().for_each(|it| self.printer.message(&it.parts));
        self.printer.end_line();
        let marked = |key| self.task.metadata.as_ref().and_then(|it| it.get(key));
        if self.has_moved || marked(MOVED).is_some() {
            note("the conversation has moved, and the agent had none of its history");
        }
        let told: serde_json::Value =
            marked(HISTORY).and_then(|it| it.as_str().parse().ok()).unwrap_or_default();
        if told["lacksStart"] == true
            || ["leftOut", "shortened"].iter().any(|it| told[it].as_f64() > Some(0.0))
        {
            note("the model was told only a part of the conversation");
        }
        if let Some(why) = marked(INCOMPLETE) {
            note(format_args!("the answer may be incomplete: {}", why.as_str()));
        }
    }

    /// The same, and what has become of a task that has not completed.
    pub(super) fn print_rest(&mut self) {
        self.print_answer();
        let Task { id, context_id, .. } = &self.task;
        match self.state() {
            TaskState::Completed => {}
            _ if id.is_empty() => note("timed out before the agent named its task"),
            state if self.timed_out => {
                note(format_args!("timed out; task {id} is still {state}{}", self.reason()))
            }
            state if state.is_interrupted() => {
                note(format_args!(
                    "task {id} is {state}{}\nanswer with --task {id} --context {context_id}",
                    self.reason()
                ));
            }
            state => note(format_args!("task {id} is {state}{}", self.reason())),
        }
    }

    pub(super) fn print_json(&self) {
        match &self.reply {
            Some(message) => say_json(message),
            None => say_json(&self.task),
        }
    }

    /// Saves the answer's inline files in `folder`. It overwrites nothing.
    pub(super) fn save_files(&self, folder: &Path) -> anyhow::Result<()> {
        let messages = self.reply.iter().chain(&self.task.status.message).flat_map(|it| &it.parts);
        for part in self.task.artifacts.iter().flat_map(|it| &it.parts).chain(messages) {
            let Content::Raw(bytes) = &part.content else { continue };
            let name = safe_name(&part.filename);
            let numbered = (2..).map(|number| folder.join(format!("{number}-{name}")));
            let path = [folder.join(&name)]
                .into_iter()
                .chain(numbered)
                .find(|it| !it.exists())
                .unwrap_or_default();
            let saved = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, bytes));
            saved.with_context(|| format!("cannot save {}", path.display()))?;
            note(format_args!("saved {}", path.display()));
        }
        Ok(())
    }

    pub(in crate::cli) fn exit_code(&self) -> ExitCode {
        match self.state() {
            _ if self.timed_out => TIMED_OUT.into(),
            TaskState::Failed | TaskState::Rejected | TaskState::Canceled => ExitCode::FAILURE,
            state if state.is_interrupted() => WAITING_FOR_INPUT.into(),
            _ => ExitCode::SUCCESS,
        }
    }
}

/// By id, or by content, since some agents give a stored artifact another id.
fn is_same(a: &Artifact, b: &Artifact) -> bool {
    a.artifact_id == b.artifact_id || Part::joined(&a.parts) == Part::joined(&b.parts)
}
