//! The verdict on one run, for a terminal, a program or [a browser](page).

mod page;
mod plot;
mod tables;

use std::sync::Arc;

use comfy_table::{Table, presets};
use serde_json::{Value, json};

use crate::checkers::{self, Violation};
use crate::figures::expected::{self, Expectation};
use crate::figures::groups::{self, Groups};
use crate::figures::{self, Figures};
use crate::history::History;
use crate::plan::{Plan, Span};
use crate::scenario::Figure;

/// One fault tends to break many tasks alike. `--json` has them all.
const SHOWN_VIOLATIONS: usize = 5;
const SHOWN_EVENTS: usize = 80;
const SHOWN_ROWS: usize = 25;

pub(crate) struct Report {
    pub(crate) plan: Arc<Plan>,
    pub(crate) history: History,
    /// Absent for real processes.
    pub(crate) trace_hash: Option<String>,
    pub(crate) replay: String,
    pub(crate) figures: Figures,
    pub(crate) violations: Vec<Violation>,
    groups: Groups,
    expectations: Vec<Expectation>,
}

impl Report {
    pub(crate) fn new(
        plan: Arc<Plan>,
        history: History,
        trace_hash: Option<String>,
        replay: String,
    ) -> Self {
        let figures = figures::measure(&plan, &history);
        let violations = checkers::check(&plan, &history);
        let groups = groups::measure(&plan, &history);
        let expectations = expected::judge(&plan, &history, &figures);
        Self { plan, history, trace_hash, replay, figures, violations, groups, expectations }
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.violations.is_empty() && self.missed().is_empty()
    }

    fn missed(&self) -> Vec<String> {
        self.expectations.iter().filter_map(Expectation::miss).collect()
    }

    pub(crate) fn json(&self) -> Value {
        let fault = |span: &Span| {
            let nodes = span.nodes.iter().map(|node| &self.plan.hosts[*node].name);
            json!({
                "kind": span.kind,
                "from": span.from.as_secs_f64(),
                "until": span.until.as_secs_f64(),
                "nodes": Vec::from_iter(nodes),
            })
        };
        json!({
            "scenario": self.plan.scenario.name,
            "seed": self.plan.seed,
            "nodes": self.plan.hosts.len(),
            "passed": self.has_passed(),
            "trace_hash": self.trace_hash,
            "violations": self.violations,
            "missed": self.missed(),
            "expectations": self.expectations,
            "faults": Vec::from_iter(self.plan.spans.iter().map(fault)),
            "not_injected": self.history.left_out,
            "figures": self.figures,
            "groups": self.groups,
            "alerts": self.history.alerts,
            "replay": self.replay,
        })
    }

    pub(crate) fn summary(&self) -> String {
        let row = |(figure, value): (&Figure, &f64)| vec![figure.to_string(), figure.show(*value)];
        let mut lines = vec![self.heading(), table(self.figures.iter().map(row))];
        for mut rows in self.tables() {
            let rest = rows.split_off(rows.len().min(SHOWN_ROWS));
            lines.push(format!("\n{}", table(rows)));
            if !rest.is_empty() {
                lines.push(format!("and {} more, which --report and --json have", rest.len()));
            }
        }
        lines.push(String::new());
        lines.extend(self.history.left_out.iter().map(|it| format!("not injected: {it}")));
        lines.push(if self.has_passed() { "passed".to_owned() } else { self.problems() });
        lines.join("\n")
    }

    fn heading(&self) -> String {
        let Plan { scenario, seed, hosts, spans, .. } = &*self.plan;
        let how = self
            .trace_hash
            .as_ref()
            .map_or("real processes".into(), |it| format!("virtual time, trace {it}"));
        let name = &scenario.name;
        let nodes = hosts.len();
        let faults = spans.len();
        let plural = if faults == 1 { "" } else { "s" };
        format!(
            "{name}, seed {seed}: {nodes} nodes, {faults} fault{plural} in {:?}, {how}",
            scenario.duration
        )
    }

    /// What went wrong, the events that led to the first violation, and how to see it again.
    pub(crate) fn problems(&self) -> String {
        let mut lines = vec![format!("FAILED with seed {}", self.plan.seed)];
        for Violation { checker, task, problem } in self.violations.iter().take(SHOWN_VIOLATIONS) {
            let task = task.map(|task| format!(", task {task}")).unwrap_or_default();
            lines.push(format!("violation of {checker}{task}: {problem}"));
        }
        if self.violations.len() > SHOWN_VIOLATIONS {
            lines.push(format!("and {} more violations", self.violations.len() - SHOWN_VIOLATIONS));
        }
        lines.extend(self.missed().iter().map(|it| format!("missed: {it}")));
        if let Some(Violation { task, .. }) = self.violations.first() {
            // No task has the greatest number, which leaves the faults.
            let mut events = self.history.lines(&self.plan, Some(task.unwrap_or(usize::MAX)));
            if let Some(over) = events.len().checked_sub(SHOWN_EVENTS + 1) {
                let gap = format!("      ...  {} more; --events shows them", over + 1);
                events.splice(SHOWN_EVENTS / 2..=SHOWN_EVENTS / 2 + over, [gap]);
            }
            lines.extend(events);
        }
        lines.push(format!("replay: {}", self.replay));
        lines.join("\n")
    }
}

pub(crate) fn table(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
