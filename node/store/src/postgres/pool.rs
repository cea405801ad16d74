//! Runs statements on pooled connections, and keeps track of whether the database can be used.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::store::StoreError;
use deadpool::managed::{self, Manager, Metrics, Object, PoolError, RecycleError, RecycleResult};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::Row;
use tokio_postgres::error::{Severity, SqlState};

use super::connection::{ConnectError, Connection, Connector, describe};
use super::params::{Params, typed};
use crate::PoolGauges;

/// For a statement that moves little data.
pub(super) const STATEMENT_WAIT: Duration = Duration::from_secs(10);
/// What a slow link carries, by which a large statement gets longer.
const BYTES_PER_SECOND: usize = 2 << 20;
const MANY_REFUSALS: u32 = 3;

/// While the database is failing, calls are refused at once. A renewal of the lease ends that.
#[derive(Default)]
pub(super) struct Health {
    state: Mutex<(Option<String>, Option<Instant>)>,
    has_failed: Notify,
    /// How many writes in a row the database has refused, and when the last.
    refusals: Mutex<Option<(u32, Instant)>>,
}

impl Health {
    pub(super) fn problem(&self) -> Option<String> {
        self.state.lock().0.clone()
    }

    pub(super) fn fail(&self, problem: &str) {
        metrics::counter!("a2a_mesh_store_failures_total").increment(1);
        let before = std::mem::replace(
            &mut *self.state.lock(),
            (Some(problem.into()), Some(Instant::now())),
        );
        if before.0.is_none() {
            tracing::error!(
                error = problem,
                "the store cannot write; new tasks are refused until it can"
            );
        }
        self.has_failed.notify_waiters();
    }

    pub(super) fn note_write(&self, is_refused: bool) {
        let mut refusals = self.refusals.lock();
        let count = refusals.map_or(0, |(count, _)| count).saturating_add(1);
        *refusals = is_refused.then(|| (count, Instant::now()));
    }

    /// Writes are still tried meanwhile. It ends by itself, since a node that is not ready gets none.
    pub(super) fn refuses_writes(&self) -> bool {
        self.refusals
            .lock()
            .is_some_and(|(count, last)| count >= MANY_REFUSALS && last.elapsed() < STATEMENT_WAIT)
    }

    pub(super) fn recover(&self) {
        if self.state.lock().0.take().is_some() {
            tracing::info!("the store can write again");
        }
    }
}

/// Why a statement gave no rows.
#[derive(Debug)]
pub(super) enum Failure {
    /// It has changed nothing, and nor would any other now.
    Down(String),
    /// It has changed nothing, through a fault of its own.
    Refused(String),
    /// The connection broke, and another may do. The statement may have taken effect.
    Broken(String),
    /// It may have taken effect, or may yet.
    Silent(String),
}

impl Failure {
    fn of(error: &tokio_postgres::Error) -> Self {
        let why = describe(error);
        let Some(refusal) =
            error.as_db_error().filter(|it| it.parsed_severity() == Some(Severity::Error))
        else {
            return Self::Broken(why);
        };
        match refusal.code() {
            // A pooler has lost its server.
            code if code.code().starts_with("08") => Self::Broken(why),
            &SqlState::READ_ONLY_SQL_TRANSACTION | &SqlState::DISK_FULL => Self::Down(why),
            _ => Self::Refused(why),
        }
    }

    pub(super) fn why(&self) -> &str {
        let (Self::Down(why) | Self::Refused(why) | Self::Broken(why) | Self::Silent(why)) = self;
        why
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            // Callers are shown this, and the cause names hosts and users. The log has it.
            Failure::Down(_) => Self::Failed("its database cannot be used now".into()),
            failure => Self::Failed(failure.why().into()),
        }
    }
}

pub(super) struct Connections(Arc<Connector>, Arc<Health>);

impl Manager for Connections {
    type Type = (Connection, Instant);
    type Error = ConnectError;

