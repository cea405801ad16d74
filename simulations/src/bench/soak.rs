//! Steady load on a home whose tasks expire and whose workers keep being replaced.

use std::collections::VecDeque;
use std::convert::Infallible;

use a2a_mesh_proto::Binding;
use futures::future::try_join_all;
use tokio::time::{Duration, MissedTickBehavior, interval, sleep};
use toml::{Table, toml};

use super::Findings;
use super::client::Caller;
use super::server::{Rig, Server};

const SECONDS: f64 = 600.0;
const SAMPLES: usize = 300;
const WORKERS: usize = 3;
const WORKER_EVERY: Duration = Duration::from_secs(15);
/// For each of the callers, which makes 200 tasks a second.
const SEND_EVERY: Duration = Duration::from_millis(320);
const GAUGES: [(&str, &str); 4] =
    [("memory", "MB"), ("file descriptors", ""), ("actors", ""), ("disk", "MB")];

pub(super) async fn measure(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    let home = rig.member(None, settings(rig)).await?;
    let worker = async || {
        let mut config = settings(rig);
        config.extend(toml! { agents = [{ name = "echo", kind = "echo", idempotent = true }] });
        rig.member(Some(&home), config).await
    };
    let mut workers = VecDeque::from(try_join_all((0..WORKERS).map(|_| worker())).await?);
    home.until("peers{state=\"alive\"}", WORKERS as f64).await?;

    // Each is killed for good, and the next has a key of its own.
    let churn = async {
        loop {
            sleep(WORKER_EVERY).await;
            workers.pop_front();
            workers.push_back(worker().await?);
        }
    };
    let load = Caller::many(&home, Some("echo"), Binding::JsonRpc).into_iter().map(keep_sending);
    let samples = tokio::select! {
        Err::<Infallible, _>(error) = churn => return Err(error),
        Err(error) = try_join_all(load) => return Err(error),
        samples = watch(rig, &home) => samples?,
    };
    findings.add("soak: completed", home.metric("tasks_total").await?, "tasks");
    for (at, (name, unit)) in GAUGES.into_iter().enumerate() {
        let mean = |third: usize| {
            let samples = samples.iter().skip(third * SAMPLES / 3).take(SAMPLES / 3);
            samples.map(|it| it[at]).sum::<f64>() / (SAMPLES / 3) as f64
        };
        findings.add(format_args!("soak: {name}"), mean(2), unit);
        findings
            .add(format_args!("soak: {name}, last third / second"), mean(2) / mean(1), "×")
            .at_most(1.1);
    }
    Ok(())
}

/// Whatever a node keeps for days, it keeps for a tenth of the soak.
fn settings(rig: &Rig) -> Table {
    let share = |of: f64| format!("{}ms", rig.options.time(SECONDS / of).as_millis());
    toml! {
        tasks = { ttl = (share(10.0)), sweep_interval = (share(100.0)) }
        mesh = { forget_after = (share(10.0)) }
        audit = { max_size = "1MiB" }
    }
}

async fn keep_sending(caller: Caller) -> anyhow::Result<Infallible> {
    sleep(SEND_EVERY.mul_f64(rand::random())).await;
    let mut ticks = interval(SEND_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        caller.echo().await?;
    }
}

async fn watch(rig: &Rig, home: &Server) -> anyhow::Result<Vec<[f64; 4]>> {
    let mut samples = Vec::new();
    let mut ticks = interval(rig.options.time(SECONDS / SAMPLES as f64));
    while samples.len() < SAMPLES {
        ticks.tick().await;
        let actors = home.metric("actors").await?;
        samples.push([home.resident_mb()?, home.descriptors()?, actors, home.stored_mb()?]);
    }
    Ok(samples)
}
