//! A PostgreSQL server, and what may stand in front of one.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

use a2a_mesh_harness::{ports, until};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub(crate) const PASSWORD: &str = "hunter2-of-the-mesh";

pub(crate) struct Postgres {
    pub(crate) port: u16,
    folder: TempDir,
    databases: Cell<u32>,
}

/// Neither PostgreSQL nor PgBouncer runs as root, so for root this is the user nobody.
fn user() -> u32 {
    Some(rustix::process::geteuid().as_raw()).filter(|id| *id != 0).unwrap_or(65534)
}

pub(crate) fn url(port: u16, database: &str) -> String {
    format!("postgres://mesh:{PASSWORD}@127.0.0.1:{port}/{database}")
}

impl Postgres {
    /// It has the database `mesh`, which the user `mesh` owns. That is no superuser.
    pub(crate) fn start() -> Self {
        let server = Self { port: ports(1), folder: TempDir::new().unwrap(), databases: 0.into() };
        chown(&server.folder, Some(user()), None).unwrap();
        server.run(
            "initdb",
            &["-U", "admin", "--auth-local=trust", "--auth-host=scram-sha-256", "--no-sync"],
        );
        server.resume();
        server.query("postgres", &format!("CREATE USER mesh PASSWORD '{PASSWORD}'"));
        server.query("postgres", "CREATE DATABASE mesh OWNER mesh");
        server
    }

    pub(crate) fn url(&self, database: &str) -> String {
        url(self.port, database)
    }

    /// Returns its URL.
    pub(crate) fn new_database(&self) -> String {
        let name = format!("other{}", self.databases.replace(self.databases.get() + 1));
        self.query("postgres", &format!("CREATE DATABASE {name} OWNER mesh"));
        self.url(&name)
    }

    /// As the superuser.
    pub(crate) fn query(&self, database: &str, sql: &str) -> String {
        self.run("psql", &["-XAt", "-U", "admin", "-d", database, "-c", sql])
    }

    pub(crate) fn crash(&self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }

    pub(crate) fn resume(&self) {
        let options = format!("-h 127.0.0.1 -k {}", self.folder.path().display());
        self.run("pg_ctl", &["start", "--wait", "--log=log", "-o", &options]);
    }

    /// Writes a file that only the server's user can read.
    pub(crate) fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        chown(&path, Some(user()), None).unwrap();
        path
    }

    /// PgBouncer in transaction mode, with fewer connections to the server than its nodes make.
    pub(crate) async fn pooler(&self) -> Pooler {
        let port = ports(1);
        self.write("users", &format!("\"mesh\" \"{PASSWORD}\"\n"));
        let settings = format!(
            "[databases]\nmesh = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = 3\nserver_round_robin = 1\nserver_reset_query_always = 1\n",
            self.port
        );
        let mut command = self.command("/usr/sbin/pgbouncer".as_ref());
        let process = command
            .arg("--quiet")
            .arg(self.write("pooler.ini", &settings))
            .spawn()
            .expect("install pgbouncer");
        let pooler = Pooler { port, process };
        until("the pooler", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        pooler
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.uid(user()).current_dir(&self.folder).env_clear().env("PGHOST", self.folder.path());
        command.env("PGDATA", self.folder.path().join("data")).env("PGPORT", self.port.to_string());
        command
    }

    fn program(&self, name: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("install postgresql");
        self.command(&versions.map(|it| it.unwrap().path()).max().unwrap().join("bin").join(name))
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.program(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{program}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.program("pg_ctl").args(["stop", "--mode=immediate"]).output();
    }
}

pub(crate) struct Pooler {
    pub(crate) port: u16,
    process: Child,
}

impl Drop for Pooler {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

/// A link to the server that fails as the test says.
pub(crate) struct Link {
    pub(crate) port: u16,
    state: Arc<watch::Sender<Fault>>,
    _serving: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    None,
    /// Nothing gets through, and nothing is closed.
    Silence,
    /// The next statement with this text gets through. Its connection then closes in the place of a reply.
    LoseReply(&'static str),
    /// The same, and silence follows.
    LoseReplyAndFallSilent(&'static str),
}

impl Link {
    pub(crate) async fn to(server: u16) -> Self {
        let (port, state) = (ports(1), Arc::new(watch::Sender::new(Fault::None)));
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let shared = state.clone();
        let serving = tokio::spawn(async move {
            loop {
                tokio::spawn(carry(listener.accept().await.unwrap().0, server, shared.clone()));
            }
        });
        Self { port, state, _serving: AbortOnDropHandle::new(serving) }
    }

    pub(crate) fn set(&self, fault: Fault) {
        self.state.send_replace(fault);
    }

    pub(crate) fn fault(&self) -> Fault {
        *self.state.borrow()
    }
}

async fn carry(mut node: TcpStream, server: u16, state: Arc<watch::Sender<Fault>>) -> Option<()> {
    let mut server = TcpStream::connect(("127.0.0.1", server)).await.ok()?;
    let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        let (is_request, count) = tokio::select! {
            count = node.read(&mut request) => (true, count),
            count = server.read(&mut reply) => (false, count),
        };
        let count = count.ok().filter(|it| *it > 0)?;
        let fault = *state.subscribe().wait_for(|it| *it != Fault::Silence).await.ok()?;
        if !is_request {
            node.write_all(&reply[..count]).await.ok()?;
            continue;
        }
        server.write_all(&request[..count]).await.ok()?;
        let (text, next) = match fault {
            Fault::LoseReply(text) => (text, Fault::None),
            Fault::LoseReplyAndFallSilent(text) => (text, Fault::Silence),
            _ => continue,
        };
        if String::from_utf8_lossy(&request[..count]).contains(text) {
            server.peek(&mut reply).await.ok()?;
            state.send_replace(next);
            return None;
        }
    }
}
