//! The one task that writes. Writes that come close together share a commit.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::clock;
use a2a_mesh_actors::store::StoreError;
use a2a_mesh_proto::NodeId;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_postgres::Row;

use super::changes::{self, Change};
use super::params::call;
use super::pool::{Failure, Pool};
use super::rows::at;

/// The most writes that wait, and the most that share a commit.
const QUEUE: usize = 1024;
/// A batch takes no further write once it is this large.
pub(super) const BATCH_BYTES: usize = 4 << 20;
/// A commit costs the server the CPU of many writes. So once writes come side by side, a commit waits
/// for as long as each step brings more, up to a limit. A step lasts until the timer's next tick.
const GATHER_STEP: Duration = Duration::from_micros(1);
const GATHER_LIMIT: Duration = Duration::from_millis(5);

type Outcome = Result<(), StoreError>;
type Job = (Change, oneshot::Sender<Outcome>);

pub(super) struct Writer(mpsc::Sender<Job>);

impl Writer {
    pub(super) fn start(node: NodeId, pool: Pool, push_due: Arc<Notify>) -> Self {
        let (sender, jobs) = mpsc::channel(QUEUE);
        tokio::spawn(Committer { node, pool, push_due }.serve(jobs));
        Self(sender)
    }

    pub(super) fn is_dead(&self) -> bool {
        self.0.is_closed()
    }

    pub(super) async fn write(&self, change: Change) -> Outcome {
        let (done, outcome) = oneshot::channel();
        let _ = self.0.send((change, done)).await;
        outcome.await.map_err(|_| StoreError::Failed("the writer has stopped".into()))?
    }
}

struct Committer {
    node: NodeId,
    pool: Pool,
    push_due: Arc<Notify>,
}

impl Committer {
    async fn serve(self, mut jobs: mpsc::Receiver<Job>) {
        let mut waiting = VecDeque::new();
        let mut is_busy = false;
        while gather(&mut jobs, &mut waiting, is_busy).await.is_some() {
            let batch = next_batch(&mut waiting);
            is_busy = batch.len() > 1;
            let changes = Vec::from_iter(batch.iter().map(|(change, _)| change));
            let outcomes = match self.commit(&changes).await {
                Ok(outcomes) => outcomes,
                // One write that the server refuses must not fail the others.
                Err(Failure::Refused(_)) if is_busy => {
                    let mut outcomes = Vec::new();
                    for alone in changes.chunks(1) {
                        outcomes.extend(
                            self.commit(alone).await.unwrap_or_else(|it| vec![Err(self.error(it))]),
                        );
                    }
                    outcomes
                }
                Err(failure) => vec![Err(self.error(failure)); batch.len()],
            };
            batch.into_iter().zip(outcomes).for_each(|((_, done), outcome)| _ = done.send(outcome));
        }
    }

    /// A commit whose connection breaks is made once more, which the store knows for a repeat.
    async fn commit(&self, changes: &[&Change]) -> Result<Vec<Outcome>, Failure> {
        let began = Instant::now();
        let columns = changes::of_batch(&self.node, clock::now(), changes);
        let (sql, params) = (call("commit", columns.len()), changes::as_params(&columns));
        let bytes = changes.iter().map(|it| it.bytes()).sum();
        let rows = match self.pool.unless_failing(&sql, &params, bytes).await {
            Err(Failure::Broken(why)) => self
                .pool
                .unless_failing(&sql, &params, bytes)
                .await
                .map_err(|_| Failure::Broken(why))?,
            rows => rows?,
        };
        self.pool.health.note_write(false);
        metrics::histogram!("a2a_mesh_store_commit_seconds").record(began.elapsed());
        let (outcomes, has_due) =
            verdicts(&rows, changes).map_err(|it| Failure::Silent(it.to_string()))?;
        if has_due {
            self.push_due.notify_one();
        }
        Ok(outcomes)
    }

    fn error(&self, failure: Failure) -> StoreError {
        match &failure {
            Failure::Refused(error) => {
                metrics::counter!("a2a_mesh_store_failures_total").increment(1);
                tracing::error!(error, "the database has refused a write");
                self.pool.health.note_write(true);
                return StoreError::Failed("its database has refused the write".into());
            }
            _ if self.pool.health.problem().is_some() => {}
            failure => self.pool.health.fail(failure.why()),
        }
        match failure {
            Failure::Broken(why) | Failure::Silent(why) => StoreError::InDoubt(why),
            failure => failure.into(),
        }
    }
}

/// What `commit` has said of each of `changes`, and whether a push has become due.
pub(super) fn verdicts(
    rows: &[Row],
    changes: &[&Change],
) -> Result<(Vec<Outcome>, bool), StoreError> {
    let row = rows.first().ok_or_else(|| StoreError::Failed("a commit gave no answer".into()))?;
    let (stale, key_taken): (Vec<&str>, Vec<&str>) = (at(row, 0)?, at(row, 1)?);
    let outcome = |change: &&Change| match &&*change.id {
        id if stale.contains(id) => Err(StoreError::Stale),
        id if key_taken.contains(id) => Err(StoreError::KeyTaken),
        _ => Ok(()),
    };
    Ok((changes.iter().map(outcome).collect(), at(row, 2)?))
}

/// Returns once there is something to write, or nothing at the end.
async fn gather(
    jobs: &mut mpsc::Receiver<Job>,
    waiting: &mut VecDeque<Job>,
    is_busy: bool,
) -> Option<()> {
    let mut before = waiting.len();
    if waiting.is_empty() {
        waiting.push_back(jobs.recv().await?);
    }
    let began = Instant::now();
    loop {
        let room = QUEUE.saturating_sub(waiting.len());
        waiting.extend(std::iter::from_fn(|| jobs.try_recv().ok()).take(room));
        let has_news = std::mem::replace(&mut before, waiting.len()) < waiting.len();
        if !(is_busy || waiting.len() > 1) || !has_news || began.elapsed() >= GATHER_LIMIT {
            return Some(());
        }
        sleep(GATHER_STEP).await;
    }
}

/// It has at most one write of each task.
fn next_batch(waiting: &mut VecDeque<Job>) -> Vec<Job> {
    let mut ids = BTreeSet::new();
    let mut bytes = 0;
    let fits = |(change, _): &&Job| {
        let has_room = bytes < BATCH_BYTES;
        bytes += change.bytes();
        has_room && ids.insert(change.id.clone())
    };
    let count = waiting.iter().take_while(fits).count();
    waiting.drain(..count).collect()
}
