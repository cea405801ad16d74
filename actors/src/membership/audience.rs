//! What a core node tells the invited nodes that watch it.
//!
//! Each hears of the core nodes, of the nodes with an agent that its callers may use, and of those
//! that it names by key, such as the worker of one of its tasks. The rest of the mesh stays hidden.

use std::collections::{BTreeMap, BTreeSet};

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::{Bulletin, ReconcileReply, ReconcileRequest, Signed};
use jiff::Timestamp;

use super::reconcile::{news_among, sighting};
use super::{Grant, Member, Membership, State, Verified, grants};

/// From here on, a change of the density alone is not worth a bulletin.
const EXACT_DENSITY: usize = 100;

/// `W` wakes whatever sends a watcher its bulletins.
pub(crate) struct Audience<W> {
    watches: BTreeMap<NodeId, Watch<W>>,
    /// Each subject, and a watcher that has been told of it.
    told: BTreeSet<(NodeId, NodeId)>,
    /// As of the last change, and at most [`EXACT_DENSITY`].
    density: usize,
}

struct Watch<W> {
    name: String,
    subjects: BTreeSet<NodeId>,
    /// The nodes that it has yet to hear the latest of.
    pending: BTreeSet<NodeId>,
    waker: W,
}

impl<W> Default for Audience<W> {
    fn default() -> Self {
        Self { watches: BTreeMap::new(), told: BTreeSet::new(), density: 0 }
    }
}

impl<W> Audience<W> {
    /// Returns the first bulletin. The watcher must have no other watch.
    pub(crate) fn join(
        &mut self,
        membership: &Membership,
        (watcher, name): (NodeId, &str),
        request: &ReconcileRequest,
        waker: W,
        now: Timestamp,
    ) -> Bulletin {
        let named = request.known.iter().filter_map(|it| NodeId::from_slice(&it.node));
        let usable = membership.members.open().filter(|it| membership.concerns(&it.verified, name));
        let sight =
            membership.cores().chain(usable).chain(named.filter_map(|it| membership.get(it)));
        let mut subjects = BTreeSet::from_iter(sight.map(Member::node));
        subjects.remove(&watcher);
        let members = || subjects.iter().filter_map(|node| membership.get(*node));
        let granted =
            || subjects.iter().chain([&watcher]).filter_map(|it| membership.grants.get(it));
        let lacks_grants = request.grants_digest != grants::digest(granted());
        let news = ReconcileReply {
            records: news_among(members(), &request.known, now),
            revocations: membership.revocations_for(request),
            grants: granted().filter(|_| lacks_grants).map(signed).collect(),
            ..ReconcileReply::default()
        };
        let up = members().filter(|it| it.is_up()).map(|it| it.node().0.to_vec().into()).collect();
        self.told.extend(subjects.iter().map(|subject| (*subject, watcher)));
        let watch = Watch { name: name.into(), subjects, pending: BTreeSet::new(), waker };
        self.watches.insert(watcher, watch);
        Bulletin { news: Some(news), up, ..standing(membership, watcher) }
    }

    pub(crate) fn leave(&mut self, watcher: NodeId) -> Option<W> {
        let watch = self.watches.remove(&watcher)?;
        watch.subjects.iter().for_each(|subject| _ = self.told.remove(&(*subject, watcher)));
        Some(watch.waker)
    }

    pub(crate) fn waker(&self, watcher: NodeId) -> Option<&W> {
        self.watches.get(&watcher).map(|it| &it.waker)
    }

    /// Notes changes to `nodes`, and wakes the watchers that they concern.
    pub(crate) fn touch(
        &mut self,
        membership: &Membership,
        nodes: &BTreeSet<NodeId>,
        mut wake: impl FnMut(&W),
    ) {
        for node in nodes.iter().copied() {
            let told = self.told.range((node, NodeId([0; 32]))..=(node, NodeId([u8::MAX; 32])));
            let mut watchers = Vec::from_iter(told.map(|it| it.1).chain([node]));
            if membership.is_revoked(node) {
                watchers.extend(self.watches.keys());
            } else if membership.members.is_core_or_open(node)
                && let Some(Member { verified, .. }) = membership.get(node)
            {
                let concerned =
                    self.watches.iter().filter(|it| membership.concerns(verified, &it.1.name));
                watchers.extend(concerned.map(|it| it.0));
            }
            for watcher in watchers {
                if let Some(watch) = self.watches.get_mut(&watcher)
                    && watch.pending.insert(node)
                {
                    wake(&watch.waker);
                }
            }
        }
        let density = membership.density().min(EXACT_DENSITY);
        if std::mem::replace(&mut self.density, density) != density {
            self.watches.values().for_each(|it| wake(&it.waker));
        }
    }

