//! The command line.

mod sweep;

use std::fmt::{self, Display};
use std::io::Write;
use std::num::NonZero;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use a2a_mesh_actors::planted::Bug;
use anyhow::Context;
use clap::{Args, Parser, Subcommand, ValueEnum};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;

use crate::plan::Plan;
use crate::report::{Report, table};
use crate::scenario::{SHIPPED, Scenario, Variant};
use crate::{draft, kernel, simulated};

/// Runs an a2a-mesh through faults, in virtual time or as real processes.
///
/// Exits with 1 after a violation or a missed expectation or target, and with 2 if it could not run.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a scenario in virtual time
    Run {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        output: Output,
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, value_name = "A..B", value_parser = seeds)]
        #[arg(conflicts_with_all = ["seed", "report", "events", "log"])]
        /// Sweep the seeds from A up to, but not including, B
        seeds: Option<Range<u64>>,
        /// How many seeds run at once [default: the number of cores]
        #[arg(long)]
        jobs: Option<NonZero<usize>>,
        /// Plant a bug in every node, to see the checkers catch it
        #[arg(long, value_name = "BUG")]
        plant: Option<Bug>,
        /// Print the nodes' logs, at a level or by a filter
        #[arg(long, value_name = "FILTER")]
        log: Option<String>,
    },
    /// Run a scenario on real nodes in network namespaces. Needs Linux and root
    #[cfg(target_os = "linux")]
    Chaos {
        #[command(flatten)]
        source: Source,
        #[command(flatten)]
        output: Output,
        /// Draws the same faults and tasks as it does for `run`
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[command(flatten)]
        options: crate::chaos::Options,
    },
    /// Run each of a scenario's variants on the same seeds, in virtual time
    Compare {
        #[command(flatten)]
        source: Source,
        #[arg(long, value_name = "A..B", value_parser = seeds, default_value = "0..10")]
        seeds: Range<u64>,
        /// How many seeds run at once [default: the number of cores]
        #[arg(long)]
        jobs: Option<NonZero<usize>>,
        #[arg(long)]
        json: bool,
    },
    /// Measure a real node beside the official Rust SDK. Needs Linux and two cores
    #[cfg(target_os = "linux")]
    Bench(crate::bench::Options),
    /// List the shipped scenarios
    List,
    /// Print a shipped scenario, as a start for one's own
    Show { name: String },
    /// Print a scenario that is made from the config files of one's own nodes
    Draft {
        /// One for each node, or with the number of nodes that run it: edge.toml:20
        #[arg(required = true, value_name = "FILE[:NODES]")]
        configs: Vec<draft::Source>,
    },
}

#[derive(Args, Clone)]
struct Source {
    /// A file, or the name of a shipped scenario
    scenario: String,
    /// Change the scenario with a line of TOML, such as zones.dc.nodes=100
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Apply one of the scenario's variants
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
}

#[derive(Args)]
struct Output {
    /// Write an HTML page with plots
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print all that happened, or what happened to one task
    #[arg(long, value_name = "TASK", conflicts_with = "json")]
    events: Option<Option<usize>>,
    #[arg(long)]
    json: bool,
}

