//! Turns the ids that a caller knows into those that its agent knows, and back.

use std::time::Duration;

use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::a2a::Message;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::Environment;
use crate::backend::{Report, backend_context};
use crate::clock::{self, TimeExt};
use crate::store::{NameLookup, Record, Store, StoreError};

/// For one report. Further references stay as the agent gave them.
const MAX_LOOKUPS: usize = 1024;
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// Spares the first task of a conversation the search for its agent's context. There is one only if
/// a later task, sent through another home, has got here first.
pub(crate) struct Overtaken(Mutex<Timestamp>);

impl Overtaken {
    /// Nothing is known of the tasks from before this node started, by a clock that may be a little ahead.
    pub(crate) fn new() -> Self {
        Self(clock::time_of_day(clock::now()).plus(CLOCK_SLACK).into())
    }

    fn note(&self, first: &TaskId) {
        let mut latest = self.0.lock();
        *latest = latest.max(first.minted_at().unwrap_or_default());
    }

    fn may_include(&self, first: &TaskId) -> bool {
        first.minted_at() <= Some(*self.0.lock())
    }
}

/// The context that the agent last gave for this task's conversation, if it is remembered.
pub(super) async fn agents_context(
    Environment { store, overtaken, .. }: &Environment,
    record: &Record,
) -> Result<Option<String>, StoreError> {
    if record.has_minted_context() && (record.turn > 1 || !overtaken.may_include(&record.id)) {
        return Ok(None);
    }
    let lookup = NameLookup::Conversation {
        owner: record.owner.clone(),
        context_id: record.context_id.clone(),
        agents: vec![record.agent.clone()],
    };
    Ok(store.names(lookup).await?.map(|it| it.agents_context))
}

/// Why the agent's context is not remembered for a conversation that began with the task `first`.
/// Absent if the agent never gave one.
pub(super) async fn why_afresh(
    Environment { store, settings, lookup, overtaken, .. }: &Environment,
    record: &Record,
    first: TaskId,
) -> Result<Option<&'static str>, StoreError> {
    if record.turn > 1 || record.has_minted_context() {
        return Ok(None);
    }
    overtaken.note(&first);
    let now = clock::time_of_day(clock::now());
    if first.minted_at().is_some_and(|since| since.time_to(now) > settings.names_ttl()) {
        return Ok(Some(
            "the conversation has been idle for longer than tasks.context_ttl, so the agent starts it afresh",
        ));
    }
    // A store of its own may also lack a task that is still on its way from another home.
    let may_be_lost = lookup.keepers().is_none_or(|it| first.minted_at() < it.lost_before());
    let is_lost = may_be_lost
        && first.names_agent(&record.agent)
        && store.names(NameLookup::Task(first.clone())).await?.is_none()
        && store.stored(vec![first]).await?.is_empty();
    Ok(is_lost.then_some(
        "this node's store lacks the start of the conversation, so the agent starts it afresh",
    ))
}

/// What the agent is to be sent for `id`, an entry of `referenceTaskIds`.
pub(super) async fn reference(
    store: &dyn Store,
    Record { owner, agent, .. }: &Record,
    id: &str,
) -> Result<String, StoreError> {
    let own = store.names(NameLookup::Task(id.into())).await?;
    if let Some(names) = own.filter(|it| (&it.owner, &it.agent) == (owner, agent)) {
        return Ok(Some(names.agents_task)
            .filter(|it| !it.is_empty())
            .unwrap_or_else(|| id.into()));
    }
    // The agent sees all callers as one, so it would let this one read another's task.
    let lookup = NameLookup::AgentsTask { agent: agent.clone(), id: id.into() };
    let is_foreign = store.names(lookup).await?.is_some_and(|it| it.owner != *owner);
    Ok(if is_foreign { backend_context(owner, id) } else { id.into() })
}

/// Gives the references in the agent's messages the ids that the caller knows.
pub(super) async fn restore_references(store: &dyn Store, record: &Record, reports: &mut [Report]) {
    // The name of this task may not be stored yet.
    let mut own = None;
    for report in reports {
        let messages: Vec<&mut Message> = match report {
            Report::Named { task, .. } => {
                own = Some(task.clone());
                continue;
            }
            Report::Status(it) => it.message.iter_mut().chain(&mut it.history).collect(),
            Report::Reply(message) => vec![message],
            _ => continue,
        };
        for id in messages.into_iter().flat_map(|it| &mut it.reference_task_ids).take(MAX_LOOKUPS) {
            let lookup = NameLookup::AgentsTask { agent: record.agent.clone(), id: id.clone() };
            if own.as_ref() == Some(id) {
                *id = record.id.to_string();
            } else if let Ok(Some(names)) = store.names(lookup).await
                && names.owner == record.owner
            {
                *id = names.task.to_string();
            }
        }
    }
}
