//! What a real run needs of the machine, found out before anything is started.

use std::fs;
use std::path::PathBuf;

use anyhow::ensure;

use super::Options;
use crate::plan::{Effect, Plan};
use crate::postgres::Postgres;
use crate::program;

/// Each is a process of some tens of megabytes, and the addresses of the network end there too.
const MAX_NODES: usize = 250;
const PROGRAMS: [(&str, &str); 4] =
    [("ip", "iproute2"), ("nft", "nftables"), ("unshare", "util-linux"), ("nsenter", "util-linux")];

pub(super) struct Means {
    pub(super) binary: PathBuf,
    pub(super) has_tun: bool,
    pub(super) faketime: Option<PathBuf>,
    /// What the plan asks for and this machine cannot do.
    pub(super) left_out: Vec<String>,
}

impl Means {
    pub(super) fn find(plan: &Plan, options: &Options) -> anyhow::Result<Self> {
        eprintln!(
            "chaos needs root, ip, nft, unshare, nsenter and a2a-mesh; \
             for latency /dev/net/tun, and for clock skew libfaketime"
        );
        ensure!(plan.hosts.len() <= MAX_NODES, "it runs at most {MAX_NODES} real nodes");
        let expect = &plan.scenario.expect;
        ensure!(
            expect.idle_bytes_per_second.or(expect.invited_bytes_per_second).is_none(),
            "expect.idle_bytes_per_second and invited_bytes_per_second are measured in virtual time only"
        );
        ensure!(
            plan.hosts.iter().all(|it| !it.zone.lies),
            "a zone that `lies` exists in virtual time only"
        );
        let binary = program::find("a2a-mesh", options.binary.as_deref());
        let prometheus = options.prometheus.map(|_| ("prometheus", "prometheus"));
        let absent =
            PROGRAMS.into_iter().chain(prometheus).filter(|it| which::which(it.0).is_err());
        let mut lacking: Vec<_> =
            absent.map(|(name, package)| format!("{name} (package {package})")).collect();
        lacking.extend((!rustix::process::geteuid().is_root()).then(|| "root".to_owned()));
        lacking.extend(
            binary.is_none().then(|| "the a2a-mesh binary (name it with --binary)".to_owned()),
        );
        lacking.extend(
            (plan.is_shared() && Postgres::find().is_none())
                .then(|| "initdb (package postgresql)".into()),
        );
        ensure!(lacking.is_empty(), "missing: {}", lacking.join(", "));

        let has_tun = fs::File::options().read(true).write(true).open("/dev/net/tun").is_ok();
        let faketime = find_faketime();
        let mut left_out = Vec::new();
        for (name, _) in plan.scenario.zones.iter().filter(|it| !has_tun && !it.1.latency.is_zero())
        {
            left_out.push(format!("the latency of zone {name}, for lack of /dev/net/tun"));
        }
        let mut failovers = 0;
        for span in &plan.spans {
            failovers += usize::from(span.effect == Effect::Failover);
            let lack = match span.effect {
                Effect::FullDisk | Effect::FailingDisk(_) => "a simulated disk",
                Effect::FailingWebhook(_) => "simulated webhooks",
                Effect::LostReplies(_) => "a simulated database",
                Effect::Failover if failovers > 1 => "a second standby",
                Effect::Delay(_) if !has_tun => "/dev/net/tun",
                Effect::Skew(_) if faketime.is_none() => "libfaketime",
                _ => continue,
            };
            left_out.push(format!("{}, for lack of {lack}", span.describe(plan)));
        }
        left_out.iter().for_each(|it| eprintln!("cannot inject {it}"));
        Ok(Self { binary: binary.unwrap_or_default(), has_tun, faketime, left_out })
    }
}

/// `A2A_MESH_FAKETIME` names the library where it is in none of the usual places.
fn find_faketime() -> Option<PathBuf> {
    if let Some(given) = std::env::var_os("A2A_MESH_FAKETIME") {
        return Some(PathBuf::from(given)).filter(|it| it.is_file());
    }
    let multiarch = format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    let folders = [&*multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"];
    folders
        .map(|it| PathBuf::from(it).join("faketime/libfaketimeMT.so.1"))
        .into_iter()
        .find(|it| it.is_file())
}
