//! Tests that need root or the system's help: real networks, a full disk, a clock that jumps, a memory cap.
#![cfg(test)]

mod clock;
mod confinement;
mod disk;
mod dns_sd;
mod edge;
mod lan;
mod memory;
mod partitions;

use a2a_mesh_harness::lab::Host;
use a2a_mesh_harness::{Node, SECRET};

const ECHO: &str = "[[agents]]\nname = 'echo'\nkind = 'echo'\n";

fn node(name: &str) -> Node {
    Node::new(env!("CARGO_BIN_EXE_a2a-mesh"), name)
}

/// A core node on the default mesh ports, which joins through `seed` and not by mDNS.
fn core(name: &str, host: &Host, seed: &Host) -> Node {
    host.holding(node(name)).with(&format!(
        "mesh = {{ secret = '{SECRET}', mdns = false, bootstrap = ['{}'] }}",
        seed.seed()
    ))
}

/// Core nodes `dc-1` to `dc-<count>` on one switch, which stands for the internet too.
struct Datacenter {
    nodes: Vec<Node>,
    hosts: Vec<Host>,
    switch: Host,
}

impl Datacenter {
    async fn of(count: usize) -> Self {
        let switch = Host::switch();
        let hosts: Vec<_> = (1..=count).map(|n| switch.plug(&format!("198.51.100.{n}"))).collect();
        let mut nodes = Vec::new();
        for (n, host) in (1..).zip(&hosts) {
            nodes.push(
                core(&format!("dc-{n}"), host, &hosts[0]).with("node.zone = 'dc'").started().await,
            );
        }
        Self { nodes, hosts, switch }
    }

    /// A node that is given nothing but an invite.
    async fn invite(&self, name: &str, host: &Host, settings: &str) -> Node {
        let mut edge = host.holding(node("unnamed")).with(settings);
        edge.environment =
            vec![("A2A_MESH_JOIN", self.nodes[0].invite(&["--name", name, "--agents", "*"]).await)];
        edge.started().await
    }
}
