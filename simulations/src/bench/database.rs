//! What nodes cost that share a PostgreSQL database, and how soon they take over from one that dies.

use std::cell::Cell;
use std::slice::from_ref;
use std::time::{Duration, Instant};

use a2a_mesh_proto::Binding;
use anyhow::ensure;
use tokio::time::sleep;
use toml::{Table, toml};

use super::Findings;
use super::agent::{self, Agent};
use super::client::{CONNECTIONS, Caller, drive, lasting, times};
use super::findings::percentile;
use super::restate::Restate;
use super::server::{Rig, echo};
use crate::postgres::Postgres;
use crate::scenario::lay_over;

const TAKEN_OVER: usize = 1000;
const GIVE_UP: Duration = Duration::from_secs(60);

pub(super) async fn measure(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    takeover(rig, findings).await?;
    cost(rig, findings).await
}

fn on(database: &Postgres, mut config: Table) -> Table {
    lay_over(&mut config, toml! { store.url = (database.url()) });
    config
}

/// The tasks wait for an agent that is away, so each has an actor wherever it is held.
async fn takeover(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    let database = rig.postgres()?;
    let member = |config| rig.member(None, on(&database, config));
    let away = member(echo()).await?;
    let survivors = [member(Table::new()).await?, member(Table::new()).await?];
    survivors[0].until("peers{state=\"alive\"}", 2.0).await?;
    drop(away);
    survivors[0].until("peers{state=\"alive\"}", 1.0).await?;
    let count = rig.options.count(TAKEN_OVER);
    for round in 1..=rig.options.rounds as usize {
        let doomed = member(Table::new()).await?;
        let callers = Caller::many(&doomed, Some("echo"), Binding::JsonRpc);
        drive(from_ref(&doomed), &callers, times(count), Caller::submit).await?;
        drop(doomed);
        let began = Instant::now();
        while survivors[0].metric("active_tasks").await?
            + survivors[1].metric("active_tasks").await?
            < (round * count) as f64
        {
            ensure!(
                began.elapsed() < GIVE_UP,
                "the tasks of a node that was killed were not taken over"
            );
            sleep(Duration::from_millis(50)).await;
        }
        findings
            .add(format_args!("takeover of {count} tasks"), began.elapsed().as_secs_f64(), "s")
            .at_most(10.0);
    }
    Ok(())
}

async fn cost(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    let options = &rig.options;
    let restate = Restate::if_named(rig).await?;
    let database = rig.postgres()?;
    let agent = Agent::start(2 * CONNECTIONS).await?;
    let node = rig.node(on(&database, agent.config.clone())).await?;
    let callers = Caller::many(&node, Some(agent::NAME), Binding::JsonRpc);
    let stored = Cell::new(0);
    let load = async |goes_on: &dyn Fn() -> bool| {
        let before = database.cpu_seconds()?;
        let cost = drive(from_ref(&node), &callers, goes_on, Caller::talk).await?;
        stored.set(stored.get() + cost.calls);
        anyhow::Ok(((database.cpu_seconds()? - before) * 1e6 / cost.calls as f64, cost))
    };
    let mut medians = Vec::new();
    for size in [100_000, 1_000_000].map(|size| options.count(size)) {
        load(&times(size.saturating_sub(stored.get()))).await?;
        let mut sums = Vec::new();
        for _ in 0..options.rounds {
            let (in_database, cost) = load(&lasting(options.time(4.0))).await?;
            let name = |what| format!("PostgreSQL at {size} tasks: {what}");
            findings.add(name("CPU of the node"), cost.cpu_us, "µs");
            findings.add(name("CPU of the database"), in_database, "µs");
            findings.add(name("rate"), cost.per_second, "/s");
            findings.add(name("p99"), cost.p99_ms, "ms");
            let sum = *sums.push_mut(cost.cpu_us + in_database);
            if let Some(restate) = &restate {
                restate.cost(CONNECTIONS, options.time(1.0)).await?;
                let theirs = restate.cost(CONNECTIONS, options.time(4.0)).await?;
                findings.add("Restate: CPU", theirs.cpu_us, "µs");
                findings.add("Restate: rate", theirs.per_second, "/s");
                findings
                    .add(name("CPU of both / Restate's"), sum / theirs.cpu_us, "×")
                    .at_most(1.0);
            }
        }
        medians.push(percentile(&mut sums, 0.5));
    }
    findings
        .add("PostgreSQL, large store / small: CPU", medians[1] / medians[0], "×")
        .at_most(1.25);
    let bytes: f64 = database.query("SELECT pg_database_size(current_database())")?.parse()?;
    findings.add("PostgreSQL: disk for each task", bytes / stored.get() as f64 / 1e3, "kB");
    Ok(())
}
