//! The caller's own tasks, for a model that has lost track of them.

use std::collections::BTreeSet;

use a2a_mesh_actors::catalog::Target;
use a2a_mesh_proto::Error;
use a2a_mesh_proto::a2a::{ListRequest, Request, Response, Role, TaskState};
use jiff::Timestamp;

use super::progress::gist;
use super::{Delegator, unfit};

/// A page goes into a model's context.
const PAGE_SIZE: u32 = 20;
/// The pages that one call reads in search of a match. The next call can go on from there.
const MAX_PAGES: usize = 25;

pub(crate) struct Search {
    /// `Unspecified` is any.
    pub(crate) state: TaskState,
    pub(crate) conversation: Option<String>,
    pub(crate) page: String,
}

pub(crate) struct Page {
    pub(crate) entries: Vec<Entry>,
    /// Empty after the last page.
    pub(crate) next: String,
}

pub(crate) struct Entry {
    pub(crate) id: String,
    pub(crate) agent: String,
    pub(crate) state: TaskState,
    pub(crate) updated: Option<Timestamp>,
    /// The start of the first message that the task has kept.
    pub(crate) request: String,
}

impl Delegator<'_> {
    /// The newest first, and only those of agents that may be delegated to.
    pub(crate) async fn tasks(self, search: Search) -> Result<Page, Error> {
        let skills: BTreeSet<_> =
            self.agents("").await?.into_iter().flat_map(|it| it.skills).collect();
        let mut page = Page { entries: Vec::new(), next: search.page };
        for _ in 0..MAX_PAGES {
            let list = ListRequest {
                status: search.state,
                page_size: Some(PAGE_SIZE),
                page_token: page.next,
                ..ListRequest::default()
            };
            let Response::Tasks(found) = self.one(Request::List(list)).await? else {
                return Err(unfit());
            };
            page.next = found.next_page_token;
            for task in found.tasks {
                let agent = self.agent_of(&task).await?.filter(|agent| self.allows(agent));
                let Some(agent) = agent else { continue };
                // A conversation has a context for each name or skill that it has called.
                let is_in = |conversation: &String| {
                    let mut targets = skills
                        .iter()
                        .cloned()
                        .map(Target::Skill)
                        .chain([Target::Agent(agent.clone())]);
                    targets.any(|it| {
                        self.context_id(&it, conversation).is_ok_and(|id| id == task.context_id)
                    })
                };
                if search.conversation.as_ref().is_none_or(is_in) {
                    let request = task.history.iter().find(|it| it.role == Role::User);
                    page.entries.push(Entry {
                        request: request.map(gist).unwrap_or_default(),
                        id: task.id,
                        agent,
                        state: task.status.state,
                        updated: task.status.timestamp,
                    });
                }
            }
            if !page.entries.is_empty() || page.next.is_empty() {
                break;
            }
        }
        Ok(page)
    }
}
