//! What a machine tells its driver to do, and what the driver tells it.

use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::event::Event;
use a2a_mesh_proto::wire::{Handover, OfferReply, StartRequest};

use crate::backend::Report;
use crate::peer::{Batch, PeerError};

/// What the driver should be doing. Each action ends the one before it.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Answer with [`Input::Routed`] after this long, or sooner if the mesh changes.
    Route {
        after: Duration,
    },
    /// The same, after this long and within the retry budget.
    Retry {
        after: Duration,
    },
    /// Answer with [`Input::Found`].
    FindWorker,
    /// Answer with [`Input::Answered`].
    Offer {
        worker: NodeId,
        handover: Handover,
    },
    /// Feed [`Input::Relayed`], then [`Input::Disconnected`].
    Start {
        worker: NodeId,
        request: Box<StartRequest>,
        /// Absent once the worker has it.
        opening: Option<Opening>,
        after: Duration,
    },
    /// Tell the task's new holder. Feed [`Input::Relayed`] with its events after `cursor`, then
    /// [`Input::Disconnected`].
    Pass {
        holder: NodeId,
        cursor: u64,
    },
    /// Answer with [`Input::Admitted`] when the local agent may run the turn.
    Admit,
    /// The same after this long, for a turn that the agent did not take. It keeps its permit.
    Pause(Duration),
    /// Feed [`Input::Reported`]; a stream that ends early is a [`Report::Lost`].
    Run(Opening),
    Reattach,
}

/// The events with which a turn is handed over. The first is the caller's message.
#[derive(Clone, Debug, PartialEq)]
pub enum Opening {
    Held(Vec<Event>),
    /// Those after one sequence and up to another, which are too large to keep in memory.
    Stored {
        after: u64,
        until: u64,
        bytes: usize,
    },
    /// No event, but the stored proposal.
    Proposal,
}

#[derive(Debug)]
pub enum Input {
    Routed {
        /// Those to offer the turn to, the best first.
        replicas: Vec<NodeId>,
        /// Others are available too, so the refusals of these are not the last word.
        has_more: bool,
    },
    /// The node with a store of its own that the first turn may have gone to.
    Found(Option<NodeId>),
    /// Absent if the worker was silent.
    Answered(Option<OfferReply>),
    Relayed(Batch),
    Disconnected(PeerError),
    /// This node shares the worker's store, and has taken its place.
    Redirected(NodeId),
    Admitted {
        is_idempotent: bool,
        /// The agent's, if the store is shared.
        backend: String,
    },
    /// The turn has not been begun, and another replica should have it, for this reason.
    Returned(String),
    Reported(Vec<Report>),
    /// The time from [`super::Machine::poll_timeout`] has come.
    Timeout,
}
