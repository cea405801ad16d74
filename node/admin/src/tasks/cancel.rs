//! An operator cancels tasks, whoever their callers are.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_audit::Entry;
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::caller::invited_node;
use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use futures::future::join_all;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::entry::Found;
use super::search::{Filter, MAX_LISTED, UNFINISHED, invalid};
use crate::auth::Reader;
use crate::orders::{Answers, Order, PATIENCE, Source, lacking};
use crate::refusal::Posted;
use crate::{Admin, Refusal};

/// For the agent's word. The cancel stands after that.
const CONFIRMATION_WAIT: Duration = Duration::from_secs(3);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CancelRequest {
    pub ids: Vec<String>,
    /// Instead of ids: one page of the unfinished tasks that fit.
    pub filter: Option<Filter>,
    /// A task whose cancel is not confirmed fails with an unknown outcome.
    pub force: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Canceled {
    pub id: String,
    pub outcome: Outcome,
    /// The task's, as it now is.
    pub state: Option<String>,
    /// Why it has not been canceled.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Canceled,
    /// In another way, by itself or by force.
    Ended,
    /// The cancel is stored, and its worker or agent has not confirmed it.
    Pending,
    Failed,
}

pub(crate) async fn cancel(
    State(admin): State<Arc<Admin>>,
    Extension(reader): Extension<Reader>,
    Posted(CancelRequest { ids, filter, force }): Posted<CancelRequest>,
) -> Result<Response, Refusal> {
    let (ids, Answers { given: found, silent }) = match filter {
        None if (1..=MAX_LISTED).contains(&ids.len()) => {
            let ids = Vec::from_iter(ids.into_iter().unique());
            let found = admin.find(&ids).await;
            (ids, found)
        }
        Some(filter) if ids.is_empty() && filter.narrows() => {
            if filter.states()?.iter().any(|state| !UNFINISHED.contains(state)) {
                return Err(invalid(
                    "a task that has ended cannot be canceled; leave its state out",
                ));
            }
            let state = filter.state.or_else(|| (!filter.stuck).then(|| "unfinished".into()));
            let found = admin
                .search(&Filter { state, limit: filter.limit.or(Some(MAX_LISTED)), ..filter })
                .await?;
            (found.given.iter().map(|(_, it)| it.entry.id.clone()).collect(), found)
        }
        _ => {
            return Err(invalid(format_args!(
                "give either 1 to {MAX_LISTED} ids, or a filter; state=unfinished is every task"
            )));
        }
    };
    // The work goes on if the operator hangs up, so that the audit log lacks none of it.
    let work = tokio::spawn(async move { admin.cancel_all(&reader, ids, found, force).await });
    Ok(lacking(work.await.map_err(invalid)?, &silent))
}

impl Admin {
    async fn cancel_all(
        &self,
        reader: &Reader,
        ids: Vec<String>,
        mut found: Vec<(Source, Found)>,
        force: bool,
    ) -> Vec<Canceled> {
        let open = Vec::from_iter(found.iter().filter(|(_, it)| !it.has_ended).cloned());
        let problems =
            join_all(open.iter().map(|(at, task)| self.cancel_one(reader, at, task, force))).await;
        let asked = Vec::from_iter(open.iter().map(|(_, it)| it.entry.id.clone()));
        found.retain(|(_, it)| it.has_ended);
        found.extend(self.find(&asked).await.given);
        let report = |id: String| {
            let at = asked.iter().position(|it| *it == id);
            let problem = at.and_then(|at| problems[at].clone().err());
            let task = found.iter().map(|(_, it)| it).find(|it| it.entry.id == id);
            let (outcome, detail) = match task {
                Some(task) if task.entry.state == "canceled" => (Outcome::Canceled, None),
                Some(task) if task.has_ended => (Outcome::Ended, task.entry.failure.clone()),
                Some(task) if task.entry.canceling => {
                    (Outcome::Pending, task.entry.waiting.as_ref().map(|it| it.text.clone()))
                }
                _ if at.is_some() => {
                    (Outcome::Failed, problem.or(Some("its node has stopped answering".into())))
                }
                _ => (Outcome::Failed, Some("no node that answered has such a task".into())),
            };
            if let Some((_, Found { entry, .. })) = at.map(|at| &open[at]) {
                let operation = if force { "cancel --force" } else { "cancel" }.into();
                let about = Entry {
                    task_id: id.clone(),
                    caller: entry.caller.clone(),
                    agent: entry.agent.clone(),
                    ..reader.entry(operation)
                };
                self.audit.administered(about, outcome != Outcome::Failed);
            }
            Canceled { id, outcome, state: task.map(|it| it.entry.state.clone()), detail }
        };
        ids.into_iter().map(report).collect()
    }

    async fn cancel_one(
        &self,
        reader: &Reader,
        at: &Source,
        task: &Found,
        force: bool,
    ) -> Result<(), String> {
        let id = task.entry.id.clone();
        let owner = task.entry.caller.clone();
        // A core node passes its callers' cancels on as it does for themselves.
        let node = if invited_node(&owner).is_some() || !self.is_core() {
            at.node
        } else {
            self.service.node
        };
        let cancel = Order::Cancel { id: id.clone(), owner, operator: reader.operator() };
        let canceled = self.ask::<()>(node, &cancel, CONFIRMATION_WAIT + PATIENCE).await;
        if canceled.is_ok() || !force {
            return canceled;
        }
        // The worker writes the task's history for as long as it can be reached.
        let order = Order::GiveUp { id, operator: reader.operator() };
        let at_the_worker = self.ask::<()>(task.runner(), &order, PATIENCE).await;
        if at_the_worker.is_ok() && task.runner() != task.home {
            // This returns once the home has copied the end.
            let _ = self.ask::<()>(node, &cancel, PATIENCE).await;
        } else if task.runner() != task.home && !task.entry.from_worker {
            return self.ask(task.home, &order, PATIENCE).await;
        }
        at_the_worker
    }

    /// Returns once the cancel is confirmed.
    pub(crate) async fn cancel_here(
        &self,
        id: &str,
        owner: &str,
        by: (NodeId, &str),
    ) -> Result<(), String> {
        let entry = Entry {
            operation: "cancel".into(),
            task_id: id.into(),
            caller: owner.into(),
            ..Entry::default()
        };
        let canceled =
            timeout(CONFIRMATION_WAIT, self.service.caller_side.cancel_for(owner, &id.into()))
                .await;
        self.note_order(entry, by, !matches!(canceled, Ok(Err(_))));
        canceled.map_err(|_| "the cancel was not confirmed in time")?.map_err(|error| error.message)
    }

    pub(crate) async fn give_up_here(&self, id: &str, by: (NodeId, &str)) -> Result<(), String> {
        let ended = self
            .service
            .give_up(&id.into(), "an operator has ended the task, whose cancel was not confirmed")
            .await;
        self.note_order(
            Entry { operation: "cancel --force".into(), task_id: id.into(), ..Entry::default() },
            by,
            ended.is_ok(),
        );
        ended.map_err(|error| error.message)
    }
}
