//! The mesh as real `a2a-mesh` processes, on a [`network`] of namespaces.
//!
//! The runner moves into that network's hub, so nothing that it or a node sends can leave it.

mod agents;
mod client;
mod config;
mod database;
mod delay;
mod needs;
mod network;
mod prometheus;
mod webhooks;

use std::collections::BTreeSet;
use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use a2a_mesh_actors::service::{Body, Call};
use a2a_mesh_proto::a2a::{Request, TaskState};
use a2a_mesh_proto::{NodeId, TaskId};
use anyhow::{Context, anyhow, bail};
use async_trait::async_trait;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::process::{Child, ChildStdin, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout};

use self::client::Client;
use self::database::Database;
use self::needs::Means;
use self::network::Network;
use self::prometheus::Prometheus;
use self::webhooks::Receivers;
use crate::agents::Agents;
use crate::clock::Clock;
use crate::director::conduct;
use crate::history::History;
use crate::plan::Plan;
use crate::testbed::{Failure, Gauges, Stop, Testbed};

/// For a node to become ready. An invited one may have to wait out a partition first.
const STARTING: Duration = Duration::from_secs(120);
const START_POLL: Duration = Duration::from_millis(50);
/// What a node gets to exit, beyond its `shutdown_timeout`.
const EXITING: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The a2a-mesh binary [default: the one beside this program, or else on the PATH]
    #[arg(long, env = "A2A_MESH_BIN", value_name = "FILE")]
    pub(crate) binary: Option<PathBuf>,
    /// Keep the nodes' configs, data and logs in this new folder
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// Run a Prometheus that listens here and scrapes every node, and report its alerts
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "127.0.0.1:9090")]
    prometheus: Option<SocketAddr>,
    /// The alert rules for that Prometheus [default: the shipped ones]
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    rules: Option<PathBuf>,
}

