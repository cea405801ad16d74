//! The demo's three nodes: their configs, and their processes.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use a2a_mesh_admin::AgentEntry;
use a2a_mesh_backends::Means;
use a2a_mesh_common::data_dir::ADMIN_TOKEN_FILE;
use a2a_mesh_common::settings::read_text;
use anyhow::{Context as _, bail, ensure};
use tokio::process::{Child, Command};

use crate::cli::admin_api;
use crate::config::Config;

const START_TIMEOUT: Duration = Duration::from_secs(30);
const START_POLL: Duration = Duration::from_millis(50);

pub(super) const DC_1: usize = 0;
pub(super) const DC_2: usize = 1;
pub(super) const EDGE: usize = 2;
pub(super) const NAMES: [&str; 3] = ["dc-1", "dc-2", "edge-1"];
/// Two of `echo`, two of `shout`, and `slow`.
pub(super) const REPLICAS: usize = 5;

const CORE: &str = r#"
[[agents]]
name = "echo"
kind = "echo"
allow = ["*", "edge-*/*"]

[[agents]]
name = "shout"
kind = "command"
description = "Answers in capitals."
command = ["tr", "a-z", "A-Z"]
skills = ["uppercase"]
"#;
const INVITED: &str = r#"
[[agents]]
name = "slow"
kind = "command"
description = "Says a text back, one word at a time."
command = ["sh", "-c", 'set -f; for word in $(cat); do printf "%s " "$word"; sleep 0.2; done']
"#;

pub(super) struct Nodes {
    pub(super) program: PathBuf,
    folder: PathBuf,
    port: u16,
    /// Each stops when its stdin closes.
    running: [Option<Child>; 3],
}

impl Nodes {
    pub(super) fn new(folder: &Path, port: u16) -> anyhow::Result<Self> {
        let nodes = Self {
            program: std::env::current_exe()?,
            folder: folder.into(),
            port,
            running: Default::default(),
        };
        let secret = hex::encode(rand::random::<[u8; 32]>());
        for node in [DC_1, DC_2, EDGE] {
            std::fs::write(nodes.config_file(node), nodes.config(node, &secret))?;
        }
        Ok(nodes)
    }

    fn a2a(&self, node: usize) -> u16 {
        self.port + 10 * node as u16
    }

    fn config_file(&self, node: usize) -> PathBuf {
        self.folder.join(format!("{}.toml", NAMES[node]))
    }

    fn config(&self, node: usize, secret: &str) -> String {
        let name = NAMES[node];
        let a2a = self.a2a(node);
        let admin = a2a + 2;
        let seeds = [DC_1, DC_2].map(|core| format!("/ip4/127.0.0.1/tcp/{}", self.a2a(core) + 3));
        let (zone, mesh, agents) = match node {
            EDGE => ("edge", "listen = []".into(), INVITED),
            _ => (
                "dc",
                format!("secret = {secret:?}\nlisten = [{:?}]\nbootstrap = {seeds:?}", seeds[node]),
                CORE,
            ),
        };
        // These programs read nothing but their input, and the demo must run on any system.
        let unconfined = if Means::available().is_err() { "confine = false" } else { "" };
        format!(
            r#"node = {{ name = "{name}", zone = "{zone}", data_dir = "{name}", shutdown_timeout = "1s" }}
server.listen = "127.0.0.1:{a2a}"
admin.listen = "127.0.0.1:{admin}"
log.level = "error"

[mesh]
mdns = false
{mesh}
{agents}{unconfined}
"#
        )
    }

    /// A command of the binary, with the config of `node`.
    pub(super) fn command(&self, node: usize, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(words).arg("--config").arg(self.config_file(node));
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .process_group(0)
            .kill_on_drop(true);
        command
    }

    /// What it prints.
    pub(super) async fn output(&self, node: usize, words: &[&str]) -> anyhow::Result<String> {
        let output = self.command(node, words).output().await?;
        ensure!(
            output.status.success(),
            "{} failed: {}",
            words[0],
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    pub(super) fn start(&mut self, node: usize, flags: &[&str]) -> anyhow::Result<()> {
        let mut command = self.command(node, &[&["run", "--stop-with-stdin"], flags].concat());
        self.running[node] =
            Some(command.stdin(Stdio::piped()).spawn().context("cannot start a node")?);
        Ok(())
    }

    pub(super) async fn kill(&mut self, node: usize) -> anyhow::Result<()> {
        if let Some(mut process) = self.running[node].take() {
            process.kill().await?;
        }
        Ok(())
    }

    pub(super) fn check(&mut self) -> anyhow::Result<()> {
        for process in self.running.iter_mut().flatten() {
            ensure!(
                process.try_wait()?.is_none(),
                "a node has stopped; if its port is taken, choose others with --port"
            );
        }
        Ok(())
    }

    /// Returns when every node that runs is ready, and counts so many replicas as available.
    pub(super) async fn until_formed(&mut self, replicas: usize) -> anyhow::Result<()> {
        let began = std::time::Instant::now();
        let is_whole =
            |agents: Vec<AgentEntry>| agents.iter().filter(|it| it.available).count() == replicas;
        for node in Vec::from_iter((0..NAMES.len()).filter(|node| self.running[*node].is_some())) {
            let admin =
                admin_api::Args { admin: Some(format!("127.0.0.1:{}", self.a2a(node) + 2)) };
            while !admin.get(&Config::default(), "api/agents").await.is_ok_and(is_whole)
                || tokio::net::TcpStream::connect(("127.0.0.1", self.a2a(node))).await.is_err()
            {
                self.check()?;
                if began.elapsed() > START_TIMEOUT {
                    bail!("the nodes did not find each other");
                }
                tokio::time::sleep(START_POLL).await;
            }
        }
        Ok(())
    }

    pub(super) fn admin_token(&self) -> anyhow::Result<String> {
        Ok(read_text(&self.folder.join(NAMES[DC_1]).join(ADMIN_TOKEN_FILE))?)
    }

    pub(super) async fn stop(self) -> anyhow::Result<()> {
        // Waiting for a child closes its stdin.
        let stops =
            self.running.into_iter().flatten().map(async |mut process| process.wait().await);
        futures::future::try_join_all(stops).await?;
        Ok(())
    }
}
