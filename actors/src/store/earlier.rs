//! A conversation's earlier tasks, for an agent that remembers nothing itself.

use std::sync::Arc;

use a2a_mesh_proto::Error;
use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::a2a::{Task, TaskState};

use super::reading::{Reading, Wanted};
use super::{Query, Record, Store};
use crate::memory::Account;

/// Bounds the reads for one turn.
const MAX_TASKS: usize = 500;

/// What this node's store has of one caller's conversation with one agent.
#[derive(Clone)]
pub struct Conversation {
    store: Arc<dyn Store>,
    account: Account,
    record: Box<Record>,
}

#[derive(Default)]
pub struct Earlier {
    /// The latest tasks that have completed, the last first.
    pub tasks: Vec<TaskId>,
    /// Counts those before them too.
    pub total: usize,
    /// The first task has been deleted, or was never here. Not known if the caller named the conversation.
    pub lacks_start: bool,
}

impl std::fmt::Debug for Conversation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Conversation")
    }
}

impl Conversation {
    /// Absent for the task that begins one.
    pub(crate) fn of(record: &Record, store: Arc<dyn Store>, account: Account) -> Option<Self> {
        (!record.has_minted_context()).then(|| Self {
            store,
            account,
            record: record.clone().into(),
        })
    }

    pub async fn earlier(&self) -> Result<Earlier, Error> {
        let Record { owner, agent, context_id, .. } = &*self.record;
        let query = Query {
            owner: owner.clone(),
            agents: Some(vec![agent.clone()]),
            context_id: Some(context_id.clone()),
            with_copies: true,
            state: Some(TaskState::Completed),
            since: None,
            before: None,
            limit: MAX_TASKS,
        };
        let (page, total) = self.store.list(query).await?;
        let lacks_start = match Record::task_of_minted_context(context_id) {
            Some(first) => self.store.stored(vec![first]).await?.is_empty(),
            None => false,
        };
        let tasks = page.into_iter().map(|(_, id)| id).collect();
        Ok(Earlier { tasks, total: total as usize, lacks_start })
    }

    /// Absent if it has been deleted in the meantime.
    pub async fn read(&self, id: &TaskId) -> Result<Option<Task>, Error> {
        let Some((record, view)) = self.store.load(id).await? else { return Ok(None) };
        let reading = Reading::new(view, Wanted::with_history(None));
        reading.task(&*self.store, &record, &self.account).await.map(Some)
    }
}
