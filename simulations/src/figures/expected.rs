//! Holds a run's figures to the scenario's `[expect]`.

use std::time::Duration;

use serde::Serialize;

use super::Figures;
use crate::history::History;
use crate::plan::Plan;
use crate::scenario::Figure;

#[derive(Serialize)]
pub(crate) struct Expectation {
    pub(crate) figure: Figure,
    limit: f64,
    /// Absent if the run gave no ground for it, which is a miss.
    value: Option<f64>,
    pub(crate) is_met: bool,
}

pub(crate) fn judge(plan: &Plan, history: &History, figures: &Figures) -> Vec<Expectation> {
    let expect = &plan.scenario.expect;
    let seconds = |it: Option<Duration>| it.map(|it| it.as_secs_f64());
    let limits = [
        (Figure::SuccessRate, expect.success_rate),
        (Figure::FirstTryRate, expect.first_try_rate),
        (Figure::Downtime, seconds(expect.downtime)),
        (Figure::P99, seconds(expect.p99)),
        (Figure::Detection, seconds(expect.detection)),
        (Figure::Spread, seconds(expect.spread)),
        (Figure::Convergence, seconds(expect.convergence)),
        (Figure::IdleBytesPerSecond, expect.idle_bytes_per_second),
        (Figure::InvitedBytesPerSecond, expect.invited_bytes_per_second),
    ];
    let judge = |(figure, limit): (Figure, Option<f64>)| {
        let limit = limit?;
        // A crash that some node missed would have taken at least its own length to detect.
        let unnoticed = seconds(history.unnoticed.iter().max().copied())
            .filter(|time| figure == Figure::Detection && *time > limit);
        let value = unnoticed.into_iter().chain(figures.get(&figure).copied()).reduce(f64::max);
        let is_met =
            value.is_some_and(|it| if is_floor(figure) { it >= limit } else { it <= limit });
        Some(Expectation { figure, limit, value, is_met })
    };
    limits.into_iter().filter_map(judge).collect()
}

fn is_floor(figure: Figure) -> bool {
    matches!(figure, Figure::SuccessRate | Figure::FirstTryRate)
}

impl Expectation {
    pub(crate) fn bound(&self) -> String {
        let bound = if is_floor(self.figure) { "at least" } else { "at most" };
        format!("{bound} {}", self.figure.show(self.limit))
    }

    pub(crate) fn found(&self) -> Option<String> {
        self.value.map(|it| self.figure.show(it))
    }

    pub(crate) fn miss(&self) -> Option<String> {
        let found = match self.found() {
            _ if self.is_met => return None,
            Some(value) => format!("is {value}"),
            None if self.figure == Figure::Detection => {
                "could not be measured, since no crash lasted until all others had noticed".into()
            }
            None => "could not be measured".into(),
        };
        Some(format!("{} {found}, and {} was expected", self.figure, self.bound()))
    }
}
