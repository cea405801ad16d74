//! A model of a node's libp2p swarm, with the timings of the real one: dialling, relays, pings and
//! the closing of idle connections. [`super::gossip`] has the rest.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::backoff::Backoff;
use a2a_mesh_actors::membership::{Member, RELAYS_WANTED};
use a2a_mesh_proto::NodeId;
use rand::{Rng, RngExt};
use tokio::time::{sleep, timeout};

use super::kernel;
use super::node::Node;
use super::wire::End;
use crate::scenario::Nat;

const TICK: Duration = Duration::from_millis(250);
const PING_EVERY: Duration = Duration::from_secs(1);
const PING_BYTES: usize = 32;
const SUSPECT_AFTER: Duration = Duration::from_secs(3);
const CLOSE_AFTER: Duration = Duration::from_secs(10);
const IDLE_AFTER: Duration = Duration::from_secs(10);
/// A longer gap between two ticks means that this node was the one that stood still.
const STALL: Duration = Duration::from_millis(1500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// QUIC repeats its first packet after this long, and then doubles the wait.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const REDIAL_SEED: Backoff = Backoff::from_millis(200, 5_000);

#[derive(Default)]
pub(super) struct Swarm {
    links: Vec<Link>,
    /// Peers whose present silence has been reported.
    reported: BTreeSet<NodeId>,
    /// Where this node holds a reservation.
    pub(super) relays: Vec<NodeId>,
}

struct Link {
    end: Arc<End>,
    heard: Duration,
    used: Duration,
    is_pinging: bool,
}

impl Swarm {
    fn open(&self) -> impl Iterator<Item = &Link> {
        self.links.iter().filter(|link| !link.end.closed.is_cancelled())
    }

    /// One that answers before one that does not, direct before relayed, and then the newest.
    pub(super) fn best(&self, peer: NodeId) -> Option<Arc<End>> {
        let rank = |it: &&Link| (kernel::now() - it.heard < SUSPECT_AFTER, !it.end.is_relayed());
        self.open().filter(|link| link.end.peer == peer).max_by_key(rank).map(|it| it.end.clone())
    }

    pub(super) fn peers(&self) -> BTreeSet<NodeId> {
        self.open().map(|link| link.end.peer).collect()
    }

    pub(super) fn close(&mut self, is_unwanted: impl Fn(NodeId) -> bool) {
        self.open().filter(|link| is_unwanted(link.end.peer)).for_each(|link| link.end.close());
    }
}

/// Closes a connection whose dial is given up half way.
struct Dialling(Option<Arc<End>>);

impl Drop for Dialling {
    fn drop(&mut self) {
        self.0.iter().for_each(End::close);
    }
}

impl Node {
    /// Runs until the process ends.
    pub(super) async fn drive_swarm(self: &Arc<Self>) {
        let ticks = async {
            let mut last = kernel::now();
            loop {
                self.tick(kernel::now() - std::mem::replace(&mut last, kernel::now()) > STALL);
                sleep(TICK).await;
            }
        };
        let changes = async {
            let mut changes = self.directory().changes();
            loop {
                self.close_outdated();
                self.reserve();
                self.announce();
                changes.changed().await;
            }
        };
        let seeds = self.world.seeds.iter().filter(|seed| **seed != self.host);
        let seeds = futures::future::join_all(seeds.map(|seed| self.keep_seed(*seed)));
        futures::join!(ticks, changes, seeds);
    }

    fn tick(self: &Arc<Self>, has_stalled: bool) {
        let (now, mut swarm) = (kernel::now(), self.swarm.lock());
        swarm.links.retain(|link| !link.end.closed.is_cancelled());
        for index in 0..swarm.links.len() {
            let end = swarm.links[index].end.clone();
            let is_used = end.is_used() || self.is_relaying(&swarm, end.peer);
            let link = &mut swarm.links[index];
            link.heard = if has_stalled { now } else { link.heard };
            link.used = if is_used { now } else { link.used };
            if now - link.heard >= CLOSE_AFTER || now - link.used >= IDLE_AFTER {
                end.close();
            } else if !link.is_pinging && now - link.heard >= PING_EVERY - TICK / 2 {
                link.is_pinging = true;
                ping(&end);
            }
        }
        let is_silent = |link: &Link| now - link.heard >= SUSPECT_AFTER;
        let answers = |peer| swarm.links.iter().any(|it| it.end.peer == peer && !is_silent(it));
        let silent = swarm.links.iter().filter(|link| is_silent(link)).map(|link| link.end.peer);
        let silent: BTreeSet<_> = silent.filter(|peer| !answers(*peer)).collect();
        let lost = &silent - &swarm.reported;
        swarm.reported = silent;
        drop(swarm);
        lost.into_iter().for_each(|peer| self.peers.lost(peer));
        self.reserve();
    }

    fn close_outdated(&self) {
        let (swarm, membership) = (self.swarm.lock(), self.directory().membership());
        let is_outdated = |end: &End| {
            membership
                .get(end.peer)
                .is_some_and(|it| it.verified.record.incarnation > end.incarnation)
        };
        swarm.open().filter(|link| is_outdated(&link.end)).for_each(|link| link.end.close());
    }

    /// Whether a connection to `peer` carries a reservation or a circuit, for either side.
    fn is_relaying(&self, swarm: &Swarm, peer: NodeId) -> bool {
        let is_client = |it: &Member| it.verified.record.relays().any(|relay| relay == self.id);
        let carries_circuit = |it: &Link| {
            it.end.is_relayed()
                && self.world.host_of(peer).is_some_and(|at| it.end.passes_through(at))
        };
        swarm.relays.contains(&peer)
            || swarm.open().any(carries_circuit)
            || self.directory().membership().get(peer).is_some_and(is_client)
    }

    /// Behind NAT, keeps reservations at relays that are connected already.
    fn reserve(&self) {
        if !self.world.plan.hosts[self.host].is_behind_nat() {
            return;
        }
        let is_relay = |node| {
            let membership = self.directory().membership();
            membership.get(node).is_some_and(|it| it.is_up() && it.verified.record.relay)
        };
        let mut swarm = self.swarm.lock();
        let (before, connected) = (swarm.relays.clone(), swarm.peers());
        swarm.close(|peer| before.contains(&peer) && !is_relay(peer));
        swarm.relays.retain(|relay| connected.contains(relay) && is_relay(*relay));
        let mut others: Vec<_> =
            connected.into_iter().filter(|it| is_relay(*it) && !before.contains(it)).collect();
        while swarm.relays.len() < RELAYS_WANTED && !others.is_empty() {
            swarm
                .relays
                .push(others.remove(kernel::draw(|dice| dice.random_range(0..others.len()))));
        }
        let relays = swarm.relays.clone();
        drop(swarm);
        if relays != before {
            self.peers.set_relays(relays);
            self.announce();
        }
    }

    /// Dials a bootstrap address for as long as its node is neither connected nor known to be up.
    async fn keep_seed(self: &Arc<Self>, seed: usize) {
        let known = self.world.begins_formed().then(|| *self.world.hosts[seed].id.lock());
        let (mut known, mut failures) = (known, 0);
        if known.is_some() {
            // In a mesh that has formed, a node is not alone when it first looks at its seeds.
            sleep(CONNECT_TIMEOUT).await;
        }
        loop {
            let is_up = |node| self.directory().membership().get(node).is_some_and(Member::is_up);
            let is_near = known.is_some_and(|node| {
                self.swarm.lock().best(node).is_some()
                    || (!self.directory().is_isolated() && is_up(node))
            });
            if is_near {
                sleep(TICK).await;
            } else if let Some(end) = self.dial(seed, None).await {
                (known, failures) = (Some(end.peer), 0);
                self.established(&end, true);
            } else {
                sleep(REDIAL_SEED.delay(failures, kernel::draw(Rng::next_u64))).await;
                failures += 1;
            }
        }
    }

    /// The best connection to `peer`, which is dialled if there is none.
    pub(super) async fn connection(self: &Arc<Self>, peer: NodeId) -> Option<Arc<End>> {
        self.close_outdated();
        if let Some(end) = self.swarm.lock().best(peer) {
            return Some(end);
        }
        let Some(end) = self.dial(self.world.host_of(peer)?, Some(peer)).await else {
            return self.swarm.lock().best(peer);
        };
        self.established(&end, false);
        Some(end)
    }

    async fn dial(self: &Arc<Self>, host: usize, peer: Option<NodeId>) -> Option<Arc<End>> {
        let dial = async {
            let mut wait = FIRST_RETRY;
            loop {
                match self.way_to(host) {
                    Some((far, _)) if peer.is_some_and(|peer| peer != far.id) => return None,
                    Some((far, relay)) => return self.shake_hands(&far, relay.as_deref()).await,
                    None => sleep(wait).await,
                }
                wait *= 2;
            }
        };
        timeout(CONNECT_TIMEOUT, dial).await.ok()?
    }

    /// The node at `host`, and its relay if it needs one, provided that a packet could get there.
    fn way_to(&self, host: usize) -> Option<(Arc<Node>, Option<Arc<Node>>)> {
        let far = self.world.node(host)?;
        let is_open = |route: &[usize]| self.world.path(route).loss < 1.0;
        if !self.world.plan.hosts[host].is_behind_nat() {
            return is_open(&[self.host, host]).then_some((far, None));
        }
        let membership = self.directory().membership();
        let relays = membership.get(far.id)?.verified.record.relays();
        let relay = relays
            .filter(|relay| membership.get(*relay).is_some_and(Member::is_up))
            .filter_map(|relay| self.world.node(self.world.host_of(relay)?))
            .filter(|relay| {
                kernel::is_running(relay.pid) && relay.swarm.lock().best(far.id).is_some()
            })
            .find(|it| is_open(&[self.host, it.host, host, it.host, self.host]))?;
        Some((far, Some(relay)))
    }

    /// One round trip for QUIC, and one for the certificates.
    async fn shake_hands(&self, far: &Node, relay: Option<&Node>) -> Option<Arc<End>> {
        let [near, far] = End::pair(self, far, relay);
        let mut dialling = Dialling(Some(near.clone()));
        near.round_trip(|_, _| ()).await?;
        near.round_trip(move |node, _| node.established(&far, true)).await?;
        dialling.0.take()
    }

    /// A connection that a peer actor asked for is no news to it.
    fn established(self: &Arc<Self>, end: &Arc<End>, is_news: bool) {
        let (now, mut swarm) = (kernel::now(), self.swarm.lock());
        let is_shortcut =
            !end.is_relayed() && swarm.best(end.peer).is_some_and(|it| it.is_relayed());
        swarm.links.push(Link { end: end.clone(), heard: now, used: now, is_pinging: false });
        drop(swarm);
        if is_shortcut {
            self.peers.moved(end.peer);
        } else if is_news {
            self.peers.connected(end.peer);
        }
        if end.is_relayed() && is_news {
            tokio::spawn(self.clone().punch_hole(end.clone()));
        }
    }

    /// The node that was dialled through its relay dials back.
    async fn punch_hole(self: Arc<Self>, relayed: Arc<End>) -> Option<()> {
        let (plan, host) = (&self.world.plan, self.world.host_of(relayed.peer)?);
        let nats = (plan.hosts[self.host].zone.nat, plan.hosts[host].zone.nat);
        let can = matches!(nats, (_, Nat::None) | (Nat::Friendly, Nat::Friendly));
        let far =
            self.world.node(host).filter(|_| can && plan.scenario.settings.mesh.hole_punching)?;
        relayed.round_trip(|_, _| ()).await?;
        let direct = timeout(CONNECT_TIMEOUT, self.shake_hands(&far, None)).await.ok()??;
        self.established(&direct, true);
        Some(())
    }
}

fn ping(end: &Arc<End>) {
    end.count_upkeep(PING_BYTES);
    end.send(|_, far| {
        far.count_upkeep(PING_BYTES);
        far.send(|node, near| {
            let mut swarm = node.swarm.lock();
            for link in swarm.links.iter_mut().filter(|link| Arc::ptr_eq(&link.end, near)) {
                (link.heard, link.is_pinging) = (kernel::now(), false);
            }
        });
    });
}
