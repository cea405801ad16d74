//! A model of libp2p under a node: dialling, relays, pings and hole punching, with its timings.
//! What to make of them is decided by the node's own [`a2a_mesh_actors::membership`].

use std::sync::Arc;
use std::time::Duration;

use a2a_mesh_actors::membership::Membership;
use a2a_mesh_actors::membership::detector::{CHECK_EVERY, FailureDetector, InUse, PING_EVERY};
use a2a_mesh_actors::membership::relays::Relays;
use a2a_mesh_actors::membership::seeds::Seeds;
use a2a_mesh_actors::{clock, entropy};
use a2a_mesh_proto::NodeId;
use a2a_mesh_proto::wire::Hello;
use parking_lot::MutexGuard;
use tokio::time::{sleep, timeout};

use super::node::Node;
use super::wire::End;
use crate::kernel;
use crate::scenario::Nat;

const PING_BYTES: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// QUIC repeats its first packet after this long, and then doubles the wait.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const FEW_PEERS: usize = 256;

#[derive(Default)]
pub(super) struct Swarm {
    detector: FailureDetector<u64, Arc<End>>,
    pub(super) relays: Relays,
    /// The relays in use when the rest of the node was last told.
    told: Vec<NodeId>,
    /// Their addresses are hosts.
    seeds: Seeds<usize, u64>,
}

impl Swarm {
    pub(super) fn best(&self, peer: NodeId) -> Option<Arc<End>> {
        self.detector.best(peer, clock::now()).map(|(_, it)| it.transport.clone())
    }

    /// The best connection with each core node.
    pub(super) fn to_cores(&self, membership: &Membership) -> Vec<Arc<End>> {
        // Every message of gossip asks, and either list may have thousands.
        if self.detector.peers().nth(FEW_PEERS).is_some() {
            return membership.cores().filter_map(|core| self.best(core.node())).collect();
        }
        let is_core = |peer: &NodeId| membership.get(*peer).is_some_and(|it| it.verified.is_core);
        self.detector.peers().filter(is_core).filter_map(|core| self.best(core)).collect()
    }

    pub(super) fn hold(&self, end: &End) -> InUse {
        self.detector.hold(end.id)
    }

    pub(super) fn close(&self, is_unwanted: impl Fn(&End) -> bool) {
        self.ends().filter(|end| is_unwanted(end)).for_each(End::close);
    }

    fn ends(&self) -> impl Iterator<Item = &Arc<End>> {
        self.detector.connections().map(|(_, it)| &it.transport)
    }

    /// A reservation ends with the last connection to its relay.
    fn forget_closed(&mut self, id: u64) {
        if let Some(connection) = self.detector.closed(id) {
            self.forget_relay(connection.peer);
        }
    }

    fn forget_relay(&mut self, peer: NodeId) {
        if self.best(peer).is_none() {
            self.relays.ended(peer);
        }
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
    /// It has only the connections that are open.
    pub(super) fn swarm(&self) -> MutexGuard<'_, Swarm> {
        let mut swarm = self.swarm.lock();
        self.closings.lock().drain(..).for_each(|id| swarm.forget_closed(id));
        swarm
    }

    /// Runs until the process ends.
    pub(super) async fn drive_swarm(self: &Arc<Self>) {
        let checks = async {
            loop {
                self.check_connections();
                self.review_relays();
                sleep(CHECK_EVERY).await;
            }
        };
        let changes = async {
            let mut changes = self.directory().changes();
            loop {
                self.close_outdated(None);
                self.review_relays();
                self.announce();
                changes.changed().await;
            }
        };
        futures::join!(checks, changes, self.dial_seeds());
    }

    fn check_connections(&self) {
        let mut swarm = self.swarm();
        let Swarm { detector, relays, .. } = &mut *swarm;
        let membership = self.directory().membership();
        let findings = detector.check(clock::now(), |peer| relays.is_relaying(&membership, peer));
        drop(membership);
        swarm.close(|end| findings.to_close.contains(&end.id));
        swarm.ends().for_each(ping_if_due);
        drop(swarm);
        findings.silent.into_iter().for_each(|peer| self.peers.lost(peer));
    }

    fn close_outdated(&self, peer: Option<NodeId>) {
        let mut swarm = self.swarm();
        for (_, outdated) in swarm.detector.take_outdated(&self.directory().membership(), peer) {
            outdated.transport.close();
            swarm.forget_relay(outdated.peer);
        }
    }

    /// A relay accepts every reservation, and at once.
    fn review_relays(&self) {
        if !self.world.plan.hosts[self.host].is_behind_nat() {
            return;
        }
        let mut swarm = self.swarm();
        let membership = self.directory().membership();
        let lost = swarm.relays.take_lost(&membership);
        swarm.close(|end| lost.contains(&end.peer));
        for relay in swarm.relays.to_ask(&membership, swarm.detector.peers(), entropy::draw()) {
            swarm.relays.asked(relay);
            swarm.relays.made(relay);
        }
        let in_use = swarm.relays.in_use();
        let has_changed = std::mem::replace(&mut swarm.told, in_use.clone()) != in_use;
        drop((swarm, membership));
        if has_changed {
            self.peers.set_relays(in_use);
            self.announce();
        }
    }

    async fn dial_seeds(self: &Arc<Self>) {
        for seed in self.world.seeds.iter().filter(|seed| **seed != self.host) {
            let seeds = &mut self.swarm().seeds;
            seeds.add(*seed, true);
            if self.world.begins_formed() {
                seeds.dialling(seed, 0);
                seeds.reached(0, *self.world.hosts[*seed].id.lock());
            }
        }
        if self.world.begins_formed() {
            // In a mesh that has formed, a node is not alone when it first looks at its seeds.
            sleep(CONNECT_TIMEOUT).await;
        }
        loop {
            for seed in self.due_seeds() {
                let dial = self.world.next_id();
                self.swarm().seeds.dialling(&seed, dial);
                tokio::spawn(self.clone().dial_seed(seed, dial));
            }
            let unreached =
                self.swarm().seeds.unreached(&self.directory().membership(), |_| false, |it| *it);
            self.directory().set_unreached(unreached);
            sleep(CHECK_EVERY).await;
        }
    }

