//! The one thread that writes. Writes that come close together share a commit.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use a2a_mesh_actors::store::StoreError;
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use super::{failure, space};

/// The most writes that wait, and the most that share a commit.
const QUEUE: usize = 1024;

/// A commit costs the CPU of several tasks, however little is in it. So once writes come side by
/// side, a commit waits for as long as each step brings more, up to a limit. A lone write waits only
/// if the commit before it was shared.
const GATHER_STEP: Duration = Duration::from_micros(400);
const GATHER_LIMIT: Duration = Duration::from_millis(5);
/// Enough for the index of a million tasks' keys, which is the only one that is written at random.
const CACHE_KIB: i64 = 24 * 1024;
/// More than an ordinary send writes.
const PROBE_BYTES: u32 = 64 * 1024;

type Change = Box<dyn Fn(&Connection) -> rusqlite::Result<usize> + Send>;
type Read = Box<dyn FnOnce(&Connection) + Send>;

struct Write {
    change: Change,
    done: oneshot::Sender<Result<usize, StoreError>>,
}

enum Job {
    Read(Read),
    /// It has the connection to itself, outside any transaction.
    Alone(Read),
    Write(Write),
}

pub(super) struct Writer {
    jobs: mpsc::Sender<Job>,
    is_failing: Arc<AtomicBool>,
}

impl Writer {
    pub(super) fn start(connection: Connection) -> Result<Self, StoreError> {
        connection.pragma_update(None, "cache_size", -CACHE_KIB).map_err(failure)?;
        let (sender, jobs) = mpsc::channel(QUEUE);
        let is_failing = Arc::<AtomicBool>::default();
        let shared = is_failing.clone();
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || serve(connection, jobs, &shared))
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(Self { jobs: sender, is_failing })
    }

    pub(super) fn is_failing(&self) -> bool {
        self.is_failing.load(Relaxed)
    }

    pub(super) fn is_dead(&self) -> bool {
        self.jobs.is_closed()
    }

    /// Only this ends [`Self::is_failing`]: a smaller write may fit where no task does.
    pub(super) async fn probe(&self) {
        let write = |sql: &Connection| {
            sql.execute(
                "INSERT OR REPLACE INTO probe (rowid, filler) VALUES (1, randomblob(?))",
                [PROBE_BYTES],
            )
        };
        // The log gives its room back.
        let _ = self.alone(space::checkpoint).await;
        if self.write(write).await.is_ok()
            && self.write(|sql| sql.execute("DELETE FROM probe", [])).await.is_ok()
            && self.is_failing.swap(false, Relaxed)
        {
            tracing::info!("the store can write again");
        }
    }

    /// Runs `work` between two commits.
    pub(super) async fn alone<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (done, result) = oneshot::channel();
        let _ = self.jobs.send(Job::Alone(Box::new(|sql| _ = done.send(work(sql))))).await;
        result.await.map_err(stopped)?.map_err(failure)
    }

    /// Returns the count that `change` gave, once it is synced. It may be run more than once.
    pub(super) async fn write(
        &self,
        change: impl Fn(&Connection) -> rusqlite::Result<usize> + Send + 'static,
    ) -> Result<usize, StoreError> {
        let (done, result) = oneshot::channel();
        let _ = self.jobs.send(Job::Write(Write { change: Box::new(change), done })).await;
        result.await.map_err(stopped)?
    }

    /// For a query so small that handing it to a reader would cost more. It sees synced data only.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (done, result) = oneshot::channel();
        let _ = self.jobs.send(Job::Read(Box::new(|sql| _ = done.send(query(sql))))).await;
        result.await.map_err(stopped)?.map_err(failure)
    }
}

fn stopped(_: oneshot::error::RecvError) -> StoreError {
    StoreError::Failed("the writer has stopped".into())
}

/// Waits for a job, and answers reads as they come. Returns the writes, or nothing at the end.
fn gather(
    connection: &Connection,
    jobs: &mut mpsc::Receiver<Job>,
    mut is_busy: bool,
) -> Option<Vec<Write>> {
    let mut first = Some(jobs.blocking_recv()?);
    let mut writes = Vec::new();
    let began = Instant::now();
    loop {
        let mut reads = Vec::new();
        let before = writes.len();
        let waiting = first.take().into_iter().chain(std::iter::from_fn(|| jobs.try_recv().ok()));
        for job in waiting.take(QUEUE - before) {
            match job {
                Job::Read(read) => reads.push(read),
                Job::Alone(work) => work(connection),
                Job::Write(write) => writes.push(write),
            }
        }
        let has_news = writes.len() > before || !reads.is_empty();
        if !reads.is_empty() {
            // It only spares each read its own lock, so they go ahead without it too.
            let _snapshot = connection.unchecked_transaction();
            reads.into_iter().for_each(|read| read(connection));
        }
        is_busy |= writes.len() > 1;
        if !is_busy || !has_news || began.elapsed() >= GATHER_LIMIT {
            return Some(writes);
        }
        std::thread::sleep(GATHER_STEP);
    }
}

fn serve(mut connection: Connection, mut jobs: mpsc::Receiver<Job>, is_failing: &AtomicBool) {
    let mut is_busy = false;
    while let Some(batch) = gather(&connection, &mut jobs, is_busy) {
        if batch.is_empty() {
            continue;
        }
        is_busy = batch.len() > 1;
        let results: Vec<_> = match commit(&mut connection, &batch) {
            Ok(counts) => counts.into_iter().map(Ok).collect(),
            Err(error) if batch.len() == 1 => vec![Err(error)],
            // One write that does not fit must not fail those that do.
            Err(_) => {
                batch.chunks(1).map(|job| commit(&mut connection, job).map(|it| it[0])).collect()
            }
        };
        let error = results.iter().find_map(|result| result.as_ref().err());
        if let Some(error) = error {
            metrics::counter!("a2a_mesh_store_failures_total").increment(1);
            if !is_failing.swap(true, Relaxed) {
                tracing::error!(%error, "the store cannot write; new tasks are refused until it can");
            }
        }
        for (job, result) in batch.into_iter().zip(results) {
            let _ = job.done.send(result);
        }
    }
}

fn commit(connection: &mut Connection, jobs: &[Write]) -> Result<Vec<usize>, StoreError> {
    let began = Instant::now();
    let transaction = connection.transaction().map_err(failure)?;
    let before = space::size(&transaction).map_err(failure)?;
    let counts = jobs.iter().map(|job| (job.change)(&transaction)).collect::<Result<_, _>>();
    let counts = counts.map_err(failure)?;
    if !space::can_grow(&transaction, before, space::size(&transaction).map_err(failure)?) {
        return Err(StoreError::Full);
    }
    transaction.commit().map_err(failure)?;
    metrics::histogram!("a2a_mesh_store_commit_seconds").record(began.elapsed());
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_writer_that_has_panicked_is_dead_and_fails_every_write() {
        let writer = Writer::start(Connection::open_in_memory().unwrap()).unwrap();
        assert!(writer.write(|_| Ok(1)).await.is_ok() && !writer.is_dead());
        assert!(writer.write(|_| panic!("planted")).await.is_err());
        assert!(writer.write(|_| Ok(1)).await.is_err());
        assert!(writer.is_dead());
    }
}
