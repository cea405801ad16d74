//! When to dial the addresses that lead into the mesh.

use std::time::Instant;

use a2a_mesh_actors::backoff::Backoff;
use libp2p::swarm::ConnectionId;
use libp2p::{Multiaddr, PeerId};

const REDIAL: Backoff = Backoff::from_millis(200, 5_000);
const MAX_REPORTS: usize = 8;

#[derive(Default)]
pub(super) struct Bootstrap(Vec<Seed>);

struct Seed {
    address: Multiaddr,
    /// A configured seed is dialled until its node is up, and a remembered one only in isolation.
    is_configured: bool,
    /// Who answered there last.
    peer: Option<PeerId>,
    dialling: Option<ConnectionId>,
    due: Option<Instant>,
    failures: u32,
    /// Those that have been reported since it was last reached.
    problems: Vec<String>,
}

impl Bootstrap {
    pub(super) fn add(&mut self, address: Multiaddr, is_configured: bool) {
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

    /// The addresses to dial now. `is_near` says whether a node needs no dialling.
    pub(super) fn due(
        &self,
        now: Instant,
        is_isolated: bool,
        is_near: impl Fn(&PeerId) -> bool,
    ) -> Vec<Multiaddr> {
        let is_due = |seed: &&Seed| {
            (seed.is_configured || is_isolated)
                && seed.dialling.is_none()
                && seed.due.is_none_or(|due| due <= now)
                && !seed.peer.as_ref().is_some_and(&is_near)
        };
        self.0.iter().filter(is_due).map(|seed| seed.address.clone()).collect()
    }

    pub(super) fn dialling(&mut self, address: &Multiaddr, dial: ConnectionId) {
        self.0
            .iter_mut()
            .filter(|seed| seed.address == *address)
            .for_each(|seed| seed.dialling = Some(dial));
    }

    /// Where `peer` has answered, which its record may not know: a name, or a forwarded port.
    pub(super) fn addresses_of(&self, peer: PeerId) -> impl Iterator<Item = Multiaddr> {
        self.0.iter().filter(move |seed| seed.peer == Some(peer)).map(|seed| seed.address.clone())
    }

    fn finish(&mut self, dial: ConnectionId) -> Option<&mut Seed> {
        self.0.iter_mut().find_map(|seed| seed.dialling.take_if(|it| *it == dial).map(|_| seed))
    }

    pub(super) fn reached(&mut self, dial: ConnectionId, peer: PeerId) {
        if let Some(seed) = self.finish(dial) {
            (seed.peer, seed.failures, seed.problems) = (Some(peer), 0, Vec::new());
        }
    }

    /// Returns the address if it is a configured seed's and `problem` is news.
    pub(super) fn failed(
        &mut self,
        dial: ConnectionId,
        problem: &str,
        now: Instant,
        entropy: u64,
    ) -> Option<&Multiaddr> {
        let seed = self.finish(dial)?;
        seed.due = Some(now + REDIAL.delay(seed.failures, entropy));
        seed.failures = seed.failures.saturating_add(1);
        let is_news =
            seed.problems.len() < MAX_REPORTS && seed.problems.iter().all(|it| it != problem);
        seed.problems.extend(is_news.then(|| problem.into()));
        (is_news && seed.is_configured).then_some(&seed.address)
    }
}
