//! Many runs in virtual time: a sweep of seeds, and a comparison of variants.

use std::num::NonZero;
use std::ops::Range;
use std::thread;

use a2a_mesh_actors::planted::Bug;
use anyhow::{anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Source, say};
use crate::figures::Figures;
use crate::report::table;
use crate::scenario::Figure;

/// What is kept of each run.
struct Digest {
    seed: u64,
    has_passed: bool,
    figures: Figures,
    json: Value,
}

/// A figure over several runs.
struct Spread {
    mean: f64,
    least: f64,
    most: f64,
}

impl Spread {
    fn of(runs: &[Digest], figure: Figure) -> Option<Self> {
        let values: Vec<_> =
            runs.iter().filter_map(|it| it.figures.get(&figure).copied()).collect();
        Some(Self {
            least: values.iter().copied().reduce(f64::min)?,
            most: values.iter().copied().reduce(f64::max)?,
            mean: values.iter().sum::<f64>() / values.len() as f64,
        })
    }

    fn show(&self, figure: Figure) -> String {
        let [mean, least, most] = [self.mean, self.least, self.most].map(|it| figure.show(it));
        format!("{mean} ({least} to {most})")
    }
}

pub(super) fn sweep(
    source: &Source,
    seeds: Range<u64>,
    jobs: Option<NonZero<usize>>,
    bug: Option<Bug>,
    is_json: bool,
) -> anyhow::Result<bool> {
    let runs = run_all(source, seeds, jobs, bug, is_json)?;
    let failed: Vec<_> = runs.iter().filter(|it| !it.has_passed).map(|it| it.seed).collect();
    if is_json {
        runs.iter().for_each(|run| say(&run.json));
    } else {
        let row = |it: &Figure| Some(vec![it.to_string(), Spread::of(&runs, *it)?.show(*it)]);
        say(table(Figure::ALL.iter().filter_map(row)));
        say(format_args!("{} of {} seeds passed", runs.len() - failed.len(), runs.len()));
        if !failed.is_empty() {
            say(format_args!("failed: {failed:?}"));
        }
    }
    Ok(failed.is_empty())
}

pub(super) fn compare(
    source: &Source,
    seeds: Range<u64>,
    jobs: Option<NonZero<usize>>,
    is_json: bool,
) -> anyhow::Result<bool> {
    let scenario = source.load()?;
    let figures = &scenario.compare;
    let mut has_passed = true;
    ensure!(!scenario.variants.is_empty(), "{} has no [[variants]]", scenario.name);
    let header = ["variant".to_owned()].into_iter().chain(figures.iter().map(Figure::to_string));
    let mut rows = vec![Vec::from_iter(header)];
    let is_wanted = |name: &String| source.variant.as_ref().is_none_or(|it| it == name);
    for name in scenario.variants.iter().map(|it| it.name.clone()).filter(is_wanted) {
        let source = Source { variant: Some(name.clone()), ..source.clone() };
        let runs = run_all(&source, seeds.clone(), jobs, None, is_json)?;
        has_passed &= runs.iter().all(|run| run.has_passed);
        if is_json {
            let runs = Vec::from_iter(runs.iter().map(|run| &run.json));
            say(json!({ "variant": name, "runs": runs }));
        }
        let cell = |it: &Figure| Spread::of(&runs, *it).map_or("-".into(), |all| all.show(*it));
        rows.push([name].into_iter().chain(figures.iter().map(cell)).collect());
    }
    if !is_json {
        say(table(rows));
    }
    Ok(has_passed)
}

/// In order of seed. Unless it `is_quiet`, it prints each failure as it comes.
fn run_all(
    source: &Source,
    seeds: Range<u64>,
    jobs: Option<NonZero<usize>>,
    bug: Option<Bug>,
    is_quiet: bool,
) -> anyhow::Result<Vec<Digest>> {
    let scenario = source.load()?;
    let name = source.variant.as_ref().unwrap_or(&source.scenario);
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}, {eta} left")?;
    let bar =
        ProgressBar::new(seeds.end - seeds.start).with_style(style).with_message(name.clone());
    let seeds = Mutex::new(seeds);
    let work = || {
        let mut runs = Vec::new();
        for seed in std::iter::from_fn(|| seeds.lock().next()) {
            let report = source.simulate(&scenario, seed, bug);
            let report = report.inspect_err(|_| *seeds.lock() = 0..0)?;
            if !report.has_passed() && !is_quiet {
                bar.suspend(|| say(report.problems()));
            }
            let has_passed = report.has_passed();
            let json = report.json();
            runs.push(Digest { seed, has_passed, json, figures: report.figures });
            bar.inc(1);
        }
        anyhow::Ok(runs)
    };
    let jobs = jobs.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);
    let runs: anyhow::Result<Vec<_>> = thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs).map(|_| scope.spawn(work)).collect();
        threads.into_iter().map(|it| it.join().map_err(|_| anyhow!("a run panicked"))?).collect()
    });
    bar.finish_and_clear();
    let mut runs: Vec<_> = runs?.into_iter().flatten().collect();
    runs.sort_by_key(|run| run.seed);
    Ok(runs)
}
