//! The tasks in this node's store, for its operator.

use std::sync::Arc;

use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::a2a::{Content, Part};
use a2a_mesh_proto::event::{Cause, Update};
use a2a_mesh_store::{Stored, Summary};
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::auth::Reader;
use super::{Admin, Refusal, refusal};

const MAX_LISTED: usize = 1000;
const EVENTS_AT_ONCE: usize = 64;
const MAX_STEPS: usize = 200;
const MAX_TEXT_CHARS: usize = 500;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskEntry {
    pub id: String,
    pub agent: String,
    pub caller: String,
    pub context_id: String,
    pub state: String,
    pub home: String,
    pub worker: Option<String>,
    pub created: Timestamp,
    pub updated: Timestamp,
    /// The start of the first message.
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub struct TaskDetail {
    #[serde(flatten)]
    pub task: TaskEntry,
    pub timeline: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    /// When this node stored it.
    pub time: Timestamp,
    /// `turn`, `status` or `output`.
    pub kind: String,
    pub state: Option<String>,
    pub cause: Option<Cause>,
    pub text: String,
}

#[derive(Deserialize)]
pub(super) struct Limit {
    limit: Option<usize>,
}

pub(super) async fn list(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Query(Limit { limit }): Query<Limit>,
) -> Result<Json<Vec<TaskEntry>>, Refusal> {
    let recent = admin.store.recent(limit.unwrap_or(50).min(MAX_LISTED)).await.map_err(failure)?;
    recent.iter().try_for_each(|task| reader.may_read(&task.record.owner))?;
    Ok(Json(recent.into_iter().map(|task| entry(&admin, task)).collect()))
}

pub(super) async fn detail(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Path(id): Path<String>,
) -> Result<Json<TaskDetail>, Refusal> {
    let task = admin.store.summary(&id).await.map_err(failure)?;
    let task = task.ok_or_else(|| {
        refusal(StatusCode::NOT_FOUND, "this node has no such task; ask its home or its worker")
    })?;
    reader.may_read(&task.record.owner)?;
    let mut timeline = Vec::new();
    for read in (0..).step_by(EVENTS_AT_ONCE) {
        let events = admin.store.steps(&id, read, EVENTS_AT_ONCE).await.map_err(failure)?;
        if events.is_empty() {
            break;
        }
        events.into_iter().for_each(|event| add_step(&mut timeline, event));
    }
    Ok(Json(TaskDetail { task: entry(&admin, task), timeline }))
}

fn failure(error: StoreError) -> Refusal {
    refusal(StatusCode::SERVICE_UNAVAILABLE, error)
}

fn entry(admin: &Admin, Summary { record, state, updated, first }: Summary) -> TaskEntry {
    TaskEntry {
        id: record.id.to_string(),
        agent: record.agent,
        caller: record.owner,
        context_id: record.context_id,
        state: state.name().into(),
        home: admin.audit.name_of(record.home),
        worker: record.worker.map(|node| admin.audit.name_of(node)),
        created: first.0,
        updated,
        text: step(first).map(|step| step.text).unwrap_or_default(),
    }
}

/// Output in a row is one step. A long timeline loses its middle.
fn add_step(steps: &mut Vec<Step>, event: Stored) {
    match (steps.last_mut(), step(event)) {
        (Some(last), Some(next)) if last.kind == "output" && next.kind == "output" => {
            last.text = format!("{:.MAX_TEXT_CHARS$}", format!("{}{}", last.text, next.text));
        }
        (_, next) => steps.extend(next),
    }
    if steps.len() > MAX_STEPS {
        steps.remove(MAX_STEPS / 2);
    }
}

fn step((time, update): Stored) -> Option<Step> {
    let (kind, cause, text) = match &update {
        Some(Update::Turn(turn)) => ("turn", None, text_of(&turn.message.parts)),
        Some(Update::Status(change)) => (
            "status",
            change.cause,
            change.status.message.as_ref().map(|it| text_of(&it.parts)).unwrap_or_default(),
        ),
        Some(Update::Artifact(chunk)) => ("output", None, text_of(&chunk.artifact.parts)),
        Some(Update::Metadata(_)) => return None,
        None => ("output", None, "[too large to show]".into()),
    };
    let state = update.and_then(|it| it.state()).map(|state| state.name().into());
    Some(Step { time, kind: kind.into(), state, cause, text: format!("{text:.MAX_TEXT_CHARS$}") })
}

fn text_of(parts: &[Part]) -> String {
    let shown = |part: &Part| match &part.content {
        Content::Text(text) => text.clone(),
        Content::Data(data) => data.as_str().into(),
        Content::Raw(_) | Content::Url(_) => format!("[file {}]", part.filename),
    };
    parts.iter().map(shown).collect::<Vec<_>>().join(" ")
}
