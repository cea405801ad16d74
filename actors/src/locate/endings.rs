//! Keeps a home from showing a task as unfinished after its worker has shown the end.
//!
//! A node that gets the end from the worker, since the home is out of reach, first tells the
//! keepers. The home asks them before it shows a task that a worker has.

use std::sync::Arc;

use a2a_mesh_proto::{Error, ErrorKind, NodeId, TaskId};
use tokio::time::timeout;

use super::ring::KEEPERS;
use super::{ASK_WAIT, Locator};
use crate::planted::Bug;
use crate::store::{Content, Entry, Subject};

impl Locator {
    /// Returns once the end may be shown.
    pub(crate) async fn note_ending(
        self: &Arc<Self>,
        task: &TaskId,
        worker: NodeId,
    ) -> Result<(), Error> {
        let subject = Subject::ending(task);
        let entry = Entry {
            subject,
            task: task.clone(),
            agent: String::new(),
            worker: Some(worker),
            version: 1,
            content: Content::default(),
        };
        let keepers = self.ring().keepers(subject);
        if keepers.contains(&self.node) && self.store.entries(subject).await?.is_empty() {
            self.store.add_entries(vec![entry.clone()]).await?;
        }
        // Of two core nodes the other is the home, which asks this one.
        let is_sent =
            async || timeout(ASK_WAIT, self.send(vec![entry])).await.is_ok_and(|it| !it.is_empty());
        if keepers.len() < KEEPERS || is_sent().await {
            return Ok(());
        }
        Err(ErrorKind::Unavailable.because(format_args!(
            "the home of task {task} is out of reach, and so are too many other core nodes; try again"
        )))
    }

    /// Whether the worker of this node's task may have shown its end. With fewer than three core
    /// nodes, one that is silent is taken to know of none.
    pub(crate) async fn may_have_ended(self: &Arc<Self>, task: &TaskId) -> bool {
        if self.ring().is_alone() || Bug::ForgetEnding.is_planted() {
            return false;
        }
        let tally = self.look_up(Subject::ending(task)).await;
        !tally.entries.is_empty() || (!tally.is_complete() && tally.keepers().len() == KEEPERS)
    }
}
