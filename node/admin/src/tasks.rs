//! Any task of the mesh, for its operator.
//!
//! Each store answers for the tasks whose home it is. A worker's copy is shown only while its home is away.

mod cancel;
mod counts;
mod entry;
mod orphans;
mod search;
mod send;
mod timeline;
mod waits;

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::response::Response;
use axum::{Extension, Json};
use http::StatusCode;
use serde::{Deserialize, Serialize};

pub(super) use self::cancel::cancel;
pub use self::cancel::{CancelRequest, Canceled, Outcome};
pub(super) use self::counts::{StuckCache, counts};
pub use self::entry::TaskEntry;
pub use self::search::{Filter, MAX_LISTED};
pub(super) use self::send::send;
use self::timeline::Step;
use super::auth::Reader;
use super::orders::{Order, PATIENCE, lacking, names};
use super::refusal::Asked;
use super::{Admin, Refusal, refusal};

#[derive(Serialize, Deserialize)]
pub struct TaskDetail {
    #[serde(flatten)]
    pub task: TaskEntry,
    /// Each that has had the task, in order.
    pub workers: Vec<String>,
    pub timeline: Vec<Step>,
}

pub(super) async fn list(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Asked(filter): Asked<Filter>,
) -> Result<Response, Refusal> {
    let mut page = admin.search(&filter).await?;
    page.given
        .iter()
        .try_for_each(|(at, found)| reader.may_read(&admin, at, &found.entry.caller))?;
    admin.add_places(&mut page.given).await;
    Ok(lacking(Vec::from_iter(page.given.into_iter().map(|(_, found)| found.entry)), &page.silent))
}

pub(super) async fn detail(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Path(id): Path<String>,
) -> Result<Json<TaskDetail>, Refusal> {
    let mut answers = admin.find(std::slice::from_ref(&id)).await;
    admin.add_places(&mut answers.given).await;
    let Some((at, found)) = answers.given.pop() else {
        return Err(match &answers.silent[..] {
            [] if admin.is_core() => {
                refusal(StatusCode::NOT_FOUND, "no node has such a task; it may have expired")
            }
            [] => refusal(StatusCode::NOT_FOUND, "this node has no such task; ask a core node"),
            silent => refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!("the task may be at a node that has not answered: {}", names(silent)),
            ),
        });
    };
    reader.may_read(&admin, &at, &found.entry.caller)?;
    let timeline: Vec<Step> =
        admin.ask(at.node, &Order::Timeline(id), PATIENCE).await.map_err(|why| {
            refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                format_args!("cannot read the task at {}: {why}", at.name),
            )
        })?;
    let task = found.entry;
    let workers =
        timeline.iter().filter_map(|step| step.worker.clone()).chain(task.worker.clone()).collect();
    Ok(Json(TaskDetail { task, workers, timeline }))
}
