//! What a client has heard of its task so far, and how that is shown.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use a2a_mesh_proto::a2a::{Content, Item, Message, Part, Task, TaskState};
use anyhow::Context as _;
use futures::StreamExt;

use crate::backend::safe_name;
use crate::cli::output::{note, put, say_json};
use crate::client::{CallError, Items};

const WAITING_FOR_INPUT: u8 = 2;
const TIMED_OUT: u8 = 3;

#[derive(Default)]
pub(in crate::cli) struct Outcome {
    pub(in crate::cli) task: Task,
    /// The agent's whole answer, if it made no task.
    reply: Option<Message>,
    timed_out: bool,
    /// How many parts of each artifact have been printed, or belong to earlier turns.
    printed: BTreeMap<String, usize>,
    has_printed: bool,
    is_mid_line: bool,
}

impl Outcome {
    pub(super) fn of(item: Item) -> Self {
        let mut outcome = Self::default();
        outcome.absorb(item);
        outcome
    }

    /// For a turn that answers `earlier`, whose output is not shown again.
    pub(super) fn after(earlier: Task) -> Self {
        let printed =
            earlier.artifacts.iter().map(|it| (it.artifact_id.clone(), it.parts.len())).collect();
        Self { printed, task: earlier, ..Self::default() }
    }

    /// Takes in `items` until they end or `patience` does, and shows each one to `on_item`.
    pub(in crate::cli) async fn follow(
        &mut self,
        mut items: Items,
        patience: Option<Duration>,
        mut on_item: impl FnMut(&mut Self, &Item),
    ) -> anyhow::Result<()> {
        let follow = async {
            while let Some(item) = items.next().await.transpose()? {
                self.absorb(item.clone());
                on_item(self, &item);
            }
            Ok::<_, CallError>(())
        };
        let followed = tokio::time::timeout(patience.unwrap_or(Duration::MAX), follow).await;
        self.timed_out = followed.is_err();
        match followed {
            Ok(Err(error)) if self.task.id.is_empty() => Err(error.into()),
            Ok(Err(error)) => Err(error).context(format!("task {}", self.task.id)),
            _ => Ok(()),
        }
    }

    fn absorb(&mut self, item: Item) {
        if let Some((task, context)) = item.task_and_context() {
            (self.task.id, self.task.context_id) = (task.into(), context.into());
        }
        match item {
            Item::Task(task) => self.task = task,
            Item::Message(message) => self.reply = Some(message),
            Item::StatusUpdate(update) => self.task.status = update.status,
            Item::ArtifactUpdate(update) => {
                if !update.append {
                    self.printed.remove(&update.artifact.artifact_id);
                }
                self.task.add_artifact(&update.artifact, update.append);
            }
        }
    }

    pub(in crate::cli) fn state(&self) -> TaskState {
        if self.reply.is_some() { TaskState::Completed } else { self.task.status.state }
    }

    /// The agent's words on the task's state.
    pub(in crate::cli) fn reason(&self) -> String {
        self.task.status.message.as_ref().map(|it| format!(": {}", it.text())).unwrap_or_default()
    }

    /// Prints the output that is new since the last call.
    pub(super) fn print_output(&mut self) {
        for artifact in std::mem::take(&mut self.task.artifacts) {
            let printed = self.printed.insert(artifact.artifact_id.clone(), artifact.parts.len());
            if printed.is_none() {
                self.end_line();
            }
            artifact.parts.iter().skip(printed.unwrap_or(0)).for_each(|part| self.print(part));
            self.task.artifacts.push(artifact);
        }
    }

    fn print(&mut self, part: &Part) {
        let Part { filename, media_type, .. } = part;
        let line = match &part.content {
            Content::Text(text) if text.is_empty() => return,
            Content::Text(text) => {
                (self.has_printed, self.is_mid_line) = (true, !text.ends_with('\n'));
                return put(text);
            }
            Content::Data(data) => data.as_str().to_owned(),
            Content::Url(url) => format!("[file {filename}: {url}]"),
            Content::Raw(bytes) => {
                format!("[file {filename}: {media_type}, {} bytes]", bytes.len())
            }
        };
        self.end_line();
        self.has_printed = true;
        put(&format!("{line}\n"));
    }

    pub(super) fn end_line(&mut self) {
        if std::mem::take(&mut self.is_mid_line) {
            put("\n");
        }
    }

    /// Prints the answer on stdout, and anything else that needs saying on stderr.
    pub(super) fn print_rest(&mut self) {
        self.print_output();
        let is_completed = self.state() == TaskState::Completed;
        // Many agents answer in the status, and some in both places.
        let said = self.task.status.message.clone().filter(|_| is_completed && !self.has_printed);
        for part in self.reply.clone().or(said).iter().flat_map(|message| &message.parts) {
            self.end_line();
            self.print(part);
        }
        self.end_line();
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
