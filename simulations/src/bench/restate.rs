//! Restate, the nearest durable peer: it syncs a keyed call, runs it at an outside handler, and keeps the result.

use std::path::Path;
use std::process::Stdio;
use std::slice::from_ref;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde_json::json;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use super::agent::chunk;
use super::client::{Caller, Cost, TEXT_BYTES, drive, lasting};
use super::server::{Ports, Rig, Server};

const STARTING: Duration = Duration::from_secs(60);
/// It answers as the benchmark's own agent does.
const HANDLER: &str = r#"
    import * as restate from "@restatedev/restate-sdk";
    import { createServer } from "node:http2";
    const [port, answer] = process.argv.slice(1);
    const talker = restate.service({ name: "talker", handlers: { talk: async () => answer } });
    createServer(restate.createEndpointHandler({ services: [talker] })).listen(port, "127.0.0.1");
"#;

pub(super) struct Restate {
    server: Server,
    _handler: Child,
}

impl Restate {
    /// Says so if the options name none.
    pub(super) async fn if_named(rig: &Rig) -> anyhow::Result<Option<Self>> {
        let Some(packages) = &rig.options.restate else {
            eprintln!("Restate is left out; name its folder with --restate");
            return Ok(None);
        };
        Self::start(rig, packages).await.map(Some)
    }

    /// `packages` is where npm has installed it. It has one partition, and listens on loopback only.
    async fn start(rig: &Rig, packages: &Path) -> anyhow::Result<Self> {
        let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        let binary = std::path::absolute(packages)?.join(format!(
            "node_modules/@restatedev/restate-server-linux-{arch}/bin/restate-server"
        ));
        ensure!(
            binary.exists(),
            "{} is missing; install @restatedev/restate-server there",
            binary.display()
        );
        let (ports, handler_port) = (Ports::free()?, Ports::free()?.a2a.port());
        let mut handler = Command::new("node");
        handler.args([
            "--input-type=module",
            "--eval",
            HANDLER,
            &handler_port.to_string(),
            &chunk(0),
        ]);
        handler
            .current_dir(packages)
            .env("RESTATE_LOGGING", "ERROR")
            .stdout(Stdio::null())
            .kill_on_drop(true);
        let _handler = handler.spawn().context("cannot run node")?;

        let folder = rig.folder()?;
        let mut command = Command::new(binary);
        command.current_dir(&folder).stdout(Stdio::null()).envs([
            ("RESTATE_DISABLE_TELEMETRY", "true".into()),
            ("RESTATE_DEFAULT_NUM_PARTITIONS", "1".into()),
            ("RESTATE_LOG_FILTER", "error".into()),
            ("RESTATE_LISTEN_MODE", "tcp".into()),
            ("RESTATE_BIND_ADDRESS", format!("127.0.0.1:{}", ports.mesh)),
            ("RESTATE_ADVERTISED_ADDRESS", format!("http://127.0.0.1:{}", ports.mesh)),
            ("RESTATE_INGRESS__BIND_ADDRESS", ports.a2a.to_string()),
            ("RESTATE_ADMIN__BIND_ADDRESS", ports.admin.to_string()),
        ]);
        let server = rig.launch(&mut command, ports, folder).await?;
        let deployment = json!({ "uri": format!("http://127.0.0.1:{handler_port}") }).to_string();
        let register = async || {
            Caller::at(ports.admin).post("deployments", deployment.clone()).await?;
            talk(&Caller::at(ports.a2a)).await
        };
        let began = Instant::now();
        // Restate repeats a call for ever if its handler fails.
        let silent = "Restate's handler gives no answer; it needs Node.js 22 or later";
        while let Err(error) = timeout(STARTING, register()).await.context(silent)? {
            ensure!(began.elapsed() < STARTING, "Restate did not start: {error:#}");
            sleep(Duration::from_millis(200)).await;
        }
        Ok(Self { server, _handler })
    }

    pub(super) async fn cost(&self, connections: usize, time: Duration) -> anyhow::Result<Cost> {
        let callers = Caller::many(&self.server, None, a2a_mesh_proto::Binding::JsonRpc);
        drive(from_ref(&self.server), &callers[..connections], lasting(time), talk).await
    }
}

async fn talk(caller: &Caller) -> anyhow::Result<()> {
    let answer = caller.post("talker/talk", json!(".".repeat(TEXT_BYTES)).to_string()).await?;
    ensure!(serde_json::from_slice::<String>(&answer)? == chunk(0), "Restate gave another answer");
    Ok(())
}
