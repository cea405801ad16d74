//! The processes that are measured, and what the kernel says that they have used.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use procfs::process::Process;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::time::sleep;
use toml::{Table, toml};

use super::Options;
use super::client::{Caller, Cost, TOKEN, drive, fetch, lasting};
use crate::postgres::Postgres;
use crate::program;
use crate::scenario::lay_over;

const STARTING: Duration = Duration::from_secs(60);
/// In seconds, for a node that is to reach its steady state soon.
const TTL: f64 = 3.0;
const POLL: Duration = Duration::from_millis(5);

pub(super) struct Rig {
    pub(super) options: Options,
    binary: PathBuf,
    /// The load's, and the servers'.
    cores: [CpuSet; 2],
}

pub(super) struct Server {
    child: Child,
    process: Process,
    pub(super) ports: Ports,
    folder: TempDir,
}

#[derive(Clone, Copy)]
pub(super) struct Ports {
    pub(super) a2a: SocketAddr,
    pub(super) admin: SocketAddr,
    pub(super) mesh: u16,
}

impl Rig {
    pub(super) fn new(options: Options) -> anyhow::Result<Self> {
        let binary = program::find("a2a-mesh", options.binary.as_deref())
            .context("cannot find the a2a-mesh binary; name it with --binary")?;
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|it| allowed.is_set(*it)).map(|core| {
            let mut only = CpuSet::new();
            only.set(core);
            only
        });
        let cores = cores.next().zip(cores.next_back()).context("bench needs two cores")?;
        sched_setaffinity(None, &cores.0)?;
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
        Ok(Self { options, binary, cores: cores.into() })
    }

    /// `kind` is `floor` or `sdk`.
    pub(super) async fn peer(&self, kind: &str) -> anyhow::Result<Server> {
        let binary = program::find("a2a-mesh-peers", self.options.peers.as_deref()).context(
            "cannot find a2a-mesh-peers; run `cargo install --locked --path simulations/peers`",
        )?;
        let mut command = Command::new(binary);
        let ports = Ports::free()?;
        self.launch(command.args([kind, &ports.a2a.to_string()]), ports, self.folder()?).await
    }

    /// A node with default settings but for `config`, a token, and no limit on its caller's rate.
    pub(super) async fn node(&self, config: Table) -> anyhow::Result<Server> {
        self.configured(Ports::free()?, config).await
    }

    /// The same in a mesh, which it joins at `seed`.
    pub(super) async fn member(
        &self,
        seed: Option<&Server>,
        config: Table,
    ) -> anyhow::Result<Server> {
        let ports = Ports::free()?;
        let quic = |port| format!("/ip4/127.0.0.1/udp/{port}/quic-v1");
        let mut member = toml! {
            [mesh]
            secret = ("be4c".repeat(16))
            listen = [(quic(ports.mesh))]
            bootstrap = (Vec::from_iter(seed.map(|it| quic(it.ports.mesh))))
        };
        lay_over(&mut member, config);
        self.configured(ports, member).await
    }

    /// A home and a worker. Only the worker has the one agent in `config`.
    pub(super) async fn hop(&self, config: Table) -> anyhow::Result<[Server; 2]> {
        let home = Table::from_iter(config.clone().into_iter().filter(|it| it.0 != "agents"));
        let worker = self.member(None, config).await?;
        let home = self.member(Some(&worker), home).await?;
        home.until("peers{state=\"alive\"}", 1.0).await?;
        Ok([home, worker])
    }

    /// Adds to `config` that tasks are soon deleted.
    pub(super) fn sweeping(&self, mut config: Table) -> Table {
        let time = |seconds| format!("{}ms", self.options.time(seconds).as_millis().max(100));
        lay_over(
            &mut config,
            toml! { tasks = { ttl = (time(TTL)), context_ttl = (time(TTL)), sweep_interval = (time(0.5)) } },
        );
        config
    }

    /// What calls cost once [sweeping](Self::sweeping) nodes delete tasks as fast as they make them.
    pub(super) async fn in_steady_state<T>(
        &self,
        servers: &[Server],
        callers: &[Caller],
        call: impl AsyncFn(&Caller) -> anyhow::Result<T>,
    ) -> anyhow::Result<Cost> {
        drive(servers, callers, lasting(self.options.time(TTL + 1.0)), &call).await?;
        drive(servers, callers, lasting(self.options.time(5.0)), &call).await
    }

    /// Kills the node and starts it again. Returns how long it then took to be ready.
    pub(super) async fn crash(&self, mut node: Server) -> anyhow::Result<(Server, Duration)> {
        node.child.kill().await?;
        let began = Instant::now();
        Ok((self.run_node(node.ports, node.folder).await?, began.elapsed()))
    }

    async fn configured(&self, ports: Ports, changes: Table) -> anyhow::Result<Server> {
        let mut config = toml! {
            node = { name = (format!("node-{}", ports.a2a.port())) }
            server = { listen = (ports.a2a.to_string()) }
            admin = { listen = (ports.admin.to_string()) }
            callers = [{ name = "bench", token = TOKEN, max_requests_per_minute = 100_000_000 }]
        };
        lay_over(&mut config, changes);
        let folder = self.folder()?;
        fs::write(folder.path().join("node.toml"), config.to_string())?;
        self.run_node(ports, folder).await
    }

    async fn run_node(&self, ports: Ports, folder: TempDir) -> anyhow::Result<Server> {
        let mut command = Command::new(&self.binary);
        command.args(["run", "--config"]).arg(folder.path().join("node.toml"));
        self.launch(&mut command, ports, folder).await
    }

    pub(super) fn folder(&self) -> anyhow::Result<TempDir> {
        let folder = &self.options.folder;
        TempDir::with_prefix_in("a2a-mesh-bench-", folder)
            .with_context(|| format!("cannot make a folder in {}", folder.display()))
    }

    /// A child has the cores of the thread that starts it.
    fn on_servers_core<T>(&self, start: impl FnOnce() -> T) -> anyhow::Result<T> {
        sched_setaffinity(None, &self.cores[1])?;
        let started = start();
        sched_setaffinity(None, &self.cores[0])?;
        Ok(started)
    }

    pub(super) fn postgres(&self) -> anyhow::Result<Postgres> {
        let address = Ports::free()?.a2a;
        self.on_servers_core(|| Postgres::start(&self.options.folder, address))?
    }

    /// Returns when the server listens, which a node does once it has recovered its tasks.
    pub(super) async fn launch(
        &self,
        command: &mut Command,
        ports: Ports,
        folder: TempDir,
    ) -> anyhow::Result<Server> {
        let log = folder.path().join("log");
        let began = Instant::now();
        command.stdin(Stdio::null()).stderr(File::create(&log)?).kill_on_drop(true);
        let mut child = self.on_servers_core(|| command.spawn())??;
        let id = child.id().context("a server has no process id")?;
        while TcpStream::connect(ports.a2a).await.is_err() {
            if child.try_wait()?.is_some() || began.elapsed() > STARTING {
                bail!("a server did not start: {}", fs::read_to_string(&log)?);
            }
            sleep(POLL).await;
        }
        Ok(Server { child, process: Process::new(id as i32)?, ports, folder })
    }
}

