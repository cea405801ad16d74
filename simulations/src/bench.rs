//! Measures a real node's speed and footprint on loopback, beside its [peers](Options::peers).
//!
//! Every server is confined to one core, and the load to another.

mod agent;
mod client;
mod database;
mod durable;
mod findings;
mod footprint;
mod placement;
mod replicas;
mod restate;
mod server;
mod soak;
mod speed;
mod stored;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::{Args, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};

pub(crate) use self::findings::Findings;
use self::server::Rig;

#[derive(Args)]
pub(crate) struct Options {
    /// What to measure [default: all of it, which takes about 40 minutes]
    parts: Vec<Part>,
    /// How often the servers take turns
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Multiplies every duration and count, for a quick look. Targets are meant for 1
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// The a2a-mesh binary [default: the one beside this program, or else on the PATH]
    #[arg(long, env = "A2A_MESH_BIN", value_name = "FILE")]
    binary: Option<PathBuf>,
    /// The binary of simulations/peers [default: found in the same way]
    #[arg(long, env = "A2A_MESH_PEERS", value_name = "FILE")]
    peers: Option<PathBuf>,
    /// A folder in which npm has installed @restatedev/restate-server and @restatedev/restate-sdk
    #[arg(long, env = "A2A_MESH_RESTATE", value_name = "FOLDER")]
    restate: Option<PathBuf>,
    /// Where the nodes keep their data, which should be on a real disk [default: the current folder]
    #[arg(long, value_name = "FOLDER", default_value = ".", hide_default_value = true)]
    folder: PathBuf,
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// Keyed tasks at an outside agent, beside Restate
    Durable,
    /// Blocking sends to the floor, the SDK and a node, on each binding and across a hop
    Tasks,
    /// What a hop adds to one send at a time
    Latency,
    /// Streamed output across a hop
    Chunks,
    /// Sends with a key or a contextId, among three replicas and among twenty
    Replicas,
    /// The choice of a replica, among ten and among a thousand
    Placement,
    /// A mesh of ten with nothing to do
    Idle,
    /// Running tasks with open streams
    Streams,
    /// A store of a million tasks
    Stored,
    /// Nodes on PostgreSQL: a takeover, and keyed tasks at an outside agent beside Restate
    Database,
    /// Ten minutes of load, clean-up and peers that come and go
    Soak,
}

impl Options {
    fn time(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds * self.scale)
    }

    fn count(&self, full: usize) -> usize {
        (full as f64 * self.scale).ceil() as usize
    }
}

pub(crate) fn run(options: Options) -> anyhow::Result<Findings> {
    ensure!((0.001..=100.0).contains(&options.scale), "--scale must be from 0.001 to 100");
    let parts =
        if options.parts.is_empty() { Part::value_variants() } else { &options.parts }.to_vec();
    let rig = Rig::new(options)?;
    let measure = async {
        let mut findings = Findings::default();
        for part in parts {
            eprintln!("{}", format!("measuring {part:?}").to_lowercase());
            match part {
                Part::Durable => durable::measure(&rig, &mut findings).await?,
                Part::Tasks => speed::tasks(&rig, &mut findings).await?,
                Part::Latency => speed::latency(&rig, &mut findings).await?,
                Part::Chunks => speed::chunks(&rig, &mut findings).await?,
                Part::Replicas => replicas::measure(&rig, &mut findings).await?,
                Part::Placement => placement::measure(&rig.options, &mut findings).await?,
                Part::Idle => footprint::idle(&rig, &mut findings).await?,
                Part::Streams => footprint::streams(&rig, &mut findings).await?,
                Part::Stored => stored::measure(&rig, &mut findings).await?,
                Part::Database => database::measure(&rig, &mut findings).await?,
                Part::Soak => soak::measure(&rig, &mut findings).await?,
            }
        }
        Ok(findings)
    };
    // On one thread, which is the one that the rig has confined.
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            findings = measure => findings,
            _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
            _ = terminate.recv() => Err(anyhow::anyhow!("terminated")),
        }
    })
}
