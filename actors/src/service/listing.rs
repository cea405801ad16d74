//! ListTasks. At an agent's URL it merges what each replica has run with what waits here.

use std::cmp::Reverse;
use std::time::Duration;

use a2a_mesh_proto::a2a::{ListRequest, Request, Response, Task, TaskPage, TaskState};
use a2a_mesh_proto::{Error, ErrorKind, TaskId};
use futures::StreamExt;
use jiff::Timestamp;
use tokio::time::timeout;

use super::forward::FAN_OUT;
use super::showing::Patience;
use super::{Call, Target, TaskService};
use crate::store::{Holder, Query};
use crate::task::reading::{Reading, Wanted};

const DEFAULT_PAGE_SIZE: u32 = 50;
/// A replica that takes longer is left out, as one that is down is.
const REPLICA_WAIT: Duration = Duration::from_secs(5);

/// The asking node holds the pages of all replicas at once.
pub(super) const REPLICA_PAGE_BYTES: usize = 1 << 20;

/// A task's place in a list, which is the same on every node.
type Position = (Timestamp, TaskId);

impl TaskService {
    pub(super) async fn list(&self, call: &Call, list: ListRequest) -> Result<TaskPage, Error> {
        let agents = (call.target != Target::Default)
            .then(|| self.matching(Some(&call.caller), &call.target))
            .transpose()?;
        let replicas = agents
            .as_deref()
            .filter(|_| self.settings.is_core)
            .map(|it| self.workers(&call.caller, Some(it)));
        let request = &Request::List(list.clone());
        let ask = |node| async move {
            let answer =
                timeout(REPLICA_WAIT, self.ask_peer(node, call, request)).await.ok()?.ok()?;
            if let Ok(Response::Tasks(page)) = answer.body.one() {
                Some((node, page))
            } else {
                None
            }
        };
        let answers =
            futures::stream::iter(replicas.unwrap_or_default()).map(ask).buffer_unordered(FAN_OUT);
        let (answered, mut pages): (Vec<_>, Vec<_>) =
            answers.collect::<Vec<_>>().await.into_iter().flatten().unzip();
        let most_bytes = self.settings.policy.max_task_bytes;
        pages
            .push(self.list_here(call, agents, Holder::Except(answered), &list, most_bytes).await?);
        Ok(merge(pages, list.page_size.unwrap_or(DEFAULT_PAGE_SIZE)))
    }

    /// The page ends before it passes `most_bytes`, but has at least one task.
    pub(super) async fn list_here(
        &self,
        call: &Call,
        agents: Option<Vec<String>>,
        holder: Holder,
        list: &ListRequest,
        most_bytes: usize,
    ) -> Result<TaskPage, Error> {
        let page_size = list.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let foreign = || Error::invalid("pageToken", "is not one that a node gave out");
        let query = Query {
            owner: call.caller.clone(),
            agents,
            holder,
            context_id: Some(list.context_id.clone()).filter(|id| !id.is_empty()),
            state: Some(list.status).filter(|state| *state != TaskState::Unspecified),
            since: list.status_timestamp_after,
            before: (!list.page_token.is_empty())
                .then(|| read_token(&list.page_token).ok_or_else(foreign))
                .transpose()?,
            // One more shows whether another page follows.
            limit: page_size as usize + 1,
        };
        let (found, total_size) = self.core.store.list(query).await?;
        let mut page = TaskPage { page_size, total_size, ..TaskPage::default() };
        let wanted = Wanted { history: list.history_length, artifacts: list.include_artifacts };
        let (mut readings, mut bytes, mut last) = (Vec::new(), 0, None);
        for (index, position) in found.into_iter().enumerate() {
            // The sweep may have deleted it in the meantime.
            let stored = if index < page_size as usize {
                self.core.store.load(&position.1).await?
            } else {
                None
            };
            let reading = stored.map(|(record, view)| (record, Reading::new(view, wanted)));
            let size = reading.as_ref().map_or(0, |(_, reading)| reading.bytes());
            if index == page_size as usize || (bytes + size > most_bytes && !readings.is_empty()) {
                page.next_page_token = last.as_ref().map(token).unwrap_or_default();
                break;
            }
            bytes += size;
            last = Some(position);
            readings.extend(reading);
        }
        self.make_room(call, bytes, Patience::RefuseSoon)
            .await?
            .into_iter()
            .for_each(|it| call.memory.keep(it));
        let account = self.core.memory.of(&call.caller);
        for (record, reading) in readings {
            match reading.task(&*self.core.store, &record, &account).await {
                Err(error) if error.kind == ErrorKind::TaskNotFound => {}
                task => page.tasks.push(task?),
            }
        }
        Ok(page)
    }
}

/// One page from several nodes' pages. It ends no later than any of them that has more to come.
fn merge(pages: Vec<TaskPage>, page_size: u32) -> TaskPage {
    let position =
        |task: &Task| (task.status.timestamp.unwrap_or_default(), TaskId::from(&*task.id));
    let mut end = pages.iter().filter_map(|page| read_token(&page.next_page_token)).max();
    let total_size = pages.iter().fold(0, |total, page| page.total_size.saturating_add(total));
    let mut tasks: Vec<_> = pages.into_iter().flat_map(|page| page.tasks).collect();
    tasks.retain(|task| end.as_ref().is_none_or(|end| position(task) >= *end));
    tasks.sort_by_cached_key(|task| Reverse(position(task)));
    let mut seen = std::collections::BTreeSet::new();
    tasks.retain(|task| seen.insert(task.id.clone()));
    if tasks.len() > page_size as usize {
        tasks.truncate(page_size as usize);
        end = tasks.last().map(position);
    }
    TaskPage {
        tasks,
        next_page_token: end.as_ref().map(token).unwrap_or_default(),
        page_size,
        total_size,
    }
}

fn token((updated, id): &Position) -> String {
    format!("{}.{id}", updated.as_millisecond())
}

fn read_token(token: &str) -> Option<Position> {
    let (updated, id) = token.split_once('.')?;
    Some((Timestamp::from_millisecond(updated.parse().ok()?).ok()?, id.into()))
}
