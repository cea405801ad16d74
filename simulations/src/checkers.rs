//! Holds a run to the promises of a2a-mesh, going only by what callers and agents saw.

mod outcomes;
mod repeats;
mod streams;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use a2a_mesh_proto::ErrorKind;
use serde::Serialize;

use crate::agents::Run;
use crate::history::{Answer, Change, History, Note, Op, Status, Story};
use crate::plan::{Effect, Order, Plan};
use crate::scenario::Figure;
use crate::testbed::Failure;

/// How long after a fault the mesh may still be finding its feet.
const AFTERMATH: Duration = Duration::from_secs(20);

/// The first eight are the promises, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Checker {
    Stored,
    AtMostOnce,
    Truthful,
    AnyNode,
    Streams,
    Separate,
    Bounded,
    LeastTrust,
    /// A webhook hears of its task's end.
    Pushed,
    /// With the faults over, nodes agree and tasks end.
    Settles,
    NoPanic,
}

impl std::fmt::Display for Checker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Violation {
    pub(crate) checker: Checker,
    pub(crate) task: Option<usize>,
    pub(crate) problem: String,
}

/// One order, and all that is known of it.
struct Case<'a> {
    plan: &'a Plan,
    history: &'a History,
    order: &'a Order,
    story: &'a Story,
    runs: Vec<&'a Run>,
}

/// Says what is wrong with a case, if anything is.
type Check = fn(&Case) -> Option<String>;

const CHECKS: [(Checker, Check); 20] = [
    (Checker::Stored, |case| case.forgotten()),
    (Checker::AtMostOnce, |case| case.repeated_turn()),
    (Checker::AtMostOnce, |case| case.second_task()),
    (Checker::AtMostOnce, |case| case.refused_repeat()),
    (Checker::Truthful, |case| case.accepted_reuse()),
    (Checker::Truthful, |case| case.changed_end()),
    (Checker::Truthful, |case| case.false_end()),
    (Checker::AnyNode, |case| case.denied()),
    (Checker::AnyNode, |case| case.unserved()),
    (Checker::Streams, |case| case.gap_or_repeat()),
    (Checker::Streams, |case| case.foreign_event()),
    (Checker::Streams, |case| case.wrong_sum()),
    (Checker::Separate, |case| case.leaked()),
    (Checker::Bounded, |case| case.unanswered()),
    (Checker::AnyNode, |case| case.unlisted()),
    (Checker::Bounded, |case| case.unpurged()),
    (Checker::LeastTrust, |case| case.run_by_revoked()),
    (Checker::LeastTrust, |case| case.forged()),
    (Checker::Pushed, |case| case.unpushed()),
    (Checker::Settles, |case| case.unfinished()),
];

pub(crate) fn check(plan: &Plan, history: &History) -> Vec<Violation> {
    let case = |(order, story)| Case { plan, history, order, story, runs: Vec::new() };
    let mut cases: Vec<_> = plan.orders.iter().zip(&history.tasks).map(case).collect();
    history.runs.iter().for_each(|run| cases[run.order].runs.push(run));

    let mut violations = Vec::new();
    let mut add = |checker, task, problem| violations.push(Violation { checker, task, problem });
    for (task, case) in cases.iter().enumerate() {
        for (checker, check) in CHECKS {
            check(case).into_iter().for_each(|problem| add(checker, Some(task), problem));
        }
    }
    for (checker, found) in [
        (Checker::Separate, shared_context(plan, history)),
        (Checker::Separate, upkeep::listed_to_stranger(plan, history)),
        (Checker::Bounded, crowded_agent(plan, history)),
    ] {
        found.into_iter().for_each(|(task, problem)| add(checker, Some(task), problem));
    }
    history
        .disagreement
        .iter()
        .for_each(|it| add(Checker::Settles, None, format!("at the end, {it}")));
    history.panics.iter().for_each(|it| add(Checker::NoPanic, None, it.clone()));
    violations.sort_by_key(|it| it.checker);
    violations
}

fn shared_context(plan: &Plan, history: &History) -> Option<(usize, String)> {
    let mut owners = BTreeMap::new();
    history.runs.iter().find_map(|run| {
        let caller = &plan.orders[run.order].owner;
        let owner = *owners.entry(&run.context).or_insert(caller);
        let problem = || format!("{caller} was put in the conversation {} of {owner}", run.context);
        (owner != caller).then(|| (run.order, problem()))
    })
}

