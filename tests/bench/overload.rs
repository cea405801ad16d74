//! An agent at its capacity and at ten times that, one hop from its callers, on loopback.
//!
//! `cargo bench --bench overload` takes about a minute, and fails if a target is missed.
#![cfg(test)]

use std::cell::Cell;
use std::process::ExitCode;
use std::time::Duration;

use a2a_mesh_harness::*;
use futures::StreamExt;
use tokio::time::{Instant, interval, sleep};

/// Eight slots and 100 ms a turn.
const CAPACITY: u32 = 80;
const WARM_UP: Duration = Duration::from_secs(5);
const MEASURE: Duration = Duration::from_secs(20);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let node = |name| Node::new(measured(env!("CARGO_BIN_EXE_a2a-mesh")), name);
    let agent = command_agent("work", "exec sleep 0.1") + "max_concurrent = 8\nmax_queued = 100";
    let worker = node("worker").joining(&[]).with(&agent).started().await;
    let callers =
        "callers = [{ name = 'busy', token = 'busy' }, { name = 'quiet', token = 'quiet' }]";
    let home = node("home").joining(&[&worker]).with(callers).started().await;
    home.sees("work", 1).await;

    let (mut rates, mut is_fine) = (Vec::new(), true);
    for factor in [1, 10] {
        let (refused, busy) = (Cell::new(0), home.agent("work").token("busy"));
        // Sends go out on schedule, whatever becomes of earlier ones.
        let mut ticks = interval(Duration::from_secs(1) / (CAPACITY * factor));
        let load = futures::stream::poll_fn(|context| ticks.poll_tick(context).map(Some)).for_each_concurrent(None, async |_| {
            let send = json!({ "message": message(""), "configuration": { "returnImmediately": true } });
            if busy.rpc("SendMessage", send).await.status == 429 {
                refused.update(|count| count + 1);
            }
        });
        let measure = async {
            sleep(WARM_UP).await;
            let sample = async || {
                (
                    home.metric(&["tasks_total", "completed"]).await,
                    home.memory_kib() + worker.memory_kib(),
                    Instant::now(),
                )
            };
            let (first, mut waits) = (sample().await, Vec::new());
            while first.2.elapsed() < MEASURE {
                let began = Instant::now();
                assert_eq!(state(&home.agent("work").token("quiet").ask("").await), "COMPLETED");
                waits.push(began.elapsed());
                sleep(Duration::from_millis(500)).await;
            }
            (first, sample().await, waits)
        };
        let (first, last, waits) = tokio::select! {
            measured = measure => measured,
            () = load => unreachable!(),
        };
        let (rate, slowest) =
            ((last.0 - first.0) / (last.2 - first.2).as_secs_f64(), waits.iter().max().unwrap());
        println!(
            "{factor}x: {rate:.1} tasks/s, {} refused, both nodes {} to {} KiB",
            refused.get(),
            first.1,
            last.1
        );
        println!(
            "    the quiet caller's {} tasks all completed, the slowest in {slowest:.0?}",
            waits.len()
        );
        rates.push(rate);
        is_fine &= last.1 < first.1 * 5 / 4;
    }
    if is_fine && rates[1] >= 0.9 * rates[0] { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
