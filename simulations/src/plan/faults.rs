//! Turns a scenario's faults into spans of time with one effect each.

use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::SignedDuration;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::{Dice, Nodes, Plan};
use crate::scenario::{Fault, Kind};

const RANDOM_FAULTS: usize = 10;
/// Crashes and partitions are listed more than once, since most promises are about them.
const RANDOM_KINDS: [Kind; 20] = {
    use Kind::*;
    [
        Crash,
        Crash,
        Crash,
        Crash,
        Restart,
        LoseDisk,
        Pause,
        RelayLoss,
        Partition,
        Partition,
        OneWay,
        Flap,
        Loss,
        Delay,
        Skew,
        SlowAgent,
        FailingAgent,
        HungAgent,
        StoppedAgent,
        Overload,
    ]
};

/// What a shared store adds to them. Lost disks and freezes are what it is for.
const SHARED_KINDS: [Kind; 7] = {
    use Kind::*;
    [DatabaseOutage, DatabaseOutage, DatabaseFailover, LostReplies, LoseDisk, LoseDisk, Pause]
};

#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub(crate) kind: Kind,
    pub(crate) from: Duration,
    pub(crate) until: Duration,
    pub(crate) nodes: Nodes,
    /// The other end of the links that it strikes.
    pub(crate) others: Nodes,
    pub(crate) effect: Effect,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    Crash,
    Restart,
    LoseDisk,
    /// The nodes are absent until the span begins.
    Join,
    Pause,
    /// Whichever relay each node has at the time crashes.
    RelayLoss,
    OneWay,
    /// A partition loses everything.
    Loss(f64),
    Delay(Duration),
    Skew(SignedDuration),
    /// Nothing can be stored, though things can be deleted.
    FullDisk,
    /// This share of the reads and writes fails.
    FailingDisk(f64),
    /// This share of the nodes' push notifications fails.
    FailingWebhook(f64),
    /// The nodes are cut off from the shared store.
    Outage,
    /// The store's primary is killed, and at the end its standby takes its place.
    Failover,
    /// This share of the store's replies is lost, whether or not the call took effect.
    LostReplies(f64),
    /// The nodes are shut out of the mesh for good, and go on running.
    Revoke,
    /// With no name, it strikes every agent of the nodes.
    Agent(Option<String>, Sickness),
    Overload(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sickness {
    Slow(f64),
    Failing(f64),
    Hung,
    /// It takes no new turn and fails its probes.
    Stopped,
}

impl Effect {
    pub(crate) fn is_of_database(&self) -> bool {
        matches!(self, Self::Outage | Self::Failover | Self::LostReplies(_))
    }
}

impl Span {
    pub(crate) fn covers(&self, at: Duration) -> bool {
        (self.from..self.until).contains(&at)
    }

    /// Whether nodes may come to disagree about each other or their agents.
    pub(crate) fn upsets_the_mesh(&self) -> bool {
        match self.effect {
            Effect::Agent(_, sickness) => sickness == Sickness::Stopped,
            Effect::Overload(_)
            | Effect::FullDisk
            | Effect::FailingDisk(_)
            | Effect::FailingWebhook(_) => false,
            _ => !self.effect.is_of_database(),
        }
    }

    pub(crate) fn describe(&self, plan: &Plan) -> String {
        let Self { kind, nodes, others, .. } = self;
        let amount = match &self.effect {
            Effect::Overload(factor) => return format!("{kind} ×{factor:.1}"),
            Effect::Loss(rate)
            | Effect::FailingDisk(rate)
            | Effect::FailingWebhook(rate)
            | Effect::LostReplies(rate)
            | Effect::Agent(_, Sickness::Failing(rate))
                if *rate < 1.0 =>
            {
                format!(" {:.0}%", rate * 100.0)
            }
            Effect::Agent(_, Sickness::Slow(factor)) => format!(" ×{factor:.1}"),
            Effect::Delay(by) => format!(" {by:.0?}"),
            Effect::Skew(by) if by.is_negative() => format!(" -{:#}", by.abs()),
            Effect::Skew(by) => format!(" {by:#}"),
            _ => String::new(),
        };
        let far = match &self.effect {
            Effect::Agent(Some(agent), _) => format!(", agent {agent}"),
            _ if others.is_empty() || nodes.len() + others.len() == plan.hosts.len() => {
                String::new()
            }
            _ => format!(" to {}", plan.names(others)),
        };
        format!("{kind}{amount}: {}{far}", plan.names(nodes))
    }
}

pub(super) fn draw(plan: &Plan) -> anyhow::Result<Vec<Span>> {
    let mut spans = Vec::new();
    for (number, fault) in (1..).zip(&plan.scenario.faults) {
        let dice = &mut plan.dice(format_args!("fault {number}"));
        check_keys(fault)
            .and_then(|()| check_aim(plan, fault))
            .and_then(|()| {
                recurring(plan, fault).try_for_each(|it| expand(plan, &it, dice, &mut spans))
            })
            .with_context(|| format!("in fault {number} ({})", fault.kind))?;
    }
    spans.sort_by_key(|span| span.from);
    Ok(spans)
}

/// `fault`, and each time that it comes again.
fn recurring(plan: &Plan, fault: &Fault) -> impl Iterator<Item = Fault> {
    std::iter::successors(Some(fault.clone()), |last| {
        let at = last.at.saturating_add(last.every?);
        (at < plan.scenario.duration).then(|| Fault { at, ..last.clone() })
    })
}

fn expand(
    plan: &Plan,
    fault: &Fault,
    dice: &mut Dice,
    spans: &mut Vec<Span>,
) -> anyhow::Result<()> {
    let kind = fault.kind;
    let end = plan.scenario.duration;
    ensure!(fault.at < end, "it begins after the scenario's duration");
    let mut nodes = plan.select(&fault.nodes)?;
    let lasts = fault.lasts.unwrap_or(end);
    let Some(effect) = effect(fault)? else {
        for _ in 0..fault.count.unwrap_or(RANDOM_FAULTS) {
            let within =
                fault.at..=fault.at.saturating_add(lasts).min(end - Duration::from_nanos(1));
            expand(plan, &random(plan, &nodes, within, dice), dice, spans)?;
        }
        return Ok(());
    };
    if kind == Kind::RelayLoss {
        nodes.retain(|node| plan.hosts[*node].is_behind_nat());
        ensure!(!nodes.is_empty(), "none of its nodes is behind NAT");
    }
    if kind == Kind::Revoke {
        nodes.retain(|node| plan.hosts[*node].zone.invited);
        ensure!(!nodes.is_empty(), "none of its nodes is invited");
    }
    if effect.is_of_database() {
        nodes.retain(|node| plan.shares_store(*node));
        ensure!(!nodes.is_empty(), "none of its nodes shares a store; set store = \"shared\"");
    }
    if let Some(agent) = &fault.agent {
        nodes.retain(|node| plan.hosts[*node].agents.contains(agent));
        ensure!(!nodes.is_empty(), "none of its nodes has the agent {agent}");
    }
    if let Some(count) = fault.count {
        nodes = nodes.into_iter().sample(dice, count).into_iter().collect();
    }
    let groups = match fault.stagger {
        Some(_) => nodes.into_iter().map(|node| Nodes::from([node])).collect(),
        None => vec![nodes],
    };
    for (place, nodes) in (0..).zip(groups) {
        let mut from = fault.at + fault.stagger.unwrap_or_default() * place;
        ensure!(from < end, "with its stagger it goes past the scenario's duration");
        let until = if matches!(kind, Kind::Join | Kind::Revoke) {
            from
        } else {
            from.saturating_add(lasts).min(end)
        };
        let is_of_links = matches!(effect, Effect::OneWay | Effect::Loss(_) | Effect::Delay(_));
        let nodes = if is_of_links { plan.with_neighbours(&nodes) } else { nodes };
        let others = match &fault.others {
            Some(others) => plan.with_neighbours(&plan.select(others)?),
            None if is_of_links => {
                let rest: Nodes = plan.nodes().filter(|node| !nodes.contains(node)).collect();
                // A fault of every node is one of every link.
                if rest.is_empty() { nodes.clone() } else { rest }
            }
            None => Nodes::new(),
        };
        let span = Span { kind, from, until, nodes, others, effect: effect.clone() };
        let Some(period) = fault.period else {
            spans.push(span);
            continue;
        };
        while from < until {
            spans.push(Span { from, until: until.min(from + period / 2), ..span.clone() });
            from += period;
        }
    }
    Ok(())
}

/// A key that its kind would ignore is a mistake.
fn check_keys(fault: &Fault) -> anyhow::Result<()> {
    use Kind::*;
    let keys: [(_, _, &[Kind]); 6] = [
        ("others", fault.others.is_some(), &[Partition, OneWay, Flap, Loss, Delay]),
        ("agent", fault.agent.is_some(), &[SlowAgent, FailingAgent, HungAgent, StoppedAgent]),
        (
            "rate",
            fault.rate.is_some(),
            &[Loss, FailingAgent, FailingDisk, FailingWebhook, LostReplies],
        ),
        ("factor", fault.factor.is_some(), &[SlowAgent, Overload]),
        ("by", fault.by.is_some(), &[Delay, Skew]),
        ("period", fault.period.is_some(), &[Flap]),
    ];
    for (key, is_given, kinds) in keys {
        ensure!(!is_given || kinds.contains(&fault.kind), "it takes no `{key}`");
    }
    for (key, is_given, kind) in [
        ("nodes", !fault.nodes.is_empty(), Overload),
        ("count", fault.count.is_some(), Overload),
        ("nodes", !fault.nodes.is_empty(), DatabaseFailover),
        ("count", fault.count.is_some(), DatabaseFailover),
        ("stagger", fault.stagger.is_some(), Overload),
        ("stagger", fault.stagger.is_some(), Random),
        ("for", fault.lasts.is_some(), Join),
        ("for", fault.lasts.is_some(), Revoke),
    ] {
        ensure!(!is_given || fault.kind != kind, "it takes no `{key}`");
    }
    Ok(())
}

/// So is a fault that could strike nothing.
fn check_aim(plan: &Plan, fault: &Fault) -> anyhow::Result<()> {
    ensure!(fault.count != Some(0), "`count` must be at least 1");
    ensure!(fault.lasts != Some(Duration::ZERO), "`for` must be more than 0");
    let is_long_enough = fault.every.is_none_or(|it| it >= Duration::from_millis(100));
    ensure!(is_long_enough, "`every` must be 100 ms or more");
    if let Some(others) = &fault.others {
        let ends = &plan.select(&fault.nodes)? | &plan.select(others)?;
        ensure!(ends.len() > 1, "there is no link between its `nodes` and `others`");
    }
    Ok(())
}

/// Absent for a random mix.
fn effect(fault: &Fault) -> anyhow::Result<Option<Effect>> {
    let rate = || fault.rate.context("it needs `rate`");
    let factor = || {
        let factor = fault.factor.filter(|it| (0.001..=1e6).contains(it));
        factor.context("it needs a `factor` from 0.001 to 1,000,000")
    };
    let by = || fault.by.context("it needs `by`");
    let agent = |sickness| Effect::Agent(fault.agent.clone(), sickness);
    Ok(Some(match fault.kind {
        Kind::Crash => Effect::Crash,
        Kind::Restart => Effect::Restart,
        Kind::LoseDisk => Effect::LoseDisk,
        Kind::Join => Effect::Join,
        Kind::Pause => Effect::Pause,
        Kind::RelayLoss => Effect::RelayLoss,
        Kind::Partition => Effect::Loss(1.0),
        Kind::OneWay => Effect::OneWay,
        Kind::Flap => {
            let is_long_enough = fault.period >= Some(Duration::from_millis(100));
            ensure!(is_long_enough, "it needs a `period` of 100 ms or more");
            Effect::Loss(1.0)
        }
        Kind::Loss => Effect::Loss(rate()?),
        Kind::Delay => Effect::Delay(by()?.try_into().context("`by` may not be negative")?),
        Kind::Skew => Effect::Skew(by()?),
        Kind::FullDisk => Effect::FullDisk,
        Kind::FailingDisk => Effect::FailingDisk(rate()?),
        Kind::FailingWebhook => Effect::FailingWebhook(rate()?),
        Kind::DatabaseOutage => Effect::Outage,
        Kind::DatabaseFailover => Effect::Failover,
        Kind::LostReplies => Effect::LostReplies(rate()?),
        Kind::Revoke => Effect::Revoke,
        Kind::SlowAgent => agent(Sickness::Slow(factor()?)),
        Kind::FailingAgent => agent(Sickness::Failing(rate()?)),
        Kind::HungAgent => agent(Sickness::Hung),
        Kind::StoppedAgent => agent(Sickness::Stopped),
        Kind::Overload => Effect::Overload(factor()?),
        Kind::Random => return Ok(None),
    }))
}

fn random(
    plan: &Plan,
    among: &Nodes,
    within: std::ops::RangeInclusive<Duration>,
    dice: &mut Dice,
) -> Fault {
    use Kind::*;
    let has_nat = among.iter().any(|node| plan.hosts[*node].is_behind_nat());
    let shared =
        if among.iter().any(|node| plan.shares_store(*node)) { &SHARED_KINDS[..] } else { &[] };
    let kind = [&RANDOM_KINDS, shared]
        .concat()
        .choose(dice)
        .copied()
        .filter(|it| has_nat || *it != RelayLoss);
    let kind = kind.unwrap_or(Crash);
    let at = dice.random_range(within);
    // From 100 ms to 30 s, evenly by magnitude, so that some faults are over before anyone notices.
    let lasts = Duration::from_millis((100.0 * 300f64.powf(dice.random())) as u64);
    let most = match kind {
        LoseDisk | RelayLoss => 1,
        Crash | Restart | Pause | Skew => 3,
        DatabaseFailover => return Fault { kind, at, lasts: Some(lasts), ..Fault::default() },
        _ => among.len() / 2,
    };
    let millis = if kind == Skew { -30_000..30_000 } else { 10..1_500 };
    let names = || among.iter().map(|node| plan.hosts[*node].name.clone());
    let is_link = matches!(kind, Partition | OneWay | Flap);
    Fault {
        kind,
        at,
        lasts: Some(lasts),
        nodes: names().collect(),
        count: Some(dice.random_range(1..=most.max(1))),
        stagger: None,
        every: None,
        // Some cuts leave a way round.
        others: (is_link && dice.random_bool(0.3)).then(|| names().sample(dice, most.max(1))),
        agent: None,
        rate: matches!(kind, Loss | FailingAgent | LostReplies)
            .then(|| dice.random_range(0.05..0.7)),
        factor: matches!(kind, SlowAgent | Overload).then(|| dice.random_range(2.0..8.0)),
        by: matches!(kind, Delay | Skew)
            .then(|| SignedDuration::from_millis(dice.random_range(millis))),
        period: (kind == Flap).then(|| Duration::from_millis(dice.random_range(500..12_000))),
    }
}
