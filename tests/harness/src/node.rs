//! One `a2a-mesh run` process.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use toml::Table;

use crate::{Caller, DEADLINE, eventually, ports, until};

pub const SECRET: &str = "5ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2e75ec2";

pub struct Node {
    binary: &'static str,
    folder: TempDir,
    config: Table,
    process: Option<Child>,
    /// A2A's. The next is free for gRPC, and then come the admin and mesh ports.
    pub port: u16,
    /// What the binary is run through, such as `ip netns exec NAME`.
    pub launcher: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {self:?}"))
    }
}

/// An `[[agents]]` entry that runs a shell script.
pub fn command_agent(name: &str, script: &str) -> String {
    format!("[[agents]]\nname = '{name}'\nkind = 'command'\ncommand = ['sh', '-c', {script:?}]\n")
}

impl Node {
    pub fn new(binary: &'static str, name: &str) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), ports(4));
        let node = Self {
            binary,
            folder,
            config: Table::new(),
            process: None,
            port,
            launcher: Vec::new(),
            environment: Vec::new(),
        };
        let admin = port + 2;
        // No balancer is in front of it, and tests stop hundreds of nodes.
        node.with(&format!("node.name = '{name}'\nnode.shutdown_delay = '0s'\nserver.listen = '127.0.0.1:{port}'\nadmin.listen = '127.0.0.1:{admin}'"))
    }

    #[must_use]
    pub fn with(mut self, settings: &str) -> Self {
        self.set(settings);
        self
    }

    /// Adds to the config. Keys and lists replace earlier ones.
    pub fn set(&mut self, settings: &str) {
        for (key, value) in settings.parse::<Table>().unwrap() {
            match (self.config.get_mut(&key), value) {
                (Some(toml::Value::Table(old)), toml::Value::Table(new)) => old.extend(new),
                (_, value) => _ = self.config.insert(key, value),
            }
        }
        fs::write(self.path("node.toml"), self.config.to_string()).unwrap();
    }

    /// Makes the node a member of the test's mesh, which it joins through `seeds`.
    #[must_use]
    pub fn joining(self, seeds: &[&Node]) -> Self {
        let seeds: Vec<_> = seeds.iter().map(|seed| seed.tcp()).collect();
        let listen = [self.tcp(), self.quic()];
        self.with(&format!(
            "mesh = {{ secret = '{SECRET}', listen = {listen:?}, bootstrap = {seeds:?} }}"
        ))
    }

    pub fn tcp(&self) -> String {
        format!("/ip4/127.0.0.1/tcp/{}", self.port + 3)
    }

    pub fn quic(&self) -> String {
        format!("/ip4/127.0.0.1/udp/{}/quic-v1", self.port + 3)
    }

