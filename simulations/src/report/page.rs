//! One HTML page that needs no script, font or network.

use std::time::Duration;

use super::Report;
use super::plot::{Axis, Line, escape};
use crate::figures::{first_try_rate, latencies, quantile, success_rate};
use crate::history::Sample;

/// Tasks are plotted by when they were sent, in at most this many steps of a second or more.
const STEPS: u32 = 60;

impl Report {
    pub(crate) fn page(&self) -> String {
        let Self { plan, history, .. } = self;
        let end =
            history.samples.last().map_or(Duration::ZERO, |it| it.at).max(plan.scenario.duration);
        let axis = Axis { plan, end: end.as_secs_f64() };

        let step = (plan.scenario.duration / STEPS).max(Duration::from_secs(1));
        let first_from = |at| plan.orders.partition_point(|order| order.at < at);
        let by_tasks = |name, value: &dyn Fn(std::ops::Range<usize>) -> Option<f64>| {
            let starts = (0..).map(|it| step * it).take_while(|at| *at < plan.scenario.duration);
            let point = |at: Duration| {
                Some(((at + step / 2).as_secs_f64(), value(first_from(at)..first_from(at + step))?))
            };
            Line { name, points: starts.filter_map(point).collect() }
        };
        let by_samples = |name, value: fn(&Sample) -> Option<f64>| {
            let points =
                history.samples.iter().filter_map(|it| Some((it.at.as_secs_f64(), value(it)?)));
            Line { name, points: points.collect() }
        };
        let latency = |name, share| {
            by_tasks(name, &|tasks| quantile(&latencies(plan, history, tasks), share))
        };
        let plots = [
            (
                "Success",
                "% of the tasks sent at that time",
                vec![
                    by_tasks("completed", &|tasks| Some(success_rate(history, tasks)? * 100.0)),
                    by_tasks("at the first try", &|it| Some(first_try_rate(history, it)? * 100.0)),
                ],
            ),
            (
                "Latency",
                "seconds, of the completed tasks sent at that time",
                vec![latency("median", 0.5), latency("99th percentile", 0.99)],
            ),
            (
                "Live nodes",
                "and how many a core node holds to be up",
                vec![
                    by_samples("running", |it| Some(it.running as f64)),
                    by_samples("highest view", |it| Some(it.believed.1 as f64)),
                    by_samples("lowest view", |it| Some(it.believed.0 as f64)),
                ],
            ),
            (
                "Breakers",
                "that are not closed, over all nodes",
                vec![
                    by_samples("desensitized", |it| Some(it.breakers[0] as f64)),
                    by_samples("open", |it| Some(it.breakers[1] as f64)),
                    by_samples("recovering", |it| Some(it.breakers[2] as f64)),
                ],
            ),
            (
                "Gossip",
                "bytes per node and second",
                vec![
                    by_samples("messages received, each once", |it| Some(it.gossip_received)),
                    by_samples("sent, with pings, reconciliation and headers", |it| it.upkeep_sent),
                ],
            ),
        ];
        let plots: String =
            plots.into_iter().map(|(title, unit, lines)| axis.plot(title, unit, lines)).collect();

        let figures = self
            .figures
            .iter()
            .map(|(it, value)| format!("<div><dt>{it}</dt><dd>{}</dd></div>", it.show(*value)));
        let left_out =
            self.history.left_out.iter().map(|it| format!("<p>Not injected: {}</p>", escape(it)));
        let (verdict, details) = match self.has_passed() {
            true => ("passed", format!("replay: {}", self.replay)),
            false => ("failed", self.problems()),
        };
        format!(
            r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{name}: {verdict}</title><style>{style}</style>
<h1>{name} <span class="{verdict}">{verdict}</span></h1>
<p>{description}</p><p>{heading}</p>{left_out}
<dl>{figures}</dl>{faults}{plots}{tables}<pre>{details}</pre></html>
"#,
            name = escape(&plan.scenario.name),
            style = include_str!("page.css"),
            description = escape(&plan.scenario.description),
            heading = escape(&self.heading()),
            left_out = String::from_iter(left_out),
            figures = String::from_iter(figures),
            faults = axis.faults(),
            tables = String::from_iter(self.tables().map(table)),
            details = escape(&details),
        )
    }
}

fn table(rows: Vec<Vec<String>>) -> String {
    let row = |(number, cells): (usize, &Vec<String>)| {
        let tag = if number == 0 { "th" } else { "td" };
        let cells = cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escape(cell)));
        format!("<tr>{}</tr>", String::from_iter(cells))
    };
    format!("<table>{}</table>\n", String::from_iter(rows.iter().enumerate().map(row)))
}
