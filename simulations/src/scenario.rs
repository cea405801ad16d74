//! A scenario as its file states it. [`crate::plan`] turns it and a seed into one run.

pub(crate) mod figure;
mod settings;

use std::collections::BTreeMap;
use std::time::Duration;

use a2a_mesh_actors::tables;
use anyhow::{Context, bail, ensure};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

pub(crate) use self::figure::Figure;
pub(crate) use self::settings::SETTING_KEYS;
use self::settings::Settings;

macro_rules! shipped {
    ($($name:literal),* $(,)?) => {
        [$(($name, include_str!(concat!("../scenarios/", $name, ".toml")))),*]
    };
}

pub(crate) const SHIPPED: &[(&str, &str)] = &shipped![
    "datacenter-and-edge",
    "rolling-restart",
    "split-brain",
    "sleeping-edge",
    "shops",
    "sick-replica",
    "overload",
    "ten-thousand-boxes",
    "thousand-nodes",
    "random",
    "random-shared",
    "lost-machines",
    "smoke",
    "storm",
    "upkeep",
    "planted",
    "planted-history",
    "planted-shared",
    "planted-upkeep",
    "compare-affinity",
    "compare-breakers",
    "compare-discovery",
    "compare-admission",
];

tables! {
    Scenario {
        #[serde(skip)]
        name: String = String::new(),
        description: String = String::new(),
        /// How long load and faults go on.
        #[serde(with = "humantime_serde")]
        duration: Duration = Duration::from_secs(60),
        /// How long the mesh then has to converge, and tasks to end.
        #[serde(with = "humantime_serde")]
        settle: Duration = Duration::from_secs(180),
        /// Nodes begin with each other's records, in virtual time only.
        formed: bool = false,
        store: StoreKind = StoreKind::Own,
        zones: BTreeMap<String, Zone> = BTreeMap::new(),
        agents: BTreeMap<String, Agent> = BTreeMap::new(),
        workloads: BTreeMap<String, Workload> = BTreeMap::new(),
        faults: Vec<Fault> = Vec::new(),
        settings: Settings = Settings::default(),
        expect: Expect = Expect::default(),
        /// Each is laid over the rest of the file by `compare`.
        variants: Vec<Variant> = Vec::new(),
        /// The figures that `compare` shows.
        compare: Vec<Figure> = vec![Figure::SuccessRate, Figure::P50, Figure::P99],
        /// `settings` as it was written, for real nodes.
        #[serde(skip)]
        config: Table = Table::new(),
    }

    Variant {
        name: String = String::new(),
        set: Table = Table::new(),
    }

    Zone {
        nodes: usize = 1,
        /// One way, between a node and the backbone that joins the zones.
        #[serde(with = "humantime_serde")]
        latency: Duration = Duration::ZERO,
        loss: f64 = 0.0,
        nat: Nat = Nat::None,
        /// Its nodes share a LAN, one NAT and its uplink.
        one_nat: bool = false,
        invited: bool = false,
        /// Its nodes, which must be invited, make up results for tasks that they never took.
        lies: bool = false,
        /// What one sync of the disk takes.
        #[serde(with = "humantime_serde")]
        sync: Duration = Duration::from_millis(2),
    }

    Agent {
        on: Vec<String> = Vec::new(),
        #[serde(with = "humantime_serde")]
        latency: Duration = Duration::from_millis(200),
        failure_rate: f64 = 0.0,
        /// With more turns than this at once, each takes longer in proportion.
        capacity: usize = usize::MAX,
        chunks: u32 = 3,
        skills: Vec<String> = Vec::new(),
        idempotent: bool = false,
        /// All of its replicas call one outside agent.
        one_url: bool = false,
        max_concurrent: usize = 64,
        max_queued: usize = 1000,
        saturation: Option<Saturation> = None,
        #[serde(with = "humantime_serde")]
        deadline: Option<Duration> = None,
    }

    Saturation {
        #[serde(with = "humantime_serde")]
        base_delay: Duration = Duration::from_secs(1),
        km: f64 = 0.5,
    }

    Workload {
        /// An agent's name, `skill.<id>`, or `/` for the routing rules.
        targets: Vec<String> = Vec::new(),
        choose: Choose = Choose::Random,
        /// New tasks a second.
        rate: f64 = 1.0,
        through: Vec<String> = Vec::new(),
        callers: Vec<String> = vec!["ci".into(), "ops".into()],
        styles: Vec<Style> = vec![Style::Stream, Style::Blocking, Style::Poll],
        /// By default few enough that callers pick the same ones.
        contexts: u32 = 4,
        /// This and the next four are shares of the tasks.
        conversations: f64 = 0.1,
        questions: f64 = 0.1,
        cancels: f64 = 0.05,
        keys: f64 = 0.1,
        pushes: f64 = 0.0,
    }

    Expect {
        success_rate: Option<f64> = None,
        first_try_rate: Option<f64> = None,
        #[serde(with = "humantime_serde")]
        downtime: Option<Duration> = None,
        #[serde(with = "humantime_serde")]
        p99: Option<Duration> = None,
        #[serde(with = "humantime_serde")]
        detection: Option<Duration> = None,
        #[serde(with = "humantime_serde")]
        spread: Option<Duration> = None,
        #[serde(with = "humantime_serde")]
        convergence: Option<Duration> = None,
        idle_bytes_per_second: Option<f64> = None,
        invited_bytes_per_second: Option<f64> = None,
    }
}

