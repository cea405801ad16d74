//! What to do when peers know of a later start under this node's key.
//!
//! That is either an earlier life of this node, whose clock or store has since gone back, or a twin:
//! a second node, started from a copy of the data folder. Of twins the elder stays in the mesh, and
//! the other waits for it to stop.

use a2a_mesh_proto::wire::Later;

const STAYS: &str = "another node has run with this one's key, from a copy of its data folder; give that one an empty data folder, and restart this one to clear the report";
const WAITS: &str = "another node runs with this one's key, so this one is kept out of the mesh until that one stops; if its data folder is a copy, give it an empty one";

#[derive(Debug, Default)]
pub(super) struct Twins {
    /// A peer has taken this process for the latest, so any later one has run beside it.
    was_admitted: bool,
    has_met: bool,
    pub(super) is_displaced: bool,
}

impl Twins {
    pub(super) fn admitted(&mut self) {
        self.was_admitted = true;
    }

    /// Returns the incarnation to go on with, if this node is to take the other's place.
    pub(super) fn outdone(&mut self, later: &Later, first_incarnation: u64) -> Option<u64> {
        self.is_displaced = later.up && later.first_incarnation < first_incarnation;
        self.has_met = self.was_admitted && later.up;
        (!self.is_displaced).then(|| later.incarnation.saturating_add(1))
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        if self.is_displaced { Some(WAITS) } else { self.has_met.then_some(STAYS) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_elder_stays_and_an_earlier_life_is_no_twin() {
        let later =
            |incarnation, first_incarnation, up| Later { incarnation, first_incarnation, up };
        let mut restored = Twins::default();
        assert_eq!((restored.outdone(&later(9, 9, true), 1), restored.problem()), (Some(10), None));

        let [mut elder, mut younger] =
            [(); 2].map(|()| Twins { was_admitted: true, ..Twins::default() });
        assert_eq!((elder.outdone(&later(5, 5, true), 1), elder.problem()), (Some(6), Some(STAYS)));
        assert_eq!(
            (younger.outdone(&later(6, 1, true), 5), younger.problem()),
            (None, Some(WAITS))
        );
        assert_eq!((younger.outdone(&later(6, 1, false), 5), younger.problem()), (Some(7), None));
    }
}
