//! Replicas that are alike for a caller, summed up so that a task need not look at each.

use a2a_mesh_proto::wire::AgentRecord;

use super::Replica;
use crate::rendezvous::unit;

/// How many of a group's replicas one round of offers chooses among.
const SHORTLIST: usize = 10;

/// What the replicas of a group have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind<'a> {
    name: &'a str,
    skills: &'a [String],
    allow: Option<&'a [String]>,
    extensions: Vec<(&'a str, bool)>,
    deadline_ms: u64,
    on_behalf: bool,
    is_core: bool,
}

impl<'a> Kind<'a> {
    pub(super) fn of(agent: &'a AgentRecord, is_core: bool) -> Self {
        let AgentRecord { name, skills, allow, extensions, deadline_ms, on_behalf, .. } = agent;
        Self {
            name,
            skills,
            allow: allow.as_ref().map(|it| &it.callers[..]),
            extensions: extensions.iter().map(|it| (&*it.uri, it.required)).collect(),
            deadline_ms: *deadline_ms,
            on_behalf: *on_behalf,
            is_core,
        }
    }
}

/// Its lists hold positions in the index, in the order of the nodes' keys.
#[derive(Default)]
pub(super) struct Group {
    all: Vec<usize>,
    available: Vec<usize>,
    /// Those of the available ones that are in this node's zone.
    near: Vec<usize>,
    pub(super) count: Count,
}

/// How many replicas there are, and how many turns they could run and queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Count {
    pub(crate) all: usize,
    pub(crate) available: usize,
    pub(crate) turns: usize,
    pub(crate) available_turns: usize,
}

impl std::ops::Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            all: self.all + other.all,
            available: self.available + other.available,
            turns: self.turns + other.turns,
            available_turns: self.available_turns + other.available_turns,
        }
    }
}

/// Which part of a large group is on the shortlist.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// The same for one conversation at every node.
    pub(crate) hash: u64,
    /// Each round of offers goes on where the last one stopped.
    pub(crate) round: u32,
    pub(crate) prefers_zone: bool,
}

impl Group {
    pub(super) fn add(&mut self, position: usize, replica: &Replica) {
        let turns = replica.record().max_concurrent as usize + replica.record().max_queued as usize;
        let available = usize::from(replica.is_available());
        self.count =
            self.count + Count { all: 1, available, turns, available_turns: available * turns };
        self.all.push(position);
        if replica.is_available() {
            self.available.push(position);
            self.near.extend(replica.is_in_zone.then_some(position));
        }
    }

    /// One that stands for all, and is available if any is.
    pub(super) fn example(&self) -> Option<usize> {
        self.available.first().or(self.all.first()).copied()
    }

    /// All of a small group, and of a large one a few that are available. One may come twice.
    pub(super) fn shortlist(&self, window: Window) -> impl Iterator<Item = usize> {
        let is_small = self.all.len() <= SHORTLIST;
        let anywhere = if is_small { &self.all } else { &self.available };
        let near = if window.prefers_zone && !is_small { &self.near[..] } else { &[] };
        [anywhere, near].into_iter().flat_map(move |positions| {
            // In proportion and not by remainder, so that nodes whose lists differ a little still agree.
            let start = (unit(window.hash) * positions.len() as f64) as usize
                + window.round as usize * SHORTLIST;
            (start..start + SHORTLIST.min(positions.len()))
                .map(|at| positions[at % positions.len()])
        })
    }
}
