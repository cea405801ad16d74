//! The one thread that writes. Whatever queued up during a sync shares the next one.

use std::time::Instant;

use a2a_mesh_actors::store::StoreError;
use rusqlite::Connection;
use tokio::sync::{mpsc, oneshot};

use super::failure;

/// The most writes that wait, and the most that share a commit.
const QUEUE: usize = 1024;

type Change = Box<dyn Fn(&Connection) -> rusqlite::Result<usize> + Send>;

struct Job {
    change: Change,
    done: oneshot::Sender<Result<usize, StoreError>>,
}

pub(super) struct Writer(mpsc::Sender<Job>);

impl Writer {
    pub(super) fn start(connection: Connection) -> std::io::Result<Self> {
        let (sender, jobs) = mpsc::channel(QUEUE);
        std::thread::Builder::new().name("store".into()).spawn(|| serve(connection, jobs))?;
        Ok(Self(sender))
    }

    /// Returns the count that `change` gave, once it is synced. It may be run more than once.
    pub(super) async fn write(
        &self,
        change: impl Fn(&Connection) -> rusqlite::Result<usize> + Send + 'static,
    ) -> Result<usize, StoreError> {
        let (done, result) = oneshot::channel();
        let _ = self.0.send(Job { change: Box::new(change), done }).await;
        result.await.unwrap_or_else(|_| Err(StoreError::Failed("the writer has stopped".into())))
    }
}

fn serve(mut connection: Connection, mut jobs: mpsc::Receiver<Job>) {
    let (mut batch, mut is_failing) = (Vec::new(), false);
    while jobs.blocking_recv_many(&mut batch, QUEUE) > 0 {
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
            if !is_failing {
                tracing::error!(%error, "the store cannot write; new tasks are refused until it can");
            }
        }
        is_failing = error.is_some();
        for (job, result) in batch.drain(..).zip(results) {
            let _ = job.done.send(result);
        }
    }
}

fn commit(connection: &mut Connection, jobs: &[Job]) -> Result<Vec<usize>, StoreError> {
    let began = Instant::now();
    let transaction = connection.transaction().map_err(failure)?;
    let counts = jobs.iter().map(|job| (job.change)(&transaction)).collect::<Result<_, _>>();
    let counts = counts.map_err(failure)?;
    transaction.commit().map_err(failure)?;
    metrics::histogram!("a2a_mesh_store_commit_seconds").record(began.elapsed());
    Ok(counts)
}
