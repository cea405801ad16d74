//! A task's events, as few steps that a person can read.

use a2a_mesh_proto::a2a::{Content, Part, TaskState};
use a2a_mesh_proto::event::{Cause, Update};
use a2a_mesh_store::Stored;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Admin;

const EVENTS_AT_ONCE: usize = 64;
const MAX_STEPS: usize = 200;
const MAX_TEXT_CHARS: usize = 500;

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// When the node that was asked stored it.
    pub time: Timestamp,
    /// `turn`, `status` or `output`.
    pub kind: String,
    pub state: Option<String>,
    pub cause: Option<Cause>,
    /// The one that a turn was taken back from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// The reason of a failure is whole. Any other text that is cut ends in `…`.
    pub text: String,
}

impl Admin {
    /// A long timeline loses its middle.
    pub(crate) async fn timeline_here(&self, id: &str) -> Result<Vec<Step>, String> {
        let mut steps = Vec::new();
        for read in (0..).step_by(EVENTS_AT_ONCE) {
            let events = self
                .store
                .steps(id, read, EVENTS_AT_ONCE)
                .await
                .map_err(|error| error.to_string())?;
            if events.is_empty() {
                break;
            }
            events
                .into_iter()
                .filter_map(|event| self.step(event))
                .for_each(|step| add(&mut steps, step));
        }
        Ok(steps)
    }

    fn step(&self, (time, update): Stored) -> Option<Step> {
        let state = update.as_ref().and_then(Update::state);
        let (kind, cause, worker) = match &update {
            Some(Update::Turn(_)) => ("turn", None, None),
            Some(Update::Status(change)) => ("status", change.cause, change.worker),
            Some(Update::Artifact(_)) | None => ("output", None, None),
            Some(Update::Metadata(_)) => return None,
        };
        let text = text_of(update.as_ref());
        let is_reason = state.is_some_and(has_failed) || cause == Some(Cause::Retried);
        Some(Step {
            time,
            kind: kind.into(),
            state: state.map(|state| state.name().into()),
            cause,
            worker: worker.map(|node| self.audit.name_of(node)),
            text: if is_reason { text } else { shortened(&text) },
        })
    }
}

/// Output in a row is one step.
fn add(steps: &mut Vec<Step>, next: Step) {
    match steps.last_mut() {
        Some(last) if last.kind == "output" && next.kind == "output" => {
            last.text = shortened(&format!("{}{}", last.text, next.text));
        }
        _ => steps.push(next),
    }
    if steps.len() > MAX_STEPS {
        steps.remove(MAX_STEPS / 2);
    }
}

pub(super) fn has_failed(state: TaskState) -> bool {
    matches!(state, TaskState::Failed | TaskState::Rejected)
}

pub(super) fn shortened(text: &str) -> String {
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

pub(super) fn text_of(update: Option<&Update>) -> String {
    let parts = match update {
        Some(Update::Turn(turn)) => &turn.message.parts[..],
        Some(Update::Status(change)) => {
            change.status.message.as_ref().map_or(&[][..], |it| &it.parts)
        }
        Some(Update::Artifact(chunk)) => &chunk.artifact.parts,
        Some(Update::Metadata(_)) => &[],
        None => return "[over 256 KiB, which is too large to show]".into(),
    };
    let shown = |part: &Part| match &part.content {
        Content::Text(text) => text.to_string(),
        Content::Data(data) => data.as_str().into(),
        Content::Raw(_) | Content::Url(_) => format!("[file {}]", part.filename),
    };
    parts.iter().map(shown).collect::<Vec<_>>().join(" ")
}
