//! Drafts a scenario from the config files of real nodes. It copies no secret, address or command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use toml::{Table, Value, toml};

use crate::plan::Plan;
use crate::scenario::{SETTING_KEYS, Scenario};

/// The keys of an agent that mean the same in a scenario.
const AGENT_KEYS: [&str; 5] =
    ["idempotent", "max_concurrent", "max_queued", "saturation", "deadline"];
const FAULT_LASTS: &str = "15s";
/// The seconds from the start of one fault to that of the next.
const FAULT_EVERY: usize = 25;
const RESTART_EVERY: usize = 8;

/// A config file, and how many nodes run it.
#[derive(Clone)]
pub(crate) struct Source {
    file: PathBuf,
    nodes: usize,
}

impl FromStr for Source {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let counted = text.rsplit_once(':').and_then(|(file, it)| Some((file, it.parse().ok()?)));
        match counted.unwrap_or((text, 1)) {
            (file, nodes @ 1..=10_000) => Ok(Self { file: file.into(), nodes }),
            _ => Err("the number of nodes must be from 1 to 10000"),
        }
    }
}

#[derive(Deserialize)]
struct Agent {
    name: String,
    #[serde(default)]
    skills: Vec<Skill>,
    #[serde(default)]
    allow: Vec<String>,
    share: Option<bool>,
    #[serde(flatten)]
    rest: Table,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Skill {
    Id(String),
    Table { id: String },
}

#[derive(Default)]
struct Draft {
    /// Each with its number of nodes, and without.
    zones: BTreeMap<String, (usize, Table)>,
    /// Each with the nodes that it is on, and without.
    agents: BTreeMap<String, (Vec<String>, Table)>,
    /// The agents that admit callers of invited nodes.
    open_to_edge: BTreeSet<String>,
    /// Those of the first core node.
    settings: Option<Table>,
    is_shared: bool,
    notes: Vec<String>,
}

/// The text of the scenario, which begins with what the reader should know of it.
pub(crate) fn write(sources: &[Source]) -> anyhow::Result<String> {
    let read = |it: &Source| read(it).with_context(|| format!("in {}", it.file.display()));
    let configs = sources.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    let (cores, boxes): (Vec<_>, Vec<_>) =
        sources.iter().zip(configs).partition(|(_, it)| key(it, "mesh", "secret").is_some());
    ensure!(!cores.is_empty(), "no file has mesh.secret, so none is a core node's");
    let mut draft = Draft::default();
    for (source, config) in cores.into_iter().chain(boxes) {
        draft.add(source, &config).with_context(|| format!("in {}", source.file.display()))?;
    }
    ensure!(!draft.agents.is_empty(), "no file has an agent that it shares");
    let notes: String = draft.notes.iter().map(|it| format!("# {it}\n")).collect();
    let text = format!(
        "# A config does not tell the latencies, NATs, rates and faults below. Make them yours.\n\
         {notes}\n{}",
        draft.scenario()
    );
    Plan::new(&Scenario::parse("what these files come to", &text, &[], None)?, 1)?;
    Ok(text)
}

fn read(source: &Source) -> anyhow::Result<Table> {
    let text = std::fs::read_to_string(&source.file)?;
    // The parser's own message quotes the line, which may hold a secret.
    text.parse().map_err(|error: toml::de::Error| {
        let before = text.get(..error.span().map_or(0, |it| it.start)).unwrap_or_default();
        anyhow!("line {}: {}", 1 + before.matches('\n').count(), error.message())
    })
}

fn key<'a>(config: &'a Table, table: &str, key: &str) -> Option<&'a Value> {
    config.get(table)?.get(key)
}

fn only(table: &Table, keys: &[&str]) -> Table {
    table.clone().into_iter().filter(|(key, _)| keys.contains(&key.as_str())).collect()
}

impl Draft {
    fn add(&mut self, source: &Source, config: &Table) -> anyhow::Result<()> {
        let file = format!("{:?}", source.file);
        let is_core = key(config, "mesh", "secret").is_some();
        let place = self.place(source.nodes, config, is_core);
        let role = if is_core { "core" } else { "invited, since it has no mesh.secret" };
        self.notes.push(format!("{place} is {file} ({role})."));

        let mut settings = settings(config);
        // A run waits for the purge if this is set.
        settings.get_mut("tasks").and_then(Value::as_table_mut).map(|it| it.remove("ttl"));
        let is_shared = key(config, "store", "url").is_some();
        match &self.settings {
            None => (self.settings, self.is_shared) = (Some(settings), is_shared),
            Some(first) => {
                ensure!(
                    !is_core || is_shared == self.is_shared,
                    "either every core node has store.url, or none"
                );
                let differs = |table: &&str| first.get(*table) != settings.get(*table);
                for table in SETTING_KEYS.map(|it| it.0).into_iter().filter(differs) {
                    self.notes.push(format!("Left out: its [{table}], for that of the first."));
                }
            }
        }
        let agents = config.get("agents").cloned().unwrap_or(Value::Array(Vec::new()));
        for agent in agents.try_into::<Vec<Agent>>().context("in [[agents]]")? {
            self.add_agent(agent, &place);
        }
        Ok(())
    }

