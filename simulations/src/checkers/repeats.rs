//! Nothing runs twice, a true repeat gets its task, and a key serves for one message only.

use a2a_mesh_proto::ErrorKind;

use super::Case;
use crate::history::{Answer, Op};

impl Case<'_> {
    /// An invited node alone holds its callers' keys, and they go with its disk.
    pub(super) fn is_key_kept(&self) -> bool {
        let has_lost_it = |node: &usize| {
            self.plan.hosts[*node].zone.invited && self.history.has_lost_disk(*node, self.order.at)
        };
        !self.order.through.iter().any(has_lost_it)
    }

    /// Runs are counted by the message, and so by its key, whichever task they were of. Each attempt
    /// at an idempotent first turn may run.
    pub(super) fn repeated_turn(&self) -> Option<String> {
        let attempts = self.plan.scenario.settings.retry.max_attempts as usize;
        let count = |turn| self.runs.iter().filter(|run| run.turn == turn).count();
        let limits = [(1, if self.is_idempotent() { attempts } else { 1 }), (2, 1)];
        let (turn, _) = limits.into_iter().find(|(turn, limit)| count(*turn) > *limit)?;
        (self.is_key_kept() && (self.order.has_key || !self.is_orphan()))
            .then(|| format!("turn {turn} ran {} times", count(turn)))
    }

    pub(super) fn second_task(&self) -> Option<String> {
        let (first, _) = self.story.task.as_ref().filter(|_| self.is_key_kept())?;
        let is_other = |answer: &Answer| matches!(answer, Answer::Task { id, .. } if id != first);
        let note = self.notes(&[Op::Repeat]).find(|note| is_other(&note.answer))?;
        Some(format!("its key was that of {first}, but {}", self.tell(note)))
    }

    /// An answer that has run is known for a repeat from then on.
    pub(super) fn refused_repeat(&self) -> Option<String> {
        let is_answered = self.runs.iter().any(|run| run.turn == 2) && !self.has_unknown_outcome();
        let ops: &[Op] = if is_answered { &[Op::Repeat, Op::Reply] } else { &[Op::Repeat] };
        let is_final = |kind: ErrorKind| !kind.is_transient() || kind == ErrorKind::Overloaded;
        let note = self.notes(ops).find(|note| note.answer.error().is_some_and(is_final))?;
        self.is_key_kept().then(|| format!("to a repeat, {}", self.tell(note)))
    }

    pub(super) fn accepted_reuse(&self) -> Option<String> {
        let note = self.notes(&[Op::Reuse]).find(|note| note.answer.status().is_some())?;
        self.is_key_kept().then(|| format!("to another message with its key, {}", self.tell(note)))
    }
}
