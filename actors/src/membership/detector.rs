//! The failure detector: which connections have gone silent or idle. Every one is pinged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use jiff::Timestamp;

use super::Membership;
use crate::clock::TimeExt;

pub const PING_EVERY: Duration = Duration::from_secs(1);
/// How often [`FailureDetector::check`] should be called.
pub const CHECK_EVERY: Duration = Duration::from_millis(250);
/// A peer that is silent on every connection for this long is suspected.
const SUSPECT_AFTER: Duration = Duration::from_secs(3);
/// Much longer, since a ping may queue behind a large file on a slow line.
pub const CLOSE_AFTER: Duration = Duration::from_secs(10);
/// libp2p would never close an idle connection, because gossipsub keeps a stream open on each.
const IDLE_AFTER: Duration = Duration::from_secs(10);
/// A longer gap between two checks means that this node was the one that stood still.
const STALL: Duration = Duration::from_millis(1500);

/// Keeps a connection from being closed as idle. Each session on it holds one.
pub type InUse = Arc<()>;

/// `T` is whatever the transport wants to keep with it.
#[derive(Clone, Debug)]
pub struct Connection<T> {
    pub peer: NodeId,
    /// The relay that it goes through.
    pub via: Option<NodeId>,
    pub round_trip: Option<Duration>,
    pub transport: T,
    incarnation: u64,
    /// Counts the connections that have been opened.
    number: u64,
    heard: Timestamp,
    used: Timestamp,
    sessions: InUse,
}

impl<T> Connection<T> {
    fn is_silent(&self, now: Timestamp) -> bool {
        self.heard.time_to(now) >= SUSPECT_AFTER
    }
}

/// `Id` is the transport's name for a connection.
pub struct FailureDetector<Id, T> {
    connections: BTreeMap<Id, Connection<T>>,
    by_peer: BTreeMap<NodeId, Vec<Id>>,
    opened: u64,
    /// The peers whose present silence has been reported.
    reported: BTreeSet<NodeId>,
    checked: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub struct Findings<Id> {
    /// Each is named once for each silence.
    pub silent: Vec<NodeId>,
    pub to_close: Vec<Id>,
}

impl<Id, T> Default for FailureDetector<Id, T> {
    fn default() -> Self {
        Self {
            connections: BTreeMap::new(),
            by_peer: BTreeMap::new(),
            opened: 0,
            reported: BTreeSet::new(),
            checked: None,
        }
    }
}

impl<Id: Copy + Ord, T> FailureDetector<Id, T> {
    /// Returns whether it is a direct path to a peer that has been reached through a relay so far.
    pub fn opened(
        &mut self,
        id: Id,
        (peer, incarnation): (NodeId, u64),
        via: Option<NodeId>,
        transport: T,
        now: Timestamp,
    ) -> bool {
        let was_relayed = self.best(peer, now).is_some_and(|(_, best)| best.via.is_some());
        self.opened += 1;
        let connection = Connection {
            peer,
            via,
            round_trip: None,
            transport,
            incarnation,
            number: self.opened,
            heard: now,
            used: now,
            sessions: InUse::default(),
        };
        self.connections.insert(id, connection);
        self.by_peer.entry(peer).or_default().push(id);
        was_relayed && via.is_none()
    }

    pub fn closed(&mut self, id: Id) -> Option<Connection<T>> {
        let connection = self.connections.remove(&id)?;
        let others = self.by_peer.entry(connection.peer).or_default();
        others.retain(|it| *it != id);
        if others.is_empty() {
            self.by_peer.remove(&connection.peer);
        }
        Some(connection)
    }

