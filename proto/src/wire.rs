//! The protobuf messages and the service that nodes use among themselves.

use crate::caller::{Name, Who, fits};
use crate::{Error, NodeId, event};

pub use generated::*;

/// See [`Hello::wire`].
pub const VERSION: u32 = 2;

#[allow(clippy::all, unreachable_pub)]
mod generated {
    tonic::include_proto!("a2a_mesh.v1");
}

impl From<&event::Event> for Event {
    fn from(event: &event::Event) -> Self {
        let event::EventId { epoch, sequence } = event.id;
        Self { epoch, sequence, update: event.update.json_bytes() }
    }
}

impl TryFrom<&Event> for event::Event {
    type Error = Error;

    fn try_from(event: &Event) -> Result<Self, Error> {
        let id = event::EventId { epoch: event.epoch, sequence: event.sequence };
        Ok(Self { id, update: event::SharedUpdate::decode(&event.update)? })
    }
}

impl NodeRecord {
    /// Of two records from one node, the one with the greater version stands.
    pub fn version(&self) -> (u64, u64) {
        (self.incarnation, self.revision)
    }

    pub fn relays(&self) -> impl Iterator<Item = NodeId> {
        self.relays.iter().filter_map(|relay| NodeId::from_slice(relay))
    }
}

impl AgentRecord {
    pub fn allows(&self, caller: Who) -> bool {
        match &self.allow {
            Some(allow) => allow.callers.iter().any(|pattern| caller.fits(pattern)),
            None => caller.fits("*"),
        }
    }

    /// Whether it allows any caller of the invited node with this `name`, or with none, of any such node.
    pub fn allows_invited(&self, name: Option<&str>) -> bool {
        let patterns = self.allow.iter().flat_map(|it| &it.callers);
        let mut nodes = patterns.filter_map(|it| Name::parse(it).node);
        nodes.any(|pattern| name.is_none_or(|name| fits(pattern, name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invited_nodes_callers_are_allowed_only_by_name() {
        let allowed = |list: Option<&[&str]>| {
            let allow = list
                .map(|list| AllowList { callers: list.iter().map(|it| it.to_string()).collect() });
            ["ci", "edge/ci", "edge/me", "edge-2/ci"].map(|it| {
                AgentRecord { allow: allow.clone(), ..Default::default() }.allows(it.into())
            })
        };
        assert_eq!(allowed(None), [true, false, false, false]);
        assert_eq!(allowed(Some(&["*", "edge/me"])), [true, false, true, false]);
        assert_eq!(allowed(Some(&["edge/*"])), [false, true, true, false]);
        assert_eq!(allowed(Some(&["edge-*/*"])), [false, false, false, true]);
        assert_eq!(allowed(Some(&["*/ci"])), [false, true, false, true]);
        assert_eq!(allowed(Some(&["e*", "*i"])), [true, false, false, false]);
    }
}
