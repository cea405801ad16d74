//! Finds tasks in every store of the mesh, by what they are like or by their ids.

use std::collections::BTreeSet;
use std::time::Duration;

use a2a_mesh_actors::clock::TimeExt;
use a2a_mesh_proto::TaskId;
use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::caller::invited_node;
use a2a_mesh_store::{Copies, Search};
use http::StatusCode;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entry::{Found, READ_AT_ONCE};
use crate::orders::{Answers, Order, Source};
use crate::{Admin, Refusal, refusal};

pub const MAX_LISTED: usize = 1000;
pub(super) const IN_FLIGHT: [TaskState; 2] = [TaskState::Submitted, TaskState::Working];
pub(super) const UNFINISHED: [TaskState; 4] =
    [TaskState::Submitted, TaskState::Working, TaskState::InputRequired, TaskState::AuthRequired];
const ENDED: [TaskState; 4] =
    [TaskState::Completed, TaskState::Failed, TaskState::Canceled, TaskState::Rejected];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Filter {
    /// One or more, with commas between them. `unfinished` is all that have not ended.
    pub state: Option<String>,
    pub stuck: bool,
    pub agent: Option<String>,
    pub caller: Option<String>,
    /// The home or the worker.
    pub node: Option<String>,
    pub context: Option<String>,
    #[serde(with = "humantime_serde")]
    pub older_than: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub newer_than: Option<Duration>,
    /// The last id of the page before.
    pub before: Option<String>,
    pub limit: Option<usize>,
}

impl Filter {
    /// Whether it leaves any task out, whatever the page.
    pub fn narrows(&self) -> bool {
        let Self {
            state,
            stuck,
            agent,
            caller,
            node,
            context,
            older_than,
            newer_than,
            before: _,
            limit: _,
        } = self;
        *stuck
            || [state, agent, caller, node, context].iter().any(|it| it.is_some())
            || older_than.or(*newer_than).is_some()
    }

    /// None stands for all.
    pub(super) fn states(&self) -> Result<Vec<TaskState>, Refusal> {
        let mut states = Vec::new();
        for name in self.state.iter().flat_map(|list| list.split(',')).map(str::trim) {
            let all = UNFINISHED.into_iter().chain(ENDED);
            match all.clone().find(|state| state.name() == name) {
                Some(state) => states.push(state),
                None if name == "unfinished" => states.extend(UNFINISHED),
                None => {
                    let known = all.map(TaskState::name).join(", ");
                    return Err(invalid(format_args!(
                        "there is no state {name:.40?}; use {known} or unfinished"
                    )));
                }
            }
        }
        Ok(states)
    }
}

pub(super) fn invalid(why: impl std::fmt::Display) -> Refusal {
    refusal(StatusCode::BAD_REQUEST, why)
}

/// Minted ids begin with this.
fn id_of_age(age: Duration) -> String {
    format!("{:012x}", Timestamp::now().minus(age).as_millisecond().max(0))
}

impl Admin {
    /// One page, newest first.
    pub(super) async fn search(&self, filter: &Filter) -> Result<Answers<Found>, Refusal> {
        let Filter {
            stuck,
            agent,
            caller,
            node,
            context,
            older_than,
            newer_than,
            before,
            limit,
            ..
        } = filter.clone();
        if before.as_deref().is_some_and(|id| !TaskId::from(id).is_minted()) {
            return Err(invalid("before must be the id of a task in the list"));
        }
        let mut states = filter.states()?;
        if stuck && states.is_empty() {
            states = IN_FLIGHT.into();
        }
        let node = node.map(|word| self.short_id(&word)).transpose()?;
        let search = Search {
            states,
            agent,
            caller,
            context,
            node: node.clone(),
            after: newer_than.map(id_of_age).unwrap_or_default(),
            before: before
                .into_iter()
                .chain(older_than.map(id_of_age))
                .min()
                .unwrap_or(Search::NEWEST.into()),
            copies: self.copies_that_count(),
            is_held_here: false,
            limit: limit.unwrap_or(50).min(MAX_LISTED),
        };
        let (limit, page) = (search.limit, search.after.clone()..search.before.clone());
        let sources = self.stores_for(search.caller.as_deref());
        // A store of its own has no task of which the node is neither home nor worker.
        let for_the_node =
            Order::Search { search: Search { node: None, ..search.clone() }, only_stuck: stuck };
        let for_others = Order::Search { search, only_stuck: stuck };
        let order = |source: Source| match source.store == 0 && node == Some(source.node.short()) {
            true => (source, &for_the_node),
            false => (source, &for_others),
        };
        let answers = self.ask_each(Vec::from_iter(sources.into_iter().map(order))).await;
        let mut found = self.gather(answers.unless_none()?);
        // A node that gave the same page again and again would hide all that follow it.
        found.given.retain(|(_, it)| page.contains(&it.entry.id));
        found.given.truncate(limit);
        Ok(found)
    }

