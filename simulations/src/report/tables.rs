//! The tables that the terminal and the page both show. The first row of each is its header.

use super::Report;
use crate::figures::expected::Expectation;
use crate::history::Alert;
use crate::plan::Span;
use crate::scenario::Figure;

type Rows = Vec<Vec<String>>;

const COLUMNS: [Figure; 6] = {
    use Figure::*;
    [Tasks, SuccessRate, FirstTryRate, Downtime, P50, P99]
};

impl Report {
    pub(super) fn tables(&self) -> impl Iterator<Item = Rows> {
        let fault = |span: &Span| {
            let [from, until] = [span.from, span.until].map(|it| time(it.as_secs_f64()));
            vec![span.describe(&self.plan), from, until]
        };
        let faults = rows(&["fault", "from", "until"], self.plan.spans.iter().map(fault));
        let expectations = self.expectations.iter().map(expectation);
        let expectations = rows(&["expectation", "limit", "found", "verdict"], expectations);
        let tables = [faults, self.group_rows(), expectations, self.alert_rows()];
        tables.into_iter().filter(|rows| rows.len() > 1)
    }

    fn group_rows(&self) -> Rows {
        let mut rows = vec![vec![String::new()]];
        rows[0].extend(COLUMNS.map(|it| it.to_string()));
        for (how, groups) in [
            ("sent to", &self.groups.by_target),
            ("sent through", &self.groups.by_entry_zone),
            ("run in", &self.groups.by_worker_zone),
        ] {
            rows.extend(groups.iter().map(|(name, figures)| {
                let cell =
                    |it: Figure| figures.get(&it).map_or("-".into(), |value| it.show(*value));
                [format!("{how} {name}")].into_iter().chain(COLUMNS.map(cell)).collect()
            }));
        }
        rows
    }

    fn alert_rows(&self) -> Rows {
        let header = ["alert", "about", "held from", "until", "fired"];
        match self.history.alerts.as_deref() {
            None => Rows::new(),
            Some([]) => rows(&header[..1], [vec!["none".into()]]),
            Some(alerts) => rows(&header, alerts.iter().map(alert)),
        }
    }
}

fn rows(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Rows {
    [header.iter().map(|it| it.to_string()).collect()].into_iter().chain(rows).collect()
}

fn time(seconds: f64) -> String {
    format!("{seconds:.1} s")
}

fn expectation(it: &Expectation) -> Vec<String> {
    let verdict = if it.is_met { "met" } else { "missed" };
    vec![it.figure.to_string(), it.bound(), it.found().unwrap_or("-".into()), verdict.into()]
}

fn alert(it: &Alert) -> Vec<String> {
    let labels = Vec::from_iter(it.labels.iter().map(|(key, value)| format!("{key}={value}")));
    let fired = it.fired.map_or("no, only pending".into(), |at| format!("at {}", time(at)));
    vec![it.name.clone(), labels.join(" "), time(it.from), time(it.until), fired]
}