    /// Adds nodes to their zone, and returns their name or range.
    fn place(&mut self, nodes: usize, config: &Table, is_core: bool) -> String {
        let is_behind_nat = key(config, "mesh", "behind_nat").and_then(Value::as_bool);
        let mut kind = match is_behind_nat.unwrap_or(!is_core) {
            true => toml! { latency = "30ms" nat = "symmetric" },
            false => toml! { latency = "1ms" },
        };
        kind.insert("invited".into(), (!is_core).into());
        let name = key(config, "node", "zone").and_then(Value::as_str).unwrap_or("default");
        let mut name = name.to_lowercase().replace(['.', '@'], "_");
        // All nodes of a scenario's zone are of one kind.
        while self.zones.get(&name).is_some_and(|it| it.1 != kind) {
            name += if is_core { "_core" } else { "_edge" };
        }
        let (count, _) = self.zones.entry(name.clone()).or_insert((0, kind));
        let first = *count + 1;
        *count += nodes;
        if nodes == 1 { format!("{name}-{first}") } else { format!("{name}-{first}..{count}") }
    }

    fn add_agent(&mut self, agent: Agent, place: &str) {
        let Agent { name, skills, allow, share, rest } = agent;
        if share == Some(false) {
            return self.notes.push(format!("Left out: its agent {name:?}, which is not shared."));
        }
        let mut keys = only(&rest, &AGENT_KEYS);
        let ids = skills.into_iter().map(|(Skill::Id(id) | Skill::Table { id })| id);
        let ids = Vec::from_iter(ids);
        keys.extend((!ids.is_empty()).then(|| ("skills".into(), ids.into())));
        if allow.iter().any(|entry| entry.contains('/')) {
            self.open_to_edge.insert(name.clone());
        }
        let (on, first) = self.agents.entry(name.clone()).or_insert((Vec::new(), keys.clone()));
        on.push(place.to_owned());
        if *first != keys {
            self.notes.push(format!("Left out: its keys of {name:?}, for those of the first."));
        }
    }

    fn scenario(self) -> Table {
        let names = |is_invited: bool| {
            let zones = self.zones.iter().filter(|it| it.1.1["invited"] == is_invited.into());
            Vec::from_iter(zones.map(|(name, _)| name.clone()))
        };
        let (cores, boxes) = (names(false), names(true));
        let mut workloads =
            toml! { core.targets = (Vec::from_iter(self.agents.keys().cloned())) core.rate = 5 };
        if !boxes.is_empty() && !self.open_to_edge.is_empty() {
            let targets = Vec::from_iter(self.open_to_edge);
            workloads.extend(toml! { edge = { targets = targets, through = (boxes.clone()) } });
        }

        let mut faults = vec![toml! { kind = "crash" nodes = (cores.clone()) count = 1 }];
        faults.extend((!boxes.is_empty()).then(|| toml! { kind = "partition" nodes = boxes }));
        faults.extend(self.is_shared.then(|| toml! { kind = "database-failover" }));
        let mut at = 10;
        for fault in &mut faults {
            fault.extend(toml! { at = (format!("{at}s")) "for" = FAULT_LASTS });
            at += FAULT_EVERY;
        }
        let restarts: usize = cores.iter().map(|zone| self.zones[zone].0).sum();
        let duration = format!("{}s", at + (restarts + 1) * RESTART_EVERY);
        let (at, stagger) = (format!("{at}s"), format!("{RESTART_EVERY}s"));
        faults
            .push(toml! { kind = "restart" nodes = cores at = at "for" = "4s" stagger = stagger });

        let with = |key: &str, value: Value, mut table: Table| {
            table.insert(key.into(), value);
            Value::Table(table)
        };
        let zones = self.zones.into_iter();
        let zones = zones.map(|(name, it)| (name, with("nodes", (it.0 as i64).into(), it.1)));
        let agents = self.agents.into_iter().map(|(name, (on, mut keys))| {
            keys.insert("latency".into(), "1s".into());
            (name, with("on", on.into(), keys))
        });
        toml! {
            duration = duration
            store = (if self.is_shared { "shared" } else { "own" })
            zones = (Table::from_iter(zones))
            agents = (Table::from_iter(agents))
            workloads = workloads
            settings = (self.settings.unwrap_or_default())
            faults = faults
        }
    }
}

fn settings(config: &Table) -> Table {
    let carried = SETTING_KEYS.iter().filter_map(|(name, keys)| {
        let table = config.get(*name)?.as_table()?;
        let table = keys.map_or_else(|| table.clone(), |keys| only(table, keys));
        (!table.is_empty()).then(|| (name.to_string(), table.into()))
    });
    carried.collect()
}
