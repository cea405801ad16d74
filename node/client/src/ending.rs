//! Puts the end of a turn together from the last event, the agent's own task, and what went wrong
//! on the way.

use a2a_mesh_proto::Error;
use a2a_mesh_proto::a2a::{
    Artifact, Item, Message, Part, Role, StatusUpdate, Task, TaskState, TaskStatus,
};

#[derive(Debug)]
pub struct Ending {
    /// A status update, or a whole task.
    pub item: Item,
    /// Beside a stream's last event: the agent's task, which may have more than the stream did.
    pub stored: Option<Task>,
    pub doubt: Option<Doubt>,
    /// The status asks nothing, and the agent keeps none of the artifacts that it has sent.
    pub asks_in_artifacts: bool,
}

/// Why the result may lack something that the agent said.
#[derive(Debug, PartialEq)]
pub enum Doubt {
    Possible(String),
    /// A part of a completed turn's answer is gone.
    Certain(String),
}

/// What a turn has shown so far.
#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// In this turn, or stored before a restart.
    pub(super) has_artifacts: bool,
    /// The agent may have streamed events that did not arrive.
    pub(super) has_gap: bool,
    /// The agent's task keeps no artifact, and has the answer as its last message.
    pub(super) answers_in_history: bool,
    /// The first event that could not be read.
    pub(super) unreadable: Option<String>,
    /// An error event.
    pub(super) error: Option<Error>,
    /// Why the agent's task could not be had, when asking again later might have helped.
    pub(super) unconfirmed: Option<String>,
}

pub(super) fn status_of(item: &Item) -> Option<&TaskStatus> {
    match item {
        Item::Task(Task { status, .. }) | Item::StatusUpdate(StatusUpdate { status, .. }) => {
            Some(status)
        }
        Item::Message(_) | Item::ArtifactUpdate(_) => None,
    }
}

pub(super) fn status_mut(item: &mut Item) -> Option<&mut TaskStatus> {
    match item {
        Item::Task(Task { status, .. }) | Item::StatusUpdate(StatusUpdate { status, .. }) => {
            Some(status)
        }
        Item::Message(_) | Item::ArtifactUpdate(_) => None,
    }
}

pub(super) fn has_message(item: &Item) -> bool {
    status_of(item).and_then(|it| it.message.as_ref()).is_some_and(|it| !it.parts.is_empty())
}

impl Evidence {
    /// Whether a stream that ended with `last` has brought an answer, with nothing amiss.
    pub(super) fn is_complete(&self, last: &Item) -> bool {
        (self.has_artifacts || has_message(last) || last.state() != Some(TaskState::Completed))
            && !self.has_gap
            && self.unreadable.is_none()
    }

    pub(super) fn conclude(mut self, mut item: Item, mut stored: Option<Task>) -> Ending {
        if self.answers_in_history {
            // LangGraph's get says "Task completed successfully" of every answer.
            let shown = if let Item::Task(task) = &mut item { Some(task) } else { None };
            for Task { status, .. } in shown.into_iter().chain(&mut stored) {
                status.message.take_if(|_| status.state == TaskState::Completed);
            }
        }
        let is_bare = !has_message(&item);
        if let Some(status) = status_mut(&mut item) {
            let is_failure = status.state.is_terminal() && status.state != TaskState::Completed;
            if let Some(error) = self.error.take_if(|_| is_failure) {
                status.message.get_or_insert_default().parts.push(Part::text(error.message));
            } else if let Some(task) =
                stored.as_mut().filter(|it| is_bare && it.status.state == status.state)
            {
                // Beside artifacts it may be a mere "done", which clients would add to the answer.
                match task.status.message.take() {
                    Some(message) if is_failure || !self.has_artifacts => {
                        status.message = Some(message)
                    }
                    message => task.history.extend(message),
                }
            }
        }
        if let (Item::Task(task), true) = (&mut item, self.has_gap && self.answers_in_history) {
            self.has_gap = !restore_answer(task);
        }
        let Self { has_artifacts, answers_in_history, .. } = self;
        let doubt = self.doubt(&item, stored.as_ref());
        let asks_in_artifacts = item.state() == Some(TaskState::InputRequired)
            && !has_message(&item)
            && match &item {
                Item::Task(task) => answers_in_history && !task.artifacts.is_empty(),
                _ => has_artifacts && stored.as_ref().is_some_and(|it| it.artifacts.is_empty()),
            };
        Ending { item, stored, doubt, asks_in_artifacts }
    }

    fn doubt(self, item: &Item, stored: Option<&Task>) -> Option<Doubt> {
        let state = item.state().filter(|it| *it == TaskState::Completed || it.is_interrupted())?;
        let task = stored.or(if let Item::Task(task) = item { Some(task) } else { None });
        let keeps_artifacts = task.is_some_and(|task| !task.artifacts.is_empty());
        let (is_lost, why) = match self {
            Self { unreadable: Some(why), .. } => {
                (!keeps_artifacts, format!("an event of the agent's could not be read ({why})"))
            }
            Self { has_gap: true, has_artifacts, .. }
                if !keeps_artifacts && (has_artifacts || !has_message(item)) =>
            {
                let why =
                    "the agent's stream was cut, and its task has no artifacts to fill the gap";
                (has_artifacts, why.into())
            }
            Self { error: Some(error), .. } => {
                (false, format!("the agent also sent an error: {error}"))
            }
            Self { unconfirmed: Some(why), has_artifacts: false, .. } if !has_message(item) => (
                false,
                format!("the agent streamed no answer, and its task could not be read: {why}"),
            ),
            _ => return None,
        };
        Some(if is_lost && state == TaskState::Completed {
            Doubt::Certain(why)
        } else {
            Doubt::Possible(why)
        })
    }
}

/// Gives a completed task the artifact that its stream had. Returns whether it could.
fn restore_answer(task: &mut Task) -> bool {
    let is_bare = task.status.state == TaskState::Completed && task.artifacts.is_empty();
    let Some(Message { parts, .. }) =
        task.history.last().filter(|it| is_bare && it.role == Role::Agent)
    else {
        return false;
    };
    task.artifacts.push(Artifact {
        artifact_id: "answer".into(),
        parts: parts.clone(),
        ..Artifact::default()
    });
    true
}