    /// Its mesh port.
    pub fn host_and_port(&self) -> String {
        format!("127.0.0.1:{}", self.port + 3)
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    fn launch(&self, program: &str) -> Command {
        let mut words = self.launcher.iter().map(String::as_str).chain([program]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        command
    }

    /// `curl`, in this node's network namespace.
    pub fn curl(&self, arguments: &[&str]) -> Command {
        let mut command = self.launch("curl");
        command.args(["--silent", "--noproxy", "*"]).args(arguments);
        command
    }

    /// The binary, with this node's config.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.launch(self.binary);
        command.args(arguments).arg("--config").arg(self.path("node.toml"));
        // No test needs the machine's authorities, and reading them is most of a debug build's start.
        command.env("SSL_CERT_FILE", "/dev/null").env_remove("SSL_CERT_DIR");
        command.envs(self.environment.iter().cloned());
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Ran {
        let output =
            tokio::process::Command::from(self.command(arguments)).kill_on_drop(true).output();
        let output =
            tokio::time::timeout(DEADLINE, output).await.expect("the command never ended").unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub async fn started(mut self) -> Self {
        self.start().await;
        self
    }

    pub async fn start(&mut self) {
        let starts = self.log().matches("node is ready").count();
        let log = fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut process = self
            .command(&["run", "--stop-with-stdin"])
            .stdin(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        until("the node to start", async || {
            assert!(process.try_wait().unwrap().is_none(), "the node exited:\n{}", self.log());
            self.log().matches("node is ready").count() > starts
        })
        .await;
        self.process = Some(process);
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    pub fn memory_kib(&self) -> u64 {
        self.status("VmRSS:")
    }

    pub fn peak_memory_kib(&self) -> u64 {
        self.status("VmHWM:")
    }

    fn status(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// Sends SIGHUP, and returns what the node logs up to its verdict.
    pub async fn reload(&self) -> String {
        let known = self.log().len();
        self.signal(Signal::HUP);
        eventually("the reload", async || {
            Some(self.log()[known..].to_owned()).filter(|it| it.contains("reloaded"))
        })
        .await
    }

    /// The first entry of the audit log that `matches`.
    pub async fn audited(&self, matches: impl Fn(&Value) -> bool) -> Value {
        eventually("an entry in the audit log", async || {
            let log = fs::read_to_string(self.path("data/audit.jsonl")).unwrap();
            log.lines().filter_map(|line| serde_json::from_str(line).ok()).find(&matches)
        })
        .await
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        let process = self.process.as_mut().unwrap();
        let status = eventually("the node to exit", async || process.try_wait().unwrap()).await;
        self.process = None;
        status.code()
    }

    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.exit_code().await, Some(0));
    }

    /// `base` is empty, or like `/agents/echo`.
    pub fn at(&self, base: &str) -> Caller {
        Caller::new(format!("{}{base}", self.url()))
    }

    pub fn agent(&self, name: &str) -> Caller {
        self.at(&format!("/agents/{name}"))
    }

    pub fn admin(&self) -> Caller {
        Caller::new(format!("http://127.0.0.1:{}", self.port + 2))
    }

    /// The sum of the samples whose name and labels contain every one of `parts`.
    pub async fn metric(&self, parts: &[&str]) -> f64 {
        let text = if self.launcher.is_empty() {
            self.admin().get("/metrics").await.text
        } else {
            let url = format!("127.0.0.1:{}/metrics", self.port + 2);
            let output = self.curl(&["--fail", &url]).output().unwrap();
            assert!(output.status.success(), "{url}: {output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        let samples = text
            .lines()
            .filter(|line| !line.starts_with('#') && parts.iter().all(|it| line.contains(it)));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// Through the client if the node is in a namespace.
    async fn listed(&self, what: &str) -> Vec<Value> {
        let list = match self.launcher.is_empty() {
            true => self.admin().get(&format!("/api/{what}")).await.json(),
            false => self.run(&[what, "--json"]).await.json(),
        };
        serde_json::from_value(list).unwrap()
    }

    /// Every node that this one knows, itself included.
    pub async fn peers(&self) -> Vec<Value> {
        self.listed("nodes").await
    }

    /// Null if it is not known.
    pub async fn peer(&self, name: &str) -> Value {
        self.peers().await.into_iter().find(|peer| peer["name"] == name).unwrap_or_default()
    }

    pub async fn invite(&self, flags: &[&str]) -> String {
        let ran = self.run(&[&["invite"], flags].concat()).await;
        assert_eq!((ran.code, ran.stdout.lines().count()), (0, 1), "{ran:?}");
        ran.stdout.trim().into()
    }

    /// Waits until the node counts exactly `count` available replicas of `agent`.
    pub async fn sees(&self, agent: &str, count: usize) {
        until(&format!("{count} of agent {agent}"), async || {
            let agents = self.listed("agents").await;
            agents.iter().filter(|it| it["name"] == agent && it["available"] == true).count()
                == count
        })
        .await;
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- the log of {}\n{}", self.config["node"]["name"], self.log());
        }
    }
}