/// That of the core nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum StoreKind {
    Own,
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Nat {
    None,
    /// It keeps source ports, so a hole can be punched.
    Friendly,
    Symmetric,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Choose {
    Random,
    /// The target with the fewest of the workload's tasks, as a load balancer would choose.
    LeastLoaded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Style {
    Stream,
    Blocking,
    Poll,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    #[serde(default, with = "humantime_serde")]
    pub(crate) at: Duration,
    /// Absent means to the end of the scenario.
    #[serde(default, rename = "for", with = "humantime_serde")]
    pub(crate) lasts: Option<Duration>,
    /// It comes again this often, to nodes that are drawn anew.
    #[serde(default, with = "humantime_serde")]
    pub(crate) every: Option<Duration>,
    #[serde(default)]
    pub(crate) nodes: Vec<String>,
    /// Draws this many of `nodes`. For a random mix, it is the number of faults.
    pub(crate) count: Option<usize>,
    /// Strikes the nodes one at a time, this far apart.
    #[serde(default, with = "humantime_serde")]
    pub(crate) stagger: Option<Duration>,
    /// The other end of the links. Absent means every other node.
    pub(crate) others: Option<Vec<String>>,
    pub(crate) agent: Option<String>,
    pub(crate) rate: Option<f64>,
    pub(crate) factor: Option<f64>,
    pub(crate) by: Option<SignedDuration>,
    #[serde(default, with = "humantime_serde")]
    pub(crate) period: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    #[default]
    Crash,
    Restart,
    LoseDisk,
    Join,
    Pause,
    RelayLoss,
    Partition,
    OneWay,
    Flap,
    Loss,
    Delay,
    Skew,
    FullDisk,
    FailingDisk,
    FailingWebhook,
    DatabaseOutage,
    DatabaseFailover,
    LostReplies,
    Revoke,
    SlowAgent,
    FailingAgent,
    HungAgent,
    StoppedAgent,
    Overload,
    Random,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Scenario {
    /// `source` is a file, or else the name of a shipped scenario. Each of `changes` is a line of
    /// TOML, and they are laid over it.
    pub(crate) fn load(
        source: &str,
        changes: &[String],
        variant: Option<&Variant>,
    ) -> anyhow::Result<Self> {
        let shipped = SHIPPED.iter().find(|(name, _)| *name == source);
        let text = match (std::fs::read_to_string(source), shipped) {
            (Ok(text), _) => text,
            (Err(_), Some((_, text))) => (*text).to_owned(),
            (Err(error), None) => {
                bail!(
                    "cannot read {source}: {error}; `a2a-mesh-sim list` names the shipped scenarios"
                )
            }
        };
        Self::parse(source, &text, changes, variant)
    }

    pub(crate) fn parse(
        source: &str,
        text: &str,
        changes: &[String],
        variant: Option<&Variant>,
    ) -> anyhow::Result<Self> {
        // Parsed on its own first, because only then does an error have a line number.
        toml::from_str::<Self>(text).with_context(|| format!("in {source}"))?;
        let mut table: Table = text.parse()?;
        for change in changes {
            lay_over(&mut table, change.parse().with_context(|| format!("in --set {change}"))?);
        }
        lay_over(&mut table, variant.map(|it| it.set.clone()).unwrap_or_default());
        let config = table.get("settings").and_then(Value::as_table).cloned().unwrap_or_default();
        let scenario: Self =
            table.try_into().with_context(|| format!("in {source}, as changed"))?;
        scenario.check().with_context(|| format!("in {source}"))?;
        Ok(Self { name: source.to_owned(), config, ..scenario })
    }

    fn check(&self) -> anyhow::Result<()> {
        self.settings.check(self.duration.saturating_add(self.settle))?;
        ensure!(!self.duration.is_zero(), "duration must be more than 0");
        ensure!(!self.zones.is_empty(), "it needs a zone, such as zones.dc.nodes = 3");
        let callers = self.workloads.values().flat_map(|it| &it.callers);
        for name in self.zones.keys().chain(self.agents.keys()).chain(callers) {
            let is_plain = |it: char| matches!(it, 'a'..='z' | '0'..='9' | '_' | '-');
            ensure!(
                (1..=48).contains(&name.len()) && name.chars().all(is_plain),
                "the name {name:?} must be 1 to 48 of a-z, 0-9, _ and -"
            );
        }
        let mut shares = Vec::new();
        shares.extend(self.expect.success_rate.map(|it| ("expect.success_rate".to_owned(), it)));
        shares.extend(self.expect.first_try_rate.map(|it| ("expect.first_try_rate".into(), it)));
        for (name, zone) in &self.zones {
            shares.push((format!("zones.{name}.loss"), zone.loss));
            ensure!(!zone.one_nat || zone.nat != Nat::None, "zones.{name}.one_nat needs a `nat`");
        }
        for (name, agent) in &self.agents {
            shares.push((format!("agents.{name}.failure_rate"), agent.failure_rate));
            ensure!(
                agent.capacity > 0 && agent.max_concurrent > 0,
                "agents.{name}: capacity and max_concurrent must be at least 1"
            );
            ensure!(
                agent.saturation.as_ref().is_none_or(|it| it.km > 0.0),
                "agents.{name}.saturation.km must be more than 0"
            );
        }
        for (name, it) in &self.workloads {
            let keys = ["conversations", "questions", "cancels", "keys", "pushes"];
            let values = [it.conversations, it.questions, it.cancels, it.keys, it.pushes];
            shares
                .extend(keys.map(|key| format!("workloads.{name}.{key}")).into_iter().zip(values));
            ensure!(
                !(it.targets.is_empty() || it.callers.is_empty() || it.styles.is_empty()),
                "workloads.{name} needs targets, callers and styles"
            );
            ensure!(
                it.rate.is_finite() && it.rate >= 0.0,
                "workloads.{name}.rate must be 0 or more"
            );
            for target in &it.targets {
                let offers = |(name, agent): (&String, &Agent)| match target.strip_prefix("skill.")
                {
                    Some(id) => agent.skills.iter().any(|skill| skill == id),
                    None => name == target || target == "/",
                };
                ensure!(self.agents.iter().any(offers), "workloads.{name}: no agent is {target}");
            }
        }
        shares
            .extend(self.faults.iter().filter_map(|it| Some(("a fault's rate".into(), it.rate?))));
        match shares.iter().find(|(_, value)| !(0.0..=1.0).contains(value)) {
            Some((key, _)) => bail!("{key} must be from 0 to 1"),
            None => Ok(()),
        }
    }
}

pub(crate) fn lay_over(base: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (base.get_mut(&key), change) {
            (Some(Value::Table(base)), Value::Table(changes)) => lay_over(base, changes),
            (_, change) => _ = base.insert(key, change),
        }
    }
}
