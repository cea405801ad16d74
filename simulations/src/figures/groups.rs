//! A run's figures for each target and each zone.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Figures, downtime, of_tasks};
use crate::history::History;
use crate::plan::Plan;
use crate::scenario::Figure;

#[derive(Serialize)]
pub(crate) struct Groups {
    /// As the workloads name them.
    pub(crate) by_target: BTreeMap<String, Figures>,
    /// That of the node which the caller tried first.
    pub(crate) by_entry_zone: BTreeMap<String, Figures>,
    /// That of the node which ran the task last. A task that never ran is in none.
    pub(crate) by_worker_zone: BTreeMap<String, Figures>,
}

pub(crate) fn measure(plan: &Plan, history: &History) -> Groups {
    let all = 0..history.tasks.len();
    let group = |name_of: &dyn Fn(usize) -> Option<String>| {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (name, task) in all.clone().filter_map(|task| Some((name_of(task)?, task))) {
            groups.entry(name).or_default().push(task);
        }
        groups.into_iter().map(|(name, tasks)| (name, of_tasks(plan, history, &tasks))).collect()
    };
    let zone = |node: &usize| plan.hosts[*node].zone_name.clone();
    let workers: BTreeMap<_, _> = history.runs.iter().map(|run| (run.order, run.node)).collect();
    let mut groups = Groups {
        by_target: group(&|task| Some(history.tasks[task].target.clone())),
        by_entry_zone: group(&|task| history.tasks[task].notes.first().map(|it| zone(&it.node))),
        by_worker_zone: group(&|task| workers.get(&task).map(zone)),
    };
    // Tasks for an agent that is away are still taken, so a target has no downtime of its own.
    for (name, figures) in &mut groups.by_entry_zone {
        let concerns = |task: &usize| plan.orders[*task].through.iter().any(|it| zone(it) == *name);
        let time = downtime::longest(plan, history, all.clone().filter(concerns));
        figures.extend(time.map(|it| (Figure::Downtime, it)));
    }
    groups
}
