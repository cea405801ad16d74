//! Network namespaces that are removed when the test ends. Nothing touches the host's network.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::Node;

/// Runs `script`, and returns its output.
#[track_caller]
pub fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(
        output.status.success(),
        "{script}: {}(this needs root)",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// A namespace that starts with only loopback.
pub struct Host {
    name: String,
    pub address: String,
}

/// How a site's router treats its hosts' packets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nat {
    /// It keeps source ports, so a hole can be punched.
    Friendly,
    /// Each destination sees another port, so none can.
    Symmetric,
}

/// A process that is killed with its test.
pub struct Daemon(pub Child);

impl Host {
    pub fn alone() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name =
            format!("a2a-mesh-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        sh(&format!("ip netns add {name}; ip -n {name} link set lo up"));
        Self { name, address: "127.0.0.1".into() }
    }

    pub fn switch() -> Self {
        let switch = Self::alone();
        switch.sh("ip link add br0 type bridge mcast_snooping 0; ip link set br0 up");
        switch
    }

    /// A new host on this switch.
    pub fn plug(&self, address: &str) -> Self {
        let mut host = Self::alone();
        let port = format!("p{}", host.name.rsplit('-').next().unwrap());
        host.sh(&format!("ip link add eth0 type veth peer name {port} netns {}", self.name));
        self.sh(&format!("ip link set {port} master br0 up"));
        host.sh(&format!("ip address add {address}/24 dev eth0; ip link set eth0 up"));
        host.address = address.into();
        host
    }

    /// A router on this switch, and the host behind it. Every site has the same private addresses.
    pub fn site(&self, address: &str, nat: Nat) -> (Self, Self) {
        let (router, host) = (self.plug(address), Self::alone());
        let ports = if nat == Nat::Symmetric { "fully-random" } else { "" };
        router.sh(&format!(
            "ip link add lan type veth peer name eth0 netns {}
             ip address add 192.168.1.1/24 dev lan; ip link set lan up
             echo 1 >/proc/sys/net/ipv4/ip_forward
             nft 'add table ip router
                  add chain ip router out {{ type nat hook postrouting priority 100; }}
                  add rule ip router out oifname eth0 masquerade {ports}
                  add chain ip router in {{ type filter hook input priority 0; }}
                  add rule ip router in iifname eth0 ct state new drop'",
            host.name
        ));
        host.sh("ip address add 192.168.1.2/24 dev eth0; ip link set eth0 up; ip route add default via 192.168.1.1");
        (router, host)
    }

    /// Drops the packets that arrive and match `matching`, an nftables expression.
    pub fn drop_incoming(&self, matching: &str) {
        self.sh(&format!(
            "nft 'add table ip faults
                  add chain ip faults in {{ type filter hook prerouting priority -300; }}
                  add rule ip faults in iifname eth0 {matching} drop'"
        ));
    }

    pub fn heal(&self) {
        self.sh("nft 'add table ip faults; delete table ip faults'");
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        sh(&format!("ip netns exec {} sh -ec '{}'", self.name, script.replace('\'', r"'\''")))
    }

    pub fn spawn(&self, words: &[&str]) -> Daemon {
        Daemon(
            Command::new("ip")
                .args(["netns", "exec", &self.name])
                .args(words)
                .stdin(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Makes `node`, and its client commands, run here.
    pub fn holding(&self, mut node: Node) -> Node {
        node.launcher = ["ip", "netns", "exec", &self.name].map(Into::into).into();
        node
    }

    /// This host's default mesh port, as an entry of `mesh.bootstrap`.
    pub fn seed(&self) -> String {
        format!("/ip4/{}/udp/18803/quic-v1", self.address)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.name]).status();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
