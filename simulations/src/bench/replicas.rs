//! Whether finding a key or a conversation costs more in a larger mesh.

use a2a_mesh_proto::Binding;
use toml::Table;

use super::Findings;
use super::client::{Caller, Mark, drive, lasting};
use super::server::{Rig, Server, echo};

const FEW: usize = 3;
const MANY: usize = 20;
const MARKS: [(&str, Mark); 3] =
    [("plain", Mark::None), ("key", Mark::Key), ("contextId", Mark::Context)];

pub(super) async fn measure(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    let many = rig.options.count(MANY).max(FEW + 1);
    let meshes = [mesh(rig, FEW).await?, mesh(rig, many).await?];
    for _ in 0..rig.options.rounds {
        for (name, mark) in MARKS {
            let mut costs = Vec::new();
            for nodes in &meshes {
                let callers = Caller::many(&nodes[0], Some("echo"), Binding::JsonRpc);
                let send = async |caller: &Caller| caller.echo_with(mark).await;
                drive(nodes, &callers, lasting(rig.options.time(1.0)), send).await?;
                let cost = drive(nodes, &callers, lasting(rig.options.time(5.0)), send).await?;
                let replicas = nodes.len() - 1;
                findings.add(
                    format_args!("{name}, {replicas} replicas: CPU per task"),
                    cost.cpu_us,
                    "µs",
                );
                costs.push(cost.cpu_us);
            }
            let ratio = findings.add(
                format_args!("{name}, {many} / {FEW} replicas: CPU"),
                costs[1] / costs[0],
                "×",
            );
            if mark != Mark::None {
                ratio.at_most(1.25);
            }
        }
    }
    Ok(())
}

/// A home with no agent, and so many core nodes with one.
async fn mesh(rig: &Rig, replicas: usize) -> anyhow::Result<Vec<Server>> {
    let mut nodes = vec![rig.member(None, Table::new()).await?];
    while nodes.len() <= replicas {
        nodes.push(rig.member(nodes.first(), echo()).await?);
    }
    for node in &nodes {
        node.until("peers{state=\"alive\"}", replicas as f64).await?;
    }
    Ok(nodes)
}