    /// A node that has been forgotten is still known by its id.
    fn short_id(&self, word: &str) -> Result<String, Refusal> {
        let is_id =
            word.len() == 12 && word.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        self.named(word)
            .map(|it| it.node.short())
            .or_else(|refusal| if is_id { Ok(word.into()) } else { Err(refusal) })
    }

    /// A worker speaks for a task while its home is away. An invited node's own operator is shown
    /// no other node's word, and so all of its copies.
    pub(super) fn copies_that_count(&self) -> Copies {
        if !self.is_core() {
            return Copies::All;
        }
        let down = self.stores().into_iter().filter(|it| !it.is_up).map(|it| it.node);
        let membership = self.service.directory.membership();
        let forgotten = membership.revocations().map(|(node, _)| node);
        Copies::Of(down.chain(forgotten).map(|node| node.short()).collect())
    }

    /// The stores that may have a task of `caller`. Workers count only if a home may be away.
    fn stores_for(&self, caller: Option<&str>) -> Vec<Source> {
        let mut stores = self.stores();
        let is_home = |it: &Source| match caller.map(invited_node) {
            None => true,
            Some(None) => it.is_core,
            Some(Some(node)) => it.name == node,
        };
        let homes = Vec::from_iter(stores.iter().filter(|it| is_home(it)).map(|it| it.is_up));
        let has_forgotten_any = self.service.directory.membership().revocations().next().is_some();
        if !homes.is_empty() && !homes.contains(&false) && !has_forgotten_any {
            stores.retain(is_home);
        }
        stores
    }

    /// The tasks with these ids, from their homes where those answer, and else from their workers.
    pub(super) async fn find(&self, ids: &[String]) -> Answers<Found> {
        let stores = self.stores();
        let home_of = |id: &str| {
            stores.iter().position(|it| it.store == 0 && TaskId::from(id).was_minted_by(it.node))
        };
        let shared = stores.iter().position(|it| it.store != 0);
        let by_store = ids.iter().cloned().into_group_map_by(|id| home_of(id).or(shared));
        let orders = Vec::from_iter(
            by_store.into_iter().filter_map(|(at, ids)| Some((at?, Order::Tasks(ids)))),
        );
        let asked = Vec::from_iter(orders.iter().map(|(at, order)| (stores[*at].clone(), order)));
        let mut answers = self.ask_each::<Vec<Found>>(asked).await;

        let answered = BTreeSet::from_iter(answers.given.iter().map(|(source, _)| source.node));
        let found =
            BTreeSet::from_iter(answers.given.iter().flat_map(|(_, it)| it).map(|it| &it.entry.id));
        let is_open = |id: &&String| {
            !found.contains(id)
                && !home_of(id).is_some_and(|at| answered.contains(&stores[at].node))
        };
        let open = Vec::from_iter(ids.iter().filter(is_open).cloned());
        if !open.is_empty() {
            let is_silent =
                |source: &Source| answers.silent.iter().any(|it| it.node == source.node);
            let others = stores.iter().filter(|it| !is_silent(it)).cloned().collect();
            let more = self.ask_all(others, &Order::Tasks(open)).await;
            answers.given.extend(more.given);
            answers.silent.extend(more.silent);
        }
        let mut found = self.gather(answers);
        found.given.retain(|(_, it)| ids.contains(&it.entry.id));
        found
    }

    /// Each task once, newest first. Its home's word goes before its worker's.
    fn gather(&self, Answers { given, silent }: Answers<Vec<Found>>) -> Answers<Found> {
        let mut tasks = Vec::new();
        for (source, found) in given {
            tasks.extend(
                found
                    .into_iter()
                    .filter(|it| self.believes(&source, it))
                    .map(|it| (source.clone(), it)),
            );
        }
        tasks.sort_by(|(_, a), (_, b)| {
            b.entry.id.cmp(&a.entry.id).then(a.entry.from_worker.cmp(&b.entry.from_worker))
        });
        tasks.dedup_by(|(_, a), (_, b)| a.entry.id == b.entry.id);
        Answers { given: tasks, silent }
    }

    pub(crate) async fn search_here(
        &self,
        search: &Search,
        only_stuck: bool,
    ) -> Result<Vec<Found>, String> {
        let limit = if only_stuck { usize::MAX } else { search.limit };
        let ids = self
            .store
            .search(Search { limit, ..search.clone() })
            .await
            .map_err(|error| error.to_string())?;
        let fits = |it: &Found| it.entry.stuck || !only_stuck;
        let mut found = Vec::new();
        for ids in ids.chunks(READ_AT_ONCE) {
            if found.len() < search.limit {
                found.extend(self.tasks_here(ids).await?.into_iter().filter(fits));
            }
        }
        found.truncate(search.limit);
        Ok(found)
    }
}
