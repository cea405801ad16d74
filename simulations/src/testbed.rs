//! What a run needs from a mesh, be it simulated or real. Nodes go by their place in the plan.

use std::collections::BTreeSet;

use a2a_mesh_actors::service::{Body, Call};
use a2a_mesh_proto::Error;
use a2a_mesh_proto::a2a::{Request, TaskState};
use async_trait::async_trait;

#[async_trait]
pub(crate) trait Testbed: Send + Sync + 'static {
    /// Returns when the node serves callers.
    async fn start(&self, node: usize) -> anyhow::Result<()>;
    /// Returns when the node's process has ended.
    async fn stop(&self, node: usize, how: Stop) -> anyhow::Result<()>;
    fn set_paused(&self, node: usize, is_paused: bool) -> anyhow::Result<()>;
    /// Makes links, clocks and disks what these spans of the plan say.
    async fn set_faults(&self, active: &BTreeSet<usize>) -> anyhow::Result<()>;

    /// Callers stand beside every node: no fault of a link comes between them.
    async fn call(&self, node: usize, call: Call, request: Request) -> Result<Body, Failure>;

    /// The node that made this task id.
    fn home_of(&self, task: &str) -> Option<usize>;

    /// Has the core node `by` revoke the invited `node`. Returns whether it has confirmed that.
    async fn revoke(&self, by: usize, node: usize) -> bool;
    /// The URL of an order's webhook.
    fn webhook(&self, order: usize) -> String;
    /// The states that this webhook has been told of so far.
    fn pushed(&self, order: usize) -> Vec<TaskState>;

    /// Whether `node` holds `peer` to be up. Absent if it does not answer, or knows no such peer.
    async fn is_up(&self, node: usize, peer: usize) -> Option<bool>;
    async fn relay_of(&self, node: usize) -> Option<usize>;
    async fn gauges(&self, node: usize) -> Option<Gauges>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Kill,
    Drain,
    /// A kill, after which the node has neither its store nor its key.
    LoseDisk,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Failure {
    Refused(Error),
    /// Nothing listens there.
    NotSent,
    Broken,
}

/// One node's view. The counts of bytes begin again with its process.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gauges {
    pub(crate) alive: usize,
    pub(crate) suspect: usize,
    /// Those that are available, its own among them.
    pub(crate) replicas: usize,
    /// How many are desensitized, open and recovering.
    pub(crate) breakers: [usize; 3],
    pub(crate) gossip_received: u64,
    /// Gossip, reconciliation and pings, with their packets' headers. Only a simulation counts it.
    pub(crate) upkeep_sent: Option<u64>,
    pub(crate) upkeep_received: Option<u64>,
}
