//! A throwaway PostgreSQL server, for real runs and for the benchmark.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use procfs::process::Process;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;
const STARTING: Duration = Duration::from_secs(60);
/// The server ends when the shell's input does, and so never outlives this program.
const WATCHED: &str = r#""$@" & read -r _; kill -QUIT $!; wait"#;

pub(crate) struct Postgres {
    programs: PathBuf,
    pub(crate) address: SocketAddr,
    shell: Option<Child>,
    folder: TempDir,
}

impl Postgres {
    /// The folder of the server's programs. Debian keeps them off the PATH.
    pub(crate) fn find() -> Option<PathBuf> {
        let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let debian = debian.map(|it| it.path().join("bin/initdb")).filter(|it| it.exists()).max();
        Some(fs::canonicalize(which::which("initdb").ok().or(debian)?).ok()?.parent()?.into())
    }

    /// With default settings, and its data in a new folder in `parent`.
    pub(crate) fn start(parent: &Path, address: SocketAddr) -> anyhow::Result<Self> {
        let mut server = Self::new(parent, address)?;
        server.run(
            "initdb",
            &["--auth=trust", "--username=mesh", "--no-sync", "--encoding=UTF8", "--pgdata=data"],
        )?;
        let anyone = "host all all all trust\nhost replication all all trust\n";
        fs::write(server.folder.path().join("data/pg_hba.conf"), anyone)?;
        server.serve().map(|()| server)
    }

    /// From now on a commit here waits for the server that this returns.
    pub(crate) fn synchronous_standby(
        &self,
        parent: &Path,
        address: SocketAddr,
    ) -> anyhow::Result<Self> {
        let mut standby = Self::new(parent, address)?;
        standby.run(
            "pg_basebackup",
            &[
                "--dbname",
                &self.url(),
                "--write-recovery-conf",
                "--checkpoint=fast",
                "--no-sync",
                "--pgdata=data",
            ],
        )?;
        standby.serve()?;
        self.query("ALTER SYSTEM SET synchronous_standby_names = '*'")?;
        self.query("SELECT pg_reload_conf()")?;
        self.wait_until("SELECT true FROM pg_stat_replication WHERE sync_state = 'sync'")
            .map(|()| standby)
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://mesh@{}/postgres", self.address)
    }

    pub(crate) fn promote(&self) -> anyhow::Result<()> {
        self.query("SELECT pg_promote()").map(drop)
    }

    /// `kill -9` of all its processes.
    pub(crate) fn kill(&self) -> anyhow::Result<()> {
        let ids = self.processes()?.into_iter().filter_map(|it| Pid::from_raw(it.pid));
        // A backend may have ended by itself meanwhile.
        ids.for_each(|id| _ = kill_process(id, Signal::KILL));
        Ok(())
    }

    /// Of all its processes, those that have ended included.
    pub(crate) fn cpu_seconds(&self) -> anyhow::Result<f64> {
        let ticks = |it: procfs::process::Stat| {
            it.utime + it.stime + (it.cutime + it.cstime).unsigned_abs()
        };
        let ticks: u64 = self.processes()?.iter().flat_map(Process::stat).map(ticks).sum();
        Ok(ticks as f64 / procfs::ticks_per_second() as f64)
    }

    pub(crate) fn query(&self, sql: &str) -> anyhow::Result<String> {
        self.run(
            "psql",
            &["--no-psqlrc", "--tuples-only", "--no-align", "--command", sql, &self.url()],
        )
    }

    /// The postmaster first.
    fn processes(&self) -> anyhow::Result<Vec<Process>> {
        let file = fs::read_to_string(self.folder.path().join("data/postmaster.pid"))?;
        let id = file.lines().next().unwrap_or_default().parse()?;
        let children = procfs::process::all_processes()?
            .flatten()
            .filter(|it| it.stat().is_ok_and(|it| it.ppid == id));
        Ok([Process::new(id)?].into_iter().chain(children).collect())
    }

    fn new(parent: &Path, address: SocketAddr) -> anyhow::Result<Self> {
        let programs = Self::find()
            .context("cannot find PostgreSQL's initdb; install the package postgresql")?;
        let folder = TempDir::with_prefix_in("a2a-mesh-postgres-", parent)?;
        if geteuid().is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY))?;
        }
        Ok(Self { programs, address, shell: None, folder })
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
            .current_dir(&self.folder)
            .env("HOME", self.folder.path())
            .env("LC_ALL", "C")
            .process_group(0);
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) -> anyhow::Result<String> {
        let output = self.command(&self.programs.join(program)).args(arguments).output();
        let output = output
            .with_context(|| format!("cannot run {program} in {}", self.folder.path().display()))?;
        ensure!(
            output.status.success(),
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    fn serve(&mut self) -> anyhow::Result<()> {
        let (host, port) = (self.address.ip().to_string(), self.address.port().to_string());
        let mut command = self.command("sh".as_ref());
        command.args(["-c", WATCHED, "sh"]).arg(self.programs.join("postgres"));
        command.args(["-D", "data", "-h", &host, "-p", &port, "-k", ""]);
        let log = fs::File::create(self.folder.path().join("log"))?;
        command.stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log);
        self.shell = Some(command.spawn()?);
        self.wait_until("SELECT true")
    }

    fn wait_until(&self, sql: &str) -> anyhow::Result<()> {
        let began = Instant::now();
        while !self.query(sql).is_ok_and(|it| it == "t") {
            let log = || fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            ensure!(began.elapsed() < STARTING, "PostgreSQL did not start: {}", log());
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes the shell's input.
        let _ = self.shell.as_mut().map(Child::wait);
    }
}