impl Ports {
    pub(super) fn free() -> std::io::Result<Self> {
        let take = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let [a2a, admin, mesh] = [take()?, take()?, take()?];
        Ok(Self {
            a2a: a2a.local_addr()?,
            admin: admin.local_addr()?,
            mesh: mesh.local_addr()?.port(),
        })
    }
}

impl Server {
    /// In user and system mode, over all of its threads.
    pub(super) fn cpu_seconds(&self) -> anyhow::Result<f64> {
        let stat = self.process.stat()?;
        Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
    }

    pub(super) fn resident_mb(&self) -> anyhow::Result<f64> {
        Ok((self.process.statm()?.resident * procfs::page_size()) as f64 / 1e6)
    }

    /// Without the pages of its binary, which processes share and the kernel can drop.
    pub(super) fn private_mb(&self) -> anyhow::Result<f64> {
        let pages = self.process.statm()?;
        Ok(((pages.resident - pages.shared) * procfs::page_size()) as f64 / 1e6)
    }

    pub(super) fn written_bytes(&self) -> anyhow::Result<f64> {
        Ok(self.process.io()?.write_bytes as f64)
    }

    pub(super) fn descriptors(&self) -> anyhow::Result<f64> {
        Ok(self.process.fd_count()? as f64)
    }

    pub(super) fn stored_mb(&self) -> anyhow::Result<f64> {
        let files = fs::read_dir(self.folder.path().join("data"))?;
        // A file may be rotated away between the two calls.
        Ok(files.filter_map(|it| Some(it.ok()?.metadata().ok()?.len())).sum::<u64>() as f64 / 1e6)
    }

    /// The sum of the series that begin with `a2a_mesh_` and `name`.
    pub(super) async fn metric(&self, name: &str) -> anyhow::Result<f64> {
        let page = fetch(self.ports.admin, "/metrics").await?;
        let name = format!("a2a_mesh_{name}");
        let series = page.lines().filter(|line| line.starts_with(&name));
        let values: Vec<f64> =
            series.filter_map(|it| it.rsplit_once(' ')?.1.parse().ok()).collect();
        ensure!(!values.is_empty(), "the node has no metric {name}");
        Ok(values.iter().sum())
    }

    pub(super) async fn until(&self, metric: &str, value: f64) -> anyhow::Result<()> {
        let began = Instant::now();
        while self.metric(metric).await? != value {
            ensure!(began.elapsed() < STARTING, "{metric} did not come to {value}");
            sleep(POLL * 10).await;
        }
        Ok(())
    }
}

pub(super) fn total(
    servers: &[Server],
    of: fn(&Server) -> anyhow::Result<f64>,
) -> anyhow::Result<f64> {
    servers.iter().map(of).sum()
}

pub(super) fn echo() -> Table {
    toml! { agents = [{ name = "echo", kind = "echo" }] }
}