    fn due_seeds(&self) -> Vec<usize> {
        let is_isolated = self.directory().is_isolated();
        let swarm = self.swarm();
        let is_connected = |peer| swarm.best(peer).is_some();
        swarm.seeds.due(clock::now(), is_isolated, &self.directory().membership(), is_connected)
    }

    async fn dial_seed(self: Arc<Self>, seed: usize, dial: u64) {
        match self.dial(seed, None).await {
            Some(end) => self.swarm().seeds.reached(dial, end.peer),
            None => {
                let membership = self.directory().membership();
                self.swarm().seeds.failed(dial, "", &membership, clock::now(), entropy::draw());
            }
        }
    }

    /// The best connection to `peer`, which is dialled if there is none.
    pub(super) async fn connection(self: &Arc<Self>, peer: NodeId) -> Option<Arc<End>> {
        self.close_outdated(Some(peer));
        if let Some(end) = self.swarm().best(peer) {
            return Some(end);
        }
        let dialled = self.dial(self.world.host_of(peer)?, Some(peer)).await;
        dialled.or_else(|| self.swarm().best(peer))
    }

    /// With no `peer`, whoever is at `host` will do.
    async fn dial(self: &Arc<Self>, host: usize, peer: Option<NodeId>) -> Option<Arc<End>> {
        let dial = async {
            let mut wait = FIRST_RETRY;
            loop {
                // As in a real node, a connection that the peer has made meanwhile serves as well.
                if let Some(end) = peer.and_then(|peer| self.swarm().best(peer)) {
                    return Some(end);
                }
                match self.way_to(host) {
                    Some((far, _)) if peer.is_some_and(|peer| peer != far.id) => return None,
                    Some((far, relay)) => {
                        return self.shake_hands(&far, relay.as_deref(), peer.is_none()).await;
                    }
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
            .filter(|relay| membership.is_up(*relay))
            .filter_map(|relay| self.world.node(self.world.host_of(relay)?))
            .filter(|relay| kernel::is_running(relay.pid) && relay.swarm().best(far.id).is_some())
            .find(|it| is_open(&[self.host, it.host, host, it.host, self.host]))?;
        Some((far, Some(relay)))
    }

    /// One round trip for QUIC, and one for the certificates.
    async fn shake_hands(
        self: &Arc<Self>,
        far: &Node,
        relay: Option<&Node>,
        is_news: bool,
    ) -> Option<Arc<End>> {
        let [near, far] = End::pair(self, far, relay);
        let mut dialling = Dialling(Some(near.clone()));
        near.round_trip(|_, _| ()).await?;
        let hello = self.identity.hello();
        let answer = near.round_trip(move |node, _| {
            node.admit(&far, hello, true).then(|| node.identity.hello())
        });
        let is_admitted = self.admit(&near, answer.await??, is_news);
        dialling.0.take_if(|_| is_admitted)
    }

    /// Takes the connection into use if the peer's `hello` passes. One that a peer actor asked for
    /// is no news to it.
    fn admit(self: &Arc<Self>, end: &Arc<End>, hello: Hello, is_news: bool) -> bool {
        let peer = (end.peer, hello.incarnation);
        let Ok(credentials) = self.identity.admit(&self.directory().membership(), end.peer, hello)
        else {
            return false;
        };
        if end.closed.is_cancelled() {
            return false;
        }
        end.credentials.get_or_init(|| credentials);
        if self.swarm().detector.opened(end.id, peer, end.via(), end.clone(), clock::now()) {
            self.peers.moved(end.peer);
        } else if is_news {
            self.peers.connected(end.peer);
        }
        if end.via().is_some() && is_news {
            tokio::spawn(self.clone().punch_hole(end.clone()));
        }
        true
    }

    /// The node that was dialled through its relay dials back.
    async fn punch_hole(self: Arc<Self>, relayed: Arc<End>) -> Option<()> {
        let plan = &self.world.plan;
        let host = self.world.host_of(relayed.peer)?;
        let nats = (plan.hosts[self.host].zone.nat, plan.hosts[host].zone.nat);
        let can = matches!(nats, (_, Nat::None) | (Nat::Friendly, Nat::Friendly));
        // Behind one NAT, each would have to dial that NAT's own address.
        let can = can && plan.hosts[self.host].uplink != plan.hosts[host].uplink;
        let far =
            self.world.node(host).filter(|_| can && plan.scenario.settings.mesh.hole_punching)?;
        relayed.round_trip(|_, _| ()).await?;
        timeout(CONNECT_TIMEOUT, self.shake_hands(&far, None, true)).await.ok()?.map(drop)
    }
}

/// Pings go out at the checks, so each goes at the check nearest to its time.
fn ping_if_due(end: &Arc<End>) {
    let sent = kernel::now();
    if end.next_ping.lock().take_if(|due| *due <= sent + CHECK_EVERY / 2).is_none() {
        return;
    }
    end.count_upkeep(PING_BYTES);
    end.send(move |_, far| {
        far.count_upkeep(PING_BYTES);
        far.send(move |node, near| {
            *near.next_ping.lock() = Some(kernel::now() + PING_EVERY);
            node.swarm.lock().detector.heard(near.id, kernel::now() - sent, clock::now());
        });
    });
}
