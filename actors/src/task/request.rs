//! What a task's actor can be asked, and how it refuses.

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::event::Turn;
use a2a_mesh_proto::json::Object;
use a2a_mesh_proto::{Error, ErrorKind};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio_util::sync::CancellationToken;

use super::machine::{NewTask, Start};
use crate::admission::Permit;
use crate::locate::Claim;
use crate::peer::PeerError;
use crate::store::{Record, StoreError, Subscription, View};

/// Cheap to clone, since a request that meets a leaving actor is sent again.
#[derive(Clone)]
pub(crate) enum Request {
    Open {
        new_turn: Arc<NewTurn>,
        /// Of a new task, from its admission.
        permit: SharedPermit,
    },
    /// With the caller's metadata.
    Cancel(Option<Object>),
    Start {
        start: Arc<Start>,
        /// Of the local agent, from the accepted offer.
        permit: SharedPermit,
    },
    /// Fails the task for this reason, whatever its worker or agent is doing.
    GiveUp(Arc<str>),
    /// Goes on from the store, or lets go of a task that another node now holds. The token is
    /// cancelled once the task has joined the queues, which may be long before the answer.
    Recover(CancellationToken),
    /// Lets the task see that its deadline has come.
    Wake,
    /// Copies what the worker has done on its own since the event `cursor`.
    CatchUp { cursor: u64 },
}

pub(crate) struct NewTurn {
    /// Absent for a later turn of the stored task.
    pub(crate) task: Option<NewTask>,
    pub(crate) turn: Turn,
    pub(crate) deadline: Duration,
    pub(crate) push: Option<Subscription>,
    /// Held until the task is stored, even if its caller has gone.
    pub(crate) _locks: Vec<Permit>,
    pub(crate) claim: Option<Claim>,
}

impl Request {
    pub(crate) fn new_task(&self) -> Option<&NewTask> {
        match self {
            Self::Open { new_turn, .. } => new_turn.task.as_ref(),
            _ => None,
        }
    }
}

/// Lets a cloned request hand over its one permit.
#[derive(Clone, Default)]
pub(crate) struct SharedPermit(Arc<parking_lot::Mutex<Option<Permit>>>);

impl From<Option<Permit>> for SharedPermit {
    fn from(permit: Option<Permit>) -> Self {
        Self(Arc::new(permit.into()))
    }
}

impl SharedPermit {
    pub(super) fn take(&self) -> Option<Permit> {
        self.0.lock().take()
    }
}

pub(crate) struct Reply {
    pub(crate) sender: oneshot::Sender<Result<(Record, View), Refusal>>,
    pub(crate) _permit: OwnedSemaphorePermit,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    Caller(#[from] Error),
    #[error(transparent)]
    Peer(#[from] PeerError),
}

impl Refusal {
    pub(crate) fn for_caller(self) -> Error {
        match self {
            Self::Caller(error) => error,
            Self::Peer(error) => ErrorKind::Internal.because(error),
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Caller(error.into())
    }
}
