//! Indexes for unit tests. The node that holds them is `node(0)`.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::a2a::AgentCard;
use a2a_mesh_proto::event::Turn;
use a2a_mesh_proto::wire::{AgentRecord, NodeRecord, Signed};
use jiff::Timestamp;

use super::Index;
use crate::agent::{Agent, AgentSettings};
use crate::backend::{Backend, Job, Reports};
use crate::membership::{Heard, Membership, MembershipSettings, Verified};

pub(crate) fn node(number: u8) -> NodeId {
    NodeId([number; 32])
}

/// An available agent with the skill `code`.
pub(crate) fn offer(name: &str) -> AgentRecord {
    let skills = vec!["code".into()];
    AgentRecord { name: name.into(), skills, available: true, ..AgentRecord::default() }
}

/// `local` has each local agent's name and `share`. The default agent is `fallback`.
pub(crate) fn index(
    local: &[(&str, bool)],
    peers: impl IntoIterator<Item = (u8, Vec<AgentRecord>)>,
) -> Index {
    let mut membership = Membership::new(MembershipSettings {
        store: 0,
        node: node(0),
        invited: None,
        behind_nat: false,
        suspect_timeout: Duration::MAX,
        forget_after: Duration::MAX,
    });
    for (number, agents) in peers {
        let verified = Verified {
            node: node(number),
            is_core: true,
            is_outdated: false,
            certified: Vec::new(),
            record: NodeRecord { agents, ..NodeRecord::default() }.into(),
            signed: Signed::default(),
        };
        membership.learn(Heard { verified, down_for: None }, Timestamp::UNIX_EPOCH);
    }
    let agents = local.iter().map(|(name, share)| (name.to_string(), agent(name, *share).into()));
    Index::new((node(0), ""), &agents.collect(), &membership, Some("fallback".into()))
}

pub(crate) fn agent(name: &str, share: bool) -> Agent {
    let settings = AgentSettings {
        name: name.into(),
        description: String::new(),
        skills: Vec::new(),
        allow: None,
        share,
        max_concurrent: 1,
        max_queued: 0,
        deadline: Duration::MAX,
        probe_interval: Duration::MAX,
        discovered: false,
        idempotent: false,
        saturation: None,
        on_behalf: false,
        endpoint: None,
    };
    Agent::new(settings, Arc::new(Silent))
}

struct Silent;

#[async_trait::async_trait]
impl Backend for Silent {
    fn run(&self, job: Job, _: Turn) -> Reports {
        self.reattach(job)
    }

    fn reattach(&self, _: Job) -> Reports {
        Box::pin(futures::stream::pending())
    }

    async fn probe(&self) -> Result<AgentCard, String> {
        Ok(AgentCard::default())
    }
}
