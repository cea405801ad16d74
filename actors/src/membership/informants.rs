//! How an invited node judges its peers: by the word of the core nodes that it watches.
//!
//! A peer is up if any of those informants says so, so one bad link evicts nobody. The node raises
//! no suspicions, which every other invited node would have to hear answered. Only with no informant
//! left does it go by its own connections.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Bulletin;
use bytes::Bytes;
use jiff::Timestamp;

use super::{MAX_PEERS, Member, Membership, State, Verified};
use crate::rendezvous::unit;

/// For each node of the mesh, the time over which dials are spread. So a core node gets about 200 a
/// second at most from nodes that have another, and 1,000 from those that have none.
const STAGGER_INFORMED: Duration = Duration::from_millis(5);
const STAGGER_ALONE: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(super) struct Informants {
    words: BTreeMap<NodeId, Word>,
    /// The density that was last heard of. It outlasts the informants.
    crowd: usize,
}

#[derive(Debug, Default)]
struct Word {
    up: BTreeSet<NodeId>,
    density: usize,
}

impl Informants {
    pub(super) fn density(&self) -> usize {
        self.words.values().map(|it| it.density).max().unwrap_or(0)
    }
}

impl Membership {
    /// Takes in who is up by a `bulletin`, whose records have been learned.
    pub(crate) fn believe(
        &mut self,
        informant: NodeId,
        bulletin: &Bulletin,
        is_first: bool,
        now: Timestamp,
    ) {
        if is_first {
            self.informants.words.insert(informant, Word { up: [informant].into(), density: 0 });
        }
        // It may have been dismissed while the bulletin was on its way.
        let Some(word) = self.informants.words.get_mut(&informant) else { return };
        let nodes =
            |keys: &[Bytes]| Vec::from_iter(keys.iter().filter_map(|it| NodeId::from_slice(it)));
        let (up, down) = (nodes(&bulletin.up), nodes(&bulletin.down));
        word.up.extend(&up);
        down.iter().for_each(|node| _ = word.up.remove(node));
        word.density = usize::try_from(bulletin.density).unwrap_or(usize::MAX);
        self.informants.crowd = self.informants.density();
        match is_first {
            true => self.judge_all(now),
            false => up.into_iter().chain(down).for_each(|node| self.judge(node, now)),
        }
    }

    /// Stops believing `node`. Returns whether it was an informant.
    pub(crate) fn dismiss(&mut self, node: NodeId, now: Timestamp) -> bool {
        let was_informant = self.informants.words.remove(&node).is_some();
        if was_informant && self.is_informed() {
            self.judge_all(now);
        }
        was_informant
    }

    pub(crate) fn informants(&self) -> impl Iterator<Item = NodeId> {
        self.informants.words.keys().copied()
    }

    pub(crate) fn is_informant(&self, node: NodeId) -> bool {
        self.informants.words.contains_key(&node)
    }

    pub(crate) fn is_informed(&self) -> bool {
        !self.informants.words.is_empty()
    }

    /// How long to put off dialling a core node. All its invited nodes lose it at one moment, and
    /// must not come back at one.
    pub(crate) fn stagger(&self, entropy: u64) -> Duration {
        let each = if self.is_informed() { STAGGER_INFORMED } else { STAGGER_ALONE };
        each.mul_f64(self.informants.crowd.min(MAX_PEERS) as f64 * unit(entropy))
    }

    /// Whether this node has a use for a record that it has not asked for.
    pub(crate) fn needs(&self, author: &Verified) -> bool {
        self.settings.invited.as_ref().is_none_or(|name| self.concerns(author, name))
    }

    /// An invited node forgets those that it neither needs nor `is_calling`. It keeps their grants,
    /// which may be why.
    pub(crate) fn forget_needless(&mut self, is_calling: impl Fn(NodeId) -> bool) {
        if self.is_invited() {
            let needless = |it: &&Member| !self.needs(&it.verified) && !is_calling(it.node());
            let gone = Vec::from_iter(self.members().filter(needless).map(Member::node));
            gone.into_iter().for_each(|node| self.members.remove(node));
        }
    }

    fn judge_all(&mut self, now: Timestamp) {
        Vec::from_iter(self.members().map(Member::node))
            .into_iter()
            .for_each(|it| self.judge(it, now));
    }

    pub(crate) fn judge(&mut self, node: NodeId, now: Timestamp) {
        let is_up = self.informants.words.values().any(|it| it.up.contains(&node));
        if self.get(node).is_some_and(|it| it.state != State::Left) {
            self.set_state(node, if is_up { State::Alive } else { State::Dead }, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::membership::tests::{id, invited, shop, up};

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn bulletin(up: &[u32], down: &[u32]) -> Bulletin {
        let keys = |numbers: &[u32]| numbers.iter().map(|it| id(*it).0.to_vec().into()).collect();
        Bulletin { up: keys(up), down: keys(down), density: 40, ..Bulletin::default() }
    }

    #[test]
    fn a_peer_is_up_while_any_informant_says_so() {
        let mut view = shop(0);
        (1..=3).for_each(|number| _ = view.learn(up(number, 1, 0), NOW));
        let are_up = |view: &Membership| [1, 2, 3].map(|number| view.is_up(id(number)));
        view.believe(id(1), &bulletin(&[2, 3], &[]), true, NOW);
        view.believe(id(2), &bulletin(&[], &[]), true, NOW);
        assert_eq!((are_up(&view), view.density()), ([true; 3], 40));
        view.believe(id(1), &bulletin(&[], &[2, 3]), false, NOW);
        assert_eq!(are_up(&view), [true, true, false]);
        view.dismiss(id(2), NOW);
        view.believe(id(2), &bulletin(&[3], &[]), false, NOW);
        assert_eq!(are_up(&view), [true, false, false]);
        view.dismiss(id(1), NOW);
        assert_eq!((are_up(&view), view.density()), ([true, false, false], 1));
    }

    #[test]
    fn dials_are_spread_by_the_size_of_the_mesh_and_less_by_a_node_that_is_alone() {
        let mut view = shop(0);
        let half = |view: &Membership| view.stagger(u64::MAX / 2).as_secs_f64().round();
        assert_eq!(half(&view), 0.0);
        view.believe(id(1), &Bulletin { density: 10_000, ..Bulletin::default() }, true, NOW);
        assert_eq!(half(&view), 25.0);
        view.dismiss(id(1), NOW);
        assert_eq!(half(&view), 5.0);
    }

    #[test]
    fn a_node_that_serves_this_one_no_more_is_kept_only_while_it_is_called() {
        let mut view = shop(0);
        let peers =
            [up(1, 1, 0), invited(2, 0, &["shop-0/*"]), invited(3, 0, &[]), invited(4, 0, &[])];
        peers.into_iter().for_each(|heard| _ = view.learn(heard, NOW));
        view.forget_needless(|node| node == id(3));
        assert_eq!([1, 2, 3, 4].map(|it| view.get(id(it)).is_some()), [true, true, true, false]);
    }
}
