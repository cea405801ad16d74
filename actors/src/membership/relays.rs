//! Relay choice. A node behind NAT keeps reservations at two relays, through which others dial it.

use a2a_mesh_proto::NodeId;

use super::Membership;

pub(super) const RELAYS_WANTED: usize = 2;

#[derive(Default)]
pub struct Relays {
    reservations: Vec<Reservation>,
    /// The two ends of each circuit that this node relays.
    circuits: Vec<[NodeId; 2]>,
}

struct Reservation {
    relay: NodeId,
    /// Otherwise it has only been asked for.
    is_made: bool,
}

impl Relays {
    /// Gives up the relays that are down or relay no more, and returns them.
    pub fn take_lost(&mut self, membership: &Membership) -> Vec<NodeId> {
        let lost = self.reservations.extract_if(.., |it| !is_relay(membership, it.relay));
        lost.map(|it| it.relay).collect()
    }

    /// Whom to ask for a reservation, of the `connected` peers. The membership sees to it that
    /// some relays are among them. `entropy` spreads nodes over the relays.
    pub fn to_ask(
        &self,
        membership: &Membership,
        connected: impl IntoIterator<Item = NodeId>,
        entropy: u64,
    ) -> Vec<NodeId> {
        let lacking = RELAYS_WANTED.saturating_sub(self.reservations.len());
        let is_candidate = |peer: &NodeId| !self.has(*peer) && is_relay(membership, *peer);
        let mut candidates: Vec<_> = connected.into_iter().filter(is_candidate).collect();
        candidates.sort();
        candidates.dedup();
        let start = entropy.checked_rem(candidates.len() as u64).unwrap_or(0);
        candidates.rotate_left(start as usize);
        candidates.truncate(lacking);
        candidates
    }

    pub fn asked(&mut self, relay: NodeId) {
        self.reservations.push(Reservation { relay, is_made: false });
    }

    pub fn made(&mut self, relay: NodeId) {
        self.reservations.iter_mut().for_each(|it| it.is_made |= it.relay == relay);
    }

    pub fn ended(&mut self, relay: NodeId) {
        self.reservations.retain(|it| it.relay != relay);
    }

    /// The relays through which this node can be dialled.
    pub fn in_use(&self) -> Vec<NodeId> {
        self.reservations.iter().filter(|it| it.is_made).map(|it| it.relay).collect()
    }

    pub fn circuit_opened(&mut self, ends: [NodeId; 2]) {
        self.circuits.push(ends);
    }

    pub fn circuit_closed(&mut self, ends: [NodeId; 2]) {
        if let Some(index) = self.circuits.iter().position(|it| *it == ends) {
            self.circuits.swap_remove(index);
        }
    }

    /// The last connection with `peer` has closed.
    pub fn disconnected(&mut self, peer: NodeId) {
        self.circuits.retain(|ends| !ends.contains(&peer));
    }

    /// Whether a connection to `peer` may be carrying a reservation or a circuit, for either side.
    pub fn is_relaying(&self, membership: &Membership, peer: NodeId) -> bool {
        let own = membership.settings.node;
        let record = membership.get(peer).map(|member| &member.verified.record);
        self.has(peer)
            || record.is_some_and(|record| record.relays().any(|relay| relay == own))
            || self.circuits.iter().any(|ends| ends.contains(&peer))
    }

    fn has(&self, relay: NodeId) -> bool {
        self.reservations.iter().any(|it| it.relay == relay)
    }
}

fn is_relay(membership: &Membership, node: NodeId) -> bool {
    membership.get(node).is_some_and(|member| member.is_up() && member.verified.record.relay)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use jiff::Timestamp;

    use super::*;
    use crate::membership::tests::{id, membership, up};

    #[test]
    fn two_connected_relays_are_asked_and_one_that_is_lost_is_replaced() {
        let mut membership = membership(0);
        for number in 1..=4 {
            let mut heard = up(number, 1, 0);
            Arc::make_mut(&mut heard.verified.record).relay = number != 4;
            membership.learn(heard, Timestamp::UNIX_EPOCH);
        }
        let connected = [1, 2, 3, 4].map(id);
        let mut relays = Relays::default();
        let first = relays.to_ask(&membership, connected, 0);
        assert!(first.len() == 2 && !first.contains(&id(4)));
        first.iter().for_each(|relay| relays.asked(*relay));
        relays.made(first[0]);
        assert_eq!(relays.in_use(), [first[0]]);
        assert_eq!(relays.to_ask(&membership, connected, 0), []);

        membership.revoke(first[0], Default::default());
        assert_eq!(relays.take_lost(&membership), [first[0]]);
        let next = relays.to_ask(&membership, connected, 0);
        assert!(next.len() == 1 && !first.contains(&next[0]) && next[0] != id(4));
    }
}
