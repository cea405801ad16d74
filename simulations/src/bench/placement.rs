//! What it costs a home to choose among an agent's replicas. It runs that code alone, in this process.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use a2a_mesh_actors::catalog::{Catalog, Target};
use a2a_mesh_actors::membership::{Heard, Membership, MembershipSettings, Verified};
use a2a_mesh_actors::peer::Directory;
use a2a_mesh_actors::placement::{Choice, Placement};
use a2a_mesh_actors::{clock, settings};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::SendRequest;
use a2a_mesh_proto::wire::{AgentRecord, NodeRecord, Signed};
use anyhow::ensure;
use sha2::{Digest, Sha256};

use super::{Findings, Options};

const AGENT: &str = "coder";

pub(super) async fn measure(options: &Options, findings: &mut Findings) -> anyhow::Result<()> {
    let homes = [(10, home(10).await?), (1000, home(1000).await?)];
    for _ in 0..options.rounds {
        let mut costs = Vec::new();
        for (replicas, home) in &homes {
            let cost = *costs.push_mut(cost_us(home, options.count(100_000))?);
            findings.add(format_args!("placing a task among {replicas} replicas"), cost, "µs");
        }
        findings.add("placing a task, 1000 / 10 replicas", costs[1] / costs[0], "×").at_most(2.0);
    }
    Ok(())
}

/// The steps that a home takes for a new conversation: it orders the replicas for the task's id, and again for the offers.
fn cost_us(home: &Placement, tasks: usize) -> anyhow::Result<f64> {
    let (target, send, caller) = (Target::Agent(AGENT.into()), SendRequest::default(), "ci".into());
    let began = Instant::now();
    for task in 0..tasks {
        let conversation = task.to_string();
        let agent = home.choose_agent(caller, &target, &send, &conversation)?;
        let choice = Choice {
            conversation: &conversation,
            is_shared: false,
            preferred: None,
            round: 0,
            entropy: task as u64,
        };
        let preferred = home.order_replicas(&agent, caller, choice).first().copied();
        ensure!(
            preferred.is_some() && home.turn_limit(&agent, caller) > 0,
            "no replica was chosen"
        );
        black_box(home.order_replicas(&agent, caller, Choice { preferred, ..choice }));
    }
    Ok(began.elapsed().as_secs_f64() * 1e6 / tasks as f64)
}

/// Half of the replicas are in its zone.
async fn home(replicas: u32) -> anyhow::Result<Placement> {
    let key = |number: u32| NodeId(Sha256::digest(number.to_be_bytes()).into());
    let zone = |number: u32| (number % 2).to_string();
    let mut membership = Membership::new(MembershipSettings {
        node: key(0),
        invited: None,
        behind_nat: false,
        suspect_timeout: settings::SUSPECT_TIMEOUT,
        forget_after: settings::FORGET_AFTER,
        store: 0,
    });
    for number in 1..=replicas {
        let agent = AgentRecord {
            name: AGENT.into(),
            available: true,
            max_concurrent: 4,
            ..AgentRecord::default()
        };
        let verified = Verified {
            node: key(number),
            is_core: true,
            is_outdated: false,
            certified: Vec::new(),
            record: NodeRecord { zone: zone(number), agents: vec![agent], ..NodeRecord::default() }
                .into(),
            signed: Signed::default(),
        };
        membership.learn(Heard { verified, down_for: None }, clock::now());
    }
    let catalog = Catalog::new(key(0), zone(0), Directory::new(membership), Vec::new(), None);
    Ok(Placement::start(Arc::new(catalog), Default::default(), Default::default()).await?)
}