    /// A ping has been answered.
    pub fn heard(&mut self, id: Id, round_trip: Duration, now: Timestamp) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.heard = now;
            connection.round_trip = Some(round_trip);
        }
    }

    pub fn connections(&self) -> impl Iterator<Item = (Id, &Connection<T>)> {
        self.connections.iter().map(|(id, connection)| (*id, connection))
    }

    /// One that answers before one that does not, direct before relayed, and then the newest,
    /// since an older one may be with a process that has died.
    pub fn best(&self, peer: NodeId, now: Timestamp) -> Option<(Id, &Connection<T>)> {
        self.with(peer).max_by_key(|(_, it)| (!it.is_silent(now), it.via.is_none(), it.number))
    }

    fn with(&self, peer: NodeId) -> impl Iterator<Item = (Id, &Connection<T>)> {
        let ids = self.by_peer.get(&peer).into_iter().flatten();
        ids.filter_map(|id| Some((*id, self.connections.get(id)?)))
    }

    pub fn peers(&self) -> impl Iterator<Item = NodeId> {
        self.by_peer.keys().copied()
    }

    pub fn hold(&self, id: Id) -> InUse {
        self.connections.get(&id).map(|it| it.sessions.clone()).unwrap_or_default()
    }

    /// Takes out the connections that must be closed at once: those with a revoked peer, and those
    /// made before a peer restarted. It cannot reset them itself, so calls on them would wait.
    /// It looks at those with `peer`, or else at all.
    pub fn take_outdated(
        &mut self,
        membership: &Membership,
        peer: Option<NodeId>,
    ) -> Vec<(Id, Connection<T>)> {
        let is_outdated = |it: &Connection<T>| {
            membership.is_revoked(it.peer) || it.incarnation < membership.incarnation(it.peer)
        };
        let peers = peer.map_or_else(|| self.peers().collect(), |peer| vec![peer]);
        let outdated =
            peers.into_iter().flat_map(|it| self.with(it)).filter(|it| is_outdated(it.1));
        let ids = Vec::from_iter(outdated.map(|it| it.0));
        ids.into_iter().filter_map(|id| Some((id, self.closed(id)?))).collect()
    }

    /// `is_relaying` names the peers with which this node has a reservation or relays a circuit.
    pub fn check(&mut self, now: Timestamp, is_relaying: impl Fn(NodeId) -> bool) -> Findings<Id> {
        let has_stalled = self.checked.replace(now).is_some_and(|last| last.time_to(now) > STALL);
        let relays: BTreeSet<_> = self.connections.values().filter_map(|it| it.via).collect();
        let mut to_close = Vec::new();
        let mut is_silent = BTreeMap::new();
        for (id, it) in &mut self.connections {
            if has_stalled {
                it.heard = now;
            }
            let has_session = Arc::strong_count(&it.sessions) > 1;
            if has_session || relays.contains(&it.peer) || is_relaying(it.peer) {
                it.used = now;
            }
            if it.heard.time_to(now) >= CLOSE_AFTER || it.used.time_to(now) >= IDLE_AFTER {
                to_close.push(*id);
            }
            *is_silent.entry(it.peer).or_insert(true) &= it.is_silent(now);
        }
        is_silent.retain(|_, is_silent| *is_silent);
        let all_silent: BTreeSet<_> = is_silent.into_keys().collect();
        let silent = all_silent.difference(&self.reported).copied().collect();
        self.reported = all_silent;
        Findings { silent, to_close }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::membership::tests::{id, membership, up};

    const DIRECT: u8 = 1;
    const RELAYED: u8 = 2;

    fn at(second: i64) -> Timestamp {
        Timestamp::constant(second, 0)
    }

    fn with_two_paths() -> FailureDetector<u8, ()> {
        let mut detector = FailureDetector::default();
        assert!(!detector.opened(RELAYED, (id(1), 2), Some(id(9)), (), at(0)));
        assert!(detector.opened(DIRECT, (id(1), 1), None, (), at(0)));
        detector
    }

    #[test]
    fn a_peer_is_silent_only_when_all_its_connections_are_and_this_node_was_running() {
        let mut detector = with_two_paths();
        assert_eq!(detector.best(id(1), at(0)).unwrap().0, DIRECT);
        detector.heard(RELAYED, Duration::ZERO, at(2));
        assert_eq!(detector.best(id(1), at(3)).unwrap().0, RELAYED);

        let checks: Vec<_> = (1..=10).map(|second| detector.check(at(second), |_| true)).collect();
        let reports: Vec<_> = checks.iter().map(|it| it.silent.len()).collect();
        assert_eq!(reports, [0, 0, 0, 0, 1, 0, 0, 0, 0, 0]);
        assert_eq!(checks[9].to_close, [DIRECT]);
        assert_eq!(detector.check(at(60), |_| true), Findings { silent: vec![], to_close: vec![] });
    }

    #[test]
    fn a_connection_with_no_session_is_closed_as_idle() {
        let mut detector = with_two_paths();
        let _session = detector.hold(DIRECT);
        [DIRECT, RELAYED].into_iter().for_each(|id| detector.heard(id, Duration::ZERO, at(10)));
        assert_eq!(detector.check(at(10), |_| false).to_close, [RELAYED]);
    }

    #[test]
    fn a_restart_outdates_earlier_connections_and_a_revocation_all() {
        let mut detector = with_two_paths();
        let mut membership = membership(0);
        membership.learn(up(1, 2, 0), at(0));
        assert!(matches!(detector.take_outdated(&membership, Some(id(1)))[..], [(DIRECT, _)]));
        membership.revoke(id(1), Default::default());
        assert!(matches!(detector.take_outdated(&membership, None)[..], [(RELAYED, _)]));
    }
}
