//! The open connections, and which of them have gone silent or idle. Every one is pinged.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a_mesh_proto::NodeId;
use libp2p::swarm::ConnectionId;
use libp2p::{Multiaddr, PeerId};

use super::identity::node_id;

pub(super) const PING_EVERY: Duration = Duration::from_secs(1);
/// A peer that is silent on every connection for this long is suspected.
const SUSPECT_AFTER: Duration = Duration::from_secs(3);
/// Much longer, since a ping may queue behind a large file on a slow line.
pub(super) const CLOSE_AFTER: Duration = Duration::from_secs(10);
/// libp2p would never close an idle connection, because gossipsub keeps a stream open on each.
const IDLE_AFTER: Duration = Duration::from_secs(10);
/// A longer gap between two checks means that this node was the one that stood still.
const STALL: Duration = Duration::from_millis(1500);

/// Keeps a connection from being closed as idle.
pub(super) type Use = Arc<()>;

#[derive(Clone, Debug)]
pub(crate) struct Link {
    peer: PeerId,
    incarnation: u64,
    pub(super) address: Multiaddr,
    /// The relay that it goes through.
    pub(crate) via: Option<NodeId>,
    pub(crate) round_trip: Option<Duration>,
    opened: Instant,
    heard: Instant,
    used: Instant,
    /// Each session on the connection holds a clone.
    sessions: Use,
}

#[derive(Default)]
pub(super) struct Links {
    links: HashMap<ConnectionId, Link>,
    reported: HashSet<PeerId>,
    checked: Option<Instant>,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Silence {
    /// Each is named once for each silence.
    pub(super) peers: Vec<PeerId>,
    pub(super) to_close: Vec<ConnectionId>,
}

impl Links {
    pub(super) fn opened(
        &mut self,
        id: ConnectionId,
        (peer, incarnation): (PeerId, u64),
        address: Multiaddr,
        via: Option<NodeId>,
        now: Instant,
    ) {
        self.links.insert(
            id,
            Link {
                peer,
                incarnation,
                address,
                via,
                round_trip: None,
                opened: now,
                heard: now,
                used: now,
                sessions: Use::default(),
            },
        );
    }

    pub(super) fn closed(&mut self, id: ConnectionId) {
        self.links.remove(&id);
    }

    /// Forgets the connections with `peer` that were made before it restarted as `incarnation`.
    pub(super) fn outdated(&mut self, peer: PeerId, incarnation: u64) -> Vec<ConnectionId> {
        let is_old = |link: &Link| link.peer == peer && link.incarnation < incarnation;
        self.links.extract_if(|_, link| is_old(link)).map(|(id, _)| id).collect()
    }

    pub(super) fn heard(&mut self, id: ConnectionId, round_trip: Duration, now: Instant) {
        if let Some(link) = self.links.get_mut(&id) {
            (link.heard, link.round_trip) = (now, Some(round_trip));
        }
    }

    /// One that answers before one that does not, direct before relayed, and then the newest,
    /// since an older one may be with a process that has died.
    pub(super) fn best(&self, peer: PeerId, now: Instant) -> Option<(ConnectionId, &Link)> {
        let to_peer = self.links.iter().filter(|(_, link)| link.peer == peer);
        let best = to_peer.max_by_key(|(_, link)| {
            (now - link.heard < SUSPECT_AFTER, link.via.is_none(), link.opened)
        });
        best.map(|(id, link)| (*id, link))
    }

    pub(super) fn hold(&self, id: ConnectionId) -> Use {
        self.links.get(&id).map(|link| link.sessions.clone()).unwrap_or_default()
    }

    /// The connections that have long carried neither a session nor a circuit. `is_relaying` names
    /// the peers with which this node has a reservation or relays a circuit.
    pub(super) fn idle(
        &mut self,
        now: Instant,
        is_relaying: impl Fn(&PeerId) -> bool,
    ) -> Vec<ConnectionId> {
        let relays: HashSet<_> = self.links.values().filter_map(|link| link.via).collect();
        for link in self.links.values_mut() {
            let is_relay = !relays.is_empty()
                && node_id(&link.peer).is_some_and(|node| relays.contains(&node));
            if Arc::strong_count(&link.sessions) > 1 || is_relay || is_relaying(&link.peer) {
                link.used = now;
            }
        }
        self.links
            .iter()
            .filter(|(_, link)| now - link.used >= IDLE_AFTER)
            .map(|(id, _)| *id)
            .collect()
    }

    pub(super) fn count(&self, is_relayed: bool) -> usize {
        self.links.values().filter(|link| link.via.is_some() == is_relayed).count()
    }

    pub(super) fn check(&mut self, now: Instant) -> Silence {
        if self.checked.replace(now).is_some_and(|last| now - last > STALL) {
            self.links.values_mut().for_each(|link| link.heard = now);
        }
        let peers = |is_silent| -> HashSet<_> {
            self.links
                .values()
                .filter(|link| (now - link.heard >= SUSPECT_AFTER) == is_silent)
                .map(|link| link.peer)
                .collect()
        };
        let silent = &peers(true) - &peers(false);
        let peers = silent.difference(&self.reported).copied().collect();
        self.reported = silent;
        let to_close = self
            .links
            .iter()
            .filter(|(_, link)| now - link.heard >= CLOSE_AFTER)
            .map(|(id, _)| *id)
            .collect();
        Silence { peers, to_close }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_silent_only_when_all_its_connections_are_and_this_node_was_running() {
        let (peer, began, mut links) = (PeerId::random(), Instant::now(), Links::default());
        let [direct, relayed] = [1, 2].map(ConnectionId::new_unchecked);
        let at = |seconds| began + Duration::from_secs(seconds);
        links.opened(direct, (peer, 1), Multiaddr::empty(), None, began);
        links.opened(relayed, (peer, 2), Multiaddr::empty(), Some(NodeId([0; 32])), began);
        assert_eq!(links.best(peer, began).unwrap().0, direct);
        links.heard(relayed, Duration::ZERO, at(2));
        assert_eq!(links.best(peer, at(3)).unwrap().0, relayed);

        let checks: Vec<_> = (1..=10).map(|second| links.check(at(second))).collect();
        let reports: Vec<_> = checks.iter().map(|silence| silence.peers.len()).collect();
        assert_eq!(
            (reports, &checks[9].to_close),
            (vec![0, 0, 0, 0, 1, 0, 0, 0, 0, 0], &vec![direct])
        );
        assert_eq!(links.check(at(60)), Silence::default());
        assert_eq!([1, 2, 2].map(|it| links.outdated(peer, it)), [vec![], vec![direct], vec![]]);
    }
}
