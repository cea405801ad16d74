//! One run of a scenario: its nodes, and the faults and tasks that its seed draws. Both harnesses
//! follow the same plan, and no setting has a say in what is drawn.

mod faults;
mod orders;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::SignedDuration;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use sha2::{Digest, Sha256};

pub(crate) use self::faults::{Effect, Sickness, Span};
pub(crate) use self::orders::Order;
use crate::scenario::{Agent, Nat, Scenario, StoreKind, Zone};

/// One way, between two nodes of a zone.
const LAN: Duration = Duration::from_micros(200);
/// How many nodes the others are told to join.
const SEEDS: usize = 2;

/// Unlike rand's `SmallRng`, it draws the same numbers on every platform.
pub(crate) type Dice = Xoshiro256PlusPlus;
/// Nodes go by their place in [`Plan::hosts`].
pub(crate) type Nodes = BTreeSet<usize>;

pub(crate) struct Plan {
    pub(crate) scenario: Scenario,
    pub(crate) seed: u64,
    pub(crate) hosts: Vec<Host>,
    pub(crate) spans: Vec<Span>,
    pub(crate) orders: Vec<Order>,
    has_edge_callers: bool,
}

/// The place of one node, which outlasts its restarts.
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) zone_name: String,
    pub(crate) zone: Zone,
    pub(crate) agents: Vec<String>,
    /// The first of the nodes that reach the backbone by the same link: itself, unless they share a NAT.
    pub(crate) uplink: usize,
}

impl Host {
    pub(crate) fn is_behind_nat(&self) -> bool {
        self.zone.nat != Nat::None
    }

    pub(crate) fn is_relay(&self) -> bool {
        !self.zone.invited && !self.is_behind_nat()
    }
}

/// What a packet from one node to another meets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Path {
    pub(crate) latency: Duration,
    /// 1 on a link that is cut.
    pub(crate) loss: f64,
}

impl Plan {
    pub(crate) fn new(scenario: &Scenario, seed: u64) -> anyhow::Result<Self> {
        let mut hosts = Vec::new();
        for (name, zone) in &scenario.zones {
            let first = hosts.len();
            hosts.extend((0..zone.nodes).map(|place| Host {
                name: format!("{name}-{}", place + 1),
                zone_name: name.clone(),
                zone: zone.clone(),
                agents: Vec::new(),
                uplink: if zone.one_nat { first } else { first + place },
            }));
        }
        let mut plan = Self {
            scenario: scenario.clone(),
            seed,
            hosts,
            spans: Default::default(),
            orders: Default::default(),
            has_edge_callers: false,
        };
        for (name, agent) in &scenario.agents {
            for node in plan.select(&agent.on).with_context(|| format!("in agents.{name}.on"))? {
                plan.hosts[node].agents.push(name.clone());
            }
        }
        plan.spans = faults::draw(&plan)?;
        ensure!(
            plan.seeds().next().is_some(),
            "some node must be neither invited, late nor behind NAT"
        );
        ensure!(
            plan.hosts.iter().all(|it| it.zone.invited || !it.zone.lies),
            "a zone that `lies` must be invited"
        );
        plan.orders = orders::draw(&plan)?;
        plan.has_edge_callers = plan.orders.iter().any(|order| order.owner != order.caller);
        Ok(plan)
    }

    /// Each `purpose` has its own dice, so that one more draw for one changes nothing for another.
    pub(crate) fn dice(&self, purpose: impl Display) -> Dice {
        Dice::from_seed(Sha256::digest(format!("{} {purpose}", self.seed)).into())
    }

    pub(crate) fn nodes(&self) -> std::ops::Range<usize> {
        0..self.hosts.len()
    }

    pub(crate) fn cores(&self) -> impl Iterator<Item = usize> {
        self.nodes().filter(|node| !self.hosts[*node].zone.invited)
    }

    /// Whether the core nodes share a store.
    pub(crate) fn is_shared(&self) -> bool {
        self.scenario.store == StoreKind::Shared
    }

    pub(crate) fn shares_store(&self, node: usize) -> bool {
        self.is_shared() && !self.hosts[node].zone.invited
    }

    /// The node whose outside agent the replica on `node` calls.
    pub(crate) fn agent_host(&self, node: usize, agent: &str) -> usize {
        let first = self.hosts.iter().position(|host| host.agents.iter().any(|it| it == agent));
        first.filter(|_| self.agent(agent).one_url).unwrap_or(node)
    }

    pub(crate) fn agent(&self, name: &str) -> &Agent {
        &self.scenario.agents[name]
    }

    /// The name by which the mesh knows a caller of `node`.
    pub(crate) fn owner(&self, node: usize, caller: &str) -> String {
        let host = &self.hosts[node];
        if host.zone.invited { format!("{}/{caller}", host.name) } else { caller.to_owned() }
    }

    /// The allow list of every agent.
    pub(crate) fn allow(&self) -> Option<Vec<String>> {
        self.has_edge_callers.then(|| vec!["*".into(), "*/*".into()])
    }

