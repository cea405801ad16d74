//! `trace`: a waterfall of one request.

use std::process::ExitCode;
use std::time::Instant;

use a2a_mesh_proto::a2a::Item;
use serde::Serialize;
use serde_json::json;

use super::Context;
use super::output::{millis, say, say_json, table};
use super::send::{MessageArgs, Outcome, converse};

const BAR_WIDTH: f64 = 40.0;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Span {
    name: String,
    start_ms: f64,
    duration_ms: f64,
}

/// Each span lasts until the next one begins.
struct Waterfall {
    began: Instant,
    spans: Vec<Span>,
}

impl Waterfall {
    fn enter(&mut self, name: &str) {
        if self.spans.last().is_none_or(|span| span.name != name) {
            let start_ms = self.close();
            self.spans.push(Span { name: name.into(), start_ms, duration_ms: 0.0 });
        }
    }

    fn close(&mut self) -> f64 {
        let now = millis(self.began.elapsed());
        if let Some(span) = self.spans.last_mut() {
            span.duration_ms = now - span.start_ms;
        }
        now
    }
}

pub(super) async fn run(context: &Context, args: MessageArgs) -> anyhow::Result<ExitCode> {
    let client = args.client(&context.config)?;
    let send = args.request()?;
    let mut waterfall = Waterfall { began: Instant::now(), spans: Vec::new() };
    waterfall.enter("fetch card");
    client.discovery().await?;
    waterfall.enter("send");
    let (mut outcome, items) = converse(&client, send, args.extras()).await?;
    let mark = |outcome: &mut Outcome, item: &Item| match (item, outcome.state()) {
        (Item::ArtifactUpdate(_), _) => waterfall.enter("output"),
        (_, state) if !state.ends_turn() => waterfall.enter(state.name()),
        _ => {}
    };
    outcome.follow(items, args.timeout(), mark).await?;
    let total = waterfall.close();
    let spans = waterfall.spans;
    let state = outcome.state();
    let transport =
        client.discovery().await?.best_transport().map(ToString::to_string).unwrap_or_default();
    if context.json {
        say_json(
            &json!({ "task": outcome.task.id, "state": state.name(), "transport": transport, "totalMs": total, "spans": spans }),
        );
        return Ok(outcome.exit_code());
    }
    let cells = |ms: f64| (ms / total * BAR_WIDTH).round() as usize;
    let row = |Span { name, start_ms, duration_ms }| {
        let bar = " ".repeat(cells(start_ms)) + &"█".repeat(cells(duration_ms).max(1));
        [name, format!("{start_ms:.1} ms"), format!("{duration_ms:.1} ms"), bar]
    };
    table(["STEP", "START", "TOOK", ""], spans.into_iter().map(row));
    say(format_args!("{state} after {total:.1} ms over {transport}{}", outcome.reason()));
    Ok(outcome.exit_code())
}
