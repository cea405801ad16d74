//! The path that users take: a keyed task at an outside agent, beside Restate doing the same.

use std::slice::from_ref;

use a2a_mesh_proto::Binding;

use super::Findings;
use super::agent::{self, Agent};
use super::client::{CONNECTIONS, Caller, Cost, drive, lasting, times};
use super::restate::Restate;
use super::server::Rig;

pub(super) async fn measure(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    let options = &rig.options;
    let restate = Restate::if_named(rig).await?;
    let agent = Agent::start(2 * CONNECTIONS).await?;
    for _ in 0..options.rounds {
        let node = [rig.node(rig.sweeping(agent.config.clone())).await?];
        let callers = Caller::many(&node[0], Some(agent::NAME), Binding::JsonRpc);
        let ours = rig.in_steady_state(&node, &callers, Caller::talk).await?;
        drop(node);
        note(findings, "keyed task", &ours);

        let hop = rig.hop(agent.config.clone()).await?;
        let caller = Caller::new(&hop[0], Some(agent::NAME), Binding::JsonRpc);
        drive(&hop, from_ref(&caller), times(20), Caller::talk).await?;
        let alone =
            drive(&hop, from_ref(&caller), lasting(options.time(2.0)), Caller::talk).await?;
        drop(hop);
        findings.add("keyed task, one at a time across a hop: p50", alone.p50_ms, "ms");

        let Some(restate) = &restate else { continue };
        restate.cost(CONNECTIONS, options.time(2.0)).await?;
        let theirs = restate.cost(CONNECTIONS, options.time(6.0)).await?;
        note(findings, "Restate's keyed call", &theirs);
        let theirs_alone = restate.cost(1, options.time(2.0)).await?;
        findings.add("Restate's keyed call, one at a time: p50", theirs_alone.p50_ms, "ms");
        findings.add("keyed task / Restate's: CPU", ours.cpu_us / theirs.cpu_us, "×").at_most(0.33);
        findings
            .add("across a hop / Restate's with none: p50", alone.p50_ms / theirs_alone.p50_ms, "×")
            .at_most(0.8);
    }
    Ok(())
}

fn note(findings: &mut Findings, name: &str, cost: &Cost) {
    findings.add(format_args!("{name}: CPU"), cost.cpu_us, "µs");
    findings.add(format_args!("{name}: rate"), cost.per_second, "/s");
    findings.add(format_args!("{name}: p50"), cost.p50_ms, "ms");
    findings.add(format_args!("{name}: p99"), cost.p99_ms, "ms");
}
