//! A connection between two nodes, as QUIC behaves: frames arrive in order or not at all, one that
//! is lost is sent again and holds up the rest, and a peer that has died says nothing.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use a2a_mesh_actors::membership::detector::PING_EVERY;
use a2a_mesh_actors::membership::signatures::Credentials;
use a2a_mesh_proto::NodeId;
use parking_lot::Mutex;
use rand::RngExt;
use tokio_util::sync::CancellationToken;

use super::World;
use super::node::Node;
use crate::kernel::{self, Mailbox, Pid};

const PACKET_BYTES: usize = 1200;
/// IP, UDP and QUIC headers, and the acknowledgement that comes back.
const PACKET_OVERHEAD: usize = 120;
const ACK_DELAY: Duration = Duration::from_millis(25);
/// Every ping makes a new packet, so a link that has healed is noticed within its period.
const MAX_RETRY: Duration = Duration::from_secs(1);

/// What a frame does at the other end.
type Frame = Box<dyn FnOnce(&Arc<Node>, &Arc<End>) + Send>;

/// The connections that have closed at one node, and that its swarm has yet to forget.
pub(super) type Closings = Arc<Mutex<Vec<u64>>>;

/// One node's end of a connection.
pub(super) struct End {
    world: Arc<World>,
    pid: Pid,
    /// From this node to the peer, with the relay between them if there is one.
    route: Vec<usize>,
    relay: Option<(Pid, NodeId)>,
    far: OnceLock<(Pid, Weak<End>)>,
    pub(super) peer: NodeId,
    /// The same at both ends.
    pub(super) id: u64,
    /// The peer's, once its handshake has passed.
    pub(super) credentials: OnceLock<Credentials>,
    /// When the next ping is due. Absent while one is under way.
    pub(super) next_ping: Mutex<Option<Duration>>,
    pub(super) closed: CancellationToken,
    closings: Closings,
    /// Frames, each with the time at which it arrives if nothing is lost.
    outgoing: Mutex<VecDeque<(Duration, Frame)>>,
}

impl End {
    /// Returns the dialler's end, and the other.
    pub(super) fn pair(near: &Node, far: &Node, relay: Option<&Node>) -> [Arc<Self>; 2] {
        let id = near.world.next_id();
        let end = |own: &Node, peer: &Node| {
            Arc::new(Self {
                world: own.world.clone(),
                pid: own.pid,
                route: [Some(own), relay, Some(peer)].iter().flatten().map(|it| it.host).collect(),
                relay: relay.map(|it| (it.pid, it.id)),
                far: OnceLock::new(),
                peer: peer.id,
                id,
                credentials: OnceLock::new(),
                next_ping: Some(kernel::now() + PING_EVERY).into(),
                closed: CancellationToken::new(),
                closings: own.closings.clone(),
                outgoing: Mutex::default(),
            })
        };
        let ends = [end(near, far), end(far, near)];
        ends[0].far.get_or_init(|| (far.pid, Arc::downgrade(&ends[1])));
        ends[1].far.get_or_init(|| (near.pid, Arc::downgrade(&ends[0])));
        ends
    }

    /// The relay that it goes through.
    pub(super) fn via(&self) -> Option<NodeId> {
        self.relay.map(|(_, node)| node)
    }

    /// Adds a message to the traffic that keeps the mesh together.
    pub(super) fn count_upkeep(&self, bytes: usize) {
        let overhead = bytes.div_ceil(PACKET_BYTES).max(1) * PACKET_OVERHEAD;
        let [from, to] = [0, self.route.len() - 1].map(|at| &self.world.hosts[self.route[at]]);
        from.upkeep_sent.fetch_add((bytes + overhead) as u64, Relaxed);
        to.upkeep_received.fetch_add((bytes + overhead) as u64, Relaxed);
    }

    pub(super) fn send(
        self: &Arc<Self>,
        frame: impl FnOnce(&Arc<Node>, &Arc<End>) + Send + 'static,
    ) {
        if self.closed.is_cancelled() || !kernel::is_alive(self.pid) {
            return;
        }
        let latency = self.world.path(&self.route).latency;
        let latency = latency.mul_f64(kernel::draw(|dice| dice.random_range(1.0..1.2)));
        let mut outgoing = self.outgoing.lock();
        outgoing.push_back((kernel::now() + latency, Box::new(frame)));
        if outgoing.len() == 1 {
            self.clone().deliver_after(latency, 0);
        }
    }

    fn deliver_after(self: Arc<Self>, delay: Duration, losses: u32) {
        kernel::outside(delay, move || self.deliver(losses));
    }

    fn deliver(self: Arc<Self>, losses: u32) {
        let path = self.world.path(&self.route);
        let is_lost = !self.relay.is_none_or(|(pid, _)| kernel::is_running(pid))
            || (path.loss > 0.0 && kernel::draw(|dice| dice.random_bool(path.loss)));
        if is_lost {
            if kernel::is_alive(self.pid) && !self.closed.is_cancelled() {
                let retry = (path.latency * 3 + ACK_DELAY) * 2u32.pow(losses.min(8));
                self.deliver_after(retry.min(MAX_RETRY), losses + 1);
            }
            return;
        }
        let mut outgoing = self.outgoing.lock();
        let frame = outgoing.pop_front();
        let next = outgoing.front().map(|(due, _)| *due);
        drop(outgoing);
        if let Some(due) = next {
            self.clone().deliver_after(due.saturating_sub(kernel::now()), 0);
        }
        let (Some((_, frame)), Some((pid, far))) = (frame, self.far.get().cloned()) else { return };
        let arrive = move || {
            if let Some(far) = far.upgrade().filter(|far| !far.closed.is_cancelled())
                && let Some(node) = far.world.node(far.route[0])
            {
                frame(&node, &far);
            }
        };
        kernel::enter(pid, Box::new(arrive));
    }

    /// Waits for a letter. Returns nothing once this end has closed.
    pub(super) async fn receive<T>(&self, mailbox: &mut Mailbox<T>) -> Option<T> {
        tokio::select! {
            biased;
            letter = mailbox.receiver.recv() => letter,
            () = self.closed.cancelled() => None,
        }
    }

    /// Has the peer do `work`, and waits for its result.
    pub(super) async fn round_trip<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Node>, &Arc<End>) -> T + Send + 'static,
    ) -> Option<T> {
        let mut mailbox = Mailbox::new();
        let reply = mailbox.sender.clone();
        self.send(move |node, far| {
            let result = work(node, far);
            far.send(move |_, _| _ = reply.send(result));
        });
        self.receive(&mut mailbox).await
    }

    /// The peer hears of it only if that one packet gets through.
    pub(super) fn close(self: &Arc<Self>) {
        self.send(|_, far| far.mark_closed());
        self.mark_closed();
    }

    fn mark_closed(&self) {
        self.closed.cancel();
        self.closings.lock().push(self.id);
    }
}
