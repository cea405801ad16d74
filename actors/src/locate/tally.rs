//! What a subject's keepers have said so far, and whether that is enough. It does no I/O.

use a2a_mesh_proto::wire::KeepReply;
use a2a_mesh_proto::{NodeId, TaskId};

use crate::store::Entry;

#[derive(Debug)]
pub(super) struct Tally {
    keepers: Vec<NodeId>,
    /// Tasks whose entries do not count: the asker's own, and those that are known to be void.
    ignored: Vec<TaskId>,
    /// The keepers whose word counts.
    sure: Vec<NodeId>,
    /// How many of those have no entry that counts.
    clear: usize,
    /// Those that have answered and do not count yet: they are copying, or see other keepers.
    pub(super) unsure: Vec<NodeId>,
    /// Of all that have answered, each once.
    pub(super) entries: Vec<Entry>,
}

impl Tally {
    pub(super) fn new(keepers: Vec<NodeId>, ignored: Vec<TaskId>) -> Self {
        Self {
            keepers,
            ignored,
            sure: Vec::new(),
            clear: 0,
            unsure: Vec::new(),
            entries: Vec::new(),
        }
    }

    pub(super) fn keepers(&self) -> &[NodeId] {
        &self.keepers
    }

    /// Silence counts for nothing.
    pub(super) fn add(&mut self, node: NodeId, reply: Option<KeepReply>) {
        let Some(KeepReply { entries, sure, .. }) = reply else { return };
        let mut entries = Vec::from_iter(entries.into_iter().filter_map(Entry::from_wire));
        entries.retain(|it| !self.ignored.contains(&it.task));
        self.sure.extend(sure.then_some(node));
        self.clear += usize::from(sure && entries.is_empty());
        self.unsure.extend((!sure).then_some(node));
        entries.retain(|it| !self.entries.contains(it));
        self.entries.extend(entries);
    }

    /// Whether every entry that counts is among [`Self::entries`].
    pub(super) fn is_complete(&self) -> bool {
        self.sure.len() >= majority(&self.keepers)
    }

    /// Whether no other task's entry counts. A claim that was sent along then has its majority.
    pub(super) fn is_clear(&self) -> bool {
        self.clear >= majority(&self.keepers)
    }

    pub(super) fn silent(&self) -> impl Iterator<Item = NodeId> {
        self.keepers
            .iter()
            .copied()
            .filter(|it| !self.sure.contains(it) && !self.unsure.contains(it))
    }
}

pub(super) fn majority(keepers: &[NodeId]) -> usize {
    keepers.len() / 2 + 1
}

#[cfg(test)]
mod tests {
    use a2a_mesh_proto::wire;

    use super::*;

    /// Each reply is the tasks that a keeper has, after a `?` if it is not sure. `-` is silence.
    fn tally(replies: &[&str]) -> Tally {
        let keepers = Vec::from_iter((0..replies.len() as u8).map(|it| NodeId([it; 32])));
        let mut tally = Tally::new(keepers.clone(), vec!["mine".into()]);
        for (node, reply) in keepers.into_iter().zip(replies) {
            let entry = |task: &str| wire::Entry {
                subject: vec![0; 16].into(),
                task_id: task.into(),
                ..wire::Entry::default()
            };
            let entries = reply.trim_start_matches('?').split_whitespace().map(entry).collect();
            let answer = KeepReply { entries, agrees: true, sure: !reply.starts_with('?') };
            tally.add(node, (*reply != "-").then_some(answer));
        }
        tally
    }

    #[test]
    fn only_a_majority_of_sure_keepers_says_no() {
        for (replies, expected) in [
            (&["mine", "mine", "-"][..], (true, true)),
            (&["mine", "mine", "other"], (true, true)),
            (&["mine", "other", "-"], (true, false)),
            (&["mine", "-", "-"], (false, false)),
            (&["mine", "?mine", "-"], (false, false)),
            (&["mine", "-"], (false, false)),
            (&[""], (true, true)),
        ] {
            let tally = tally(replies);
            assert_eq!((tally.is_complete(), tally.is_clear()), expected, "{replies:?}");
        }
    }

    #[test]
    fn a_keeper_that_is_not_sure_is_still_believed_about_what_it_has() {
        let tally = tally(&["?other", "other", "-"]);
        assert_eq!((tally.entries.len(), &tally.unsure[..]), (1, &[NodeId([0; 32])][..]));
        assert_eq!(Vec::from_iter(tally.silent()), [NodeId([2; 32])]);
    }
}
