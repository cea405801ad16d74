//! The numbers that sum up a run.

mod downtime;
pub(crate) mod expected;
pub(crate) mod groups;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use a2a_mesh_proto::ErrorKind;
use a2a_mesh_proto::a2a::TaskState;

use crate::history::{Answer, History, Op, Story};
use crate::plan::{Effect, Plan};
use crate::scenario::Figure;
use crate::testbed::Failure;

/// A figure that a run gives no ground for is absent. Times are in seconds.
pub(crate) type Figures = BTreeMap<Figure, f64>;

impl Figure {
    /// How a task counts, by what its caller saw.
    pub(crate) fn of_task(story: &Story) -> Self {
        let is_refused = || {
            let last = story.notes.iter().rfind(|it| matches!(it.op, Op::Send | Op::BlockingSend));
            last.is_some_and(|note| note.answer.error() == Some(ErrorKind::Overloaded))
        };
        match story.end().map(|(_, status)| status.state) {
            Some(TaskState::Completed) => Self::Completed,
            Some(TaskState::Canceled) => Self::Canceled,
            Some(TaskState::Rejected) => Self::Refused,
            Some(_) => Self::Failed,
            None if is_refused() => Self::Refused,
            None => Self::Unfinished,
        }
    }
}

pub(crate) fn measure(plan: &Plan, history: &History) -> Figures {
    use Figure::*;
    let mut figures = of_tasks(plan, history, &Vec::from_iter(0..history.tasks.len()));
    let end = plan.scenario.duration;
    let longest = |times: &[Duration]| times.iter().max().map(Duration::as_secs_f64);
    let calm_until = plan.spans.first().map_or(end, |span| span.from);
    let calm = history.samples.iter().filter(|sample| sample.at <= calm_until);
    let polls =
        |polls: &Vec<Duration>| polls.iter().filter(|at| !at.is_zero() && **at < end).count();
    let seconds = |from: Duration, until: Duration| {
        (from.as_secs()..until.as_secs()).map(Duration::from_secs)
    };
    // How long an outside agent that appeared at that moment would stay unknown to the node.
    let wait = |node: usize, at: Duration| {
        let next = history.polls.get(node)?.iter().find(|poll| **poll > at)?;
        Some((*next - at).as_secs_f64())
    };
    let always = plan
        .nodes()
        .flat_map(|node| seconds(Duration::ZERO, end).filter_map(move |at| wait(node, at)));
    let cuts = plan.spans.iter().filter(|span| span.effect == Effect::Loss(1.0));
    let cut_off = cuts.flat_map(|span| {
        span.nodes.iter().flat_map(move |node| {
            seconds(span.from, span.until).filter_map(move |at| wait(*node, at))
        })
    });
    let entries = plan.orders.iter().flat_map(|order| order.through.iter().copied());
    let busy = BTreeSet::from_iter(history.runs.iter().map(|run| run.node).chain(entries));
    let idle = history.upkeep.iter().filter(|(node, _)| !busy.contains(node));
    let measured = [
        (Downtime, downtime::longest(plan, history, 0..history.tasks.len())),
        (Detection, longest(&history.detections)),
        (Spread, longest(&history.spreads)),
        (Convergence, longest(&history.convergences)),
        (IdleBytesPerSecond, mean(calm.filter_map(|sample| sample.upkeep_sent))),
        (InvitedBytesPerSecond, mean(idle.flat_map(|it| it.1).copied())),
        (
            PollsPerMinute,
            mean(history.polls.iter().map(|it| polls(it) as f64 * 60.0 / end.as_secs_f64())),
        ),
        (Staleness, mean(always)),
        (StalenessCutOff, mean(cut_off)),
    ];
    // Every run polls, but only one that is about discovery lasts for enough polls to tell.
    let is_shown =
        |figure: &Figure| *figure < PollsPerMinute || plan.scenario.compare.contains(figure);
    let measured = measured.into_iter().filter(|(figure, _)| is_shown(figure));
    figures.extend(measured.filter_map(|(figure, value)| Some((figure, value?))));
    figures
}

/// The figures that any set of tasks has.
fn of_tasks(plan: &Plan, history: &History, tasks: &[usize]) -> Figures {
    use Figure::*;
    let mut figures =
        Figures::from([Completed, Failed, Canceled, Refused, Unfinished].map(|it| (it, 0.0)));
    figures.insert(Tasks, tasks.len() as f64);
    let tasks = || tasks.iter().copied();
    for task in tasks() {
        *figures.entry(Figure::of_task(&history.tasks[task])).or_default() += 1.0;
    }
    let times = latencies(plan, history, tasks());
    let measured = [
        (SuccessRate, success_rate(history, tasks())),
        (FirstTryRate, first_try_rate(history, tasks())),
        (P50, quantile(&times, 0.5)),
        (P99, quantile(&times, 0.99)),
    ];
    figures.extend(measured.into_iter().filter_map(|(figure, value)| Some((figure, value?))));
    figures
}

/// The success rate of a client that never tries a call again.
pub(crate) fn first_try_rate(history: &History, tasks: impl Iterator<Item = usize>) -> Option<f64> {
    let was_smooth = |story: &Story| {
        let is_needed =
            |op| matches!(op, Op::Send | Op::BlockingSend | Op::Reply | Op::Get | Op::Subscribe);
        let is_trouble = |answer: &Answer| match answer {
            Answer::Failed(Failure::Refused(error)) => {
                error.kind.is_transient() || error.kind == ErrorKind::UnknownTarget
            }
            answer => matches!(answer, Answer::Failed(_) | Answer::Silence),
        };
        let end = story.end().map(|(at, _)| at);
        let mut notes = story.notes.iter().filter(|it| Some(it.at) <= end && is_needed(it.op));
        !story.has_lost_stream && !notes.any(|note| is_trouble(&note.answer))
    };
    let ends = tasks.map(|task| &history.tasks[task]).map(|it| (Figure::of_task(it), it));
    let ends = ends.filter(|(end, _)| *end != Figure::Canceled);
    mean(ends.map(|(end, story)| f64::from(end == Figure::Completed && was_smooth(story))))
}

/// Tasks that their callers canceled count neither way.
pub(crate) fn success_rate(history: &History, tasks: impl Iterator<Item = usize>) -> Option<f64> {
    let ends = tasks.map(|task| Figure::of_task(&history.tasks[task]));
    mean(ends.filter(|it| *it != Figure::Canceled).map(|it| f64::from(it == Figure::Completed)))
}

/// From the first send until the caller saw the task completed, in rising order.
pub(crate) fn latencies(
    plan: &Plan,
    history: &History,
    tasks: impl Iterator<Item = usize>,
) -> Vec<Duration> {
    let latency = |task: usize| {
        let (at, status) = history.tasks[task].end()?;
        (status.state == TaskState::Completed).then(|| at.saturating_sub(plan.orders[task].at))
    };
    let mut times: Vec<_> = tasks.filter_map(latency).collect();
    times.sort();
    times
}

pub(crate) fn quantile(sorted: &[Duration], share: f64) -> Option<f64> {
    let rank = (sorted.len() as f64 * share).ceil() as usize;
    Some(sorted.get(rank.checked_sub(1)?)?.as_secs_f64())
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (count, sum) = values.fold((0u64, 0.0), |(count, sum), value| (count + 1, sum + value));
    (count > 0).then(|| sum / count as f64)
}
