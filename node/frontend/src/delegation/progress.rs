//! A task in plain text, as a model reads it.

use a2a_mesh_actors::task::notice;
use a2a_mesh_proto::a2a::{Content, Message, Part, Role, Task, TaskState, TaskStatus};
use a2a_mesh_proto::event::Cause;

use crate::mcp::Status;

/// Enough to know a message again.
const GIST_BYTES: usize = 200;

pub(crate) struct Progress {
    pub(crate) id: String,
    /// Absent if another node has the task.
    pub(crate) agent: Option<String>,
    pub(crate) state: TaskState,
    pub(crate) answer: String,
    /// The task waits for input, and its question has a data part.
    pub(crate) asks_with_data: bool,
    /// The task waits for input again, because the agent refused the last answer.
    pub(crate) is_answer_refused: bool,
}

impl Progress {
    /// The answer is cut at `limit` bytes.
    pub(crate) fn of(task: &Task, agent: Option<String>, limit: usize) -> Self {
        Self {
            id: task.id.clone(),
            agent,
            state: task.status.state,
            answer: cut(answer(task), limit),
            asks_with_data: question_data(task).next().is_some(),
            is_answer_refused: task.status.state.is_interrupted()
                && notice::cause(&task.status) == Some(Cause::AnswerRefused),
        }
    }
}

/// What the agent says goes to the host at once. A bare state waits for the next heartbeat, so that
/// a quick call is answered with its result alone.
pub(super) fn show(status: &Status, id: &str, current: &TaskStatus) {
    let said = current.message.as_ref().map(gist).filter(|text| !text.is_empty());
    status.send_if_modified(|shown| {
        let is_news = said.as_ref().is_some_and(|said| said != shown);
        *shown = said.unwrap_or_else(|| format!("Task {id} is {}.", current.state));
        is_news
    });
}

/// Agents answer in artifacts, in the status, or in both. A question or a failure is in the status.
fn answer(task: &Task) -> String {
    let made: Vec<_> = task.artifacts.iter().map(|artifact| plain(&artifact.parts, "")).collect();
    let made = made.join("\n");
    let said = task.status.message.as_ref().map(|it| plain(&it.parts, "\n")).unwrap_or_default();
    let earlier = task
        .history
        .last()
        .filter(|it| it.role == Role::Agent)
        .map(|it| plain(&it.parts, "\n"))
        .unwrap_or_default();
    let choices = match task.status.state {
        TaskState::Completed => vec![made, said, earlier],
        state if state.is_interrupted() => {
            vec![format!("{made}\n{}\n{}", said.trim_end(), data_labels(task))]
        }
        _ => vec![said],
    };
    choices.iter().map(|text| text.trim()).find(|text| !text.is_empty()).unwrap_or_default().into()
}

/// Some agents say only in a data part's metadata what kind of question it is.
fn data_labels(task: &Task) -> String {
    let labels = question_data(task).filter_map(|part| part.metadata.as_ref());
    labels.map(|it| format!("[The data's metadata: {}]\n", it.as_json().as_str())).collect()
}

fn question_data(task: &Task) -> impl Iterator<Item = &Part> {
    let question = task.status.message.iter().filter(|_| task.status.state.is_interrupted());
    question.flat_map(|it| &it.parts).filter(|part| matches!(part.content, Content::Data(_)))
}

/// The start of a message, for a list or a status line.
pub(super) fn gist(message: &Message) -> String {
    let text = plain(&message.parts, " ");
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let kept = &line[..line.floor_char_boundary(GIST_BYTES)];
    if kept.len() < line.len() { format!("{kept}…") } else { line }
}

/// An answer goes into a model's context.
fn cut(answer: String, limit: usize) -> String {
    let size = answer.len();
    let kept = &answer[..answer.floor_char_boundary(limit)];
    if size <= limit {
        return answer;
    }
    format!("{kept}\n[Cut at delegation.max_answer_size. The task has all {size} bytes.]")
}

/// `gap` goes between texts. Those of an artifact are the pieces of one stream.
fn plain(parts: &[Part], gap: &str) -> String {
    let line = |part: &Part| match &part.content {
        Content::Text(text) => format!("{text}{gap}"),
        Content::Data(data) => format!("\n{}\n", data.as_str()),
        Content::Url(url) => format!("\n{url}\n"),
        Content::Raw(bytes) => format!(
            "\n[file {} ({}, {} bytes), kept in the task]\n",
            part.filename,
            part.media_type,
            bytes.len()
        ),
    };
    parts.iter().map(line).collect()
}
