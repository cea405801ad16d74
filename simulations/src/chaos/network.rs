//! The namespaces of a real run: a hub that routes between the nodes, one for each node, and one
//! more for each NAT. Callers and agents are in the hub, and have a second link to every node.
//!
//! The namespaces have no names. Each is held by a process that ends when the runner does, however
//! that comes about, and the kernel then removes it with its links and rules.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::delay::{self, Delay};
use crate::plan::{Effect, Plan};
use crate::scenario::Nat;

/// The hub, on the callers' links and on the mesh's.
pub(super) const RUNNER: Ipv4Addr = Ipv4Addr::new(10, 99, 1, 1);
/// At that address: the primary, and the standby.
pub(super) const DATABASE_PORTS: [u16; 2] = [5432, 5433];
const GATEWAY: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 1);
/// Every NAT, to the nodes behind it.
const INSIDE: Ipv4Addr = Ipv4Addr::new(192, 168, 1, 1);
/// A path that is quicker than this stays in the kernel, whose own delay is of that order.
const LEAST_DELAY: Duration = Duration::from_millis(1);

/// Where callers reach the node.
pub(super) fn side_address(node: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 99, 0, (node as u8).wrapping_add(1))
}

/// Where peers see the nodes that have this uplink.
pub(super) fn public_address(uplink: usize) -> Ipv4Addr {
    Ipv4Addr::new(198, 18, 0, (uplink as u8).wrapping_add(1))
}

/// Where the node listens for peers. Different NATs hand out the same addresses, as real ones do.
pub(super) fn own_address(plan: &Plan, node: usize) -> Ipv4Addr {
    let host = &plan.hosts[node];
    let private = Ipv4Addr::new(192, 168, 1, ((node - host.uplink) as u8).wrapping_add(2));
    if host.is_behind_nat() { private } else { public_address(node) }
}

/// A helper process that ends when its input closes.
pub(super) struct Daemon(pub(super) Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        let _ = self.0.wait();
    }
}

struct Namespace(Daemon);

impl Namespace {
    fn new() -> anyhow::Result<Self> {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-ec", "ip link set lo up; echo; exec cat"]).process_group(0);
        let mut holder = Daemon(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let said = holder.0.stdout.take().map(|mut it| it.read_exact(&mut [0]));
        ensure!(matches!(said, Some(Ok(()))), "cannot make a network namespace");
        Ok(Self(holder))
    }

    fn pid(&self) -> u32 {
        self.0.0.id()
    }

    fn path(&self) -> String {
        format!("/proc/{}/ns/net", self.pid())
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.path())).arg(program);
        command
    }

    fn feed(&self, program: &str, arguments: &[&str], input: &str) -> anyhow::Result<()> {
        let mut command = self.command(program);
        // The runner's stdout is for its report alone.
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let fed = child.stdin.take().map_or(Ok(()), |mut it| it.write_all(input.as_bytes()));
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(fed?)
    }

    fn ip(&self, commands: &str) -> anyhow::Result<()> {
        self.feed("ip", &["-batch", "-"], commands)
    }

    fn nft(&self, rules: &str) -> anyhow::Result<()> {
        self.feed("nft", &["-f", "-"], rules)
    }

    /// A delayed packet comes back on another link than its sender's, which `rp_filter` would drop.
    fn become_router(&self) -> anyhow::Result<()> {
        let script = "cd /proc/sys/net/ipv4; echo 1 >ip_forward
                      echo 0 >conf/all/rp_filter; echo 0 >conf/default/rp_filter";
        self.feed("sh", &["-e"], script)
    }

    /// Joins `far` to this namespace. Each end is the name of a link and its address.
    fn join(
        &self,
        near_end: (&str, Ipv4Addr),
        far: &Self,
        far_end: (&str, Ipv4Addr),
    ) -> anyhow::Result<()> {
        let raise = |(link, own), (_, peer)| {
            format!("address add {own} peer {peer} dev {link}\nlink set {link} up\n")
        };
        let add = format!(
            "link add {} type veth peer name {} netns {}\n",
            near_end.0,
            far_end.0,
            far.pid()
        );
        self.ip(&(add + &raise(near_end, far_end)))?;
        far.ip(&raise(far_end, near_end))
    }
}

pub(super) struct Network {
    plan: Arc<Plan>,
    hub: Namespace,
    hosts: Vec<Namespace>,
    _nats: Vec<Namespace>,
    delay: Option<Delay>,
}

