//! The gossip topic.

use a2a_mesh_actors::peer::Intake;
use bytes::Bytes;
use libp2p::gossipsub::MessageAcceptance;

use super::Driver;
use crate::behaviour::topic;

impl Driver {
    pub(super) fn publish(&mut self, message: Bytes) {
        // Its watches take its record to its informants.
        if self.mesh.settings.is_invited {
            return;
        }
        count("published", &message);
        // With no peer to tell there is nothing to do: a new session starts with a reconciliation.
        let _ = self.swarm.behaviour_mut().gossip.inner.publish(topic(), message);
    }

    pub(super) fn hear(&mut self, message: &[u8]) -> MessageAcceptance {
        count("received", message);
        match self.mesh.peers.hear(message) {
            Intake::PassOn => MessageAcceptance::Accept,
            Intake::Ignore => MessageAcceptance::Ignore,
            Intake::Reject => MessageAcceptance::Reject,
            Intake::Answer(refutation) => {
                self.publish(refutation);
                MessageAcceptance::Ignore
            }
        }
    }
}

fn count(direction: &'static str, message: &[u8]) {
    metrics::counter!("a2a_mesh_gossip_bytes_total", "direction" => direction)
        .increment(message.len() as u64);
}