    /// What has changed for `watcher` since its last bulletin.
    pub(crate) fn next(
        &mut self,
        membership: &Membership,
        watcher: NodeId,
        now: Timestamp,
    ) -> Bulletin {
        let mut bulletin = standing(membership, watcher);
        let Some(watch) = self.watches.get_mut(&watcher) else { return bulletin };
        let news = bulletin.news.insert(ReconcileReply::default());
        for node in std::mem::take(&mut watch.pending) {
            if let Some(proof) = membership.revoked.get(&node) {
                news.revocations.push(proof.clone());
                continue;
            }
            news.grants.extend(membership.grants.get(&node).map(signed));
            if node == watcher {
                continue;
            }
            let member = membership.get(node);
            news.records.extend(member.map(|it| sighting(it, now)));
            let list = if membership.is_up(node) { &mut bulletin.up } else { &mut bulletin.down };
            list.push(node.0.to_vec().into());
            watch.subjects.insert(node);
            self.told.insert((node, watcher));
        }
        bulletin
    }
}

/// What every bulletin says.
fn standing(membership: &Membership, watcher: NodeId) -> Bulletin {
    let doubted =
        membership.get(watcher).filter(|it| matches!(it.state, State::Suspect | State::Dead));
    Bulletin {
        density: membership.density() as u64,
        doubted: doubted.map(|it| it.record_version(true)),
        ..Bulletin::default()
    }
}

fn signed(grant: &Grant) -> Signed {
    grant.signed.clone()
}

impl Membership {
    /// Whether the invited node with this `name` needs to know of the author of a record.
    pub(super) fn concerns(&self, author: &Verified, name: &str) -> bool {
        let Verified { node, is_core, certified, record, .. } = author;
        let mut usable = record.agents.iter().filter(|it| it.allows_invited(Some(name)));
        *is_core || usable.any(|it| self.is_granted((*node, &record.name), certified, &it.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::membership::tests::{id, invited, membership, up};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn numbers(keys: &[bytes::Bytes]) -> Vec<u32> {
        (0..20).filter(|number| keys.iter().any(|key| *key == id(*number).0[..])).collect()
    }

    /// A core node that knows another, the watcher 2, and two invited nodes of which 3 serves it.
    fn watched(known: &[u32]) -> (Membership, Audience<u32>, Bulletin) {
        let mut core = membership(0);
        let peers = [
            up(1, 1, 0),
            invited(2, 0, &[]),
            invited(3, 0, &["shop-*/*"]),
            invited(4, 0, &["*", "depot/*"]),
        ];
        peers.into_iter().for_each(|heard| _ = core.learn(heard, NOW));
        let known =
            known.iter().map(|it| core.get(id(*it)).unwrap().record_version(false)).collect();
        let mut audience = Audience::default();
        audience.touch(&core, &BTreeSet::new(), |_| ());
        let request = ReconcileRequest { known, ..ReconcileRequest::default() };
        let first = audience.join(&core, (id(2), "shop-2"), &request, 2, NOW);
        core.poll_changes();
        (core, audience, first)
    }

    fn after_change(core: &mut Membership, audience: &mut Audience<u32>) -> Option<Bulletin> {
        let nodes = core.poll_changes().nodes;
        let mut is_woken = false;
        audience.touch(core, &nodes, |_| is_woken = true);
        is_woken.then(|| audience.next(core, id(2), NOW))
    }

    #[test]
    fn a_watcher_is_told_of_core_nodes_of_those_that_serve_it_and_of_those_that_it_names() {
        let (.., first) = watched(&[]);
        assert_eq!(
            (numbers(&first.up), first.news.unwrap().records.len(), first.density),
            (vec![1, 3], 2, 4)
        );
        let (.., first) = watched(&[1, 4]);
        assert_eq!((numbers(&first.up), first.news.unwrap().records.len()), (vec![1, 3, 4], 1));
    }

    #[test]
    fn a_change_wakes_only_the_watchers_that_it_concerns() {
        let (mut core, mut audience, _) = watched(&[]);
        core.learn(invited(4, 1, &["depot/*"]), NOW);
        assert_eq!(after_change(&mut core, &mut audience), None);

        core.learn(invited(4, 2, &["*/till"]), NOW);
        core.learn(invited(3, 1, &[]), NOW);
        let bulletin = after_change(&mut core, &mut audience).unwrap();
        assert_eq!(numbers(&bulletin.up), [3, 4], "it must hear that 3 serves it no more");

        core.lose(id(2), NOW);
        assert!(after_change(&mut core, &mut audience).unwrap().doubted.is_some());

        core.revoke(id(9), Signed::default());
        assert_eq!(
            after_change(&mut core, &mut audience).unwrap().news.unwrap().revocations.len(),
            1
        );

        assert_eq!(audience.leave(id(2)), Some(2));
        assert!(audience.told.is_empty());
    }

    #[test]
    fn a_hidden_node_shows_only_in_the_density_and_only_while_the_mesh_is_small() {
        let (mut core, mut audience, _) = watched(&[]);
        let mut join = |number| {
            core.learn(invited(number, 0, &[]), NOW);
            after_change(&mut core, &mut audience)
                .map(|it| (it.density, it.news.unwrap().records.len()))
        };
        assert_eq!(join(5), Some((5, 0)));
        assert_eq!((6..200).filter_map(join).last(), Some((100, 0)));
    }
}