impl Network {
    /// Moves the calling thread into the hub for good.
    pub(super) fn build(plan: Arc<Plan>, has_tun: bool) -> anyhow::Result<Self> {
        let hub = Namespace::new()?;
        move_into_link_name_space(
            File::open(hub.path())?.as_fd(),
            Some(LinkNameSpaceType::Network),
        )
        .context("cannot enter a network namespace")?;
        hub.become_router()?;
        let (mut hosts, mut nats) = (Vec::new(), Vec::new());
        for (node, place) in plan.hosts.iter().enumerate() {
            let host = Namespace::new()?;
            hub.join((&format!("side{node}"), RUNNER), &host, ("side", side_address(node)))?;
            if place.is_behind_nat() && place.uplink == node {
                nats.push(make_nat(&hub, node, place.zone.nat)?);
            }
            let nat = nats.last().filter(|_| place.is_behind_nat());
            let router = nat.map_or((&hub, GATEWAY), |nat| (nat, INSIDE));
            plug(router, node, &host, own_address(&plan, node))?;
            hosts.push(host);
        }
        let delay = has_tun.then(Delay::start).transpose().context("cannot make a TUN device")?;
        if delay.is_some() {
            let link = delay::LINK;
            hub.ip(&format!(
                "link set {link} txqueuelen 10000 up\nroute add default dev {link} table 1\nrule add fwmark 1 table 1\n"
            ))?;
        }
        Ok(Self { plan, hub, hosts, _nats: nats, delay })
    }

    pub(super) fn command(&self, node: usize, program: impl AsRef<OsStr>) -> Command {
        self.hosts[node].command(program)
    }

    /// Replaces the hub's rules in one step. They drop packets, and mark those to be delayed.
    pub(super) fn set_faults(&self, active: &BTreeSet<usize>) -> anyhow::Result<()> {
        let mut pairs_by_action = BTreeMap::<_, Vec<_>>::new();
        let mut delays = BTreeMap::new();
        let nodes = self.plan.nodes().filter(|node| self.plan.hosts[*node].uplink == *node);
        for (from, to) in nodes.clone().flat_map(|from| nodes.clone().map(move |to| (from, to))) {
            let path = self.plan.path(from, to, active);
            let pair = (public_address(from), public_address(to));
            let mut add = |action| {
                pairs_by_action.entry(action).or_default().push(format!("{} . {}", pair.0, pair.1))
            };
            match (path.loss * 10_000.0).round() as u32 {
                0 => {}
                10_000 => add("drop".to_owned()),
                share => add(format!("numgen random mod 10000 < {share} drop")),
            }
            if path.latency >= LEAST_DELAY && self.delay.is_some() {
                add("meta mark set 1".to_owned());
                delays.insert(pair, path.latency);
            }
        }
        self.delay.iter().for_each(|delay| delay.set(delays.clone()));
        let rule = |(action, pairs): (String, Vec<_>)| {
            format!("ip saddr . ip daddr {{ {} }} {action}\n", pairs.join(", "))
        };
        let spans = active.iter().map(|span| &self.plan.spans[*span]);
        let cut_off = spans.filter(|it| it.effect == Effect::Outage).flat_map(|it| &it.nodes);
        let [primary, standby] = DATABASE_PORTS;
        let cut = |node: &usize| {
            format!("ip saddr {} tcp dport {{ {primary}, {standby} }} drop\n", side_address(*node))
        };
        self.hub.nft(&format!(
            "flush ruleset
             table ip faults {{
                 chain links {{
                     type filter hook prerouting priority -300;
                     iifname \"{}\" accept
                     {}
                 }}
             }}\n",
            delay::LINK,
            String::from_iter(pairs_by_action.into_iter().map(rule).chain(cut_off.map(cut))),
        ))
    }
}

/// Gives `far` an address, and a way out through the router.
fn plug(
    (router, gateway): (&Namespace, Ipv4Addr),
    node: usize,
    far: &Namespace,
    address: Ipv4Addr,
) -> anyhow::Result<()> {
    router.join((&format!("mesh{node}"), gateway), far, ("mesh", address))?;
    far.ip(&format!("route add default via {gateway}\n"))
}

fn make_nat(hub: &Namespace, uplink: usize, nat: Nat) -> anyhow::Result<Namespace> {
    let router = Namespace::new()?;
    let ports = if nat == Nat::Symmetric { "fully-random" } else { "" };
    router.become_router()?;
    plug((hub, GATEWAY), uplink, &router, public_address(uplink))?;
    router.nft(&format!(
        "add table ip router
         add chain ip router out {{ type nat hook postrouting priority 100; }}
         add rule ip router out oifname mesh masquerade {ports}
         add chain ip router in {{ type filter hook input priority 0; }}
         add rule ip router in iifname mesh ct state new drop\n"
    ))?;
    Ok(router)
}
