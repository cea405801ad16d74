//! A task tells the truth, and its terminal state never changes.

use a2a_mesh_proto::a2a::TaskState;
use a2a_mesh_proto::event::Cause;

use super::Case;
use crate::agents::Run;
use crate::history::{Answer, Note, Status};

impl Case<'_> {
    /// Every ending that anyone was shown is the same, unless the home has given up on its worker.
    pub(super) fn changed_end(&self) -> Option<String> {
        let has_ended =
            |note: &&Note| note.answer.status().is_some_and(|it| it.state.is_terminal());
        let ends = || self.own_notes().filter(has_ended);
        let is_known = |note: &&Note| !note.answer.status().is_some_and(Status::is_unknown_outcome);
        let is_homes = |note: &&Note| self.is_at_home(note) && !self.is_orphan();
        let known = Vec::from_iter(ends().filter(is_known));
        let homes = Vec::from_iter(ends().filter(is_homes));
        // An ending that the home knows is also the worker's.
        let is_settled = homes.iter().any(is_known);
        let all = Vec::from_iter(ends().filter(|_| is_settled));
        if let Some((first, other)) = [known, homes, all].iter().find_map(|it| differing(it)) {
            return Some(format!("{}, and {}", self.tell(first), self.tell(other)));
        }
        // A home that has given up cannot tell its worker, which may go on.
        let first = ends().next()?;
        let is_undone = |note: &&Note| {
            let is_open =
                matches!(&note.answer, Answer::Task { status, .. } if !status.state.is_terminal());
            is_open && note.asked > first.at && (is_known(&first) || is_homes(note))
        };
        Some(format!("{}, and {}", self.tell(first), self.tell(self.own_notes().find(is_undone)?)))
    }

    /// Whether what the agents did bears out the way in which the task ended.
    pub(super) fn false_end(&self) -> Option<String> {
        let (status, output) = self.last_word()?;
        let any_run = |verdict| self.runs.iter().any(|run| run.verdict == verdict);
        let problem = match (status.state, status.cause) {
            (TaskState::Completed, _) if !any_run(TaskState::Completed) => "no agent completed it",
            (TaskState::Completed, _) if !self.is_whole(output) => {
                "its output is not what its agent wrote"
            }
            (TaskState::Canceled, _) if self.order.cancel_after.is_none() => "nobody canceled it",
            (TaskState::Failed | TaskState::Rejected, _) if status.text.is_empty() => {
                "it gives no reason"
            }
            (TaskState::Failed, None) if !any_run(TaskState::Failed) => "no agent failed it",
            (_, Some(Cause::NotSent | Cause::Refused)) if self.has_run_in_full() => {
                "an agent was given it"
            }
            (_, Some(Cause::Deadline)) if self.ended_early() => "its deadline had not come",
            _ => return None,
        };
        Some(format!("the task is {status}, but {problem}"))
    }

    /// All of one run for each turn, the last of which completed.
    fn is_whole(&self, output: &[String]) -> bool {
        let all = |run: &Run| run.output(run.ends);
        self.runs.iter().filter(|run| run.verdict == TaskState::Completed).any(|last| {
            let Some(before) = output.strip_suffix(&all(last)[..]) else { return false };
            match last.turn {
                1 => before.is_empty(),
                _ => self.runs.iter().any(|first| first.turn == 1 && all(first) == before),
            }
        })
    }

    /// An idempotent turn may be refused at one attempt and have run at another.
    fn has_run_in_full(&self) -> bool {
        let last_turn = if self.order.has_question { 2 } else { 1 };
        self.runs.iter().any(|run| run.turn == last_turn) && !self.is_idempotent()
    }

    fn ended_early(&self) -> bool {
        let tasks = &self.plan.scenario.settings.tasks;
        let deadlines = self.plan.scenario.agents.keys().map(|agent| self.plan.deadline(agent));
        // A deadline travels in whole milliseconds.
        let soonest = self.order.at + deadlines.fold(tasks.input_wait, Ord::min).mul_f64(0.99);
        self.story.end().is_some_and(|(at, it)| at < soonest && it.cause == Some(Cause::Deadline))
    }
}

/// Two of `ends` that differ in their status or, if both show the whole task, in its output.
fn differing<'a>(ends: &[&'a Note]) -> Option<(&'a Note, &'a Note)> {
    let is_whole = |note: &Note| matches!(note.answer, Answer::Task { .. });
    let first = *ends.iter().find(|note| is_whole(note)).or(ends.first())?;
    let differs = |note: &&&Note| {
        note.answer.status() != first.answer.status()
            || (is_whole(note) && note.answer.output() != first.answer.output())
    };
    Some((first, ends.iter().find(differs)?))
}
