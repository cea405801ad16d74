//! ListTasks.

use a2a_mesh_proto::a2a::{ListRequest, TaskPage, TaskState};
use a2a_mesh_proto::{Error, TaskId};
use jiff::Timestamp;

use super::{Target, TaskService};
use crate::store::Query;
use crate::task::View;

const DEFAULT_PAGE_SIZE: u32 = 50;

impl TaskService {
    pub(super) async fn list(
        &self,
        caller: &str,
        target: &Target,
        list: ListRequest,
    ) -> Result<TaskPage, Error> {
        let page_size = list.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        let query = Query {
            owner: caller.to_owned(),
            agents: match target {
                Target::Default => None,
                _ => Some(self.matching(Some(caller), target)?),
            },
            context_id: Some(list.context_id).filter(|id| !id.is_empty()),
            state: Some(list.status).filter(|state| *state != TaskState::Unspecified),
            since: list.status_timestamp_after,
            before: (!list.page_token.is_empty())
                .then(|| read_token(&list.page_token))
                .transpose()?,
            // One more shows whether another page follows.
            limit: page_size as usize + 1,
        };
        let (found, total_size) = self.core.store.list(query).await?;
        let mut page = TaskPage { page_size, total_size, ..TaskPage::default() };
        let mut bytes = 0;
        for (index, (updated, id)) in found.into_iter().enumerate() {
            // A hundred tasks of the largest size would not fit in memory, so such a page ends early.
            if index == page_size as usize || bytes > self.settings.policy.max_task_bytes {
                return Ok(page);
            }
            page.next_page_token = format!("{}.{id}", updated.as_millisecond());
            // The sweep may have deleted it in the meantime.
            let Some((record, events)) = self.core.store.load(&id).await? else { continue };
            let mut task = View::new(&record, &events).task.with_history(list.history_length);
            if !list.include_artifacts {
                task.artifacts.clear();
            }
            let said = task.history.iter().flat_map(|message| &message.parts);
            let made = task.artifacts.iter().flat_map(|artifact| &artifact.parts);
            bytes += said.chain(made).map(|part| part.size()).sum::<usize>();
            page.tasks.push(task);
        }
        page.next_page_token.clear();
        Ok(page)
    }
}

fn read_token(token: &str) -> Result<(Timestamp, TaskId), Error> {
    let position = token.split_once('.').and_then(|(updated, id)| {
        Some((Timestamp::from_millisecond(updated.parse().ok()?).ok()?, id.into()))
    });
    position.ok_or_else(|| Error::invalid("pageToken", "is not one that this node gave out"))
}
