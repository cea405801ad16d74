//! What a benchmark has found, and how that stands against its targets.

use serde_json::{Value, json};

use crate::report::table;

#[derive(Default)]
pub(crate) struct Findings(Vec<Finding>);

pub(super) struct Finding {
    name: String,
    unit: &'static str,
    /// One for each round.
    values: Vec<f64>,
    at_most: Option<f64>,
}

impl Findings {
    /// Adds one round's value of the figure `name`.
    pub(super) fn add(
        &mut self,
        name: impl ToString,
        value: f64,
        unit: &'static str,
    ) -> &mut Finding {
        let name = name.to_string();
        let at = self.0.iter().position(|it| it.name == name).unwrap_or_else(|| {
            self.0.push(Finding { name, unit, values: Vec::new(), at_most: None });
            self.0.len() - 1
        });
        self.0[at].values.push(value);
        &mut self.0[at]
    }

    pub(crate) fn meet_their_targets(&self) -> bool {
        !self.0.iter().any(Finding::is_missed)
    }

    pub(crate) fn json(&self) -> Value {
        let entry = |it: &Finding| {
            let Finding { name, unit, values, at_most } = it;
            json!({ "name": name, "unit": unit, "median": it.rank(0.5), "values": values, "at_most": at_most, "missed": it.is_missed() })
        };
        self.0.iter().map(entry).collect()
    }

    pub(crate) fn summary(&self) -> String {
        let row = |it: &Finding| {
            let spread = format!("{} to {}", short(it.rank(0.0)), short(it.rank(1.0)));
            let verdict = if it.is_missed() { "MISSED" } else { "met" };
            vec![
                it.name.clone(),
                format!("{} {}", short(it.rank(0.5)), it.unit),
                if it.values.len() > 1 { spread } else { String::new() },
                it.at_most.map(|most| format!("{most}: {verdict}")).unwrap_or_default(),
            ]
        };
        let head = ["", "median", "spread", "at most"].map(String::from).to_vec();
        table([head].into_iter().chain(self.0.iter().map(row)))
    }
}

impl Finding {
    /// The target for the median.
    pub(super) fn at_most(&mut self, target: f64) {
        self.at_most = Some(target);
    }

    fn rank(&self, share: f64) -> f64 {
        percentile(&mut self.values.clone(), share)
    }

    fn is_missed(&self) -> bool {
        let median = self.rank(0.5);
        self.at_most.is_some_and(|most| median > most || median.is_nan())
    }
}

/// By the nearest rank.
pub(super) fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * share).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

fn short(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|step| value.abs() < **step).count();
    format!("{value:.decimals$}")
}
