//! Groups a backend's reports into the batches that share a commit.

use std::pin::pin;

use futures::{FutureExt, Stream, StreamExt};
use tokio::task::yield_now;

use crate::backend::Report;

const MOST_REPORTS: usize = 256;
/// The report that passes it is the batch's last.
const MOST_BYTES: usize = 128 * 1024;

#[derive(Default)]
struct Batch {
    reports: Vec<Report>,
    bytes: usize,
}

impl Batch {
    fn push(&mut self, report: Report) {
        self.bytes += report.size();
        self.reports.push(report);
    }

    fn has_room(&self) -> bool {
        self.reports.len() < MOST_REPORTS && self.bytes < MOST_BYTES
    }

    /// Whether the agent has more to say, whatever the task makes of this.
    fn goes_on(&self) -> bool {
        match self.reports.last() {
            Some(Report::Chunk(_)) => true,
            Some(Report::Status(status)) => !status.state.ends_turn(),
            _ => false,
        }
    }
}

/// Hands all of `reports` to `commit`, in order and one batch at a time.
///
/// An HTTP body has only one frame ready at a time, so output and progress are read while the batch
/// before them commits. After any other report the backend waits, since the task may have ended with it.
pub(super) async fn commit_all<F: Future<Output = ()>>(
    reports: impl Stream<Item = Report>,
    commit: impl Fn(Vec<Report>) -> F,
) {
    let mut reports = pin!(reports.fuse());
    let mut batch = Batch::default();
    loop {
        if batch.reports.is_empty() {
            let Some(first) = reports.next().await else { return };
            batch.push(first);
        }
        while batch.has_room() {
            let mut next = reports.next().now_or_never();
            // A frame that has arrived needs a turn of its connection's task, which costs less than a commit.
            if next.is_none() && batch.goes_on() {
                yield_now().await;
                next = reports.next().now_or_never();
            }
            let Some(Some(report)) = next else { break };
            batch.push(report);
        }
        let mut reads_ahead = batch.goes_on();
        let mut committed = pin!(commit(std::mem::take(&mut batch).reports));
        loop {
            tokio::select! {
                biased;
                () = &mut committed => break,
                Some(report) = reports.next(), if reads_ahead => batch.push(report),
            }
            reads_ahead = batch.goes_on() && batch.has_room();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::time::Duration;

    use a2a_mesh_proto::a2a::{Artifact, Part, TaskState};
    use a2a_mesh_proto::event::Chunk;
    use tokio::time::sleep;

    use super::*;

    fn chunks(count: usize, bytes: usize) -> Vec<Report> {
        let artifact = |number: usize| Artifact {
            artifact_id: number.to_string(),
            parts: vec![Part::text(".".repeat(bytes))],
            ..Artifact::default()
        };
        (0..count)
            .map(|n| Report::Chunk(Chunk { artifact: artifact(n), ..Chunk::default() }))
            .collect()
    }

    /// The lengths of the batches, if a report comes each millisecond and a commit takes a second.
    async fn lengths(reports: Vec<Report>) -> Vec<usize> {
        let batches = RefCell::new(Vec::new());
        let trickle = futures::stream::iter(reports.clone())
            .then(|report| sleep(Duration::from_millis(1)).map(|()| report));
        commit_all(trickle, |batch| {
            batches.borrow_mut().push(batch);
            sleep(Duration::from_secs(1))
        })
        .await;
        assert_eq!(batches.borrow().concat(), reports);
        batches.borrow().iter().map(Vec::len).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn output_that_comes_during_a_commit_shares_the_next() {
        assert_eq!(lengths(chunks(600, 100)).await, [1, 256, 256, 87]);
    }

    #[tokio::test(start_paused = true)]
    async fn large_output_is_held_back() {
        assert_eq!(lengths(chunks(6, MOST_BYTES / 2)).await, [1, 2, 2, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_is_read_ahead_of_a_status_that_ends_the_turn() {
        let around = |state| [chunks(3, 1), vec![Report::state(state)], chunks(3, 1)].concat();
        assert_eq!(lengths(around(TaskState::AuthRequired)).await, [1, 3, 1, 2]);
        assert_eq!(lengths(around(TaskState::Working)).await, [1, 6]);
    }
}
