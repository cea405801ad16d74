//! What a task, a hop and a chunk cost. Each ratio is taken within a round, since the speed of a
//! machine drifts.

use a2a_mesh_proto::Binding;
use a2a_mesh_proto::a2a::{Item, Part, TaskState};
use anyhow::{bail, ensure};
use futures::TryStreamExt;

use super::Findings;
use super::agent::{self, Agent};
use super::client::{CONNECTIONS, Caller, Cost, Mark, drive, lasting, times};
use super::server::{Rig, Server, echo, total};

const ECHO: Option<&str> = Some("echo");
/// A model's pace.
const CHUNK_EVERY_MS: usize = 20;

pub(super) async fn tasks(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    for _ in 0..rig.options.rounds {
        let mut measure = async |name: &str, servers: Vec<Server>, (agent, binding, mark)| {
            let callers = Caller::many(&servers[0], agent, binding);
            let cost = rig
                .in_steady_state(&servers, &callers, async |it| it.echo_with(mark).await)
                .await?;
            findings.add(format_args!("{name}: CPU per task"), cost.cpu_us, "µs");
            findings.add(format_args!("{name}: rate"), cost.per_second, "tasks/s");
            findings.add(format_args!("{name}: p50"), cost.p50_ms, "ms");
            findings.add(format_args!("{name}: p99"), cost.p99_ms, "ms");
            findings.add(
                format_args!("{name}: memory"),
                total(&servers, Server::resident_mb)?,
                "MB",
            );
            anyhow::Ok(cost)
        };
        let on = |agent, binding| (agent, binding, Mark::None);
        let marked = |mark| (ECHO, Binding::JsonRpc, mark);
        let new_node = async || anyhow::Ok(vec![rig.node(rig.sweeping(echo())).await?]);
        measure("floor", vec![rig.peer("floor").await?], on(None, Binding::JsonRpc)).await?;
        let sdk = measure("SDK", vec![rig.peer("sdk").await?], on(None, Binding::JsonRpc)).await?;
        let node = measure("node", new_node().await?, marked(Mark::None)).await?;
        let key = measure("key", new_node().await?, marked(Mark::Key)).await?;
        let context = measure("contextId", new_node().await?, marked(Mark::Context)).await?;
        let rest = measure("REST", new_node().await?, on(ECHO, Binding::Rest)).await?;
        let grpc = measure("gRPC", new_node().await?, on(ECHO, Binding::Grpc)).await?;
        let hop =
            measure("hop", rig.hop(rig.sweeping(echo())).await?.into(), marked(Mark::None)).await?;
        findings.add("node / SDK: CPU", node.cpu_us / sdk.cpu_us, "×").at_most(1.5);
        findings.add("node / SDK: p99", node.p99_ms / sdk.p99_ms, "×").at_most(1.0);
        findings.add("key / node: CPU", key.cpu_us / node.cpu_us, "×").at_most(1.15);
        findings.add("contextId / node: CPU", context.cpu_us / node.cpu_us, "×").at_most(1.15);
        findings.add("REST / node: CPU", rest.cpu_us / node.cpu_us, "×").at_most(1.25);
        findings.add("gRPC / node: CPU", grpc.cpu_us / node.cpu_us, "×").at_most(1.25);
        findings.add("hop / SDK: CPU", hop.cpu_us / sdk.cpu_us, "×").at_most(5.0);
    }
    Ok(())
}

async fn sends(rig: &Rig, server: Server, agent: Option<&str>) -> anyhow::Result<Cost> {
    let callers = Caller::many(&server, agent, Binding::JsonRpc);
    let server = [server];
    drive(&server, &callers, lasting(rig.options.time(1.0)), Caller::echo).await?;
    drive(&server, &callers, lasting(rig.options.time(3.0)), Caller::echo).await
}

