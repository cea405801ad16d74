//! Whether finding a key or a conversation costs more in a larger mesh.

use a2a_mesh_proto::Binding;
use toml::Table;

use super::Findings;
use super::client::{CONNECTIONS, Caller, Mark, drive, lasting};
use super::server::{Rig, Server, echo};

const FEW: usize = 3;
const MANY: usize = 20;
const MARKS: [(&str, Mark); 3] =
    [("plain", Mark::None), ("key", Mark::Key), ("contextId", Mark::Context)];

/// One or more meshes of one size, each with its home first.
struct Meshes {
    nodes: Vec<Server>,
    replicas: usize,
}

pub(super) async fn measure(rig: &Rig, findings: &mut Findings) -> anyhow::Result<()> {
    let many = rig.options.count(MANY).max(FEW + 1);
    let small = Meshes::start(rig, 1, FEW).await?;
    let large = Meshes::start(rig, 1, many).await?;
    // Processes that share a core spoil each other's caches, and each has fewer writes to a commit.
    // Small meshes with as many processes between them show how much of the difference is that.
    let copies = (many + 1) / (FEW + 1);
    let crowded = Meshes::start(rig, copies, FEW).await?;
    // A mesh grows because its load does.
    let in_proportion = CONNECTIONS * many / FEW;
    for _ in 0..rig.options.rounds {
        for (name, mark) in MARKS {
            let in_small = small.cost(rig, mark, CONNECTIONS).await?;
            let in_large = large.cost(rig, mark, CONNECTIONS).await?;
            let as_busy = large.cost(rig, mark, in_proportion).await?;
            let in_crowded = crowded.cost(rig, mark, CONNECTIONS).await?;
            findings.add(format_args!("{name}, {FEW} replicas: CPU per task"), in_small, "µs");
            findings.add(format_args!("{name}, {many} replicas: CPU per task"), in_large, "µs");
            let ratio = format!("{name}, {many} / {FEW} replicas: CPU");
            let ratio = findings.add(ratio, in_large / in_small, "×");
            if mark != Mark::None {
                ratio.at_most(1.25);
            }
            let ratio = format!("{name}, {many} replicas / {copies} meshes of {FEW}: CPU");
            findings.add(ratio, in_large / in_crowded, "×");
            let ratio = format!("{name}, {many} / {FEW} replicas, with callers in proportion: CPU");
            findings.add(ratio, as_busy / in_small, "×");
            // One caller shares no wake-up or commit with another, in either mesh.
            let alone = [small.cost(rig, mark, 1).await?, large.cost(rig, mark, 1).await?];
            findings.add(format_args!("{name}, {FEW} replicas, one caller: CPU"), alone[0], "µs");
            let ratio = format!("{name}, {many} / {FEW} replicas, with one caller: CPU");
            findings.add(ratio, alone[1] / alone[0], "×");
        }
    }
    Ok(())
}

impl Meshes {
    /// Each is a home with no agent, and so many core nodes with one.
    async fn start(rig: &Rig, count: usize, replicas: usize) -> anyhow::Result<Self> {
        let mut nodes = Vec::new();
        for _ in 0..count {
            let home = nodes.len();
            nodes.push(rig.member(None, Table::new()).await?);
            for _ in 0..replicas {
                nodes.push(rig.member(nodes.get(home), echo()).await?);
            }
        }
        for node in &nodes {
            node.until("peers{state=\"alive\"}", replicas as f64).await?;
        }
        Ok(Self { nodes, replicas })
    }

    /// Microseconds of all nodes' CPU for one task. The homes share the callers.
    async fn cost(&self, rig: &Rig, mark: Mark, callers: usize) -> anyhow::Result<f64> {
        let homes = self.nodes.iter().step_by(self.replicas + 1).cycle().take(callers);
        let callers =
            Vec::from_iter(homes.map(|it| Caller::new(it, Some("echo"), Binding::JsonRpc)));
        let send = async |caller: &Caller| caller.echo_with(mark).await;
        drive(&self.nodes, &callers, lasting(rig.options.time(1.0)), send).await?;
        Ok(drive(&self.nodes, &callers, lasting(rig.options.time(5.0)), send).await?.cpu_us)
    }
}
