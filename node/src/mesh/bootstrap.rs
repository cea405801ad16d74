//! When to dial the `mesh.bootstrap` addresses. Each is dialled whenever its node is not connected.

use std::time::Instant;

use a2a_mesh_actors::backoff::Backoff;
use libp2p::swarm::ConnectionId;
use libp2p::swarm::dial_opts::DialOpts;
use libp2p::{Multiaddr, PeerId};

const REDIAL: Backoff = Backoff::from_millis(200, 10_000);

pub(super) struct Bootstrap(Vec<Seed>);

struct Seed {
    address: Multiaddr,
    /// Who answered there last.
    peer: Option<PeerId>,
    dialling: Option<ConnectionId>,
    due: Instant,
    failures: u32,
    /// The last one that was reported.
    problem: String,
}

impl Bootstrap {
    pub(super) fn new(addresses: &[Multiaddr], now: Instant) -> Self {
        let seed = |address: &Multiaddr| Seed {
            address: address.clone(),
            peer: None,
            dialling: None,
            due: now,
            failures: 0,
            problem: String::new(),
        };
        Self(addresses.iter().map(seed).collect())
    }

    pub(super) fn dials(
        &mut self,
        now: Instant,
        is_connected: impl Fn(&PeerId) -> bool,
    ) -> Vec<DialOpts> {
        let is_due = |seed: &&mut Seed| {
            seed.dialling.is_none()
                && seed.due <= now
                && !seed.peer.as_ref().is_some_and(&is_connected)
        };
        let dial = |seed: &mut Seed| {
            let dial = DialOpts::unknown_peer_id()
                .address(seed.address.clone())
                .allocate_new_port()
                .build();
            seed.dialling = Some(dial.connection_id());
            dial
        };
        self.0.iter_mut().filter(is_due).map(dial).collect()
    }

    fn finish(&mut self, dial: ConnectionId) -> Option<&mut Seed> {
        self.0.iter_mut().find_map(|seed| seed.dialling.take_if(|it| *it == dial).map(|_| seed))
    }

    pub(super) fn reached(&mut self, dial: ConnectionId, peer: PeerId) {
        if let Some(seed) = self.finish(dial) {
            (seed.peer, seed.failures, seed.problem) = (Some(peer), 0, String::new());
        }
    }

    /// Returns the address if it is a seed's and `problem` is news.
    pub(super) fn failed(
        &mut self,
        dial: ConnectionId,
        problem: &str,
        now: Instant,
        entropy: u64,
    ) -> Option<&Multiaddr> {
        let seed = self.finish(dial)?;
        seed.due = now + REDIAL.delay(seed.failures, entropy);
        seed.failures = seed.failures.saturating_add(1);
        (std::mem::replace(&mut seed.problem, problem.into()) != problem).then_some(&seed.address)
    }
}
