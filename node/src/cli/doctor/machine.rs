//! The disk, the ports, the clock, the certificate and the audit log.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use a2a_mesh_admin::{NodeEntry, SettingsEntry};
use a2a_mesh_common::data_dir::{DataDir, node_of};
use a2a_mesh_common::http_client::{self, root_cause};
use a2a_mesh_common::listener::Port;
use a2a_mesh_store::FolderStore;
use bytesize::ByteSize;
use jiff::Timestamp;
use rustix::fs::{Access, access, statvfs};

use super::Finding;
use crate::cli::admin_api::{self, NeedsToken};
use crate::cli::connect::local_url;
use crate::config::Config;

const LOW_SPACE: ByteSize = ByteSize::gib(1);
/// The mesh needs no common clock. Certificates, the order of lists and whoever reads logs do.
const MAX_CLOCK_OFFSET_MS: u64 = 60_000;
/// 2026-01-01. A box with no battery for its clock starts long before.
const PLAUSIBLE_SECOND: i64 = 1_767_225_600;
const RENEW_HOURS: i64 = 7 * 24;
const ANSWER_WAIT: Duration = Duration::from_secs(5);

pub(super) fn disk(config: &Config) -> Finding {
    let data = config.data_dir();
    let shown = data.display();
    let nearest = data.ancestors().find(|it| it.exists()).unwrap_or(&data);
    let unusable = |why: &dyn std::fmt::Display| {
        format!("cannot write to {shown}: {why}; fix its permissions, or change node.data_dir")
    };
    let space = || {
        nearest.is_dir().then_some(()).ok_or_else(|| unusable(&"a file is in the way"))?;
        access(nearest, Access::WRITE_OK).map_err(|error| unusable(&error))?;
        if DataDir::stored_key(&data).map_err(|error| format!("{error:#}"))?.is_some()
            && config.store.url.is_none()
        {
            FolderStore::check(&data).map_err(|error| error.to_string())?;
        }
        let free = statvfs(nearest)
            .map(|it| ByteSize::b(it.f_bavail * it.f_frsize))
            .map_err(|error| unusable(&error))?;
        if free < config.limits.max_task_size {
            return Err(format!("{shown} has only {free} free; make room, or lower tasks.ttl"));
        }
        Ok(free)
    };
    match space() {
        Ok(free) if free < LOW_SPACE => {
            Finding::warning("disk", format!("{shown} has only {free} free"))
        }
        Ok(_) if data.metadata().is_ok_and(|it| it.permissions().mode() & 0o022 != 0) => {
            Finding::warning(
                "disk",
                format!("other users can replace the files in {shown}; run chmod 700 on it"),
            )
        }
        space => Finding::of("disk", space.map(|free| format!("{shown} has {free} free"))),
    }
}

/// `nodes` is what the admin listener has answered.
pub(super) async fn ports(config: &Config, nodes: &anyhow::Result<Vec<NodeEntry>>) -> Finding {
    let own = DataDir::stored_key(&config.data_dir()).ok().flatten().map(|key| node_of(&key));
    let outcome = match nodes {
        Ok(nodes) => match nodes.iter().find(|it| it.state == "self" && Some(it.id) != own) {
            Some(other) => Err(format!(
                "another node, {}, has admin.listen; give this one ports of its own",
                other.name
            )),
            None => answers(config).await.map_err(|why| {
                format!(
                    "server.listen does not answer: {}; see the node's log",
                    root_cause(why.as_ref())
                )
            }),
        },
        Err(why) => match are_free(config) {
            Ok(()) => {
                return Finding::warning(
                    "ports",
                    "free, so the node is not running; start it, and if it is a service that fails, see `journalctl -u a2a-mesh`",
                );
            }
            Err(taken) if why.is::<NeedsToken>() => Err(format!("{why} ({taken})")),
            Err(taken) => Err(taken.to_string()),
        },
    };
    Finding::of("ports", outcome)
}

async fn answers(config: &Config) -> anyhow::Result<String> {
    let url = local_url(config.server.scheme(), config.server.listen)?
        .join(".well-known/agent-card.json")?;
    http_client::builder(&config.tls_client()?)
        .build()?
        .get(url)
        .timeout(ANSWER_WAIT)
        .send()
        .await?
        .error_for_status()?;
    Ok(format!("the node answers on {} and {}", config.server.listen, config.admin.listen))
}

fn are_free(config: &Config) -> anyhow::Result<()> {
    let grpc = config.server.grpc_listen.map(|address| ("server.grpc_listen", address));
    for (setting, address) in
        [("server.listen", config.server.listen), ("admin.listen", config.admin.listen)]
            .into_iter()
            .chain(grpc)
    {
        Port::take(setting, address)?;
    }
    if config.is_member() {
        Ok(a2a_mesh_network::check_ports(&config.mesh.listen)?)
    } else {
        Ok(())
    }
}

pub(super) fn clock(nodes: &[NodeEntry]) -> Finding {
    let offsets = nodes
        .iter()
        .filter(|it| it.state == "alive")
        .filter_map(|it| Some((it.clock_offset_ms?.unsigned_abs(), &it.name)));
    let outcome = match (offsets.max(), Timestamp::now()) {
        (_, now) if now.as_second() < PLAUSIBLE_SECOND => {
            Err(format!("it says {now:.0}, which is long past; turn on NTP"))
        }
        (Some((offset, peer)), _) if offset > MAX_CLOCK_OFFSET_MS => {
            Err(format!("it is {} s from that of {peer}; turn on NTP on both", offset / 1000))
        }
        (Some((offset, _)), _) => Ok(format!("within {offset} ms of its neighbours'")),
        (None, now) => Ok(format!("{now:.0}, with no peer to compare it to")),
    };
    Finding::of("clock", outcome)
}

pub(super) async fn certificate(config: &Config) -> Option<Finding> {
    let expiry = config.server.tls.as_ref()?.expiry(&config.folder)?;
    let entries =
        admin_api::Args::default().get::<Vec<SettingsEntry>>(config, "api/settings").await;
    let own = entries.unwrap_or_default().into_iter().find(|it| it.is_this_node);
    if let Some(served) = own.and_then(|it| it.certificate_expiry).filter(|it| *it != expiry) {
        let problem = format!(
            "the node still serves one that expires at {served}, and not the file's; send it SIGHUP"
        );
        return Some(Finding::warning("certificate", problem));
    }
    let left = Timestamp::now().duration_until(expiry);
    let detail = format!("it expires at {expiry}");
    Some(match left.as_hours() {
        _ if left.is_negative() => Finding::of(
            "certificate",
            Err(format!("it expired at {expiry}; renew it, and send the node SIGHUP")),
        ),
        ..RENEW_HOURS => Finding::warning("certificate", detail),
        _ => Finding::of("certificate", Ok(detail)),
    })
}

pub(super) fn audit(config: &Config) -> Option<Finding> {
    let path = Some(config.audit_path()).filter(|_| config.audit.enabled)?;
    let folder = path.parent()?;
    let is_writable = match (path.exists(), folder.exists()) {
        (true, _) => path.is_file() && access(&path, Access::WRITE_OK).is_ok(),
        (false, true) => access(folder, Access::WRITE_OK).is_ok(),
        // The node makes only that folder.
        (false, false) => folder == config.data_dir(),
    };
    let shown = path.display();
    Some(Finding::of(
        "audit",
        if is_writable {
            Ok(format!("{shown} can be written"))
        } else {
            Err(format!("cannot write {shown}; make its folder, or change audit.path"))
        },
    ))
}
