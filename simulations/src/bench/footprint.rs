//! What a node takes when nothing happens: with no tasks, and with many that are silent.

use a2a_mesh_proto::Binding;
use a2a_mesh_proto::a2a::TaskState;
use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use rustix::process::{Resource, getrlimit};
use tokio::time::sleep;

use super::Findings;
use super::agent::{self, Agent};
use super::client::{CONNECTIONS, Caller};
use super::server::{Rig, Server, echo};

const MESH: usize = 10;
/// What a process has open beside its streams.
const SPARE_DESCRIPTORS: usize = 200;

pub(super) async fn idle(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    let mut nodes = Vec::new();
    while nodes.len() < MESH {
        nodes.push(rig.member(nodes.first(), echo()).await?);
    }
    for node in &nodes {
        node.until("peers{state=\"alive\"}", (MESH - 1) as f64).await?;
    }
    // Until the connections of their first meeting have closed.
    sleep(rig.options.time(20.0)).await;
    let cpu = || nodes.iter().map(Server::cpu_seconds).collect::<Result<Vec<_>, _>>();
    let before = cpu()?;
    let time = rig.options.time(30.0);
    sleep(time).await;
    for ((node, before), after) in nodes.iter().zip(before).zip(cpu()?) {
        findings.add("idle node: memory", node.resident_mb()?, "MB").at_most(30.0);
        findings.add("idle node: private memory", node.private_mb()?, "MB");
        let share = (after - before) / time.as_secs_f64();
        findings.add("idle node: CPU", share * 100.0, "% of a core").at_most(0.5);
    }
    Ok(())
}

pub(super) async fn streams(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    // A task has one connection from its caller and one to its agent.
    let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |it| it as usize);
    let count = rig.options.count(10_000).min(descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2);
    let agent = Agent::start(count).await?;
    let node = rig.node(agent.config.clone()).await?;
    let caller = Caller::new(&node, Some(agent::NAME), Binding::JsonRpc);
    let before = node.resident_mb()?;
    let open = async |_| {
        let mut items = caller.stream("1 3600000").await?;
        while items.try_next().await?.context("a stream has ended")?.state()
            != Some(TaskState::Working)
        {}
        anyhow::Ok(items)
    };
    let streams: Vec<_> =
        stream::iter(0..count).map(open).buffer_unordered(CONNECTIONS).try_collect().await?;
    node.until("active_tasks", count as f64).await?;
    let each_kb = (node.resident_mb()? - before) * 1e3 / streams.len() as f64;
    findings.add(format_args!("each of {count} open streams: memory"), each_kb, "kB").at_most(35.0);
    Ok(())
}