pub(crate) fn run(plan: &Arc<Plan>, options: &Options) -> anyhow::Result<History> {
    let means = Means::find(plan, options)?;
    let scratch = tempfile::tempdir()?;
    let folder = std::path::absolute(options.keep.as_deref().unwrap_or(scratch.path()))?;
    if options.keep.is_some() {
        fs::create_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let start = |address| Prometheus::start(plan, address, options.rules.as_deref(), &folder);
    let (prometheus, scrapes) = options.prometheus.map(start).transpose()?.unzip();
    let clock = Arc::new(Clock::real());
    // On a thread of its own, so that this one stays where it can reach Prometheus.
    let played = std::thread::scope(|scope| {
        scope.spawn(|| play(plan, means, &folder, clock.clone(), scrapes)).join()
    });
    let (mut history, lasted) = played.map_err(|_| anyhow!("the run panicked"))??;
    let began = SystemTime::now() - clock.now();
    history.alerts = prometheus.map(|it| it.alerts(began, lasted)).transpose()?;
    for host in &plan.hosts {
        let log = fs::read_to_string(folder.join(&host.name).join("log")).unwrap_or_default();
        let panics = log.lines().filter(|line| line.contains("panicked at"));
        history.panics.extend(panics.map(|line| format!("{}: {line}", host.name)));
    }
    Ok(history)
}

/// Returns what was seen, and when the nodes were stopped.
fn play(
    plan: &Arc<Plan>,
    means: Means,
    folder: &Path,
    clock: Arc<Clock>,
    scrapes: Option<TcpListener>,
) -> anyhow::Result<(History, Duration)> {
    let network = Network::build(plan.clone(), means.has_tun)?;
    let database = plan.is_shared().then(Database::start).transpose()?;
    let left_out = means.left_out.clone();

    // Its threads are born in the hub. With it go the nodes, which are killed when dropped.
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(async {
        let agents = Arc::new(Agents::new(plan.clone(), clock.clone()));
        let client = Client::new();
        let agents_port = agents::serve(agents.clone(), clock.clone()).await?;
        scrapes.map(|listener| prometheus::relay(listener, client.clone())).transpose()?;
        let processes = plan.nodes().map(|_| Mutex::default()).collect();
        let plan = plan.clone();
        let folder = folder.to_owned();
        let webhooks = Receivers::serve().await?;
        let lab = Lab {
            plan: plan.clone(),
            means,
            folder,
            network,
            database,
            client,
            agents_port,
            webhooks,
            processes,
            keys: Mutex::default(),
        };
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let lab = Arc::new(lab);
        let history = tokio::select! {
            history = conduct(plan, clock.clone(), agents, lab.clone()) => history,
            _ = interrupt.recv() => Err(anyhow!("interrupted")),
            _ = terminate.recv() => Err(anyhow!("terminated")),
        };
        let lasted = clock.now();
        for process in lab.processes.iter().filter_map(|it| it.lock().take()).collect::<Vec<_>>() {
            let _ = { process.child }.kill().await;
        }
        let mut history = history?;
        history.left_out.extend(left_out);
        Ok((history, lasted))
    })
}

struct Lab {
    plan: Arc<Plan>,
    means: Means,
    folder: PathBuf,
    network: Network,
    database: Option<Database>,
    client: Client,
    agents_port: u16,
    webhooks: Arc<Receivers>,
    processes: Vec<Mutex<Option<Process>>>,
    /// Every key that there has been, with its node.
    keys: Mutex<Vec<(NodeId, usize)>>,
}

struct Process {
    child: Child,
    /// The node stops when this closes, so it does not outlive a runner that is killed.
    _stdin: Option<ChildStdin>,
}

impl Lab {
    fn path(&self, node: usize, name: &str) -> PathBuf {
        self.folder.join(&self.plan.hosts[node].name).join(name)
    }

    fn signal(&self, node: usize, signal: Signal) -> anyhow::Result<()> {
        let id = self.processes[node].lock().as_ref().and_then(|it| it.child.id());
        let pid = id.and_then(|id| Pid::from_raw(id as i32)).context("the node is not running")?;
        Ok(kill_process(pid, signal)?)
    }

    /// A node that has lost its disk is revoked, so that its name is free again.
    async fn invite(&self, node: usize) -> Option<String> {
        let name = &self.plan.hosts[node].name;
        for issuer in self.plan.seeds() {
            self.client.admin(issuer, "/api/revocations", Some(json!({ "name": name }))).await;
            let request = json!({ "name": name, "agents": ["*"], "expires": "1h" });
            if let Some(token) = self.client.admin(issuer, "/api/invites", Some(request)).await {
                return serde_json::from_slice(&token).ok();
            }
        }
        None
    }

    fn spawn(&self, node: usize, invite: Option<&str>) -> anyhow::Result<Process> {
        let log = fs::File::options().create(true).append(true).open(self.path(node, "log"))?;
        let mut command = Command::from(self.network.command(node, &self.means.binary));
        command.args(["run", "--stop-with-stdin", "--config"]).arg(self.path(node, "node.toml"));
        command.args(invite.iter().flat_map(|token| ["--join", token]));
        if let Some(library) =
            self.means.faketime.as_ref().filter(|_| self.plan.is_ever_skewed(node))
        {
            command
                .env("LD_PRELOAD", library)
                .env("FAKETIME_TIMESTAMP_FILE", self.path(node, "skew"));
            command.env("FAKETIME_CACHE_DURATION", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        // In a group of its own, a paused node is woken and hung up on when the runner dies.
        command.process_group(0).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn()?;
        Ok(Process { _stdin: child.stdin.take(), child })
    }

    async fn becomes_ready(&self, node: usize, process: &mut Process, deadline: Instant) -> bool {
        while matches!(process.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            if self.client.admin(node, "/readyz", None).await.is_some()
                && let Some(entries) = self.client.nodes(node).await
            {
                let own = entries.iter().filter(|entry| entry.state == "self");
                self.keys.lock().extend(own.map(|entry| (entry.id, node)));
                return true;
            }
            sleep(START_POLL).await;
        }
        false
    }
}

#[async_trait]
impl Testbed for Lab {
    async fn start(&self, node: usize) -> anyhow::Result<()> {
        let host = &self.plan.hosts[node];
        let deadline = Instant::now() + STARTING;
        fs::write(self.path(node, "node.toml"), config::of(&self.plan, node, self.agents_port))?;
        let needs_invite = host.zone.invited && !self.path(node, "data").exists();
        loop {
            let invite = if needs_invite { self.invite(node).await } else { None };
            if invite.is_some() || !needs_invite {
                let mut process = self.spawn(node, invite.as_deref())?;
                if self.becomes_ready(node, &mut process, deadline).await {
                    *self.processes[node].lock() = Some(process);
                    return Ok(());
                }
            }
            // A node cannot start without its database, and whatever runs it would try again.
            if !(needs_invite || self.plan.shares_store(node)) || Instant::now() >= deadline {
                bail!("{} did not start: {}", host.name, last_lines(&self.path(node, "log")));
            }
            if needs_invite {
                let _ = fs::remove_dir_all(self.path(node, "data"));
            }
            sleep(START_POLL * 10).await;
        }
    }

    async fn stop(&self, node: usize, how: Stop) -> anyhow::Result<()> {
        self.signal(node, if how == Stop::Drain { Signal::TERM } else { Signal::KILL })?;
        let mut process = self.processes[node].lock().take().context("the node is not running")?;
        let patience = self.plan.scenario.settings.node.shutdown_timeout + EXITING;
        let exit = timeout(patience, process.child.wait()).await;
        exit.with_context(|| format!("{} did not exit", self.plan.hosts[node].name))??;
        if how == Stop::LoseDisk {
            fs::remove_dir_all(self.path(node, "data"))?;
        }
        Ok(())
    }

    fn set_paused(&self, node: usize, is_paused: bool) -> anyhow::Result<()> {
        self.signal(node, if is_paused { Signal::STOP } else { Signal::CONT })
    }

    async fn set_faults(&self, active: &BTreeSet<usize>) -> anyhow::Result<()> {
        for node in self.plan.nodes() {
            let file = self.path(node, "skew");
            let next = self.path(node, "skew.next");
            fs::create_dir_all(self.path(node, ""))?;
            if self.plan.is_ever_skewed(node) {
                // By a rename, so that the node never reads half of it.
                fs::write(&next, format!("{:+.3}\n", self.plan.skew(node, active).as_secs_f64()))?;
                fs::rename(next, file)?;
            }
        }
        tokio::task::block_in_place(|| {
            self.database.iter().try_for_each(|it| it.set_faults(&self.plan, active))?;
            self.network.set_faults(active)
        })
    }

    async fn call(&self, node: usize, call: Call, request: Request) -> Result<Body, Failure> {
        self.client.call(node, &call, &request).await
    }

    async fn revoke(&self, by: usize, node: usize) -> bool {
        let request = json!({ "name": self.plan.hosts[node].name });
        self.client.admin(by, "/api/revocations", Some(request)).await.is_some()
    }

    fn home_of(&self, task: &str) -> Option<usize> {
        let task = TaskId::from(task);
        self.keys.lock().iter().find(|(key, _)| task.was_minted_by(*key)).map(|(_, node)| *node)
    }

    fn webhook(&self, order: usize) -> String {
        self.webhooks.url(order)
    }

    fn pushed(&self, order: usize) -> Vec<TaskState> {
        self.webhooks.heard(order)
    }

    async fn is_up(&self, node: usize, peer: usize) -> Option<bool> {
        let entries = self.client.nodes(node).await?.into_iter();
        let named = entries.filter(|entry| entry.name == self.plan.hosts[peer].name);
        named.map(|entry| matches!(&*entry.state, "alive" | "suspect")).max()
    }

    async fn relay_of(&self, node: usize) -> Option<usize> {
        let entries = self.client.nodes(node).await?;
        let id = entries.iter().find(|entry| entry.state == "self")?.relays.first()?;
        let relay = entries.iter().find(|entry| entry.id == *id)?;
        self.plan.hosts.iter().position(|host| host.name == relay.name)
    }

    async fn gauges(&self, node: usize) -> Option<Gauges> {
        self.client.gauges(node).await
    }
}

fn last_lines(log: &Path) -> String {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(5)..].join("\n")
}
