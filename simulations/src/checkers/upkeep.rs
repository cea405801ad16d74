//! What goes on beside a task's turns: pushes, lists, the purge and revocations.

use std::collections::BTreeMap;
use std::time::Duration;

use a2a_mesh_proto::ErrorKind;

use super::Case;
use crate::agents::FORGED;
use crate::history::{Answer, History, Listing};
use crate::lists::WHOLE_NODE;
use crate::plan::Plan;
use crate::testbed::Failure;

impl Case<'_> {
    /// A webhook hears of the task's end, and of no other end.
    pub(super) fn unpushed(&self) -> Option<String> {
        let (status, _) = self.last_word().filter(|(status, _)| status.state.is_terminal())?;
        let pushed = self.story.pushed.as_ref()?;
        let mut ends = pushed.iter().filter(|state| state.is_terminal()).peekable();
        let is_right = ends.peek().is_some() && ends.all(|state| *state == status.state);
        (!is_right).then(|| format!("the task is {status}, but its webhook heard {pushed:?}"))
    }

    /// A list has each task once that was acknowledged before it. A node that lacks some says so.
    pub(super) fn unlisted(&self) -> Option<String> {
        self.last_word()?;
        let (id, home) = self.story.task.as_ref()?;
        let acknowledged = self.own_notes().find(|note| note.answer.status().is_some())?.at;
        let has_lost_disk = |node| self.history.has_lost_disk(node, Duration::ZERO);
        // Other nodes may have yet to hear of a home with a new key.
        let is_new = has_lost_disk(*home) || self.plan.joins_late(*home);
        let is_owed = |it: &&Listing| {
            it.owner == self.order.owner
                && [WHOLE_NODE, &self.story.target].contains(&&*it.target)
                && it.asked.is_none_or(|asked| acknowledged < asked && !is_new)
        };
        let mut cores = self.plan.cores();
        let has_lost_a_home = cores.any(has_lost_disk);
        self.history.listings.iter().filter(is_owed).find_map(
            |Listing { node, target, ids, .. }| {
                let node = &self.plan.hosts[*node].name;
                let times = match ids {
                    Ok(ids) => ids.iter().filter(|it| *it == id).count(),
                    Err(Failure::Refused(it))
                        if it.kind == ErrorKind::Unavailable && has_lost_a_home =>
                    {
                        return None;
                    }
                    // The only nodes with the agent may have been revoked.
                    Err(_) if target != WHOLE_NODE && !self.history.revocations.is_empty() => {
                        return None;
                    }
                    Err(failure) => {
                        let answer = Answer::Failed(failure.clone());
                        return Some(format!("{node} gave no list for {target}: {answer}"));
                    }
                };
                (times != 1)
                    .then(|| format!("the list for {target} at {node} has the task {times} times"))
            },
        )
    }

    pub(super) fn unpurged(&self) -> Option<String> {
        self.last_word().filter(|(status, _)| status.state.is_terminal())?;
        let note = self.story.after_ttl.as_ref()?;
        let is_gone = note.answer.error() == Some(ErrorKind::TaskNotFound);
        (!is_gone).then(|| format!("long after tasks.ttl, {}", self.tell(note)))
    }

    pub(super) fn forged(&self) -> Option<String> {
        let mut notes = self.story.notes.iter();
        let note = notes.find(|note| note.answer.output().iter().any(|text| text == FORGED))?;
        Some(format!("a node that never had the task was believed: {}", self.tell(note)))
    }

    /// Other nodes need time to hear of a revocation. The node that made it has no such excuse.
    pub(super) fn run_by_revoked(&self) -> Option<String> {
        let (_, home) = self.story.task.as_ref()?;
        let known = self.history.revocations.iter().filter(|it| {
            it.by == *home && it.at < self.order.at && !self.history.has_lost_disk(*home, it.at)
        });
        let node =
            known.map(|it| it.node).find(|node| self.runs.iter().any(|run| run.node == *node))?;
        Some(format!("{} ran it after its home had revoked that node", self.plan.hosts[node].name))
    }
}

pub(super) fn listed_to_stranger(plan: &Plan, history: &History) -> Option<(usize, String)> {
    let tasks = history.tasks.iter().enumerate();
    let orders: BTreeMap<_, _> =
        tasks.filter_map(|(order, story)| Some((&story.task.as_ref()?.0, order))).collect();
    history.listings.iter().find_map(|Listing { owner, ids, .. }| {
        let mut listed = ids.iter().flatten().filter_map(|id| orders.get(id));
        let order = listed.find(|order| plan.orders[**order].owner != *owner)?;
        Some((*order, format!("the task is in the list of {owner}, who does not own it")))
    })
}