pub(super) async fn latency(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    let local = [rig.node(echo()).await?];
    let hop = rig.hop(echo()).await?;
    for _ in 0..rig.options.rounds {
        let mut beside_the_disk = async |name: &str, servers: &[Server]| {
            let caller = [Caller::new(&servers[0], ECHO, Binding::JsonRpc)];
            drive(servers, &caller, times(20), Caller::echo).await?;
            let before = committing_ms(servers).await?;
            let cost =
                drive(servers, &caller, lasting(rig.options.time(2.0)), Caller::echo).await?;
            let commits = (committing_ms(servers).await? - before) / cost.calls as f64;
            findings.add(format_args!("one at a time, {name}: CPU per task"), cost.cpu_us, "µs");
            findings.add(format_args!("one at a time, {name}: p50"), cost.p50_ms, "ms");
            findings.add(format_args!("one at a time, {name}: in commits"), commits, "ms");
            anyhow::Ok(cost.p50_ms - commits)
        };
        let near = beside_the_disk("node", &local).await?;
        let far = beside_the_disk("hop", &hop).await?;
        findings.add("added by a hop, beside commits", far - near, "ms").at_most(1.0);
    }
    Ok(())
}

async fn committing_ms(nodes: &[Server]) -> anyhow::Result<f64> {
    let sums = nodes.iter().map(|node| node.metric("store_commit_seconds_sum"));
    Ok(futures::future::try_join_all(sums).await?.iter().sum::<f64>() * 1e3)
}

pub(super) async fn chunks(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    let agent = Agent::start(CONNECTIONS).await?;
    let long = rig.options.count(1000) * 10;
    for _ in 0..rig.options.rounds {
        let task = sends(rig, rig.node(echo()).await?, ECHO).await?;
        let sdk = sends(rig, rig.peer("sdk").await?, None).await?;
        let hop = rig.hop(agent.config.clone()).await?;
        let callers = Caller::many(&hop[0], Some(agent::NAME), Binding::JsonRpc);
        // The CPU and the bytes written, for each chunk.
        let stream = async |callers: &[Caller], tasks: usize, chunks: usize, pause: usize| {
            let written = total(&hop, Server::written_bytes)?;
            let cost =
                drive(&hop, callers, times(tasks), async |it| listen(it, chunks, pause).await);
            let cpu_us = cost.await?.cpu_us / chunks as f64;
            let written = total(&hop, Server::written_bytes)? - written;
            anyhow::Ok((cpu_us, written / (tasks * chunks) as f64))
        };
        stream(&callers[..1], 1, long, 0).await?;
        let short = stream(&callers[..1], 30, long / 10, 0).await?;
        let burst = stream(&callers[..1], 3, long, 0).await?;
        let paced = stream(&callers, CONNECTIONS, rig.options.count(200), CHUNK_EVERY_MS).await?;
        for (name, (cpu_us, written)) in [("chunk in a burst", burst), ("paced chunk", paced)] {
            findings.add(format_args!("{name}: CPU"), cpu_us, "µs");
            findings.add(format_args!("{name}: written"), written, "bytes");
        }
        findings.add("chunk in a burst / task: CPU", burst.0 / task.cpu_us, "×").at_most(0.25);
        findings.add("paced chunk / the SDK's task: CPU", paced.0 / sdk.cpu_us, "×").at_most(1.0);
        let tenfold = format!("a chunk of {long} / of {}", long / 10);
        findings.add(format_args!("{tenfold}: CPU"), burst.0 / short.0, "×").at_most(1.25);
        findings.add(format_args!("{tenfold}: written"), burst.1 / short.1, "×").at_most(1.25);
    }
    Ok(())
}

async fn listen(caller: &Caller, chunks: usize, pause: usize) -> anyhow::Result<()> {
    let mut items = caller.stream(&format!("{chunks} {pause}")).await?;
    let mut heard = 0;
    while let Some(item) = items.try_next().await? {
        if let Item::ArtifactUpdate(update) = &item {
            ensure!(
                update.artifact.parts == [Part::text(agent::chunk(heard))],
                "chunk {heard} is wrong"
            );
            heard += 1;
        } else if item.state() == Some(TaskState::Completed) && heard == chunks {
            return Ok(());
        }
    }
    bail!("a stream ended after {heard} of {chunks} chunks, and its task has not completed")
}
