//! A Prometheus outside the run's network. It scrapes the nodes through the runner, whose
//! listener was opened before it moved into the hub.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, ensure};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Router, extract};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use super::network::Daemon;
use crate::history::Alert;
use crate::plan::{Host, Plan};

const STARTING: Duration = Duration::from_secs(20);
const SHIPPED_RULES: &str = include_str!("../../../deploy/prometheus/alerts.yml");
/// Prometheus answers a query with at most 11,000.
const MAX_STEPS: u64 = 10_000;

pub(super) struct Prometheus {
    address: SocketAddr,
    _process: Daemon,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    /// Each is a time since 1970, and a value.
    values: Vec<(f64, String)>,
}

impl Prometheus {
    /// Also returns the listener that it scrapes.
    pub(super) fn start(
        plan: &Plan,
        address: SocketAddr,
        rules: Option<&Path>,
        folder: &Path,
    ) -> anyhow::Result<(Self, TcpListener)> {
        let free = TcpListener::bind(address).and_then(|it| it.local_addr());
        let address = free.with_context(|| format!("Prometheus cannot listen on {address}"))?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let read =
            |file: &Path| fs::read(file).with_context(|| format!("cannot read {}", file.display()));
        fs::write(folder.join("alerts.yml"), rules.map_or(Ok(SHIPPED_RULES.into()), read)?)?;
        // JSON is YAML.
        fs::write(folder.join("prometheus.yml"), config(plan, listener.local_addr()?).to_string())?;

        // The shell ends it when its input closes, which it also does if the runner is killed.
        let script = r#"prometheus "$@" & it=$!; exec 3<&0; (read -r _ <&3; kill $it) & wait $it"#;
        let mut command = Command::new("sh");
        command.args(["-c", script, "sh"]).current_dir(folder);
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus.data"]);
        command.args(["--log.level=error", &format!("--web.listen-address={address}")]);
        let log = folder.join("prometheus.log");
        let began = Instant::now();
        let process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?)
            .spawn()?;
        let mut process = Daemon(process);
        while get_blocking(&format!("http://{address}/-/ready")).is_err() {
            ensure!(
                began.elapsed() < STARTING && process.0.try_wait()?.is_none(),
                "Prometheus did not start: {}",
                fs::read_to_string(&log)?.trim_end()
            );
            std::thread::sleep(STARTING / 200);
        }
        eprintln!("Prometheus is at http://{address} until the run ends");
        Ok((Self { address, _process: process }, listener))
    }

    /// Those whose condition held at some time of the run, the earliest first.
    pub(super) fn alerts(self, began: SystemTime, lasted: Duration) -> anyhow::Result<Vec<Alert>> {
        let start = began.duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64();
        let (end, step) = (start + lasted.as_secs_f64(), 1 + lasted.as_secs() / MAX_STEPS);
        let query = format!("query=ALERTS&start={start:.3}&end={end:.3}&step={step}");
        let answer = get_blocking(&format!("http://{}/api/v1/query_range?{query}", self.address));
        let mut answer: Value =
            serde_json::from_slice(&answer.context("Prometheus did not tell its alerts")?)?;
        let mut alerts = BTreeMap::new();
        for Series { mut metric, values } in Vec::deserialize(answer["data"]["result"].take())? {
            let (Some(first), Some(last)) = (values.first(), values.last()) else { continue };
            let [from, until] = [first.0, last.0].map(|at| (at - start).round().max(0.0));
            let is_firing = metric.remove("alertstate").is_some_and(|it| it == "firing");
            let name = metric.remove("alertname").unwrap_or_default();
            metric.retain(|key, _| !matches!(key.as_str(), "__name__" | "job"));
            let key = (name.clone(), metric.clone());
            let alert = Alert { name, labels: metric, from, until, fired: None };
            let alert = alerts.entry(key).or_insert(alert);
            (alert.from, alert.until) = (alert.from.min(from), alert.until.max(until));
            alert.fired = alert.fired.or(is_firing.then_some(from));
        }
        let mut alerts = Vec::from_iter(alerts.into_values());
        alerts.sort_by(|a, b| a.from.total_cmp(&b.from));
        Ok(alerts)
    }
}

fn config(plan: &Plan, relay: SocketAddr) -> Value {
    let target = |(node, host): (usize, &Host)| {
        let role = if host.zone.invited { "invited" } else { "core" };
        let labels = json!({
            "__metrics_path__": format!("/{node}"),
            "instance": host.name,
            "role": role,
            "zone": host.zone_name,
        });
        json!({ "targets": [relay], "labels": labels })
    };
    let targets = Vec::from_iter(plan.hosts.iter().enumerate().map(target));
    json!({
        "global": { "scrape_interval": "2s", "evaluation_interval": "2s" },
        "rule_files": ["alerts.yml"],
        "scrape_configs": [{ "job_name": "a2a-mesh", "static_configs": targets }],
    })
}

fn get_blocking(url: &str) -> anyhow::Result<Bytes> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { tokio::time::timeout(STARTING, Client::new().get(url)).await? })
}

pub(super) fn relay(listener: TcpListener, client: Client) -> std::io::Result<()> {
    let scrape = async move |extract::Path(node): extract::Path<u8>| {
        let metrics = client
            .admin(usize::from(node), "/metrics", None)
            .await
            .ok_or(StatusCode::BAD_GATEWAY)?;
        Ok::<_, StatusCode>(([("content-type", "text/plain; version=0.0.4")], metrics))
    };
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let router = Router::new().route("/{node}", get(scrape));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}
