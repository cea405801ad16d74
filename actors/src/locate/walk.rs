//! Whom a new keeper copies one arc from, and when it has enough. It does no I/O.
//!
//! An entry that counts is at two of the three nodes that kept it then. Those are the first along
//! the ring that have held the arc, so any two of them have every entry between them, and the third
//! may be silent. Once one of them has lost its entries or is gone for good, both others are needed.
//! Once two have, every node is, since a home also has the entries of its own tasks.

use std::collections::VecDeque;

use a2a_mesh_proto::NodeId;

use super::ring::KEEPERS;
use crate::store::Share;

const SOURCES: usize = 2;

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    CopyFrom(NodeId),
    Done,
    /// Too many are silent. It must begin again later.
    Stuck,
}

/// What a node that has given all its entries of the arc says of itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Source {
    pub(super) has_held: bool,
    pub(super) has_served: bool,
    pub(super) is_newcomer: bool,
}

#[derive(Debug)]
pub(super) struct Walk {
    untried: VecDeque<NodeId>,
    sources: usize,
    /// How many of the arc's keepers have been passed. What a node beyond them has held is out of date.
    keepers: usize,
    silent: usize,
    /// Only newcomers stand before an arc's three keepers, so any other that lacks it shows a loss.
    has_met_loss: bool,
    /// Some node that has answered, or this one, has kept entries.
    is_founded: bool,
    /// An address that may lead to a further core node has not answered.
    has_unreached: bool,
}

impl Walk {
    /// `nodes` are the other core nodes, from the arc on. `share` is this node's.
    pub(super) fn new(
        nodes: impl Iterator<Item = NodeId>,
        share: Share,
        has_unreached: bool,
    ) -> Self {
        Self {
            untried: nodes.collect(),
            sources: 0,
            keepers: usize::from(!share.is_newcomer()),
            silent: 0,
            has_met_loss: !share.is_newcomer(),
            is_founded: share.has_served,
            has_unreached,
        }
    }

    pub(super) fn next(&mut self) -> Step {
        if self.silent > usize::from(!self.has_met_loss) {
            return Step::Stuck;
        } else if self.sources >= SOURCES {
            return Step::Done;
        }
        match self.untried.pop_front() {
            Some(node) => Step::CopyFrom(node),
            // Short of two sources, a silent node may be the only one that has some entry.
            None if self.silent > 0 => Step::Stuck,
            // If all who answer are new, that address may have had the mesh to itself.
            None if self.has_unreached && !self.is_founded => Step::Stuck,
            None => Step::Done,
        }
    }

    /// Absent if the node was silent.
    pub(super) fn copied(&mut self, source: Option<Source>) {
        match source {
            Some(Source { has_held, has_served, is_newcomer }) => {
                self.keepers += usize::from(has_held || !is_newcomer);
                self.sources += usize::from(has_held && self.keepers <= KEEPERS);
                self.has_met_loss |= !has_held && !is_newcomer;
                self.is_founded |= has_served;
            }
            None => self.silent += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Along the ring: `h` has held the arc, `o` has had another share, `s` has only served,
    /// `n` is new and `-` is silent. A last `?` is an address that has not answered.
    /// Returns how many were asked, or nothing if the walk is stuck.
    fn walk(ring: &str, share: Share) -> Option<usize> {
        let nodes = (0..ring.trim_end_matches('?').len() as u8).map(|it| NodeId([it; 32]));
        let mut walk = Walk::new(nodes, share, ring.ends_with('?'));
        for asked in 0.. {
            let kind = match walk.next() {
                Step::CopyFrom(node) => ring.as_bytes()[usize::from(node.0[0])],
                step => return (step == Step::Done).then_some(asked),
            };
            let (has_held, has_served) = (kind == b'h', kind != b'n');
            let source = Source { has_held, has_served, is_newcomer: b"ns".contains(&kind) };
            walk.copied((kind != b'-').then_some(source));
        }
        None
    }

    #[test]
    fn a_new_keeper_needs_two_that_have_held_the_arc_and_can_pass_one_that_is_silent() {
        for (ring, asked) in [
            ("hhhhhh", Some(2)),
            ("nh-hhh", Some(4)),
            ("h--hhh", None),
            ("nnn", Some(3)),
            ("n-", None),
            ("n?", None),
            ("s?", Some(1)),
            ("sssss", Some(5)),
            ("ss-ss", None),
            ("h-", None),
            ("h-oh", None),
            ("oh-h", None),
            ("ohh-", Some(3)),
            ("oohhhh", Some(6)),
        ] {
            assert_eq!(walk(ring, Share::default()), asked, "{ring}");
        }
    }

    #[test]
    fn one_that_makes_up_for_a_lost_copy_needs_both_of_the_others() {
        let restored = Share { lost_before: Some(jiff::Timestamp::UNIX_EPOCH), ..Share::default() };
        for share in [Share::WHOLE, restored] {
            for (ring, asked) in
                [("hhh", Some(2)), ("h-h", None), ("hohh", Some(4)), ("hoh-", None)]
            {
                assert_eq!(walk(ring, share), asked, "{ring}");
            }
        }
    }
}
