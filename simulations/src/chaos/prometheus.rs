//! A Prometheus outside the run's network. It scrapes the nodes through the runner, whose
//! listener was opened before it moved into the hub.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Router, extract};
use serde_json::json;

use super::client::Client;
use super::network::Daemon;
use crate::plan::Plan;

const STARTING: Duration = Duration::from_secs(20);

/// Returns its process, and the listener that it scrapes.
pub(super) fn start(
    plan: &Plan,
    address: SocketAddr,
    folder: &Path,
) -> anyhow::Result<(Daemon, TcpListener)> {
    TcpListener::bind(address).with_context(|| format!("Prometheus cannot listen on {address}"))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let relay = listener.local_addr()?;
    let target = |node: usize| {
        let name = &plan.hosts[node].name;
        let zone = &plan.hosts[node].zone_name;
        let path = format!("/{node}");
        let role = if plan.hosts[node].zone.invited { "invited" } else { "core" };
        json!({ "targets": [relay], "labels": { "__metrics_path__": path, "instance": name, "role": role, "zone": zone } })
    };
    let job = json!({ "job_name": "a2a-mesh", "static_configs": Vec::from_iter(plan.nodes().map(target)) });
    // JSON is YAML.
    let config = json!({ "global": { "scrape_interval": "2s" }, "scrape_configs": [job] });
    fs::write(folder.join("prometheus.yml"), config.to_string())?;

    // The shell ends it when its input closes, which it also does if the runner is killed.
    let mut command = Command::new("sh");
    command.args(["-c", r#"prometheus "$@" & read -r _; kill $!; wait"#, "sh"]).current_dir(folder);
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus.data"]);
    command.arg(format!("--web.listen-address={address}"));
    let log = folder.join("prometheus.log");
    let began = Instant::now();
    let process = Daemon(command.stdin(Stdio::piped()).stderr(File::create(&log)?).spawn()?);
    while TcpStream::connect(address).is_err() {
        ensure!(
            began.elapsed() < STARTING,
            "Prometheus did not start: {}",
            fs::read_to_string(&log)?
        );
        std::thread::sleep(STARTING / 200);
    }
    eprintln!("Prometheus is at http://{address} until the run ends");
    Ok((process, listener))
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