    /// Whether `node` is to be told of `peer`.
    pub(crate) fn is_told_of(&self, node: usize, peer: usize) -> bool {
        !self.hosts[node].zone.invited || self.is_public(peer)
    }

    /// Whether invited nodes are to be told of `node`.
    pub(crate) fn is_public(&self, node: usize) -> bool {
        let host = &self.hosts[node];
        !host.zone.invited || (self.has_edge_callers && !host.agents.is_empty())
    }

    pub(crate) fn deadline(&self, agent: &str) -> Duration {
        self.agent(agent).deadline.unwrap_or(self.scenario.settings.tasks.deadline)
    }

    pub(crate) fn seeds(&self) -> impl Iterator<Item = usize> {
        self.nodes().filter(|it| self.hosts[*it].is_relay() && !self.joins_late(*it)).take(SEEDS)
    }

    pub(crate) fn joins_late(&self, node: usize) -> bool {
        self.spans.iter().any(|it| it.effect == Effect::Join && it.nodes.contains(&node))
    }

    /// Each of `names` is a zone, a node, or a range such as `dc-1..3`. None means every node.
    fn select(&self, names: &[String]) -> anyhow::Result<Nodes> {
        let find = |name: &str| self.hosts.iter().position(|host| host.name == name);
        let range = |name: &str| {
            let (first, last) = name.split_once("..")?;
            Some(find(first)?..=find(&format!("{}-{last}", first.rsplit_once('-')?.0))?)
        };
        let mut nodes: Nodes = self.nodes().filter(|_| names.is_empty()).collect();
        for name in names {
            nodes.extend(self.nodes().filter(|node| self.hosts[*node].zone_name == *name));
            if !self.scenario.zones.contains_key(name) {
                let named = find(name)
                    .map(|node| node..=node)
                    .or_else(|| range(name))
                    .filter(|it| !it.is_empty());
                nodes.extend(named.with_context(|| format!("{name} is no zone, node or range"))?);
            }
        }
        Ok(nodes)
    }

    /// `nodes`, and those that share an uplink with one of them.
    fn with_neighbours(&self, nodes: &Nodes) -> Nodes {
        let uplinks: Nodes = nodes.iter().map(|node| self.hosts[*node].uplink).collect();
        self.nodes().filter(|node| uplinks.contains(&self.hosts[*node].uplink)).collect()
    }

    pub(crate) fn names(&self, nodes: &Nodes) -> String {
        let names: Vec<_> = nodes.iter().take(4).map(|node| &*self.hosts[*node].name).collect();
        match nodes.len() - names.len() {
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }

    /// `active` are places in [`Self::spans`].
    pub(crate) fn path(&self, from: usize, to: usize, active: &BTreeSet<usize>) -> Path {
        let a = &self.hosts[from];
        let b = &self.hosts[to];
        if from != to && a.uplink == b.uplink {
            return Path { latency: LAN, loss: 0.0 };
        }
        let (mut latency, mut passes) = match a.zone_name == b.zone_name && !a.is_behind_nat() {
            true => (LAN, 1.0),
            false => {
                (LAN + a.zone.latency + b.zone.latency, (1.0 - a.zone.loss) * (1.0 - b.zone.loss))
            }
        };
        for Span { nodes, others, effect, .. } in active.iter().map(|span| &self.spans[*span]) {
            let outward = nodes.contains(&from) && others.contains(&to);
            let either = outward || (nodes.contains(&to) && others.contains(&from));
            match *effect {
                Effect::OneWay if outward => passes = 0.0,
                Effect::Loss(rate) if either => passes *= 1.0 - rate,
                Effect::Delay(by) if either => latency += by,
                _ => {}
            }
        }
        Path { latency, loss: 1.0 - passes }
    }

    /// How far the node's clock is ahead.
    pub(crate) fn skew(&self, node: usize, active: &BTreeSet<usize>) -> SignedDuration {
        let spans = active.iter().map(|it| &self.spans[*it]).filter(|it| it.nodes.contains(&node));
        let skews =
            spans.filter_map(|it| if let Effect::Skew(by) = it.effect { Some(by) } else { None });
        skews.fold(SignedDuration::ZERO, SignedDuration::saturating_add)
    }

    pub(crate) fn is_ever_skewed(&self, node: usize) -> bool {
        self.spans.iter().any(|it| matches!(it.effect, Effect::Skew(_)) && it.nodes.contains(&node))
    }

    /// What is wrong with one replica at the time `at`, and until when.
    pub(crate) fn sicknesses(
        &self,
        node: usize,
        agent: &str,
        at: Duration,
    ) -> impl Iterator<Item = (Sickness, Duration)> {
        self.spans.iter().filter_map(move |span| match &span.effect {
            Effect::Agent(name, sickness)
                if span.covers(at)
                    && span.nodes.contains(&node)
                    && name.as_ref().is_none_or(|name| name == agent) =>
            {
                Some((*sickness, span.until))
            }
            _ => None,
        })
    }
}