    async fn create(&self) -> Result<Self::Type, ConnectError> {
        Ok((self.0.connect().await?, Instant::now()))
    }

    /// One from before a failure may lead to a server that is gone, and look well all the same.
    async fn recycle(
        &self,
        (connection, made): &mut Self::Type,
        _: &Metrics,
    ) -> RecycleResult<ConnectError> {
        let is_suspect = connection.client.is_closed() || self.1.state.lock().1 >= Some(*made);
        if is_suspect { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}

pub(super) struct Pool {
    connections: managed::Pool<Connections>,
    pub(super) health: Arc<Health>,
}

impl Pool {
    pub(super) fn new(
        connector: Arc<Connector>,
        health: Arc<Health>,
        size: usize,
    ) -> Result<Self, StoreError> {
        let connections =
            managed::Pool::builder(Connections(connector, health.clone())).max_size(size).build();
        Ok(Self {
            connections: connections.map_err(|it| StoreError::Failed(it.to_string()))?,
            health,
        })
    }

    /// For a statement that may be made twice.
    pub(super) async fn all(&self, sql: &str, params: &Params<'_>) -> Result<Vec<Row>, StoreError> {
        self.all_within(sql, params, 0).await
    }

    /// The same for one that may move as many `bytes`.
    pub(super) async fn all_within(
        &self,
        sql: &str,
        params: &Params<'_>,
        bytes: usize,
    ) -> Result<Vec<Row>, StoreError> {
        Ok(match self.unless_failing(sql, params, bytes).await {
            Err(Failure::Broken(_)) => self.unless_failing(sql, params, bytes).await,
            first => first,
        }?)
    }

    pub(super) async fn one(&self, sql: &str, params: &Params<'_>) -> Result<Row, StoreError> {
        self.all(sql, params)
            .await?
            .pop()
            .ok_or_else(|| StoreError::Damaged("a row is missing".into()))
    }

    /// One try, which is given up as soon as the database is found to be failing.
    pub(super) async fn unless_failing(
        &self,
        sql: &str,
        params: &Params<'_>,
        bytes: usize,
    ) -> Result<Vec<Row>, Failure> {
        let has_failed = self.health.has_failed.notified();
        if let Some(problem) = self.health.problem() {
            return Err(Failure::Down(problem));
        }
        let wait = STATEMENT_WAIT + Duration::from_secs((bytes / BYTES_PER_SECOND) as u64);
        tokio::select! {
            biased;
            rows = self.attempt(sql, params, wait) => rows,
            () = has_failed => Err(Failure::Silent("the database does not answer".into())),
        }
    }

    /// A statement is never cancelled: one that waits for a standby would then count as committed.
    pub(super) async fn attempt(
        &self,
        sql: &str,
        params: &Params<'_>,
        wait: Duration,
    ) -> Result<Vec<Row>, Failure> {
        let connection = self.connection().await?;
        let deadline = Instant::now() + wait;
        let rows = timeout_at(deadline, connection.0.client.query_typed(sql, &typed(params))).await;
        let rows =
            rows.map_err(|_| Failure::Silent(format!("the database gave no answer in {wait:?}")));
        let rows = rows.and_then(|rows| rows.map_err(|error| Failure::of(&error)));
        if !matches!(rows, Ok(_) | Err(Failure::Refused(_))) {
            drop(Object::take(connection));
        }
        rows
    }

    pub(super) async fn connection(&self) -> Result<Object<Connections>, Failure> {
        match timeout(STATEMENT_WAIT, self.connections.get()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(PoolError::Backend(error))) => Err(Failure::Down(error.to_string())),
            Ok(Err(error)) => Err(Failure::Down(error.to_string())),
            Err(_) => Err(Failure::Refused("every connection to the database is busy".into())),
        }
    }

    pub(super) fn gauges(&self) -> PoolGauges {
        let status = self.connections.status();
        PoolGauges {
            busy: status.size - status.available,
            idle: status.available,
            waiting: status.waiting,
        }
    }
}