/// A node that restarts or loses its lease may have lost track of work, so only what it began
/// between two such breaks is counted.
fn crowded_agent(plan: &Plan, history: &History) -> Option<(usize, String)> {
    let mut busy = BTreeMap::<_, Vec<&Run>>::new();
    history.runs.iter().find_map(|run| {
        let is_break = |change| {
            matches!(change, Change::Stopped(_)) || (plan.is_shared() && change == Change::Paused)
        };
        let breaks = history.changes_of(run.node).filter(|it| is_break(it.1)).map(|it| it.0);
        let cuts = plan
            .spans
            .iter()
            .filter(|it| it.effect.is_of_database() && it.nodes.contains(&run.node));
        // A call that was on its way when its node was paused reaches the agent as the node resumes.
        let resumes =
            history.changes_of(run.node).filter(|it| plan.is_shared() && it.1 == Change::Resumed);
        let resumes = resumes.map(|it| it.0).filter(|at| *at < run.began);
        let life = breaks
            .chain(resumes)
            .chain(cuts.flat_map(|it| [it.from, it.until]))
            .filter(|at| *at <= run.began)
            .count();
        let busy = busy.entry((run.node, life, &run.agent)).or_default();
        busy.retain(|other| other.ends > run.began && other.order != run.order);
        busy.push(run);
        let limit = plan.agent(&run.agent).max_concurrent;
        let node = &plan.hosts[run.node].name;
        let problem =
            || format!("{} on {node} was given more than {limit} turns at once", run.agent);
        (busy.len() > limit).then(|| (run.order, problem()))
    })
}

