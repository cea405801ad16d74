//! The peers and the relays.

use std::collections::BTreeSet;
use std::time::Duration;

use a2a_mesh_admin::NodeEntry;
use a2a_mesh_common::data_dir::JOIN_ERROR_FILE;
use a2a_mesh_common::settings::read_text;
use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use tokio::net::TcpStream;

use super::Finding;
use crate::config::Config;

const CONNECT_WAIT: Duration = Duration::from_secs(3);

/// `nodes` is absent if the node is not running.
pub(super) async fn examine(config: &Config, nodes: Option<&[NodeEntry]>) -> Vec<Finding> {
    if let Some(problem) = failure_to_join(config, nodes.is_some()) {
        return vec![Finding::of("joining", Err(problem))];
    } else if !config.is_member() {
        return vec![Finding::of(
            "peers",
            Ok("the node is in no mesh: it has no mesh.secret, and has not joined with an invite"
                .into()),
        )];
    }
    let Some((nodes, own)) =
        nodes.and_then(|nodes| Some((nodes, nodes.iter().find(|it| it.state == "self")?)))
    else {
        return vec![Finding::warning("peers", "not checked, since the node does not answer")];
    };
    let named = |states: &[&str]| {
        nodes
            .iter()
            .filter(|it| states.contains(&&*it.state))
            .map(|it| &*it.name)
            .collect::<Vec<_>>()
    };
    let up = named(&["alive", "suspect"]);
    let dead = named(&["dead"]);
    let is_invited = own.role == "invited";
    let peers = match (up.len(), dead.len()) {
        (0, 0) if config.store.url.is_some() => Finding::warning(
            "peers",
            "none has joined yet; start another core node with the same store.url",
        ),
        (0, 0) if config.mesh.bootstrap.is_empty() && !is_invited => Finding::warning(
            "peers",
            "none has joined yet; give another node this one as its mesh.bootstrap, or invite one",
        ),
        (0, _) if let Some(refusal) = &own.refusal => {
            let cure = if is_invited {
                "join with a new invite, and if it was revoked, an empty data folder"
            } else {
                "give all core nodes the same mesh.secret"
            };
            Finding::of(
                "peers",
                Err(format!("a peer has turned this node away ({refusal}); {cure}")),
            )
        }
        (0, _) => Finding::of(
            "peers",
            Err(format!("none is in reach: {}", why_alone(&config.mesh.bootstrap).await)),
        ),
        (up, 0) => Finding::of("peers", Ok(format!("{up} alive"))),
        (up, _) => Finding::warning("peers", format!("{up} alive; dead: {}", dead.join(", "))),
    };
    let relays: Vec<_> =
        nodes.iter().filter(|it| own.relays.contains(&it.id)).map(|it| &*it.name).collect();
    let relay = match (config.mesh.is_behind_nat(is_invited), &relays[..]) {
        (false, _) => Ok("none is needed, since peers dial this node".into()),
        (true, []) => Err("the node is behind NAT and has none; it needs a core node that it can dial, with mesh.relay on".into()),
        (true, relays) => Ok(format!("reached through {}", relays.join(" and "))),
    };
    let twin = own.twin.iter().map(|problem| Finding::of("key", Err(problem.clone())));
    let ungranted = nodes
        .iter()
        .filter(|it| !it.not_granted.is_empty() && (!is_invited || it.id == own.id))
        .map(ungranted);
    let drained = own.drained.then(|| {
        Finding::warning(
            "service",
            format!("the node is drained; `a2a-mesh resume {}` puts it back in service", own.name),
        )
    });
    let is_absent_core = |it: &&NodeEntry| {
        !is_invited
            && config.store.url.is_none()
            && it.role == "core"
            && ["dead", "left"].contains(&&*it.state)
    };
    let absent = nodes.iter().filter(is_absent_core).map(|it| {
        let name = &it.name;
        Finding::warning("core nodes", format!(
            "{name} is down, which can hold up lists and keyed sends; if it is gone for good, run `a2a-mesh forget {name}`"
        ))
    });
    [peers, Finding::of("relay", relay)]
        .into_iter()
        .chain(absent)
        .chain(twin)
        .chain(drained)
        .chain(ungranted)
        .collect()
}

/// It is a failure of the node that has the agent, and only worth a look at any other.
fn ungranted(node: &NodeEntry) -> Finding {
    let NodeEntry { name, agents, not_granted, .. } = node;
    let all =
        Vec::from_iter(BTreeSet::from_iter(agents.iter().chain(not_granted).cloned())).join(",");
    let problem = format!(
        "{name} may not offer {}; if it should, run `a2a-mesh grant {name} --agents {all}` at a core node, and if not, set share = false",
        not_granted.join(", ")
    );
    if node.state == "self" {
        Finding::of("grants", Err(problem))
    } else {
        Finding::warning("grants", problem)
    }
}

fn failure_to_join(config: &Config, is_running: bool) -> Option<String> {
    let stored = read_text(&config.data_dir().join(JOIN_ERROR_FILE))
        .ok()
        .filter(|_| !is_running && config.mesh.secret.is_none());
    let has_invite = std::env::var_os("A2A_MESH_JOIN").is_some_and(|it| !it.is_empty());
    let untried =
        || "the node has an invite, and has not joined; start it with `a2a-mesh run`".into();
    stored
        .map(|problem| format!("the node could not join: {problem}"))
        .or((has_invite && !config.is_member()).then(untried))
}

/// Tells a closed port from a node that refuses this one.
async fn why_alone(bootstrap: &[Multiaddr]) -> String {
    let mut problem = "check that a peer runs and that its mesh port is open; the node's log gives each dial's error".to_owned();
    for (address, socket) in
        bootstrap.iter().filter_map(|address| Some((address, tcp_socket(address)?)))
    {
        let why = match tokio::time::timeout(CONNECT_WAIT, TcpStream::connect(socket)).await {
            Ok(Ok(_)) => {
                return format!(
                    "{address} answers, but is no peer; check that both have the same mesh.secret, and see the node's log"
                );
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".into(),
        };
        problem = format!(
            "cannot connect to {address}: {why}; start that node, open its port, or correct mesh.bootstrap"
        );
    }
    problem
}

fn tcp_socket(address: &Multiaddr) -> Option<(String, u16)> {
    let mut parts = address.iter();
    let host = match parts.next()? {
        Protocol::Ip4(ip) => ip.to_string(),
        Protocol::Ip6(ip) => ip.to_string(),
        Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name) => name.into(),
        _ => return None,
    };
    if let Protocol::Tcp(port) = parts.next()? { Some((host, port)) } else { None }
}
