//! Draws the tasks of a run. They arrive at random, whatever became of the earlier ones.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rand::RngExt;

use super::{Effect, Plan};
use crate::scenario::Style;

/// Each one's history is kept in memory until the end.
const MAX_ORDERS: usize = 1_000_000;
/// The share of tasks that another caller tries to reach.
const SNOOPED: f64 = 0.1;
/// The shares of tasks whose caller repeats its messages, and reads through other nodes.
const REPEATED: f64 = 0.6;
const WATCHED: f64 = 0.3;

#[derive(Clone, Debug)]
pub(crate) struct Order {
    pub(crate) at: Duration,
    pub(crate) workload: String,
    /// Core nodes, or the one invited node whose caller this is.
    pub(crate) through: Arc<[usize]>,
    pub(crate) caller: String,
    /// The name by which the mesh knows that caller.
    pub(crate) owner: String,
    pub(crate) style: Style,
    /// Empty leaves it to the mesh.
    pub(crate) context: String,
    /// The agent asks for input once.
    pub(crate) has_question: bool,
    pub(crate) has_key: bool,
    pub(crate) has_webhook: bool,
    pub(crate) cancel_after: Option<Duration>,
    pub(crate) is_snooped: bool,
    pub(crate) is_repeated: bool,
    pub(crate) is_watched: bool,
}

pub(super) fn draw(plan: &Plan) -> anyhow::Result<Vec<Order>> {
    let factor = |at| {
        let spans = plan.spans.iter().filter(|span| span.covers(at));
        spans.map(|it| if let Effect::Overload(by) = it.effect { by } else { 1.0 }).product::<f64>()
    };
    let mut orders = Vec::new();
    for (name, workload) in &plan.scenario.workloads {
        let entries = plan.select(&workload.through);
        let entries = entries.with_context(|| format!("in workloads.{name}.through"))?.into_iter();
        let is_core = |node: &usize| !plan.hosts[*node].zone.invited;
        let entries: Vec<_> =
            entries.filter(|node| is_core(node) || !workload.through.is_empty()).collect();
        ensure!(!entries.is_empty(), "workloads.{name}.through has no node");
        let cores: Arc<[_]> = entries.iter().copied().filter(is_core).collect();
        let mut entry_dice = plan.dice(format_args!("entries of {name}"));
        let mut dice = plan.dice(format_args!("workload {name}"));
        let mut at = Duration::ZERO;
        let mut push_dice = plan.dice(format_args!("pushes of {name}"));
        let mut doubt_dice = plan.dice(format_args!("doubts of {name}"));
        loop {
            let gap = -(1.0 - dice.random::<f64>()).ln() / (workload.rate * factor(at));
            at = at.saturating_add(Duration::try_from_secs_f64(gap).unwrap_or(Duration::MAX));
            if at >= plan.scenario.duration {
                break;
            }
            ensure!(orders.len() < MAX_ORDERS, "the workloads come to over {MAX_ORDERS} tasks");
            let context = format!("talk-{}", dice.random_range(0..workload.contexts.max(1)));
            let cancel_after = Duration::from_millis(dice.random_range(0..500));
            let entry = entries[entry_dice.random_range(0..entries.len())];
            let caller = &workload.callers[dice.random_range(0..workload.callers.len())];
            orders.push(Order {
                at,
                workload: name.clone(),
                through: if is_core(&entry) { cores.clone() } else { [entry].into() },
                caller: caller.clone(),
                owner: plan.owner(entry, caller),
                style: workload.styles[dice.random_range(0..workload.styles.len())],
                context: if dice.random_bool(workload.conversations) {
                    context
                } else {
                    String::new()
                },
                has_question: dice.random_bool(workload.questions),
                has_key: dice.random_bool(workload.keys),
                has_webhook: push_dice.random_bool(workload.pushes),
                cancel_after: dice.random_bool(workload.cancels).then_some(cancel_after),
                is_snooped: dice.random_bool(SNOOPED),
                is_repeated: doubt_dice.random_bool(REPEATED),
                is_watched: doubt_dice.random_bool(WATCHED),
            });
        }
    }
    orders.sort_by_key(|order| order.at);
    Ok(orders)
}
