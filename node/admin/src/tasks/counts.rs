//! How many tasks there are in each state, and how many are stuck.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_store::{Copies, Search};
use axum::extract::State;
use axum::response::Response;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::search::IN_FLIGHT;
use super::waits::Reason;
use crate::Admin;
use crate::orders::{Order, lacking};

/// Finding the stuck tasks reads every one in flight. A node gives that at most one part in this many of its time.
const SHARE_OF_TIME: u32 = 50;
const LEAST_AGE: Duration = Duration::from_millis(500);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    /// Of all that are stored.
    tasks: Vec<Count>,
    stuck: Vec<Stuck>,
}

#[derive(Serialize, Deserialize)]
struct Count {
    agent: String,
    state: String,
    tasks: u64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stuck {
    pub(crate) agent: String,
    pub(crate) reason: Reason,
    worker: Option<String>,
    pub(crate) tasks: u64,
    /// Of the one that has waited longest.
    pub(crate) since: Timestamp,
    /// Their home's short id, if they are copies.
    #[serde(skip)]
    copies_of: Option<String>,
    /// The cause is at this node's agent, or at no worker that could tell of it.
    #[serde(skip)]
    pub(crate) is_ours: bool,
}

/// With the time until which it may be used.
#[derive(Default)]
pub(crate) struct StuckCache(Mutex<Option<(Instant, Vec<Stuck>)>>);

pub(crate) async fn counts(State(admin): State<Arc<Admin>>) -> Response {
    // Each node that shares a store knows the stuck tasks that it holds.
    let order = Order::Counts(admin.copies_that_count());
    let answers = admin.ask_all::<Counts>(admin.sources(), &order).await;
    let mut tasks = BTreeMap::<_, u64>::new();
    let mut stuck = Vec::new();
    let mut stores = Vec::new();
    for (source, counts) in answers.given {
        stuck.extend(counts.stuck);
        if source.store == 0 || !stores.contains(&source.store) {
            stores.push(source.store);
            for Count { agent, state, tasks: count } in counts.tasks {
                let total = tasks.entry((agent, state)).or_default();
                *total = total.saturating_add(count);
            }
        }
    }
    let tasks = tasks
        .into_iter()
        .filter(|(_, tasks)| *tasks > 0)
        .map(|((agent, state), tasks)| Count { agent, state, tasks });
    let silent = Vec::from_iter(
        answers
            .silent
            .into_iter()
            .filter(|it| it.is_up || it.store == 0 || !stores.contains(&it.store)),
    );
    lacking(Counts { tasks: tasks.collect(), stuck: summed(stuck) }, &silent)
}

fn summed(stuck: Vec<Stuck>) -> Vec<Stuck> {
    let key = |it: &Stuck| {
        (it.agent.clone(), it.reason, it.worker.clone(), it.copies_of.clone(), it.is_ours)
    };
    let add = |a: Stuck, _: &_, b: Stuck| Stuck {
        tasks: a.tasks.saturating_add(b.tasks),
        since: a.since.min(b.since),
        ..a
    };
    stuck
        .into_iter()
        .into_grouping_map_by(key)
        .reduce(add)
        .into_values()
        .sorted_by_key(key)
        .collect()
}

impl Admin {
    pub(crate) async fn counts_here(&self, copies: &Copies) -> Result<Counts, String> {
        let tasks = self.store.counts(copies).await.map_err(|error| error.to_string())?;
        let count = |it: a2a_mesh_store::Count| Count {
            agent: it.agent,
            state: it.state.name().into(),
            tasks: it.tasks,
        };
        let mut stuck = self.stuck_here().await?;
        stuck.retain(|it| it.copies_of.as_ref().is_none_or(|home| copies.include(home)));
        Ok(Counts { tasks: tasks.into_iter().map(count).collect(), stuck })
    }

    /// Of the tasks that this node writes.
    pub(crate) async fn stuck_here(&self) -> Result<Vec<Stuck>, String> {
        let mut cache = self.caches.stuck.0.lock().await;
        let began = Instant::now();
        if let Some((_, stuck)) = cache.as_ref().filter(|(until, _)| began < *until) {
            return Ok(stuck.clone());
        }
        let found = self.search_here(&Search::held(&IN_FLIGHT), true).await?;
        let stuck = summed(Vec::from_iter(found.into_iter().filter_map(|found| {
            let is_run_here = found.runner() == self.service.node;
            let wait = found.entry.waiting?;
            Some(Stuck {
                agent: found.entry.agent,
                reason: wait.reason,
                worker: found.entry.worker,
                tasks: 1,
                since: wait.since,
                copies_of: found.entry.from_worker.then(|| found.home.short()),
                is_ours: is_run_here || wait.reason == Reason::WorkerDown,
            })
        })));
        *cache = Some((began + LEAST_AGE.max(began.elapsed() * SHARE_OF_TIME), stuck.clone()));
        Ok(stuck)
    }
}
