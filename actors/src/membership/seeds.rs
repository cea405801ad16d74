//! When to dial the addresses that lead into the mesh.

use a2a_mesh_proto::NodeId;
use jiff::Timestamp;

use super::Membership;
use crate::backoff::Backoff;
use crate::clock::TimeExt;

const REDIAL: Backoff = Backoff::from_millis(200, 5_000);
const MAX_REPORTS: usize = 8;

/// The addresses that have yet to lead to a member, and may lead to core nodes that this one lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unreached {
    #[default]
    None,
    /// The node has had peers, and knows of none.
    Remembered,
    Configured,
}

/// `Dial` is the transport's name for one attempt to connect.
pub struct Seeds<Address, Dial>(Vec<Seed<Address, Dial>>);

impl<Address, Dial> Default for Seeds<Address, Dial> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

struct Seed<Address, Dial> {
    address: Address,
    /// A configured seed is dialled until its node is up, and a remembered one only in isolation.
    is_configured: bool,
    /// Who answered there last.
    peer: Option<NodeId>,
    dialling: Option<Dial>,
    due: Option<Timestamp>,
    failures: u32,
    /// Those that have been reported since it was last reached.
    problems: Vec<String>,
}

impl<Address: Clone + PartialEq, Dial: Copy + PartialEq> Seeds<Address, Dial> {
    pub fn add(&mut self, address: Address, is_configured: bool) {
        if self.0.iter().all(|seed| seed.address != address) {
            self.0.push(Seed {
                address,
                is_configured,
                peer: None,
                dialling: None,
                due: None,
                failures: 0,
                problems: Vec::new(),
            });
        }
    }

    /// The addresses to dial now. A node that `is_connected` needs no dialling, nor does one that is up
    /// while this one has other sessions. An invited node with an informant hears of the others from it.
    pub fn due(
        &self,
        now: Timestamp,
        is_isolated: bool,
        membership: &Membership,
        is_connected: impl Fn(NodeId) -> bool,
    ) -> Vec<Address> {
        let is_near = |node| {
            is_connected(node)
                || node == membership.settings.node
                || (!is_isolated && membership.is_up(node))
        };
        let is_due = |seed: &&Seed<Address, Dial>| {
            ((seed.is_configured && !membership.is_informed()) || is_isolated)
                && seed.dialling.is_none()
                && seed.due.is_none_or(|due| due <= now)
                && !seed.peer.is_some_and(is_near)
        };
        self.0.iter().filter(is_due).map(|seed| seed.address.clone()).collect()
    }

    /// One that `is_own` need not be reached. Nor need one of two that have the same `place`, such
    /// as a node's QUIC and TCP addresses.
    pub fn unreached<P: PartialEq>(
        &self,
        membership: &Membership,
        is_own: impl Fn(&Address) -> bool,
        place: impl Fn(&Address) -> P,
    ) -> Unreached {
        let is_known = |node| {
            node == membership.settings.node
                || membership.get(node).is_some()
                || membership.is_revoked(node)
        };
        let is_reached =
            |seed: &&Seed<Address, Dial>| seed.peer.is_some_and(is_known) || is_own(&seed.address);
        let reached = Vec::from_iter(self.0.iter().filter(is_reached).map(|it| place(&it.address)));
        let mut rest = self.0.iter().filter(|seed| !reached.contains(&place(&seed.address)));
        if rest.clone().any(|seed| seed.is_configured) {
            Unreached::Configured
        } else if rest.next().is_some() && membership.members().next().is_none() {
            Unreached::Remembered
        } else {
            Unreached::None
        }
    }

    pub fn dialling(&mut self, address: &Address, dial: Dial) {
        self.0
            .iter_mut()
            .filter(|seed| seed.address == *address)
            .for_each(|seed| seed.dialling = Some(dial));
    }

    /// Where `peer` has answered, which its record may not know: a name, or a forwarded port.
    pub fn addresses_of(&self, peer: NodeId) -> impl Iterator<Item = Address> {
        self.0.iter().filter(move |seed| seed.peer == Some(peer)).map(|seed| seed.address.clone())
    }

    fn finish(&mut self, dial: Dial) -> Option<&mut Seed<Address, Dial>> {
        self.0.iter_mut().find_map(|seed| seed.dialling.take_if(|it| *it == dial).map(|_| seed))
    }

    pub fn reached(&mut self, dial: Dial, peer: NodeId) {
        if let Some(seed) = self.finish(dial) {
            seed.peer = Some(peer);
            seed.failures = 0;
            seed.problems = Vec::new();
        }
    }

    /// Returns the address if it is a configured seed's and `problem` is news.
    pub fn failed(
        &mut self,
        dial: Dial,
        problem: &str,
        membership: &Membership,
        now: Timestamp,
        entropy: u64,
    ) -> Option<&Address> {
        let seed = self.finish(dial)?;
        seed.due =
            Some(now.plus(REDIAL.delay(seed.failures, entropy) + membership.stagger(entropy)));
        seed.failures = seed.failures.saturating_add(1);
        let is_news =
            seed.problems.len() < MAX_REPORTS && seed.problems.iter().all(|it| it != problem);
        seed.problems.extend(is_news.then(|| problem.into()));
        (is_news && seed.is_configured).then_some(&seed.address)
    }
}