impl Case<'_> {
    fn notes(&self, ops: &[Op]) -> impl Iterator<Item = &Note> {
        self.story.notes.iter().filter(move |note| ops.contains(&note.op))
    }

    fn own_notes(&self) -> impl Iterator<Item = &Note> {
        let is_of_other_task =
            |op| op == Op::Snoop || (matches!(op, Op::Repeat | Op::Reuse) && !self.is_key_kept());
        self.story.notes.iter().filter(move |note| !is_of_other_task(note.op))
    }

    /// Nodes that share a store are one home.
    fn is_at_home(&self, note: &Note) -> bool {
        self.plan.is_shared()
            || self.story.task.as_ref().is_some_and(|(_, home)| *home == note.node)
    }

    /// The home has lost its disk since, or a node that may have taken a send with no key has.
    fn is_orphan(&self) -> bool {
        let mut sends = self.notes(&[Op::Send, Op::BlockingSend]);
        match &self.story.task {
            Some((_, home)) if self.order.has_key => {
                self.history.has_lost_disk(*home, self.order.at)
            }
            _ => sends.any(|note| self.history.has_lost_disk(note.node, note.asked)),
        }
    }

    /// The home's copy, once all has settled.
    fn last_word(&self) -> Option<(&Status, &[String])> {
        let mut audits = self.notes(&[Op::Audit]).filter(|note| self.is_at_home(note));
        audits
            .find_map(|it| Some((it.answer.status()?, it.answer.output())))
            .filter(|_| !self.is_orphan())
    }

    fn is_idempotent(&self) -> bool {
        self.runs.iter().any(|run| self.plan.agent(&run.agent).idempotent)
    }

    /// The one case in which a worker's copy may end otherwise than the home's.
    fn has_unknown_outcome(&self) -> bool {
        self.own_notes().filter_map(|note| note.answer.status()).any(Status::is_unknown_outcome)
    }

    fn tell(&self, note: &Note) -> String {
        let node = &self.plan.hosts[note.node].name;
        let at = note.at.as_secs_f64();
        format!("at {at:.3} s {node} answered \"{}\"", note.answer)
    }

    fn not_found(&self) -> impl Iterator<Item = &Note> {
        let notes = self.own_notes().filter(|_| self.story.task.is_some() && !self.is_orphan());
        notes.filter(|note| note.answer.error() == Some(ErrorKind::TaskNotFound))
    }

    fn forgotten(&self) -> Option<String> {
        let note = self.not_found().find(|note| self.is_at_home(note))?;
        Some(format!("the home lost a task that it had acknowledged: {}", self.tell(note)))
    }

    fn denied(&self) -> Option<String> {
        let note = self.not_found().find(|note| !self.is_at_home(note))?;
        Some(format!("a task that exists was denied: {}", self.tell(note)))
    }

    /// Once all has settled every core node serves the home's copy. Before that, a get must be
    /// served if nothing is wrong with the asked node, the worker, any link or any disk. With
    /// separate stores, showing a task's end without its home also takes the keepers.
    fn unserved(&self) -> Option<String> {
        let (status, output) = self.last_word()?;
        let last = self.notes(&[Op::Audit]).last()?;
        if status.state.is_terminal()
            && (last.answer.status(), last.answer.output()) != (Some(status), output)
        {
            return Some(format!("the home has it {status}, but {}", self.tell(last)));
        }
        let [run, ..] = self.runs[..] else { return None };
        let is_owed = |note: &&Note| {
            let since = note.asked.saturating_sub(AFTERMATH);
            let is_steady = |node| {
                let last = self.history.changes_of(node).filter(|it| it.0 <= note.at).last();
                last.is_some_and(|(at, change)| change == Change::Started && at <= since)
            };
            let mut spans =
                self.plan.spans.iter().filter(|it| it.from <= note.at && since <= it.until);
            run.began < note.asked
                && !self.is_idempotent()
                && !self.plan.hosts[run.node].is_behind_nat()
                && !self.history.has_lost_disk(run.node, run.began)
                && [note.node, run.node].into_iter().all(is_steady)
                && !(run.ends < note.at
                    && self.plan.cores().filter(|it| !is_steady(*it)).count() > 1
                    && !self.plan.is_shared())
                && !spans.any(|it| {
                    matches!(
                        it.effect,
                        Effect::OneWay
                            | Effect::Loss(_)
                            | Effect::Delay(_)
                            | Effect::FailingDisk(_)
                            | Effect::Outage
                            | Effect::Failover
                            | Effect::LostReplies(_)
                    )
                })
        };
        let mut refusals = self
            .notes(&[Op::Get, Op::Watch])
            .filter(|it| it.answer.error() == Some(ErrorKind::Unavailable));
        Some(format!("the worker was within reach, but {}", self.tell(refusals.find(is_owed)?)))
    }

    fn leaked(&self) -> Option<String> {
        let tells_nothing = |note: &&Note| match &note.answer {
            Answer::Failed(Failure::Refused(error)) => {
                error.kind == ErrorKind::TaskNotFound || error.kind.is_transient()
            }
            answer => matches!(answer, Answer::Failed(_) | Answer::Silence),
        };
        let note = self.notes(&[Op::Snoop]).find(|note| !tells_nothing(note))?;
        Some(format!("to another caller, {}", self.tell(note)))
    }

    /// Only a blocking send may take long, and a node that is paused.
    fn unanswered(&self) -> Option<String> {
        let was_paused = |note: &Note| {
            let changes = || self.history.changes_of(note.node);
            let before = changes().filter(|it| it.0 <= note.asked).last();
            let during = changes().filter(|it| (note.asked..=note.at).contains(&it.0));
            before.into_iter().chain(during).any(|it| it.1 == Change::Paused)
        };
        let mut silences = self.story.notes.iter().filter(|it| it.answer == Answer::Silence);
        let note = silences.find(|note| note.op != Op::BlockingSend && !was_paused(note))?;
        let node = &self.plan.hosts[note.node].name;
        Some(format!("{node} left a {:?} unanswered for {:.0?}", note.op, note.at - note.asked))
    }

    fn unfinished(&self) -> Option<String> {
        let nodes: BTreeSet<_> = self.notes(&[Op::Audit]).map(|note| note.node).collect();
        match self.last_word() {
            _ if self.is_orphan() => None,
            None if self.story.task.is_none()
                && self.story.is_unavailable()
                && self.history.may_lack_keepers(self.plan, self.order) =>
            {
                None
            }
            _ if self.story.task.is_none() => (Figure::of_task(self.story) == Figure::Unfinished)
                .then(|| "the task was neither taken nor refused".to_owned()),
            Some((status, _)) if status.state.is_terminal() => None,
            Some((status, _)) => Some(format!("at the end the task is still {status}")),
            None => {
                Some(format!("at the end the task was not served at {}", self.plan.names(&nodes)))
            }
        }
    }
}