/// Returns whether all was well.
pub(crate) fn main() -> anyhow::Result<bool> {
    match Cli::parse().command {
        Command::Run { source, output, seeds: Some(seeds), jobs, plant, .. } => {
            sweep::sweep(&source, seeds, jobs, plant, output.json)
        }
        Command::Run { source, output, seed, plant, log, .. } => {
            log.as_deref().map_or(Ok(()), print_logs)?;
            let scenario = source.load()?;
            output.prepare()?;
            output.show(&source.simulate(&scenario, seed, plant)?)
        }
        #[cfg(target_os = "linux")]
        Command::Chaos { source, output, seed, options } => {
            let plan = Arc::new(Plan::new(&source.load()?, seed)?);
            output.prepare()?;
            let history = crate::chaos::run(&plan, &options)?;
            let mut replay = source.command("chaos", seed, None);
            let binary = options.binary.map(|it| quote(&it.to_string_lossy()));
            replay.extend(binary.map(|it| format!(" --binary {it}")));
            output.show(&Report::new(plan, history, None, replay))
        }
        Command::Compare { source, seeds, jobs, json } => {
            sweep::compare(&source, seeds, jobs, json)
        }
        #[cfg(target_os = "linux")]
        Command::Bench(options) => {
            let json = options.json;
            let findings = crate::bench::run(options)?;
            say(if json { findings.json().to_string() } else { findings.summary() });
            Ok(findings.meet_their_targets())
        }
        Command::List => {
            let row = |(name, text): &(&str, &str)| {
                Ok(vec![name.to_string(), toml::from_str::<Scenario>(text)?.description])
            };
            say(table(SHIPPED.iter().map(row).collect::<anyhow::Result<Vec<_>>>()?));
            Ok(true)
        }
        Command::Draft { configs } => {
            say(draft::write(&configs)?.trim_end());
            Ok(true)
        }
        Command::Show { name } => {
            let found = SHIPPED.iter().find(|it| it.0 == name);
            say(found.context("no such scenario; `a2a-mesh-sim list` names them")?.1.trim_end());
            Ok(true)
        }
    }
}

impl Source {
    fn load(&self) -> anyhow::Result<Scenario> {
        let scenario = Scenario::load(&self.scenario, &self.set, None)?;
        let Some(name) = &self.variant else { return Ok(scenario) };
        let variant: Option<&Variant> = scenario.variants.iter().find(|it| it.name == *name);
        let variant =
            variant.with_context(|| format!("{} has no variant {name}", self.scenario))?;
        Scenario::load(&self.scenario, &self.set, Some(variant))
    }

    fn simulate(&self, scenario: &Scenario, seed: u64, bug: Option<Bug>) -> anyhow::Result<Report> {
        let plan = Arc::new(Plan::new(scenario, seed)?);
        let replay = self.command("run", seed, bug);
        let (history, hash) = simulated::run(&plan, bug).with_context(|| replay.clone())?;
        Ok(Report::new(plan, history, Some(hash), replay))
    }

    /// The command line that repeats one run.
    fn command(&self, verb: &str, seed: u64, bug: Option<Bug>) -> String {
        let mut line = format!("a2a-mesh-sim {verb} {} --seed {seed}", quote(&self.scenario));
        line.extend(self.set.iter().map(|it| format!(" --set {}", quote(it))));
        line.extend(self.variant.iter().map(|it| format!(" --variant {}", quote(it))));
        let bug = bug.and_then(|it| it.to_possible_value());
        line.extend(bug.map(|it| format!(" --plant {}", it.get_name())));
        line
    }
}

impl Output {
    /// Finds out before a run whether its page could be written.
    fn prepare(&self) -> anyhow::Result<()> {
        let Some(file) = &self.report else { return Ok(()) };
        let opened = std::fs::File::options().create(true).append(true).open(file);
        opened.map(drop).with_context(|| format!("cannot write {}", file.display()))
    }

    fn show(&self, report: &Report) -> anyhow::Result<bool> {
        if let Some(task) = self.events {
            let tasks = report.history.tasks.len();
            anyhow::ensure!(
                task.is_none_or(|it| it < tasks),
                "--events: the run has {tasks} tasks, from 0"
            );
            say(report.history.lines(&report.plan, task).join("\n"));
        }
        say(if self.json { report.json().to_string() } else { report.summary() });
        if let Some(file) = &self.report {
            std::fs::write(file, report.page())
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(report.has_passed())
    }
}

fn seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.filter(|it| !it.is_empty()).ok_or("expected a range such as 0..100")
}

fn quote(word: &str) -> String {
    match word.chars().all(|it| it.is_ascii_alphanumeric() || "-_./=".contains(it)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// A reader that has gone, such as `head`, is no error.
fn say(text: impl Display) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

fn print_logs(filter: &str) -> anyhow::Result<()> {
    let stamp: fn(&mut Writer<'_>) -> fmt::Result =
        |line| write!(line, "{:9.3} {}", simulated::now().as_secs_f64(), kernel::current_name());
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(filter).context("in --log")?)
        .with_timer(stamp)
        .with_target(false)
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .init();
    Ok(())
}
