//! Makes one connection to the primary, and says how to mend what keeps it from being made.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use a2a_mesh_actors::store::StoreError;
use a2a_mesh_common::http_client::root_cause;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{sleep, timeout};
use tokio_postgres::Client;
use tokio_postgres::config::Host;
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::address::{Address, Server};

const CONNECT_WAIT: Duration = Duration::from_secs(3);
/// The server that was the primary last has this long before the others are tried too.
const HEAD_START: Duration = Duration::from_millis(250);
const OLDEST_VERSION: i32 = 13;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the database at {0}")]
    Server(String),
    #[error(
        "the database has schema {found}, and this release reads up to {known}; upgrade a2a-mesh"
    )]
    Newer { found: usize, known: usize },
    #[error(
        "cannot make the schema a2a_mesh: {0}; let the user of store.url own the database, or that schema"
    )]
    Schema(String),
    #[error(
        "{0} has tasks that the database lacks; stop the node and run `a2a-mesh store move`, or move tasks.db away"
    )]
    NotMoved(PathBuf),
    #[error("another node runs with this one's key; give this one an empty data folder")]
    Twin,
    #[error(
        "a node of another mesh is using the database; give both the same mesh.secret, or each a database"
    )]
    OtherMesh,
    #[error("a core node is running on the database; stop them all first")]
    InUse,
    #[error("the database has no schema a2a_mesh; restore the backup first")]
    NotRestored,
    #[error("the database failed: {0}")]
    Store(#[from] StoreError),
}

/// Dropping it closes the socket, even while the server is silent.
pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) server: Server,
    _driver: AbortOnDropHandle<()>,
}

pub(super) struct Connector {
    pub(super) address: Address,
    /// Its place among the servers.
    primary: AtomicUsize,
    store: OnceLock<u64>,
}

impl Connector {
    pub(super) fn new(address: Address) -> Self {
        Self { address, primary: AtomicUsize::default(), store: OnceLock::new() }
    }

    /// From now on a server with another store, or with none, is refused.
    pub(super) fn expect_store(&self, id: u64) {
        self.store.get_or_init(|| id);
    }

    pub(super) async fn connect(&self) -> Result<Connection, ConnectError> {
        let last = self.primary.load(Relaxed);
        let wait = self.address.config.get_connect_timeout().copied().unwrap_or(CONNECT_WAIT);
        let attempt = async |(place, server): (usize, Server)| {
            if place != last {
                sleep(HEAD_START).await;
            }
            let silent = |_| {
                format!(
                    "no answer in {wait:?}; check the host and port of store.url, and the firewall"
                )
            };
            let connected = timeout(wait, self.connect_to(&server)).await.map_err(silent).flatten();
            connected.map(|it| (place, it)).map_err(|problem| format!("{server}: {problem}"))
        };
        let mut attempts = FuturesUnordered::from_iter(
            self.address.servers.clone().into_iter().enumerate().map(attempt),
        );
        let mut problems = Vec::new();
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok((place, connection)) => {
                    self.primary.store(place, Relaxed);
                    return Ok(connection);
                }
                Err(problem) => problems.push(problem),
            }
        }
        Err(ConnectError::Server(problems.join(". Nor at ")))
    }

    async fn connect_to(&self, server: &Server) -> Result<Connection, String> {
        let unreachable = |error| format!("{error}; start it, or correct store.url");
        let connection = match &server.host {
            Host::Tcp(name) => {
                let socket =
                    TcpStream::connect((&**name, server.port)).await.map_err(unreachable)?;
                socket.set_nodelay(true).map_err(unreachable)?;
                self.log_in(server, name, socket).await?
            }
            Host::Unix(_) => {
                let socket = UnixStream::connect(server.to_string()).await.map_err(unreachable)?;
                self.log_in(server, "localhost", socket).await?
            }
        };
        self.check(&connection.client).await.map(|()| connection)
    }

    async fn log_in<S>(&self, server: &Server, name: &str, socket: S) -> Result<Connection, String>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let mut tls = MakeRustlsConnect::new(self.address.tls.clone());
        let tls =
            MakeTlsConnect::<S>::make_tls_connect(&mut tls, name).map_err(|it| it.to_string())?;
        let (client, driver) =
            self.address.config.connect_raw(socket, tls).await.map_err(with_cure)?;
        // Its error shows in the next call.
        let driver = tokio::spawn(async move { drop(driver.await) });
        Ok(Connection { client, server: server.clone(), _driver: AbortOnDropHandle::new(driver) })
    }

    async fn check(&self, client: &Client) -> Result<(), String> {
        let id = if self.store.get().is_some() {
            "(SELECT id FROM a2a_mesh.store)"
        } else {
            "NULL::bigint"
        };
        let select = format!(
            "SELECT current_setting('transaction_read_only')::boolean, current_setting('server_version_num')::integer / 10000,
                    current_setting('transaction_isolation') = 'read committed', {id},
                    current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')"
        );
        let row = client.query_typed_one(&select, &[]).await.map_err(with_cure)?;
        if !row.try_get(4).map_err(with_cure)? {
            return Err(
                "its encoding cannot hold all text; use a database with ENCODING 'UTF8'".into()
            );
        }
        let read = || {
            Ok((
                row.try_get(0)?,
                row.try_get::<_, i32>(1)?,
                row.try_get(2)?,
                row.try_get::<_, Option<i64>>(3)?,
            ))
        };
        Err(match read().map_err(with_cure)? {
            (true, ..) => "it takes no writes; name the primary in store.url, or every server with commas between".into(),
            (_, version @ ..OLDEST_VERSION, ..) => format!("it is PostgreSQL {version}; upgrade it to {OLDEST_VERSION} or later"),
            (_, _, false, _) => "its default_transaction_isolation is not 'read committed'; set that for this user with ALTER ROLE".into(),
            (.., id) if id.map(i64::cast_unsigned) != self.store.get().copied() => {
                "it is not the database that this node started with; restart the node to use it".into()
            }
            _ => return Ok(()),
        })
    }
}

/// The server's or the system's own words.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| root_cause(error), |it| it.message().into())
}

fn with_cure(error: tokio_postgres::Error) -> String {
    let cause =
        std::error::Error::source(&error).and_then(|it| it.downcast_ref::<std::io::Error>());
    let is_tls = cause.and_then(|it| it.get_ref()).is_some_and(|it| it.is::<rustls::Error>());
    let cure = match error.code() {
        Some(&SqlState::INVALID_PASSWORD) => "correct the user or password in store.url",
        Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
            "correct the user or sslmode in store.url, or the server's pg_hba.conf"
        }
        Some(&SqlState::INVALID_CATALOG_NAME) => "create it, or correct store.url",
        Some(&SqlState::TOO_MANY_CONNECTIONS) => "raise max_connections, or use a pooler",
        Some(&SqlState::CANNOT_CONNECT_NOW) => "wait for it",
        None if is_tls => "name its authority in sslrootcert, and its host as its certificate does",
        _ => "check the password, port and sslmode in store.url",
    };
    format!("{}; {cure}", describe(&error))
}
