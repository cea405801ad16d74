//! Network namespaces that are removed when the test ends. Nothing touches the host's network.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use a2a_mesh_harness::Node;

#[track_caller]
pub(crate) fn sh(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(
        output.status.success(),
        "{script}: {}(these tests need root)",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A namespace that starts with only loopback.
pub(crate) struct Host(String);

impl Host {
    pub(crate) fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name =
            format!("a2a-mesh-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        sh(&format!("ip netns add {name}; ip -n {name} link set lo up"));
        Self(name)
    }

    pub(crate) fn switch() -> Self {
        let switch = Self::new();
        sh(&format!(
            "ip -n {0} link add br0 type bridge mcast_snooping 0; ip -n {0} link set br0 up",
            switch.0
        ));
        switch
    }

    /// A new host on this switch.
    pub(crate) fn plug(&self, address: &str) -> Self {
        let (host, switch) = (Self::new(), &self.0);
        let (name, port) = (&host.0, format!("p{}", host.0.rsplit('-').next().unwrap()));
        sh(&format!(
            "ip -n {name} link add eth0 type veth peer name {port} netns {switch}
             ip -n {switch} link set {port} master br0 up
             ip -n {name} address add {address}/24 dev eth0
             ip -n {name} link set eth0 up"
        ));
        host
    }

    pub(crate) fn node(&self, name: &str) -> Node {
        let mut node = crate::node(name);
        node.launcher = ["ip", "netns", "exec", &self.0].map(Into::into).into();
        node
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.0]).status();
    }
}
