//! Plots as SVG. They share one axis of time, on which the faults are marked.

use crate::plan::{Plan, Span};

const WIDTH: f64 = 1000.0;
const LEFT: f64 = 55.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 130.0;
const ROW: f64 = 18.0;

pub(super) struct Axis<'a> {
    pub(super) plan: &'a Plan,
    /// In seconds.
    pub(super) end: f64,
}

pub(super) struct Line {
    pub(super) name: &'static str,
    pub(super) points: Vec<(f64, f64)>,
}

impl Axis<'_> {
    /// A row for each fault. The spans of one that flaps share theirs.
    pub(super) fn faults(&self) -> String {
        let mut rows = Vec::new();
        let mut svg = String::new();
        for span in &self.plan.spans {
            let text = span.describe(self.plan);
            let known = rows.iter().position(|row| *row == text);
            let y = known.unwrap_or(rows.len()) as f64 * ROW;
            svg += &self.mark(span, "bar", y + 1.0, ROW - 2.0);
            if known.is_none() {
                let x = self.x(span.from.as_secs_f64());
                let (x, anchor) =
                    if x < WIDTH / 2.0 { (x + 4.0, "start") } else { (x - 4.0, "end") };
                svg += &label(x, y + 13.0, anchor, &escape(&text));
                rows.push(text);
            }
        }
        let height = rows.len() as f64 * ROW;
        format!(r#"<h2>Faults</h2><svg viewBox="0 0 {WIDTH} {height}">{svg}</svg>"#)
    }

    pub(super) fn plot(&self, title: &str, unit: &str, mut lines: Vec<Line>) -> String {
        lines.retain(|line| !line.points.is_empty());
        let most = lines.iter().flat_map(|line| &line.points).map(|it| it.1).fold(0.0, f64::max);
        let levels = ticks(if most > 0.0 { most } else { 1.0 }, 5.0);
        let top = levels.last().copied().unwrap_or(1.0);
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / top;

        let mut svg: String =
            self.plan.spans.iter().map(|it| self.mark(it, "band", TOP, BOTTOM - TOP)).collect();
        for level in levels {
            svg +=
                &format!(r#"<line x1="{LEFT}" x2="{RIGHT}" y1="{0:.1}" y2="{0:.1}"/>"#, y(level));
            svg += &label(LEFT - 6.0, y(level) + 4.0, "end", &(level as f32).to_string());
        }
        for at in ticks(self.end, 12.0).into_iter().filter(|at| *at <= self.end) {
            svg += &label(self.x(at), BOTTOM + 16.0, "middle", &format!("{} s", at as f32));
        }
        let mut keys = String::new();
        for (number, Line { name, points }) in lines.iter().enumerate() {
            let points: String =
                points.iter().map(|it| format!("{:.1},{:.1} ", self.x(it.0), y(it.1))).collect();
            svg += &format!(r#"<polyline class="line{number}" points="{points}"/>"#);
            keys += &format!(
                r#"<span class="key line{number}">{} {name}</span>"#,
                ["━━", "╍╍", "┅┅"][number % 3]
            );
        }
        let height = BOTTOM + 22.0;
        format!(
            r#"<h2>{title} <small>{unit}</small></h2>{keys}
<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{title} over time">{svg}</svg>
"#
        )
    }

    fn x(&self, seconds: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * seconds / self.end
    }

    fn mark(&self, span: &Span, class: &str, y: f64, height: f64) -> String {
        let x = self.x(span.from.as_secs_f64());
        let title = escape(&span.describe(self.plan));
        let width = (self.x(span.until.as_secs_f64()) - x).max(2.0);
        format!(
            r#"<rect class="{class}" x="{x:.1}" y="{y}" width="{width:.1}" height="{height}"><title>{title}</title></rect>"#
        )
    }
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}

/// Round numbers from zero to `most` or just past it, in no more than `steps` steps.
fn ticks(most: f64, steps: f64) -> Vec<f64> {
    let magnitude = 10f64.powf((most / steps).log10().floor());
    let step = [1.0, 2.0, 5.0].map(|it| it * magnitude).into_iter().find(|it| it * steps >= most);
    let step = step.unwrap_or(10.0 * magnitude);
    (0..=(most / step).ceil() as u32).map(|it| f64::from(it) * step).collect()
}

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
