//! Streams have no gap and no repeat, and an event is the same wherever it is read.

use a2a_mesh_proto::event::{Cause, EventId};

use super::Case;
use crate::history::{Answer, Note, Op};

/// What a caller reads over all of its connections, and what the home has in the end.
const LIVE: &[Op] = &[Op::Send, Op::Subscribe];
const LOG: &[Op] = &[Op::Replay];

impl Case<'_> {
    pub(super) fn gap_or_repeat(&self) -> Option<String> {
        [LIVE, LOG].into_iter().find_map(|ops| {
            let mut last = EventId::default();
            self.notes(ops).find_map(|note| {
                if let Answer::Task { cursor: Some(cursor), .. } = note.answer {
                    last = cursor;
                }
                let before = last;
                let id = note.answer.event()?;
                last = id;
                let is_next = id.sequence == before.sequence + 1
                    && (id.epoch >= before.epoch || (ops == LIVE && self.has_unknown_outcome()));
                (!is_next).then(|| format!("after event {before}, {}", self.tell(note)))
            })
        })
    }

    pub(super) fn foreign_event(&self) -> Option<String> {
        self.last_word().filter(|(status, _)| status.state.is_terminal())?;
        let is_binding = |note: &&Note| self.is_at_home(note) || !self.has_unknown_outcome();
        let is_logged = |note: &Note| self.notes(LOG).any(|it| it.answer == note.answer);
        let events = self.notes(LIVE).filter(|note| note.answer.event().is_some());
        let note = events.filter(is_binding).find(|note| !is_logged(note))?;
        Some(format!("{}, which is not in the home's log", self.tell(note)))
    }

    /// The log must add up to the task, and output may be voided only in a new epoch.
    pub(super) fn wrong_sum(&self) -> Option<String> {
        let (status, output) = self.last_word().filter(|(status, _)| status.state.is_terminal())?;
        let mut sum = Vec::new();
        let mut written_in = 0;
        let mut last = None;
        for note in self.notes(LOG) {
            match &note.answer {
                Answer::Chunk(id, texts) if texts.iter().all(|text| !text.is_empty()) => {
                    sum.extend_from_slice(texts);
                    written_in = id.epoch;
                }
                Answer::Status(id, it) if it.cause == Some(Cause::Retried) && !sum.is_empty() => {
                    if id.epoch == written_in {
                        return Some(format!(
                            "output was voided in its own epoch: {}",
                            self.tell(note)
                        ));
                    }
                    sum.clear();
                }
                answer => last = answer.status().or(last),
            }
        }
        ((last, &sum[..]) != (Some(status), output))
            .then(|| format!("the task is {status} with {output:?}, but its log comes to {sum:?}"))
    }
}
