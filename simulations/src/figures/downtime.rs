//! For how long callers could hand in no task at all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::history::{History, Op};
use crate::plan::Plan;

/// A send that need not wait for its turn, and takes longer than this, has met a node that hangs.
const PROMPT: Duration = Duration::from_secs(2);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Send {
    FailedAt(usize),
    Taken,
}

/// In seconds, for those of the tasks' callers who were worst off.
pub(super) fn longest(
    plan: &Plan,
    history: &History,
    tasks: impl Iterator<Item = usize>,
) -> Option<f64> {
    let first_runs: BTreeMap<_, _> =
        history.runs.iter().rev().map(|run| (run.order, run.began)).collect();
    let mut by_nodes = BTreeMap::<_, Vec<_>>::new();
    for task in tasks {
        let sends = by_nodes.entry(&plan.orders[task].through).or_default();
        let notes = history.tasks[task].notes.iter();
        let mut answered = None;
        for note in notes.filter(|it| matches!(it.op, Op::Send | Op::BlockingSend)) {
            if note.op == Op::Send && note.at - note.asked > PROMPT {
                sends.push((note.asked, Send::FailedAt(note.node)));
            }
            if note.answer.status().is_some() {
                answered = Some(note.at);
                break;
            }
            sends.push((note.at, Send::FailedAt(note.node)));
        }
        // A blocking send is answered long after it was taken.
        let taken = answered.into_iter().chain(first_runs.get(&task).copied()).min();
        sends.extend(taken.map(|at| (at, Send::Taken)));
    }
    let downtimes = by_nodes.into_iter().map(|(nodes, sends)| total(sends, nodes.len()));
    downtimes.max().map(|it| it.as_secs_f64())
}

/// Adds up the times from a failure until the next task was taken, if all `nodes` failed in between.
fn total(mut sends: Vec<(Duration, Send)>, nodes: usize) -> Duration {
    sends.sort();
    let outages = sends.split_inclusive(|(_, send)| *send == Send::Taken).filter_map(|gap| {
        let failed: BTreeSet<_> =
            gap.iter().map(|it| &it.1).filter(|it| **it != Send::Taken).collect();
        (failed.len() >= nodes).then_some(gap.last()?.0 - gap.first()?.0)
    });
    outages.sum()
}
