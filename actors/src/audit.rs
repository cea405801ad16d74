//! What the task service tells the audit log. No call may wait.

use std::time::Duration;

use a2a_mesh_proto::NodeId;

use crate::store::{Record, View};

pub trait Audit: Send + Sync + 'static {
    /// Called on the home and on the worker, once the end is stored.
    fn turn_ended(&self, record: &Record, view: &View, took: Duration);

    /// `peer` has asked for what it may not. `caller` and `agent` are as it gave them, or empty.
    fn peer_refused(&self, peer: NodeId, operation: &str, caller: &str, agent: &str);
}
