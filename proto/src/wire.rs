//! The protobuf messages and the service that nodes use among themselves.

use crate::{Error, event, json};

pub use generated::*;

#[allow(clippy::all, unreachable_pub)]
mod generated {
    tonic::include_proto!("a2a_mesh.v1");
}

impl From<&event::Event> for Event {
    fn from(event: &event::Event) -> Self {
        let event::EventId { epoch, sequence } = event.id;
        Self { epoch, sequence, update: json::encode(&event.update).into() }
    }
}

impl TryFrom<&Event> for event::Event {
    type Error = Error;

    fn try_from(event: &Event) -> Result<Self, Error> {
        let id = event::EventId { epoch: event.epoch, sequence: event.sequence };
        Ok(Self { id, update: json::decode(&event.update, "update")? })
    }
}

impl NodeRecord {
    /// Of two records from one node, the one with the greater version stands.
    pub fn version(&self) -> (u64, u64) {
        (self.incarnation, self.revision)
    }
}

impl AgentRecord {
    pub fn allows(&self, caller: &str) -> bool {
        self.allow.as_ref().is_none_or(|allow| allow.callers.iter().any(|name| name == caller))
    }
}
